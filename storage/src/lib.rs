//! Cells in RocksDB: row reads, scans, mutations and expiry. No network and no Raft.
//!
//! Ranges are of placement keys; gets and mutations name row keys. `now` is the region's time in milliseconds.
//! Callers have checked requests with `rangebase_proto::validate`. Every call blocks.

mod compact;
mod compactions;
#[cfg(all(shared_rocksdb, target_os = "linux", target_arch = "x86_64"))]
mod crc;
mod cursor;
mod engine;
mod error;
mod expiry;
mod files;
mod filter;
#[cfg(target_os = "linux")]
pub mod heap;
mod key;
mod meta;
mod open;
pub mod priority;
mod read;
mod reclaim;
mod retention;
mod salvage;
mod space;
mod sstables;
mod store;
mod survey;
mod sweep;
mod table;
mod transfer;
mod tuning;
mod value;
mod write;

pub use engine::Snapshot;
pub use expiry::ReadTime;
pub use filter::{check_condition, is_costly_to_prepare};
pub use read::{Allowance, Caller, Pace, Scanned, is_simple};
pub use retention::Retention;
pub use sstables::SsTable;
pub use store::{Options, Store};
pub use survey::Survey;
pub use sweep::Expired;
pub use table::Table;
pub use transfer::Parts;
pub use tuning::MemoryUse;
pub use write::{Batch, ColdRow, Mutated, Stepped};
