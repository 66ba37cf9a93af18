//! The cluster at a glance.

use super::REPORT_WAIT;
use crate::census::Mark;
use crate::scene::Scene;
use crate::scheduler::Health;
use crate::term::Term;
use crate::wire::server_record::Mode;
use rangebase_proto::server_status::State;
use rangebase_proto::{ClusterStatus, Region, ServerStatus, Version, level, text};
use rangebase_replication::document::Peer;

/// Of each kind; the rest are counted.
const REGION_NOTES: usize = 10;

pub async fn status(term: &Term) -> ClusterStatus {
    let look = |scene: &mut Scene| {
        let mut notes = hindrances(scene);
        let ready = notes.is_empty();
        notes.extend(server_notes(scene));
        notes.extend(region_notes(scene));
        notes.extend(super::switches::notes(scene));
        (ready, servers(scene), notes, scene.catalog.balancer_paused, scene.observed.listing_count)
    };
    // It waits for the reports of a handover, or those to a new master, so that neither shows as a lack of leaders.
    let at_rest = |scene: &mut Scene| (scene.is_informed() && !scene.is_any_changing_hands()).then(|| look(scene));
    let (ready, servers, mut notes, balancer_paused, count) = match term.expect(REPORT_WAIT, at_rest).await {
        Some(found) => found,
        None => term.survey(look).await,
    };
    // In this order, so that a master that joins meanwhile is not listed without its note.
    let masters = term.masters();
    notes.extend(absent_masters(term));
    let switched_off = term.seat.catalog.read().switched_off.iter().map(|&switch| switch.into()).collect();
    ClusterStatus {
        ready,
        cluster_id: term.seat.identity.cluster_id,
        leading_master: term.shared.config.address.clone(),
        masters,
        servers,
        balancer_paused,
        switched_off,
        notes,
        events: term.shared.events.newest_first(),
        feature_level: term.shared.level.in_force(),
        supported_feature_level: level::SUPPORTED,
        level_holders: crate::upgrade::holders(term),
        listing_version: Some(Version { origin: term.origin, count }),
    }
}

pub fn absent_masters(term: &Term) -> Vec<String> {
    let others = term.seat.members().into_iter().filter(|member| member.node_id != term.seat.identity.node_id);
    let note = |Peer { address, learner, in_touch, .. }| match (in_touch, learner) {
        (false, _) => Some(format!("the master at {address} does not answer: start it, or replace it")),
        (true, true) => Some(format!("the master at {address} is still joining, and has no vote yet")),
        (true, false) => None,
    };
    others.filter_map(note).collect()
}

fn servers(scene: &Scene) -> Vec<ServerStatus> {
    let mut servers = Vec::new();
    for record in scene.catalog.servers().filter(|record| !record.is_gone()) {
        let (id, pulse) = (record.server().id, scene.pulse(record.server().id));
        let state = match (scene.health(id), record.mode()) {
            (Health::Suspect, _) => State::Suspect,
            (Health::Dead | Health::Gone, _) => State::Dead,
            (Health::Live, Mode::Serving) => State::Live,
            (Health::Live, Mode::Drained) => State::Drained,
            (Health::Live, Mode::Decommissioning | Mode::Retired) => State::Decommissioning,
        };
        let totals = scene.observed.census.server(id);
        servers.push(ServerStatus {
            server: record.server.clone(),
            state: state.into(),
            requests_per_sec: pulse.filter(|_| scene.is_serving(id)).map_or(0.0, |pulse| pulse.requests_per_sec),
            counters: Some(pulse.map(|pulse| pulse.counters).unwrap_or_default()),
            regions: totals.voters,
            leaders: totals.leaders,
            bytes: totals.bytes,
        });
    }
    servers.sort_by_key(|status| status.server.as_ref().map(|server| server.address.clone()));
    servers
}

/// What keeps the cluster from being ready.
fn hindrances(scene: &Scene) -> Vec<String> {
    if scene.serving_servers().is_empty() {
        return vec!["no region server is live".to_owned()];
    }
    let creating = scene.catalog.tables().filter(|table| table.creating);
    let mut notes: Vec<String> =
        creating.map(|table| format!("table {} is being created", table.schema.name)).collect();
    notes.extend(marked(scene, Mark::Leaderless, "have no leader", |_| Some("has no leader".into())));
    notes
}

pub fn server_notes(scene: &Scene) -> Vec<String> {
    let note = |id| match scene.pulse(id).filter(|_| scene.health(id) == Health::Live)? {
        pulse if !pulse.damage.is_empty() => {
            let remedy = "if they have no other replicas, stop it and run its command with --recover";
            Some(format!(
                "has damaged data, and is rebuilt once its regions are healthy elsewhere; {remedy}: {}",
                pulse.damage
            ))
        }
        pulse if !pulse.bad_files.is_empty() => {
            let (count, cause) = (pulse.bad_files.len(), &pulse.bad_files[0]);
            Some(format!("has damaged files ({count}), and does not compact their tables until they are gone: {cause}"))
        }
        pulse if pulse.counters.disk_full => Some(
            "has a full disk: its regions refuse writes other than deletes, and move to any server with room"
                .to_owned(),
        ),
        pulse if pulse.unfit => Some("leads nothing: it is stopping, its disk hangs or its clock is wrong".to_owned()),
        _ => None,
    };
    scene
        .catalog
        .present_servers()
        .filter_map(|server| Some(format!("{} {}", server.address, note(server.id)?)))
        .collect()
}

fn region_notes(scene: &Scene) -> Vec<String> {
    let load = |region: &Region| scene.sighting(region.id)?.report.load.as_ref();
    let is_open = |region: &&Region| scene.catalog.table(region.table_id).is_some_and(|table| !table.creating);
    let damage = |region: &Region| scene.damage_notes(region).next();
    let damaged = scene.damaged_regions().filter(is_open).filter(|region| damage(region).is_some());
    let damaged: Vec<u64> = damaged.map(|region| region.id).collect();
    let mut notes = some(scene, damaged.into_iter(), "have a damaged replica", damage);
    notes.extend(marked(scene, Mark::HotRow, "have a hot row", |region| {
        let load = load(region)?;
        let (row, rate) = (text::excerpt(load.hot_row.as_ref()?), load.reads_per_sec + load.writes_per_sec);
        Some(format!("has a hot row, '{row}', which takes most of its {rate:.0} requests a second; no split can help"))
    }));
    notes.extend(marked(scene, Mark::SingleRow, "hold one large row", |_| {
        Some("is past its split size, but holds a single row".to_owned())
    }));
    notes
}

fn marked(scene: &Scene, mark: Mark, of_the_rest: &str, note: impl Fn(&Region) -> Option<String>) -> Vec<String> {
    some(scene, scene.observed.census.marked(mark), of_the_rest, note)
}

/// Notes on the first few of these regions.
fn some(
    scene: &Scene,
    ids: impl ExactSizeIterator<Item = u64>,
    of_the_rest: &str,
    note: impl Fn(&Region) -> Option<String>,
) -> Vec<String> {
    let rest = ids.len().saturating_sub(REGION_NOTES);
    let named = |region: &Region| Some(format!("{} {}", scene.region_name(region), note(region)?));
    let mut notes: Vec<String> = scene.regions(ids.take(REGION_NOTES)).filter_map(named).collect();
    notes.extend((rest > 0).then(|| format!("{rest} more regions {of_the_rest}")));
    notes
}
