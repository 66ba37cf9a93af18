//! Takes a region to a placement, by the orders that [`next_order`] chooses, each awaited in the reports.

use super::garbage;
use super::region::{ORDER_TIMEOUT, StableRegion};
use crate::leader::LeaderState;
use crate::observed::RATE_WARMUP_PERIOD;
use crate::scheduler::{NextOrder, Placement, RegionView, ReplicaProgress, ServerHealth, next_order};
use crate::view::ClusterView;
use crate::wire::command::Kind as Command;
use rangebase_proto::cluster::order::Kind;
use rangebase_proto::{Error, Replica, Result};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::time::sleep;

const RETRY_BACKOFF: std::ops::Range<Duration> = Duration::from_millis(20)..Duration::from_secs(1);

pub async fn relocate(master: &Arc<LeaderState>, region_id: u64, goal: &Placement, reason: &str) -> Result<()> {
    let before = StableRegion::wait(master, region_id).await?;
    let mut progressed_at = Instant::now();
    loop {
        let now = StableRegion::wait(master, region_id).await?;
        let next = next_order(&now.view, goal);
        if next == NextOrder::Done {
            record_event(master, &before, &now, reason);
            return Ok(());
        }
        master.view(|view| check_goal(view, &now.view, goal))?;
        match send_order(master, &now, next).await {
            Ok(()) => {
                log_order(&now, next, reason);
                progressed_at = Instant::now();
            }
            // A learner takes as long as its region is large; `check_goal` tells when it is stuck.
            Err(error) if progressed_at.elapsed() > ORDER_TIMEOUT && !matches!(next, NextOrder::Promote(_)) => {
                return Err(error);
            }
            Err(_) => sleep((progressed_at.elapsed() / 4).clamp(RETRY_BACKOFF.start, RETRY_BACKOFF.end)).await,
        }
    }
}

/// Fails if the goal has gone bad since it was chosen, so that the next plan can choose another.
fn check_goal(view: &ClusterView, region: &RegionView, goal: &Placement) -> Result<()> {
    for &server in &goal.servers {
        let (target, member) = (view.server_view(server), region.member_on(server));
        let (receives, is_to_lead) = (member.is_none_or(|member| member.learner), goal.leader == Some(server));
        let trouble = if (receives || is_to_lead) && target.health != ServerHealth::Live {
            "is not live"
        } else if receives && !target.takes_replicas() {
            "takes no replicas: it is leaving, or its disk is full"
        } else if receives && member.is_some_and(|member| member.progress == ReplicaProgress::Stuck) {
            "does not catch up"
        } else if is_to_lead && !target.may_lead() {
            "may not lead: it is drained, stopping or unwell"
        } else {
            continue;
        };
        return Err(Error::precondition(format!("{} {trouble}", view.catalog.server_name(server))));
    }
    Ok(())
}

async fn send_order(master: &Arc<LeaderState>, now: &StableRegion, next: NextOrder) -> Result<()> {
    let StableRegion { region, leader, .. } = now;
    let kind = match next {
        NextOrder::Done | NextOrder::Wait => {
            return Err(Error::unavailable(format!("too few replicas of region {} are in step", region.id)));
        }
        // The id must be newer than the map's record of this epoch: see `MappedRegion::last_id`.
        NextOrder::AddLearner(server_id) => Kind::AddLearner(Replica {
            id: master.propose(0, Command::ReserveIds(1)).await?.id,
            server_id,
            learner: true,
        }),
        NextOrder::Promote(replica) => Kind::PromoteReplica(replica),
        NextOrder::Remove(replica) => Kind::RemoveReplica(replica),
        NextOrder::TransferLeader(replica) => {
            master.order(*leader, region, Kind::TransferLeader(replica)).await?;
            let succeeded =
                |view: &mut ClusterView| view.leader_of(region.id).map(|now| now.server).filter(|now| now != leader);
            let transferee = region.replicas.iter().find(|member| member.id == replica).map(|member| member.server_id);
            let has_moved = master.wait_for(ORDER_TIMEOUT / 2, succeeded).await == transferee;
            let message = format!("region {} did not take the leader that it was given", region.id);
            return if has_moved { Ok(()) } else { Err(Error::unavailable(message)) };
        }
    };
    master.order(*leader, region, kind).await?;
    now.wait_for_next_epoch(master).await?;
    if let Some(removed) = region.replicas.iter().find(|replica| next == NextOrder::Remove(replica.id)) {
        garbage::collect_replica(master, region, removed);
    }
    Ok(())
}

/// Logs an order that has taken effect. The epoch is the one before it.
fn log_order(StableRegion { region, table, .. }: &StableRegion, order: NextOrder, reason: &str) {
    let server_of = |id| region.replicas.iter().find(|replica| replica.id == id).map(|replica| replica.server_id);
    let (what, server) = match order {
        NextOrder::AddLearner(server) => ("added a learner", Some(server)),
        NextOrder::Promote(replica) => ("promoted a learner", server_of(replica)),
        NextOrder::TransferLeader(replica) => ("transferred the leadership", server_of(replica)),
        NextOrder::Remove(replica) => ("removed a replica", server_of(replica)),
        NextOrder::Done | NextOrder::Wait => return,
    };
    tracing::info!(region = region.id, table, epoch = region.epoch, server, reason, "{what}");
}

fn record_event(master: &LeaderState, before: &StableRegion, after: &StableRegion, reason: &str) {
    let id = after.region.id;
    let event = master.view(|view| {
        view.observed.cool_down(id, view.now + RATE_WARMUP_PERIOD);
        let name = |server| view.catalog.server_name(server);
        let only_in = |this: &StableRegion, that: &StableRegion| {
            let servers = this.view.voters().map(|member| member.server);
            let extra = servers.filter(|server| that.view.voters().all(|member| member.server != *server));
            extra.map(name).collect::<Vec<_>>().join(", ")
        };
        Some(match (only_in(before, after).as_str(), only_in(after, before).as_str()) {
            ("", "") if before.leader == after.leader => return None,
            ("", "") => ("leader", format!("leadership went from {} to {}", name(before.leader), name(after.leader))),
            ("", added) => ("replica", format!("a replica was added on {added}")),
            (removed, "") => ("replica", format!("the replica on {removed} was removed")),
            (removed, added) => ("move", format!("a replica moved from {removed} to {added}")),
        })
    });
    if let Some((kind, detail)) = event {
        master.context.events.of_region(kind, &after.table, id, detail, reason);
    }
}
