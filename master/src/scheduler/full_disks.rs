//! Moves replicas off full disks, since a region refuses writes while any of its voters is on one.

use super::placement::{Destination, destination, transferee};
use super::plan_state::PlanState;
use super::{Placement, Reason, RegionView, ServerHealth};
use std::cmp::Reverse;

pub fn run(plan: &mut PlanState) {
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
