//! Frees what servers no longer need: replicas that were removed or merged away, and dropped tables.

use crate::catalog::{GarbageKind, RECOVERY_GAP};
use crate::leader::{LeaderState, NO_TIMEOUT, ReconcileJob};
use rangebase_proto::cluster::order::Kind;
use rangebase_proto::cluster::{HeldReplica, InspectRequest, Order};
use rangebase_proto::{Code, Region, Replica, Result};
use std::sync::Arc;

/// Starts to destroy those of the server's `replicas` that are of no more use.
pub fn collect(master: &Arc<LeaderState>, server: u64, replicas: &[HeldReplica]) {
    let useless: Vec<(HeldReplica, GarbageKind)> = {
        let catalog = master.catalog();
        replicas.iter().filter_map(|held| Some((*held, catalog.garbage(held)?))).collect()
    };
    for (held, why) in useless {
        let table = held.table_id;
        if why == GarbageKind::TableDropped {
            master.start_job(ReconcileJob::DropTable { table, server }, async move |master| {
                drop_table(&master, server, table).await
            });
            continue;
        }
        let absorbers = if why == GarbageKind::RegionGone { outdated(master, replicas, &held) } else { Vec::new() };
        master.start_job(ReconcileJob::DestroyReplica(held.replica_id), |master| {
            destroy(master, server, held, absorbers)
        });
    }
}

/// Starts to destroy a replica that `region` has just lost, without waiting for its server's next heartbeat.
pub fn collect_replica(master: &Arc<LeaderState>, region: &Region, replica: &Replica) {
    let Region { id: region_id, table_id, epoch, .. } = *region;
    collect(master, replica.server_id, &[HeldReplica { region_id, replica_id: replica.id, table_id, epoch }]);
}

pub async fn drop_table(master: &LeaderState, server: u64, table_id: u64) -> Result<()> {
    master.execute(server, NO_TIMEOUT, Order { kind: Some(Kind::DropTable(table_id)), ..Order::default() }).await
}

/// The other replicas of `gone`'s table that the map disagrees with. One of them may have yet to absorb it.
fn outdated(master: &LeaderState, replicas: &[HeldReplica], gone: &HeldReplica) -> Vec<u64> {
    let catalog = master.catalog();
    let others = replicas.iter().filter(|held| held.table_id == gone.table_id && held.region_id != gone.region_id);
    let differs = |held: &&HeldReplica| catalog.epoch_of(held.region_id) != Some(held.epoch);
    others.filter(differs).map(|held| held.region_id).collect()
}

/// Destroys a replica, unless one of `absorbers` still needs it.
///
/// A merged-away replica's cells belong to its left neighbour, which on this server may still be applying the merge.
/// If that neighbour is being recovered from before the merge, they may be the last copy.
async fn destroy(master: Arc<LeaderState>, server: u64, held: HeldReplica, absorbers: Vec<u64>) -> Result<()> {
    let is_being_recovered =
        |region: &Region| master.catalog().epoch_of(region.id).is_some_and(|now| region.epoch >= now + RECOVERY_GAP);
    for region_id in absorbers {
        match master.inspect(server, InspectRequest { region_id, ..InspectRequest::default() }).await {
            Ok(state) if state.absorbing == held.region_id => return Ok(()),
            Ok(state) if state.region.as_ref().is_some_and(is_being_recovered) => return Ok(()),
            Err(error) if error.code() != Code::WrongServer => return Err(error),
            _ => {}
        }
    }
    if master.catalog().garbage(&held).is_none() {
        return Ok(());
    }
    let order =
        Order { region_id: held.region_id, epoch: held.epoch, kind: Some(Kind::DestroyReplica(held.replica_id)) };
    master.execute(server, NO_TIMEOUT, order).await
}
