//! Has the catalog forget the regions that are gone, once no server has a replica of them or can come to have one.
//!
//! A server comes to have one by applying a split that it had missed, or by a snapshot from a server that is as far
//! behind. So every server is first seen to be rid of all that is outdated in the regions' tables, which leaves no
//! such source, and after a pause is seen so again.

use crate::leader::LeaderState;
use crate::view::ClusterView;
use crate::wire::command::Kind;
use crate::wire::{ForgetRegions, GoneRegions};
use rangebase_proto::cluster::HeldReplica;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use tokio::time::sleep;

const REGIONS_PER_COMMAND: usize = 100_000;
/// The pause before each of the two checks is so many times `merge_after`, and at least this long. Until then, a
/// repeat of an operator's merge finds it done.
const DELAY_FACTOR: u32 = 5;
const MIN_DELAY: Duration = Duration::from_secs(5);
/// In a busy cluster some replica is always behind for a moment, so each server gets several chances.
const POLLS_PER_SERVER: usize = 10;
const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub async fn run(master: &LeaderState) {
    let pause = master.context.config.tuning.merge_after.saturating_mul(DELAY_FACTOR).max(MIN_DELAY);
    loop {
        let tables = master.catalog().forgettable_regions(REGIONS_PER_COMMAND);
        sleep(pause).await;
        if tables.is_empty() {
            continue;
        }
        let Some(first) = cleared_servers(master, &tables).await else { continue };
        sleep(pause).await;
        let Some(second) = cleared_servers(master, &tables).await else { continue };
        let cleared_servers = first.intersection(&second).copied().collect();
        if let Err(error) = master.propose(0, Kind::ForgetRegions(ForgetRegions { tables, cleared_servers })).await {
            tracing::debug!(%error, "gone regions were not forgotten");
        }
    }
}

/// The present servers, if each has shown in a heartbeat from now on that it has no outdated replica of these tables.
async fn cleared_servers(master: &LeaderState, tables: &[GoneRegions]) -> Option<BTreeSet<u64>> {
    let (tables, started): (BTreeSet<u64>, _) = (tables.iter().map(|gone| gone.table_id).collect(), Instant::now());
    let present: BTreeSet<u64> = master.catalog().present_servers().map(|server| server.id).collect();
    let is_clear = |view: &ClusterView, server| {
        let heartbeat = view.heartbeat(server).filter(|heartbeat| heartbeat.at > started && view.is_serving(server));
        let is_outdated = |held: &HeldReplica| {
            tables.contains(&held.table_id) && view.catalog.epoch_of(held.region_id).is_none_or(|now| held.epoch < now)
        };
        heartbeat.is_some_and(|heartbeat| !heartbeat.replicas.all().any(is_outdated))
    };
    let mut left = present.clone();
    for _ in 0..POLLS_PER_SERVER {
        sleep(POLL_INTERVAL).await;
        left.retain(|server| !master.view(|view| is_clear(view, *server)));
        if left.is_empty() {
            return Some(present);
        }
    }
    None
}
