//! A throwaway Rangebase for the tests of an application: real processes, on loopback ports of their own.
//!
//! ```no_run
//! # async fn example() -> rangebase_client::Result<()> {
//! let server = rangebase_testing::TestServer::start().await;
//! let users = server.client().create_table(rangebase_client::Schema::new("users").family("profile")).await?;
//! # Ok(()) }
//! ```
//!
//! It runs the binary that `RANGEBASE_BIN` names, or the one in the test's own target folder, or else `rangebase` from
//! the `PATH`. So a test builds without RocksDB. What cannot be done is a panic, with the cause and the servers' logs.

#![warn(missing_docs)]

mod guard;
#[allow(missing_docs, reason = "public only through `internal`")]
mod port;
mod process;

/// For Rangebase's own tests. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::guard::command;
    pub use crate::port::Port;
}

use process::ServerProcess;
use rangebase_client::{Client, IntoBytes, internal as raw};
use rangebase_proto::server_status::State;
use rangebase_proto::{ClusterStatus, LocateRequest};
use std::fmt;
use std::time::{Duration, Instant};
use tempfile::TempDir;

const MOST_SERVERS: usize = 16;
/// Enough for an unoptimised binary on a busy machine.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const POLL_TIMEOUT: Duration = Duration::from_secs(1);

/// An empty Rangebase. Dropping it kills its processes and deletes their data, so keep it in a variable.
///
/// The processes also end if the test's own process is killed. Tests that run at once each get their own.
#[must_use = "dropping it stops the server"]
pub struct TestServer {
    /// The processes are dropped before their folder.
    servers: Vec<ServerProcess>,
    /// `None` in a standalone server.
    master: Option<ServerProcess>,
    client: Client,
    address: String,
    _folder: TempDir,
}

impl TestServer {
    /// Starts `rangebase standalone`, and returns once it serves.
    pub async fn start() -> Self {
        let folder = scratch_folder();
        let standalone = ServerProcess::start("standalone", folder.path().join("standalone"), None);
        Self::once_ready(vec![standalone], None, folder).await
    }

    /// Starts a master and so many region servers, from 1 to 16. With three, a table serves while one is down.
    pub async fn cluster(region_servers: usize) -> Self {
        assert!((1..=MOST_SERVERS).contains(&region_servers), "a test cluster has 1 to {MOST_SERVERS} region servers");
        let folder = scratch_folder();
        let master = ServerProcess::start("master", folder.path().join("master"), None);
        let server = |index| {
            ServerProcess::start("regionserver", folder.path().join(format!("server{index}")), Some(master.address()))
        };
        Self::once_ready((0..region_servers).map(server).collect(), Some(master), folder).await
    }

    async fn once_ready(servers: Vec<ServerProcess>, master: Option<ServerProcess>, folder: TempDir) -> Self {
        let address = master.as_ref().unwrap_or(&servers[0]).address();
        let client = Client::builder(&address).connect_lazy().expect("the address is well formed");
        let this = Self { servers, master, client, address, _folder: folder };
        this.wait_until_ready().await;
        this
    }

    /// A client with the default settings.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// What [`Client::connect`] and `--cluster` take.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The number, from 0, of the region server that leads this row's region.
    pub async fn leader_of(&self, table: &str, row: impl IntoBytes) -> usize {
        let (admin, row) = (raw::admin(&self.client), row.into_bytes());
        let schema = admin.schema(table).await.unwrap_or_else(|error| panic!("cannot find the leader: {error}"));
        let request = LocateRequest { table: table.into(), key: schema.placement_key(&row), before: false, limit: 1 };
        self.wait_for("the row has no leader", || async {
            let route = admin.locate(request.clone()).await.ok()?.routes.pop()?;
            let leader = &route.leader()?.address;
            self.servers.iter().position(|server| server.address() == *leader && server.is_running())
        })
        .await
    }

    /// Kills a region server with SIGKILL. A standalone server has the number 0.
    pub fn kill(&self, server: usize) {
        self.server(server).kill();
    }

    /// Starts a region server again on its data, after killing it if it runs. Returns once its port is open; a call
    /// that comes before it serves is retried by the client.
    pub async fn restart(&self, server: usize) {
        let server = self.server(server);
        server.restart();
        self.wait_for("the server does not listen", || async {
            tokio::net::TcpStream::connect(server.address()).await.ok()
        })
        .await;
    }

    fn server(&self, number: usize) -> &ServerProcess {
        let count = self.servers.len();
        self.servers.get(number).unwrap_or_else(|| panic!("there is no server {number}: the {count} count from 0"))
    }

    /// Until every server is known, and every feature may be used.
    async fn wait_until_ready(&self) {
        let admin = raw::admin(&self.client.with_timeout(POLL_TIMEOUT));
        let is_ready = |status: &ClusterStatus| {
            let live = status.servers.iter().filter(|server| server.state() == State::Live).count();
            status.ready && live == self.servers.len() && status.feature_level == status.supported_feature_level
        };
        self.wait_for("Rangebase is not ready", || async { admin.status().await.ok().filter(is_ready) }).await;
    }

    async fn wait_for<T, F: Future<Output = Option<T>>>(&self, otherwise: &str, attempt: impl Fn() -> F) -> T {
        let started = Instant::now();
        while started.elapsed() < PATIENCE {
            assert!(self.processes().filter(|process| process.is_running()).count() > 0, "{otherwise}: all are killed");
            if let Some(found) = attempt().await {
                return found;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        let logs: Vec<_> = self.processes().map(ServerProcess::end_of_log).collect();
        panic!("{otherwise} after {PATIENCE:?}\n{}", logs.join("\n"))
    }

    fn processes(&self) -> impl Iterator<Item = &ServerProcess> {
        self.master.iter().chain(&self.servers)
    }
}

impl fmt::Debug for TestServer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("TestServer").field("address", &self.address).finish_non_exhaustive()
    }
}

fn scratch_folder() -> TempDir {
    TempDir::with_prefix("rangebase-test-").unwrap_or_else(|error| panic!("cannot make a temporary folder: {error}"))
}
