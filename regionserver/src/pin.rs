//! Hides from readers a mutation that is stored in steps.
//!
//! Nothing else is applied to the region meanwhile, and the mutation is acknowledged only at its end. So a store
//! snapshot from before its first step shows every acknowledged write, and all of the region's reads use that one.

use parking_lot::RwLock;
use rangebase_proto::{Error, Result};
use rangebase_storage::{ReadEffort, StoreSnapshot, Table};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// Apply sets and lifts it, and readers on any thread consult it.
#[derive(Default)]
pub struct ReadPin {
    state: RwLock<State>,
    /// Rises as it is set and as it is lifted, so it is odd while it is set.
    changes: AtomicU64,
}

#[derive(Default)]
enum State {
    #[default]
    Lifted,
    At(StoreSnapshot),
    /// The steps began before a restart or a rewrite, which no snapshot outlives.
    Blind,
}

impl ReadPin {
    /// Call it before the first step is written. Without a snapshot, reads are refused.
    pub fn set(&self, snapshot: Option<StoreSnapshot>) {
        let mut state = self.state.write();
        if matches!(std::mem::replace(&mut *state, snapshot.map_or(State::Blind, State::At)), State::Lifted) {
            self.changes.fetch_add(1, SeqCst);
        }
    }

    /// Call it after the last step is written.
    pub fn lift(&self) {
        if self.is_set() {
            let mut state = self.state.write();
            *state = State::Lifted;
            self.changes.fetch_add(1, SeqCst);
        }
    }

    pub fn is_set(&self) -> bool {
        self.changes.load(SeqCst) % 2 == 1
    }

    /// A snapshot in which no row of the region is half done. `None` if a quick read would have to wait for one.
    pub fn snapshot(&self, table: &Table, effort: ReadEffort) -> Option<Result<StoreSnapshot>> {
        loop {
            // Outside the lock, as it may wait for RocksDB.
            if let Some(latest) = self.unless_set(|| table.snapshot(effort)) {
                return Some(latest?.map_err(Error::from));
            }
            match &*self.state.read() {
                State::Lifted => {}
                State::At(snapshot) => return Some(Ok(snapshot.clone())),
                State::Blind => return Some(Err(Error::unavailable("the region is finishing a long delete"))),
            }
        }
    }

    /// Runs a read of the latest cells. `None` if it may have met a step, and must be made on a snapshot.
    pub fn unless_set<T>(&self, read: impl FnOnce() -> T) -> Option<T> {
        let before = self.changes.load(SeqCst);
        before.is_multiple_of(2).then(read).filter(|_| self.changes.load(SeqCst) == before)
    }
}
