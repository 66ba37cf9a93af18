//! Read rounds, which are Raft's ReadIndex: the leader has a majority confirm that it still leads, and so learns which
//! index a linearizable read must wait for. One round serves every read that was waiting when it began.
//!
//! On the leader a round also grants the lease, under which reads need no round. `docs/design/lease.md` has the proof.

use super::Group;
use crate::lease::LEASE;

use raft::ReadState;

use std::time::{Duration, Instant};
use tokio::sync::oneshot;

/// A round's messages may be lost, and it then begins again.
pub(super) const ROUND_TIMEOUT: Duration = Duration::from_secs(1);

/// A read that waits for a round. It is answered once this replica has applied every write that was acknowledged
/// before the read came, and dropped if the replica cannot find that out.
pub(crate) struct ReadWaiter {
    pub(crate) leader_only: bool,
    pub(crate) reply: oneshot::Sender<()>,
}

/// One ReadIndex request in flight.
struct ReadRound {
    id: u64,
    asked_at: Instant,
    waiters: Vec<ReadWaiter>,
    /// From the answer: the leader's commit index when it was asked.
    index: Option<u64>,
    /// Set if it began on a leader with no transfer or fence pending. [`Group::end_lease`] clears it.
    grants_lease: bool,
}

#[derive(Default)]
pub(super) struct Reads {
    waiting: Vec<ReadWaiter>,
    wants_round: bool,
    round: Option<ReadRound>,
}

impl Reads {
    pub(super) fn are_waiting(&self) -> bool {
        self.round.is_none() && (self.wants_round || !self.waiting.is_empty())
    }

    pub(super) fn is_unanswered(&self) -> bool {
        self.round.as_ref().is_some_and(|round| round.index.is_none())
    }

    pub(super) fn are_none(&self) -> bool {
        self.round.is_none() && !self.are_waiting()
    }
}

impl Group {
    /// Asks for a read round. Without a waiter, that only renews the lease.
    pub(crate) fn request_read_round(&mut self, waiter: Option<ReadWaiter>) {
        match waiter {
            None => self.reads.wants_round = true,
            Some(waiter) if self.is_suspended || (waiter.leader_only && !self.leads()) => {}
            Some(waiter) => self.reads.waiting.push(waiter),
        }
    }

    pub(super) fn start_read_round(&mut self, now: Instant) {
        if self.raw.raft.leader_id == 0 || !self.applies() {
            return self.refuse_reads();
        }
        let grants_lease = self.accepts_proposals() && self.applied() >= self.fence_index;
        // A lease that support renews is taken as soon as it can be, so that no read waits for it.
        self.reads.wants_round |=
            grants_lease && self.pledges.are_asked && !self.pledges.back_lease && self.reads.round.is_none();
        // `raft` drops the request of a leader that has committed nothing in its term.
        if !self.reads.are_waiting() || (self.leads() && !self.raw.raft.commit_to_current_term()) {
            return;
        }
        let (id, waiters) = (rand::random(), std::mem::take(&mut self.reads.waiting));
        self.reads.wants_round = false;
        self.reads.round = Some(ReadRound { id, asked_at: now, waiters, index: None, grants_lease });
        self.raw.read_index(id.to_be_bytes().into());
    }

    pub(super) fn note_read_answers(&mut self, answers: Vec<ReadState>) {
        if let Some(round) = &mut self.reads.round
            && let Some(answer) = answers.iter().find(|answer| answer.request_ctx == round.id.to_be_bytes())
        {
            round.index = Some(answer.index);
            self.finish_read_round();
        }
    }

    pub(super) fn finish_read_round(&mut self) {
        // A ready leader has applied all earlier terms, and acknowledges its own writes only after applying them. So it
        // holds every acknowledged write already, and need not wait for the index.
        let (applied, is_ready_leader) = (self.applied(), self.is_ready_leader());
        let is_done = |round: &mut ReadRound| {
            round.index.is_some_and(|index| index <= applied || (is_ready_leader && round.grants_lease))
        };
        let Some(round) = self.reads.round.take_if(is_done) else { return };
        if round.grants_lease {
            assert!(self.accepts_proposals(), "losing or transferring leadership cancels the round's lease");
            assert!(applied >= self.fence_index, "proposing a fence cancels the round's lease");
            self.pledges.back_lease = self.pledges.are_asked;
            self.publish_backing();
            if self.voters().count() == 1 {
                self.lease.grant(None);
            } else if !self.pledges.are_asked {
                self.lease.grant(Some(round.asked_at + LEASE));
            }
        }
        self.lease.mark_current(round.asked_at);
        for waiter in round.waiters {
            let _ = waiter.reply.send(());
        }
    }

    pub(super) fn tick_reads(&mut self, now: Instant) {
        self.reads.waiting.retain(|waiter| !waiter.reply.is_closed());
        match &self.reads.round {
            Some(round) if round.index.is_none() && now >= round.asked_at + ROUND_TIMEOUT => self.restart_reads(),
            Some(_) => {}
            None => {
                self.reads.wants_round |= self.time_to_refresh(now).is_zero() && self.raw.raft.leader_id != 0;
            }
        }
    }

    /// Revokes the lease, and keeps the round in flight from granting another.
    pub(super) fn end_lease(&mut self) {
        self.lease.revoke();
        self.pledges.back_lease = false;
        if let Some(round) = &mut self.reads.round {
            round.grants_lease = false;
        }
    }

    pub(super) fn restart_reads(&mut self) {
        if let Some(round) = self.reads.round.take() {
            self.reads.waiting.extend(round.waiters);
            self.reads.wants_round = true;
        }
        let leads = self.leads();
        self.reads.waiting.retain(|waiter| leads || !waiter.leader_only);
    }

    pub(super) fn refuse_reads(&mut self) {
        self.reads = Reads::default();
    }
}
