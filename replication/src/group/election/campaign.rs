//! When a replica without a leader campaigns, and which candidates it considers.

use super::{CAMPAIGN_STAGGER, CAMPAIGN_TIMEOUT};
use crate::group::Group;
use crate::peers::Peers;
use crate::wire::{Envelope, Health};
use raft::StateRole;
use std::time::{Duration, Instant};

/// An unfit node waits this long before it campaigns, so that it leads only if no other can.
const UNFIT_CAMPAIGN_DELAY: Duration = Duration::from_secs(3);

impl Group {
    pub(super) fn receive_pre_vote(&mut self, request: Envelope, now: Instant) {
        if !self.considers_candidate(&request, now) {
            // Our leader may have been removed, and says so only when asked. The question belongs to no round, so that
            // a candidate that is cut off cannot hold up our reads.
            if !self.leads() && self.raw.raft.leader_id != 0 && self.applies() {
                self.raw.read_index(rand::random::<u64>().to_be_bytes().into());
            }
            self.election.early_candidate = (!self.leads()).then_some((request, now));
            return;
        }
        let (own, its) = (self.last(), (request.log_term, request.index));
        let is_rival = self.raw.raft.state == StateRole::PreCandidate && request.term == self.term() + 1;
        let is_fit = request.health() == Health::Sound;
        if its < (own.term, own.index) {
            // It cannot have our vote, so there is no point in waiting for our turn.
            let is_next = self.health() == Health::Sound
                && self.raw.raft.state == StateRole::Follower
                && self.election.has_a_turn;
            self.election.campaign_at = self.election.campaign_at.map(|at| if is_next { at.min(now) } else { at });
        } else if is_rival
            && its == (own.term, own.index)
            && request.from > self.replica()
            && self.election.campaigned_at.is_some_and(|at| now < at + CAMPAIGN_STAGGER)
            && self.health() == Health::Sound
        {
            // Two that passed each other's pre-votes would split the vote, so the lower id goes on alone. But not
            // for long: it may be unable to win.
            return;
        } else if request.term > self.term() && is_fit && !std::mem::replace(&mut self.election.has_yielded, true) {
            if is_rival {
                self.raw.raft.become_follower(request.term - 1, 0);
            }
            self.election.campaign_at = self.election.campaign_at.max(Some(now + CAMPAIGN_TIMEOUT));
        }
        request.into_message().into_iter().for_each(|message| self.step(message));
    }

    pub(in crate::group) fn answer_early_candidate(&mut self, now: Instant) {
        self.election.early_candidate.take_if(|(_, at)| now > *at + CAMPAIGN_TIMEOUT);
        let is_free = self.raw.raft.leader_id == 0 && now >= self.election.withhold_votes_until;
        if let Some((request, _)) = self.election.early_candidate.take_if(|_| is_free) {
            self.receive_pre_vote(request, now);
        }
    }

    pub(super) fn considers_candidate(&mut self, request: &Envelope, now: Instant) -> bool {
        // The leader asked for this campaign, and ended its lease first.
        if request.context == raft::CAMPAIGN_TRANSFER {
            self.release_pledge_before(request.term);
            return true;
        }
        if self.leads() {
            self.raw.ping();
            return false;
        }
        if request.from == self.raw.raft.leader_id && request.term > self.term() {
            self.release_pledge_before(request.term);
            self.forget_leader("the leader is campaigning again");
        }
        let is_released = request.from == self.election.withheld_for || now >= self.election.withhold_votes_until;
        is_released && self.raw.raft.leader_id == 0 && self.pledges.given.is_none()
    }

    /// Campaigns if the leader has asked for it, or if there is no leader and this replica's turn has come.
    pub(in crate::group) fn campaign_if_due(&mut self, peers: &Peers, now: Instant) {
        let log = &self.raw.raft.raft_log;
        if log.applied >= log.committed
            && self.applies()
            && let Some(timeout_now) = self.election.timeout_now.take()
        {
            self.election.transferred_in_term = timeout_now.term + 1;
            self.release_pledge_before(timeout_now.term + 1);
            self.step(timeout_now);
            self.election.campaign_at = Some(now + CAMPAIGN_TIMEOUT);
        }
        if self.raw.raft.state != StateRole::Leader {
            self.election.transfer_until = None;
        }
        if self.raw.raft.leader_id != 0 || !self.may_campaign() {
            (self.election.campaign_at, self.election.has_yielded) = (None, false);
            return;
        }
        self.election.has_a_turn = peers.local_unfit.is_none();
        let campaign_at = self.election.campaign_at.unwrap_or_else(|| self.next_campaign(peers, now));
        self.election.campaign_at = Some(campaign_at);
        // A sole voter wins on the spot, and `raft` lets nobody lead with entries unwritten.
        let is_written = self.unwritten.is_empty() && self.raw.raft.raft_log.unstable_entries().is_empty();
        if now >= campaign_at.max(self.election.withhold_votes_until) && is_written {
            self.election.campaign_at = Some(now + CAMPAIGN_TIMEOUT.mul_f64(1.0 + rand::random::<f64>()));
            // A replica that is cut off campaigns again and again.
            if !std::mem::replace(&mut self.election.has_logged_campaign, true) && self.members.len() > 1 {
                tracing::info!(parent: &self.span, term = self.term(), reason = self.election.reason, "campaigning");
            }
            assert!(self.pledges.given.is_none(), "a replica withdraws its pledge as it gives up its leader");
            (self.election.campaigned_at, self.election.has_yielded) = (Some(now), false);
            let _ = self.raw.campaign();
            self.restart_reads();
        }
    }

    pub(super) fn may_campaign(&self) -> bool {
        self.raw.raft.promotable() && (self.applies() || self.voters().count() > 1)
    }

    fn next_campaign(&self, peers: &Peers, now: Instant) -> Instant {
        let able = self.voters().filter(|voter| peers.may_lead(voter.node) && self.is_sound(voter.id));
        let able: Vec<u64> = able.map(|voter| voter.id).collect();
        // Groups start the order at different voters, so that one node does not inherit every leadership.
        let rank =
            able.iter().position(|&id| id == self.replica()).map(|place| (place + self.id as usize) % able.len());
        let wait = match rank {
            Some(rank) => CAMPAIGN_STAGGER * rank as u32,
            None if able.is_empty() && self.applies() => CAMPAIGN_STAGGER.mul_f64(rand::random()),
            None if self.applies() => UNFIT_CAMPAIGN_DELAY,
            // A halted replica campaigns last. Its log may be the only whole one, and then no other replica can win.
            None => 2 * UNFIT_CAMPAIGN_DELAY,
        };
        self.election.withhold_votes_until.max(now) + wait
    }

    /// When a replica without a leader may next vote or campaign, if that is still to come.
    pub(crate) fn next_turn(&self, now: Instant) -> Option<Instant> {
        let times = [Some(self.election.withhold_votes_until), self.election.campaign_at];
        times.into_iter().flatten().find(|at| *at > now).filter(|_| self.raw.raft.leader_id == 0)
    }
}
