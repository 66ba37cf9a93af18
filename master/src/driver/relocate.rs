//! Takes a region to a placement, by the orders that [`next_order`] chooses, each awaited in the reports.

use super::garbage;
use super::step::{PATIENCE, Steady};
use crate::observed::SETTLING;
use crate::scene::Scene;
use crate::scheduler::{Health, Next, Placement, Progress, RegionView, next_order};
use crate::term::Term;
use crate::wire::command::Kind as Command;
use rangebase_proto::cluster::HeldReplica;
use rangebase_proto::cluster::order::Kind;
use rangebase_proto::{Error, Replica, Result};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::time::sleep;

const RETRY_PAUSES: std::ops::Range<Duration> = Duration::from_millis(20)..Duration::from_secs(1);

pub async fn relocate(term: &Arc<Term>, region_id: u64, goal: &Placement, reason: &str) -> Result<()> {
    let before = Steady::wait(term, region_id).await?;
    let mut progressed_at = Instant::now();
    loop {
        let now = Steady::wait(term, region_id).await?;
        let next = next_order(&now.view, goal);
        if next == Next::Done {
            report(term, &before, &now, reason);
            return Ok(());
        }
        term.look(|scene| check_goal(scene, &now.view, goal))?;
        match carry_out(term, &now, next).await {
            Ok(()) => progressed_at = Instant::now(),
            // A learner takes as long as its region is large; `check_goal` tells when it is stuck.
            Err(error) if progressed_at.elapsed() > PATIENCE && !matches!(next, Next::Promote(_)) => return Err(error),
            Err(_) => sleep((progressed_at.elapsed() / 4).clamp(RETRY_PAUSES.start, RETRY_PAUSES.end)).await,
        }
    }
}

/// Fails if the goal has gone bad since it was chosen, so that the next plan can choose another.
fn check_goal(scene: &Scene, region: &RegionView, goal: &Placement) -> Result<()> {
    for &server in &goal.servers {
        let (view, member) = (scene.server_view(server), region.member_on(server));
        let (receives, is_heir) = (member.is_none_or(|member| member.learner), goal.leader == Some(server));
        let trouble = if (receives || is_heir) && view.health != Health::Live {
            "is not live"
        } else if receives && !view.takes_replicas() {
            "takes no replicas: it is leaving, or its disk is full"
        } else if receives && member.is_some_and(|member| member.progress == Progress::Stuck) {
            "does not catch up"
        } else if is_heir && !view.may_lead() {
            "may not lead: it is drained, stopping or unwell"
        } else {
            continue;
        };
        return Err(Error::precondition(format!("{} {trouble}", scene.catalog.server_name(server))));
    }
    Ok(())
}

async fn carry_out(term: &Arc<Term>, now: &Steady, next: Next) -> Result<()> {
    let Steady { region, leader, .. } = now;
    let kind = match next {
        Next::Done | Next::Wait => {
            return Err(Error::unavailable(format!("too few replicas of region {} are in step", region.id)));
        }
        // The id must be newer than the map's record of this epoch: see `MappedRegion::last_id`.
        Next::AddLearner(server_id) => Kind::AddLearner(Replica {
            id: term.propose(0, Command::ReserveIds(1)).await?.id,
            server_id,
            learner: true,
        }),
        Next::Promote(replica) => Kind::PromoteReplica(replica),
        Next::Remove(replica) => Kind::RemoveReplica(replica),
        Next::HandOver(replica) => {
            term.order(*leader, region, Kind::TransferLeader(replica)).await?;
            let succeeded =
                |scene: &mut Scene| scene.sighting(region.id).map(|now| now.server).filter(|now| now != leader);
            let heir = region.replicas.iter().find(|member| member.id == replica).map(|member| member.server_id);
            return match term.expect(PATIENCE / 2, succeeded).await == heir {
                true => Ok(()),
                false => {
                    Err(Error::unavailable(format!("region {} did not take the leader that it was given", region.id)))
                }
            };
        }
    };
    term.order(*leader, region, kind).await?;
    now.outlived(term).await?;
    if let Some(removed) = region.replicas.iter().find(|replica| next == Next::Remove(replica.id)) {
        let held = HeldReplica {
            region_id: region.id,
            replica_id: removed.id,
            table_id: region.table_id,
            epoch: region.epoch,
        };
        garbage::collect(term, removed.server_id, &[held]);
    }
    Ok(())
}

fn report(term: &Term, before: &Steady, after: &Steady, reason: &str) {
    let id = after.region.id;
    let event = term.look(|scene| {
        scene.observed.rest(id, scene.now + SETTLING);
        let name = |server| scene.catalog.server_name(server);
        let only_in = |this: &Steady, that: &Steady| {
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
        term.shared.events.of_region(kind, &after.table, id, detail, reason);
    }
}
