//! The service that region servers offer each other beside Raft.

use crate::driver::DriverHandle;
use crate::node::Node;
use crate::slot::Slot;
use crate::snapshot;
use crate::wire::change::Kind;
use crate::wire::command::Admin;
use crate::wire::region_peer_server::RegionPeer;
use crate::wire::snapshot_answer::Verdict;
use crate::wire::{MergeStep, SnapshotAnswer, SnapshotChunk, SnapshotHeader};
use rangebase_proto::{Empty, Error};
use std::sync::Arc;
use tonic::{Request, Response, Status, Streaming};

pub struct PeerService(pub Slot<(Arc<Node>, DriverHandle)>);

#[tonic::async_trait]
impl RegionPeer for PeerService {
    async fn offer(&self, request: Request<SnapshotHeader>) -> Result<Response<SnapshotAnswer>, Status> {
        let ((node, driver), header) = (self.0.get()?, request.into_inner());
        node.check_cluster(header.cluster_id)?;
        snapshot::check_addressee(&header, node.id())?;
        let verdict =
            driver.ask(move |driver| Ok(driver.check_snapshot(&header).err().unwrap_or(Verdict::Accepted))).await?;
        Ok(Response::new(SnapshotAnswer { verdict: verdict.into() }))
    }

    async fn deliver(&self, request: Request<Streaming<SnapshotChunk>>) -> Result<Response<SnapshotAnswer>, Status> {
        let (node, driver) = self.0.get()?;
        let verdict = snapshot::receive(node, driver, request.into_inner()).await?;
        Ok(Response::new(SnapshotAnswer { verdict: verdict.into() }))
    }

    async fn propose(&self, request: Request<MergeStep>) -> Result<Response<Empty>, Status> {
        let ((node, driver), MergeStep { cluster_id, region_id, change }) = (self.0.get()?, request.into_inner());
        node.check_cluster(cluster_id)?;
        if !matches!(change.kind, Some(Kind::Freeze(_) | Kind::Thaw(_))) {
            return Err(Error::invalid("a neighbour may only freeze or thaw a region").into());
        }
        driver.propose(region_id, move |_| Ok(Admin::Change(change))).await?;
        Ok(Response::new(Empty {}))
    }
}
