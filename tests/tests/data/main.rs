//! The data path, through the Rust client and real processes.

mod batches;
mod costly;
mod examples;
mod key_filter;
mod limits;
mod memory;
mod model;
mod old_folder;
mod raw;
mod retries;
mod scans;
mod schema_changes;
mod space;
mod stale_reads;
mod support;
mod user_cases;
