//! Merges two neighbours: bring both onto the same servers, order the merge, and wait until the map has it.

use super::relocate;
use super::step::{PATIENCE, Steady};
use crate::scene::Scene;
use crate::scheduler::Placement;
use crate::term::Term;
use rangebase_proto::cluster::order::Kind;
use rangebase_proto::{Error, Result};
use std::sync::Arc;

pub async fn merge(term: &Arc<Term>, left_id: u64, right_id: u64, servers: Vec<u64>, reason: &str) -> Result<()> {
    let goal = Placement { servers, leader: None };
    let purpose = format!("to merge regions {left_id} and {right_id}");
    for id in [left_id, right_id] {
        relocate(term, id, &goal, &purpose).await?;
    }
    let (left, right) = (Steady::wait(term, left_id).await?, Steady::wait(term, right_id).await?);
    if left.region.range().end != right.region.range().start {
        return Err(Error::precondition(format!("regions {left_id} and {right_id} are no longer neighbours")));
    }
    term.look(|scene| scene.catalog.check_may_merge(left.region.table_id))?;
    term.order(left.leader, &left.region, Kind::MergeRight(right.region)).await?;

    let outcome = |scene: &mut Scene| {
        if scene.catalog.region(right_id).is_none() {
            return Some(true);
        }
        let now = scene.steady(scene.catalog.region(left_id)?.1.region())?;
        (now.region.epoch > left.region.epoch && !now.report.merging).then_some(false)
    };
    if term.expect(2 * PATIENCE, outcome).await != Some(true) {
        return Err(Error::unavailable(format!("the merge of regions {left_id} and {right_id} did not finish")));
    }
    term.shared.events.of_region("merge", &left.table, left_id, format!("absorbed region {right_id}"), reason);
    Ok(())
}
