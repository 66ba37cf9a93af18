//! Whether this server is in contact with its cluster. It decides where clients are sent; safety never rests on it.

use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Several heartbeats, and most elections among the masters.
const MASTER_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Contact {
    master_answered_at: Mutex<Option<Instant>>,
    /// There are other region servers, and none is in touch. Kept current only while no master answers.
    has_lost_peers: AtomicBool,
    /// The last master that has called since one answered.
    summoner: Mutex<Option<String>>,
}

impl Contact {
    pub fn note_master(&self) {
        *self.master_answered_at.lock() = Some(Instant::now());
        self.has_lost_peers.store(false, Relaxed);
        self.take_summoner();
    }

    pub fn note_summons(&self, master: String) {
        *self.summoner.lock() = Some(master);
    }

    pub fn take_summoner(&self) -> Option<String> {
        self.summoner.lock().take()
    }

    /// Takes, for each of the other region servers, whether it is in touch.
    pub fn note_peers(&self, in_touch: &[bool]) {
        self.has_lost_peers.store(!in_touch.is_empty() && !in_touch.contains(&true), Relaxed);
    }

    pub fn reaches_master(&self) -> bool {
        self.master_answered_at.lock().is_some_and(|at| at.elapsed() < MASTER_TIMEOUT)
    }

    pub fn is_isolated(&self) -> bool {
        self.has_lost_peers.load(Relaxed) && !self.reaches_master()
    }
}
