//! A region server's settings.

use crate::MemoryShares;
use nix::sys::resource::{Resource, getrlimit};
use rangebase_proto::Server;
use rangebase_proto::net::Dialer;
use std::path::PathBuf;
use std::time::Duration;

const MIB: u64 = 1 << 20;
/// No store has so many files: they would hold some 8 TB.
const AMPLE_OPEN_FILES: u64 = 1 << 17;

#[derive(Clone)]
pub struct Config {
    pub data_dir: PathBuf,
    /// The id is ignored: the master gives one.
    pub server: Server,
    pub masters: Vec<String>,
    pub dialer: Dialer,
    pub memory_bytes: u64,
    /// The cluster rises to no feature level above this one.
    pub hold_level: Option<u32>,
    pub tuning: Tuning,
}

/// `docs/operations.md` explains each of these.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tuning {
    pub packed_row_bytes: usize,
    pub packed_row_cells: usize,
    pub retained_log_entries: u64,
    pub move_bytes_per_sec: u64,
    pub disk_reserve_bytes: u64,
    pub slow_request: Duration,
    pub scan_lease: Duration,
    pub scrub_period: Duration,
    pub scrub_bytes_per_sec: u64,
}

impl Default for Tuning {
    fn default() -> Self {
        let store = rangebase_storage::Options::new(0);
        Self {
            packed_row_bytes: store.packed_row_bytes,
            packed_row_cells: store.packed_row_cells,
            retained_log_entries: 100_000,
            move_bytes_per_sec: 64 * MIB,
            disk_reserve_bytes: 1024 * MIB,
            slow_request: Duration::from_secs(1),
            scan_lease: Duration::from_secs(60),
            scrub_period: Duration::from_secs(24 * 3600),
            scrub_bytes_per_sec: 16 * MIB,
        }
    }
}

impl Config {
    pub(crate) fn memory(&self) -> MemoryShares {
        MemoryShares::of(self.memory_bytes)
    }

    pub(crate) fn store_options(&self) -> rangebase_storage::Options {
        let Tuning { packed_row_bytes, packed_row_cells, disk_reserve_bytes, .. } = self.tuning;
        rangebase_storage::Options {
            packed_row_bytes,
            packed_row_cells,
            open_files: store_open_files(),
            disk_reserve_bytes,
            ..rangebase_storage::Options::new(self.memory().store)
        }
    }
}

/// The cell store takes half of the process's open files. Connections may take most of the rest.
fn store_open_files() -> Option<u32> {
    let (soft_limit, _) = getrlimit(Resource::RLIMIT_NOFILE).ok()?;
    (soft_limit / 2 < AMPLE_OPEN_FILES).then_some((soft_limit / 2) as u32)
}
