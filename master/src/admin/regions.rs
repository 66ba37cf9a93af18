//! Splits, merges and moves that an operator asks for. They take the same steps as the scheduler's.

use super::tables::check_split_key;
use super::with_open_table;
use crate::driver::{self, ASKED, Claim, Cut, Steady};
use crate::scene::Scene;
use crate::scheduler::{Placement, replica_to_give_up};
use crate::term::Term;
use crate::wire::command::Kind as Command;
use rangebase_proto::{Code, Error, MergeRegions, MoveRegion, Position, Region, Result, SplitRegion};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::time::sleep;

/// How long balancing leaves a region where an operator put it.
const MOVE_HOLDS_FOR: Duration = Duration::from_secs(60);
/// How long an order is tried again while the region refuses it: it may have just changed its leader or its epoch.
const RETRY_FOR: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub async fn split(term: &Arc<Term>, request_id: u64, request: SplitRegion) -> Result<()> {
    term.look(|scene| {
        let named = scene.catalog.table_named(&request.table).ok();
        let table = named.or_else(|| Some(scene.catalog.region(request.region_id)?.0));
        table.map_or(Ok(()), |table| scene.catalog.check_may_split(table.schema.id))
    })?;
    let started = Instant::now();
    loop {
        match split_once(term, request_id, &request).await {
            Err(error) if is_passing(&error) && started.elapsed() < RETRY_FOR => sleep(RETRY_PAUSE).await,
            result => return result.map_err(for_caller),
        }
    }
}

async fn split_once(term: &Arc<Term>, request_id: u64, request: &SplitRegion) -> Result<()> {
    let (mut region_id, key) = (request.region_id, &request.at);
    if !key.is_empty() {
        check_split_key(key)?;
        let holder =
            with_open_table(term, &request.table, |_, table| table.regions_from(Position::At(key)).next().cloned());
        let holder = holder.await?.unwrap_or_default();
        region_id = holder.id;
        if holder.range().start == key {
            let _claim = Claim::wait(term, &[region_id]).await;
            return term.propose(0, Command::PinRegion(region_id)).await.map(|_| ());
        }
    } else if !request.table.is_empty() {
        term.look(|scene| check_region_of(scene, &request.table, region_id))?;
    }
    let _claim = Claim::wait(term, &[region_id]).await;
    driver::split(term, request_id, region_id, Cut::At(key.clone()), ASKED).await
}

pub async fn merge(term: &Arc<Term>, request: MergeRegions) -> Result<()> {
    term.look(|scene| {
        let left = scene.catalog.region(request.left_region_id);
        left.map_or(Ok(()), |(table, _)| scene.catalog.check_may_merge(table.schema.id))
    })?;
    let started = Instant::now();
    loop {
        match merge_once(term, [request.left_region_id, request.right_region_id]).await {
            Err(error) if is_passing(&error) && started.elapsed() < RETRY_FOR => sleep(RETRY_PAUSE).await,
            result => return result.map_err(for_caller),
        }
    }
}

async fn merge_once(term: &Arc<Term>, ids: [u64; 2]) -> Result<()> {
    let claim = Claim::wait(term, &ids).await;
    let Some([left_id, right_id]) = term.look(|scene| in_key_order(scene, ids))? else { return Ok(()) };
    let (left, right) = (Steady::wait(term, left_id).await?, Steady::wait(term, right_id).await?);
    let larger = if left.view.bytes < right.view.bytes { right } else { left };
    let goal = Placement { servers: larger.view.voting_servers(), leader: None };
    claim.aim(&goal);
    driver::merge(term, left_id, right_id, goal.servers, ASKED).await
}

/// None if one has already absorbed the other.
fn in_key_order(scene: &Scene, [first, second]: [u64; 2]) -> Result<Option<[u64; 2]>> {
    let has_absorbed = |kept, gone| scene.catalog.region(kept).is_some_and(|(table, _)| table.has_lost(gone));
    if has_absorbed(first, second) || has_absorbed(second, first) {
        return Ok(None);
    }
    let mut pair = [region(scene, first)?, region(scene, second)?];
    pair.sort_by_key(|region| &region.range().start);
    let [left, right] = pair;
    if left.table_id != right.table_id || left.range().end.is_empty() || left.range().end != right.range().start {
        let (left, right) = (scene.region_name(left), scene.region_name(right));
        return Err(Error::invalid(format!("{left} and {right} are not neighbours")));
    }
    Ok(Some([left.id, right.id]))
}

pub async fn relocate(term: &Arc<Term>, request: MoveRegion) -> Result<()> {
    let id = request.region_id;
    term.look(|scene| region(scene, id).map(|_| ()))?;
    let claim = Claim::wait(term, &[id]).await;
    let now = Steady::wait(term, id).await?;
    let goal = term.survey(|scene| goal_of(scene, &now, &request)).await?;
    claim.aim(&goal);
    driver::relocate(term, id, &goal, ASKED).await.map_err(for_caller)?;
    term.look(|scene| scene.observed.rest(id, scene.now + MOVE_HOLDS_FOR));
    Ok(())
}

fn goal_of(scene: &Scene, now: &Steady, request: &MoveRegion) -> Result<Placement> {
    let to = scene.catalog.server_at(&request.to)?;
    let from = (!request.from.is_empty()).then(|| scene.catalog.server_at(&request.from)).transpose()?;
    let mut servers = now.view.voting_servers();
    if !servers.contains(&to) {
        if from.is_some_and(|from| !servers.contains(&from)) {
            return Err(Error::precondition(format!("{} has no replica of region {}", request.from, now.region.id)));
        }
        if from.is_some() || servers.len() >= now.view.wanted_replicas {
            let from = from.or_else(|| replica_to_give_up(&scene.outline(), &now.view, to));
            servers.retain(|server| Some(*server) != from);
        }
        servers.push(to);
    } else if let Some(from) = from.filter(|from| *from != to && servers.contains(from)) {
        // With a replica too many, this is a repeat of a move that was cut short.
        if servers.len() <= now.view.wanted_replicas {
            let (to, from, id) = (&request.to, &request.from, now.region.id);
            return Err(Error::precondition(format!(
                "{to} already has a replica of region {id}, so {from} keeps its own"
            )));
        }
        servers.retain(|server| *server != from);
    }
    Ok(Placement { servers, leader: Some(to) })
}

fn region<'a>(scene: &'a Scene, id: u64) -> Result<&'a Region> {
    let found = scene.catalog.region(id).map(|(_, mapped)| mapped.region());
    found.ok_or_else(|| Error::invalid(format!("there is no region {id}: `regions` lists them")))
}

fn check_region_of(scene: &Scene, table: &str, id: u64) -> Result<()> {
    let schema = &scene.catalog.table_named(table)?.schema;
    if region(scene, id)?.table_id != schema.id {
        return Err(Error::invalid(format!("region {id} does not belong to table {}", schema.name)));
    }
    Ok(())
}

fn is_passing(error: &Error) -> bool {
    error.is_retryable() || error.code() == Code::FailedPrecondition
}

/// A region server's NOT_LEADER would tell the caller that this master does not lead.
fn for_caller(error: Error) -> Error {
    if error.is_retryable() { Error::unavailable(error.message) } else { error }
}
