//! Rebuilds regions that have lost their majority. It runs only when asked, and first says what may be lost.
//!
//! The surviving replicas are the evidence, not the map: a region may have split or changed its members just before
//! the loss. Each region goes on from its most advanced survivor, at an epoch above any that it can have had.

use crate::catalog::{Garbage, RECOVERY_GAP, first_disjoint};
use crate::census::Mark;
use crate::driver::{self, ASKED};
use crate::observed::Pulse;
use crate::scene::Scene;
use crate::term::Term;
use futures::{StreamExt, stream};
use rangebase_proto::cluster::order::Kind;
use rangebase_proto::cluster::{HeldReplica, InspectRequest, ReplicaState};
use rangebase_proto::{Code, Empty, Error, Recover, Region, Result};
use rangebase_replication::wall_clock_ms;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

const INSPECTIONS_AT_ONCE: usize = 32;
const RECOVERY_WAIT: Duration = Duration::from_secs(60);

struct Survivor {
    server: u64,
    region: Region,
    state: ReplicaState,
}

pub async fn recover(term: &Arc<Term>, request: Recover) -> Result<Vec<String>> {
    let mut troubled = term.until(|scene| scene.is_informed().then(|| troubled(scene, request.region_id))).await?;
    let (salvaged, mut notes): (Vec<u64>, Vec<String>) =
        super::salvage::salvage(term, request).await?.into_iter().unzip();
    troubled.retain(|region| !salvaged.contains(&region.id));
    for regions in troubled.chunk_by(|left, right| left.table_id == right.table_id) {
        recover_table(term, regions, request, &mut notes).await?;
    }
    Ok(notes)
}

/// The mapped regions without a leader that the map agrees with, table by table.
fn troubled(scene: &Scene, only: u64) -> Result<Vec<Region>> {
    if only != 0 && scene.catalog.region(only).is_none() {
        return Err(Error::invalid(format!("there is no region {only}: `regions` lists them")));
    }
    let ids = scene.observed.census.marked(Mark::Unsteady).filter(|id| only == 0 || *id == only);
    let mut regions: Vec<Region> = scene.regions(ids).cloned().collect();
    regions.sort_by_cached_key(|region| (region.table_id, region.range().start.clone()));
    Ok(regions)
}

async fn recover_table(term: &Arc<Term>, troubled: &[Region], request: Recover, notes: &mut Vec<String>) -> Result<()> {
    let groups = survivors(term, troubled).await?;
    let epochs =
        troubled.iter().chain(groups.iter().flatten().map(|survivor| &survivor.region)).map(|region| region.epoch);
    let epoch = epochs.max().unwrap_or(0) + RECOVERY_GAP;
    let groups = term.look(|scene| usable(scene, groups));
    let mut changed = Vec::new();

    for group in groups.iter().filter(|group| !has_majority(group)) {
        let best = &group[0];
        let note = term.look(|scene| what_may_be_lost(scene, group, request.confirmed));
        if request.confirmed {
            term.order(best.server, &Region { epoch, ..best.region.clone() }, Kind::ForceSoleMember(Empty {})).await?;
            record(term, &best.region, &note);
            changed.push(best.region.id);
        }
        notes.push(note);
    }
    let has_survivor = |region: &Region| groups.iter().any(|group| group[0].region.range().overlaps(region.range()));
    for region in troubled.iter().filter(|region| !has_survivor(region)) {
        let name = term.look(|scene| scene.region_name(region));
        notes.push(match (request.region_id == region.id, request.confirmed) {
            (false, _) => format!(
                "{name} has no usable replica and is left alone; recovering it by its id starts it again, empty"
            ),
            (true, false) => {
                format!("{name} has no usable replica, and would start again empty: all its rows are lost")
            }
            (true, true) => {
                driver::replace(term, vec![region.clone()]).await?;
                let note = format!("{name} had no usable replica, and starts again empty: all its rows are lost");
                record(term, region, &note);
                note
            }
        });
    }

    let is_back =
        |scene: &Scene, id: &u64| scene.catalog.region(*id).is_some_and(|(_, now)| now.region().epoch >= epoch);
    let is_done = |scene: &Scene| {
        let is_whole = scene.observed.census.marked_in(Mark::Unborn, troubled[0].table_id).next().is_none();
        !request.confirmed || is_whole && changed.iter().all(|id| is_back(scene, id))
    };
    if term.expect(RECOVERY_WAIT, |scene| is_done(scene).then_some(())).await.is_none() {
        notes.push("not every recovered region is in the map yet: run `check`".to_owned());
    }
    Ok(())
}

/// The live replicas within `troubled`, region by region, the most advanced of each first.
async fn survivors(term: &Term, troubled: &[Region]) -> Result<Vec<Vec<Survivor>>> {
    let (table_id, ids): (u64, BTreeSet<u64>) =
        (troubled[0].table_id, troubled.iter().map(|region| region.id).collect());
    let members = |region: &Region| -> Vec<(u64, u64)> {
        region.replicas.iter().map(|replica| (replica.server_id, region.id)).collect()
    };
    let mut places: BTreeSet<(u64, u64)> = troubled.iter().flat_map(members).collect();
    let is_wanted = |scene: &Scene, held: &HeldReplica| {
        held.table_id == table_id
            && (ids.contains(&held.region_id) || scene.catalog.region(held.region_id).is_none())
            && scene.catalog.garbage(held) != Some(Garbage::NotAMember)
    };
    for server in term.look(|scene| scene.observed.servers.keys().copied().collect::<Vec<_>>()) {
        term.look(|scene| {
            let held = scene.pulse(server).into_iter().flat_map(Pulse::held).filter(|held| is_wanted(scene, held));
            places.extend(held.map(|held| (server, held.region_id)));
        });
    }
    term.look(|scene| {
        let unmapped = scene.observed.unrecorded().iter().filter(|id| scene.catalog.region(**id).is_none());
        let sightings = ids.iter().chain(unmapped).filter_map(|id| scene.observed.regions.get(id));
        places.extend(sightings.filter(|seen| seen.region.table_id == table_id).flat_map(|seen| members(&seen.region)));
        places.retain(|(server, _)| scene.is_serving(*server));
    });
    let inspect = async |(server, region_id): (u64, u64)| {
        (server, term.inspect(server, InspectRequest { region_id, ..InspectRequest::default() }).await)
    };
    let mut groups = BTreeMap::<u64, Vec<Survivor>>::new();
    for (server, answer) in
        stream::iter(places).map(inspect).buffer_unordered(INSPECTIONS_AT_ONCE).collect::<Vec<_>>().await
    {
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
fn usable(scene: &Scene, mut groups: Vec<Vec<Survivor>>) -> Vec<Vec<Survivor>> {
    groups.retain(|group| {
        let region = &group[0].region;
        let mut mapped =
            scene.catalog.table(region.table_id).into_iter().flat_map(|table| table.overlapping(region.range()));
        mapped.all(|other| scene.steady(other).is_none())
    });
    groups.sort_by_key(|group| Reverse(group[0].region.epoch));
    first_disjoint(groups, |group| group[0].region.range())
}

/// Such a region elects a leader by itself.
fn has_majority(group: &[Survivor]) -> bool {
    let region = &group[0].region;
    let surviving = region.voters().filter(|voter| group.iter().any(|survivor| survivor.server == voter.server_id));
    surviving.count() > region.voters().count() / 2
}

fn what_may_be_lost(scene: &Scene, group: &[Survivor], confirmed: bool) -> String {
    let Survivor { server, region, state } = &group[0];
    let is_lost = |server: &u64| group.iter().all(|survivor| survivor.server != *server);
    let lost = region.voters().map(|voter| voter.server_id).filter(is_lost);
    let lost = lost.map(|server| scene.catalog.server_name(server)).collect::<Vec<_>>().join(" and ");
    let age = (wall_clock_ms() - state.time_ms).max(0) / 1000;
    let last_write =
        if state.time_ms == 0 { "has had no write".to_owned() } else { format!("had its last write {age} s ago") };
    format!(
        "{} {} from its replica on {}, which {last_write}; any later write that reached only {lost} is lost",
        scene.region_name(region),
        if confirmed { "goes on" } else { "would go on" },
        scene.catalog.server_name(*server),
    )
}

fn record(term: &Term, region: &Region, note: &str) {
    let table = term.look(|scene| scene.catalog.table(region.table_id).map(|table| table.schema.name.clone()));
    term.shared.events.of_region("recover", &table.unwrap_or_default(), region.id, note.to_owned(), ASKED);
}
