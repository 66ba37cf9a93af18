//! The places where the simulator takes the place of the machine, or looks on. In a release build each is a constant.
//!
//! Clocks, random numbers and syncs are not among them: the simulator answers those in the C library's place.

use futures::future::BoxFuture;
use std::ffi::c_void;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

/// What a simulated process asks of the simulator. Every call is about the process that is running.
pub trait Simulator: Sync {
    fn wait(&self, wait: Wait) -> BoxFuture<'static, ()>;
    /// Whether the failpoint of this name fires.
    fn failpoint(&self, name: &str) -> bool;
    /// How late each copy of a Raft frame is sent. With no copy, the frame is lost.
    fn frame_delays(&self) -> Vec<Duration>;
    fn cores(&self) -> usize;
    /// Has a RocksDB with these options flush and compact on the simulator's thread.
    ///
    /// # Safety
    /// `options` is a `rocksdb_options_t` that nothing else is using.
    unsafe fn adapt_rocksdb(&self, options: *mut c_void);
    fn observe(&self, event: Event);
}

/// Why time may pass on a real machine. Code that is simulated takes none by itself.
#[derive(Clone, Copy, Debug)]
pub enum Wait {
    /// A thread waits for its turn on a core.
    Core,
    Disk,
    /// At the failpoint of this name.
    Failpoint(&'static str),
}

/// What the simulator's checks go by.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// A replica starts with this state.
    Started {
        replica: ReplicaId,
        term: u64,
        vote: u64,
        last_index: u64,
    },
    /// A message leaves with which the replica votes, or asks for votes.
    Voted {
        replica: ReplicaId,
        term: u64,
        candidate: u64,
    },
    /// A message leaves which says that the replica holds the log up to `index`.
    Acknowledged {
        replica: ReplicaId,
        term: u64,
        index: u64,
    },
    Elected {
        replica: ReplicaId,
        term: u64,
        last_index: u64,
        last_term: u64,
    },
    /// A replica that is in `term` learns that an entry is committed.
    Committed {
        replica: ReplicaId,
        term: u64,
        index: u64,
        entry_term: u64,
    },
    /// Until when a replica helps no other to be elected, by its own clock. `None` while it is pledged.
    Withholds {
        replica: ReplicaId,
        until: Option<Instant>,
    },
    /// A rare path that logs nothing.
    Reached(&'static str),
}

#[derive(Clone, Copy, Debug)]
pub struct ReplicaId {
    pub group: u64,
    pub id: u64,
}

static SIMULATOR: OnceLock<&'static dyn Simulator> = OnceLock::new();

/// Makes all servers of this process simulated ones. It must come before the first starts.
pub fn install(simulator: &'static dyn Simulator) {
    assert!(SIMULATOR.set(simulator).is_ok() && current().is_some(), "a build with debug assertions simulates once");
}

#[inline]
pub fn current() -> Option<&'static dyn Simulator> {
    if cfg!(debug_assertions) { SIMULATOR.get().copied() } else { None }
}

#[inline]
pub async fn wait(wait: Wait) {
    if let Some(simulator) = current() {
        simulator.wait(wait).await;
    }
}

#[inline]
pub fn observe(event: Event) {
    if let Some(simulator) = current() {
        simulator.observe(event);
    }
}

#[inline]
pub fn reached(path: &'static str) {
    observe(Event::Reached(path));
}
