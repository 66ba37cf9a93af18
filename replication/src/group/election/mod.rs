//! Who leads: when a replica campaigns, which candidates it considers, and when a leader steps down.
//!
//! The lease's safety (`docs/design/lease.md`) rests on these rules. The rest decides only how soon a leader is found.
//!
//! - A replica that answers a read round *withholds its votes*, also for itself, until the lease that its answer may
//!   grant has run out. So does one that has restarted, and one that has [pledged](super::pledge).
//! - A leader ignores candidates, except one that campaigns for a transfer.
//! - A leader ends its lease before it transfers or steps down, and steps down if a transfer times out.

mod campaign;

use super::{Group, GroupEvent, GroupSpec, Member, Output};
use crate::lease::WITHHOLD_VOTES;
use crate::log::corrupt;
use crate::peers::Peers;
use crate::wire::{Envelope, Health, Kind};
use raft::ProgressState;
use raft::eraftpb::Message;
use rangebase_system::failpoint;
use std::time::{Duration, Instant};

/// Voters campaign in turn, this far apart, so that votes are rarely split.
const CAMPAIGN_STAGGER: Duration = Duration::from_millis(200);
const CAMPAIGN_TIMEOUT: Duration = Duration::from_millis(400);
/// How long the others wait for a new group's preferred replica.
const PREFERRED_REPLICA_DELAY: Duration = Duration::from_secs(1);
const TRANSFER_TIMEOUT: Duration = Duration::from_millis(1500);
/// A follower sends its leader a read round at least every 10 s. If it waits so many ticks for an answer, or
/// keeps a candidate waiting, with no message from the leader, it gives that up although its node is reachable.
const UNANSWERED_TICKS: u32 = 200;

/// One replica's election timers. Its group owns it.
pub(super) struct Election {
    /// Until then a lease may rest on this replica's answer, so it helps no other replica to be elected.
    pub(super) withhold_votes_until: Instant,
    /// The leader that got that answer, and may have our vote at any time. 0 after a restart.
    withheld_for: u64,
    campaign_at: Option<Instant>,
    campaigned_at: Option<Instant>,
    /// The latest pre-vote that came too early to be considered, and when. Replicas do not all give up a leader at
    /// once.
    early_candidate: Option<(Envelope, Instant)>,
    ticks_since_leader: u32,
    /// Its node is fit to lead.
    has_a_turn: bool,
    /// It has put off its next campaign for another candidate. It does so once, as that one may never hear the answer.
    has_yielded: bool,
    transfer_until: Option<Instant>,
    /// The leader's `TimeoutNow`, which starts a transfer to this replica. It is kept until all that is committed is
    /// applied.
    timeout_now: Option<Message>,
    /// The term in which it last campaigned for a transfer.
    transferred_in_term: u64,
    /// For the log: why this replica last lost its leader, and whether it has said so since.
    reason: &'static str,
    has_logged_campaign: bool,
    has_logged_divergence: bool,
}

impl Election {
    pub(super) fn new(spec: &GroupSpec, has_history: bool, now: Instant) -> Self {
        let is_alone = spec.members.iter().all(|member| member.learner || member.id == spec.replica);
        let campaign_at = match (is_alone, has_history) {
            (true, _) => Some(now),
            (false, true) => None,
            (false, false) if spec.preferred => Some(now),
            (false, false) => Some(now + PREFERRED_REPLICA_DELAY + CAMPAIGN_STAGGER.mul_f64(rand::random())),
        };
        Self {
            // Whom this replica answered before a restart is forgotten, so assume that a lease rests on it.
            withhold_votes_until: if has_history && !is_alone { now + WITHHOLD_VOTES } else { now },
            withheld_for: 0,
            campaign_at,
            campaigned_at: None,
            early_candidate: None,
            ticks_since_leader: 0,
            has_a_turn: false,
            has_yielded: false,
            transfer_until: None,
            timeout_now: None,
            transferred_in_term: 0,
            reason: if has_history { "this replica has restarted" } else { "this replica is new" },
            has_logged_campaign: false,
            has_logged_divergence: false,
        }
    }

    /// Only a leader that all withheld votes were for may have one meanwhile.
    pub(super) fn withhold_votes(&mut self, until: Instant, leader: u64, now: Instant) {
        let is_for_another = now < self.withhold_votes_until && self.withheld_for != leader;
        self.withheld_for = if is_for_another { 0 } else { leader };
        if !failpoint::hit("bug_vote_during_lease") {
            self.withhold_votes_until = self.withhold_votes_until.max(until);
        }
    }

    pub(super) fn inherit(&mut self, earlier: &Self) {
        (self.withhold_votes_until, self.withheld_for) = (earlier.withhold_votes_until, earlier.withheld_for);
        // A damaged replica is started anew again and again, and must still get to campaign.
        self.campaign_at = self.campaign_at.or(earlier.campaign_at);
        self.ticks_since_leader = earlier.ticks_since_leader;
    }
}

impl Group {
    pub(crate) fn receive(
        &mut self,
        envelope: Envelope,
        from_node: u64,
        peers: &Peers,
        now: Instant,
        output: &mut Output,
    ) {
        if self.is_suspended || !self.knows_sender(&envelope, from_node) {
            return;
        }
        let (kind, from, leader) = (envelope.kind(), envelope.from, self.raw.raft.leader_id);
        self.note_health(&envelope, output);
        let is_removed = self.members.iter().all(|member| member.id != self.replica());
        // The sender may still follow this replica, which will never campaign. It may need its vote all the same.
        if is_removed && matches!(kind, Kind::ReadIndex | Kind::ReplicaStatus) && !envelope.says_missing() {
            output.envelopes.push((from_node, envelope.missing()));
        }
        match kind {
            Kind::ReplicaStatus => {
                if from == leader {
                    self.forget_leader("the leader's replica is gone or damaged");
                }
                if self.owes_snapshot(&envelope) {
                    self.request_snapshot_for(
                        from,
                        "its server does not have the replica, or has given up its cells",
                        now,
                        output,
                    );
                }
                return;
            }
            Kind::Append if !envelope.entries.is_empty() && !self.has_room_for_entries() => return,
            Kind::TimeoutNow if !self.applies() => return,
            Kind::PreVote => return self.receive_pre_vote(envelope, now),
            Kind::Vote if !self.considers_candidate(&envelope, now) => return,
            Kind::HeartbeatResponse => self.take_pledge(&envelope, from_node, peers),
            // Put our own campaign off, so that the candidate has time to win.
            Kind::Vote => self.election.campaign_at = self.election.campaign_at.max(Some(now + CAMPAIGN_TIMEOUT)),
            Kind::Heartbeat if envelope.term >= self.term() && envelope.commit > self.last().index => {
                let lost = corrupt(format_args!("replica {} has lost entries that it acknowledged", self.replica()));
                return output.events.push(GroupEvent::Fault(lost));
            }
            Kind::Append | Kind::Heartbeat | Kind::ReadIndexResponse if envelope.term >= self.term() => {
                self.note_leader_spoke(&envelope);
                self.report_divergence(&envelope);
                // A heartbeat with a context belongs to a read round, and our answer may grant a lease.
                if envelope.asks_pledge {
                    self.give_pledge(&envelope, from_node, peers);
                } else if kind == Kind::Heartbeat && !envelope.context.is_empty() {
                    // The leases of earlier leaders are over.
                    self.election.withheld_for = from;
                    self.election.withhold_votes(now + WITHHOLD_VOTES, from, now);
                }
            }
            // `raft` would forward it to the leader, and the answer would then come from a replica that was not asked.
            Kind::ReadIndex if !self.leads() => return,
            _ => {}
        }
        match envelope.into_message() {
            Some(message) if kind == Kind::TimeoutNow => self.election.timeout_now = Some(message),
            Some(message) => self.step(message),
            None => {}
        }
    }

    pub(super) fn note_leader_spoke(&mut self, envelope: &Envelope) {
        self.election.ticks_since_leader = 0;
        self.min_matched = envelope.min_matched;
    }

    /// Raft rules this out unless a disk has lost writes that it reported as synced. The replica then rejects every
    /// append, and nothing else would say why.
    fn report_divergence(&mut self, append: &Envelope) {
        let log = &self.raw.raft.raft_log;
        let differs = append.kind() == Kind::Append
            && append.index == log.committed
            && !log.match_term(append.index, append.log_term);
        if differs && !std::mem::replace(&mut self.election.has_logged_divergence, true) {
            tracing::error!(
                parent: &self.span,
                index = append.index,
                leader = append.from,
                "the leader lacks an entry that this replica has committed: a disk has lost synced writes"
            );
        }
    }

    /// Lets this replica campaign, and consider candidates, once it no longer withholds its votes.
    pub(super) fn forget_leader(&mut self, reason: &'static str) {
        if std::mem::take(&mut self.raw.raft.leader_id) != 0 {
            self.election.reason = reason;
        }
    }

    /// For each change of the term or the leader.
    pub(super) fn log_leadership(&mut self) {
        let (term, leader) = (self.term(), self.raw.raft.leader_id);
        self.election.has_logged_campaign &= leader == 0;
        if self.leads() {
            self.witness_election();
            let reason =
                if self.leads_by_transfer() { "the leader has transferred to it" } else { self.election.reason };
            tracing::info!(parent: &self.span, term, reason, "became leader");
        } else if leader != 0 {
            tracing::debug!(parent: &self.span, term, leader, "following a new leader");
            self.election.reason = "another replica has begun an election";
        }
    }

    fn step(&mut self, message: Message) {
        let before = (self.term(), self.leads());
        // The errors are for messages that Raft may drop.
        let _ = self.raw.step(message);
        if before.1 && !self.leads() {
            let was_asked = self.election.transfer_until.is_some();
            self.log_step_down(if was_asked {
                "it has transferred its leadership"
            } else {
                "another replica has a later term"
            });
        }
        if before != (self.term(), self.leads()) {
            self.leave_role();
        }
    }

    fn leave_role(&mut self) {
        self.end_lease();
        self.forget_taken_pledges();
        self.restart_reads();
        // Another leader may overwrite the fence. If this replica leads again, it applies its whole log before it gets
        // a lease.
        (self.fence_index, self.announced_fence) = (0, 0);
    }

    /// A replica that was removed is not listened to. Only a later epoch than ours can have a member that we lack.
    fn knows_sender(&mut self, envelope: &Envelope, node: u64) -> bool {
        if self.members.iter().any(|member| member.id == envelope.from) {
            return true;
        }
        if envelope.kind() == Kind::ReplicaStatus {
            return envelope.from == self.raw.raft.leader_id;
        }
        if envelope.epoch <= self.epoch {
            return false;
        }
        if self.member(envelope.from).is_none() {
            self.later_members.push(Member { id: envelope.from, node, learner: false });
        }
        true
    }

    pub(crate) fn tick(&mut self, peers: &Peers, now: Instant) {
        if self.is_suspended {
            return;
        }
        if self.leads() {
            self.tick_leader(peers, now);
        } else {
            let is_in_doubt = self.reads.is_unanswered() || self.election.early_candidate.is_some();
            self.election.ticks_since_leader += u32::from(is_in_doubt);
            let is_gone = |leader: Member| peers.is_suspect(leader.node);
            if self.leader().is_none_or(is_gone) {
                self.forget_leader("the leader's server is unreachable");
            } else if self.election.ticks_since_leader > UNANSWERED_TICKS {
                self.forget_leader("the leader does not answer");
            }
        }
        self.tick_reads(now);
    }

    /// Whether ticks would do nothing, until a message comes, a peer's standing changes or a refresh is due.
    pub(crate) fn may_rest(&self, peers: &Peers) -> bool {
        let is_settled = self.raw.raft.leader_id != 0 && self.health() == Health::Sound && self.reads.are_none();
        let leads_at_ease = || self.accepts_proposals() && peers.local_unfit.is_none() && !self.needs_heartbeat(peers);
        self.memory() == 0 && (self.is_suspended || (is_settled && (!self.leads() || leads_at_ease())))
    }

    /// On a leader: whether a read round waits for answers, or a follower that it can reach is behind.
    fn needs_heartbeat(&self, peers: &Peers) -> bool {
        let log = &self.raw.raft.raft_log;
        let others =
            self.members.iter().filter(|member| member.node != peers.local_node && peers.is_reachable(member.node));
        let mut progresses = others.filter_map(|member| self.raw.raft.prs().get(member.id));
        self.raw.raft.pending_read_count() > 0
            || progresses
                .any(|progress| progress.matched < log.last_index() || progress.committed_index < log.committed)
    }

    fn tick_leader(&mut self, peers: &Peers, now: Instant) {
        if self.voters().filter(|voter| peers.is_reachable(voter.node)).count() * 2 <= self.voters().count() {
            return self.step_down("it cannot reach a majority");
        }
        // The `TimeoutNow` may still arrive, and that campaign overrides withheld votes: no lease is safe in this term.
        if self.election.transfer_until.is_some_and(|until| now >= until) {
            return self.step_down("a transfer of leadership has timed out");
        }
        if let Some(reason) = peers.local_unfit {
            self.transfer_to_best(peers, now, reason);
        }
        self.resign_if_damaged(peers, now);
        if !self.leads() {
            return;
        }
        let last = self.raw.raft.raft_log.last_index();
        for member in self.members.iter().filter(|member| !peers.is_reachable(member.node)) {
            if let Some(progress) = self.raw.raft.mut_prs().get_mut(member.id)
                && progress.state == ProgressState::Replicate
                && progress.matched < last
            {
                progress.become_probe();
            }
        }
        if self.needs_heartbeat(peers) {
            self.raw.ping();
        }
    }

    /// The node has restarted, so its replica no longer leads.
    pub(crate) fn forget_leader_on(&mut self, node: u64) {
        if self.leader().is_some_and(|leader| leader.node == node) {
            self.forget_leader("the leader's server has restarted");
        }
    }

    /// Whether the group has work in this tick, although no message has come.
    pub(crate) fn is_due(&self, now: Instant) -> bool {
        let is_leaderless = self.raw.raft.leader_id == 0 && self.may_campaign();
        !self.is_suspended
            && (self.raw.has_ready()
                || self.reads.are_waiting()
                || self.must_announce_health(now)
                || self.election.early_candidate.is_some()
                || (self.raw.raft.leader_id == 0 && self.pledges.given.is_some())
                || (is_leaderless && self.election.campaign_at.is_none_or(|at| now >= at)))
    }

    /// This replica leads because the last leader transferred to it, and not because that one failed.
    pub fn leads_by_transfer(&self) -> bool {
        self.leads() && self.election.transferred_in_term == self.term()
    }

    /// Passes leadership to the voter that is furthest along, if one is fit for it.
    pub(crate) fn transfer_to_best(&mut self, peers: &Peers, now: Instant, reason: &str) -> bool {
        let matched = |id| self.raw.raft.prs().get(id).map_or(0, |progress| progress.matched);
        let transferees = self.voters().filter(|voter| voter.id != self.replica() && peers.may_lead(voter.node));
        let transferees = transferees.filter(|voter| self.is_caught_up(voter.id, peers));
        let transferee = transferees.max_by_key(|voter| (matched(voter.id), rand::random::<u32>()));
        transferee.copied().is_some_and(|transferee| self.transfer(transferee.id, now, reason))
    }

    /// Returns whether a transfer is now under way.
    pub(crate) fn transfer(&mut self, to: u64, now: Instant, reason: &str) -> bool {
        if self.accepts_proposals()
            && !self.has_pending_change()
            && to != self.replica()
            && self.voters().any(|voter| voter.id == to)
        {
            tracing::info!(parent: &self.span, term = self.term(), to, reason, "transferring leadership");
            self.end_lease();
            self.election.transfer_until = Some(now + TRANSFER_TIMEOUT);
            // The transferee must know what is committed, above all its own promotion.
            self.raw.ping();
            self.raw.transfer_leader(to);
        }
        self.leads() && !self.accepts_proposals()
    }

    fn log_step_down(&mut self, reason: &'static str) {
        tracing::info!(parent: &self.span, term = self.term(), reason, "stepped down");
        self.election.reason = "this replica has stepped down";
    }

    pub(super) fn step_down(&mut self, reason: &'static str) {
        self.log_step_down(reason);
        self.election.transfer_until = None;
        let term = self.term();
        self.raw.raft.become_follower(term, 0);
        self.leave_role();
    }
}
