//! Starts a new table's regions, and opens the table once each has a leader.
//!
//! No client has a route until then, so a region whose servers fail meanwhile is simply replaced by another.

use super::garbage;
use crate::census::Mark;
use crate::scene::Scene;
use crate::scheduler::place_new_regions;
use crate::term::Term;
use crate::wire::Regions;
use crate::wire::command::Kind as Command;
use futures::future::join_all;
use futures::{StreamExt, stream};
use rangebase_proto::cluster::order::Kind;
use rangebase_proto::cluster::{CreateReplica, HeldReplica};
use rangebase_proto::{Error, Region, Replica, Result};
use std::sync::Arc;
use std::time::Duration;

const REGIONS_AT_ONCE: usize = 64;
const ELECTION_WAIT: Duration = Duration::from_secs(2);

/// One attempt; it is made again for as long as the table is being created.
pub async fn create(term: Arc<Term>, table_id: u64) -> Result<()> {
    replace(&term, term.survey(|scene| stranded(scene, table_id)).await).await?;
    let orders = term.survey(|scene| orders(scene, table_id)).await;
    let sent = stream::iter(orders).map(|order| start_region(&term, order)).buffer_unordered(REGIONS_AT_ONCE);
    if let Some(error) = sent.collect::<Vec<_>>().await.into_iter().find_map(Result::err) {
        term.look(|scene| scene.observed.failures.insert(table_id, error.message));
    }
    if term.expect(ELECTION_WAIT, |scene| leaderless(scene, table_id).next().is_none().then_some(())).await.is_some() {
        term.propose(0, Command::OpenTable(table_id)).await?;
    }
    Ok(())
}

fn leaderless<'a>(scene: &'a Scene, table_id: u64) -> impl Iterator<Item = &'a Region> {
    let unborn = scene.regions(scene.observed.census.marked_in(Mark::Unborn, table_id));
    unborn.filter(|region| scene.sighting(region.id).is_none())
}

fn orders(scene: &Scene, table_id: u64) -> Vec<CreateReplica> {
    let order = |region: &Region| {
        let servers: Vec<_> =
            scene.route(region).servers.into_iter().filter(|server| scene.is_serving(server.id)).collect();
        Some(CreateReplica {
            region: Some(region.clone()),
            schema: Some(scene.catalog.table(table_id)?.schema.clone()),
            leader_server_id: servers.first()?.id,
            servers,
        })
    };
    leaderless(scene, table_id).filter_map(order).collect()
}

/// The followers come first, so that they exist when the leader asks for their votes.
async fn start_region(term: &Term, order: CreateReplica) -> Result<()> {
    let region = order.region.clone().unwrap_or_default();
    let send = |server| term.order(server, &region, Kind::Create(order.clone()));
    let followers = join_all(order.servers.iter().skip(1).map(|server| send(server.id))).await;
    send(order.leader_server_id).await?;
    followers.into_iter().collect()
}

/// The regions of a table that is not yet open whose majority is out of reach.
fn stranded(scene: &Scene, table_id: u64) -> Vec<Region> {
    let is_stranded = |region: &&Region| {
        region.voters().filter(|voter| scene.is_serving(voter.server_id)).count() <= region.voters().count() / 2
    };
    let is_closed = scene.catalog.table(table_id).is_some_and(|table| table.creating);
    leaderless(scene, table_id).filter(|_| is_closed).filter(is_stranded).cloned().collect()
}

/// Puts empty regions on live servers in the place of `old`, which belong to one table.
pub async fn replace(term: &Arc<Term>, old: Vec<Region>) -> Result<()> {
    let Some(table_id) = old.first().map(|region| region.table_id) else { return Ok(()) };
    let outline = |scene: &mut Scene| Some((scene.outline(), scene.catalog.table(table_id)?.schema.replicas as usize));
    let placements =
        term.survey(outline).await.and_then(|(cluster, wanted)| place_new_regions(&cluster, old.len(), wanted));
    let placements = placements.ok_or_else(|| Error::unavailable("no region server is live"))?;
    let placed = |(region, servers): (&Region, Vec<u64>)| Region { replicas: replicas_on(&servers), ..region.clone() };
    let regions = old.iter().zip(placements).map(placed).collect();
    term.propose(0, Command::ReplaceRegions(Regions { regions })).await?;
    for region in old {
        for replica in &region.replicas {
            let held = HeldReplica { region_id: region.id, replica_id: replica.id, table_id, epoch: region.epoch };
            garbage::collect(term, replica.server_id, &[held]);
        }
    }
    Ok(())
}

/// The members of a new region, to which the catalog gives ids.
pub fn replicas_on(servers: &[u64]) -> Vec<Replica> {
    servers.iter().map(|&server_id| Replica { server_id, ..Replica::default() }).collect()
}
