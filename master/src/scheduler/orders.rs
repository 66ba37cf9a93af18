//! The orders that take a region to a placement, one at a time: add a learner, promote it, transfer the
//! leadership, remove a replica.
//!
//! Each is chosen from the region's present state alone, so it does not matter which earlier ones got through.

use super::{Placement, RegionView, ReplicaProgress, ReplicaView};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NextOrder {
    Done,
    /// No order is safe now.
    Wait,
    /// Names a server. The three below name a replica.
    AddLearner(u64),
    Promote(u64),
    TransferLeader(u64),
    Remove(u64),
}

pub fn next_order(region: &RegionView, goal: &Placement) -> NextOrder {
    let Some(leader) = region.leader else { return NextOrder::Wait };
    let belongs = |member: &ReplicaView| goal.servers.contains(&member.server);
    if let Some(learner) = region.members.iter().find(|member| member.learner) {
        let keep = belongs(learner) && learner.progress != ReplicaProgress::Lost;
        return if keep { NextOrder::Promote(learner.replica_id) } else { NextOrder::Remove(learner.replica_id) };
    }
    let leaving = region.voters().filter(|member| !belongs(member));
    let leaving = leaving.max_by_key(|member| (member.progress, member.server != leader));
    if let Some(leaving) = leaving.filter(|_| region.members.len() > goal.servers.len()) {
        let others = || region.voters().filter(|member| member.server != leaving.server);
        let caught_up = || others().filter(|member| member.progress == ReplicaProgress::CaughtUp);
        if caught_up().count() <= others().count() / 2 {
            return NextOrder::Wait;
        }
        if leaving.server != leader {
            return NextOrder::Remove(leaving.replica_id);
        }
        let transferee = caught_up().max_by_key(|member| (Some(member.server) == goal.leader, belongs(member)));
        return transferee.map_or(NextOrder::Wait, |transferee| NextOrder::TransferLeader(transferee.replica_id));
    }
    if let Some(&missing) = goal.servers.iter().find(|server| region.member_on(**server).is_none()) {
        return NextOrder::AddLearner(missing);
    }
    match goal.leader.filter(|transferee| *transferee != leader).and_then(|transferee| region.member_on(transferee)) {
        Some(transferee) if transferee.progress <= ReplicaProgress::Lagging => {
            NextOrder::TransferLeader(transferee.replica_id)
        }
        Some(_) => NextOrder::Wait,
        None => NextOrder::Done,
    }
}
