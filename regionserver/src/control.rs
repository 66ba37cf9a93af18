//! The service through which the master gives orders and asks about replicas.

use crate::contact::Contact;
use crate::driver::{Driver, DriverHandle, MemberChange};
use crate::node::Node;
use crate::region::FIRST_POSITION;
use crate::slot::Slot;
use crate::wire::change::Kind as ChangeKind;
use crate::wire::command::Admin;
use crate::wire::snapshot_answer::Verdict;
use crate::wire::{ApplyState, Change, RegionState, SnapshotHeader};
use crate::{repair, snapshot, upkeep};
use rangebase_proto::cluster::order::Kind;
use rangebase_proto::cluster::region_control_server::RegionControl;
use rangebase_proto::cluster::{
    CreateReplica, InspectRequest, Order, ReplicaState, StatsRequest, StatsResponse, Summons, Support,
};
use rangebase_proto::net::Dialer;
use rangebase_proto::{Empty, Error, Result, level};
use rangebase_replication::LogPosition;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tonic::{Request, Response, Status};

const CHECKSUM_TIMEOUT: Duration = Duration::from_secs(1);

pub struct ControlService {
    pub slot: Slot<(Arc<Node>, DriverHandle)>,
    pub contact: Arc<Contact>,
    /// The one that the heartbeats use.
    pub dialer: Dialer,
}

#[tonic::async_trait]
impl RegionControl for ControlService {
    async fn execute(&self, request: Request<Order>) -> Result<Response<Empty>, Status> {
        let (node, driver) = self.slot.get()?;
        if !self.contact.is_enrolled.load(Relaxed) {
            return Err(Error::unavailable("the region server has not reached a master of its cluster yet").into());
        }
        execute(node, driver, request.into_inner()).await?;
        Ok(Response::new(Empty {}))
    }

    async fn inspect(&self, request: Request<InspectRequest>) -> Result<Response<ReplicaState>, Status> {
        let ((node, driver), InspectRequest { region_id, start_checksum, await_checksum, read_through }) =
            (self.slot.get()?, request.into_inner());
        if start_checksum != 0 {
            driver.propose(region_id, move |_| Ok(Admin::Checksum(start_checksum))).await?;
        }
        if let Some(rows) = &read_through {
            repair::read_rows_for_peer(node, driver, region_id, rows).await?;
        }
        if await_checksum != 0 {
            let mut checksums =
                driver.ask(move |driver| Ok(driver.replica(region_id)?.shared.checksums.subscribe())).await?;
            let has_it = checksums.wait_for(|checksums| checksums.iter().any(|(known, _)| *known == await_checksum));
            let _ = tokio::time::timeout(CHECKSUM_TIMEOUT, has_it).await.is_ok();
        }
        let state = driver.ask(move |driver| driver.inspect(region_id, await_checksum)).await?;
        Ok(Response::new(ReplicaState { read_through: read_through.is_some(), ..state }))
    }

    async fn get_support(&self, _: Request<Empty>) -> Result<Response<Support>, Status> {
        let (node, _) = self.slot.get()?;
        Ok(Response::new(Support {
            cluster_id: node.identity.cluster_id,
            node_id: node.id(),
            address: node.config.server.address.clone(),
            supported_level: level::SUPPORTED,
            hold_level: node.config.hold_level,
        }))
    }

    async fn summon(&self, request: Request<Summons>) -> Result<Response<Empty>, Status> {
        // An address that cannot be dialled would end the heartbeats, and with them the server.
        self.dialer.dial(&request.get_ref().master)?;
        self.contact.note_announcement(request.into_inner())?;
        Ok(Response::new(Empty {}))
    }

    async fn stats(&self, request: Request<StatsRequest>) -> Result<Response<StatsResponse>, Status> {
        let table_id = request.into_inner().table_id;
        let families = self.slot.get()?.0.blocking(move |node| node.store.stats(table_id)).await?;
        Ok(Response::new(StatsResponse { families }))
    }
}

async fn execute(node: &Arc<Node>, driver: &DriverHandle, Order { region_id: id, epoch, kind }: Order) -> Result<()> {
    let members = |step| driver.propose(id, move |driver| driver.plan_members(id, epoch, step));
    let change = |kind| driver.propose(id, move |_| Ok(Admin::Change(Change { epoch, kind: Some(kind) })));
    match kind.ok_or_else(|| Error::invalid("the order is of no known kind"))? {
        Kind::Create(order) => create(node, driver, order).await,
        Kind::DestroyReplica(replica_id) => {
            driver.ask_about(move |_| vec![id], move |driver| driver.destroy_replica(id, replica_id)).await
        }
        Kind::AddLearner(replica) => members(MemberChange::AddLearner(replica)).await,
        Kind::PromoteReplica(replica_id) => members(MemberChange::Promote(replica_id)).await,
        Kind::RemoveReplica(replica_id) => members(MemberChange::Remove(replica_id)).await,
        Kind::TransferLeader(replica_id) => {
            driver.ask(move |driver| driver.transfer_leadership(id, epoch, replica_id)).await
        }
        Kind::Split(mut split) => {
            if split.key.is_empty() {
                let too_small = || Error::precondition(format!("region {id} has fewer than two rows: give a key"));
                split.key = upkeep::measure(node, driver, id).await?.ok_or_else(too_small)?;
            }
            change(ChangeKind::Split(split)).await
        }
        Kind::MergeRight(right) => change(ChangeKind::BeginMerge(right)).await,
        Kind::SetSchema(schema) => {
            let version = driver.ask(move |driver| Ok(driver.leader(id)?.summary.state.schema.version)).await?;
            if version >= schema.version { Ok(()) } else { change(ChangeKind::Schema(schema)).await }
        }
        Kind::FlushTable(table_id) => {
            node.blocking(move |node| node.store.flush_table(table_id)).await?.map_err(Into::into)
        }
        Kind::CompactTable(table_id) => {
            upkeep::sweep_table(node, driver, table_id).await?;
            node.blocking(move |node| node.store.compact_table(table_id)).await?
        }
        Kind::DropTable(table_id) => {
            let regions = move |driver: &Driver| driver.regions_of(table_id);
            driver.ask_about(regions, move |driver| driver.destroy_table(table_id)).await?;
            upkeep::drop_unwanted_families(node, driver).await
        }
        Kind::GiveUpUnreadable(_) => driver.ask(move |driver| driver.allow_loss(id)).await,
        Kind::ForceSoleMember(_) => {
            driver.ask_about(move |_| vec![id], move |driver| driver.force_sole_member(id, epoch)).await
        }
    }
}

async fn create(node: &Arc<Node>, driver: &DriverHandle, order: CreateReplica) -> Result<()> {
    let (region, schema) = (order.region.unwrap_or_default(), order.schema.unwrap_or_default());
    let stranger = || Error::precondition(format!("region {} has no replica on this server", region.id));
    let (id, replica_id) = (region.id, region.replica_on(node.id()).ok_or_else(stranger)?.id);
    let known = node.addresses.servers();
    driver.tell(move |driver| driver.learn_servers([known, order.servers].concat()));

    let LogPosition { index, term } = FIRST_POSITION;
    let header = SnapshotHeader {
        cluster_id: node.identity.cluster_id,
        replica_id,
        state: RegionState { region, schema, ..RegionState::default() },
        applied: ApplyState { index, term, ..ApplyState::default() },
    };
    match snapshot::install(node, driver, header, Vec::new(), None, order.leader_server_id == node.id()).await? {
        Verdict::Busy => {
            Err(node.disk.refusal().unwrap_or_else(|| Error::unavailable(format!("region {id} must wait"))))
        }
        Verdict::Accepted | Verdict::NotNeeded | Verdict::Destroyed => Ok(()),
    }
}
