//! One replica of one Raft group. It does no I/O: its host carries what it stages and sends.
//!
//! `raft` is never ticked. When to campaign and when to send a heartbeat are decided in [`election`], from what the
//! node knows of its peers, so an idle group rests. Only its followers ask, every 10 s, whether they are current.

mod election;
mod health;
mod memory;
mod output;
mod pledge;
mod reads;
mod refresh;
#[cfg(test)]
mod tests;
mod witness;

pub(crate) use memory::Fetch;
pub use output::GroupEvent;
pub(crate) use output::Output;
pub(crate) use reads::ReadWaiter;

use crate::Lease;
use crate::log::{LogBatch, LogPosition, ReplicaLog};
use crate::peers::Peers;
use bytes::Bytes;
use raft::eraftpb::{ConfChange, ConfChangeType, ConfState, Entry, EntryType, Message, MessageType};
use raft::{ProgressState, RawNode, StateRole};
use rangebase_system::fault::{Fault, Kind, Result};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tracing::Span;

/// A follower further behind than this does not count as caught up.
const CAUGHT_UP_ENTRIES: u64 = 500;
/// A message to a follower takes no further entry past this size.
pub(crate) const MESSAGE_BYTES: usize = 1 << 20;
/// Past this size a log is truncated even if a follower still needs it.
const RETAINED_BYTES: u64 = 64 << 20;
const SNAPSHOT_BACKOFF: Duration = Duration::from_millis(300);
/// How long the log is kept for a replica that has just taken a snapshot.
const CATCH_UP_PERIOD: Duration = Duration::from_secs(10);

/// One replica of a group, and the node that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member {
    /// Unique in the cluster, and never reused.
    pub id: u64,
    pub node: u64,
    pub learner: bool,
}

/// A group as its state machine knows it.
pub struct GroupSpec {
    pub id: u64,
    pub replica: u64,
    pub members: Vec<Member>,
    /// Rises with each change of members.
    pub epoch: u64,
    pub applied: LogPosition,
    pub lease: Arc<Lease>,
    /// In a new group, this replica campaigns first.
    pub preferred: bool,
    /// Names the group and the replica in each line that is logged about them.
    pub span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proposal {
    /// A group of one member may acknowledge it unsynced. Replicas always sync, so that they agree after a power cut.
    Unsynced,
    Synced,
    /// Changes what the group serves, as a split does. The leader holds no lease until it has applied the entry.
    Fence,
    /// A fence, after which the owner calls [`Host::set_members`](crate::Host::set_members).
    Membership,
}

/// A snapshot on its way to a replica, or one that has lately ended.
struct SnapshotTransfer {
    to: u64,
    /// The log is kept from here.
    index: u64,
    ended: Option<Instant>,
}

/// One replica's part in Raft: its role, its log's tail, its elections and its lease.
///
/// The thread of its [`Host`](crate::Host) owns it, and no method blocks.
pub struct Group {
    span: Span,
    pub(crate) id: u64,
    pub(crate) epoch: u64,
    pub(crate) is_dirty: bool,
    /// It is in its host's list of the groups that are ticked.
    pub(crate) is_awake: bool,
    /// The tick in which its host wakes it at the latest, if that is still to come.
    pub(crate) alarm: u64,
    /// Its state machine is being replaced, so it takes no part.
    pub(crate) is_suspended: bool,
    raw: RawNode<ReplicaLog>,
    members: Vec<Member>,
    /// Members that have written to us and that we do not know yet, as we have not applied their addition.
    later_members: Vec<Member>,
    lease: Arc<Lease>,
    election: election::Election,
    health_state: health::HealthState,
    pledges: pledge::Pledges,
    question: Option<refresh::Question>,
    reads: reads::Reads,
    /// Oldest first: the log writes under way, each with the messages that wait for it.
    unwritten: VecDeque<output::Unwritten>,
    wants_sync: bool,
    /// The last entry that the owner was told to apply.
    reported_for_apply: u64,
    /// The last index when payloads were last spilled from memory.
    last_at_spill: u64,
    /// The last [`Proposal::Fence`] that this replica has proposed in its present term as leader.
    fence_index: u64,
    /// The last fence that the followers were told is committed.
    announced_fence: u64,
    /// From the leader: every replica holds the log up to here.
    min_matched: u64,
    /// The term and leader that the owner was last told.
    reported: (u64, u64),
    snapshot_transfers: Vec<SnapshotTransfer>,
}

impl Group {
    pub(crate) fn new(spec: GroupSpec, mut log: ReplicaLog, now: Instant) -> Result<Self> {
        let ids = |learner| spec.members.iter().filter(move |member| member.learner == learner).map(|member| member.id);
        log.initial_members = ConfState::from((ids(false), ids(true)));
        let election = election::Election::new(&spec, log.has_history(), now);
        let config = raft::Config {
            id: spec.replica,
            applied: spec.applied.index,
            pre_vote: true,
            skip_bcast_commit: true,
            max_size_per_msg: MESSAGE_BYTES as u64,
            max_committed_size_per_ready: 4 << 20,
            ..raft::Config::default()
        };
        let raw = RawNode::new(&config, log, &slog::Logger::root(slog::Discard, slog::o!()))
            .map_err(|error| Fault::new(Kind::Other, format!("group {} cannot start: {error}", spec.id)))?;
        let group = Self {
            span: spec.span,
            id: spec.id,
            epoch: spec.epoch,
            is_dirty: false,
            is_awake: false,
            alarm: 0,
            is_suspended: false,
            raw,
            members: spec.members,
            later_members: Vec::new(),
            lease: spec.lease,
            election,
            health_state: health::HealthState::default(),
            pledges: pledge::Pledges::default(),
            question: None,
            reads: reads::Reads::default(),
            unwritten: VecDeque::new(),
            wants_sync: false,
            reported_for_apply: spec.applied.index,
            last_at_spill: 0,
            fence_index: 0,
            announced_fence: 0,
            min_matched: 0,
            reported: (0, 0),
            snapshot_transfers: Vec::new(),
        };
        group.witness_start();
        Ok(group)
    }

    pub fn replica(&self) -> u64 {
        self.raw.raft.id
    }

    pub fn term(&self) -> u64 {
        self.raw.raft.term
    }

    pub fn leads(&self) -> bool {
        self.raw.raft.state == StateRole::Leader
    }

    pub fn leader(&self) -> Option<Member> {
        self.member(self.raw.raft.leader_id)
    }

    /// This replica leads, and is not transferring its leadership.
    pub fn accepts_proposals(&self) -> bool {
        self.leads() && self.raw.raft.lead_transferee.is_none()
    }

    /// This replica leads and has applied every entry of earlier terms, so it holds all acknowledged writes.
    pub fn is_ready_leader(&self) -> bool {
        self.leads() && self.raw.raft.apply_to_current_term()
    }

    /// A fence or a change of members is proposed and not yet applied. It also holds for a new leader, until that has
    /// applied the log that it inherited.
    pub fn has_pending_change(&self) -> bool {
        self.applied() < self.fence_index || self.raw.raft.has_pending_conf()
    }

    pub fn last(&self) -> LogPosition {
        LogPosition { index: self.raw.raft.raft_log.last_index(), term: self.raw.raft.raft_log.last_term() }
    }

    /// A snapshot is taken only in place of entries that the log lacks, so no acknowledged entry is dropped for it.
    pub fn needs_snapshot(&self, at: LogPosition) -> bool {
        let log = &self.raw.raft.raft_log;
        at.index > log.committed && !log.match_term(at.index, at.term)
    }

    fn applied(&self) -> u64 {
        self.raw.raft.raft_log.applied
    }

    pub(crate) fn member(&self, id: u64) -> Option<Member> {
        self.members.iter().chain(&self.later_members).find(|member| member.id == id).copied()
    }

    fn voters(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| !member.learner)
    }

    pub(crate) fn is_caught_up(&self, replica: u64, peers: &Peers) -> bool {
        let progress = self.raw.raft.prs().get(replica).zip(self.member(replica));
        progress.is_some_and(|(progress, member)| {
            peers.is_reachable(member.node)
                && self.is_sound(replica)
                && progress.state == ProgressState::Replicate
                && progress.matched >= self.raw.store().truncated_index()
                && progress.matched + CAUGHT_UP_ENTRIES >= self.raw.raft.raft_log.committed
        })
    }

    /// `None` if this replica accepts no proposals, or for a change of members while another is under way.
    pub(crate) fn propose(&mut self, payload: Bytes, kind: Proposal) -> Option<LogPosition> {
        if !self.accepts_proposals() || (kind == Proposal::Membership && self.has_pending_change()) {
            return None;
        }
        // Followers that are behind on a change of members must not campaign, which `raft` ensures by the entry's type.
        let entry_type = if kind == Proposal::Membership { EntryType::EntryConfChange } else { EntryType::EntryNormal };
        let entries = vec![Entry { entry_type, context: payload, ..Entry::default() }].into();
        let message =
            Message { msg_type: MessageType::MsgPropose, from: self.replica(), entries, ..Message::default() };
        self.raw.raft.step(message).ok()?;
        self.wants_sync |= kind != Proposal::Unsynced;
        if matches!(kind, Proposal::Fence | Proposal::Membership) {
            self.fence_index = self.last().index;
            self.end_lease();
        }
        Some(LogPosition { index: self.raw.raft.raft_log.last_index(), term: self.term() })
    }

    pub(crate) fn mark_applied(&mut self, index: u64) {
        self.raw.advance_apply_to(index);
        let wanted_after = if self.leads() { self.least_matched() } else { index };
        self.raw.mut_store().evict(index, wanted_after);
        self.finish_read_round();
    }

    pub(crate) fn set_members(&mut self, members: Vec<Member>, epoch: u64) -> Result<()> {
        assert!(epoch >= self.epoch, "a group's epoch never falls");
        assert!(members.iter().any(|member| !member.learner), "a group always has a voter");
        let stays = |id| members.iter().any(|member| member.id == id);
        if self.leads() && !stays(self.replica()) {
            self.raw.ping();
            self.step_down("it was removed from the group");
        }
        let added = members.iter().filter(|member| !self.members.contains(member)).map(|member| {
            (member.id, if member.learner { ConfChangeType::AddLearnerNode } else { ConfChangeType::AddNode })
        });
        let removed = self.members.iter().filter(|old| !stays(old.id)).map(|old| (old.id, ConfChangeType::RemoveNode));
        for (node_id, change_type) in added.chain(removed).collect::<Vec<_>>() {
            self.raw.apply_conf_change(&ConfChange { node_id, change_type, ..ConfChange::default() }).map_err(
                |error| Fault::new(Kind::Other, format!("group {} cannot change its members: {error}", self.id)),
            )?;
        }
        if self.members.iter().any(|old| old.id == self.raw.raft.leader_id && !stays(old.id)) {
            self.forget_leader("the leader was removed from the group");
        }
        self.snapshot_transfers.retain(|transfer| stays(transfer.to));
        self.later_members.retain(|later| !stays(later.id));
        (self.members, self.epoch) = (members, epoch);
        Ok(())
    }

    /// On a leader: the index up to which every replica holds the log.
    fn least_matched(&self) -> u64 {
        self.raw.raft.prs().iter().map(|(_, progress)| progress.matched).min().unwrap_or(0)
    }

    /// Deletes entries up to `durable` that every replica holds, and more if the log is past its limits.
    pub(crate) fn truncate_log(&mut self, durable: u64, retained_entries: u64, now: Instant, batch: &mut LogBatch) {
        // `raft` still reads the entries that it has not been told are applied.
        let durable = durable.min(self.applied());
        let floor = if self.leads() { self.least_matched() } else { self.min_matched };
        let log = self.raw.store();
        let mut cut = floor.max(durable.saturating_sub(retained_entries));
        if log.bytes > RETAINED_BYTES {
            cut = cut.max(log.truncated_index().midpoint(durable));
        }
        self.snapshot_transfers.retain(|transfer| transfer.ended.is_none_or(|ended| now < ended + CATCH_UP_PERIOD));
        let matched = |replica| self.raw.raft.prs().get(replica).map_or(0, |progress| progress.matched);
        let pinned = self.snapshot_transfers.iter().map(|transfer| transfer.index.max(matched(transfer.to)));
        let cut = pinned.fold(cut.min(durable), u64::min);
        self.raw.mut_store().truncate_through(cut, batch);
    }

    /// Whether to send this replica a snapshot now. If so, the owner must report its end.
    fn claim_snapshot_transfer(&mut self, to: u64, now: Instant) -> bool {
        let is_recent = |transfer: &SnapshotTransfer| transfer.ended.is_none_or(|ended| now < ended + SNAPSHOT_BACKOFF);
        if self.snapshot_transfers.iter().any(|transfer| transfer.to == to && is_recent(transfer)) {
            return false;
        }
        self.snapshot_transfers.retain(|transfer| transfer.to != to);
        self.snapshot_transfers.push(SnapshotTransfer { to, index: self.applied(), ended: None });
        true
    }

    /// `reached` is the index that the replica now holds, if it took the snapshot or did not need it.
    pub(crate) fn end_snapshot_transfer(&mut self, to: u64, reached: Option<u64>, now: Instant) {
        if let Some(transfer) = self.snapshot_transfers.iter_mut().find(|transfer| transfer.to == to) {
            *transfer = SnapshotTransfer { to, index: reached.unwrap_or(u64::MAX), ended: Some(now) };
        }
        if let Some(index) = reached.filter(|_| self.leads())
            && let Some(progress) = self.raw.raft.mut_prs().get_mut(to)
            && progress.matched < index
        {
            progress.become_probe();
            progress.next_idx = index + 1;
            self.raw.raft.send_append(to);
        }
    }

    pub(crate) fn suspend(&mut self) {
        if self.leads() {
            self.step_down("its state machine is being replaced");
        }
        self.refuse_reads();
        self.is_suspended = true;
    }

    /// The same replica, with its term, its vote and the votes that it withholds, on a state machine that a snapshot
    /// may have replaced.
    pub(crate) fn restarted(&self, spec: GroupSpec, now: Instant, output: &mut Output) -> Result<Self> {
        let mut log = self.raw.store().clone();
        log.continue_from(spec.applied, &mut output.batch);
        let mut group = Self::new(spec, log, now)?;
        group.election.inherit(&self.election);
        group.pledges.given = self.pledges.given;
        // Giving up the leader would end its server's support for all other groups too.
        if self.pledges.given.is_some() && group.term() == self.term() {
            group.raw.raft.leader_id = self.raw.raft.leader_id;
        }
        group.hold_messages_until_synced(output);
        Ok(group)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.lease.revoke();
    }
}
