//! One replica's log as `raft` sees it. Memory is ahead of the disk: a change is visible once it is staged.
//!
//! Once it is loaded it never touches the disk. Entries that are there alone are read by the host, and passed in.

use super::store::{LogState, corrupt};
use super::tail::{CommittedEntry, Tail};
use super::{LogBatch, LogStore};
use crate::LogPosition;
use crate::wire::LogEntry;
use raft::eraftpb::{ConfState, Entry, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, StorageError};
use rangebase_system::fault::Result;
use rangebase_system::simulation;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::Arc;

/// Its group owns it.
#[derive(Clone)]
pub(crate) struct ReplicaLog {
    replica: u64,
    state: LogState,
    state_is_stored: bool,
    last_index: u64,
    /// The first index of each term, from the truncation point on.
    terms: VecDeque<LogPosition>,
    tail: Tail,
    /// An estimate of the payloads held.
    pub(crate) bytes: u64,
    pub(crate) initial_members: ConfState,
    /// Replicas whose next entry has been truncated away.
    pub(crate) left_behind: RefCell<Vec<u64>>,
    /// `raft` has asked for entries to send that are not in memory.
    pub(crate) lacked_entries: Cell<bool>,
    /// Such entries, once the host has read them.
    pub(crate) fetched: RefCell<Vec<LogEntry>>,
}

impl ReplicaLog {
    /// Reads the log of a state machine that is at `applied`. [`Self::continue_from`] must follow.
    pub(crate) fn read(store: Arc<LogStore>, replica: u64, applied: u64, spills: bool) -> Result<Self> {
        let stored = store.state(replica)?;
        let mut log = Self::empty(replica, stored.unwrap_or_default());
        log.state_is_stored = stored.is_some();
        if log.state_is_stored {
            store.entries(replica, log.last_index + 1..u64::MAX, |entry| {
                log.note(&entry);
                if entry.index > applied {
                    log.tail.push(entry);
                    log.tail.spill(if spills { log.last_index } else { 0 });
                }
                true
            })?;
        }
        if applied < log.state.truncated_index || log.state.commit > log.last_index {
            return Err(corrupt(format_args!("replica {replica} lacks entries that it has yet to apply")));
        }
        Ok(log)
    }

    #[cfg(test)]
    pub(crate) fn load(store: Arc<LogStore>, replica: u64, applied: LogPosition, batch: &mut LogBatch) -> Result<Self> {
        let mut log = Self::read(store, replica, applied.index, false)?;
        log.continue_from(applied, batch);
        Ok(log)
    }

    fn empty(replica: u64, state: LogState) -> Self {
        Self {
            replica,
            state,
            state_is_stored: false,
            last_index: state.truncated_index,
            terms: [LogPosition { index: state.truncated_index, term: state.truncated_term }].into(),
            tail: Tail::default(),
            bytes: 0,
            initial_members: ConfState::default(),
            left_behind: RefCell::default(),
            lacked_entries: Cell::default(),
            fetched: RefCell::default(),
        }
    }

    /// An empty log after `applied` with this one's term and vote, for a state machine that was replaced.
    fn emptied(&self, applied: LogPosition, batch: &mut LogBatch) -> Self {
        let mut state = LogState {
            commit: applied.index,
            truncated_index: applied.index,
            truncated_term: applied.term,
            ..self.state
        };
        if state.term < applied.term {
            (state.term, state.vote) = (applied.term, 0);
        }
        let mut log = Self::empty(self.replica, state);
        if self.state_is_stored {
            batch.delete_entries(self.replica, self.state.truncated_index + 1..self.last_index + 1);
            log.stage_state(batch);
        }
        log
    }

    /// Fits the log to a state machine at `applied`. A log that lacks that entry is emptied: it is new, or older than a
    /// snapshot, or has lost entries that asked for no sync.
    pub(crate) fn continue_from(&mut self, applied: LogPosition, batch: &mut LogBatch) {
        if !self.holds(applied) {
            *self = self.emptied(applied, batch);
        }
        self.state.commit = self.state.commit.max(applied.index);
    }

    /// Whether the replica has ever sent a message.
    pub(crate) fn has_history(&self) -> bool {
        self.state_is_stored
    }

    fn holds(&self, position: LogPosition) -> bool {
        self.term_at(position.index) == Some(position.term)
    }

    pub(crate) fn truncated_index(&self) -> u64 {
        self.state.truncated_index
    }

    fn term_at(&self, index: u64) -> Option<u64> {
        let held = (self.state.truncated_index..=self.last_index).contains(&index);
        self.terms.iter().rev().find(|first| held && first.index <= index).map(|first| first.term)
    }

    fn note(&mut self, entry: &LogEntry) {
        if self.terms.back().is_none_or(|first| first.term != entry.term) {
            self.terms.push_back(LogPosition { index: entry.index, term: entry.term });
        }
        self.last_index = entry.index;
        self.bytes += entry.payload.len() as u64;
    }

    fn stage_state(&mut self, batch: &mut LogBatch) {
        batch.put_state(self.replica, &self.state);
        self.state_is_stored = true;
    }

    /// Stages new entries and state. Returns whether the term or the vote is new to the disk.
    pub(crate) fn stage(&mut self, hard: &HardState, entries: Vec<Entry>, batch: &mut LogBatch) -> bool {
        let stored = self.state;
        assert!(hard.term >= stored.term && hard.commit >= stored.commit, "the term and the commit index only rise");
        assert!(hard.term > stored.term || [0, hard.vote].contains(&stored.vote), "a replica votes once in a term");
        // The first state is stored even if it is unchanged: a replica made by a snapshot may start at its leader's
        // term, and must withhold its votes after a restart like any other.
        let voted = !self.state_is_stored || (hard.term, hard.vote) != (self.state.term, self.state.vote);
        self.state = LogState { term: hard.term, vote: hard.vote, commit: hard.commit, ..self.state };
        let mut state_matters = voted;
        for entry in entries.into_iter().map(LogEntry::from) {
            if entry.index <= self.last_index {
                assert!(entry.index > stored.commit, "a committed entry is never replaced");
                simulation::reached("uncommitted entries replaced");
                self.truncate_from(entry.index, batch);
            }
            // A replica that holds a membership change must still know, after a restart, that the one before it is
            // committed. Otherwise it could campaign two memberships behind.
            state_matters |= entry.changes_members;
            batch.put_entry(self.replica, &entry);
            self.note(&entry);
            self.tail.push(entry);
        }
        if state_matters {
            self.stage_state(batch);
        }
        voted
    }

    fn truncate_from(&mut self, index: u64, batch: &mut LogBatch) {
        batch.delete_entries(self.replica, index..self.last_index + 1);
        self.terms.retain(|first| first.index < index);
        self.tail.truncate_from(index);
    }

    /// Frees the memory of applied entries, but keeps those after `wanted_after` until they are spilled.
    pub(crate) fn evict(&mut self, applied: u64, wanted_after: u64) {
        self.tail.evict(applied, wanted_after);
    }

    /// Frees the payloads up to `written`.
    pub(crate) fn spill(&mut self, written: u64, applied: u64) {
        self.tail.spill(written);
        self.tail.evict(applied, 0);
    }

    pub(crate) fn memory(&self) -> usize {
        self.tail.memory()
    }

    /// Of the entries from `low` until `high`, none of which is applied.
    pub(crate) fn weight(&self, low: u64, high: u64) -> usize {
        self.tail.weight(low, high)
    }

    pub(crate) fn committed(&self, low: u64, high: u64) -> impl Iterator<Item = CommittedEntry> {
        self.tail.committed(low, high)
    }

    /// From this index on, payloads are in memory.
    pub(crate) fn first_resident(&self) -> u64 {
        self.tail.first_resident().unwrap_or(self.last_index + 1)
    }

    /// Deletes the entries up to `index`, which the state machine holds durably.
    pub(crate) fn truncate_through(&mut self, index: u64, batch: &mut LogBatch) {
        let Some(term) = self.term_at(index).filter(|_| index > self.state.truncated_index) else { return };
        assert!(index <= self.state.commit, "only committed entries are truncated away");
        batch.delete_entries(self.replica, self.state.truncated_index + 1..index + 1);
        self.bytes = self.bytes / (self.last_index - self.state.truncated_index) * (self.last_index - index);
        (self.state.truncated_index, self.state.truncated_term) = (index, term);
        self.terms.retain(|first| first.term >= term);
        self.evict(index, index);
        self.stage_state(batch);
    }
}

impl raft::Storage for ReplicaLog {
    fn initial_state(&self) -> raft::Result<RaftState> {
        let LogState { term, vote, commit, .. } = self.state;
        Ok(RaftState::new(HardState { term, vote, commit, ..HardState::default() }, self.initial_members.clone()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        context: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        if low <= self.state.truncated_index {
            return Err(StorageError::Compacted.into());
        }
        // Only entries to send may be waited for, and only they need their payloads.
        if context.can_async() && low < self.first_resident() {
            let fetched = self.fetched.take();
            if fetched.first().is_none_or(|first| first.index != low) {
                self.lacked_entries.set(true);
                return Err(StorageError::LogTemporarilyUnavailable.into());
            }
            return Ok(fetched.into_iter().take_while(|entry| entry.index < high).map(Entry::from).collect());
        }
        assert!(low >= high || self.tail.holds(low), "`raft` itself looks only at entries that are not applied");
        let (most, mut bytes) = (max_size.into().unwrap_or(u64::MAX), 0);
        let fitting = self.tail.entries(low, high).take_while(|entry| {
            bytes += entry.payload.len() as u64;
            entry.index == low || bytes <= most
        });
        Ok(fitting.cloned().map(Entry::from).collect())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        let absent =
            if index < self.state.truncated_index { StorageError::Compacted } else { StorageError::Unavailable };
        self.term_at(index).ok_or_else(|| absent.into())
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.state.truncated_index + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last_index)
    }

    /// Snapshots travel outside Raft, so this only notes the need.
    fn snapshot(&self, _: u64, to: u64) -> raft::Result<Snapshot> {
        self.left_behind.borrow_mut().push(to);
        Err(StorageError::SnapshotTemporarilyUnavailable.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use raft::Storage;

    fn entries(terms: &[(u64, u64)]) -> Vec<Entry> {
        terms
            .iter()
            .map(|&(index, term)| LogEntry { index, term, payload: "x".into(), ..Default::default() }.into())
            .collect()
    }

    fn held(log: &ReplicaLog) -> Vec<(u64, u64)> {
        (log.truncated_index() + 1..=log.last_index).map(|index| (index, log.term(index).unwrap())).collect()
    }

    #[test]
    fn a_log_survives_conflicts_truncation_and_snapshots_with_its_vote() {
        let dir = tempfile::tempdir().unwrap();
        let store = Arc::new(LogStore::open(dir.path(), 1 << 20, true).unwrap());
        let load = |index, term| {
            let mut batch = LogBatch::default();
            let log = ReplicaLog::load(store.clone(), 9, LogPosition { index, term }, &mut batch);
            store.write(batch).unwrap();
            log
        };
        let (mut log, mut batch) = (load(1, 1).unwrap(), LogBatch::default());
        let hard = HardState { term: 3, vote: 4, commit: 3, ..Default::default() };
        log.stage(&hard, entries(&[(2, 2), (3, 2), (4, 2), (5, 2)]), &mut batch);
        log.stage(&hard, entries(&[(4, 3)]), &mut batch);
        log.truncate_through(2, &mut batch);
        store.write(batch).unwrap();
        log.evict(3, 3);
        assert_eq!(held(&log), [(3, 2), (4, 3)]);
        let to_send = |low| log.entries(low, 5, None, GetEntriesContext::empty(true)).map(|entries| entries.len());
        assert_eq!((to_send(4), to_send(3)), (Ok(1), Err(StorageError::LogTemporarilyUnavailable.into())));
        assert_eq!(held(&load(3, 2).unwrap()), [(3, 2), (4, 3)]);
        assert!(load(1, 1).is_err(), "the state machine is behind the truncation");

        let restored = load(10, 3).unwrap();
        assert_eq!((held(&restored), restored.last_index, restored.state.vote), (vec![], 10, 4));
    }
}
