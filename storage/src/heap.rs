//! Puts jemalloc in place of the C library's allocator, through which RocksDB allocates.
//!
//! glibc either keeps the block cache's full size in the arena of each thread that fills it, or has all threads queue
//! for one lock. mimalloc frees memory in runs of many blocks, so it outgrows the budget when their sizes change.

use std::ffi::{CStr, c_char};
use tikv_jemalloc_sys as _;

/// In one arena, any thread reuses what another has freed; its locks are by size, behind a cache for each thread. Pages
/// that stay free for 50 ms go back to the system.
const SETTINGS: &CStr = c"narenas:1,dirty_decay_ms:50,muzzy_decay_ms:0";

/// jemalloc reads this as it starts, and then `MALLOC_CONF` in the environment.
#[unsafe(export_name = "malloc_conf")]
// SAFETY: it points to a string that lasts as long as the program.
static MALLOC_CONF: &c_char = unsafe { &*SETTINGS.as_ptr() };
