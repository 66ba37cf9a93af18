//! The service that region servers offer each other beside Raft.

use crate::node::Slot;
use crate::snapshot;
use crate::wire::answer::Verdict;
use crate::wire::change::Kind;
use crate::wire::command::Task;
use crate::wire::region_peer_server::RegionPeer;
use crate::wire::{Answer, Manifest, MergeStep, Piece};
use rangebase_proto::{Empty, Error};
use tonic::{Request, Response, Status, Streaming};

pub struct PeerService(pub Slot);

#[tonic::async_trait]
impl RegionPeer for PeerService {
    async fn offer(&self, request: Request<Manifest>) -> Result<Response<Answer>, Status> {
        let (node, manifest) = (self.0.get()?, request.into_inner());
        node.check_cluster(manifest.cluster_id)?;
        check_addressee(&manifest, node.id())?;
        let verdict = node.ask(move |driver| Ok(driver.judge(&manifest).err().unwrap_or(Verdict::Accepted))).await?;
        Ok(Response::new(Answer { verdict: verdict.into() }))
    }

    async fn deliver(&self, request: Request<Streaming<Piece>>) -> Result<Response<Answer>, Status> {
        let verdict = snapshot::receive(self.0.get()?, request.into_inner()).await?;
        Ok(Response::new(Answer { verdict: verdict.into() }))
    }

    async fn propose(&self, request: Request<MergeStep>) -> Result<Response<Empty>, Status> {
        let (node, MergeStep { cluster_id, region_id, change }) = (self.0.get()?, request.into_inner());
        node.check_cluster(cluster_id)?;
        if !matches!(change.kind, Some(Kind::Freeze(_) | Kind::Thaw(_))) {
            return Err(Error::invalid("a neighbour may only freeze or thaw a region").into());
        }
        node.log(region_id, move |_| Ok(Task::Change(change))).await?;
        Ok(Response::new(Empty {}))
    }
}

/// A server that was wiped has the address of its earlier self, and must not take that one's replicas.
pub fn check_addressee(manifest: &Manifest, server_id: u64) -> Result<(), Error> {
    match manifest.state.region.replica_on(server_id) {
        Some(replica) if replica.id == manifest.replica_id => Ok(()),
        _ => Err(Error::precondition("the replica belongs to another server, or has been removed")),
    }
}
