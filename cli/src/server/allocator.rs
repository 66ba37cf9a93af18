//! Has mimalloc, which serves Rust, give freed memory back soon. A setting in the environment goes first.
//!
//! It keeps what is freed for its own later use, which RocksDB's allocator cannot share. Large calls pass through
//! both, so at their defaults the process would hold the sum of their peaks.

use std::ffi::{c_int, c_long};

/// `mi_option_purge_delay`, which the bindings do not name.
const PURGE_DELAY: c_int = 15;
/// In place of a second. Buffers that are used over and over still stay.
const PURGE_DELAY_MS: c_long = 50;

unsafe extern "C" {
    fn mi_option_set_default(option: c_int, value: c_long);
}

/// To be called before any thread starts.
pub fn tune() {
    // SAFETY: mimalloc is linked as the global allocator, and no other thread reads its options yet.
    unsafe { mi_option_set_default(PURGE_DELAY, PURGE_DELAY_MS) };
}

#[cfg(test)]
mod tests {
    use super::*;

    unsafe extern "C" {
        fn mi_option_get(option: c_int) -> c_long;
    }

    /// No other option has this default, so the test fails if a new mimalloc renumbers them.
    #[test]
    fn the_option_is_the_purge_delay() {
        // SAFETY: it only reads.
        assert_eq!(unsafe { mi_option_get(PURGE_DELAY) }, 1000);
    }
}
