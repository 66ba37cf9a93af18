//! Wires a master, a region server or both to their ports, and runs them.

use crate::access::Access;
use crate::config::Config;
use crate::connections::{Acceptor, ConnectionLimit};
use crate::folder::Folder;
use crate::gateways::{self, Gateways};
use crate::listener::{self, Protocol};
use crate::ports::{Address, Ports};
use crate::roles::Roles;
use crate::telemetry::{self, Metrics};
use crate::tls::Tls;
use crate::{Options, Role, calls, console, grpc, process, web};
use anyhow::{Result, ensure};
use rangebase_client::{Client, internal};
use rangebase_hbase::GatewayMemory;
use rangebase_master::Master;
use rangebase_proto::Server;
use rangebase_proto::net::Dialer;
use rangebase_regionserver::{Exit, MemoryShares, RegionServer};
use std::sync::Arc;
use std::time::Duration;

const CONSOLE_TIMEOUT: Duration = Duration::from_secs(5);
const GAUGE_INTERVAL: Duration = Duration::from_millis(250);

/// All that a server needs before it opens its data: the configuration checked, the ports bound, the folder locked.
///
/// The main thread owns it during the start, and may block on files, as nothing is served yet.
struct Setup {
    role: Role,
    options: Options,
    config: Config,
    access: Arc<Access>,
    ports: Ports,
    tls: Option<Tls>,
    dialer: Dialer,
    folder: Folder,
}

/// Starts a server and runs it to its end. The outer error is a failure to start.
pub async fn run(role: Role, listen: Address, options: Options) -> Result<Result<Exit>> {
    let setup = Setup::new(role, listen, options).await?;
    let metrics = setup.ports.http.as_ref().map(|_| Metrics::start(setup.role.name())).transpose()?;
    #[cfg(target_os = "linux")]
    crate::allocator::watch(setup.options.memory.as_u64())?;
    let (roles, address) = (setup.open_roles().await?, setup.address());
    let (console_client, gateway_client) = (setup.client(CONSOLE_TIMEOUT)?, setup.client(gateways::TIMEOUT)?);
    let Setup { role, options, config, access, ports, tls, folder, .. } = setup;
    // The data folder must stay locked until the process is gone.
    std::mem::forget(folder);
    tracing::info!(
        role = role.name(),
        version = env!("CARGO_PKG_VERSION"),
        address,
        ports = ?ports.further(),
        data = %options.data.display(),
        tls = tls.is_some(),
        tokens = config.auth.is_some(),
        "listening"
    );
    if config.auth.is_some() && tls.is_none() && !ports.grpc.listener.local_addr()?.ip().is_loopback() {
        tracing::warn!("tokens and data cross the network unencrypted: set up [tls]");
    }

    let (grpc_tls, http_tls) = tls.map(|tls| (tls.grpc, tls.http)).unzip();
    let limit = ConnectionLimit::new(process::file_limit()?, roles.regions.is_some());
    let call_memory = calls::memory(options.memory.as_u64(), roles.regions.is_some());
    let (acceptor, router) = (Acceptor::new(ports.grpc.listener, "grpc", &limit), grpc::router(&roles, access.clone()));
    listener::spawn(acceptor, Protocol::Grpc, grpc_tls, router.await?, call_memory.clone());
    if let Some((port, metrics)) = ports.http.zip(metrics) {
        let console = console::router(internal::admin(&console_client), roles.master.is_some());
        let router = web::router(&roles, access, metrics, console);
        let acceptor = Acceptor::new(port.listener, "http", &limit);
        listener::spawn(acceptor, Protocol::Http, http_tls, router, call_memory.clone());
    }
    let memory = GatewayMemory::new(MemoryShares::of(options.memory.as_u64()).gateways);
    let gateways = Gateways { roles: &roles, address: &address, client: gateway_client, memory: memory.clone() };
    gateways.serve(ports.gateways, &limit, &config.gateway);
    tokio::spawn(async move {
        loop {
            memory.publish();
            rangebase_system::memory::publish("admin", call_memory.used(), call_memory.limit());
            tokio::time::sleep(GAUGE_INTERVAL).await;
        }
    });
    Ok(roles.run().await)
}

/// Runs `--recover` on a stopped server, which gives up the rest of a damaged log or the other masters. Unless
/// `confirmed`, it only says what that would do. Returns lines for the operator.
pub async fn recover(role: Role, listen: Address, options: Options, confirmed: bool) -> Result<Vec<String>> {
    ensure!(options.data.is_dir(), "there is no data folder at {}", options.data.display());
    let setup = Setup::new(role, listen, options).await?;
    let regions = async |zone, rack, map| {
        rangebase_regionserver::recover(&setup.regions_config(zone, rack), map, confirmed).await
    };
    Ok(match &setup.role {
        Role::Standalone if confirmed => {
            regions("", "", Some(rangebase_master::recover_map(setup.master_config()).await?)).await?
        }
        Role::Standalone => regions("", "", None).await?,
        Role::Master { .. } => rangebase_master::recover(setup.master_config(), confirmed).await?,
        Role::RegionServer { zone, rack, .. } => regions(zone, rack, None).await?,
    })
}

impl Setup {
    async fn new(role: Role, listen: Address, options: Options) -> Result<Self> {
        let config = options.config.as_deref().map(Config::load).transpose()?.unwrap_or_default();
        telemetry::start_logging(&config.log)?;
        let access = Arc::new(Access::load(&config, matches!(role, Role::Standalone))?);
        let ports = Ports::open(&listen, role.masters(), &options, &config).await?;
        let advertised = &ports.grpc.advertised;
        if let Role::Master { peers } = &role {
            ensure!(
                peers.is_empty() || peers.contains(advertised),
                "--peers must include this master's own address, {advertised}"
            );
        }
        let tls = config.tls.as_ref().map(|files| Tls::load(&config, files, &advertised.host)).transpose()?;
        let mut dialer = Dialer::default();
        if let Some(tls) = &tls {
            dialer = dialer.with_tls(tls.dialing.clone());
        }
        if let Some(token) = &access.server_token {
            dialer = dialer.with_token(token)?;
        }
        let folder = Folder::claim(&options.data, role.name())?;
        Ok(Self { role, options, config, access, ports, tls, dialer, folder })
    }

    fn address(&self) -> String {
        self.ports.grpc.advertised.to_string()
    }

    fn masters(&self) -> Vec<String> {
        match self.role.masters() {
            [] => vec![self.address()],
            named => named.iter().map(Address::to_string).collect(),
        }
    }

    fn master_config(&self) -> rangebase_master::Config {
        rangebase_master::Config {
            data_dir: self.folder.master(),
            address: self.address(),
            peers: self.masters(),
            standalone: matches!(self.role, Role::Standalone),
            dialer: self.dialer.clone(),
            hold_level: self.config.upgrade.hold_feature_level,
            tuning: self.config.master.tuning(),
        }
    }

    fn regions_config(&self, zone: &str, rack: &str) -> rangebase_regionserver::Config {
        let (zone, rack) = (zone.to_owned(), rack.to_owned());
        rangebase_regionserver::Config {
            data_dir: self.folder.regions(),
            server: Server { id: 0, address: self.address(), zone, rack, ports: self.ports.further() },
            masters: self.masters(),
            dialer: self.dialer.clone(),
            memory_bytes: self.options.memory.as_u64(),
            hold_level: self.config.upgrade.hold_feature_level,
            tuning: self.config.regionserver.tuning(),
        }
    }

    /// A client with the server's own credentials.
    fn client(&self, timeout: Duration) -> Result<Client> {
        Ok(internal::client(self.masters(), self.dialer.clone(), timeout)?)
    }

    async fn open_roles(&self) -> Result<Roles> {
        let stop = process::stop_signal()?;
        let open_master = || Master::open(self.master_config());
        let open_regions = |zone, rack| RegionServer::open(self.regions_config(zone, rack));
        let (master, regions) = match &self.role {
            Role::Standalone => (Some(open_master().await?), Some(open_regions("", "").await?)),
            Role::Master { .. } => (Some(open_master().await?), None),
            Role::RegionServer { zone, rack, .. } => (None, Some(open_regions(zone, rack).await?)),
        };
        let levels = master.iter().map(Master::level).chain(regions.iter().map(RegionServer::level));
        if let Some(in_force) = levels.map(|level| level.in_force()).max()
            && self.config.upgrade.hold_feature_level.is_some_and(|held| held < in_force)
        {
            tracing::warn!("feature level {in_force} is in force: hold_feature_level stops a rise, and undoes none");
        }
        Ok(Roles { master, regions, stop })
    }
}
