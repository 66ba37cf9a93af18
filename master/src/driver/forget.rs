//! Has the catalog forget the regions that are gone, once no server has a replica of them or can come to have one.
//!
//! A server comes to have one by applying a split that it had missed, or by a snapshot from a server that is as far
//! behind. So every server is first seen to be rid of all that is outdated in the regions' tables, which leaves no
//! such source, and after a pause is seen so again.

use crate::catalog::Catalog;
use crate::scene::Scene;
use crate::term::Term;
use crate::wire::command::Kind;
use crate::wire::{ForgetRegions, GoneRegions};
use rangebase_proto::cluster::HeldReplica;
use rangebase_proto::level;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use tokio::time::sleep;

const REGIONS_PER_COMMAND: usize = 100_000;
/// The pause before each of the two surveys is so many times `merge_after`, and at least this long. Until then, a
/// repeat of an operator's merge finds it done.
const PAUSE_FACTOR: u32 = 5;
const LEAST_PAUSE: Duration = Duration::from_secs(5);
/// In a busy cluster some replica is always behind for a moment, so each server gets several looks.
const LOOKS_PER_SERVER: usize = 10;
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

pub async fn run(term: &Term) {
    let pause = term.shared.config.tuning.merge_after.saturating_mul(PAUSE_FACTOR).max(LEAST_PAUSE);
    loop {
        let tables = {
            let catalog = term.seat.catalog.read();
            let is_allowed = catalog.level() >= level::INCREMENTAL_MASTER;
            if is_allowed { catalog.forgettable_regions(REGIONS_PER_COMMAND) } else { Vec::new() }
        };
        sleep(pause).await;
        if tables.is_empty() {
            continue;
        }
        let Some(first) = cleared_servers(term, &tables).await else { continue };
        sleep(pause).await;
        let Some(second) = cleared_servers(term, &tables).await else { continue };
        let cleared_servers = first.intersection(&second).copied().collect();
        if let Err(error) = term.propose(0, Kind::ForgetRegions(ForgetRegions { tables, cleared_servers })).await {
            tracing::debug!(%error, "gone regions were not forgotten");
        }
    }
}

/// The present servers, if each has shown in a heartbeat from now on that it has no outdated replica of these tables.
async fn cleared_servers(term: &Term, tables: &[GoneRegions]) -> Option<BTreeSet<u64>> {
    let (tables, started): (BTreeSet<u64>, _) = (tables.iter().map(|gone| gone.table_id).collect(), Instant::now());
    let present: BTreeSet<u64> = term.seat.catalog.read().present_servers().map(|server| server.id).collect();
    let is_clear = |scene: &Scene, server| {
        let pulse = scene.pulse(server).filter(|pulse| pulse.at > started && scene.is_serving(server));
        pulse.is_some_and(|pulse| {
            pulse.replicas().all(|held| !tables.contains(&held.table_id) || is_current(scene.catalog, held))
        })
    };
    let mut left = present.clone();
    for _ in 0..LOOKS_PER_SERVER {
        sleep(LOOK_INTERVAL).await;
        left.retain(|server| !term.look(|scene| is_clear(scene, *server)));
        if left.is_empty() {
            return Some(present);
        }
    }
    None
}

fn is_current(catalog: &Catalog, held: &HeldReplica) -> bool {
    catalog.region(held.region_id).is_some_and(|(_, mapped)| held.epoch >= mapped.region().epoch)
}
