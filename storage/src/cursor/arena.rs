//! Owned copies of many small strings, in few allocations.

use bytes::{Bytes, BytesMut};

const LARGEST_CHUNK: usize = 64 * 1024;

#[derive(Default)]
pub struct Arena {
    free: BytesMut,
    /// Chunks grow with use, so that a small answer holds little.
    copied: usize,
}

impl Arena {
    pub fn copy(&mut self, bytes: &[u8]) -> Bytes {
        if bytes.is_empty() || bytes.len() >= LARGEST_CHUNK / 4 {
            return Bytes::copy_from_slice(bytes);
        }
        if self.free.capacity() < bytes.len() {
            self.free = BytesMut::with_capacity((self.copied * 2).clamp(64, LARGEST_CHUNK).max(bytes.len()));
        }
        self.copied += bytes.len();
        self.free.extend_from_slice(bytes);
        self.free.split().freeze()
    }
}
