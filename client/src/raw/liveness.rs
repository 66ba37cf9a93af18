//! Whether a region server is answering.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

#[derive(Default)]
pub(super) struct Liveness {
    messages_heard: AtomicU64,
    silent: AtomicBool,
}

impl Liveness {
    pub fn mark_heard(&self) {
        self.messages_heard.fetch_add(1, Relaxed);
        self.silent.store(false, Relaxed);
    }

    pub fn mark_silent(&self) {
        self.silent.store(true, Relaxed);
    }

    pub fn messages_heard(&self) -> u64 {
        self.messages_heard.load(Relaxed)
    }

    /// A connection failed, or a call waited long with nothing heard, and nothing has been heard since.
    pub fn is_silent(&self) -> bool {
        self.silent.load(Relaxed)
    }
}
