//! Puts jemalloc in place of the C library's allocator, through which RocksDB allocates.
//!
//! glibc either keeps the block cache's full size in the arena of each thread that fills it, or has all threads queue
//! for one lock. mimalloc frees memory in runs of many blocks, so it outgrows the budget when their sizes change.

use std::ffi::{CStr, c_char};
use std::ptr::{from_mut, null_mut};
use tikv_jemalloc_sys::mallctl;

/// In one arena, any thread reuses what another has freed; its locks are by size, behind a cache for each thread. Pages
/// that stay free for 50 ms go back to the system.
const SETTINGS: &CStr = c"narenas:1,dirty_decay_ms:50,muzzy_decay_ms:0";

/// jemalloc reads this as it starts, and then `MALLOC_CONF` in the environment.
#[unsafe(export_name = "malloc_conf")]
// SAFETY: it points to a string that lasts as long as the program.
static MALLOC_CONF: &c_char = unsafe { &*SETTINGS.as_ptr() };

const DECAY_MS: &CStr = c"arena.0.dirty_decay_ms";
/// A run of free pages this long goes back at once, whatever the decay. A flushed memtable leaves such runs.
const OVERSIZE_BYTES: &CStr = c"arena.0.oversize_threshold";
/// Pages go back by degrees over this time, so it is several times what a busy server takes to fill a memtable.
const LONG_DECAY_MS: usize = 60_000;

/// While this lives, freed pages stay far longer. Each memtable then gets those of the one before, where new ones would
/// cost a page fault each. At its end they all go back.
pub struct LongDecay {
    earlier: [(&'static CStr, usize); 2],
}

impl LongDecay {
    pub fn begin() -> Self {
        let settings = [(DECAY_MS, LONG_DECAY_MS), (OVERSIZE_BYTES, usize::MAX)];
        Self { earlier: settings.map(|(name, value)| (name, replace(name, value))) }
    }
}

impl Drop for LongDecay {
    fn drop(&mut self) {
        for (name, value) in self.earlier {
            replace(name, value);
        }
        run(c"arena.0.purge");
    }
}

/// Gives back the pages whose time is up. By itself, jemalloc does so only while it is being used.
pub fn decay() {
    run(c"arena.0.decay");
}

/// For a setting that is a `size_t` or an `ssize_t`. Returns what it was.
fn replace(name: &CStr, mut new: usize) -> usize {
    let (mut old, size) = (0_usize, size_of::<usize>());
    // SAFETY: both pointers are to a value of that size.
    let code =
        unsafe { mallctl(name.as_ptr(), from_mut(&mut old).cast(), &mut { size }, from_mut(&mut new).cast(), size) };
    assert_eq!(code, 0, "jemalloc knows {name:?}");
    old
}

fn run(command: &CStr) {
    // SAFETY: it takes and returns nothing.
    let code = unsafe { mallctl(command.as_ptr(), null_mut(), null_mut(), null_mut(), 0) };
    assert_eq!(code, 0, "jemalloc knows {command:?}");
}
