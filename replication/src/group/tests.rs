//! Three replicas on one thread, with a clock and a network that the test holds.

use super::*;
use crate::lease::{WITHHOLD_SUPPORTED, WITHHOLD_VOTES, micros};
use crate::log::LogStore;
use crate::wire::{Envelope, Frame, Health, Kind};

const ALL: [u64; 3] = [1, 2, 3];

struct Trio {
    /// Replica `n` is on node `n`, and at index `n - 1`.
    groups: Vec<Group>,
    peers: [Peers; 3],
    store: Arc<LogStore>,
    now: Instant,
    _dir: tempfile::TempDir,
}

impl Trio {
    /// Replica 1 leads.
    fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let store = Arc::new(LogStore::open(dir.path(), 1 << 20, true).unwrap());
        // Ahead of the real clock, by which leases run out.
        let now = Instant::now() + Duration::from_secs(3600);
        let mut trio = Self { groups: Vec::new(), peers: ALL.map(Peers::new), store, now, _dir: dir };
        trio.groups = ALL.map(|replica| trio.load(replica, LogPosition { index: 1, term: 1 })).into();
        trio.settle(&ALL);
        assert!(trio.replica(1).is_ready_leader());
        trio
    }

    fn load(&self, replica: u64, applied: LogPosition) -> Group {
        let mut batch = LogBatch::default();
        let log = ReplicaLog::load(self.store.clone(), replica, applied, &mut batch).unwrap();
        self.store.write(batch).unwrap();
        Group::new(spec(replica, applied), log, self.now).unwrap()
    }

    fn replica(&mut self, id: u64) -> &mut Group {
        &mut self.groups[id as usize - 1]
    }

    /// Runs these replicas until they are quiet. Messages for the others are lost.
    fn settle(&mut self, connected: &[u64]) {
        self.settle_over(connected, |_, to| connected.contains(&to));
    }

    fn settle_over(&mut self, running: &[u64], has_link: impl Fn(u64, u64) -> bool) {
        for _ in 0..20 {
            for &id in running {
                for (to, envelope) in self.turn(id).into_iter().filter(|(to, _)| has_link(id, *to)) {
                    self.deliver(id, to, Some(envelope));
                }
            }
        }
    }

    /// Sends a frame, as a host would.
    fn deliver(&mut self, from: u64, to: u64, envelope: Option<Envelope>) {
        let (sender, now) = (&self.peers[from as usize - 1], self.now);
        let (boot_id, support) = (sender.supports.boot_id(), sender.supports.echo_for(to));
        let stamp = if sender.asks_support { micros(now) } else { 0 };
        let (peers, group) = (&mut self.peers[to as usize - 1], &mut self.groups[to as usize - 1]);
        peers.supports.note_frame(&Frame { from_node: from, boot_id, stamp, support, ..Frame::default() }, now);
        let mut output = Output::default();
        envelope.into_iter().for_each(|envelope| group.receive(envelope, from, peers, now, &mut output));
        output.envelopes.into_iter().for_each(|(node, answer)| self.deliver(to, node, Some(answer)));
    }

    /// As [`Self::start`], and then the feature level rises.
    fn with_support() -> Self {
        let mut trio = Self::start();
        trio.peers.iter_mut().for_each(|peers| peers.asks_support = true);
        trio.now += 2 * WITHHOLD_VOTES;
        trio.settle(&ALL);
        trio
    }

    /// Lets time pass, in which only empty frames travel between node 1 and this one. Returns whether replica 1 then
    /// has a lease.
    fn idle_with(&mut self, node: u64, time: Duration) -> bool {
        self.now += time;
        self.deliver(1, node, None);
        self.deliver(node, 1, None);
        self.groups[0].lease.remaining_at(self.now).is_some()
    }

    /// Has a replica write and apply what it can, and returns what it sends.
    fn turn(&mut self, id: u64) -> Vec<(u64, Envelope)> {
        let (mut output, now) = (Output::default(), self.now);
        self.groups[id as usize - 1].advance(&mut self.peers[id as usize - 1], now, &mut output);
        self.store.write(std::mem::take(&mut output.batch)).unwrap();
        self.replica(id).written(0, &mut output);
        for event in output.events {
            if let GroupEvent::Committed { entries, .. } = event
                && self.replica(id).applies()
            {
                self.replica(id).mark_applied(entries.last().unwrap().index);
            }
        }
        output.envelopes
    }

    /// Whether the leader holds a lease after asking these replicas.
    fn renew(&mut self, leader: u64, connected: &[u64]) -> bool {
        self.replica(leader).request_read_round(None);
        self.settle(connected);
        self.replica(leader).lease.remaining().is_some()
    }

    fn votes_for_third(&mut self, voter: u64) -> bool {
        let term = self.replica(voter).term() + 1;
        let request = Envelope { from: 3, to: voter, term, index: 99, log_term: term - 1, ..Envelope::default() };
        self.replica(voter).forget_leader_on(1);
        self.deliver(3, voter, Some(Envelope { kind: Kind::Vote.into(), ..request }));
        self.turn(voter).iter().any(|(_, answer)| answer.kind() == Kind::VoteResponse && !answer.reject)
    }
}

fn spec(replica: u64, applied: LogPosition) -> GroupSpec {
    let members = ALL.map(|id| Member { id, node: id, learner: false }).into();
    GroupSpec {
        id: 7,
        replica,
        members,
        epoch: 1,
        applied,
        lease: Arc::default(),
        preferred: replica == 1,
        span: Span::none(),
    }
}

#[test]
fn a_replica_that_granted_a_lease_votes_only_after_it() {
    let mut trio = Trio::start();
    assert!(trio.renew(1, &[1, 2]));
    trio.now += crate::lease::LEASE;
    assert!(!trio.votes_for_third(2));
    trio.now += WITHHOLD_VOTES;
    assert!(trio.votes_for_third(2));
}

#[test]
fn support_keeps_an_idle_lease_and_brings_it_back_after_a_gap() {
    let mut trio = Trio::with_support();
    assert!(trio.idle_with(2, 60 * WITHHOLD_VOTES));
    assert!(trio.groups[0].lease.remaining_at(trio.now + WITHHOLD_SUPPORTED.mul_f32(0.81)).is_none());
    assert!(trio.idle_with(3, 60 * WITHHOLD_VOTES));
}

#[test]
fn a_replica_that_has_pledged_votes_only_after_its_support_has_run_out_for_good() {
    let mut trio = Trio::with_support();
    assert!(trio.idle_with(2, 60 * WITHHOLD_VOTES));
    assert!(!trio.votes_for_third(2));
    assert!(trio.idle_with(2, WITHHOLD_SUPPORTED / 2) && !trio.votes_for_third(2));
    assert!(!trio.idle_with(2, WITHHOLD_SUPPORTED / 2) && trio.votes_for_third(2));
}

#[test]
fn a_pledge_outlasts_a_snapshot_and_not_the_process_that_gave_it() {
    let mut trio = Trio::with_support();
    assert!(trio.idle_with(2, 60 * WITHHOLD_VOTES));
    let (applied, now) = (trio.replica(2).last(), trio.now);
    trio.groups[1] = trio.groups[1].restarted(spec(2, applied), now, &mut Output::default()).unwrap();
    assert!(!trio.votes_for_third(2));

    trio.peers[2] = Peers::new(3);
    assert!(!trio.idle_with(3, WITHHOLD_VOTES));
}

#[test]
fn a_transfer_frees_pledges_without_ending_the_support_of_other_groups() {
    let mut trio = Trio::with_support();
    let epochs = |trio: &Trio| [1, 2].map(|node| trio.peers[node].supports.echo_for(1).unwrap().epoch);
    let (before, now) = (epochs(&trio), trio.now);
    assert!(trio.replica(1).transfer(2, now, "a test"));
    trio.settle(&ALL);
    assert!(trio.replica(2).lease.remaining_at(now).is_some() && !trio.idle_with(3, Duration::ZERO));
    assert_eq!(epochs(&trio), before);
}

#[test]
fn a_round_from_before_the_feature_level_rose_is_honoured_for_its_whole_lease() {
    let mut trio = Trio::start();
    assert!(trio.renew(1, &ALL));
    trio.peers.iter_mut().for_each(|peers| peers.asks_support = true);
    trio.settle(&ALL);
    assert!(!trio.votes_for_third(2));
    trio.now += crate::lease::LEASE;
    assert!(!trio.votes_for_third(2));
}

#[test]
fn two_replicas_that_campaign_at_once_elect_one_at_once() {
    let mut trio = Trio::start();
    trio.now += 10 * WITHHOLD_VOTES;
    [2, 3].into_iter().for_each(|id| trio.replica(id).forget_leader_on(1));
    [2, 3].into_iter().for_each(|id| drop(trio.turn(id)));
    trio.now += 10 * WITHHOLD_VOTES;
    for _ in 0..4 {
        for (from, sent) in [2, 3].map(|id| (id, trio.turn(id))) {
            sent.into_iter()
                .filter(|(to, _)| *to != 1)
                .for_each(|(to, envelope)| trio.deliver(from, to, Some(envelope)));
        }
    }
    assert!(trio.replica(2).leads());
}

#[test]
fn a_replica_whose_campaign_is_stuck_does_not_shut_out_a_higher_id() {
    let mut trio = Trio::start();
    trio.now += 10 * WITHHOLD_VOTES;
    [2, 3].into_iter().for_each(|id| trio.replica(id).forget_leader_on(1));
    [2, 3].into_iter().for_each(|id| drop(trio.turn(id)));
    trio.now += 10 * WITHHOLD_VOTES;
    assert!(!trio.turn(2).is_empty());
    trio.now += Duration::from_millis(300);
    trio.settle(&[3, 2]);
    assert!(trio.replica(3).leads());
}

#[test]
fn the_last_heartbeat_of_a_removed_leader_does_not_hold_up_the_election() {
    let mut trio = Trio::start();
    let rest = [2, 3].map(|id| Member { id, node: id, learner: false });
    ALL.into_iter().for_each(|id| trio.replica(id).set_members(rest.into(), 2).unwrap());
    let last_words = trio.turn(1);
    assert!(last_words.iter().any(|(_, envelope)| envelope.kind() == Kind::Heartbeat));
    last_words.into_iter().for_each(|(to, envelope)| trio.deliver(1, to, Some(envelope)));
    for _ in 0..3 {
        trio.now += WITHHOLD_VOTES;
        trio.settle(&[2, 3]);
    }
    assert!(trio.replica(2).leads() || trio.replica(3).leads());
}

#[test]
fn a_follower_that_has_missed_its_leaders_removal_learns_of_it_from_that_replica() {
    for (health, awaits_entries) in [(Health::Sound, false), (Health::Sound, true), (Health::Halted, false)] {
        let mut trio = Trio::start();
        if awaits_entries {
            trio.replica(1).propose(Bytes::new(), Proposal::Synced).unwrap();
            trio.settle(&[1, 2]);
            trio.replica(3).request_read_round(None);
            for from in [3, 1, 2, 1] {
                let sent = trio.turn(from).into_iter().filter(|(_, envelope)| envelope.kind() != Kind::Append);
                sent.for_each(|(to, envelope)| trio.deliver(from, to, Some(envelope)));
            }
            trio.turn(3);
        }
        let rest = [2, 3].map(|id| Member { id, node: id, learner: false });
        [1, 2].into_iter().for_each(|id| trio.replica(id).set_members(rest.into(), 2).unwrap());
        trio.settle(&[1]);
        trio.groups[2].set_health(health, &trio.peers[2], trio.now);
        for _ in 0..4 {
            trio.now += WITHHOLD_VOTES;
            trio.settle(&ALL);
        }
        assert!(trio.replica(2).leads() || trio.replica(3).leads(), "{health:?} {awaits_entries}");
    }
}

#[test]
fn a_follower_asks_its_removed_leader_even_for_a_candidate_that_has_missed_the_removal_too() {
    for mut trio in [Trio::start(), Trio::with_support()] {
        let rest = [2, 3].map(|id| Member { id, node: id, learner: false });
        trio.replica(1).set_members(rest.into(), 2).unwrap();
        trio.settle(&[1]);
        trio.replica(2).forget_leader_on(1);
        for _ in 0..4 {
            trio.now += WITHHOLD_VOTES;
            trio.settle_over(&ALL, |from, to| from == 3 || to == 3);
        }
        assert!(trio.replica(2).leads() || trio.replica(3).leads());
    }
}

#[test]
fn a_halted_follower_gives_up_a_leader_that_is_gone_from_a_live_server() {
    let mut trio = Trio::start();
    let (now, mut peers) = (trio.now, Peers::new(2));
    trio.replica(2).set_health(Health::Halted, &peers, now);
    peers.add(1);
    trio.replica(3).forget_leader_on(1);
    for _ in 0..600 {
        trio.now += crate::peers::TICK;
        trio.settle(&[3, 2]);
        trio.groups[1].tick(&peers, trio.now);
    }
    assert!(trio.replica(3).is_ready_leader());
}

#[test]
fn a_resting_follower_learns_that_it_is_current_only_from_a_leader_with_a_lease_and_nothing_newer() {
    let mut trio = Trio::with_support();
    let refresh = |trio: &mut Trio, has_support: bool| {
        trio.now += 20 * WITHHOLD_VOTES;
        assert!(!has_support || trio.idle_with(3, Duration::ZERO));
        let (now, mut asked, mut answered) = (trio.now, Output::default(), Output::default());
        trio.groups[1].question = None;
        assert!(trio.groups[1].ask_at_rest(now, &mut asked));
        if trio.groups[0].receive_refresh(&asked.envelopes[0].1, &trio.peers[0], now, &mut answered) {
            trio.groups[1].receive_refresh(&answered.envelopes[0].1, &trio.peers[1], now, &mut Output::default());
        }
        trio.groups[1].lease.staleness_at(now) == Some(Duration::ZERO)
    };
    (2..=3).for_each(|node| trio.peers[0].add(node));
    assert!(refresh(&mut trio, true) && !refresh(&mut trio, false));
    trio.replica(1).propose("write".into(), Proposal::Synced).unwrap();
    trio.settle(&[1, 3]);
    assert!(!refresh(&mut trio, true));
}

#[test]
fn a_replica_made_by_a_snapshot_withholds_its_vote_across_a_restart() {
    let mut trio = Trio::start();
    let (snapshot, mut batch) = (trio.replica(1).last(), LogBatch::default());
    batch.delete_log(2);
    trio.store.write(batch).unwrap();
    *trio.replica(2) = trio.load(2, snapshot);
    assert!(trio.renew(1, &[1, 2]));
    *trio.replica(2) = trio.load(2, snapshot);
    assert!(!trio.votes_for_third(2));
}

#[test]
fn a_fence_and_a_transfer_end_the_lease() {
    let mut trio = Trio::start();
    assert!(trio.renew(1, &ALL));
    trio.replica(1).propose("split".into(), Proposal::Fence).unwrap();
    assert!(trio.replica(1).lease.remaining().is_none());
    trio.settle(&ALL);
    assert!(trio.renew(1, &ALL));

    let now = trio.now;
    assert!(trio.replica(1).transfer(2, now, "a test"));
    assert!(trio.replica(1).lease.remaining().is_none());
    trio.settle(&ALL);
    assert!(trio.replica(2).leads_by_transfer() && trio.renew(2, &ALL) && !trio.renew(1, &ALL));
}

#[test]
fn a_fence_that_was_never_committed_does_not_bind_a_later_term() {
    let mut trio = Trio::start();
    for kind in [Proposal::Synced; 9].into_iter().chain([Proposal::Fence]) {
        trio.replica(1).propose("lost".into(), kind).unwrap();
    }
    trio.settle(&[1]);
    for _ in 0..2 {
        trio.now += 10 * WITHHOLD_VOTES;
        [2, 3].into_iter().for_each(|id| trio.replica(id).forget_leader_on(1));
        trio.settle(&[2, 3]);
    }
    let (leader, now) = (trio.replica(2).leader().unwrap().id, trio.now);
    assert!(trio.renew(leader, &ALL));
    assert!(trio.replica(leader).transfer(1, now, "a test"));
    trio.settle(&ALL);
    assert!(trio.replica(1).is_ready_leader() && !trio.replica(1).has_pending_change());
    assert!(trio.renew(1, &ALL));
}

#[test]
fn a_replica_that_resumes_without_a_snapshot_keeps_its_entries() {
    let mut trio = Trio::start();
    let (applied, now) = (trio.replica(2).last(), trio.now);
    let acknowledged = trio.replica(1).propose("write".into(), Proposal::Synced).unwrap();
    trio.settle(&[1, 2]);
    trio.replica(2).suspend();
    let resumed = trio.groups.remove(1).restarted(spec(2, applied), now, &mut Output::default()).unwrap();
    assert_eq!(resumed.last(), acknowledged);
}

#[test]
fn a_halted_replica_gives_up_leading_and_still_makes_a_majority() {
    let mut trio = Trio::start();
    let now = trio.now;
    trio.replica(1).set_health(Health::Halted, &Peers::new(1), now);
    for _ in 0..2 {
        trio.now += 10 * WITHHOLD_VOTES;
        trio.settle(&[1, 2]);
    }
    assert!(trio.replica(2).is_ready_leader() && !trio.replica(2).is_sound(1));
    let written = trio.replica(2).propose("write".into(), Proposal::Synced).unwrap();
    trio.settle(&[1, 2]);
    assert_eq!(trio.replica(2).applied(), written.index);
}

#[test]
fn a_halted_replica_with_the_only_whole_log_leads_until_another_has_it() {
    let mut trio = Trio::start();
    let acknowledged = trio.replica(1).propose("write".into(), Proposal::Synced).unwrap();
    trio.settle(&[1, 2]);
    let now = trio.now;
    trio.replica(2).set_health(Health::Halted, &Peers::new(2), now);
    for _ in 0..8 {
        trio.now += 10 * WITHHOLD_VOTES;
        for id in [2, 3] {
            let (now, mut peers) = (trio.now, Peers::new(id));
            peers.heard(&Frame { from_node: 5 - id, in_touch: true, ..Frame::default() }, now);
            trio.replica(id).tick(&peers, now);
        }
        trio.settle(&[2, 3]);
    }
    assert!(trio.replica(3).is_ready_leader() && trio.replica(3).applied() > acknowledged.index);
}
