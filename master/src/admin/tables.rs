//! Changes to tables. Each is one command to the catalog, then a wait until the driver has put it into force.

use super::dropping::{drop_from_servers, note_holders};
use super::{WAIT, not_yet};
use crate::census::Mark;
use crate::driver::{ASKED, replicas_on};
use crate::scene::Scene;
use crate::scheduler::{Cluster, Health, place_new_regions};
use crate::term::{Term, UNLIMITED};
use crate::wire::command::Kind as Command;
use crate::wire::{Answer, NewTable, Rename};
use bytes::Bytes;
use futures::future::join_all;
use rangebase_proto::cluster::{Order, order};
use rangebase_proto::region::Origin;
use rangebase_proto::{
    AlterTable, CreateTable, DescribeRequest, Error, FamilyStats, HASH_BYTES, KeyRange, KnownFields, Region,
    RenameTable, Result, TableDescription, TableSchema, TruncateTable, limits, validate,
};
use std::sync::Arc;

/// A hashed table starts with this many regions for each server, so that all take writes from the first row on.
const HASHED_REGIONS_PER_SERVER: usize = 4;
const MOST_HASHED_REGIONS: usize = 256;
const SPLIT_KEYS_BYTES: usize = 4 << 20;

type Boundary = (Bytes, Origin);

pub async fn create(term: &Term, request_id: u64, create: CreateTable) -> Result<Option<TableSchema>> {
    let schema = validate::schema(create.schema.unwrap_or_default())?;
    let mut keys = create.split_at;
    limits::check("the table", keys.len(), "split points", limits::SPLIT_POINTS)?;
    limits::check("the list of split points", keys.iter().map(Bytes::len).sum(), "bytes", SPLIT_KEYS_BYTES)?;
    keys.iter().try_for_each(|key| check_split_key(key))?;
    keys.sort();
    keys.dedup();
    let name = schema.name.clone();
    let answer = match earlier_answer(term, request_id) {
        Some(answer) => answer,
        None => {
            term.look(|scene| scene.catalog.check_name_is_free(&schema))?;
            let boundaries = keys.into_iter().map(|key| (key, Origin::User)).collect();
            new_table(term, request_id, schema, boundaries, false).await?
        }
    };
    in_force(term, &name, &answer).await.inspect(warn_of_idle_attributes)
}

fn warn_of_idle_attributes(schema: &Option<TableSchema>) {
    let Some(schema) = schema else { return };
    let idle = schema.attributes_without_effect();
    if !idle.is_empty() {
        tracing::warn!(
            table = schema.name,
            attributes = idle.join(", "),
            "these attributes are kept, and have no effect"
        );
    }
}

pub async fn truncate(term: &Term, request_id: u64, request: TruncateTable) -> Result<Option<TableSchema>> {
    let answer = match earlier_answer(term, request_id) {
        Some(answer) => answer,
        None => {
            let (schema, boundaries) = term.look(|scene| {
                let table = scene.catalog.table_named(&request.table)?;
                let kept = table.mapped().skip(1).filter(|_| request.keep_splits).map(|mapped| {
                    let origin = if mapped.pinned { Origin::User } else { mapped.region().origin() };
                    (mapped.region().range().start.clone(), origin)
                });
                Ok::<_, Error>((table.schema.clone(), kept.collect()))
            })?;
            note_holders(term, &request.table);
            new_table(term, request_id, schema, boundaries, true).await?
        }
    };
    drop_from_servers(term, &request.table, answer.dropped_table_id).await?;
    in_force(term, &request.table, &answer).await
}

pub async fn alter(term: &Term, request_id: u64, alter: AlterTable, known: KnownFields) -> Result<Option<TableSchema>> {
    let mut schema = alter.schema.unwrap_or_default();
    // If the caller started from another version than this one, the catalog refuses the change.
    if let Some(stored) = term.seat.catalog.read().table(schema.id) {
        known.carry_over(&stored.schema, &mut schema);
    }
    let schema = validate::schema(schema)?;
    let name = schema.name.clone();
    let answer = record(term, request_id, Command::AlterTable(schema), &name, "altered").await?;
    in_force(term, &name, &answer).await.inspect(warn_of_idle_attributes)
}

pub async fn rename(term: &Term, request_id: u64, request: RenameTable) -> Result<Option<TableSchema>> {
    let (table, new_name) = (validate::table_name(&request.table)?, validate::table_name(&request.new_name)?);
    let command = Command::RenameTable(Rename { table: table.to_owned(), new_name: new_name.to_owned() });
    let answer = record(term, request_id, command, table, &format!("renamed to {new_name}")).await?;
    in_force(term, new_name, &answer).await
}

pub async fn drop(term: &Term, request_id: u64, name: String) -> Result<()> {
    let name = validate::table_name(&name)?;
    note_holders(term, name);
    let answer = record(term, request_id, Command::DropTable(name.to_owned()), name, "dropped").await?;
    drop_from_servers(term, name, answer.dropped_table_id).await
}

pub async fn compact(term: &Term, name: &str) -> Result<()> {
    on_every_server(term, name, order::Kind::CompactTable).await?;
    term.shared.events.of_region("compaction", validate::table_name(name)?, 0, "compacted".to_owned(), ASKED);
    Ok(())
}

/// Flushes or compacts a table on the live servers.
pub async fn on_every_server(term: &Term, name: &str, kind: fn(u64) -> order::Kind) -> Result<()> {
    let table_id = term.seat.catalog.read().table_named(name)?.schema.id;
    let order = || Order { kind: Some(kind(table_id)), ..Order::default() };
    let servers = serving_servers(term).await;
    if servers.is_empty() {
        return Err(not_yet("no region server is live"));
    }
    join_all(servers.into_iter().map(|server| term.execute(server, UNLIMITED, order()))).await.into_iter().collect()
}

pub async fn describe(term: Arc<Term>, request: DescribeRequest) -> Result<TableDescription> {
    let schema = term.seat.catalog.read().table_named(&request.table)?.schema.clone();
    let mut stats = Vec::new();
    if request.with_stats {
        stats.extend(schema.families.iter().map(|family| FamilyStats { family_id: family.id, ..Default::default() }));
        let servers = serving_servers(&term).await;
        let answers = join_all(servers.into_iter().map(|server| term.stats(server, schema.id, WAIT))).await;
        for part in answers.into_iter().flatten().flatten() {
            let Some(sum) = stats.iter_mut().find(|sum| sum.family_id == part.family_id) else { continue };
            sum.memtable_bytes += part.memtable_bytes;
            sum.sstables += part.sstables;
            sum.sstable_bytes += part.sstable_bytes;
            sum.blob_bytes += part.blob_bytes;
            sum.bloom_useful += part.bloom_useful;
            sum.bloom_passed += part.bloom_passed;
        }
    }
    Ok(TableDescription { schema: Some(schema), stats })
}

pub fn check_split_key(key: &[u8]) -> Result<()> {
    if key.is_empty() {
        return Err(Error::invalid("a key to split at is empty"));
    }
    limits::check("a key to split at", key.len(), "bytes", limits::ROW_KEY_BYTES + HASH_BYTES)
}

fn earlier_answer(term: &Term, request_id: u64) -> Option<Answer> {
    term.seat.catalog.read().answer_to(request_id).cloned()
}

async fn record(term: &Term, request_id: u64, command: Command, table: &str, what: &str) -> Result<Answer> {
    if let Some(answer) = earlier_answer(term, request_id) {
        return Ok(answer);
    }
    let answer = term.propose(request_id, command).await?;
    term.shared.events.of_region("table", table, 0, what.to_owned(), ASKED);
    Ok(answer)
}

async fn serving_servers(term: &Term) -> Vec<u64> {
    term.until(|scene| scene.is_informed().then(|| scene.serving_servers())).await
}

async fn new_table(
    term: &Term,
    request_id: u64,
    schema: TableSchema,
    boundaries: Vec<Boundary>,
    truncate: bool,
) -> Result<Answer> {
    serving_servers(term).await;
    let is_usable =
        |cluster: &Cluster| cluster.servers.values().any(|view| view.health == Health::Live && !view.leaving);
    let outline = |scene: &mut Scene| Some((Some(scene.outline()).filter(is_usable)?, scene.serving_servers().len()));
    let outline = term.expect(WAIT, outline).await;
    let regions = outline.and_then(|(cluster, servers)| lay_out(&cluster, servers, &schema, &boundaries));
    let regions = regions.ok_or_else(|| not_yet("no region server is live"))?;
    let name = schema.name.clone();
    let command = Command::NewTable(NewTable { schema: Some(schema), regions, truncate });
    record(term, request_id, command, &name, if truncate { "truncated" } else { "created" }).await
}

fn lay_out(cluster: &Cluster, servers: usize, schema: &TableSchema, boundaries: &[Boundary]) -> Option<Vec<Region>> {
    let mut starts = [&[(Bytes::new(), Origin::User)], boundaries].concat();
    if schema.hash.is_some() && boundaries.is_empty() && servers > 1 {
        let count = (servers * HASHED_REGIONS_PER_SERVER).min(MOST_HASHED_REGIONS) as u128;
        let start = |index: u128| Bytes::copy_from_slice(&(((index << 64) / count) as u64).to_be_bytes());
        starts.extend((1..count).map(|index| (start(index), Origin::User)));
    }
    let placements = place_new_regions(cluster, starts.len(), schema.replicas as usize)?;
    let ends = starts.iter().skip(1).map(|(start, _)| start.clone()).chain([Bytes::new()]);
    let regions = starts.iter().zip(ends).zip(placements).map(|(((start, origin), end), servers)| Region {
        range: Some(KeyRange::new(start.clone(), end)),
        replicas: replicas_on(&servers),
        origin: (*origin).into(),
        ..Region::default()
    });
    Some(regions.collect())
}

/// Waits until every region of the table applies the schema in `answer`, or a later one.
async fn in_force(term: &Term, name: &str, answer: &Answer) -> Result<Option<TableSchema>> {
    let state = |scene: &mut Scene| {
        let Some(table) = scene.catalog.table(answer.id) else { return Ok(None) };
        let unconfirmed = scene.regions(scene.observed.census.marked_in(Mark::Unconfirmed, answer.id));
        // A new table's regions have all had a leader by the time that it opens.
        let mut awaited = unconfirmed.take_while(|_| table.creating || answer.schema_version > 1);
        let behind = awaited.find(|region| !scene.has_confirmed(region, answer.schema_version));
        match (scene.observed.failures.get(&answer.id), behind) {
            (_, None) if !table.creating => Ok(Some(table.schema.clone())),
            (Some(failure), _) if table.creating => Err(failure.clone()),
            (_, Some(region)) => Err(format!("{} has not confirmed it", scene.region_name(region))),
            (_, None) => Err("its regions are starting".to_owned()),
        }
    };
    let outcome = match term.expect(WAIT, |scene| state(scene).ok()).await {
        Some(schema) => Ok(schema),
        None => term.survey(state).await,
    };
    match outcome {
        Ok(Some(schema)) => Ok(Some(schema)),
        Ok(None) => Err(Error::precondition(format!("table {name} was dropped or truncated meanwhile"))),
        Err(cause) => {
            Err(Error::unavailable(format!("the change to table {name} is recorded but not yet in force: {cause}")))
        }
    }
}
