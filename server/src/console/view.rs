//! What the page is sent: the last snapshot, cut down to what a screen can show. Keys are escaped as in the CLI.

use super::heat::{History, Window, runs};
use super::{Observed, Table, ViewerChoice, bounds};
use rangebase_proto::text::excerpt;
use rangebase_proto::{Event, RegionStatus, ServerStatus};
use serde_json::{Value, json};

/// The search box reaches the other tables.
const LISTED_TABLES: usize = 50;
/// Past these, neighbouring regions are drawn as one.
const BLOCKS_PER_TABLE: usize = 256;
const HEAT_ROWS: usize = 64;
const EVENTS: usize = 100;

pub fn page(observed: &Observed, choice: &ViewerChoice) -> Value {
    let Some(sample) = &observed.latest else { return json!({ "failure": observed.failure }) };
    let (status, tables) = (&sample.status, &sample.tables);
    let search = choice.search.trim().to_lowercase();
    let found: Vec<_> = tables.iter().filter(|table| table.schema.name.to_lowercase().contains(&search)).collect();
    let busiest =
        || tables.iter().rev().max_by(|left, right| left.requests_per_sec().total_cmp(&right.requests_per_sec()));
    let chosen = tables.iter().find(|table| table.schema.name == choice.table).or_else(busiest);
    let regions = || tables.iter().flat_map(|table| &table.regions);
    json!({
        "failure": observed.failure,
        "time": sample.time_ms,
        "version": env!("CARGO_PKG_VERSION"),
        "ready": status.ready,
        "leadingMaster": status.leading_master,
        "masters": status.masters,
        "balancerPaused": status.balancer_paused,
        "notes": status.notes,
        "tableCount": tables.len(),
        "totals": totals(regions()),
        "servers": status.servers.iter().map(server).collect::<Value>(),
        "tables": found.iter().copied().take(LISTED_TABLES).map(table).collect::<Value>(),
        "unlistedTables": found.len().saturating_sub(LISTED_TABLES),
        "heat": chosen.map(|table| heat(&observed.history, choice.window, table)),
        "events": status.events.iter().take(EVENTS).map(event).collect::<Value>(),
    })
}

fn totals<'a>(regions: impl Iterator<Item = &'a RegionStatus> + Clone) -> Value {
    let loads = || regions.clone().filter_map(|region| region.load.as_ref());
    json!({
        "regions": regions.clone().count(),
        "bytes": loads().map(|load| load.bytes).sum::<u64>(),
        "reads": loads().map(|load| load.reads_per_sec).sum::<f64>(),
        "writes": loads().map(|load| load.writes_per_sec).sum::<f64>(),
    })
}

fn server(status: &ServerStatus) -> Value {
    let server = status.server.clone().unwrap_or_default();
    json!({
        "address": server.address,
        "zone": server.zone,
        "rack": server.rack,
        "state": status.state().as_str_name().to_lowercase(),
        "regions": status.regions,
        "leaders": status.leaders,
        "bytes": status.bytes,
        "requests": status.requests_per_sec,
        "diskFree": status.counters.as_ref().map(|counters| counters.disk_free_bytes),
        "diskFull": status.counters.as_ref().is_some_and(|counters| counters.disk_full),
    })
}

fn table(table: &Table) -> Value {
    let schema = &table.schema;
    json!({
        "name": schema.name,
        "families": schema.families.iter().map(|family| family.name.as_str()).collect::<Value>(),
        "replicas": schema.replicas,
        "hashed": schema.hash.is_some(),
        "disabled": schema.disabled,
        "totals": totals(table.regions.iter()),
        "blocks": runs(&table.regions, BLOCKS_PER_TABLE).map(block).collect::<Value>(),
    })
}

/// One region, or a run of neighbours.
fn block(run: &[RegionStatus]) -> Value {
    let route = run[0].route.as_ref().filter(|_| run.len() == 1);
    let hot_row = run.iter().find_map(|region| region.load.as_ref()?.hot_row.as_ref());
    json!({
        "range": range(run),
        "totals": totals(run.iter()),
        "id": route.and_then(|route| Some(route.region.as_ref()?.id)),
        "leader": route.and_then(|route| Some(&route.leader()?.address)),
        "replicas": route.map(|route| route.servers.iter().map(|server| server.address.as_str()).collect::<Value>()),
        "hotRow": hot_row.map(|row| excerpt(row)),
    })
}

fn range(run: &[RegionStatus]) -> Value {
    json!({ "start": excerpt(bounds(&run[0]).0), "end": excerpt(bounds(&run[run.len() - 1]).1) })
}

fn heat(history: &History, window: Window, table: &Table) -> Value {
    let starts: Vec<_> = runs(&table.regions, HEAT_ROWS).map(|run| bounds(&run[0]).0).collect();
    let columns = history.columns(window, table.schema.id, &starts).into_iter().map(|column| {
        let rates = column.rates.into_iter().map(|rate| (f64::from(rate) * 10.0).round() / 10.0);
        json!({ "time": column.time_ms, "rates": rates.collect::<Value>() })
    });
    json!({
        "table": table.schema.name,
        "rows": runs(&table.regions, HEAT_ROWS).map(range).collect::<Value>(),
        "columns": columns.collect::<Value>(),
    })
}

fn event(event: &Event) -> Value {
    let Event { time_ms, kind, table, region_id, detail, reason } = event;
    json!({ "time": time_ms, "kind": kind, "table": table, "region": region_id, "detail": detail, "reason": reason })
}
