//! Splits a region: reserve ids for the right half, order the split, and wait until the map has both halves.

use super::region::{ORDER_TIMEOUT, StableRegion};
use crate::leader::LeaderState;
use crate::view::ClusterView;
use crate::wire::command::Kind as Command;
use bytes::Bytes;
use rangebase_proto::cluster::Split;
use rangebase_proto::cluster::order::Kind;
use rangebase_proto::region::Origin;
use rangebase_proto::{Error, Region, Result, limits, text};

/// Above the members that a region can have in the middle of a move.
const MAX_REPLICAS: u64 = 16;

pub enum SplitPoint {
    BySize,
    ByLoad,
    /// A user's choice: at this key, or near the middle if it is empty.
    At(Bytes),
}

/// A repeat with the same `request_id` gets the same ids, and so finds its own split done.
pub async fn split(master: &LeaderState, request_id: u64, id: u64, point: SplitPoint, reason: &str) -> Result<()> {
    let new_region_id = master.propose(request_id, Command::ReserveIds(1 + MAX_REPLICAS)).await?.id;
    let parent = StableRegion::wait(master, id).await?;
    let is_done = |view: &mut ClusterView| {
        view.catalog.table(parent.region.table_id).is_some_and(|table| table.has_gone_region(new_region_id))
            || view.catalog.region(new_region_id).is_some()
    };
    if master.view(is_done) {
        return Ok(());
    }
    master.view(|view| view.catalog.check_may_split(parent.region.table_id))?;
    let Some((key, origin)) = master.view(|view| choose_key(view, &parent.region, point)) else {
        return Err(Error::unavailable(format!("region {id} no longer has a key to split at")));
    };
    let new_replica_ids = (new_region_id + 1..).take(parent.region.replicas.len()).collect();
    let order = Split { key, new_region_id, new_replica_ids, origin: origin.into() };
    master.order(parent.leader, &parent.region, Kind::Split(order)).await?;
    tracing::info!(
        region = id,
        table = parent.table,
        epoch = parent.region.epoch,
        server = parent.leader,
        new_region = new_region_id,
        reason,
        "ordered a split"
    );

    let start = |view: &mut ClusterView| Some(view.catalog.region(new_region_id)?.1.region().range().start.clone());
    let Some(start) = master.wait_for(ORDER_TIMEOUT, start).await else {
        return Err(Error::unavailable(format!("the halves of region {id} have not both reported")));
    };
    let detail = format!("split at '{}'; the right half is region {new_region_id}", text::excerpt(&start));
    master.context.events.of_region("split", &parent.table, id, detail, reason);
    Ok(())
}

/// Shortens a split key to HBase's limit, unless the prefix would not lie above the region's start.
fn shortened(key: &Bytes, region: &Region) -> Bytes {
    let prefix = key.slice(..key.len().min(limits::HBASE_BOUNDARY_BYTES));
    if prefix > region.range().start { prefix } else { key.clone() }
}

fn choose_key(view: &ClusterView, region: &Region, point: SplitPoint) -> Option<(Bytes, Origin)> {
    let report = &view.stable_leader(region)?.report;
    let (key, origin) = match point {
        SplitPoint::BySize => (shortened(&report.size_split_key, region), Origin::Size),
        SplitPoint::ByLoad => (shortened(&report.load_split_key, region), Origin::Load),
        SplitPoint::At(key) if key.is_empty() => return Some((key, Origin::User)),
        SplitPoint::At(key) => (key, Origin::User),
    };
    (region.range().contains(&key) && key != region.range().start).then_some((key, origin))
}
