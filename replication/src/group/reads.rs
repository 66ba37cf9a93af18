//! Read rounds: one question to a majority serves every reader that was waiting when it was asked.
//!
//! On the leader the answer also grants the lease, under which readers ask nothing.

use super::Group;
use crate::lease::LEASE;
use raft::ReadState;
use std::time::{Duration, Instant};
use tokio::sync::oneshot;

/// A question or its answer may be lost, and is then asked again.
const ROUND_TIMEOUT: Duration = Duration::from_secs(1);
/// Every replica learns this often that it is current, for reads that allow staleness.
const REFRESH: Duration = Duration::from_secs(10);

/// Is answered once the replica holds every write acknowledged before it came, and dropped if that cannot be told.
pub(crate) struct Reader {
    pub(crate) leader_only: bool,
    pub(crate) reply: oneshot::Sender<()>,
}

struct Round {
    id: u64,
    asked_at: Instant,
    readers: Vec<Reader>,
    /// The answer: what must be applied.
    index: Option<u64>,
    grants_lease: bool,
}

#[derive(Default)]
pub(super) struct Reads {
    waiting: Vec<Reader>,
    wants_round: bool,
    round: Option<Round>,
}

impl Reads {
    pub(super) fn are_waiting(&self) -> bool {
        self.round.is_none() && (self.wants_round || !self.waiting.is_empty())
    }
}

impl Group {
    /// Without a reader, this only renews the lease.
    pub(crate) fn confirm(&mut self, reader: Option<Reader>) {
        match reader {
            None => self.reads.wants_round = true,
            Some(reader) if self.is_suspended || (reader.leader_only && !self.leads()) => {}
            Some(reader) => self.reads.waiting.push(reader),
        }
    }

    pub(super) fn start_read_round(&mut self, now: Instant) {
        if self.node.raft.leader_id == 0 || !self.applies() {
            return self.refuse_reads();
        }
        // `raft` drops the question of a leader that has committed nothing yet.
        if !self.reads.are_waiting() || (self.leads() && !self.node.raft.commit_to_current_term()) {
            return;
        }
        let (id, readers) = (rand::random(), std::mem::take(&mut self.reads.waiting));
        let grants_lease = self.is_open() && self.applied() >= self.fence_index;
        self.reads.wants_round = false;
        self.reads.round = Some(Round { id, asked_at: now, readers, index: None, grants_lease });
        self.node.read_index(id.to_be_bytes().into());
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
        // A settled leader acknowledges only what it has applied, so it need not wait for the rest of its own term.
        let (applied, is_settled) = (self.applied(), self.is_settled());
        let is_done =
            |round: &mut Round| round.index.is_some_and(|index| index <= applied || (is_settled && round.grants_lease));
        let Some(round) = self.reads.round.take_if(is_done) else { return };
        if round.grants_lease {
            self.lease.grant((self.voters().count() > 1).then(|| round.asked_at + LEASE));
        }
        self.lease.mark_current(round.asked_at);
        for reader in round.readers {
            let _ = reader.reply.send(());
        }
    }

    pub(super) fn tick_reads(&mut self, now: Instant) {
        self.reads.waiting.retain(|reader| !reader.reply.is_closed());
        match &self.reads.round {
            Some(round) if round.index.is_none() && now >= round.asked_at + ROUND_TIMEOUT => self.restart_reads(),
            Some(_) => {}
            None => {
                let is_stale = self.lease.staleness_at(now).is_none_or(|staleness| staleness >= REFRESH);
                self.reads.wants_round |= is_stale && self.node.raft.leader_id != 0;
            }
        }
    }

    /// Also keeps the round in flight from granting one.
    pub(super) fn end_lease(&mut self) {
        self.lease.revoke();
        if let Some(round) = &mut self.reads.round {
            round.grants_lease = false;
        }
    }

    pub(super) fn restart_reads(&mut self) {
        if let Some(round) = self.reads.round.take() {
            self.reads.waiting.extend(round.readers);
            self.reads.wants_round = true;
        }
        let leads = self.leads();
        self.reads.waiting.retain(|reader| leads || !reader.leader_only);
    }

    pub(super) fn refuse_reads(&mut self) {
        self.reads = Reads::default();
    }
}
