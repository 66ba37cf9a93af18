//! Gives the holes in the C library's heap back to the system.
//!
//! RocksDB allocates there. When large cells push small blocks out of the cache, none of them fits into a hole that a
//! block has left, and glibc returns memory only from the heap's end. The process would grow to twice its budget.

use crate::error;
use rangebase_proto::Result;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

const PERIOD: Duration = Duration::from_millis(50);

/// Its thread ends when it is dropped.
pub struct HeapTrimmer {
    _running: Sender<()>,
}

impl HeapTrimmer {
    pub fn start(budget: usize) -> Result<Self> {
        let (running, ended) = mpsc::channel();
        let watch = move || {
            let mut least = resident_bytes();
            while ended.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
                // Counting and trimming the holes both stop all allocation, so they wait for the process to grow.
                let resident = resident_bytes();
                least = least.min(resident);
                if resident - least >= budget / 32 {
                    trim(budget);
                    least = resident_bytes();
                }
            }
        };
        std::thread::Builder::new().name("heap-trimmer".into()).spawn(watch).map_err(error::io)?;
        Ok(Self { _running: running })
    }
}

/// Zero if the system does not tell.
fn resident_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
    kibibytes.and_then(|count| count.trim().parse().ok()).unwrap_or(0) * 1024
}

/// A steady load reuses its holes, which come to about one flushed memtable, so those stay.
fn trim(budget: usize) {
    // SAFETY: neither call has preconditions.
    unsafe {
        let heap = nix::libc::mallinfo2();
        if heap.arena + heap.hblkhd > budget && heap.fordblks > budget / 6 {
            nix::libc::malloc_trim(0);
        }
    }
}
