//! Where the other region servers are, and the connections to them.

use crate::directory::Leadership;
use parking_lot::RwLock;
use rangebase_proto::net::{Connection, Connections, Dialer};
use rangebase_proto::{Code, Error, Region, Result, Route, Server};
use std::collections::BTreeMap;

pub struct Addresses {
    servers: RwLock<BTreeMap<u64, Server>>,
    connections: Connections,
}

impl Addresses {
    pub fn new(dialer: Dialer) -> Self {
        Self { servers: RwLock::default(), connections: Connections::new(dialer) }
    }

    pub fn servers(&self) -> Vec<Server> {
        self.servers.read().values().cloned().collect()
    }

    /// Returns whether anything changed.
    pub fn replace(&self, servers: Vec<Server>) -> bool {
        let servers: BTreeMap<u64, Server> = servers.into_iter().map(|server| (server.id, server)).collect();
        let is_changed = *self.servers.read() != servers;
        if is_changed {
            self.connections.retain(|address| servers.values().any(|server| server.address == address));
            *self.servers.write() = servers;
        }
        is_changed
    }

    /// `WrongServer` for a server that has left the cluster.
    pub fn connect(&self, server_id: u64) -> Result<Connection> {
        let address = self.servers.read().get(&server_id).map(|server| server.address.clone());
        let address = address.ok_or_else(|| Error::new(Code::WrongServer, format!("server {server_id} is unknown")))?;
        self.connections.to(&address)
    }

    /// Turns a caller away from this replica, and tells it where to go.
    pub fn not_leader(&self, region: &Region, leadership: Leadership) -> Error {
        let book = self.servers.read();
        let servers = region.replicas.iter().filter_map(|replica| book.get(&replica.server_id).cloned()).collect();
        let Leadership { server_id: leader_server_id, term } = leadership;
        let cause = if leader_server_id == 0 { "has no leader" } else { "is changing, or has another leader" };
        let route = Route { region: Some(region.clone()), leader_server_id, servers, term };
        Error { route: Some(route.into()), ..Error::new(Code::NotLeader, format!("region {} {cause}", region.id)) }
    }
}
