//! Frees what servers hold in vain: replicas that were removed or merged away, and dropped tables.

use crate::catalog::{Garbage, RECOVERY_GAP};
use crate::term::{Chore, Term, UNLIMITED};
use rangebase_proto::cluster::order::Kind;
use rangebase_proto::cluster::{HeldReplica, InspectRequest, Order};
use rangebase_proto::{Code, Region, Result};
use std::sync::Arc;

/// Starts to destroy those of the server's `replicas` that are of no more use.
pub fn collect(term: &Arc<Term>, server: u64, replicas: &[HeldReplica]) {
    let useless: Vec<(HeldReplica, Garbage)> = {
        let catalog = term.seat.catalog.read();
        replicas.iter().filter_map(|held| Some((*held, catalog.garbage(held)?))).collect()
    };
    for (held, why) in useless {
        let table = held.table_id;
        if why == Garbage::TableDropped {
            term.start(Chore::DropTable { table, server }, async move |term| drop_table(&term, server, table).await);
            continue;
        }
        let absorbers = if why == Garbage::RegionGone { outdated(term, replicas, &held) } else { Vec::new() };
        term.start(Chore::DestroyReplica(held.replica_id), async move |term| {
            destroy(&term, server, held, absorbers).await
        });
    }
}

pub async fn drop_table(term: &Term, server: u64, table_id: u64) -> Result<()> {
    term.execute(server, UNLIMITED, Order { kind: Some(Kind::DropTable(table_id)), ..Order::default() }).await
}

/// The other replicas of `gone`'s table that the map disagrees with. One of them may have yet to absorb it.
fn outdated(term: &Term, replicas: &[HeldReplica], gone: &HeldReplica) -> Vec<u64> {
    let catalog = term.seat.catalog.read();
    let others = replicas.iter().filter(|held| held.table_id == gone.table_id && held.region_id != gone.region_id);
    let differs =
        |held: &&HeldReplica| catalog.region(held.region_id).is_none_or(|(_, now)| now.region().epoch != held.epoch);
    others.filter(differs).map(|held| held.region_id).collect()
}

/// A merged-away replica's cells belong to its left neighbour, which on this server may still be applying the merge.
/// If that neighbour is being recovered from before the merge, they may be the last copy.
async fn destroy(term: &Term, server: u64, held: HeldReplica, absorbers: Vec<u64>) -> Result<()> {
    let is_being_recovered = |region: &Region| {
        let catalog = term.seat.catalog.read();
        catalog.region(region.id).is_some_and(|(_, mapped)| region.epoch >= mapped.region().epoch + RECOVERY_GAP)
    };
    for region_id in absorbers {
        match term.inspect(server, InspectRequest { region_id, ..InspectRequest::default() }).await {
            Ok(state) if state.absorbing == held.region_id => return Ok(()),
            Ok(state) if state.region.as_ref().is_some_and(is_being_recovered) => return Ok(()),
            Err(error) if error.code() != Code::WrongServer => return Err(error),
            _ => {}
        }
    }
    if term.seat.catalog.read().garbage(&held).is_none() {
        return Ok(());
    }
    let order =
        Order { region_id: held.region_id, epoch: held.epoch, kind: Some(Kind::DestroyReplica(held.replica_id)) };
    term.execute(server, UNLIMITED, order).await
}
