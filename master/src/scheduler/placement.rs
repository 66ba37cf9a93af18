//! Choosing a server for a replica or a leadership.

use super::plan_state::{Load, PlanState, PlannedServer};
use super::{PlanInput, RegionView, ReplicaProgress};
use std::collections::{BTreeSet, HashMap};

/// The servers for each of `count` new regions, the leader's first. None if no server is live.
///
/// The new regions are spread evenly among themselves, since they will take their traffic together.
pub fn place_new_regions(cluster: &PlanInput, count: usize, replicas: usize) -> Option<Vec<Vec<u64>>> {
    let plan = PlanState::new(cluster);
    let usable = plan.servers.iter().filter(|(_, planned)| planned.view.is_usable());
    // Two queues, best first: by fitness, then by the new regions given so far, then by the earlier load.
    let rank = |(&id, planned): (&u64, &PlannedServer), earlier: f64| Rank {
        disk_full: planned.view.disk_full,
        nearly_full: !planned.has_room_for(0),
        may_not_lead: !planned.view.may_lead(),
        given: 0,
        earlier: earlier as u64,
        id,
    };
    let mut to_lead: BTreeSet<Rank> = usable.clone().map(|entry| rank(entry, entry.1.load.leaders)).collect();
    let mut to_hold: BTreeSet<Rank> = usable.map(|entry| rank(entry, entry.1.load.replicas)).collect();
    let mut holder_ranks: HashMap<u64, Rank> = to_hold.iter().map(|rank| (rank.id, *rank)).collect();
    let mut placements = Vec::with_capacity(count);
    for _ in 0..count {
        let leader = to_lead.pop_first()?;
        to_lead.insert(Rank { given: leader.given + 1, ..leader });
        let mut servers = vec![leader.id];
        while servers.len() < replicas.min(to_hold.len()) {
            servers.extend(least_crowded(&plan, &to_hold, &servers));
        }
        for id in &servers {
            let rank = holder_ranks.get_mut(id)?;
            to_hold.remove(rank);
            rank.given += 1;
            to_hold.insert(*rank);
        }
        placements.push(servers);
    }
    Some(placements)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    disk_full: bool,
    nearly_full: bool,
    may_not_lead: bool,
    given: usize,
    earlier: u64,
    id: u64,
}

/// The first in the queue of those that share the fewest zones and racks with `beside`.
fn least_crowded(plan: &PlanState, queue: &BTreeSet<Rank>, beside: &[u64]) -> Option<u64> {
    let mut best = None;
    for rank in queue.iter().filter(|rank| !beside.contains(&rank.id)) {
        let price = (rank.disk_full, rank.nearly_full, plan.crowding(rank.id, beside.iter().copied()));
        if price == (false, false, 0) {
            return Some(rank.id);
        }
        if best.is_none_or(|(least, _)| price < least) {
            best = Some((price, rank.id));
        }
    }
    best.map(|(_, id)| id)
}

/// The server that should give up its replica of `region` when `new_server` gets one.
pub fn replica_to_give_up(cluster: &PlanInput, region: &RegionView, new_server: u64) -> Option<u64> {
    let plan = PlanState::new(cluster);
    let spare = region.voters().max_by_key(|member| {
        let crowding = plan.crowding(member.server, region.voters().map(|other| other.server).chain([new_server]));
        let load = plan.servers[&member.server].load.replicas as u64;
        let is_full = plan.view(member.server).disk_full;
        (member.progress.max(ReplicaProgress::Lagging), is_full, crowding, Some(member.server) == region.leader, load)
    });
    spare.map(|member| member.server)
}

pub enum Destination {
    Now(u64),
    /// The servers that suit are taking all the replicas that they may.
    Later,
    None,
}

/// The best server for a further replica of `region`, beside those on `beside`.
pub fn destination(plan: &PlanState, region: &RegionView, beside: &[u64]) -> Destination {
    destination_where(plan, region, beside, |planned| planned.has_room_for(region.bytes))
}

/// As [`destination`], with another test for disk space.
pub fn destination_where(
    plan: &PlanState,
    region: &RegionView,
    beside: &[u64],
    has_room: impl Fn(&PlannedServer) -> bool,
) -> Destination {
    let candidates = (plan.servers.iter())
        .filter(|(id, planned)| planned.view.takes_replicas() && has_room(planned) && region.member_on(**id).is_none());
    let best = candidates.min_by_key(|(id, planned)| {
        let crowding = plan.crowding(**id, beside.iter().copied());
        (crowding, !planned.view.may_lead(), !plan.can_receive(**id), planned.load.replicas as u64)
    });
    match best {
        Some((&id, _)) if plan.can_receive(id) && plan.can_send(region) => Destination::Now(id),
        Some(_) => Destination::Later,
        None => Destination::None,
    }
}

/// The voter among `servers` that can best take the region's leadership now.
pub fn transferee(plan: &PlanState, region: &RegionView, servers: &[u64]) -> Option<u64> {
    let able = region.voters().filter(|member| {
        servers.contains(&member.server)
            && member.progress == ReplicaProgress::CaughtUp
            && plan.view(member.server).may_lead()
    });
    let burden = |server: &u64| {
        let Load { leaders, requests, .. } = plan.servers[server].load;
        (if region.requests_per_sec >= 1.0 { requests as u64 } else { 0 }, leaders as u64)
    };
    able.map(|member| member.server).min_by_key(burden)
}
