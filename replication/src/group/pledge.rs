//! Pledges, which tie a group's lease to the [support](crate::support) between its servers.
//!
//! A follower pledges in its answer to a read round. From then on it helps no other replica to be elected, until it
//! has proof that the leader's lease is over for good, or has withdrawn and waited.

use super::Group;
use crate::lease::SupportDeadline;
use crate::peers::Peers;
use crate::wire::{Envelope, Kind};
use std::sync::Arc;
use std::time::Instant;

#[derive(Clone, Copy)]
pub(super) struct Pledge {
    leader: u64,
    node: u64,
    term: u64,
    epoch: u64,
}

#[derive(Default)]
pub(super) struct Pledges {
    /// It outlasts the follower's belief in its leader, and a restart of its group.
    pub(super) given: Option<Pledge>,
    /// On a leader, by follower. They hold for the whole term.
    taken: Vec<(u64, Arc<SupportDeadline>)>,
    /// This node's leaders ask for pledges. It never becomes false again.
    pub(super) are_asked: bool,
    /// A round has granted the lease, and nothing has ended it since. It then rests on whichever pledges hold.
    pub(super) back_lease: bool,
}

impl Group {
    /// For a heartbeat that asks for one, from the leader of this term or a later one.
    pub(super) fn give_pledge(&mut self, heartbeat: &Envelope, node: u64, peers: &Peers) {
        let pledge = |epoch| Pledge { leader: heartbeat.from, node, term: heartbeat.term, epoch };
        self.pledges.given = peers.supports.echo_for(node).map(|echo| pledge(echo.epoch)).or(self.pledges.given);
    }

    /// Marks a heartbeat that asks for a pledge, and the answer that gives it.
    pub(super) fn mark_pledge(&self, envelope: &mut Envelope) {
        match envelope.kind() {
            Kind::Heartbeat => envelope.asks_pledge = self.pledges.are_asked && !envelope.context.is_empty(),
            Kind::HeartbeatResponse => {
                let is_meant = |pledge: &Pledge| (pledge.leader, pledge.term) == (envelope.to, envelope.term);
                envelope.pledge_epoch = self.pledges.given.filter(is_meant).map_or(0, |pledge| pledge.epoch);
            }
            _ => {}
        }
    }

    /// No leader of an earlier term can have a lease again.
    pub(super) fn release_pledge_before(&mut self, term: u64) {
        self.pledges.given.take_if(|pledge| pledge.term < term);
    }

    /// Withdraws a pledge to a replica that this one no longer takes for its leader.
    pub(super) fn review_pledge(&mut self, peers: &mut Peers, now: Instant) {
        let (leader, term) = (self.raw.raft.leader_id, self.term());
        if leader != 0 {
            self.release_pledge_before(term);
        }
        if self.pledges.given.is_some_and(|pledge| (pledge.leader, pledge.term) != (leader, term)) {
            self.withdraw_pledge(peers, now);
        }
    }

    pub(crate) fn withdraw_pledge(&mut self, peers: &mut Peers, now: Instant) {
        if let Some(Pledge { leader, node, epoch, .. }) = self.pledges.given.take()
            && let Some(until) = peers.supports.withdraw(node, epoch)
        {
            self.election.withhold_votes(until, leader, now);
        }
    }

    pub(super) fn take_pledge(&mut self, answer: &Envelope, node: u64, peers: &Peers) {
        if let Some(deadline) = peers.supports.deadline(node, answer.pledge_epoch)
            && self.leads()
            && answer.term == self.term()
            && !self.pledges.taken.iter().any(|(from, known)| *from == answer.from && Arc::ptr_eq(known, &deadline))
        {
            self.pledges.taken.retain(|(from, _)| *from != answer.from);
            self.pledges.taken.push((answer.from, deadline));
            self.publish_backing();
        }
    }

    pub(super) fn forget_taken_pledges(&mut self) {
        self.pledges.taken.clear();
    }

    pub(super) fn publish_backing(&self) {
        if self.pledges.back_lease {
            let of_voters = self.pledges.taken.iter().filter(|(from, _)| self.voters().any(|voter| voter.id == *from));
            self.lease.back(of_voters.map(|(_, deadline)| deadline.clone()).collect(), self.voters().count() / 2);
        }
    }

    /// On a leader: whether a round would bring a pledge that it does not have, or whose epoch is over. A learner's
    /// counts for no lease, but such a round is how it finds a leader that it has lost.
    pub(super) fn lacks_a_pledge(&self, peers: &Peers) -> bool {
        let holds =
            |id, node| self.pledges.taken.iter().any(|(from, held)| *from == id && peers.supports.extends(node, held));
        let mut others =
            self.members.iter().filter(|other| other.id != self.replica() && !peers.is_suspect(other.node));
        self.pledges.are_asked && others.any(|other| !holds(other.id, other.node))
    }
}
