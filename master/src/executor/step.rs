//! Runs one step of the scheduler's plan as a task, and puts its reason into words.

use super::{RegionLock, SplitPoint, merge, relocate, split};
use crate::leader::LeaderState;
use crate::scheduler::{Measure, Reason, RegionStep, StepKind};
use crate::view::ClusterView;
use std::sync::Arc;
use std::time::Duration;

const FAILURE_BACKOFF: Duration = Duration::from_secs(1);

/// Does nothing if another step has locked one of the regions.
pub fn start(master: &Arc<LeaderState>, RegionStep { region_id, task, reason }: RegionStep) {
    let (regions, goal) = match &task {
        StepKind::Place(goal) => (vec![region_id], Some(goal.clone())),
        StepKind::Merge { right_id, goal } => (vec![region_id, *right_id], Some(goal.clone())),
        StepKind::SplitBySize | StepKind::SplitByLoad => (vec![region_id], None),
    };
    let (lock, reason) = master.view(|view| (RegionLock::take(master, view, &regions), explain(view, reason)));
    let Some(lock) = lock else { return };
    goal.iter().for_each(|goal| lock.set_goal(goal));
    master.spawn(async move {
        let master = &lock.master;
        let result = match task {
            StepKind::Place(goal) => relocate(master, region_id, &goal, &reason).await,
            StepKind::SplitBySize => split(master, 0, region_id, SplitPoint::BySize, &reason).await,
            StepKind::SplitByLoad => split(master, 0, region_id, SplitPoint::ByLoad, &reason).await,
            // A user may have adopted the boundary while the plan was being made.
            StepKind::Merge { right_id, .. } if starts_at_users_boundary(master, right_id) => Ok(()),
            StepKind::Merge { right_id, goal } => merge(master, [region_id, right_id], &goal, &reason).await,
        };
        master.view(|view| match result {
            Ok(()) => _ = view.observed.failures.remove(&region_id),
            Err(error) => {
                metrics::counter!("rangebase_master_failed_steps_total").increment(1);
                view.observed.back_off(region_id, view.now + FAILURE_BACKOFF);
                if view.observed.failures.insert(region_id, error.message.clone()).as_ref() != Some(&error.message) {
                    let table = view.catalog.region(region_id).map(|(table, _)| &table.schema.name);
                    let message = "a step was given up; the next plan makes up for it";
                    tracing::info!(region = region_id, table, reason, %error, "{message}");
                }
            }
        });
    });
}

fn starts_at_users_boundary(master: &LeaderState, region_id: u64) -> bool {
    master.catalog().region(region_id).is_some_and(|(_, mapped)| mapped.starts_at_users_boundary())
}

fn explain(view: &ClusterView, reason: Reason) -> String {
    let name = |server| view.catalog.server_name(server);
    match reason {
        Reason::Dead(server) if view.catalog.server(server).is_some_and(|record| record.is_gone()) => {
            format!("{} is gone", name(server))
        }
        Reason::Dead(server) => format!("{} is dead", name(server)),
        Reason::Leaving(server) if view.is_damaged(server) => format!("{} has damaged data", name(server)),
        Reason::Leaving(server) => format!("{} is being decommissioned", name(server)),
        Reason::Lost(server) => format!("{} has lost its replica", name(server)),
        Reason::Stuck(server) => format!("the replica on {} does not catch up", name(server)),
        Reason::Full(server) => format!("the disk of {} is full", name(server)),
        Reason::Drained(server) => format!("{} is drained", name(server)),
        Reason::TooFewReplicas => "it had fewer replicas than its table wants".to_owned(),
        Reason::TooManyReplicas => "it had more replicas than its table wants".to_owned(),
        Reason::UnfinishedMove => "an earlier move was cut short".to_owned(),
        Reason::Spread => "to spread it over more zones or racks".to_owned(),
        Reason::Oversized => "it grew past its split size".to_owned(),
        Reason::Hot => "it takes a large share of an overloaded server's requests".to_owned(),
        Reason::Small => "both were small and quiet".to_owned(),
        Reason::Uneven(Measure::Replicas) => "to even out replicas".to_owned(),
        Reason::Uneven(Measure::Bytes) => "to even out bytes".to_owned(),
        Reason::Uneven(Measure::Leaders) => "to even out leaders".to_owned(),
        Reason::Uneven(Measure::Requests) => "to even out requests".to_owned(),
    }
}
