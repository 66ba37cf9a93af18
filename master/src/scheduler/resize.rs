//! Splits and merges.
//!
//! A merged region is well short of its split size, and a region split for load stays apart while it has traffic,
//! so neither undoes the other.

use super::balance::Target;
use super::plan_state::PlanState;
use super::{Placement, Reason, RegionView, StepKind};

/// A region is split for load while it takes more than this share of one server's fair load. Pieces of this size
/// can be dealt out so that no server is a fifth above the mean.
const HOT_SHARE: f64 = 0.25;

pub fn split_by_size(plan: &mut PlanState) {
    if plan.cluster.splits_off {
        return;
    }
    for (index, region) in plan.cluster.regions.iter().enumerate() {
        if region.can_split_by_size && can_resize(plan, index) {
            plan.resize(index, StepKind::SplitBySize, Reason::Oversized);
        }
    }
}

/// Splits the hot regions of overloaded servers, so that balancing has pieces to move.
pub fn split_by_load(plan: &mut PlanState) {
    let Some(target) = Target::of(plan).filter(|_| !plan.cluster.splits_off) else { return };
    for (index, region) in plan.cluster.regions.iter().enumerate() {
        if region.can_split_by_load
            && region.requests_per_sec > HOT_SHARE * target.mean.requests
            && region.leader.is_some_and(|leader| target.is_overloaded(&plan.servers[&leader].load))
            && can_resize(plan, index)
        {
            plan.resize(index, StepKind::SplitByLoad, Reason::Hot);
        }
    }
}

pub fn merge(plan: &mut PlanState) {
    if plan.cluster.merges_off {
        return;
    }
    let regions = &plan.cluster.regions;
    for (index, (left, right)) in regions.iter().zip(regions.iter().skip(1)).enumerate() {
        let is_due = !right.fixed_start && left.quiet && right.quiet && are_small(left, right);
        if !is_due || !can_resize(plan, index) || !plan.is_sound(index) || !plan.is_sound(index + 1) {
            continue;
        }
        let (smaller, larger) = if left.bytes < right.bytes { (left, right) } else { (right, left) };
        let servers = larger.voting_servers();
        let mut new_servers = servers.iter().filter(|server| smaller.member_on(**server).is_none()).peekable();
        let can_move = new_servers.peek().is_none()
            || plan.can_send(smaller)
                && new_servers.all(|&server| {
                    let planned = &plan.servers[&server];
                    planned.view.takes_replicas()
                        && planned.has_ample_room_for(smaller.bytes)
                        && plan.can_receive(server)
                });
        if can_move && smaller.members.len() == servers.len() {
            let goal = Placement { servers, leader: None };
            plan.count_as_moved(smaller, &goal);
            plan.take(index + 1);
            plan.resize(index, StepKind::Merge { right_id: right.id, goal }, Reason::Small);
        }
    }
}

fn are_small(left: &RegionView, right: &RegionView) -> bool {
    let (sum, limit) = (left.bytes + right.bytes, left.split_bytes);
    sum <= limit / 2 || left.bytes.min(right.bytes) <= limit / 20 && sum <= limit / 5 * 4
}

fn can_resize(plan: &PlanState, index: usize) -> bool {
    let region = &plan.cluster.regions[index];
    plan.is_free(index) && region.leader.is_some_and(|leader| plan.has_room_for_quick_step(leader))
}
