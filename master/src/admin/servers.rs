//! Draining and decommissioning. The catalog records the wish, the scheduler does the work, and the call waits.

use crate::driver::ASKED;
use crate::scene::Scene;
use crate::scheduler::Health;
use crate::term::Term;
use crate::wire::command::Kind as Command;
use crate::wire::server_record::Mode;
use crate::wire::{ServerRecord, SetMode};
use rangebase_proto::{Error, Region, Result};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// With no step under way and none finished for this long, the call gives up. The wish stays recorded.
const STANDSTILL: Duration = Duration::from_secs(30);
/// How long a pause waits for the running steps.
const PAUSE_WAIT: Duration = Duration::from_secs(3);

pub async fn pause_balancer(term: &Term, request_id: u64, paused: bool) -> Result<()> {
    term.propose(request_id, Command::PauseBalancer(paused)).await?;
    term.shared.events.of_cluster("balancer", if paused { "paused" } else { "resumed" }.to_owned(), ASKED);
    if paused {
        wait_for_running_steps(term).await;
    }
    Ok(())
}

pub async fn wait_for_running_steps(term: &Term) {
    term.expect(PAUSE_WAIT, |scene| scene.observed.claims().is_empty().then_some(())).await;
}

pub async fn drain(term: &Term, request_id: u64, address: &str) -> Result<()> {
    let id = set_mode(term, request_id, address, Mode::Drained, |scene, id| {
        let has_heir =
            scene.catalog.present_servers().any(|other| other.id != id && scene.server_view(other.id).may_lead());
        match has_heir {
            true => Ok(()),
            false => Err(Error::precondition(format!("no other region server could take over from {address}"))),
        }
    });
    let id = id.await?;
    let is_led = |scene: &Scene, region: &Region| match scene.sighting(region.id) {
        Some(sighting) => sighting.server == id,
        None => scene.observed.claims().contains_key(&region.id),
    };
    wait_until_rid_of(term, id, Mode::Drained, "leads", is_led).await
}

pub async fn undrain(term: &Term, request_id: u64, address: &str) -> Result<()> {
    set_mode(term, request_id, address, Mode::Serving, |_, _| Ok(())).await.map(|_| ())
}

pub async fn decommission(term: &Term, request_id: u64, address: &str) -> Result<()> {
    let id = set_mode(term, request_id, address, Mode::Decommissioning, check_others_suffice).await?;
    wait_until_rid_of(term, id, Mode::Decommissioning, "holds", |_, region| region.replica_on(id).is_some()).await
}

/// A live server's replicas leave only for other servers. A dead one's are lost already.
fn check_others_suffice(scene: &Scene, id: u64) -> Result<()> {
    let takers = scene.catalog.present_servers().filter(|other| other.id != id);
    let takers = takers.filter(|other| scene.server_view(other.id).takes_replicas()).count();
    let tables: BTreeSet<u64> = scene.regions_on(id).map(|region| region.table_id).collect();
    let mut hosted = scene.catalog.tables().filter(|table| tables.contains(&table.schema.id));
    match hosted.find(|table| table.schema.replicas as usize > takers) {
        Some(table) if scene.health(id) == Health::Live => Err(Error::precondition(format!(
            "table {} wants {} replicas, and without {} only {takers} servers could hold them: add a server, or lower --replicas",
            table.schema.name,
            table.schema.replicas,
            scene.catalog.server_name(id)
        ))),
        _ => Ok(()),
    }
}

async fn set_mode(
    term: &Term,
    request_id: u64,
    address: &str,
    mode: Mode,
    check: impl Fn(&Scene, u64) -> Result<()>,
) -> Result<u64> {
    if let Some(answer) = term.seat.catalog.read().answer_to(request_id) {
        return Ok(answer.id);
    }
    let checked = |scene: &Scene| scene.catalog.server_at(address).and_then(|id| check(scene, id).map(|()| id));
    let server_id = term.until(|scene| scene.is_informed().then(|| checked(scene))).await?;
    term.propose(request_id, Command::SetMode(SetMode { server_id, mode: mode.into() })).await?;
    let state = match mode {
        Mode::Serving => "is back in service",
        Mode::Drained => "is being drained",
        Mode::Decommissioning | Mode::Retired => "is being decommissioned",
    };
    term.shared.events.of_cluster("server", format!("{address} {state}"), ASKED);
    Ok(server_id)
}

async fn wait_until_rid_of(
    term: &Term,
    id: u64,
    mode: Mode,
    verb: &str,
    burdens: impl Fn(&Scene, &Region) -> bool,
) -> Result<()> {
    let (mut fewest, mut progressed_at) = (usize::MAX, Instant::now());
    term.until(|scene| {
        let name = scene.catalog.server_name(id);
        match scene.catalog.server(id).map(ServerRecord::mode) {
            Some(Mode::Retired) => return Some(Ok(())),
            now if now != Some(mode) => {
                return Some(Err(Error::precondition(format!("{name} got another order meanwhile"))));
            }
            _ if !scene.is_informed() => return None,
            _ => {}
        }
        let (totals, claimed) = (scene.observed.census.server(id), scene.observed.claims().keys());
        let concerned: BTreeSet<u64> = totals.members.iter().chain(&totals.reported).chain(claimed).copied().collect();
        let left: Vec<&Region> = scene.regions(concerned).filter(|region| burdens(scene, region)).collect();
        let Some(first) = left.first() else { return (mode == Mode::Drained).then_some(Ok(())) };
        let is_copying = left.iter().any(|region| {
            scene.observed.claims().contains_key(&region.id) && region.replicas.iter().any(|replica| replica.learner)
        });
        if left.len() < fewest || is_copying {
            (fewest, progressed_at) = (left.len(), scene.now);
        }
        (scene.now - progressed_at > STANDSTILL).then(|| {
            let cause = match scene.observed.failures.get(&first.id) {
                _ if scene.sighting(first.id).is_none() => "it has no leader; see `check` and `recover`",
                Some(failure) => failure,
                None => "no other server can take it",
            };
            let (count, first) = (left.len(), scene.region_name(first));
            Err(Error::precondition(format!(
                "{name} still {verb} {count} regions, such as {first}: {cause}. The master keeps trying until `undrain`"
            )))
        })
    })
    .await
}
