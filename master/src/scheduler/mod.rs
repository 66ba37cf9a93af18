//! Decides what should happen next: a pure function from a [`PlanInput`] to [`RegionStep`]s.
//!
//! - A step may be dropped at any point. What it leaves, a learner or one voter too many, the next plan repairs.
//! - Running steps count as done, so that no plan overshoots.
//! - A region takes one step at a time, and a server a bounded number.
//! - Repair comes first, then moves off full disks, then splits and merges, then balance.

mod balance;
mod input;
mod orders;
mod placement;
mod plan_state;
mod repair;
mod resize;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

pub use input::*;
pub use orders::{NextOrder, next_order};
pub use placement::{place_new_regions, replica_to_give_up};

use plan_state::PlanState;

#[derive(Default)]
pub struct Schedule {
    pub steps: Vec<RegionStep>,
    /// The cluster is uneven and was searched in part. So many more rounds search the rest.
    pub further_rounds: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RegionStep {
    pub region_id: u64,
    pub task: StepKind,
    pub reason: Reason,
}

#[derive(Clone, Debug, PartialEq)]
pub enum StepKind {
    Place(Placement),
    SplitBySize,
    SplitByLoad,
    /// Brings this region and its right neighbour to `goal`, then absorbs the neighbour.
    Merge {
        right_id: u64,
        goal: Placement,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    Dead(u64),
    Leaving(u64),
    Lost(u64),
    Stuck(u64),
    TooFewReplicas,
    TooManyReplicas,
    UnfinishedMove,
    Full(u64),
    Drained(u64),
    Spread,
    Oversized,
    Hot,
    Small,
    Uneven(Measure),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    Replicas,
    Bytes,
    Leaders,
    Requests,
}

pub fn plan(cluster: &PlanInput) -> Schedule {
    let mut plan = PlanState::new(cluster);
    repair::replicas(&mut plan);
    repair::full_disks(&mut plan);
    repair::leaders(&mut plan);
    resize::split_by_size(&mut plan);
    if !cluster.paused {
        repair::spread(&mut plan);
        resize::merge(&mut plan);
        resize::split_by_load(&mut plan);
        balance::run(&mut plan);
    }
    Schedule { steps: plan.steps, further_rounds: plan.further_rounds }
}
