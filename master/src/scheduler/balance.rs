//! Evens out replicas, bytes, leaders and requests.
//!
//! Each measure has a band around its mean. A server's *strain* is the weighted sum of its squared distances from
//! those bands, and a move is made only if it lowers the total strain. So balancing ends, never undoes itself, and
//! does nothing once every server is inside its bands.

use super::board::{Board, Load};
use super::{Measure, Placement, Progress, Reason, RegionView};

const COUNT_TOLERANCE: f64 = 0.05;
const BYTES_TOLERANCE: f64 = 0.10;
const LEAST_BYTES_TOLERANCE: f64 = (1 << 20) as f64;
const REQUESTS_TOLERANCE: f64 = 0.15;
const BYTES_WEIGHT: f64 = 0.5;
/// A hot spot hurts more than an uneven count.
const REQUESTS_WEIGHT: f64 = 20.0;
/// Request rates are noisy, so a move must pay off even if the rate is off by this share, both ways.
const RATE_DOUBT: f64 = 0.1;
/// Pairs of a region and a receiving server that one plan looks at.
const SEARCH_PAIRS: usize = 200_000;
/// In a cluster too large to search whole, a move is the best of this many.
const CHOICES: usize = 8;
const LEAST_GAIN: f64 = 1e-12;

struct Band {
    low: f64,
    high: f64,
    /// Turns a squared distance into strain.
    scale: f64,
}

impl Band {
    fn new(mean: f64, low: f64, high: f64, weight: f64) -> Self {
        Self { low, high, scale: weight / mean.max(1.0).powi(2) }
    }

    fn of_count(mean: f64) -> Self {
        let low = (mean * (1.0 - COUNT_TOLERANCE)).ceil().min(mean.floor());
        let high = (mean * (1.0 + COUNT_TOLERANCE)).floor().max(mean.ceil());
        Self::new(mean, low, high, 1.0)
    }

    fn strain(&self, value: f64) -> f64 {
        let distance = (self.low - value).max(value - self.high).max(0.0);
        distance * distance * self.scale
    }

    /// The fall in strain when `shed` leaves a server at `from` and `added` comes to one at `to`.
    fn gain(&self, from: f64, shed: f64, to: f64, added: f64) -> f64 {
        self.strain(from) - self.strain(from - shed) + self.strain(to) - self.strain(to + added)
    }
}

/// What each server in normal service should carry.
pub struct Ideal {
    pub mean: Load,
    replicas: Band,
    bytes: Band,
    leaders: Band,
    requests: Band,
}

impl Ideal {
    /// None unless there are two servers to balance.
    pub fn of(board: &Board) -> Option<Self> {
        let loads: Vec<Load> = board.hosts.values().filter(|host| host.view.may_lead()).map(|host| host.load).collect();
        if loads.len() < 2 {
            return None;
        }
        let total = loads.iter().fold(Load::default(), |sum, load| sum.plus(1.0, *load));
        let count = loads.len() as f64;
        let mean = Load {
            replicas: total.replicas / count,
            bytes: total.bytes / count,
            leaders: total.leaders / count,
            requests: total.requests / count,
        };
        let region_bytes = total.bytes / total.replicas.max(1.0);
        let slack = (mean.bytes * BYTES_TOLERANCE).max(2.0 * region_bytes).max(LEAST_BYTES_TOLERANCE);
        let most_requests = (mean.requests * (1.0 + REQUESTS_TOLERANCE)).max(board.cluster.busy_requests_per_sec);
        Some(Self {
            mean,
            replicas: Band::of_count(mean.replicas),
            bytes: Band::new(mean.bytes, mean.bytes - slack, mean.bytes + slack, BYTES_WEIGHT),
            leaders: Band::of_count(mean.leaders),
            requests: Band::new(mean.requests, f64::MIN, most_requests, REQUESTS_WEIGHT),
        })
    }

    pub fn is_overloaded(&self, load: &Load) -> bool {
        load.requests > self.requests.high
    }

    pub fn is_met_on(&self, board: &Board) -> bool {
        board.hosts.values().all(|host| !host.view.may_lead() || self.is_met_by(&host.load))
    }

    fn is_met_by(&self, load: &Load) -> bool {
        let strain = self.replicas.strain(load.replicas) + self.bytes.strain(load.bytes);
        strain + self.leaders.strain(load.leaders) + self.requests.strain(load.requests) == 0.0
    }

    fn leadership_gains(&self, region: &RegionView, from: &Load, to: &Load) -> [(f64, Measure); 2] {
        let rate = region.requests_per_sec;
        // Beside one very hot region, shedding a nearly idle one would always look like a gain.
        let matters = rate >= (self.mean.requests / 50.0).min(from.requests / from.leaders.max(1.0) / 2.0);
        let shed = if matters { rate * (1.0 - RATE_DOUBT) } else { 0.0 };
        [
            (self.leaders.gain(from.leaders, 1.0, to.leaders, 1.0), Measure::Leaders),
            (self.requests.gain(from.requests, shed, to.requests, rate * (1.0 + RATE_DOUBT)), Measure::Requests),
        ]
    }

    fn replica_gains(&self, region: &RegionView, from: &Load, to: &Load) -> [(f64, Measure); 2] {
        let bytes = region.bytes as f64;
        [
            (self.replicas.gain(from.replicas, 1.0, to.replicas, 1.0), Measure::Replicas),
            (self.bytes.gain(from.bytes, bytes, to.bytes, bytes), Measure::Bytes),
        ]
    }
}

#[derive(Clone, Copy)]
struct Move {
    index: usize,
    from: u64,
    to: u64,
    gain: f64,
    measure: Measure,
}

impl Move {
    fn weigh(index: usize, from: u64, to: u64, gains: &[(f64, Measure)]) -> Option<Self> {
        let gain: f64 = gains.iter().map(|(gain, _)| gain).sum();
        if gain <= LEAST_GAIN {
            return None;
        }
        let (_, measure) = *gains.iter().max_by(|left, right| left.0.total_cmp(&right.0))?;
        Some(Self { index, from, to, gain, measure })
    }
}

pub fn run(board: &mut Board) {
    let Some(ideal) = Ideal::of(board) else { return };
    if ideal.is_met_on(board) {
        return;
    }
    move_leaders(board, &ideal);
    let mut receivers: Vec<u64> = board
        .hosts
        .iter()
        .filter(|(_, host)| host.view.may_lead() && !host.view.disk_full)
        .map(|(id, _)| *id)
        .collect();
    receivers.sort_by_key(|id| board.hosts[id].load.replicas as u64);
    let needy = receivers.partition_point(|id| board.hosts[id].load.replicas < ideal.mean.replicas);
    move_replicas(board, &ideal, &receivers[..needy]);
    // While the needy still fill up, what the others would trade among themselves is about to leave them anyway.
    if board.hosts.values().all(|host| host.receiving == 0) {
        move_replicas(board, &ideal, &receivers[needy..]);
    }
}

/// Leaderships go first: they move no data.
fn move_leaders(board: &mut Board, ideal: &Ideal) {
    let regions = &board.cluster.regions;
    let mut moves: Vec<Move> = (0..regions.len()).filter_map(|index| best_handover(board, ideal, index)).collect();
    moves.sort_by(|left, right| right.gain.total_cmp(&left.gain));
    for earlier in moves {
        // The moves before it have changed the loads.
        if let Some(Move { index, to, measure, .. }) = best_handover(board, ideal, earlier.index)
            && board.has_room_for_quick_step(to)
        {
            let placement = Placement { servers: regions[index].voting_servers(), leader: Some(to) };
            board.place(index, placement, Reason::Uneven(measure));
        }
    }
}

fn best_handover(board: &Board, ideal: &Ideal, index: usize) -> Option<Move> {
    let region = &board.cluster.regions[index];
    let from = region.leader.filter(|_| board.is_free(index) && !region.resting)?;
    let giver = Some(&board.hosts[&from]).filter(|host| host.view.may_lead())?;
    let followers = region.voters().filter(|member| member.server != from && member.progress == Progress::InStep);
    let moves = followers.filter_map(|member| {
        let taker = Some(&board.hosts[&member.server]).filter(|host| host.view.may_lead() && !host.view.disk_full)?;
        Move::weigh(index, from, member.server, &ideal.leadership_gains(region, &giver.load, &taker.load))
    });
    moves.max_by(|left, right| left.gain.total_cmp(&right.gain))
}

fn move_replicas(board: &mut Board, ideal: &Ideal, receivers: &[u64]) {
    let regions = &board.cluster.regions;
    let window = (SEARCH_PAIRS / board.hosts.len()).min(regions.len());
    let choices = if window < regions.len() { CHOICES } else { usize::MAX };
    board.further_rounds = regions.len().div_ceil(window.max(1)).saturating_sub(1);
    let handovers_are_done = board.leaders_in_motion == 0;
    for (turn, &to) in receivers.iter().enumerate() {
        let first = (board.cluster.round + turn) % regions.len().max(1) * window;
        let mut unseen = first..first + window;
        while board.can_receive(to) {
            if choices == usize::MAX {
                unseen = 0..regions.len();
            }
            let indexes = unseen.by_ref().map(|index| index % regions.len());
            let moves =
                indexes.filter_map(|index| best_copy(board, ideal, index, to, handovers_are_done)).take(choices);
            // Of equal moves, the one that leaves the receiver with regions of the usual size.
            let load = board.hosts[&to].load;
            let lacking_bytes = (load.replicas + 1.0) * ideal.mean.bytes / ideal.mean.replicas - load.bytes;
            let misfit = |copy: &Move| (regions[copy.index].bytes as f64 - lacking_bytes).abs();
            let best = moves.max_by(|a, b| a.gain.total_cmp(&b.gain).then_with(|| misfit(b).total_cmp(&misfit(a))));
            let Some(Move { index, from, measure, .. }) = best else { break };
            let mut servers = regions[index].voting_servers();
            servers.iter_mut().filter(|server| **server == from).for_each(|server| *server = to);
            let leader = (regions[index].leader == Some(from)).then_some(to);
            board.place(index, Placement { servers, leader }, Reason::Uneven(measure));
        }
    }
}

/// The best way to give `to` a replica of this region. A leader's replica takes the leadership along.
fn best_copy(board: &Board, ideal: &Ideal, index: usize, to: u64, handovers_are_done: bool) -> Option<Move> {
    let region = &board.cluster.regions[index];
    if region.resting || region.member_on(to).is_some() || !board.is_sound(index) || !board.can_send(region) {
        return None;
    }
    let taker = &Some(&board.hosts[&to]).filter(|host| host.has_ample_room_for(region.bytes))?.load;
    let moves = region.members.iter().filter_map(|member| {
        let from = member.server;
        let giver = &Some(&board.hosts[&from]).filter(|host| host.view.may_lead())?.load;
        let [replicas, bytes] = ideal.replica_gains(region, giver, taker);
        let copy = if region.leader == Some(from) {
            // No data is copied for what a handover alone may yet cure.
            let [mut leaders, mut requests] = ideal.leadership_gains(region, giver, taker);
            if region.members.len() > 1 {
                leaders.0 = leaders.0.min(0.0);
                requests.0 = if handovers_are_done { requests.0 } else { requests.0.min(0.0) };
            }
            Move::weigh(index, from, to, &[replicas, bytes, leaders, requests])?
        } else {
            Move::weigh(index, from, to, &[replicas, bytes])?
        };
        let others = || region.members.iter().map(|member| member.server).filter(|server| *server != from);
        (board.crowding(to, others()) <= board.crowding(from, others())).then_some(copy)
    });
    moves.max_by(|left, right| left.gain.total_cmp(&right.gain))
}
