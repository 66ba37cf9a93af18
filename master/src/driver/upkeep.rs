//! Brings the servers into line with the catalog, and notes what becomes of them.

use super::creation;
use crate::census::Mark;
use crate::gauges;
use crate::scene::Scene;
use crate::scheduler::Health;
use crate::term::{Chore, Term};
use crate::wire::SetMode;
use crate::wire::command::Kind as Command;
use crate::wire::server_record::Mode;
use futures::{StreamExt, stream};
use rangebase_proto::cluster::order::Kind;
use rangebase_proto::{Region, Result, TableSchema};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::time::sleep;

const SCHEMA_ORDERS_AT_ONCE: usize = 64;
const REPORT_WAIT: Duration = Duration::from_secs(2);
const CLOCK_INTERVAL: Duration = Duration::from_secs(1);
/// A master that did not run for this long has missed heartbeats through no fault of their senders.
const STALL: Duration = Duration::from_secs(3);

pub async fn run(term: &Arc<Term>) {
    let mut news = term.news();
    loop {
        for chore in term.survey(|scene| if scene.is_informed() { chores(scene) } else { Vec::new() }).await {
            match chore {
                Chore::CreateTable(table) => term.start(chore, |term| creation::create(term, table)),
                Chore::SpreadSchema { table, server } => term.start(chore, |term| spread_schema(term, table, server)),
                Chore::Retire(server) => term.start(chore, |term| retire(term, server)),
                Chore::DropTable { .. } | Chore::DestroyReplica(_) => {}
            }
        }
        news.next().await;
    }
}

fn chores(scene: &Scene) -> Vec<Chore> {
    let census = &scene.observed.census;
    let creations = census.tables_with(Mark::Unborn).map(Chore::CreateTable);
    let schemas = census.leaders_behind_schema().map(|(table, server)| Chore::SpreadSchema { table, server });
    let leaving = scene.catalog.servers().filter(|record| record.mode() == Mode::Decommissioning);
    let emptied = leaving.map(|record| record.server().id).filter(|id| census.server(*id).members.is_empty());
    creations.chain(schemas).chain(emptied.map(Chore::Retire)).collect()
}

async fn spread_schema(term: Arc<Term>, table_id: u64, server: u64) -> Result<()> {
    let work = |scene: &mut Scene| -> Option<(TableSchema, Vec<Region>)> {
        let behind = scene.regions(scene.observed.census.behind_schema(table_id, server));
        Some((scene.catalog.table(table_id)?.schema.clone(), behind.cloned().collect()))
    };
    let Some((schema, regions)) = term.survey(work).await else { return Ok(()) };
    let send = async |region: Region| term.order(server, &region, Kind::SetSchema(schema.clone())).await;
    let sent: Vec<_> = stream::iter(regions).map(send).buffer_unordered(SCHEMA_ORDERS_AT_ONCE).collect().await;
    sent.into_iter().collect::<Result<()>>()?;
    let is_over = |scene: &mut Scene| {
        scene.observed.census.behind_schema(table_id, server).next().is_none()
            || scene.catalog.table(table_id).is_none_or(|now| now.schema.version > schema.version)
    };
    term.expect(REPORT_WAIT, |scene| is_over(scene).then_some(())).await;
    Ok(())
}

async fn retire(term: Arc<Term>, server_id: u64) -> Result<()> {
    let name = term.look(|scene| scene.catalog.server_name(server_id));
    term.propose(0, Command::SetMode(SetMode { server_id, mode: Mode::Retired.into() })).await?;
    term.shared.events.of_cluster("server", format!("{name} left the cluster"), "it was decommissioned");
    Ok(())
}

/// What only the passing of time shows: silent servers, and this master's own stalls.
pub async fn watch_clock(term: &Term) {
    let mut known = HashMap::new();
    loop {
        let before = Instant::now();
        sleep(CLOCK_INTERVAL).await;
        term.look(|scene| {
            if scene.now - before > STALL {
                scene.observed.listening_since = scene.now;
            }
            scene.observed.prune(scene.catalog, scene.now);
        });
        let publish = |scene: &mut Scene| {
            if scene.is_informed() {
                note_health(term, scene, &mut known);
                gauges::publish(Some(scene));
            }
        };
        term.survey(publish).await;
    }
}

fn note_health(term: &Term, scene: &Scene, known: &mut HashMap<u64, (Health, bool)>) {
    for server in scene.catalog.present_servers() {
        let now = (scene.health(server.id), scene.is_damaged(server.id));
        let is_starting = now.0 == Health::Suspect && scene.pulse(server.id).is_none();
        if is_starting || known.insert(server.id, now).unwrap_or_default() == now {
            continue;
        }
        let (state, reason) = match now {
            (Health::Live, true) => ("has damaged data", scene.pulse(server.id).map_or("", |pulse| &pulse.damage)),
            (Health::Live, false) => ("is back", "its heartbeats have resumed"),
            (Health::Suspect, _) => ("is silent", "its heartbeats have stopped"),
            (Health::Dead | Health::Gone, _) => ("is dead", "it has been silent for longer than dead_after"),
        };
        term.shared.events.of_cluster("server", format!("{} {state}", server.address), reason);
    }
}
