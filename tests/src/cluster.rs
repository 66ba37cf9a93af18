//! A set of servers in a scratch folder, and the ways to talk to it.

use crate::{Node, Output, Spec, rangebase, run, wait_for, wait_until};
use rangebase_client::Client;
use rangebase_client::internal::{self, RawAdmin, RawTable};
use rangebase_proto::net::Dialer;
use rangebase_proto::server_status::State;
use rangebase_proto::{LocateRequest, Route};
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use tempfile::TempDir;

/// The deadline of each request, long enough for a machine that is busy with other tests.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const LOG_LINES_SHOWN: usize = 40;

/// Describes a cluster: `standalone`, unless masters or servers are asked for.
#[derive(Clone, Default)]
pub struct Builder {
    masters: usize,
    servers: usize,
    spec: Spec,
    ports: Vec<String>,
    dialer: Dialer,
    cli_flags: Vec<String>,
}

impl Builder {
    pub fn masters(mut self, count: usize) -> Self {
        self.masters = count;
        self
    }

    /// Region servers. They bring one master, unless told otherwise.
    pub fn servers(mut self, count: usize) -> Self {
        self.servers = count;
        self.masters = self.masters.max(1);
        self
    }

    /// The program of every server, such as an earlier release. Commands still run the usual one.
    pub fn binary(mut self, path: &Path) -> Self {
        self.spec.binary = Some(path.into());
        self
    }

    /// More flags for every process. [`Node::configure`] changes one alone.
    pub fn flags(mut self, flags: &[&str]) -> Self {
        self.spec.flags.extend(flags.iter().map(ToString::to_string));
        self
    }

    /// More lines for every process's TOML file.
    pub fn config(mut self, toml: &str) -> Self {
        self.spec.config += &format!("{toml}\n");
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.spec.env.insert(name.into(), value.into());
        self
    }

    /// Opens `--NAME-listen` on every region server, or on `standalone`.
    pub fn port(mut self, name: &str) -> Self {
        self.ports.push(name.into());
        self
    }

    /// How the harness's clients and commands get into a secured cluster.
    pub fn credentials(mut self, dialer: Dialer, cli_flags: &[&str]) -> Self {
        self.dialer = dialer;
        self.cli_flags = cli_flags.iter().map(ToString::to_string).collect();
        self
    }

    /// Starts every process and waits until the cluster is ready.
    pub async fn start(self) -> Cluster {
        let cluster = self.prepare();
        cluster.start().await;
        cluster
    }

    /// Lays the cluster out and starts nothing, so that nodes can be configured one by one.
    pub fn prepare(self) -> Cluster {
        let folder = TempDir::with_prefix("rangebase-test-").expect("cannot make a scratch folder");
        let node = |name, role, ports| Node::new(name, role, folder.path(), ports, self.spec.clone());
        let masters: Vec<_> = (0..self.masters).map(|index| node(format!("master{index}"), "master", &[])).collect();
        let standalone = masters.is_empty().then(|| node("standalone".into(), "standalone", &self.ports));
        let mut cluster = Cluster { masters, servers: standalone.into_iter().collect(), folder, builder: self };
        if cluster.masters.len() > 1 {
            let peers = ["--peers".into(), cluster.address()];
            cluster.masters.iter().for_each(|master| master.configure(|spec| spec.flags.extend(peers.clone())));
        }
        for _ in 0..cluster.builder.servers {
            cluster.prepare_server();
        }
        cluster
    }
}

/// Dropping it kills every process, and fails the test if one of them panicked.
pub struct Cluster {
    /// Empty in `standalone`.
    pub masters: Vec<Node>,
    /// The region servers, or `standalone`'s one process.
    pub servers: Vec<Node>,
    folder: TempDir,
    builder: Builder,
}

impl Cluster {
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub async fn standalone() -> Self {
        Self::builder().start().await
    }

    /// A scratch folder that goes away with the cluster.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Leaves the folder, with its logs and data, in place after the drop.
    pub fn keep(&mut self) {
        self.folder.disable_cleanup(true);
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.masters.iter().chain(&self.servers)
    }

    pub fn node_at(&self, address: &str) -> &Node {
        self.nodes().find(|node| node.address() == address).unwrap_or_else(|| panic!("no node is at {address}"))
    }

    /// What `--cluster` takes.
    pub fn address(&self) -> String {
        let contacts = if self.masters.is_empty() { &self.servers } else { &self.masters };
        contacts.iter().map(Node::address).collect::<Vec<_>>().join(",")
    }

    /// Starts every process that is not running, and waits until the cluster is ready.
    pub async fn start(&self) {
        for nodes in [&self.masters, &self.servers] {
            futures::future::join_all(nodes.iter().filter(|node| !node.is_running()).map(Node::start)).await;
        }
        self.wait_ready().await;
    }

    /// Waits until a master leads, it hears from every running server, and every region has a leader.
    pub async fn wait_ready(&self) {
        let admin = internal::admin(&self.client_with_timeout(Duration::from_secs(5)));
        let running: Vec<_> = self.servers.iter().filter(|node| node.is_running()).collect();
        wait_until("the cluster to be ready", async || {
            running.iter().for_each(|node| assert!(node.is_running(), "{} has ended", node.name()));
            let Ok(status) = admin.status().await else { return false };
            let heard = status.servers.iter().filter(|server| !matches!(server.state(), State::Suspect | State::Dead));
            let heard: Vec<_> = heard.filter_map(|server| Some(&server.server.as_ref()?.address)).collect();
            (status.ready || self.servers.is_empty()) && running.iter().all(|node| heard.contains(&&node.address()))
        })
        .await;
    }

    /// Adds a region server without starting it.
    pub fn prepare_server(&mut self) -> Node {
        let mut spec = self.builder.spec.clone();
        spec.flags.extend(["--cluster".into(), self.address()]);
        let name = format!("server{}", self.servers.len());
        let node = Node::new(name, "regionserver", self.folder(), &self.builder.ports, spec);
        self.servers.push(node.clone());
        node
    }

    /// Starts one more region server, and waits until the master knows it.
    pub async fn add_server(&mut self) -> Node {
        let node = self.prepare_server();
        node.start().await;
        self.wait_ready().await;
        node
    }

    /// Adds a master without starting it. Its `--peers` are the others in `self.masters`, and itself.
    pub fn prepare_master(&mut self, name: &str) -> Node {
        let node = Node::new(name.into(), "master", self.folder(), &[], self.builder.spec.clone());
        self.masters.push(node.clone());
        node.configure(|spec| spec.flags.extend(["--peers".into(), self.address()]));
        node
    }

    /// A new client, with nothing cached.
    pub fn client(&self) -> Client {
        self.client_with_timeout(REQUEST_TIMEOUT)
    }

    pub fn client_with_timeout(&self, timeout: Duration) -> Client {
        let masters = self.address().split(',').map(String::from).collect();
        internal::client(masters, self.builder.dialer.clone(), timeout).expect("cannot make a client")
    }

    /// Opens connections with the credentials of the harness's clients.
    pub fn dialer(&self) -> &Dialer {
        &self.builder.dialer
    }

    /// The Admin service in wire types, on a new client.
    pub fn admin(&self) -> RawAdmin {
        internal::admin(&self.client())
    }

    /// A table in wire types, on a new client.
    pub async fn table(&self, name: &str) -> RawTable {
        internal::table(&self.client(), name).await.unwrap_or_else(|error| panic!("cannot open {name}: {error}"))
    }

    /// The master's route for a placement key, once it names a leader.
    pub async fn route(&self, table: &str, key: impl AsRef<[u8]>) -> Route {
        let admin = self.admin();
        let request = LocateRequest { table: table.into(), key: key.as_ref().to_vec().into(), before: false, limit: 1 };
        wait_for(&format!("a leader in {table}"), async || {
            admin.locate(request.clone()).await.ok()?.routes.pop().filter(|route| route.leader().is_some())
        })
        .await
    }

    /// The server that the master takes for the leader of a placement key.
    pub async fn leader_of(&self, table: &str, key: impl AsRef<[u8]>) -> &Node {
        self.node_at(&self.route(table, key).await.leader().expect("waited for").address)
    }

    pub async fn leading_master(&self) -> &Node {
        let admin = self.admin();
        self.node_at(&wait_for("a leading master", async || admin.status().await.ok()).await.leading_master)
    }

    /// `rangebase ARGS`, aimed at this cluster but not yet started.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = rangebase(&[]);
        if !args.contains(&"--timeout") {
            command.arg("--timeout").arg(format!("{}s", REQUEST_TIMEOUT.as_secs()));
        }
        command.args(&self.builder.cli_flags).args(args).env("RANGEBASE_CLUSTER", self.address());
        command
    }

    /// Runs `rangebase ARGS` against this cluster.
    pub async fn cli(&self, args: &[&str]) -> Output {
        run(self.command(args), b"").await
    }

    /// Waits until `check` is clean, and panics with its problems if it never is.
    pub async fn wait_healthy(&self) {
        let admin = self.admin();
        let mut shown = Vec::new();
        wait_until("a clean check", async || {
            let problems = admin.check().await.map_or_else(|error| vec![error.message], |report| report.problems);
            if problems != shown {
                problems.iter().for_each(|problem| eprintln!("check: {problem}"));
                shown = problems;
            }
            shown.is_empty()
        })
        .await;
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.nodes().for_each(Node::kill);
        let crash = self.nodes().find_map(|node| Some(format!("{}: {}", node.name(), unplanned_panic(&node.log())?)));
        let failed = std::thread::panicking() || crash.is_some();
        if failed {
            for node in self.nodes() {
                let log = node.log();
                let lines: Vec<_> = log.lines().collect();
                let end = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
                eprintln!("---- {} at {}\n{end}", node.name(), node.address());
            }
        }
        if failed || std::env::var_os("RANGEBASE_KEEP").is_some() {
            self.keep();
            eprintln!("The logs and data are kept in {}", self.folder().display());
        }
        if let Some(crash) = crash.filter(|_| !std::thread::panicking()) {
            panic!("{crash}");
        }
    }
}

/// The first panic in a log that no failpoint asked for.
fn unplanned_panic(log: &str) -> Option<String> {
    let reports = log.lines().zip(log.lines().skip(1).chain([""]));
    let mut panics = reports.filter(|(place, _)| place.contains("panicked at"));
    panics.find(|(_, message)| !message.contains("failpoint")).map(|(place, message)| format!("{place} {message}"))
}
