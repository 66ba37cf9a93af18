//! What all steps share: the claim on their regions, the wait for a region to be steady, and their reasons in words.

use super::{Cut, merge, relocate, split};
use crate::scene::Scene;
use crate::scheduler::{Measure, Placement, Reason, RegionView, Step, Task};
use crate::term::Term;
use rangebase_proto::{Error, Region, Result};
use std::sync::Arc;
use std::time::Duration;

pub const ASKED: &str = "an operator asked for it";
/// How long a step waits for an order to show in the reports, or for a region to have a leader.
pub const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// The sole right to give orders to some regions, until it is dropped.
pub struct Claim {
    term: Arc<Term>,
    regions: Vec<u64>,
}

impl Claim {
    /// Waits for the running steps of these regions to end.
    pub async fn wait(term: &Arc<Term>, regions: &[u64]) -> Self {
        term.until(|scene| Self::take(term, scene, regions)).await
    }

    fn take(term: &Arc<Term>, scene: &mut Scene, regions: &[u64]) -> Option<Self> {
        if regions.iter().any(|id| scene.observed.claims().contains_key(id)) {
            return None;
        }
        regions.iter().for_each(|id| scene.observed.claim(*id, None));
        Some(Self { term: term.clone(), regions: regions.to_vec() })
    }

    /// Tells the scheduler where the regions are going.
    pub fn aim(&self, goal: &Placement) {
        self.term.look(|scene| self.regions.iter().for_each(|id| scene.observed.claim(*id, Some(goal.clone()))));
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.term.look(|scene| self.regions.iter().for_each(|id| scene.observed.release(*id)));
        self.term.announce();
    }
}

pub fn start(term: &Arc<Term>, Step { region_id, task, reason }: Step) {
    let (regions, goal) = match &task {
        Task::Place(goal) => (vec![region_id], Some(goal.clone())),
        Task::Merge { right_id, servers } => {
            (vec![region_id, *right_id], Some(Placement { servers: servers.clone(), leader: None }))
        }
        Task::SplitBySize | Task::SplitByLoad => (vec![region_id], None),
    };
    let (claim, reason) = term.look(|scene| (Claim::take(term, scene, &regions), explain(scene, reason)));
    let Some(claim) = claim else { return };
    goal.iter().for_each(|goal| claim.aim(goal));
    term.spawn(async move {
        let term = &claim.term;
        let result = match task {
            Task::Place(goal) => relocate(term, region_id, &goal, &reason).await,
            Task::SplitBySize => split(term, 0, region_id, Cut::BySize, &reason).await,
            Task::SplitByLoad => split(term, 0, region_id, Cut::ByLoad, &reason).await,
            Task::Merge { right_id, servers } => merge(term, region_id, right_id, servers, &reason).await,
        };
        term.look(|scene| match result {
            Ok(()) => _ = scene.observed.failures.remove(&region_id),
            Err(error) => {
                metrics::counter!("rangebase_master_failed_steps_total").increment(1);
                scene.observed.block(region_id, scene.now + PAUSE_AFTER_FAILURE);
                if scene.observed.failures.insert(region_id, error.message.clone()).as_ref() != Some(&error.message) {
                    tracing::info!(region = region_id, reason, %error, "a step was given up; the next plan makes up for it");
                }
            }
        });
    });
}

/// A region that has a leader, whose report the map agrees with, and that is in no merge.
pub struct Steady {
    pub region: Region,
    pub view: RegionView,
    pub leader: u64,
    pub table: String,
}

impl Steady {
    pub async fn wait(term: &Term, region_id: u64) -> Result<Self> {
        let found = term.expect(PATIENCE, |scene| Self::of(scene, region_id).transpose()).await;
        found.unwrap_or_else(|| Err(Error::unavailable(format!("region {region_id} has no leader, or is in a merge"))))
    }

    fn of(scene: &Scene, region_id: u64) -> Result<Option<Self>> {
        let missing = || Error::precondition(format!("there is no region {region_id}: `regions` lists them"));
        let (table, mapped) = scene.catalog.region(region_id).ok_or_else(missing)?;
        let sighting = scene.steady(mapped.region()).filter(|sighting| !sighting.report.merging && !table.creating);
        Ok(sighting.map(|sighting| Self {
            region: mapped.region().clone(),
            view: scene.view_of(table, mapped),
            leader: sighting.server,
            table: table.schema.name.clone(),
        }))
    }

    /// Waits until the map has the region at a later epoch, or no longer has it.
    pub async fn outlived(&self, term: &Term) -> Result<()> {
        let Region { id, epoch, .. } = self.region;
        let moved_on = |scene: &mut Scene| scene.catalog.region(id).is_none_or(|(_, now)| now.region().epoch > epoch);
        let seen = term.expect(PATIENCE, |scene| moved_on(scene).then_some(())).await;
        seen.ok_or_else(|| Error::unavailable(format!("region {id} has not reported its change")))
    }
}

fn explain(scene: &Scene, reason: Reason) -> String {
    let name = |server| scene.catalog.server_name(server);
    match reason {
        Reason::Dead(server) if scene.catalog.server(server).is_some_and(|record| record.is_gone()) => {
            format!("{} is gone", name(server))
        }
        Reason::Dead(server) => format!("{} is dead", name(server)),
        Reason::Leaving(server) if scene.is_damaged(server) => format!("{} has damaged data", name(server)),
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
