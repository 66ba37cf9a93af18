//! What a master has whether it leads or not.

use crate::Config;
use crate::catalog::{self, Catalog};
use crate::events::Events;
use crate::rpc::RpcClient;
use crate::wire::Answer;
use crate::wire::command::Kind;
use parking_lot::Mutex;
use rangebase_proto::cluster::Support;
use rangebase_proto::{Code, Error, Result, level};
use rangebase_replication::state_machine::{self, Peer, Replicated, Start};
use rangebase_replication::{DataFolder, FeatureLevel, Identity, RaftReceiver};
use std::sync::OnceLock;

/// Shared by all tasks of a master for the life of the process. No mutex in it is held across an `await`.
pub struct MasterContext {
    pub config: Config,
    pub folder: Mutex<DataFolder>,
    /// Never below the catalog's.
    pub level: FeatureLevel,
    pub raft_receiver: RaftReceiver,
    /// Set once this master belongs to a cluster.
    pub replica: OnceLock<CatalogReplica>,
    pub rpc: RpcClient,
    pub events: Events,
    /// Why there is no leader yet, for the message to callers that are refused.
    pub waiting_for: Mutex<String>,
}

impl MasterContext {
    pub fn own_support(&self) -> Support {
        let (cluster_id, node_id) =
            self.replica.get().map_or((0, 0), |own| (own.identity.cluster_id, own.identity.node_id));
        let (address, hold_level) = (self.config.address.clone(), self.config.hold_level);
        Support { cluster_id, node_id, address, supported_level: level::SUPPORTED, hold_level }
    }

    pub fn not_leader(&self) -> Error {
        let address = &self.config.address;
        let Some(leader_address) = self.other_leader() else {
            let cause = self.waiting_for.lock();
            return Error::new(Code::NotLeader, format!("no master leads: {address} waits for {cause}"));
        };
        Error { leader_address, ..Error::new(Code::NotLeader, format!("{address} is not the leading master")) }
    }

    pub fn other_leader(&self) -> Option<String> {
        let status = self.replica.get()?.catalog.status();
        let leader = status.borrow().leader_address.clone();
        leader.filter(|leader| *leader != self.config.address && !status.borrow().leading)
    }
}

/// This master's identity and its replica of the catalog. The replica's own thread applies commands, and waits while
/// anyone holds the catalog's read lock.
#[derive(Clone)]
pub struct CatalogReplica {
    pub identity: Identity,
    pub catalog: Replicated<Catalog>,
}

impl CatalogReplica {
    pub fn open(config: &Config, identity: Identity, receiver: RaftReceiver, start: Start) -> Result<Self> {
        let (dir, address, dialer) = (config.catalog_dir(), config.address.clone(), config.dialer.clone());
        let catalog = Replicated::open(state_machine::Config { dir, identity, address, dialer, receiver, start })?;
        Ok(Self { identity, catalog })
    }

    /// A repeat with the same `request_id`, unless that is 0, gets the first answer.
    pub async fn propose(&self, request_id: u64, kind: Kind) -> Result<Answer> {
        catalog::decode_answer(self.catalog.propose(catalog::encode_command(request_id, kind)).await?)
    }

    pub fn other_members(&self) -> impl Iterator<Item = Peer> {
        self.members().into_iter().filter(|member| member.node_id != self.identity.node_id)
    }

    pub fn members(&self) -> Vec<Peer> {
        self.catalog.status().borrow().members.clone()
    }
}
