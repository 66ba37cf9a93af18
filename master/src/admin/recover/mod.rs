//! Rebuilds regions that have lost their majority. It runs only when asked, and first says what may be lost.
//!
//! The surviving replicas are the evidence, not the map: a region may have split or changed its members just before
//! the loss. Each region goes on from its most advanced survivor, at an epoch above any that it can have had.

mod salvage;

use crate::catalog::{GarbageKind, RECOVERY_GAP, first_disjoint};
use crate::events::BY_OPERATOR;
use crate::executor;
use crate::leader::LeaderState;
use crate::observed::RegionFlag;
use crate::view::ClusterView;
use futures::{StreamExt, stream};
use rangebase_proto::cluster::order::Kind;
use rangebase_proto::cluster::{HeldReplica, InspectRequest, ReplicaState};
use rangebase_proto::{Code, Empty, Error, Recover, Region, Result};
use rangebase_system::wall_clock_ms;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

const INSPECTIONS_AT_ONCE: usize = 32;
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(60);

struct Survivor {
    server: u64,
    region: Region,
    state: ReplicaState,
}

pub async fn recover(master: &Arc<LeaderState>, request: Recover) -> Result<Vec<String>> {
    let mut troubled = master.once_informed(|view| troubled(view, request.region_id)).await?;
    let (salvaged, mut notes): (Vec<u64>, Vec<String>) = salvage::salvage(master, request).await?.into_iter().unzip();
    troubled.retain(|region| !salvaged.contains(&region.id));
    for regions in troubled.chunk_by(|left, right| left.table_id == right.table_id) {
        notes.extend(recover_table(master, regions, request).await?);
    }
    Ok(notes)
}

/// The mapped regions without a leader that the map agrees with, table by table.
fn troubled(view: &ClusterView, only: u64) -> Result<Vec<Region>> {
    if only != 0 && view.catalog.region(only).is_none() {
        return Err(Error::invalid(format!("there is no region {only}: `regions` lists them")));
    }
    let ids = view.observed.stats.flagged(RegionFlag::Unstable).filter(|id| only == 0 || *id == only);
    let mut regions: Vec<Region> = view.regions(ids).cloned().collect();
    regions.sort_by_cached_key(|region| (region.table_id, region.range().start.clone()));
    Ok(regions)
}

async fn recover_table(master: &Arc<LeaderState>, troubled: &[Region], request: Recover) -> Result<Vec<String>> {
    let groups = survivors(master, troubled).await?;
    let epochs =
        troubled.iter().chain(groups.iter().flatten().map(|survivor| &survivor.region)).map(|region| region.epoch);
    let epoch = epochs.max().unwrap_or(0) + RECOVERY_GAP;
    let groups = master.view(|view| usable(view, groups));
    let (mut changed, mut notes) = (Vec::new(), Vec::new());

    for group in groups.iter().filter(|group| !has_majority(group)) {
        let best = &group[0];
        let note = master.view(|view| what_may_be_lost(view, group, request.confirmed));
        if request.confirmed {
            let alone = Region { epoch, ..best.region.clone() };
            master.order(best.server, &alone, Kind::ForceSoleMember(Empty {})).await?;
            record(master, &best.region, Some(best.server), &note);
            changed.push(best.region.id);
        }
        notes.push(note);
    }
    let has_survivor = |region: &Region| groups.iter().any(|group| group[0].region.range().overlaps(region.range()));
    for region in troubled.iter().filter(|region| !has_survivor(region)) {
        let name = master.view(|view| view.region_name(region));
        let outcome = match (request.region_id == region.id, request.confirmed) {
            (false, _) => "has no usable replica and is left alone; recovering it by its id starts it again, empty",
            (true, false) => "has no usable replica, and would start again empty: all its rows are lost",
            (true, true) => "had no usable replica, and starts again empty: all its rows are lost",
        };
        let note = format!("{name} {outcome}");
        if request.region_id == region.id && request.confirmed {
            executor::replace(master, vec![region.clone()], BY_OPERATOR).await?;
            record(master, region, None, &note);
        }
        notes.push(note);
    }

    let is_back = |view: &ClusterView, id: &u64| view.catalog.epoch_of(*id).is_some_and(|now| now >= epoch);
    let is_done = |view: &ClusterView| {
        let is_whole = view.observed.stats.flagged_in(RegionFlag::Unstarted, troubled[0].table_id).next().is_none();
        !request.confirmed || is_whole && changed.iter().all(|id| is_back(view, id))
    };
    if !master.wait_until(RECOVERY_TIMEOUT, is_done).await {
        tracing::info!(table_id = troubled[0].table_id, epoch, "not every recovered region has reported in time");
        notes.push("not every recovered region is in the map yet: run `check`".to_owned());
    }
    Ok(notes)
}

/// The live replicas within `troubled`, region by region, the most advanced of each first.
async fn survivors(master: &LeaderState, troubled: &[Region]) -> Result<Vec<Vec<Survivor>>> {
    let table_id = troubled[0].table_id;
    let ids: BTreeSet<u64> = troubled.iter().map(|region| region.id).collect();
    let members = |region: &Region| -> Vec<(u64, u64)> {
        region.replicas.iter().map(|replica| (replica.server_id, region.id)).collect()
    };
    let mut places: BTreeSet<(u64, u64)> = troubled.iter().flat_map(members).collect();
    let is_wanted = |view: &ClusterView, held: &HeldReplica| {
        held.table_id == table_id
            && (ids.contains(&held.region_id) || view.catalog.region(held.region_id).is_none())
            && view.catalog.garbage(held) != Some(GarbageKind::NotAMember)
    };
    for server in master.view(|view| view.observed.servers.keys().copied().collect::<Vec<_>>()) {
        master.view(|view| {
            let held = view.heartbeat(server).into_iter().flat_map(|heartbeat| heartbeat.replicas.not_led());
            places.extend(held.filter(|held| is_wanted(view, held)).map(|held| (server, held.region_id)));
        });
    }
    master.view(|view| {
        let unmapped = view.observed.unrecorded().iter().filter(|id| view.catalog.region(**id).is_none());
        let reports = ids.iter().chain(unmapped).filter_map(|id| view.observed.regions.get(id));
        places.extend(reports.filter(|seen| seen.region.table_id == table_id).flat_map(|seen| members(&seen.region)));
        places.retain(|(server, _)| view.is_serving(*server));
    });
    let inspect = async |(server, region_id): (u64, u64)| {
        (server, master.inspect(server, InspectRequest { region_id, ..InspectRequest::default() }).await)
    };
    let mut groups = BTreeMap::<u64, Vec<Survivor>>::new();
    let answers: Vec<_> = stream::iter(places).map(inspect).buffer_unordered(INSPECTIONS_AT_ONCE).collect().await;
    for (server, answer) in answers {
        let mut state = match answer {
            Err(error) if error.code() == Code::WrongServer => continue,
            answer => answer.map_err(|error| Error::unavailable(error.message))?,
        };
        let Some(region) = state.region.take().filter(|region| region.epoch > 0 && !state.emptied) else { continue };
        if troubled.iter().any(|mapped| mapped.range().overlaps(region.range())) {
            groups.entry(region.id).or_default().push(Survivor { server, region, state });
        }
    }
    let advance =
        |survivor: &Survivor| Reverse((survivor.state.last_term, survivor.state.last_index, survivor.region.epoch));
    groups.values_mut().for_each(|group| group.sort_by_key(advance));
    Ok(groups.into_values().collect())
}

/// Leaves out survivors from before a split whose range would take keys from a newer or a working region.
fn usable(view: &ClusterView, mut groups: Vec<Vec<Survivor>>) -> Vec<Vec<Survivor>> {
    groups.retain(|group| {
        let region = &group[0].region;
        let mut mapped =
            view.catalog.table(region.table_id).into_iter().flat_map(|table| table.overlapping(region.range()));
        mapped.all(|other| view.stable_leader(other).is_none())
    });
    groups.sort_by_key(|group| Reverse(group[0].region.epoch));
    first_disjoint(groups, |group| group[0].region.range())
}

/// Whether enough voters survive for the region to elect a leader by itself.
fn has_majority(group: &[Survivor]) -> bool {
    let region = &group[0].region;
    let surviving = region.voters().filter(|voter| group.iter().any(|survivor| survivor.server == voter.server_id));
    surviving.count() > region.voters().count() / 2
}

fn what_may_be_lost(view: &ClusterView, group: &[Survivor], confirmed: bool) -> String {
    let Survivor { server, region, state } = &group[0];
    let is_lost = |server: &u64| group.iter().all(|survivor| survivor.server != *server);
    let lost = region.voters().map(|voter| voter.server_id).filter(is_lost);
    let lost = lost.map(|server| view.catalog.server_name(server)).collect::<Vec<_>>().join(" and ");
    let age = (wall_clock_ms() - state.time_ms).max(0) / 1000;
    let last_write = if state.time_ms == 0 { "has had no write" } else { &format!("had its last write {age} s ago") };
    format!(
        "{} {} from its replica on {}, which {last_write}; any later write that reached only {lost} is lost",
        view.region_name(region),
        if confirmed { "goes on" } else { "would go on" },
        view.catalog.server_name(*server),
    )
}

/// Adds a recovery to the events and the log. `server` has the replica from which the region goes on.
fn record(master: &LeaderState, region: &Region, server: Option<u64>, note: &str) {
    let table = master.catalog().table(region.table_id).map(|table| table.schema.name.clone()).unwrap_or_default();
    master.context.events.record("recover", &table, region.id, server, note.to_owned(), BY_OPERATOR);
}
