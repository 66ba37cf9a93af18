//! Starts a new table's regions, and opens the table once each has a leader.
//!
//! No client has a route until then, so a region whose servers fail meanwhile is simply replaced by another.

use super::garbage;
use crate::leader::LeaderState;
use crate::observed::RegionFlag;
use crate::scheduler::place_new_regions;
use crate::view::ClusterView;
use crate::wire::Regions;
use crate::wire::command::Kind as Command;
use futures::future::join_all;
use futures::{StreamExt, stream};
use rangebase_proto::cluster::CreateReplica;
use rangebase_proto::cluster::order::Kind;
use rangebase_proto::{Error, Region, Replica, Result};
use std::sync::Arc;
use std::time::Duration;

const REGIONS_AT_ONCE: usize = 64;
const ELECTION_TIMEOUT: Duration = Duration::from_secs(2);

/// One attempt to start the table's regions. It is repeated for as long as any of them has yet to start.
pub async fn create(master: Arc<LeaderState>, table_id: u64) -> Result<()> {
    replace(&master, master.with_stats(|view| stranded(view, table_id)).await, "a majority is unreachable").await?;
    let orders = master.with_stats(|view| orders(view, table_id)).await;
    let sent = stream::iter(orders).map(|order| start_region(&master, order)).buffer_unordered(REGIONS_AT_ONCE);
    if let Some(error) = sent.collect::<Vec<_>>().await.into_iter().find_map(Result::err)
        && master.view(|view| view.observed.failures.insert(table_id, error.message.clone())).is_none()
    {
        tracing::info!(table_id, %error, "a new region did not start; the master keeps trying");
    }
    if master.wait_until(ELECTION_TIMEOUT, |view| leaderless(view, table_id).next().is_none()).await {
        master.propose(0, Command::OpenTable(table_id)).await?;
    }
    Ok(())
}

fn leaderless<'a>(view: &'a ClusterView, table_id: u64) -> impl Iterator<Item = &'a Region> {
    let unstarted = view.regions(view.observed.stats.flagged_in(RegionFlag::Unstarted, table_id));
    unstarted.filter(|region| view.leader_of(region.id).is_none())
}

fn orders(view: &ClusterView, table_id: u64) -> Vec<CreateReplica> {
    let order = |region: &Region| {
        let servers: Vec<_> =
            view.route(region).servers.into_iter().filter(|server| view.is_serving(server.id)).collect();
        Some(CreateReplica {
            region: Some(region.clone()),
            schema: Some(view.catalog.table(table_id)?.schema.clone()),
            leader_server_id: servers.first()?.id,
            servers,
        })
    };
    leaderless(view, table_id).filter_map(order).collect()
}

/// The followers come first, so that they exist when the leader asks for their votes.
async fn start_region(master: &LeaderState, order: CreateReplica) -> Result<()> {
    let region = order.region.clone().unwrap_or_default();
    let send = |server| master.order(server, &region, Kind::Create(order.clone()));
    let followers = join_all(order.servers.iter().skip(1).map(|server| send(server.id))).await;
    send(order.leader_server_id).await?;
    followers.into_iter().collect()
}

/// The regions of a table that is not yet open whose majority is unreachable.
fn stranded(view: &ClusterView, table_id: u64) -> Vec<Region> {
    let is_stranded = |region: &&Region| view.serving_voters(region).count() <= region.voters().count() / 2;
    let is_closed = view.catalog.table(table_id).is_some_and(|table| table.creating);
    leaderless(view, table_id).filter(|_| is_closed).filter(is_stranded).cloned().collect()
}

/// Puts empty regions on live servers in the place of `old`, which belong to one table.
pub async fn replace(master: &Arc<LeaderState>, old: Vec<Region>, reason: &str) -> Result<()> {
    let Some(table_id) = old.first().map(|region| region.table_id) else { return Ok(()) };
    let input = |view: &mut ClusterView| Some((view.placement_input(), view.catalog.table(table_id)?.schema.replicas));
    let input = master.with_stats(input).await;
    let placements = input.and_then(|(cluster, wanted)| place_new_regions(&cluster, old.len(), wanted as usize));
    let placements = placements.ok_or_else(|| Error::unavailable("no region server is live"))?;
    let placed = |(region, servers): (&Region, Vec<u64>)| Region { replicas: replicas_on(&servers), ..region.clone() };
    let regions = old.iter().zip(placements).map(placed).collect();
    master.propose(0, Command::ReplaceRegions(Regions { regions })).await?;
    for region in old {
        tracing::info!(
            region = region.id,
            table_id,
            epoch = region.epoch,
            reason,
            "replacing a region with an empty one"
        );
        region.replicas.iter().for_each(|replica| garbage::collect_replica(master, &region, replica));
    }
    Ok(())
}

/// The members of a new region, to which the catalog gives ids.
pub fn replicas_on(servers: &[u64]) -> Vec<Replica> {
    servers.iter().map(|&server_id| Replica { server_id, ..Replica::default() }).collect()
}
