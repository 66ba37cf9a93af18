//! One replica of one Raft group. It does no I/O: its host carries what it stages and sends.
//!
//! `raft` is never ticked. When to stand for election and when to send a heartbeat are decided in [`election`], from
//! what the node knows of its peers, so an idle group costs nothing but a look on each tick.

mod election;
mod health;
mod memory;
mod output;
mod reads;
#[cfg(test)]
mod tests;

pub(crate) use memory::Fetch;
pub(crate) use output::Output;
pub(crate) use reads::Reader;

use crate::Lease;
use crate::log::{LogBatch, ReplicaLog};
use crate::peers::Peers;
use bytes::Bytes;
use raft::eraftpb::{ConfChange, ConfChangeType, ConfState, Entry, EntryType, Message, MessageType};
use raft::{ProgressState, RawNode, StateRole};
use rangebase_proto::{Code, Error, Result};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A follower further behind than this is not in step.
const IN_STEP_ENTRIES: u64 = 500;
/// A message to a follower takes no further entry past this size.
pub(crate) const MESSAGE_BYTES: usize = 1 << 20;
/// Past this size a log is cut even if a follower still needs it.
const RETAINED_BYTES: u64 = 64 << 20;
const SNAPSHOT_PAUSE: Duration = Duration::from_millis(300);
/// How long the log is kept for a replica that has just taken a snapshot.
const CATCH_UP: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LogPosition {
    pub index: u64,
    pub term: u64,
}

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
    /// In a new group, this replica stands for election first.
    pub preferred: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proposal {
    /// A group of one member may acknowledge it unsynced. Replicas always sync, so that they agree after a power cut.
    Unsynced,
    Synced,
    /// Moves keys to another group. The leader holds no lease until it is applied.
    Fence,
    /// A fence, after which the owner calls [`Host::set_members`](crate::Host::set_members).
    Membership,
}

/// A snapshot on its way to a replica, or one that has lately ended.
struct Shipment {
    to: u64,
    /// The log is kept from here.
    index: u64,
    ended: Option<Instant>,
}

pub struct Group {
    pub(crate) id: u64,
    pub(crate) epoch: u64,
    pub(crate) is_dirty: bool,
    /// Its state machine is being replaced, so it takes no part.
    pub(crate) is_suspended: bool,
    node: RawNode<ReplicaLog>,
    members: Vec<Member>,
    /// Members of a later epoch that have written to us.
    strangers: Vec<Member>,
    lease: Arc<Lease>,
    election: election::Election,
    healths: health::Healths,
    reads: reads::Reads,
    unwritten: VecDeque<output::Unwritten>,
    wants_sync: bool,
    /// The last entry that the owner was told to apply.
    committed: u64,
    last_at_spill: u64,
    fence_index: u64,
    /// The last fence that the followers were told is committed.
    announced_fence: u64,
    /// From the leader: every replica holds the log up to here.
    log_floor: u64,
    /// The term and leader that the owner was last told.
    reported: (u64, u64),
    shipments: Vec<Shipment>,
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
        let node = RawNode::new(&config, log, &slog::Logger::root(slog::Discard, slog::o!()))
            .map_err(|error| Error::new(Code::Internal, format!("group {} cannot start: {error}", spec.id)))?;
        Ok(Self {
            id: spec.id,
            epoch: spec.epoch,
            is_dirty: false,
            is_suspended: false,
            node,
            members: spec.members,
            strangers: Vec::new(),
            lease: spec.lease,
            election,
            healths: health::Healths::default(),
            reads: reads::Reads::default(),
            unwritten: VecDeque::new(),
            wants_sync: false,
            committed: spec.applied.index,
            last_at_spill: 0,
            fence_index: 0,
            announced_fence: 0,
            log_floor: 0,
            reported: (0, 0),
            shipments: Vec::new(),
        })
    }

    pub fn replica(&self) -> u64 {
        self.node.raft.id
    }

    pub fn term(&self) -> u64 {
        self.node.raft.term
    }

    pub fn leads(&self) -> bool {
        self.node.raft.state == StateRole::Leader
    }

    pub fn leader(&self) -> Option<Member> {
        self.member(self.node.raft.leader_id)
    }

    /// It leads, is not handing over, and so takes proposals.
    pub fn is_open(&self) -> bool {
        self.leads() && self.node.raft.lead_transferee.is_none()
    }

    /// It leads, and has applied all of earlier terms.
    pub fn is_settled(&self) -> bool {
        self.leads() && self.node.raft.apply_to_current_term()
    }

    /// A fence or a change of members is proposed and not yet applied.
    pub fn is_changing(&self) -> bool {
        self.applied() < self.fence_index || self.node.raft.has_pending_conf()
    }

    pub fn last(&self) -> LogPosition {
        LogPosition { index: self.node.raft.raft_log.last_index(), term: self.node.raft.raft_log.last_term() }
    }

    /// A snapshot is taken only in place of entries that the log lacks, so no acknowledged entry is dropped for it.
    pub fn needs_snapshot(&self, at: LogPosition) -> bool {
        let log = &self.node.raft.raft_log;
        at.index > log.committed && !log.match_term(at.index, at.term)
    }

    fn applied(&self) -> u64 {
        self.node.raft.raft_log.applied
    }

    pub(crate) fn member(&self, id: u64) -> Option<Member> {
        self.members.iter().chain(&self.strangers).find(|member| member.id == id).copied()
    }

    fn voters(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| !member.learner)
    }

    pub(crate) fn is_in_step(&self, replica: u64, peers: &Peers) -> bool {
        let progress = self.node.raft.prs().get(replica).zip(self.member(replica));
        progress.is_some_and(|(progress, member)| {
            peers.in_touch(member.node)
                && self.is_sound(replica)
                && progress.state == ProgressState::Replicate
                && progress.matched >= self.node.store().cut_index()
                && progress.matched + IN_STEP_ENTRIES >= self.node.raft.raft_log.committed
        })
    }

    /// `None` if this replica is not open, or for a change of members while another is under way.
    pub(crate) fn propose(&mut self, payload: Bytes, kind: Proposal) -> Option<LogPosition> {
        if !self.is_open() || (kind == Proposal::Membership && self.is_changing()) {
            return None;
        }
        // Followers that are behind on a change of members must not stand for election; `raft` sees to that by the type.
        let entry_type = if kind == Proposal::Membership { EntryType::EntryConfChange } else { EntryType::EntryNormal };
        let entries = vec![Entry { entry_type, context: payload, ..Entry::default() }].into();
        let message =
            Message { msg_type: MessageType::MsgPropose, from: self.replica(), entries, ..Message::default() };
        self.node.raft.step(message).ok()?;
        self.wants_sync |= kind != Proposal::Unsynced;
        if matches!(kind, Proposal::Fence | Proposal::Membership) {
            self.fence_index = self.last().index;
            self.end_lease();
        }
        Some(LogPosition { index: self.node.raft.raft_log.last_index(), term: self.term() })
    }

    pub(crate) fn mark_applied(&mut self, index: u64) {
        self.node.advance_apply_to(index);
        let wanted_after = if self.leads() { self.least_matched() } else { index };
        self.node.mut_store().evict(index, wanted_after);
        self.finish_read_round();
    }

    pub(crate) fn set_members(&mut self, members: Vec<Member>, epoch: u64) -> Result<()> {
        let stays = |id| members.iter().any(|member| member.id == id);
        if self.leads() && !stays(self.replica()) {
            self.node.ping();
            self.step_down();
        }
        let added = members.iter().filter(|member| !self.members.contains(member)).map(|member| {
            (member.id, if member.learner { ConfChangeType::AddLearnerNode } else { ConfChangeType::AddNode })
        });
        let removed = self.members.iter().filter(|old| !stays(old.id)).map(|old| (old.id, ConfChangeType::RemoveNode));
        for (node_id, change_type) in added.chain(removed).collect::<Vec<_>>() {
            self.node.apply_conf_change(&ConfChange { node_id, change_type, ..ConfChange::default() }).map_err(
                |error| Error::new(Code::Internal, format!("group {} cannot change its members: {error}", self.id)),
            )?;
        }
        if self.members.iter().any(|old| old.id == self.node.raft.leader_id && !stays(old.id)) {
            self.node.raft.leader_id = 0;
        }
        self.shipments.retain(|shipment| stays(shipment.to));
        self.strangers.retain(|stranger| !stays(stranger.id));
        (self.members, self.epoch) = (members, epoch);
        Ok(())
    }

    fn least_matched(&self) -> u64 {
        self.node.raft.prs().iter().map(|(_, progress)| progress.matched).min().unwrap_or(0)
    }

    /// Deletes entries up to `durable` that every replica holds, and more if the log is past its limits.
    pub(crate) fn cut_log(&mut self, durable: u64, retained_entries: u64, now: Instant, batch: &mut LogBatch) {
        // `raft` reads all that it does not know to be applied.
        let durable = durable.min(self.applied());
        let floor = if self.leads() { self.least_matched() } else { self.log_floor };
        let log = self.node.store();
        let mut cut = floor.max(durable.saturating_sub(retained_entries));
        if log.bytes > RETAINED_BYTES {
            cut = cut.max(log.cut_index().midpoint(durable));
        }
        self.shipments.retain(|shipment| shipment.ended.is_none_or(|ended| now < ended + CATCH_UP));
        let matched = |replica| self.node.raft.prs().get(replica).map_or(0, |progress| progress.matched);
        let pinned = self.shipments.iter().map(|shipment| shipment.index.max(matched(shipment.to)));
        let cut = pinned.fold(cut.min(durable), u64::min);
        self.node.mut_store().cut(cut, batch);
    }

    /// Whether to send this replica a snapshot now. If so, the owner must report its end.
    fn claim_shipment(&mut self, to: u64, now: Instant) -> bool {
        let is_recent = |shipment: &Shipment| shipment.ended.is_none_or(|ended| now < ended + SNAPSHOT_PAUSE);
        if self.shipments.iter().any(|shipment| shipment.to == to && is_recent(shipment)) {
            return false;
        }
        self.shipments.retain(|shipment| shipment.to != to);
        self.shipments.push(Shipment { to, index: self.applied(), ended: None });
        true
    }

    /// `reached` is the index that the replica now holds, if it took the snapshot or did not need it.
    pub(crate) fn end_shipment(&mut self, to: u64, reached: Option<u64>, now: Instant) {
        if let Some(shipment) = self.shipments.iter_mut().find(|shipment| shipment.to == to) {
            *shipment = Shipment { to, index: reached.unwrap_or(u64::MAX), ended: Some(now) };
        }
        if let Some(index) = reached.filter(|_| self.leads())
            && let Some(progress) = self.node.raft.mut_prs().get_mut(to)
            && progress.matched < index
        {
            progress.become_probe();
            progress.next_idx = index + 1;
            self.node.raft.send_append(to);
        }
    }

    pub(crate) fn suspend(&mut self) {
        if self.leads() {
            self.step_down();
        }
        self.refuse_reads();
        self.is_suspended = true;
    }

    /// The same replica, with its term, vote and promise, on a state machine that a snapshot may have replaced.
    pub(crate) fn successor(&self, spec: GroupSpec, now: Instant, output: &mut Output) -> Result<Self> {
        let mut log = self.node.store().clone();
        log.continue_from(spec.applied, &mut output.batch);
        let mut group = Self::new(spec, log, now)?;
        group.election.keep_promise_of(&self.election);
        group.hold_messages_until_synced(output);
        Ok(group)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.lease.revoke();
    }
}
