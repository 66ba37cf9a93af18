//! Merges two neighbours: bring both onto the same servers, order the merge, and wait until the map has it.

use super::region::{ORDER_TIMEOUT, StableRegion};
use super::relocate;
use crate::leader::LeaderState;
use crate::scheduler::Placement;
use crate::view::ClusterView;
use rangebase_proto::cluster::order::Kind;
use rangebase_proto::{Error, Result};
use std::sync::Arc;

pub async fn merge(master: &Arc<LeaderState>, ids: [u64; 2], goal: &Placement, reason: &str) -> Result<()> {
    let [left_id, right_id] = ids;
    let purpose = format!("to merge regions {left_id} and {right_id}");
    for id in ids {
        relocate(master, id, goal, &purpose).await?;
    }
    let (left, right) = (StableRegion::wait(master, left_id).await?, StableRegion::wait(master, right_id).await?);
    if left.region.range().end != right.region.range().start {
        return Err(Error::precondition(format!("regions {left_id} and {right_id} are no longer neighbours")));
    }
    // The right region would refuse to freeze, and the left one take no schema until the merge is abandoned.
    if left.schema_version != right.schema_version {
        return Err(Error::precondition(format!(
            "a change of schema has reached only one of regions {left_id} and {right_id}"
        )));
    }
    master.view(|view| view.catalog.check_may_merge(left.region.table_id))?;
    master.order(left.leader, &left.region, Kind::MergeRight(right.region)).await?;
    tracing::info!(
        region = left_id,
        table = left.table,
        epoch = left.region.epoch,
        server = left.leader,
        right_region = right_id,
        reason,
        "ordered a merge"
    );

    let outcome = |view: &mut ClusterView| {
        if view.catalog.region(right_id).is_none() {
            return Some(true);
        }
        let now = view.stable_leader(view.catalog.region(left_id)?.1.region())?;
        (now.region.epoch > left.region.epoch && !now.report.merging).then_some(false)
    };
    if master.wait_for(2 * ORDER_TIMEOUT, outcome).await != Some(true) {
        return Err(Error::unavailable(format!("the merge of regions {left_id} and {right_id} did not finish")));
    }
    master.context.events.of_region("merge", &left.table, left_id, format!("absorbed region {right_id}"), reason);
    Ok(())
}
