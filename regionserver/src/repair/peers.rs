//! Asks the other replicas of a region whether they can stand in for this server's, and answers that question.

use super::ReplicaInfo;
use crate::driver::{Driver, DriverHandle};
use crate::node::Node;
use rangebase_proto::cluster::region_control_client::RegionControlClient;
use rangebase_proto::cluster::{InspectRequest, ReplicaState};
use rangebase_proto::net::within;
use rangebase_proto::{Error, KeyRange, Position, Result};
use std::sync::Arc;
use std::time::Duration;

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// The least speed at which a replica is expected to read its cells.
const READ_BYTES_PER_SEC: u64 = 1 << 20;

fn other_voters(node: &Node, info: &ReplicaInfo) -> Vec<u64> {
    info.region.voters().map(|voter| voter.server_id).filter(|&server| server != node.id()).collect()
}

/// The state of the region's replica on `server`, if that is sound and has applied all that ours has.
async fn sound_state(node: &Node, server: u64, info: &ReplicaInfo, read_through: bool) -> Option<ReplicaState> {
    let mut control = RegionControlClient::new(node.addresses.connect(server).ok()?);
    let rows = read_through.then(|| info.region.range().clone());
    let request = InspectRequest { region_id: info.region.id, read_through: rows, ..InspectRequest::default() };
    let timeout = CALL_TIMEOUT + Duration::from_secs(if read_through { info.bytes / READ_BYTES_PER_SEC } else { 0 });
    let state = within(timeout, control.inspect(request)).await.ok()?;
    (state.damage.is_empty() && state.applied_index >= info.applied_index).then_some(state)
}

/// Whether another voter has just read all of the replica's rows.
///
/// A server stops answering for its own replica before it asks this of another, so two never count on each other.
pub(super) async fn has_whole_copy(node: &Node, info: &ReplicaInfo) -> bool {
    for server in other_voters(node, info) {
        if sound_state(node, server, info, true).await.is_some_and(|state| state.read_through) {
            return true;
        }
    }
    false
}

/// Reads these rows of a region's table, from sound replicas only.
pub async fn read_rows_for_peer(
    node: &Arc<Node>,
    driver: &DriverHandle,
    region_id: u64,
    rows: &KeyRange,
) -> Result<()> {
    let table_id = driver.ask(move |driver| Ok(driver.replica(region_id)?.summary.state.region.table_id)).await?;
    let mut rest = Some(rows.clone());
    while let Some(rows) = rest {
        let found = node.directory.find(table_id, Position::At(&rows.start));
        let id = found.ok_or_else(|| Error::unavailable("this server lacks some of the rows"))?.region.id;
        let view = driver.ask(move |driver: &mut Driver| driver.replica(id)?.require_sound()?.view()).await?;
        rest = rows.above(view.range());
        super::read_through(node, view.clone()).await?;
        // It may have been found damaged, or been marked to be given up, during the read.
        driver.ask(move |driver| driver.replica(id)?.require_sound().map(drop)).await?;
        if node.damage.lock().giving_up == Some(table_id) || !view.is_current() {
            return Err(Error::unavailable("this server may give up its own replica"));
        }
    }
    Ok(())
}

/// Whether each of these regions has a sound majority without this server.
///
/// A server says that it is damaged before it asks, so two never count on each other.
pub(super) async fn can_do_without(node: &Node, replicas: &[ReplicaInfo]) -> bool {
    for info in replicas {
        let mut sound = 0;
        for server in other_voters(node, info) {
            sound += usize::from(sound_state(node, server, info, false).await.is_some());
        }
        if sound <= info.region.voters().count() / 2 {
            return false;
        }
    }
    true
}
