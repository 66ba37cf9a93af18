//! Masters joining the group, and finding out that they were removed from it.

use super::bootstrap;
use crate::context::{CatalogReplica, MasterContext};
use crate::duplicates;
use crate::rpc::MASTER_CALL_TIMEOUT;
use crate::wire::command::Kind;
use crate::wire::masters_client::MastersClient;
use crate::wire::masters_server::Masters;
use crate::wire::{JoinRequest, ProbeResponse};
use futures::future::join_all;
use rangebase_proto::caller::is_version_refusal;
use rangebase_proto::{Code, Empty, Error, Result, limits};
use rangebase_replication::state_machine::Peer;
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::{Instant, sleep};
use tonic::{Request, Response, Status};

const MASTERS: usize = 9;
const JOIN_INTERVAL: Duration = Duration::from_millis(50);
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

#[tonic::async_trait]
impl Masters for MasterContext {
    async fn probe(&self, _: Request<Empty>) -> Result<Response<ProbeResponse>, Status> {
        let (peers, support) = (self.config.all_masters(), self.own_support());
        let (cluster_id, node_id) = (support.cluster_id, support.node_id);
        let generation = self.replica.get().map_or(0, |replica| replica.catalog.read().generation);
        Ok(Response::new(ProbeResponse { cluster_id, node_id, peers, generation, support: Some(support) }))
    }

    async fn join(&self, request: Request<JoinRequest>) -> Result<Response<Empty>, Status> {
        admit(self, request.into_inner()).await?;
        Ok(Response::new(Empty {}))
    }
}

async fn admit(context: &MasterContext, request: JoinRequest) -> Result<()> {
    let JoinRequest { cluster_id, node_id, address, generation } = request;
    let replica = context.replica.get().filter(|replica| replica.identity.cluster_id == cluster_id);
    let replica = replica.ok_or_else(|| Error::unavailable("it does not belong to this cluster"))?;
    if context.config.standalone {
        return Err(Error::precondition("it runs as `standalone`, which takes no further masters"));
    }
    if replica.catalog.read().removed_masters.contains(&node_id) {
        return Err(Error::precondition("this master was removed; to add it again, empty its data folder"));
    }
    replica.catalog.read_index().await?;
    check_generation(generation, replica.catalog.read().generation)?;
    let members = replica.members();
    if let Some(member) = members.iter().find(|member| member.node_id == node_id) {
        duplicates::check_master(context, member, &address).await?;
    }
    // The caller has the address, so the master that had it before has lost its data.
    if let Some(former) = members.iter().find(|member| member.address == address && member.node_id != node_id) {
        if former.node_id == replica.identity.node_id {
            return Err(Error::precondition(format!("two masters advertise the address {address}")));
        }
        replica.propose(0, Kind::RemoveMaster(former.node_id)).await?;
        replica.catalog.remove(former.node_id).await?;
        tracing::info!(
            master = former.node_id,
            reason = "a new master has its address",
            "removed the former master at {address}"
        );
    } else if members.iter().all(|member| member.node_id != node_id) {
        limits::check("with this one, the cluster", members.len() + 1, "masters", MASTERS)?;
    }
    if !is_voter(&members, node_id, &address) {
        replica.catalog.add_learner(node_id, address.clone()).await?;
        replica.catalog.promote(node_id).await?;
        context.events.of_cluster("master", format!("{address} joined the masters"), "it asked to");
    }
    Ok(())
}

/// Refuses a catalog from before a recovery: the recovered log may contradict its own.
fn check_generation(own: Option<u64>, theirs: u64) -> Result<()> {
    if own.is_some_and(|own| own < theirs) {
        let message = "the masters were recovered without this one; to add it again, empty its data folder";
        return Err(Error::precondition(message));
    }
    Ok(())
}

fn is_voter(members: &[Peer], node_id: u64, address: &str) -> bool {
    members.iter().any(|member| member.node_id == node_id && member.address == address && !member.learner)
}

/// Asks to become a voter until it is one, and fails once the cluster has gone on without this master.
pub async fn keep_membership(context: &MasterContext, replica: &CatalogReplica) -> Result<()> {
    let (own_address, node_id) = (&context.config.address, replica.identity.node_id);
    let (started, mut is_joining) = (Instant::now(), true);
    loop {
        let status = replica.catalog.status().borrow().clone();
        let mut others: BTreeSet<String> = context.config.all_masters().into_iter().collect();
        others.extend(status.members.iter().filter(|member| member.node_id != node_id).map(|m| m.address.clone()));
        others.remove(own_address);
        let votes = is_voter(&status.members, node_id, own_address);
        if is_joining && votes && status.leader_address.is_some() {
            bootstrap::remove_start_marker(context);
            is_joining = false;
        }
        if status.leading && !votes {
            _ = replica.catalog.add_learner(node_id, own_address.clone()).await;
        }
        let asks = !status.leading && (!votes || status.leader_address.is_none());
        let visits = join_all(others.iter().map(|address| visit(context, replica, address, asks))).await;
        visits.into_iter().collect::<Result<()>>()?;
        let hurries = is_joining && started.elapsed() < 10 * WATCH_INTERVAL;
        sleep(if hurries { JOIN_INTERVAL } else { WATCH_INTERVAL }).await;
    }
}

/// Probes another master, and perhaps asks it to admit this one. Fails only if this master must stop.
async fn visit(context: &MasterContext, replica: &CatalogReplica, address: &str, asks_to_join: bool) -> Result<()> {
    let Ok(probe) = context.rpc.probe(address).await else { return Ok(()) };
    let (cluster_id, node_id) = (replica.identity.cluster_id, replica.identity.node_id);
    if probe.cluster_id != cluster_id {
        if probe.cluster_id != 0 {
            *context.waiting_for.lock() = format!("its peers, but {address} belongs to another cluster");
        }
        return Ok(());
    }
    context.level.add_checksum().await;
    let has_catalog = !replica.members().is_empty();
    let generation = has_catalog.then(|| replica.catalog.read().generation);
    check_generation(generation, probe.generation)?;
    if !asks_to_join {
        return Ok(());
    }
    let request = JoinRequest { cluster_id, node_id, address: context.config.address.clone(), generation };
    let answer = match join(context, address, request.clone()).await {
        // `--peers` need not name the leader: it may be the very master that this one replaces.
        Err(error) if !error.leader_address.is_empty() => join(context, &error.leader_address, request).await,
        answer => answer,
    };
    match answer {
        Err(error) if is_version_refusal(&error) => Ok(()),
        Err(error) if matches!(error.code(), Code::FailedPrecondition | Code::LimitExceeded) => {
            Err(Error::precondition(format!("refused by {error}")))
        }
        _ => Ok(()),
    }
}

async fn join(context: &MasterContext, address: &str, request: JoinRequest) -> Result<Empty> {
    context.rpc.call(address, MASTER_CALL_TIMEOUT, async |link| MastersClient::new(link).join(request).await).await
}
