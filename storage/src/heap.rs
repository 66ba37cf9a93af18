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

const DECAY: &CStr = c"arena.0.dirty_decay_ms";
/// Pages go back by degrees over this time, so it is several times what a busy server takes to fill a memtable.
const LONG_DECAY_MS: isize = 60_000;

/// While this lives, freed pages stay far longer. Each memtable then gets those of the one before, where new ones would
/// cost a page fault each, and a tenth of all the work of a write.
pub struct LongDecay {
    earlier_ms: isize,
}

impl LongDecay {
    pub fn begin() -> Self {
        Self { earlier_ms: replace_decay(LONG_DECAY_MS) }
    }
}

impl Drop for LongDecay {
    /// jemalloc gives back all freed pages as its setting changes.
    fn drop(&mut self) {
        replace_decay(self.earlier_ms);
    }
}

fn replace_decay(mut new_ms: isize) -> isize {
    let (mut old_ms, size) = (0_isize, size_of::<isize>());
    // SAFETY: the setting is an `ssize_t`, and both pointers are to one.
    let code = unsafe {
        mallctl(DECAY.as_ptr(), from_mut(&mut old_ms).cast(), &mut { size }, from_mut(&mut new_ms).cast(), size)
    };
    assert_eq!(code, 0, "jemalloc knows the setting");
    old_ms
}

/// Gives back the pages whose time is up. By itself, jemalloc does so only while it is being used.
pub fn decay() {
    // SAFETY: it takes and returns nothing.
    let code = unsafe { mallctl(c"arena.0.decay".as_ptr(), null_mut(), null_mut(), null_mut(), 0) };
    assert_eq!(code, 0, "jemalloc knows the command");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_decay_gives_way_to_the_one_before() {
        let long = LongDecay::begin();
        decay();
        assert_eq!(replace_decay(LONG_DECAY_MS), LONG_DECAY_MS);
        drop(long);
        assert_eq!(replace_decay(50), 50);
    }
}
