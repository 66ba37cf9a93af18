//! Every 10 s a replica learns that it is current, for reads that allow staleness. It is all that an idle group does.
//!
//! A follower that rests asks its leader as a read round would, and a leader with a lease answers at once. Neither
//! wakes `raft` for that. If anything is amiss, they wake and have an ordinary round.

use super::reads::ROUND_TIMEOUT;
use super::{Group, Output};
use crate::peers::Peers;
use crate::wire::{Envelope, Health, Kind};
use bytes::Bytes;
use raft::eraftpb::{Entry, Message, MessageType};
use std::time::{Duration, Instant};

const REFRESH_INTERVAL: Duration = Duration::from_secs(10);

/// A resting follower's, until it is answered.
pub(super) struct Question {
    id: u64,
    asked_at: Instant,
}

impl Group {
    pub(super) fn time_to_refresh(&self, now: Instant) -> Duration {
        REFRESH_INTERVAL.saturating_sub(self.lease.staleness_at(now).unwrap_or(REFRESH_INTERVAL))
    }

    /// How long it may rest. A leader whose lease rests on support stays current by itself.
    pub(crate) fn longest_rest(&self, now: Instant) -> Option<Duration> {
        match self.question {
            _ if self.is_suspended || self.pledges.back_lease => None,
            Some(_) => Some(ROUND_TIMEOUT),
            None => Some(self.time_to_refresh(now)),
        }
    }

    /// For the end of a rest. Returns whether the group may rest on.
    pub(crate) fn ask_at_rest(&mut self, now: Instant, output: &mut Output) -> bool {
        let (id, leader) = (rand::random::<u64>(), self.raw.raft.leader_id);
        let asks = self.question.take().is_none() && !self.leads() && !self.is_suspended;
        if asks {
            self.question = Some(Question { id, asked_at: now });
            self.send([self.read_message(MessageType::MsgReadIndex, leader, id.to_be_bytes().to_vec().into())], output);
        }
        asks
    }

    /// Returns whether this was a question or an answer, and is dealt with.
    pub(crate) fn receive_refresh(
        &mut self,
        envelope: &Envelope,
        peers: &Peers,
        now: Instant,
        output: &mut Output,
    ) -> bool {
        let is_routine = |group: &Self| {
            !group.is_suspended
                && group.members.iter().any(|member| member.id == envelope.from)
                && envelope.health() == Health::Sound
                && group.is_sound(envelope.from)
        };
        match envelope.kind() {
            Kind::ReadIndex => is_routine(self) && self.answer_under_lease(envelope, peers, now, output),
            Kind::ReadIndexResponse => is_routine(self) && self.take_answer(envelope),
            _ => false,
        }
    }

    /// A leader that lacks a pledge has a round instead, which brings it.
    fn answer_under_lease(&self, question: &Envelope, peers: &Peers, now: Instant, output: &mut Output) -> bool {
        let may_answer = self.lease.remaining_at(now).is_some() && !self.lacks_a_pledge(peers);
        if may_answer {
            let answer = self.read_message(MessageType::MsgReadIndexResp, question.from, question.context.clone());
            self.send([Message { term: self.term(), index: self.raw.raft.raft_log.committed, ..answer }], output);
        }
        may_answer
    }

    fn take_answer(&mut self, answer: &Envelope) -> bool {
        let is_current =
            (answer.from, answer.term) == (self.raw.raft.leader_id, self.term()) && answer.index <= self.applied();
        let question = self.question.take_if(|question| is_current && answer.context == question.id.to_be_bytes()[..]);
        let Some(Question { asked_at, .. }) = question else { return false };
        self.lease.mark_current(asked_at);
        self.note_leader_spoke(answer);
        true
    }

    fn read_message(&self, msg_type: MessageType, to: u64, id: Bytes) -> Message {
        let entries = vec![Entry { data: id, ..Entry::default() }].into();
        Message { msg_type, from: self.replica(), to, entries, ..Message::default() }
    }
}
