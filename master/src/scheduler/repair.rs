//! Keeps each region's replicas as many as its table wants, on servers that work and have room, and spread out.
//!
//! A replica that may return is given up only once another has taken its place.

use super::placement::{Destination, destination, destination_where, transferee};
use super::plan_state::PlanState;
use super::{Placement, Reason, RegionView, ReplicaProgress, ReplicaView, ServerHealth};
use std::cmp::Reverse;
use std::collections::HashSet;

pub fn replicas(plan: &mut PlanState) {
    let regions = &plan.cluster.regions;
    let mut unwell = Vec::new();
    for (index, region) in regions.iter().enumerate().filter(|(index, _)| plan.is_free(*index)) {
        let good = region.voters().filter(|member| reason_to_replace(plan, member).is_none()).count();
        if good != region.wanted_replicas || good != region.members.len() {
            unwell.push((good, index));
        }
    }
    // Those nearest to losing their data get the first turn.
    unwell.sort_unstable();
    for (_, index) in unwell {
        let region = &regions[index];
        if let Some((servers, reason)) = repair_step(plan, region) {
            let stays = region.leader.is_some_and(|leader| servers.contains(&leader));
            let leader = if stays { None } else { transferee(plan, region, &servers) };
            plan.place(index, Placement { servers, leader }, reason);
        }
    }
}

/// Why this replica should be replaced.
fn reason_to_replace(plan: &PlanState, member: &ReplicaView) -> Option<Reason> {
    let server = plan.view(member.server);
    match member.progress {
        _ if server.leaving => Some(Reason::Leaving(member.server)),
        _ if matches!(server.health, ServerHealth::Dead | ServerHealth::Gone) => Some(Reason::Dead(member.server)),
        ReplicaProgress::Lost => Some(Reason::Lost(member.server)),
        ReplicaProgress::Stuck => Some(Reason::Stuck(member.server)),
        _ => None,
    }
}

/// The voters that the region should have after its next step.
fn repair_step(plan: &PlanState, region: &RegionView) -> Option<(Vec<u64>, Reason)> {
    let voters = region.voting_servers();
    let without = |server: u64| voters.iter().copied().filter(|voter| *voter != server).collect::<Vec<_>>();
    let good: Vec<u64> =
        region.voters().filter(|member| reason_to_replace(plan, member).is_none()).map(|m| m.server).collect();
    let faulty = region.voters().filter_map(|member| Some((member, reason_to_replace(plan, member)?)));
    let worst = faulty.max_by_key(|(member, _)| member.progress);
    let short = good.len() < region.wanted_replicas;

    if let Some(learner) = region.members.iter().find(|member| member.learner) {
        let is_useful =
            short && reason_to_replace(plan, learner).is_none() && plan.view(learner.server).takes_replicas();
        let mut servers = voters.clone();
        servers.extend(is_useful.then_some(learner.server));
        return Some((servers, Reason::UnfinishedMove));
    }
    if voters.len() > region.wanted_replicas {
        if let Some((member, reason)) = worst {
            return Some((without(member.server), reason));
        }
        let spare = region.voters().max_by_key(|member| {
            let crowding = plan.crowding(member.server, voters.iter().copied());
            let load = plan.servers[&member.server].load.replicas as u64;
            (member.progress, plan.view(member.server).disk_full, crowding, load, Some(member.server) != region.leader)
        })?;
        return Some((without(spare.server), Reason::TooManyReplicas));
    }
    if !plan.can_send(region) {
        return None;
    }
    match (destination(plan, region, &good), worst) {
        (Destination::Now(new), Some((member, reason))) => Some(([without(member.server), vec![new]].concat(), reason)),
        (Destination::Now(new), None) => Some(([voters.clone(), vec![new]].concat(), Reason::TooFewReplicas)),
        (Destination::None, _) => {
            // With no server to spare, only a replica that will never serve again goes.
            // Its own server may then take a new one.
            let hopeless = region.voters().find(|member| {
                let server = plan.view(member.server);
                member.progress == ReplicaProgress::Lost || server.health == ServerHealth::Gone || server.hopeless
            })?;
            (!good.is_empty()).then_some((without(hopeless.server), reason_to_replace(plan, hopeless)?))
        }
        (Destination::Later, _) => None,
    }
}

/// Moves replicas off full disks, since a region refuses writes while any of its voters is on one.
pub fn full_disks(plan: &mut PlanState) {
    let regions = &plan.cluster.regions;
    let mut due: Vec<usize> = (0..regions.len()).filter(|index| fullest(plan, &regions[*index]).is_some()).collect();
    // The largest first: each move frees the most for the regions that stay.
    due.sort_by_key(|index| Reverse(regions[*index].bytes));
    for index in due {
        let region = &regions[index];
        let is_settled = region.members.len() <= region.wanted_replicas && region.members.iter().all(|m| !m.learner);
        let Some(full) = fullest(plan, region).filter(|_| is_settled && plan.is_free(index)) else { continue };
        let mut servers = region.voting_servers();
        servers.retain(|server| *server != full);
        if let Destination::Now(new) = destination(plan, region, &servers) {
            servers.push(new);
            let leader = if region.leader == Some(full) { transferee(plan, region, &servers) } else { None };
            plan.place(index, Placement { servers, leader }, Reason::Full(full));
        }
    }
}

/// The region's server with the least room, of those that are full and that the moves so far will not relieve.
fn fullest(plan: &PlanState, region: &RegionView) -> Option<u64> {
    let servers = region.voters().map(|member| (member.server, &plan.servers[&member.server]));
    let full = servers.filter(|(_, planned)| {
        planned.view.disk_full && planned.view.health == ServerHealth::Live && !planned.is_relieved()
    });
    full.min_by_key(|(_, planned)| planned.room()).map(|(server, _)| server)
}

/// Takes leaderships off the servers that should have none.
pub fn leaders(plan: &mut PlanState) {
    for (index, region) in plan.cluster.regions.iter().enumerate() {
        let Some(leader) = region.leader.filter(|_| plan.is_free(index)) else { continue };
        let server = plan.view(leader);
        if !server.drained && !server.leaving {
            continue;
        }
        let reason = if server.leaving { Reason::Leaving(leader) } else { Reason::Drained(leader) };
        let mut servers = region.voting_servers();
        if let Some(transferee) = transferee(plan, region, &servers) {
            if plan.has_room_for_quick_step(transferee) {
                plan.place(index, Placement { servers, leader: Some(transferee) }, reason);
            }
        } else if !servers.iter().any(|server| plan.view(*server).may_lead()) && plan.is_sound(index) {
            // No other replica could lead, so this one has to move.
            servers.retain(|server| *server != leader);
            if let Destination::Now(new) = destination(plan, region, &servers)
                && plan.view(new).may_lead()
            {
                servers.push(new);
                plan.place(index, Placement { servers, leader: Some(new) }, reason);
            }
        }
    }
}

/// Moves a replica whenever that puts the region into more zones or racks.
pub fn spread(plan: &mut PlanState) {
    let all_racks: HashSet<usize> = plan.servers.values().map(|planned| planned.view.rack).collect();
    if all_racks.len() == 1 {
        return;
    }
    let mut widest = HashSet::new();
    for (index, region) in plan.cluster.regions.iter().enumerate() {
        if !plan.is_sound(index) || region.cooling_down || !plan.can_send(region) {
            continue;
        }
        let crowding = |server: u64| plan.crowding(server, region.members.iter().map(|member| member.server));
        if region.members.iter().all(|member| crowding(member.server) == 0) {
            continue;
        }
        let mut racks: Vec<usize> = region.members.iter().map(|member| plan.view(member.server).rack).collect();
        racks.sort_unstable();
        if widest.contains(&racks) {
            continue;
        }
        let mut voters = region.voting_servers();
        voters.sort_by_key(|server| Reverse((crowding(*server), plan.servers[server].load.replicas as u64)));
        let wider = voters.iter().find_map(|&old| {
            let others: Vec<u64> = voters.iter().copied().filter(|server| *server != old).collect();
            let found = destination_where(plan, region, &others, |planned| planned.has_ample_room_for(region.bytes));
            let Destination::Now(new) = found else { return None };
            (plan.crowding(new, others.iter().copied()) < crowding(old)).then_some((old, new, others))
        });
        match wider {
            Some((old, new, mut servers)) => {
                servers.push(new);
                let leader = (region.leader == Some(old) && plan.view(new).may_lead()).then_some(new);
                plan.place(index, Placement { servers, leader }, Reason::Spread);
            }
            None => _ = widest.insert(racks),
        }
    }
}
