//! Tells the simulator what a replica promises and learns, so that it can hold the group to Raft's guarantees.

use super::Group;
use raft::eraftpb::{Entry, Message, MessageType};
use rangebase_system::simulation::{Event, ReplicaId, observe};

impl Group {
    fn witnessed_id(&self) -> ReplicaId {
        ReplicaId { group: self.id, id: self.replica() }
    }

    pub(super) fn witness_start(&self) {
        let (term, vote, last_index) = (self.term(), self.raw.raft.vote, self.last().index);
        observe(Event::Started { replica: self.witnessed_id(), term, vote, last_index });
    }

    pub(super) fn witness_election(&self) {
        // It has begun to append entries of its own, and those are not what it was elected with.
        let mut entries =
            (0..=self.last().index).rev().map_while(|index| Some((index, self.raw.raft.raft_log.term(index).ok()?)));
        let (last_index, last_term) = entries.find(|(_, term)| *term < self.term()).unwrap_or_default();
        observe(Event::Elected { replica: self.witnessed_id(), term: self.term(), last_index, last_term });
    }

    pub(super) fn witness_withheld_votes(&self) {
        let until = self.pledges.given.is_none().then_some(self.election.withhold_votes_until);
        observe(Event::Withholds { replica: self.witnessed_id(), until });
    }

    pub(super) fn witness_commit(&self, entry: &Entry) {
        let (replica, term) = (self.witnessed_id(), self.term());
        observe(Event::Committed { replica, term, index: entry.index, entry_term: entry.term });
    }

    pub(super) fn witness_message(&self, message: &Message) {
        let (replica, term) = (self.witnessed_id(), message.term);
        observe(match message.msg_type {
            _ if message.reject => return,
            MessageType::MsgRequestVote => Event::Voted { replica, term, candidate: replica.id },
            MessageType::MsgRequestVoteResponse => Event::Voted { replica, term, candidate: message.to },
            MessageType::MsgAppendResponse => Event::Acknowledged { replica, term, index: message.index },
            _ => return,
        });
    }
}
