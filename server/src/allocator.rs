//! When the two allocators give freed memory back: mimalloc, which serves Rust, and jemalloc, which serves RocksDB.
//!
//! Each keeps what is freed for its own later use, which saves page faults. But large calls pass through both, and the
//! process would hold the sum of their peaks. So they keep it only while the process is within its memory.

use crate::telemetry::resident_bytes;
use rangebase_storage::heap::{self, LongDecay};
use rangebase_storage::priority::Priority;
use std::time::Duration;
use std::{io, thread};

const INTERVAL: Duration = Duration::from_millis(100);

unsafe extern "C" {
    /// From mimalloc, which the program must link as its global allocator.
    /// With `force` it gives back all its free pages.
    safe fn mi_collect(force: bool);
}

/// Starts a thread that lasts as long as the process.
pub fn watch(memory_bytes: u64) -> io::Result<()> {
    let watch = move || {
        // Giving pages back takes milliseconds at a time.
        Priority::Background.adopt();
        let mut long = None;
        loop {
            if resident_bytes().is_some_and(|resident| has_room(resident, memory_bytes, long.is_some())) {
                long.get_or_insert_with(LongDecay::begin);
            } else {
                long = None;
                mi_collect(true);
            }
            heap::decay();
            thread::sleep(INTERVAL);
        }
    };
    thread::Builder::new().name("allocator".into()).spawn(watch).map(drop)
}

/// Room is lost sooner than it is found again, so that a process near the bound does not switch to and fro.
fn has_room(resident_bytes: u64, memory_bytes: u64, had_room: bool) -> bool {
    resident_bytes < if had_room { memory_bytes } else { memory_bytes / 8 * 7 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_ends_at_the_budget_and_is_found_again_an_eighth_below() {
        assert_eq!([799, 800].map(|resident| has_room(resident, 800, true)), [true, false]);
        assert_eq!([699, 700].map(|resident| has_room(resident, 800, false)), [true, false]);
    }
}
