//! A simulated region server. To the master it is a real one, with its own port and connection.

use crate::world::World;
use parking_lot::Mutex;
use rangebase_proto::cluster::coordinator_client::CoordinatorClient;
use rangebase_proto::cluster::region_control_server::{RegionControl, RegionControlServer};
use rangebase_proto::cluster::{
    HeartbeatRequest, InspectRequest, Order, RegisterRequest, ReplicaState, StatsRequest, StatsResponse, Summons,
    Support,
};
use rangebase_proto::level::{self, InForce};
use rangebase_proto::net::{Connection, Dialer};
use rangebase_proto::{Empty, PROTOCOL_VERSION, Server, ServerCounters};
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

// As in a real region server.
const PERIOD: Duration = Duration::from_secs(1);
const LEAST_PAUSE: Duration = Duration::from_millis(5);
const PAUSE_PER_REGION: Duration = Duration::from_micros(100);

#[derive(Clone)]
struct Simulated {
    server: Server,
    in_force: Arc<InForce>,
    world: Arc<Mutex<World>>,
}

/// Registers a server, which then runs until the process ends.
pub async fn start(master: &str, world: Arc<Mutex<World>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut server = Server { address: listener.local_addr().unwrap().to_string(), ..Server::default() };
    let in_force = Arc::new(InForce::default());
    let mut master = CoordinatorClient::new(Dialer::default().for_server(in_force.clone()).dial(master).unwrap());
    let request = RegisterRequest { protocol_version: PROTOCOL_VERSION, server: Some(server.clone()), replaces: 0 };
    let given = rangebase_tests::wait_for("a registration", async || master.register(request.clone()).await.ok()).await;
    let given = given.into_inner();
    server.id = given.server_id;
    in_force.set(given.cluster_id, given.feature_level);

    let simulated = Simulated { server, in_force, world };
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    let service = RegionControlServer::new(simulated.clone());
    tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(service, incoming));
    tokio::spawn(simulated.send_heartbeats(master));
}

impl Simulated {
    async fn send_heartbeats(self, mut master: CoordinatorClient<Connection>) {
        let (id, cluster_id, mut base_report_id) = (self.server.id, self.in_force.cluster_id(), 0);
        let news = self.world.lock().news(id);
        loop {
            // Logs make a real disk's free space drift.
            let disk_free_bytes = (1 << 40) + rand::random_range(0..1 << 20);
            let counters = Some(ServerCounters { disk_free_bytes, disk_reserve_bytes: 1 << 30, ..Default::default() });
            let (server, report) = (Some(self.server.clone()), self.world.lock().report(id, base_report_id));
            let beat = HeartbeatRequest { protocol_version: PROTOCOL_VERSION, cluster_id, server, counters, ..report };
            let answer = master.heartbeat(beat).await.map(Response::into_inner).unwrap_or_default();
            self.in_force.set(cluster_id, self.in_force.level().max(answer.feature_level));
            base_report_id = if self.in_force.level() >= level::INCREMENTAL_MASTER { answer.report_id } else { 0 };

            let pause = (LEAST_PAUSE + PAUSE_PER_REGION * self.world.lock().replica_count(id) as u32).min(PERIOD);
            sleep(pause).await;
            _ = timeout(PERIOD - pause, news.notified()).await;
        }
    }
}

#[tonic::async_trait]
impl RegionControl for Simulated {
    async fn execute(&self, request: Request<Order>) -> Result<Response<Empty>, Status> {
        self.world.lock().execute(self.server.id, request.into_inner())?;
        Ok(Response::new(Empty {}))
    }

    async fn inspect(&self, _: Request<InspectRequest>) -> Result<Response<ReplicaState>, Status> {
        Err(Status::unimplemented("a simulated server has no log and no rows to inspect"))
    }

    async fn stats(&self, _: Request<StatsRequest>) -> Result<Response<StatsResponse>, Status> {
        Ok(Response::new(StatsResponse::default()))
    }

    async fn summon(&self, _: Request<Summons>) -> Result<Response<Empty>, Status> {
        Ok(Response::new(Empty {}))
    }

    async fn get_support(&self, _: Request<Empty>) -> Result<Response<Support>, Status> {
        Ok(Response::new(Support {
            cluster_id: self.in_force.cluster_id(),
            node_id: self.server.id,
            address: self.server.address.clone(),
            supported_level: level::SUPPORTED,
            hold_level: None,
        }))
    }
}
