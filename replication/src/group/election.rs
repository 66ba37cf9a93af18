//! Who leads: when a replica stands, whom it listens to, and when a leader gives up.
//!
//! Safety needs one rule from here. A replica that answers a leader's read round *promises* to help no other replica
//! to be elected until the lease that the answer may grant has run out. The rest decides only how soon a leader is found.

use super::{Group, GroupSpec, Member, Output};
use crate::Notice;
use crate::lease::PROMISE;
use crate::log::corrupt;
use crate::peers::Peers;
use crate::wire::{Envelope, Kind};
use raft::eraftpb::Message;
use raft::{ProgressState, StateRole};
use std::time::{Duration, Instant};

/// Voters stand in turn, this far apart, so that votes are rarely split.
const TURN: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_millis(400);
/// How long the others wait for a new group's preferred replica.
const PREFERENCE: Duration = Duration::from_secs(1);
/// An unfit node leads only if no other does.
const RELUCTANCE: Duration = Duration::from_secs(3);
const TRANSFER_TIMEOUT: Duration = Duration::from_millis(1500);
/// A follower asks its leader something every few seconds. This many ticks without a word means that it leads no more.
const UNANSWERED_TICKS: u32 = 300;

pub(super) struct Election {
    promised_until: Instant,
    /// The leader that holds the promise, and may release it. 0 after a restart.
    promised_to: u64,
    stand_at: Option<Instant>,
    ticks_since_leader: u32,
    transfer_until: Option<Instant>,
    /// The leader's call to take over, kept until all that is committed is applied.
    summons: Option<Message>,
    /// The term in which it last stood on such a call.
    summoned_for: u64,
}

impl Election {
    pub(super) fn new(spec: &GroupSpec, has_history: bool, now: Instant) -> Self {
        let is_alone = spec.members.iter().all(|member| member.learner || member.id == spec.replica);
        let stand_at = match (is_alone, has_history) {
            (true, _) => Some(now),
            (false, true) => None,
            (false, false) if spec.preferred => Some(now),
            (false, false) => Some(now + PREFERENCE + TURN.mul_f64(rand::random())),
        };
        Self {
            // A promise made before a restart is forgotten, so assume one.
            promised_until: if has_history && !is_alone { now + PROMISE } else { now },
            promised_to: 0,
            stand_at,
            ticks_since_leader: 0,
            transfer_until: None,
            summons: None,
            summoned_for: 0,
        }
    }

    pub(super) fn keep_promise_of(&mut self, earlier: &Self) {
        (self.promised_until, self.promised_to) = (earlier.promised_until, earlier.promised_to);
        // A damaged replica is started anew again and again, and must still come to its turn.
        self.stand_at = self.stand_at.or(earlier.stand_at);
    }
}

impl Group {
    pub(crate) fn receive(&mut self, envelope: Envelope, from_node: u64, now: Instant, output: &mut Output) {
        if self.is_suspended || !self.knows_sender(&envelope, from_node) {
            return;
        }
        let (kind, from, leader) = (envelope.kind(), envelope.from, self.node.raft.leader_id);
        self.note_health(&envelope);
        match kind {
            Kind::Missing => {
                if from == leader {
                    self.node.raft.leader_id = 0;
                }
                if self.owes_snapshot(&envelope) {
                    self.ship_snapshot(from, now, output);
                }
                return;
            }
            Kind::Append if !envelope.entries.is_empty() && !self.has_room_for_entries() => return,
            Kind::TimeoutNow if !self.applies() => return,
            Kind::PreVote | Kind::Vote if !self.hears_candidate(&envelope, now) => return,
            // The candidate gets time to win, also from a leader that has just handed over.
            Kind::Vote => self.election.stand_at = self.election.stand_at.max(Some(now + RETRY)),
            Kind::Heartbeat if envelope.term >= self.term() && envelope.commit > self.last().index => {
                let lost = corrupt(format_args!("replica {} has lost entries that it acknowledged", self.replica()));
                return output.notices.push(Notice::Fault(lost));
            }
            Kind::Append | Kind::Heartbeat | Kind::ReadIndexResponse if envelope.term >= self.term() => {
                self.election.ticks_since_leader = 0;
                self.log_floor = envelope.log_floor;
                if kind == Kind::Heartbeat && !envelope.context.is_empty() {
                    (self.election.promised_until, self.election.promised_to) = (now + PROMISE, from);
                }
            }
            // A follower would pass it on, and the answer would then come from a replica that was not asked.
            Kind::ReadIndex if !self.leads() => return,
            _ => {}
        }
        match envelope.into_message() {
            Some(message) if kind == Kind::TimeoutNow => self.election.summons = Some(message),
            Some(message) => self.step(message),
            None => {}
        }
    }

    fn step(&mut self, message: Message) {
        let before = (self.term(), self.leads());
        // The errors are for messages that Raft may drop.
        let _ = self.node.step(message);
        if before != (self.term(), self.leads()) {
            self.leave_role();
        }
    }

    fn leave_role(&mut self) {
        self.end_lease();
        self.restart_reads();
        // The next leader may drop the fence, and a new leader applies all of earlier terms before it holds a lease.
        (self.fence_index, self.announced_fence) = (0, 0);
    }

    /// A replica that was removed, and does not know it, is not listened to.
    fn knows_sender(&mut self, envelope: &Envelope, node: u64) -> bool {
        if self.members.iter().any(|member| member.id == envelope.from) {
            return true;
        }
        if envelope.epoch < self.epoch || envelope.kind() == Kind::Missing {
            return false;
        }
        if self.member(envelope.from).is_none() {
            self.strangers.push(Member { id: envelope.from, node, learner: false });
        }
        true
    }

    fn hears_candidate(&mut self, request: &Envelope, now: Instant) -> bool {
        // The leader ended its lease before it handed over.
        if request.context == raft::CAMPAIGN_TRANSFER {
            return true;
        }
        if self.leads() {
            self.node.ping();
            return false;
        }
        if request.from == self.node.raft.leader_id && request.term > self.term() {
            self.node.raft.leader_id = 0;
        }
        let is_released = request.from == self.election.promised_to || now >= self.election.promised_until;
        is_released && self.node.raft.leader_id == 0
    }

    pub(crate) fn tick(&mut self, peers: &Peers, now: Instant) {
        if self.is_suspended {
            return;
        }
        if self.leads() {
            self.tick_leader(peers, now);
        } else {
            self.election.ticks_since_leader = self.election.ticks_since_leader.saturating_add(1);
            let is_gone = |leader: Member| !peers.in_touch(leader.node);
            if self.leader().is_none_or(is_gone) || self.election.ticks_since_leader > UNANSWERED_TICKS {
                self.node.raft.leader_id = 0;
            }
        }
        self.tick_reads(now);
    }

    fn tick_leader(&mut self, peers: &Peers, now: Instant) {
        let in_touch = self.voters().filter(|voter| peers.in_touch(voter.node)).count();
        // After a transfer that timed out, the call to take over may still arrive: no lease is safe in this term.
        if in_touch * 2 <= self.voters().count() || self.election.transfer_until.is_some_and(|until| now >= until) {
            return self.step_down();
        }
        if peers.local_unfit {
            self.hand_over(peers, now);
        }
        self.give_way(peers, now);
        if !self.leads() {
            return;
        }
        let (last, committed) = (self.node.raft.raft_log.last_index(), self.node.raft.raft_log.committed);
        let mut needs_heartbeat = self.node.raft.pending_read_count() > 0;
        for member in self.members.iter().filter(|member| member.node != peers.local_node) {
            let Some(progress) = self.node.raft.mut_prs().get_mut(member.id) else { continue };
            if peers.in_touch(member.node) {
                needs_heartbeat |= progress.matched < last || progress.committed_index < committed;
            } else if progress.state == ProgressState::Replicate && progress.matched < last {
                progress.become_probe();
            }
        }
        if needs_heartbeat {
            self.node.ping();
        }
    }

    /// The node has restarted, so its replica no longer leads.
    pub(crate) fn forget_leader_on(&mut self, node: u64) {
        if self.leader().is_some_and(|leader| leader.node == node) {
            self.node.raft.leader_id = 0;
        }
    }

    /// Stands for election if it is this replica's turn.
    pub(super) fn consider_standing(&mut self, peers: &Peers, now: Instant) {
        let log = &self.node.raft.raft_log;
        if log.applied >= log.committed
            && self.applies()
            && let Some(summons) = self.election.summons.take()
        {
            self.election.summoned_for = summons.term + 1;
            self.step(summons);
            self.election.stand_at = Some(now + RETRY);
        }
        if self.node.raft.state != StateRole::Leader {
            self.election.transfer_until = None;
        }
        if self.node.raft.leader_id != 0 || !self.may_stand() {
            self.election.stand_at = None;
            return;
        }
        let stand_at = self.election.stand_at.unwrap_or_else(|| self.next_turn(peers, now));
        self.election.stand_at = Some(stand_at);
        // A sole voter wins on the spot, and `raft` lets nobody lead with entries unwritten.
        let is_written = self.unwritten.is_empty() && self.node.raft.raft_log.unstable_entries().is_empty();
        if now >= stand_at.max(self.election.promised_until) && is_written {
            self.election.stand_at = Some(now + RETRY.mul_f64(1.0 + rand::random::<f64>()));
            let _ = self.node.campaign();
            self.restart_reads();
        }
    }

    fn may_stand(&self) -> bool {
        self.node.raft.promotable() && (self.applies() || self.voters().count() > 1)
    }

    fn next_turn(&self, peers: &Peers, now: Instant) -> Instant {
        let able = self.voters().filter(|voter| peers.may_lead(voter.node) && self.is_sound(voter.id));
        let able: Vec<u64> = able.map(|voter| voter.id).collect();
        // Groups start the order at different voters, so that one node does not inherit every leadership.
        let rank =
            able.iter().position(|&id| id == self.replica()).map(|place| (place + self.id as usize) % able.len());
        let wait = match rank {
            Some(rank) => TURN * rank as u32,
            None if able.is_empty() && self.applies() => TURN.mul_f64(rand::random()),
            None if self.applies() => RELUCTANCE,
            // Its log may be the only whole one, and then no other replica can win.
            None => 2 * RELUCTANCE,
        };
        self.election.promised_until.max(now) + wait
    }

    pub(crate) fn is_due(&self, now: Instant) -> bool {
        let is_leaderless = self.node.raft.leader_id == 0 && self.may_stand();
        !self.is_suspended
            && (self.node.has_ready()
                || self.reads.are_waiting()
                || self.must_announce_health(now)
                || (is_leaderless && self.election.stand_at.is_none_or(|at| now >= at)))
    }

    /// It leads because its predecessor handed over.
    pub fn is_heir(&self) -> bool {
        self.leads() && self.election.summoned_for == self.term()
    }

    /// Passes leadership to the voter that is furthest along, if one is fit for it.
    pub(crate) fn hand_over(&mut self, peers: &Peers, now: Instant) -> bool {
        let matched = |id| self.node.raft.prs().get(id).map_or(0, |progress| progress.matched);
        let heirs = self.voters().filter(|voter| voter.id != self.replica() && peers.may_lead(voter.node));
        let heirs = heirs.filter(|voter| self.is_in_step(voter.id, peers));
        let heir = heirs.max_by_key(|voter| (matched(voter.id), rand::random::<u32>()));
        heir.copied().is_some_and(|heir| self.transfer(heir.id, now))
    }

    /// Returns whether a transfer is now under way.
    pub(crate) fn transfer(&mut self, to: u64, now: Instant) -> bool {
        if self.is_open() && !self.is_changing() && to != self.replica() && self.voters().any(|voter| voter.id == to) {
            self.end_lease();
            self.election.transfer_until = Some(now + TRANSFER_TIMEOUT);
            // The heir must know what is committed, above all its own promotion.
            self.node.ping();
            self.node.transfer_leader(to);
        }
        self.leads() && !self.is_open()
    }

    pub(super) fn step_down(&mut self) {
        self.election.transfer_until = None;
        let term = self.term();
        self.node.raft.become_follower(term, 0);
        self.leave_role();
    }
}
