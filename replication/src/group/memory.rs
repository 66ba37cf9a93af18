//! A group's entries in memory: those that wait to be applied, and those read back for a follower that is behind.

use super::{Group, Output};
use crate::log::CommittedEntry;
use crate::peers::Peers;
use crate::wire::LogEntry;
use rangebase_system::fault::Result;
use std::ops::Range;

/// A follower takes no more entries while so many bytes of them wait to be applied.
const BACKLOG_BYTES: usize = 16 << 20;

/// Entries to read from the disk for a follower.
pub(crate) struct Fetch {
    pub(crate) group: u64,
    pub(crate) replica: u64,
    term: u64,
    to: u64,
    pub(crate) indexes: Range<u64>,
}

impl Group {
    /// The committed entries after `index`, which must not be below the one last marked as applied.
    pub fn committed_after(&self, index: u64) -> impl Iterator<Item = CommittedEntry> {
        self.raw.store().committed(index + 1, self.reported_for_apply + 1)
    }

    /// The number and the weight in bytes of the committed entries that are not applied.
    pub fn backlog(&self) -> (u64, usize) {
        let (low, high) = (self.applied() + 1, self.reported_for_apply + 1);
        (high.saturating_sub(low), self.raw.store().weight(low, high))
    }

    /// Entries that are not committed do not count: they may need a later one before they can be.
    pub(super) fn has_room_for_entries(&self) -> bool {
        self.backlog().1 < BACKLOG_BYTES
    }

    pub(crate) fn memory(&self) -> usize {
        self.raw.store().memory()
    }

    /// Frees the payloads of written entries: with `all` every one, or else those that it had at the call before.
    pub(crate) fn spill(&mut self, all: bool, also_unapplied: bool) {
        let (applied, log) = (self.applied(), &self.raw.raft.raft_log);
        let old = std::mem::replace(&mut self.last_at_spill, log.last_index());
        // Until that sync, a restarted group takes its predecessor's unwritten entries for written.
        let written = if also_unapplied && !self.awaits_vote_sync() { log.persisted } else { applied };
        self.raw.mut_store().spill(if all { written } else { written.min(old) }, applied);
    }

    /// Reports the followers for which `raft` has asked in vain for entries.
    pub(super) fn report_followers_behind(&self, peers: &Peers, output: &mut Output) {
        if self.raw.store().lacked_entries.take() {
            let waits =
                |member: &&super::Member| peers.is_reachable(member.node) && self.plan_fetch(member.id).is_some();
            output.behind.extend(self.members.iter().filter(waits).map(|member| (self.id, *member)));
        }
    }

    /// `None` unless the follower can be sent entries now, and the first of them is on disk alone.
    pub(crate) fn plan_fetch(&self, to: u64) -> Option<Fetch> {
        let (log, progress) = (self.raw.store(), self.raw.raft.prs().get(to)?);
        let indexes = progress.next_idx..log.first_resident();
        let is_due = self.leads() && to != self.replica() && !progress.is_paused() && !self.is_suspended;
        let fetch = Fetch { group: self.id, replica: self.replica(), term: self.term(), to, indexes };
        (is_due && !fetch.indexes.is_empty() && fetch.indexes.start > log.truncated_index()).then_some(fetch)
    }

    /// An error means that the log is damaged.
    pub(crate) fn send_fetched(&mut self, fetch: &Fetch, entries: Result<Vec<LogEntry>>) -> Result<()> {
        // Within its term a leader changes its log only by truncating its start, so the entries read are still right.
        let is_same_leader = self.leads() && (self.replica(), self.term()) == (fetch.replica, fetch.term);
        if !is_same_leader || self.raw.raft.prs().get(fetch.to).is_none() {
            return Ok(());
        }
        if fetch.indexes.start > self.raw.store().truncated_index() {
            self.raw.store().fetched.replace(entries?);
        }
        self.raw.raft.send_append(fetch.to);
        self.raw.store().fetched.take();
        // The next read need not wait for the follower's answer.
        self.raw.store().lacked_entries.set(true);
        Ok(())
    }
}
