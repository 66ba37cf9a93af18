//! Splits a region: reserve ids for the right half, order the split, and wait until the map has both halves.

use super::step::{PATIENCE, Steady};
use crate::scene::Scene;
use crate::term::Term;
use crate::wire::command::Kind as Command;
use bytes::Bytes;
use rangebase_proto::cluster::Split;
use rangebase_proto::cluster::order::Kind;
use rangebase_proto::region::Origin;
use rangebase_proto::{Error, Region, Result, limits, text};

/// Above the members that a region can have in the middle of a move.
const MOST_REPLICAS: u64 = 16;

pub enum Cut {
    BySize,
    ByLoad,
    /// A user's choice: at this key, or near the middle if it is empty.
    At(Bytes),
}

/// A repeat with the same `request_id` gets the same ids, and so finds its own split done.
pub async fn split(term: &Term, request_id: u64, region_id: u64, cut: Cut, reason: &str) -> Result<()> {
    let new_region_id = term.propose(request_id, Command::ReserveIds(1 + MOST_REPLICAS)).await?.id;
    let parent = Steady::wait(term, region_id).await?;
    let is_done = |scene: &mut Scene| {
        scene.catalog.table(parent.region.table_id).is_some_and(|table| table.has_lost(new_region_id))
            || scene.catalog.region(new_region_id).is_some()
    };
    if term.look(is_done) {
        return Ok(());
    }
    term.look(|scene| scene.catalog.check_may_split(parent.region.table_id))?;
    let Some((key, origin)) = term.look(|scene| choose_key(scene, &parent.region, cut)) else {
        return Err(Error::unavailable(format!("region {region_id} no longer has a key to split at")));
    };
    let new_replica_ids = (new_region_id + 1..).take(parent.region.replicas.len()).collect();
    let order = Split { key, new_region_id, new_replica_ids, origin: origin.into() };
    term.order(parent.leader, &parent.region, Kind::Split(order)).await?;

    let start = |scene: &mut Scene| Some(scene.catalog.region(new_region_id)?.1.region().range().start.clone());
    let Some(start) = term.expect(PATIENCE, start).await else {
        return Err(Error::unavailable(format!("the halves of region {region_id} have not both reported")));
    };
    let detail = format!("split at '{}'; the right half is region {new_region_id}", text::excerpt(&start));
    term.shared.events.of_region("split", &parent.table, region_id, detail, reason);
    Ok(())
}

/// A prefix of the key divides the region nearly alike, unless the region starts with it.
fn shortened(key: &Bytes, region: &Region) -> Bytes {
    let prefix = key.slice(..key.len().min(limits::HBASE_BOUNDARY_BYTES));
    if prefix > region.range().start { prefix } else { key.clone() }
}

fn choose_key(scene: &Scene, region: &Region, cut: Cut) -> Option<(Bytes, Origin)> {
    let report = &scene.steady(region)?.report;
    let (key, origin) = match cut {
        Cut::BySize => (shortened(&report.size_split_key, region), Origin::Size),
        Cut::ByLoad => (shortened(&report.load_split_key, region), Origin::Load),
        Cut::At(key) if key.is_empty() => return Some((key, Origin::User)),
        Cut::At(key) => (key, Origin::User),
    };
    (region.range().contains(&key) && key != region.range().start).then_some((key, origin))
}
