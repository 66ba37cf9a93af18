//! What a group has to write, send and report, and in which order.
//!
//! A leader's entries go out while it writes them. Every other message waits until all that the replica has staged is
//! written, and so do a leader's own while its term or vote is not yet written.

use super::{Group, Member};
use crate::log::LogBatch;
use crate::peers::Peers;
use crate::wire::{Envelope, LogEntry};
use bytes::Bytes;
use raft::eraftpb::Message;
use rangebase_system::failpoint;
use rangebase_system::fault::Fault;
use std::time::Instant;

/// So many messages wait for one write. Raft allows the loss of the rest, which a hung disk would pile up.
const WAITING_MESSAGES: usize = 256;

/// What the owner of the state machines must attend to.
pub enum GroupEvent {
    /// Apply these in order, then call `Host::applied`. After `Host::open_within` their payloads may be missing,
    /// and the owner takes them from [`Group::committed_after`].
    Committed { group: u64, replica: u64, entries: Vec<LogEntry> },
    /// The group's term or leader has changed.
    Leadership { group: u64 },
    /// Another member has told of a change in its health.
    MemberHealth { group: u64 },
    /// Bring the state machine to this member, then call `Host::snapshot_ended`.
    NeedsSnapshot { group: u64, to: Member, reason: &'static str },
    /// A peer has called `Host::send_state`.
    State { replica: u64, state: Bytes },
    /// The log is corrupt or cannot be written. The host must not be used further.
    Fault(Fault),
}

/// The work of one round, for all groups.
#[derive(Default)]
pub(crate) struct Output {
    pub(crate) batch: LogBatch,
    /// The number that `batch` is written under.
    pub(crate) batch_number: u64,
    /// The groups that wait for `batch`.
    pub(crate) waiting_groups: Vec<u64>,
    /// By destination node.
    pub(crate) envelopes: Vec<(u64, Envelope)>,
    pub(crate) events: Vec<GroupEvent>,
    /// Groups, each with a follower whose next entries must be read from the disk.
    pub(crate) behind: Vec<(u64, Member)>,
}

/// A part of a log batch, and what waits for it.
pub(super) struct Unwritten {
    batch_number: u64,
    ready_number: u64,
    has_new_term_or_vote: bool,
    messages: Vec<Message>,
}

impl Group {
    pub(crate) fn advance(&mut self, peers: &mut Peers, now: Instant, output: &mut Output) {
        if self.is_suspended {
            return;
        }
        self.pledges.are_asked = peers.asks_support;
        self.review_pledge(peers, now);
        self.answer_early_candidate(now);
        self.campaign_if_due(peers, now);
        self.witness_withheld_votes();
        self.start_read_round(now);
        self.announce_health(now, output);
        // Followers learn of a commit with the next entry. A fence's is sent at once, as a split's new group waits for
        // it.
        if self.announced_fence < self.fence_index && self.fence_index <= self.raw.raft.raft_log.committed {
            self.announced_fence = self.fence_index;
            self.raw.ping();
        }
        if self.raw.has_ready() {
            self.take_ready(output);
        }
        let role = (self.term(), self.raw.raft.leader_id);
        if std::mem::replace(&mut self.reported, role) != role {
            self.log_leadership();
            output.events.push(GroupEvent::Leadership { group: self.id });
        }
        for replica in self.raw.store().left_behind.take() {
            if self.member(replica).is_some_and(|member| peers.is_reachable(member.node)) {
                self.request_snapshot_for(replica, "the entries that it lacks are truncated from the log", now, output);
            }
        }
        self.report_followers_behind(peers, output);
    }

    fn take_ready(&mut self, output: &mut Output) {
        let mut ready = self.raw.ready();
        assert!(ready.snapshot().is_empty(), "snapshots travel outside Raft");
        let (ready_number, entries) = (ready.number(), ready.take_entries());
        let (mut prompt, mut held) = (ready.take_messages(), ready.take_persisted_messages());
        let (committed, answers) = (ready.take_committed_entries(), ready.take_read_states());

        let has_entries = !entries.is_empty();
        let hard_state = self.raw.raft.hard_state();
        let has_new_term_or_vote = self.raw.mut_store().stage(&hard_state, entries, &mut output.batch);
        self.raw.advance_append_async(ready);
        let wants_sync = std::mem::take(&mut self.wants_sync) || self.members.len() > 1;
        output.batch.needs_sync |=
            (has_new_term_or_vote && !failpoint::hit("bug_vote_before_sync")) || (has_entries && wants_sync);

        if has_entries || has_new_term_or_vote {
            let batch_number = output.batch_number;
            self.unwritten.push_back(Unwritten {
                batch_number,
                ready_number,
                has_new_term_or_vote,
                messages: Vec::new(),
            });
            output.waiting_groups.push(self.id);
        }
        if self.awaits_vote_sync() {
            held.append(&mut prompt);
        }
        match self.unwritten.back_mut() {
            Some(last) => {
                last.ready_number = ready_number;
                last.messages.append(&mut held);
                last.messages.truncate(WAITING_MESSAGES);
            }
            None => self.raw.on_persist_ready(ready_number),
        }
        self.send(prompt.into_iter().chain(held), output);

        if let Some(last) = committed.last() {
            assert_eq!(
                committed[0].index,
                self.reported_for_apply + 1,
                "each committed entry is reported once, in order"
            );
            self.reported_for_apply = last.index;
            committed.iter().for_each(|entry| self.witness_commit(entry));
            let entries = committed.into_iter().map(LogEntry::from).collect();
            output.events.push(GroupEvent::Committed { group: self.id, replica: self.replica(), entries });
        }
        self.note_read_answers(answers);
    }

    pub(super) fn awaits_vote_sync(&self) -> bool {
        self.unwritten.iter().any(|unwritten| unwritten.has_new_term_or_vote)
    }

    /// A restarted group inherits a term and vote that may not be written yet.
    pub(super) fn hold_messages_until_synced(&mut self, output: &mut Output) {
        let batch_number = output.batch_number;
        self.unwritten.push_back(Unwritten {
            batch_number,
            ready_number: 0,
            has_new_term_or_vote: true,
            messages: Vec::new(),
        });
        output.batch.needs_sync = true;
        output.waiting_groups.push(self.id);
    }

    /// Every batch up to this number is written.
    pub(crate) fn written(&mut self, batch_number: u64, output: &mut Output) {
        while let Some(unwritten) = self.unwritten.pop_front_if(|unwritten| unwritten.batch_number <= batch_number) {
            self.raw.on_persist_ready(unwritten.ready_number);
            self.send(unwritten.messages, output);
        }
    }

    pub(super) fn send(&self, messages: impl IntoIterator<Item = Message>, output: &mut Output) {
        for message in messages {
            self.witness_message(&message);
            if let Some((to, mut envelope)) = self.member(message.to).zip(Envelope::wrap(message)) {
                self.mark_pledge(&mut envelope);
                let min_matched = if self.leads() { self.least_matched() } else { 0 };
                let (group, epoch, health) = (self.id, self.epoch, self.health().into());
                output.envelopes.push((to.node, Envelope { group, epoch, min_matched, health, ..envelope }));
            }
        }
    }

    pub(super) fn request_snapshot_for(
        &mut self,
        replica: u64,
        reason: &'static str,
        now: Instant,
        output: &mut Output,
    ) {
        if let Some(&to) = self.members.iter().find(|member| member.id == replica)
            && self.is_sound(self.replica())
            && self.claim_snapshot_transfer(replica, now)
        {
            output.events.push(GroupEvent::NeedsSnapshot { group: self.id, to, reason });
        }
    }
}
