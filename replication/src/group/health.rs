//! Replicas whose state machine is damaged.
//!
//! Their logs are whole, so they go on storing entries and voting, and the group keeps its majority. But they pass
//! leadership to a sound replica, and send no snapshot. Every envelope tells its sender's [`Health`].

use super::{Group, GroupEvent, Output};
use crate::peers::Peers;
use crate::wire::{Envelope, Health, Kind};
use std::time::{Duration, Instant};

/// An idle group is silent for seconds, so an unsound follower speaks up this often.
const ANNOUNCE_PERIOD: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct HealthState {
    own: Health,
    announced_at: Option<Instant>,
    /// The other replicas that last said that they are not sound.
    unsound: Vec<(u64, Health)>,
}

impl Group {
    pub(crate) fn set_health(&mut self, health: Health, peers: &Peers, now: Instant) {
        if std::mem::replace(&mut self.health_state.own, health) != health {
            self.health_state.announced_at = None;
            // A read round carries the new health to the leader, as every message does.
            self.request_read_round(None);
            self.resign_if_damaged(peers, now);
        }
    }

    pub(super) fn health(&self) -> Health {
        self.health_state.own
    }

    /// Whether this replica applies the entries that it stores.
    pub(super) fn applies(&self) -> bool {
        self.health() < Health::Halted
    }

    pub(super) fn is_sound(&self, replica: u64) -> bool {
        self.health_of(replica) == Health::Sound
    }

    fn health_of(&self, replica: u64) -> Health {
        let said = self.health_state.unsound.iter().find(|(id, _)| *id == replica).map(|(_, health)| *health);
        if replica == self.replica() { self.health() } else { said.unwrap_or(Health::Sound) }
    }

    pub(super) fn note_health(&mut self, envelope: &Envelope, output: &mut Output) {
        if self.health_of(envelope.from) == envelope.health() {
            return;
        }
        output.events.push(GroupEvent::MemberHealth { group: self.id });
        self.health_state.unsound.retain(|(replica, _)| *replica != envelope.from);
        self.health_state
            .unsound
            .extend((envelope.health() != Health::Sound).then_some((envelope.from, envelope.health())));
    }

    /// Whether to answer this `ReplicaStatus` with a snapshot. Without a leader, any replica's is better than none.
    pub(super) fn owes_snapshot(&self, status: &Envelope) -> bool {
        match status.health() {
            // A sound replica sends no status, so this one is from a server that lacks the replica.
            Health::Sound => true,
            Health::Emptied => self.leads() || self.leader().is_none(),
            Health::Damaged | Health::Halted => false,
        }
    }

    /// A damaged leader stays if no sound replica can take over. A halted one serves nothing, and stays only until
    /// another replica has its log.
    pub(super) fn resign_if_damaged(&mut self, peers: &Peers, now: Instant) {
        if self.health() == Health::Sound
            || !self.accepts_proposals()
            || self.transfer_to_best(peers, now, "this replica is damaged")
        {
            return;
        }
        if !self.applies() && (self.is_ready_leader() || self.has_passed_log_on(peers)) {
            self.step_down("this replica applies nothing");
        }
    }

    fn has_passed_log_on(&self, peers: &Peers) -> bool {
        let others = || self.voters().filter(|voter| voter.id != self.replica() && peers.is_reachable(voter.node));
        let has_it = |id| self.raw.raft.prs().get(id).is_some_and(|progress| progress.matched >= self.last().index);
        others().any(|voter| has_it(voter.id) && self.health_of(voter.id) < Health::Halted)
            || others().all(|voter| has_it(voter.id))
    }

    pub(super) fn must_announce_health(&self, now: Instant) -> bool {
        let is_time = self.health_state.announced_at.is_none_or(|at| now >= at + ANNOUNCE_PERIOD);
        self.health() != Health::Sound && !self.leads() && is_time
    }

    /// Sends each member a `ReplicaStatus` with this replica's health. That also tells the followers of a former leader
    /// to look for another.
    pub(super) fn announce_health(&mut self, now: Instant, output: &mut Output) {
        if !self.must_announce_health(now) {
            return;
        }
        self.health_state.announced_at = Some(now);
        let (group, epoch, from, health) = (self.id, self.epoch, self.replica(), self.health().into());
        for to in self.members.iter().chain(&self.later_members).filter(|member| member.id != from) {
            let kind = Kind::ReplicaStatus.into();
            output
                .envelopes
                .push((to.node, Envelope { group, epoch, from, to: to.id, kind, health, ..Envelope::default() }));
        }
    }
}
