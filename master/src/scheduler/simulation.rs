//! A cluster of make-believe servers that obeys the scheduler.

use super::balance::Target;
use super::plan_state::PlanState;
use super::{
    DiskView, NextOrder, PlanInput, RegionStep, RegionView, ReplicaProgress, ReplicaView, ServerHealth, ServerView,
    StepKind, next_order, place_new_regions, plan,
};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use std::collections::{HashMap, HashSet};

pub const SPLIT_BYTES: u64 = 256 << 20;
pub const RESERVE_BYTES: u64 = 1 << 30;
/// So many plans without a step mean that none will come: they search the largest simulated cluster twice over.
const QUIET_ROUNDS: usize = 200;

pub struct Simulation {
    pub cluster: PlanInput,
    /// Orders that a moving region carries out between two plans.
    pub orders_per_round: usize,
    /// The chance that a running step is forgotten in one round, as when a master fails.
    pub drop_chance: f64,
    /// The sizes of the disks that can fill up, by server.
    pub disk_bytes: HashMap<u64, u64>,
    pub totals: Totals,
    random: StdRng,
    last_id: u64,
    /// The right neighbours that regions are about to absorb.
    merging: HashMap<u64, u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub rounds: usize,
    pub copies: usize,
    pub copied_bytes: u64,
    pub transfers: usize,
    pub splits: usize,
    pub merges: usize,
}

/// What one server carries.
#[derive(Clone, Copy, Debug, Default)]
pub struct Share {
    pub replicas: f64,
    pub bytes: f64,
    pub leaders: f64,
    pub requests: f64,
}

impl Simulation {
    pub fn new(seed: u64) -> Self {
        Self {
            cluster: PlanInput { moves_per_server: 4, busy_requests_per_sec: 200.0, ..PlanInput::default() },
            orders_per_round: 1,
            drop_chance: 0.0,
            disk_bytes: HashMap::new(),
            totals: Totals::default(),
            random: StdRng::seed_from_u64(seed),
            last_id: 0,
            merging: HashMap::new(),
        }
    }

    pub fn add_server(&mut self, zone: usize, rack: usize) -> u64 {
        let id = self.allocate();
        self.cluster.servers.insert(id, ServerView { zone, rack: zone * 1000 + rack, ..ServerView::default() });
        id
    }

    /// Adds regions of between a half and the whole of the split size, as splits leave them.
    pub fn add_table(&mut self, regions: usize, replicas: usize) {
        for (index, servers) in place_new_regions(&self.cluster, regions, replicas).into_iter().flatten().enumerate() {
            let region = RegionView {
                id: self.allocate(),
                members: servers.iter().map(|&server| self.new_member(server, false)).collect(),
                leader: servers.first().copied(),
                wanted_replicas: replicas,
                split_bytes: SPLIT_BYTES,
                bytes: self.random.random_range(SPLIT_BYTES / 2 + 1..SPLIT_BYTES),
                fixed_start: index == 0,
                quiet: true,
                ..RegionView::default()
            };
            self.cluster.regions.push(region);
        }
    }

    /// The regions that a silent server led elect another leader if they can.
    pub fn set_health(&mut self, server: u64, health: ServerHealth) {
        self.cluster.servers.entry(server).and_modify(|view| view.health = health);
        let progress = if health == ServerHealth::Live { ReplicaProgress::CaughtUp } else { ReplicaProgress::Silent };
        for region in &mut self.cluster.regions {
            region.members.iter_mut().filter(|member| member.server == server).for_each(|m| m.progress = progress);
            let well: Vec<u64> =
                region.voters().filter(|m| m.progress == ReplicaProgress::CaughtUp).map(|m| m.server).collect();
            let leader = region.leader.filter(|leader| well.contains(leader)).or(well.first().copied());
            region.leader = leader.filter(|_| well.len() > region.voters().count() / 2);
        }
    }

    /// Runs until the scheduler has long been quiet, and returns what that took. None if `max_rounds` do not suffice.
    pub fn settle(&mut self, max_rounds: usize) -> Option<Totals> {
        self.totals = Totals::default();
        let quiet_rounds = QUIET_ROUNDS.min(2 + self.cluster.regions.len() * self.cluster.servers.len() / 100_000);
        let mut quiet = 0;
        // Only the search for moves differs from round to round, and an even cluster has none.
        while quiet < quiet_rounds && !(quiet >= 2 && self.is_even()) {
            let is_quiet = self.round().is_empty() && self.cluster.regions.iter().all(|region| !region.busy);
            quiet = if is_quiet { quiet + 1 } else { 0 };
            if self.totals.rounds > max_rounds + quiet_rounds {
                return None;
            }
        }
        self.totals.rounds -= quiet;
        Some(self.totals)
    }

    /// Lets the running steps make progress, then makes one plan and starts its steps.
    pub fn round(&mut self) -> Vec<RegionStep> {
        let mut regions = std::mem::take(&mut self.cluster.regions);
        regions.iter_mut().for_each(|region| self.advance(region));
        self.finish_merges(&mut regions);
        self.cluster.regions = regions;
        self.measure_disks();
        self.cluster.round += 1;
        self.totals.rounds += 1;
        let steps = plan(&self.cluster).steps;
        self.start(&steps);
        steps
    }

    pub fn shares(&self) -> HashMap<u64, Share> {
        let mut shares: HashMap<u64, Share> = self.cluster.servers.keys().map(|id| (*id, Share::default())).collect();
        for region in &self.cluster.regions {
            for member in &region.members {
                let share = shares.entry(member.server).or_default();
                share.replicas += 1.0;
                share.bytes += region.bytes as f64;
                if region.leader == Some(member.server) {
                    share.leaders += 1.0;
                    share.requests += region.requests_per_sec;
                }
            }
        }
        shares.retain(|id, _| self.cluster.servers[id].may_lead());
        shares
    }

    /// The least and the greatest share among the servers in service, as multiples of the mean.
    pub fn extremes(&self, measure: impl Fn(&Share) -> f64) -> (f64, f64) {
        let values: Vec<f64> = self.shares().values().map(measure).collect();
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        values.iter().fold((f64::MAX, 0.0), |(least, most), value| (least.min(value / mean), most.max(value / mean)))
    }

    pub fn stored_bytes(&self, server: u64) -> u64 {
        self.cluster.regions.iter().filter(|region| region.member_on(server).is_some()).map(|region| region.bytes).sum()
    }

    fn measure_disks(&mut self) {
        for (&server, size) in &self.disk_bytes {
            let free_bytes = size.checked_sub(self.stored_bytes(server)).expect("a disk was filled past its size");
            let view = self.cluster.servers.get_mut(&server).unwrap();
            view.disk = Some(DiskView { free_bytes, reserve_bytes: RESERVE_BYTES });
            view.disk_full = free_bytes < RESERVE_BYTES;
        }
    }

    fn is_even(&self) -> bool {
        let plan = PlanState::new(&self.cluster);
        Target::of(&plan).is_none_or(|target| target.is_met_on(&plan))
    }

    fn start(&mut self, steps: &[RegionStep]) {
        let tasks: HashMap<u64, &StepKind> = steps.iter().map(|step| (step.region_id, &step.task)).collect();
        let mut joining = None;
        for mut region in std::mem::take(&mut self.cluster.regions) {
            let mut child = None;
            let mut goal = joining.take();
            match tasks.get(&region.id) {
                Some(StepKind::Place(placement)) => goal = Some(placement.clone()),
                Some(StepKind::SplitBySize | StepKind::SplitByLoad) => child = Some(self.split(&mut region)),
                Some(StepKind::Merge { right_id, goal: placement }) => {
                    self.merging.insert(region.id, *right_id);
                    goal = Some(placement.clone());
                    joining = goal.clone();
                }
                None => {}
            }
            if goal.is_some() {
                assert!(!region.busy, "region {} got two steps at once", region.id);
                (region.busy, region.moving_to) = (true, goal);
            }
            self.cluster.regions.push(region);
            self.cluster.regions.extend(child);
        }
    }

    /// The halves are unequal, as a real estimate of the middle makes them.
    fn split(&mut self, region: &mut RegionView) -> RegionView {
        let (bytes, rate, share) = (region.bytes, region.requests_per_sec, self.random.random_range(0.4..0.6));
        let mut child = RegionView { id: self.allocate(), fixed_start: false, ..region.clone() };
        child.members.iter_mut().for_each(|member| member.replica_id = self.allocate());
        for (half, share) in [(region, share), (&mut child, 1.0 - share)] {
            (half.bytes, half.requests_per_sec) = ((bytes as f64 * share) as u64, rate * share);
            half.can_split_by_size = half.bytes > half.split_bytes;
        }
        self.totals.splits += 1;
        child
    }

    fn advance(&mut self, region: &mut RegionView) {
        let Some(goal) = region.moving_to.clone() else { return };
        let is_hopeless = goal.servers.iter().any(|server| {
            self.cluster.servers[server].health != ServerHealth::Live
                && region.member_on(*server).is_none_or(|m| m.learner)
        });
        let mut is_over = is_hopeless || self.random.random_bool(self.drop_chance);
        for _ in 0..self.orders_per_round {
            let order = if is_over { NextOrder::Done } else { next_order(region, &goal) };
            let position = |id: u64| region.members.iter().position(|member| member.replica_id == id);
            match order {
                NextOrder::Done | NextOrder::Wait => is_over = true,
                NextOrder::AddLearner(server) => {
                    region.members.push(self.new_member(server, true));
                    self.totals.copies += 1;
                    self.totals.copied_bytes += region.bytes;
                }
                NextOrder::Promote(id) => position(id).into_iter().for_each(|at| region.members[at].learner = false),
                NextOrder::TransferLeader(id) => {
                    region.leader = position(id).map(|at| region.members[at].server);
                    self.totals.transfers += 1;
                }
                NextOrder::Remove(id) => region.members.retain(|member| member.replica_id != id),
            }
        }
        if is_over {
            region.moving_to = None;
            region.busy = self.merging.iter().any(|(left, right)| region.id == *left || region.id == *right);
        }
    }

    fn finish_merges(&mut self, regions: &mut Vec<RegionView>) {
        regions.dedup_by(|right, left| {
            if left.moving_to.is_some() || right.moving_to.is_some() || self.merging.remove(&left.id).is_none() {
                return false;
            }
            (left.busy, right.busy) = (false, false);
            let servers = |region: &RegionView| region.members.iter().map(|m| (m.server, m.learner)).collect();
            let (on_left, on_right): (HashSet<_>, HashSet<_>) = (servers(left), servers(right));
            if on_left == on_right {
                left.bytes += right.bytes;
                self.totals.merges += 1;
            }
            on_left == on_right
        });
    }

    fn new_member(&mut self, server: u64, learner: bool) -> ReplicaView {
        ReplicaView { replica_id: self.allocate(), server, learner, progress: ReplicaProgress::CaughtUp }
    }

    fn allocate(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}
