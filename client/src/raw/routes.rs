//! What the client believes about where one table's regions are served. No I/O.
//!
//! Entries never overlap. A route replaces those it overlaps only if it is newer: by epoch, then by term. What is
//! left of an older entry stays, because its servers are the best guess for those keys while no master answers.

use super::link::{ServerLink, ServerLinks};
use super::roll_call::Roll;
use bytes::Bytes;
use parking_lot::Mutex;
use rangebase_proto::{KeyRange, Position, Route};
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use tokio::time::Instant;

pub(super) struct ReplicaRoute {
    pub link: Arc<ServerLink>,
    pub zone: String,
    pub server_id: u64,
    learner: bool,
}

/// One region's servers, at least one, and the shared guess at which of them leads.
pub(super) struct RegionRoute {
    pub id: u64,
    pub replicas: Vec<ReplicaRoute>,
    /// How many replicas vote. One whose server has left the cluster is not among `replicas`.
    pub voters: usize,
    epoch: u64,
    pub term: u64,
    leader: AtomicUsize,
    /// Shared by all the routes that the region has had.
    last_leader: Arc<LastLeader>,
    turn: AtomicUsize,
    /// One bit per replica that was unreachable or disowned the region.
    failed: AtomicU64,
    last_probe: Mutex<Option<Instant>>,
}

/// The leader that has last served this client, or else the first that was named to it. Only telemetry needs it.
#[derive(Default)]
struct LastLeader {
    /// 0 if there is none. It changes only under the lock of `address`.
    server_id: AtomicU64,
    address: Mutex<Option<String>>,
}

impl RegionRoute {
    /// The id of the server that has last served this client as the region's leader, or 0.
    pub fn last_leader(&self) -> u64 {
        self.last_leader.server_id.load(Relaxed)
    }

    /// Makes `replica` the last leader, if that is still the server `former_id`, and returns that one's address.
    pub fn replace_last_leader(&self, former_id: u64, replica: usize) -> Option<String> {
        let ReplicaRoute { link, server_id, .. } = &self.replicas[replica];
        let mut address = self.last_leader.address.lock();
        self.last_leader.server_id.compare_exchange(former_id, *server_id, Relaxed, Relaxed).ok()?;
        address.replace(link.address.clone())
    }

    pub fn call_roll(&self) {
        self.replicas.iter().for_each(|replica| replica.link.check_presence());
    }

    /// What [`Self::call_roll`] has found of the voters.
    pub fn roll(&self, patience: Duration) -> Roll {
        let voters = self.replicas.iter().filter(|replica| !replica.learner).map(|replica| &replica.link);
        Roll(voters.filter_map(|link| Some((link.address.clone(), link.standing(patience)?))).collect())
    }

    pub fn leader(&self) -> usize {
        self.leader.load(Relaxed)
    }

    pub fn set_leader(&self, replica: usize) {
        self.leader.store(replica, Relaxed);
    }

    /// Moves the guess on from a replica that did not serve, unless someone already has. The others take turns.
    pub fn guess_another_leader(&self, replica: usize) {
        let others = || (0..self.replicas.len()).filter(|&other| other != replica);
        let mut candidates: Vec<_> = others().filter(|&other| !self.replicas[other].link.is_best_avoided()).collect();
        if candidates.is_empty() {
            candidates.extend(others());
        }
        if let Some(turn) = self.next_turn().checked_rem(candidates.len()) {
            let _ = self.leader.compare_exchange(replica, candidates[turn], Relaxed, Relaxed);
        }
    }

    pub fn mark_failed(&self, replica: usize) {
        self.failed.fetch_or(1 << (replica % 64), Relaxed);
    }

    /// Every replica has failed, so even an older route is worth more.
    fn have_all_failed(&self) -> bool {
        self.failed.load(Relaxed).count_ones() as usize >= self.replicas.len()
    }

    pub fn next_turn(&self) -> usize {
        self.turn.fetch_add(1, Relaxed)
    }

    /// The replicas in the order in which a stale read tries them. `turn` spreads the reads among equals.
    pub fn by_nearness(&self, zone: Option<&str>, turn: usize) -> Vec<usize> {
        let rank = |&index: &usize| {
            let ReplicaRoute { link, zone: its_zone, learner, .. } = &self.replicas[index];
            (link.is_best_avoided(), *learner, !link.is_local(), zone != Some(its_zone))
        };
        let mut order: Vec<_> = (0..self.replicas.len()).collect();
        order.sort_by_key(rank);
        let best = rank(&order[0]);
        let equals = order.iter().take_while(|index| rank(index) == best).count().max(1);
        order[..equals].rotate_left(turn % equals);
        order
    }

    /// True for one caller per `interval`.
    pub fn claim_probe(&self, interval: Duration) -> bool {
        let mut last = self.last_probe.lock();
        let due = last.is_none_or(|last| last.elapsed() >= interval);
        if due {
            *last = Some(Instant::now());
        }
        due
    }

    fn replica_on(&self, server_id: u64) -> Option<usize> {
        self.replicas.iter().position(|replica| replica.server_id == server_id)
    }

    fn has_servers_of(&self, route: &Route) -> bool {
        let known = |server: &rangebase_proto::Server| {
            self.replica_on(server.id).is_some_and(|index| self.replicas[index].link.address == server.address)
        };
        route.servers.iter().all(known)
    }
}

#[derive(Default)]
pub(super) struct Routes {
    /// By start key.
    entries: BTreeMap<Bytes, (KeyRange, Arc<RegionRoute>)>,
}

impl Routes {
    pub fn find(&self, position: Position<'_>) -> Option<&Arc<RegionRoute>> {
        let upper = match position {
            Position::At(key) => Included(key),
            Position::Before([]) => Unbounded,
            Position::Before(key) => Excluded(key),
        };
        let (_, (range, region)) = self.entries.range::<[u8], _>((Unbounded, upper)).next_back()?;
        range.holds(position).then_some(region)
    }

    /// The start keys of the known regions, in order.
    pub fn starts(&self) -> Vec<Bytes> {
        self.entries.keys().cloned().collect()
    }

    pub fn learn(&mut self, route: &Route, links: &ServerLinks) {
        let Some(described) = route.region.as_ref().filter(|_| !route.servers.is_empty()) else { return };
        let range = described.range();
        let overlapped = self.overlapping(range);
        let version = (described.epoch, route.term);
        let outranks = |known: &RegionRoute| {
            let its_version = (known.epoch, known.term);
            !known.have_all_failed() && (its_version > version || its_version == version && known.has_servers_of(route))
        };
        if let Some((_, known)) = overlapped.iter().find(|(_, known)| outranks(known)) {
            if known.id == described.id
                && route.term >= known.term
                && let Some(leader) = known.replica_on(route.leader_server_id)
            {
                known.set_leader(leader);
            }
            return;
        }

        let replica = |server: &rangebase_proto::Server| ReplicaRoute {
            link: links.to(&server.address),
            zone: server.zone.clone(),
            server_id: server.id,
            learner: described.replica_on(server.id).is_none_or(|replica| replica.learner),
        };
        let former = overlapped.iter().find(|(_, old)| old.id == described.id);
        let region = RegionRoute {
            id: described.id,
            replicas: route.servers.iter().map(replica).collect(),
            voters: described.replicas.iter().filter(|replica| !replica.learner).count(),
            last_leader: former.map(|(_, old)| old.last_leader.clone()).unwrap_or_default(),
            epoch: described.epoch,
            term: route.term,
            leader: AtomicUsize::new(0),
            turn: AtomicUsize::new(0),
            failed: AtomicU64::new(0),
            last_probe: Mutex::default(),
        };
        if let (None, Some(leader)) = (former, region.replica_on(route.leader_server_id)) {
            region.replace_last_leader(0, leader);
        }
        let earlier_guess =
            || region.replica_on(overlapped.first().map(|(_, old)| old.replicas[old.leader()].server_id)?);
        region.set_leader(region.replica_on(route.leader_server_id).or_else(earlier_guess).unwrap_or(0));

        for (old_range, old) in overlapped {
            self.entries.remove(&old_range.start);
            if old_range.start < range.start {
                self.insert(&KeyRange::new(old_range.start.clone(), range.start.clone()), old.clone());
            }
            if let Some(rest) = old_range.above(range) {
                self.insert(&rest, old);
            }
        }
        self.insert(range, Arc::new(region));
    }

    fn overlapping(&self, range: &KeyRange) -> Vec<(KeyRange, Arc<RegionRoute>)> {
        let upper = if range.end.is_empty() { Unbounded } else { Excluded(&range.end[..]) };
        let downwards = self.entries.range::<[u8], _>((Unbounded, upper)).rev().map(|(_, entry)| entry);
        downwards.take_while(|(known, _)| known.overlaps(range)).cloned().collect()
    }

    fn insert(&mut self, range: &KeyRange, region: Arc<RegionRoute>) {
        // Copied, or the cache would keep alive the whole network buffer that the keys arrived in.
        let range = KeyRange::new(range.start.to_vec(), range.end.to_vec());
        self.entries.insert(range.start.clone(), (range, region));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::raw::Connector;
    use rangebase_proto::Server;

    fn route(id: u64, (start, end): (&'static str, &'static str), epoch: u64, term: u64, leader: u64) -> Route {
        let replicas = (1..=3).map(|id| rangebase_proto::Replica { id, server_id: id, learner: false }).collect();
        let range = Some(KeyRange::new(start, end));
        let server = |id| Server { id, address: format!("s{id}:1"), zone: format!("z{id}"), ..Default::default() };
        Route {
            region: Some(rangebase_proto::Region { id, range, epoch, replicas, ..Default::default() }),
            leader_server_id: leader,
            servers: (1..=3).map(server).collect(),
            term,
        }
    }

    fn learn(routes: &mut Routes, route: Route) {
        routes.learn(&route, &ServerLinks::new(Connector::default(), None));
    }

    /// The region's id and its leader's.
    fn served(routes: &Routes, position: Position<'_>) -> Option<(u64, u64)> {
        routes.find(position).map(|region| (region.id, region.replicas[region.leader()].server_id))
    }

    #[test]
    fn a_split_child_leaves_the_parent_as_the_guess_for_the_other_keys() {
        let mut routes = Routes::default();
        learn(&mut routes, route(1, ("", ""), 1, 1, 1));
        learn(&mut routes, route(2, ("g", "m"), 3, 1, 2));
        assert_eq!(served(&routes, Position::Before(b"g")), Some((1, 1)));
        assert_eq!(served(&routes, Position::At(b"g")), Some((2, 2)));
        assert_eq!(served(&routes, Position::Before(b"m")), Some((2, 2)));
        assert_eq!(served(&routes, Position::Before(b"")), Some((1, 1)));

        learn(&mut routes, route(1, ("", ""), 5, 1, 3));
        assert_eq!(routes.starts(), [""]);
    }

    #[test]
    fn the_epoch_and_then_the_term_decide_which_route_is_newer() {
        let mut routes = Routes::default();
        learn(&mut routes, route(1, ("", "m"), 2, 5, 1));
        learn(&mut routes, route(1, ("", ""), 1, 4, 2));
        learn(&mut routes, route(1, ("", "m"), 2, 4, 2));
        assert_eq!(served(&routes, Position::At(b"a")), Some((1, 1)));
        assert_eq!(served(&routes, Position::At(b"m")), None);

        learn(&mut routes, route(1, ("", "m"), 2, 6, 3));
        learn(&mut routes, route(1, ("", "m"), 2, 7, 0));
        assert_eq!(served(&routes, Position::At(b"a")), Some((1, 3)));
    }

    #[test]
    fn a_route_whose_servers_all_failed_yields_to_an_older_one() {
        let mut routes = Routes::default();
        learn(&mut routes, route(7, ("", ""), 9, 9, 1));
        (0..3).for_each(|replica| routes.find(Position::At(b"")).unwrap().mark_failed(replica));
        learn(&mut routes, route(1, ("", ""), 1, 1, 2));
        assert_eq!(served(&routes, Position::At(b"a")), Some((1, 2)));
    }

    #[test]
    fn stale_reads_prefer_the_zone_and_otherwise_take_turns() {
        let mut routes = Routes::default();
        learn(&mut routes, route(1, ("", ""), 1, 1, 1));
        let region = routes.find(Position::At(b"")).unwrap();
        let firsts = |zone| [0, 1, 2].map(|turn| region.by_nearness(zone, turn)[0]);
        assert_eq!(firsts(Some("z3")), [2, 2, 2]);
        assert_eq!(firsts(None), [0, 1, 2]);
    }
}
