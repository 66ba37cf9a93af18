//! Runs many Raft groups on one node. Knows nothing of cells or tables.
//!
//! One thread owns a [`Host`]. In each round it takes commands from [`Host::wait`], proposes, and has what
//! [`Host::advance`] reports applied. The host leaves the disk to two other threads: one writes the log, with one sync
//! for all groups, and one reads it for followers that are behind. [`document`] is the smallest complete owner.

pub mod document;
mod folder;
mod group;
mod host;
mod identity;
mod lease;
mod level;
mod log;
mod peers;
mod senders;
mod transport;
mod wire;

pub use folder::{DataFolder, write_durably};
pub use group::{Group, GroupSpec, LogPosition, Member, Proposal};
pub use host::{Handle, Host, HostConfig, Notice};
pub use identity::Identity;
pub use lease::{LEASE, Lease};
pub use level::FeatureLevel;
pub use log::{CommittedEntry, LoadedLog, LogReader, LogScrub, check_log, give_up_damaged_log, logged_replicas};
pub use transport::{Inlet, RaftService};
pub use wire::{Health, LogEntry};

use rangebase_proto::Error;
use std::time::{SystemTime, UNIX_EPOCH};

/// The encoded descriptors of the Raft service.
pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// Runs the named failpoint, and tells whether its action is `return`. Release builds have none.
pub fn failpoint(name: &str) -> bool {
    cfg!(debug_assertions) && fail::eval(name, |_| ()).is_some()
}

/// Milliseconds since 1970, by this machine's clock.
pub fn wall_clock_ms() -> i64 {
    let offset = || fail::eval("clock_offset_ms", |offset| offset?.parse().ok()).flatten();
    let offset: i64 = cfg!(debug_assertions).then(offset).flatten().unwrap_or(0);
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64) + offset
}

/// Names the file that an I/O error is about.
pub fn file_error(path: &std::path::Path, error: std::io::Error) -> Error {
    Error::new(rangebase_durability::io_code_of(&error), format!("{}: {error}", path.display()))
}
