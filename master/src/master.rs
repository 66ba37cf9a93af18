//! One master process: it joins the masters' Raft group, and keeps a [`LeaderState`] whenever it leads.

use crate::context::{CatalogReplica, MasterContext};
use crate::events::Events;
use crate::leader::{LeaderState, Leadership};
use crate::rpc::RpcClient;
use crate::wire::masters_server::MastersServer;
use crate::{Config, executor, gauges, group};
use parking_lot::Mutex;
use rangebase_proto::admin_server::AdminServer;
use rangebase_proto::cluster::coordinator_server::CoordinatorServer;
use rangebase_proto::net::Connections;
use rangebase_proto::{Code, Error, Result, limits};
use rangebase_replication::{FeatureLevel, RaftReceiver};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::service::RoutesBuilder;

const LEADER_TRANSFER_TIMEOUT: Duration = Duration::from_secs(3);

/// A handle on one master, for any task.
#[derive(Clone)]
pub struct Master(Arc<Leadership>);

impl Master {
    pub async fn open(mut config: Config) -> Result<Self> {
        let folder = group::open_folder(&config)?;
        config.dialer = folder.level().named_by(&config.dialer);
        let context = MasterContext {
            level: folder.level(),
            raft_receiver: RaftReceiver::new(folder.level()),
            folder: Mutex::new(folder),
            replica: OnceLock::new(),
            rpc: RpcClient(Connections::new(config.dialer.clone())),
            events: Events::default(),
            waiting_for: Mutex::new("an election".to_owned()),
            config,
        };
        group::resume(&context)?;
        Ok(Self(Arc::new(Leadership { context: Arc::new(context), current: watch::Sender::new(None) })))
    }

    pub fn add_routes(&self, routes: &mut RoutesBuilder) {
        let size = limits::MESSAGE_BYTES;
        routes.add_service(AdminServer::from_arc(self.0.clone()).max_decoding_message_size(size));
        routes.add_service(CoordinatorServer::from_arc(self.0.clone()).max_decoding_message_size(size));
        routes.add_service(MastersServer::from_arc(self.0.context.clone()));
        if !self.0.context.config.standalone {
            routes.add_service(self.0.context.raft_receiver.service());
        }
    }

    pub fn level(&self) -> &FeatureLevel {
        &self.0.context.level
    }

    /// Whether it leads, or follows a leader.
    pub fn is_ready(&self) -> bool {
        self.0.current.borrow().is_some() || self.0.context.other_leader().is_some()
    }

    /// Runs until `stop`. Fails if its storage does, or if the cluster has gone on without it.
    pub async fn run(&self, stop: CancellationToken) -> Result<()> {
        let work = async {
            let replica = group::join_cluster(&self.0.context).await?;
            tokio::try_join!(group::keep_membership(&self.0.context, replica), self.lead_when_elected(replica))
                .map(|_| ())
        };
        let result = stop.run_until_cancelled(work).await.unwrap_or(Ok(()));
        self.step_down();
        if let Some(replica) = self.0.context.replica.get() {
            _ = timeout(LEADER_TRANSFER_TIMEOUT, replica.catalog.transfer_leadership()).await;
        }
        result
    }

    async fn lead_when_elected(&self, replica: &CatalogReplica) -> Result<()> {
        let mut status = replica.catalog.status();
        loop {
            self.step_down();
            let ended = |_| Error::new(Code::Internal, "the masters' Raft thread has ended");
            let elected = status.wait_for(|now| now.leading || now.fault.is_some()).await.map_err(ended)?.clone();
            if let Some(fault) = elected.fault {
                return Err(fault);
            }
            let lead = async {
                group::complete_bootstrap(&self.0.context, replica).await;
                let master = Arc::new(LeaderState::new(self.0.context.clone(), replica.clone()));
                self.0.current.send_replace(Some(master.clone()));
                metrics::gauge!("rangebase_master_leading").set(1);
                let detail = format!("{} leads the masters", self.0.context.config.address);
                self.0.context.events.of_cluster("master", detail, "it won an election");
                executor::run(&master).await;
            };
            tokio::select! {
                () = lead => {}
                _ = status.wait_for(|now| !now.leading || now.term != elected.term || now.fault.is_some()) => {}
            }
        }
    }

    fn step_down(&self) {
        metrics::gauge!("rangebase_master_leading").set(0);
        metrics::gauge!("rangebase_feature_level_holders").set(0);
        gauges::publish(None);
        if let Some(master) = self.0.current.send_replace(None) {
            master.end();
        }
    }
}
