//! One server: its ports, its folder and its process, across restarts.

use crate::{Port, Process, binary, command, wait_for, wait_until};
use nix::sys::signal::Signal;
use parking_lot::Mutex;
use rangebase_proto::data_client::DataClient;
use rangebase_proto::net::Dialer;
use rangebase_proto::{Request, Result, request, response};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

static HTTP: LazyLock<reqwest::Client> = LazyLock::new(|| {
    let builder = reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false).pool_max_idle_per_host(0);
    builder.build().expect("cannot build an HTTP client")
});

/// How a server is started, beyond its role, folder and ports.
#[derive(Clone, Debug, Default)]
pub struct Spec {
    pub flags: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// The text of its `--config` file, if not empty.
    pub config: String,
    /// A program and its arguments, which must exec the rest of the command line.
    pub launcher: Vec<String>,
}

/// A handle on one server. Clones share it.
#[derive(Clone, Debug)]
pub struct Node(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    name: String,
    role: &'static str,
    folder: PathBuf,
    /// By the name in `--NAME-listen`; the gRPC port's is empty.
    ports: Mutex<BTreeMap<String, Port>>,
    spec: Mutex<Spec>,
    process: Mutex<Option<Process>>,
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Node {
    pub(crate) fn new(name: String, role: &'static str, folder: &Path, ports: &[String], spec: Spec) -> Self {
        let names = ["", "http"].map(String::from).into_iter().chain(ports.iter().cloned());
        let ports = Mutex::new(names.map(|name| (name, Port::reserve())).collect());
        Self(Arc::new(Shared { name, role, folder: folder.into(), ports, spec: spec.into(), process: None.into() }))
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The gRPC port, as `HOST:PORT`.
    pub fn address(&self) -> String {
        self.port("")
    }

    /// `HOST:PORT` of "http", which is always open, or of a port named to [`Builder::port`](crate::Builder::port).
    pub fn port(&self, name: &str) -> String {
        self.0.ports.lock().get(name).unwrap_or_else(|| panic!("{} has no {name} port", self.name())).address()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.0.folder.join(self.name())
    }

    /// All that it has printed, over all its runs.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.data_dir().with_extension("log")).unwrap_or_default()).into_owned()
    }

    /// Changes how it starts next time.
    pub fn configure(&self, change: impl FnOnce(&mut Spec)) {
        change(&mut self.0.spec.lock());
    }

    /// Gives it another gRPC port for its next start.
    pub fn change_address(&self) {
        self.0.ports.lock().insert(String::new(), Port::reserve());
    }

    /// Starts the process without waiting for it.
    pub fn spawn(&self) {
        assert!(!self.is_running(), "{} is already running", self.name());
        let spec = self.0.spec.lock().clone();
        let mut words = spec.launcher.iter().map(PathBuf::from).chain([binary()]);
        let mut command = command(words.next().expect("the binary at least"));
        command.args(words).arg(self.0.role).arg("--data").arg(self.data_dir());
        for (name, port) in self.0.ports.lock().iter() {
            command.arg(if name.is_empty() { "--listen".into() } else { format!("--{name}-listen") });
            command.arg(port.address());
        }
        if !spec.config.is_empty() {
            let path = self.data_dir().with_extension("toml");
            fs::write(&path, &spec.config).expect("cannot write the configuration");
            command.arg("--config").arg(path);
        }
        command.args(&spec.flags).env_remove("RANGEBASE_CLUSTER").env_remove("RANGEBASE_TOKEN").envs(&spec.env);
        *self.0.process.lock() = Some(Process::spawn(&mut command, &self.data_dir().with_extension("log")));
    }

    /// Starts the process and waits until its gRPC port is open. It may not have joined the cluster yet.
    pub async fn start(&self) {
        self.spawn();
        wait_until(&format!("{} to listen", self.name()), async || {
            assert!(self.is_running(), "{} ended at its start", self.name());
            tokio::net::TcpStream::connect(self.address()).await.is_ok()
        })
        .await;
    }

    pub fn is_running(&self) -> bool {
        self.0.process.lock().as_mut().is_some_and(|process| process.exit_status().is_none())
    }

    /// `kill -9`. The process is gone on return.
    pub fn kill(&self) {
        self.0.process.lock().take();
    }

    /// [`kill`](Self::kill), then [`start`](Self::start).
    pub async fn restart(&self) {
        self.kill();
        self.start().await;
    }

    /// SIGTERM, and waits for the end.
    pub async fn stop(&self) -> ExitStatus {
        self.with_process(|process| process.signal(Signal::SIGTERM));
        self.exit().await
    }

    /// Waits until the process ends by itself.
    pub async fn exit(&self) -> ExitStatus {
        wait_for(&format!("{} to end", self.name()), async || self.with_process(Process::exit_status)).await
    }

    /// SIGSTOP.
    pub fn freeze(&self) {
        self.with_process(|process| process.signal(Signal::SIGSTOP));
    }

    /// SIGCONT.
    pub fn thaw(&self) {
        self.with_process(|process| process.signal(Signal::SIGCONT));
    }

    /// Kills it and deletes its data.
    pub fn wipe(&self) {
        self.kill();
        fs::remove_dir_all(self.data_dir()).expect("cannot delete the data folder");
    }

    /// Sets a failpoint's action, or clears it with "off", until the process ends. Needs a debug binary.
    pub async fn failpoint(&self, name: &str, action: &str) {
        let url = format!("http://{}/failpoints/{name}", self.port("http"));
        let send = async || HTTP.put(&url).body(action.to_owned()).send().await.ok();
        let status = wait_for(&url, send).await.status();
        assert!(status.is_success(), "{url} answered {status}: failpoints need a debug binary");
    }

    /// The sum of a metric's series, or `None` if it has none or the server does not answer.
    pub async fn metric(&self, name: &str) -> Option<f64> {
        let page = HTTP.get(format!("http://{}/metrics", self.port("http"))).send().await.ok()?.text().await.ok()?;
        let series =
            page.lines().filter_map(|line| line.strip_prefix(name)).filter(|rest| rest.starts_with([' ', '{']));
        series.filter_map(|rest| rest.rsplit(' ').next()?.parse().ok()).reduce(|sum: f64, value| sum + value)
    }

    /// One attempt at this very server: no routing and no retry. For clusters without TLS or tokens.
    pub async fn call(&self, table_id: u64, kind: request::Kind) -> Result<response::Kind> {
        let mut data = DataClient::new(Dialer::default().dial(&self.address())?);
        match data.call(Request { id: 1, table_id, kind: Some(kind) }).await?.into_inner().kind {
            Some(response::Kind::Error(error)) => Err(error),
            answer => Ok(answer.expect("an empty response")),
        }
    }

    pub fn pid(&self) -> u32 {
        self.with_process(|process| process.id())
    }

    /// See [`Process::cpu_time`].
    pub fn cpu_time(&self) -> Duration {
        self.with_process(|process| process.cpu_time())
    }

    /// See [`Process::peak_memory`].
    pub fn peak_memory(&self) -> u64 {
        self.with_process(|process| process.peak_memory())
    }

    /// The length of all the files in its data folder.
    pub fn disk_bytes(&self) -> u64 {
        self.files().iter().filter_map(|path| path.metadata().ok()).map(|metadata| metadata.len()).sum()
    }

    /// Every file in its data folder, at any depth.
    pub fn files(&self) -> Vec<PathBuf> {
        let (mut folders, mut files) = (vec![self.data_dir()], Vec::new());
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
                if path.is_dir() { folders.push(path) } else { files.push(path) }
            }
        }
        files.sort();
        files
    }

    pub(crate) fn with_process<T>(&self, act: impl FnOnce(&mut Process) -> T) -> T {
        act(self.0.process.lock().as_mut().unwrap_or_else(|| panic!("{} is not running", self.name())))
    }
}
