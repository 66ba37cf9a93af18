//! Decides what should happen next: a pure function from a [`Cluster`] to [`Step`]s.
//!
//! - A step may be dropped at any point. What it leaves, a learner or one voter too many, the next plan repairs.
//! - Running steps count as done, so that no plan overshoots.
//! - A region takes one step at a time, and a server a bounded number.
//! - Repair comes first, then the relief of full disks, then splits and merges, then balance.

mod balance;
mod board;
mod orders;
mod placement;
mod relief;
mod repair;
mod resize;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
mod view;

pub use orders::{Next, next_order};
pub use placement::{place_new_regions, replica_to_give_up};
pub use view::*;

use board::Board;

#[derive(Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// The cluster is uneven and was searched in part. So many more rounds search the rest.
    pub further_rounds: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub region_id: u64,
    pub task: Task,
    pub reason: Reason,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Task {
    Place(Placement),
    SplitBySize,
    SplitByLoad,
    /// Brings this region and its right neighbour onto `servers`, then absorbs the neighbour.
    Merge {
        right_id: u64,
        servers: Vec<u64>,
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

pub fn plan(cluster: &Cluster) -> Plan {
    let mut board = Board::new(cluster);
    repair::replicas(&mut board);
    relief::run(&mut board);
    repair::leaders(&mut board);
    resize::split_by_size(&mut board);
    if !cluster.paused {
        repair::spread(&mut board);
        resize::merge(&mut board);
        resize::split_by_load(&mut board);
        balance::run(&mut board);
    }
    Plan { steps: board.steps, further_rounds: board.further_rounds }
}
