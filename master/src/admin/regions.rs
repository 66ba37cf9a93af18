//! Splits, merges and moves that an operator asks for. They take the same steps as the scheduler's.

use super::tables::check_split_key;
use super::with_open_table;
use crate::events::BY_OPERATOR;
use crate::executor::{self, RegionLock, SplitPoint, StableRegion};
use crate::leader::LeaderState;
use crate::scheduler::{Placement, replica_to_give_up};
use crate::view::ClusterView;
use crate::wire::command::Kind as Command;
use rangebase_proto::{Code, Error, MergeRegions, MoveRegion, Position, Region, Result, SplitRegion};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::time::sleep;

/// How long balancing leaves a region where an operator put it.
const MOVE_COOLDOWN_PERIOD: Duration = Duration::from_secs(60);
/// How long an order is tried again while the region refuses it: it may have just changed its leader or its epoch.
const RETRY_PERIOD: Duration = Duration::from_secs(3);
const RETRY_DELAY: Duration = Duration::from_millis(100);

pub async fn split(master: &Arc<LeaderState>, request_id: u64, request: SplitRegion) -> Result<()> {
    master.view(|view| {
        let named = view.catalog.table_named(&request.table).ok();
        let table = named.or_else(|| Some(view.catalog.region(request.region_id)?.0));
        table.map_or(Ok(()), |table| view.catalog.check_may_split(table.schema.id))
    })?;
    retry(|| split_once(master, request_id, &request)).await.inspect_err(|error| {
        let SplitRegion { table, region_id, .. } = &request;
        tracing::info!(table, region = region_id, reason = BY_OPERATOR, %error, "a split failed");
    })
}

async fn split_once(master: &Arc<LeaderState>, request_id: u64, request: &SplitRegion) -> Result<()> {
    let (mut region_id, key) = (request.region_id, &request.at);
    if !key.is_empty() {
        check_split_key(key)?;
        let holder =
            with_open_table(master, &request.table, |_, table| table.regions_from(Position::At(key)).next().cloned());
        let holder = holder.await?.unwrap_or_default();
        region_id = holder.id;
        if holder.range().start == key {
            return adopt_boundary(master, &request.table, &holder).await;
        }
    } else if !request.table.is_empty() {
        master.view(|view| check_region_of(view, &request.table, region_id))?;
    }
    let _lock = RegionLock::wait(master, &[region_id]).await;
    executor::split(master, request_id, region_id, SplitPoint::At(key.clone()), BY_OPERATOR).await
}

/// Makes the boundary at which `right` starts the user's.
async fn adopt_boundary(master: &Arc<LeaderState>, table: &str, right: &Region) -> Result<()> {
    let _lock = RegionLock::wait(master, &[right.id]).await;
    // A merge goes on without its lock once its caller or its master has gone. It begins in the left region.
    let before = Position::Before(&right.range().start);
    let left_id = with_open_table(master, table, |_, table| table.regions_from(before).next().map(|left| left.id));
    let left = StableRegion::wait(master, left_id.await?.unwrap_or_default()).await;
    // If that region is gone, a retry finds its successor.
    left.map_err(|error| Error::unavailable(error.message))?;
    master.propose(0, Command::PinRegion(right.id)).await.map(|_| ())
}

pub async fn merge(master: &Arc<LeaderState>, request: MergeRegions) -> Result<()> {
    master.view(|view| {
        let left = view.catalog.region(request.left_region_id);
        left.map_or(Ok(()), |(table, _)| view.catalog.check_may_merge(table.schema.id))
    })?;
    let ids = [request.left_region_id, request.right_region_id];
    retry(|| merge_once(master, ids)).await.inspect_err(|error| {
        tracing::info!(region = ids[0], neighbour = ids[1], reason = BY_OPERATOR, %error, "a merge failed");
    })
}

async fn merge_once(master: &Arc<LeaderState>, ids: [u64; 2]) -> Result<()> {
    let lock = RegionLock::wait(master, &ids).await;
    let Some([left_id, right_id]) = master.view(|view| in_key_order(view, ids))? else { return Ok(()) };
    let (left, right) = (StableRegion::wait(master, left_id).await?, StableRegion::wait(master, right_id).await?);
    let larger = if left.view.bytes < right.view.bytes { right } else { left };
    let goal = Placement { servers: larger.view.voting_servers(), leader: None };
    lock.set_goal(&goal);
    executor::merge(master, [left_id, right_id], &goal, BY_OPERATOR).await
}

/// The two ids in key order, or `None` if the second is merged away already. That the first is gone is no such sign: it
/// went into the region before it.
fn in_key_order(view: &ClusterView, [first, second]: [u64; 2]) -> Result<Option<[u64; 2]>> {
    if view.catalog.region(first).is_some_and(|(table, _)| table.has_gone_region(second)) {
        return Ok(None);
    }
    let mut pair = [region(view, first)?, region(view, second)?];
    pair.sort_by_key(|region| &region.range().start);
    let [left, right] = pair;
    if left.table_id != right.table_id || left.range().end.is_empty() || left.range().end != right.range().start {
        let (left, right) = (view.region_name(left), view.region_name(right));
        return Err(Error::invalid(format!("{left} and {right} are not neighbours")));
    }
    Ok(Some([left.id, right.id]))
}

pub async fn relocate(master: &Arc<LeaderState>, request: MoveRegion) -> Result<()> {
    let id = request.region_id;
    master.view(|view| region(view, id).map(|_| ()))?;
    let lock = RegionLock::wait(master, &[id]).await;
    let now = StableRegion::wait(master, id).await?;
    let goal = master.with_stats(|view| goal_of(view, &now, &request)).await?;
    lock.set_goal(&goal);
    let moved = executor::relocate(master, id, &goal, BY_OPERATOR).await.map_err(for_caller);
    moved.inspect_err(|error| tracing::info!(region = id, reason = BY_OPERATOR, %error, "a move failed"))?;
    master.view(|view| view.observed.cool_down(id, view.now + MOVE_COOLDOWN_PERIOD));
    Ok(())
}

fn goal_of(view: &ClusterView, now: &StableRegion, request: &MoveRegion) -> Result<Placement> {
    let to = view.catalog.server_at(&request.to)?;
    let from = (!request.from.is_empty()).then(|| view.catalog.server_at(&request.from)).transpose()?;
    let mut servers = now.view.voting_servers();
    if !servers.contains(&to) {
        if from.is_some_and(|from| !servers.contains(&from)) {
            return Err(Error::precondition(format!("{} has no replica of region {}", request.from, now.region.id)));
        }
        if from.is_some() || servers.len() >= now.view.wanted_replicas {
            let from = from.or_else(|| replica_to_give_up(&view.placement_input(), &now.view, to));
            servers.retain(|server| Some(*server) != from);
        }
        servers.push(to);
    } else if let Some(from) = from.filter(|from| *from != to && servers.contains(from)) {
        // With a replica too many, this is a repeat of a move that was cut short.
        if servers.len() <= now.view.wanted_replicas {
            let (to, from, id) = (&request.to, &request.from, now.region.id);
            let message = format!("{to} already has a replica of region {id}, so {from} keeps its own");
            return Err(Error::precondition(message));
        }
        servers.retain(|server| *server != from);
    }
    Ok(Placement { servers, leader: Some(to) })
}

fn region<'a>(view: &'a ClusterView, id: u64) -> Result<&'a Region> {
    let found = view.catalog.region(id).map(|(_, mapped)| mapped.region());
    found.ok_or_else(|| Error::invalid(format!("there is no region {id}: `regions` lists them")))
}

fn check_region_of(view: &ClusterView, table: &str, id: u64) -> Result<()> {
    let schema = &view.catalog.table_named(table)?.schema;
    if region(view, id)?.table_id != schema.id {
        return Err(Error::invalid(format!("region {id} does not belong to table {}", schema.name)));
    }
    Ok(())
}

async fn retry<F: Future<Output = Result<()>>>(attempt: impl Fn() -> F) -> Result<()> {
    let may_pass = |error: &Error| error.is_retryable() || error.code() == Code::FailedPrecondition;
    let started = Instant::now();
    loop {
        match attempt().await {
            Err(error) if may_pass(&error) && started.elapsed() < RETRY_PERIOD => sleep(RETRY_DELAY).await,
            result => return result.map_err(for_caller),
        }
    }
}

/// Makes a retryable error UNAVAILABLE: a region server's NOT_LEADER would tell the caller that this master does not
/// lead.
fn for_caller(error: Error) -> Error {
    if error.is_retryable() { Error::unavailable(error.message) } else { error }
}
