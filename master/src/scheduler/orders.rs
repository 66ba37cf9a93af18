//! The orders that take a region to a placement, one at a time: add a learner, promote it, hand over, remove.
//!
//! Each is chosen from the region's present state alone, so it does not matter which earlier ones got through.

use super::{Member, Placement, Progress, RegionView};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    Done,
    /// No order is safe now.
    Wait,
    /// Takes a server; the three below take a replica.
    AddLearner(u64),
    Promote(u64),
    HandOver(u64),
    Remove(u64),
}

pub fn next_order(region: &RegionView, goal: &Placement) -> Next {
    let Some(leader) = region.leader else { return Next::Wait };
    let belongs = |member: &Member| goal.servers.contains(&member.server);
    if let Some(learner) = region.members.iter().find(|member| member.learner) {
        let keep = belongs(learner) && learner.progress != Progress::Lost;
        return if keep { Next::Promote(learner.replica_id) } else { Next::Remove(learner.replica_id) };
    }
    let leaving = region.voters().filter(|member| !belongs(member));
    let leaving = leaving.max_by_key(|member| (member.progress, member.server != leader));
    if let Some(leaving) = leaving.filter(|_| region.members.len() > goal.servers.len()) {
        let others = || region.voters().filter(|member| member.server != leaving.server);
        let in_step = || others().filter(|member| member.progress == Progress::InStep);
        if in_step().count() <= others().count() / 2 {
            return Next::Wait;
        }
        if leaving.server != leader {
            return Next::Remove(leaving.replica_id);
        }
        let heir = in_step().max_by_key(|member| (Some(member.server) == goal.leader, belongs(member)));
        return heir.map_or(Next::Wait, |heir| Next::HandOver(heir.replica_id));
    }
    if let Some(&missing) = goal.servers.iter().find(|server| region.member_on(**server).is_none()) {
        return Next::AddLearner(missing);
    }
    match goal.leader.filter(|heir| *heir != leader).and_then(|heir| region.member_on(heir)) {
        Some(heir) if heir.progress <= Progress::Lagging => Next::HandOver(heir.replica_id),
        Some(_) => Next::Wait,
        None => Next::Done,
    }
}
