//! Wires a master, a region server or both to their ports, and runs them.

use super::access::Access;
use super::config::{Config, Grant};
use super::connections::{Acceptor, Budget};
use super::folder::Folder;
use super::listener::{self, Protocol};
use super::ports::{Address, Port, Ports};
use super::telemetry::{self, Metrics};
use super::tls::Tls;
use super::{Options, Role, calls, console, grpc, process, web};
use anyhow::{Result, ensure};
use rangebase_client::{Client, internal};
use rangebase_hbase::{Availability, Gateway, Memory};
use rangebase_master::Master;
use rangebase_proto::Server;
use rangebase_proto::net::{Dialer, Rights};
use rangebase_regionserver::{Exit, MemoryShares, RegionServer};
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;
use tokio_util::sync::CancellationToken;

/// How long the gateways retry a request: long enough for a failover, and within HBase clients' own timeout.
const GATEWAY_TIMEOUT: Duration = Duration::from_secs(30);
const CONSOLE_TIMEOUT: Duration = Duration::from_secs(5);
const AVAILABILITY_INTERVAL: Duration = Duration::from_millis(100);
const GAUGE_INTERVAL: Duration = Duration::from_millis(250);

/// The roles that this process runs.
#[derive(Clone)]
pub struct Node {
    pub master: Option<Master>,
    pub regions: Option<RegionServer>,
    address: String,
    masters: Vec<String>,
    dialer: Dialer,
    stop: CancellationToken,
}

/// All that a server needs before it opens its data: checked, bound and locked.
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
    super::allocator::watch(setup.options.memory.as_u64())?;
    let node = Node::open(&setup).await?;
    let Setup { role, options, config, access, ports, tls, folder, .. } = setup;
    // It stays locked until the process is gone.
    std::mem::forget(folder);
    tracing::info!(
        role = role.name(),
        version = env!("CARGO_PKG_VERSION"),
        address = node.address,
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
    let budget = Budget::new(process::file_limit()?, node.regions.is_some());
    let call_memory = calls::budget(options.memory.as_u64(), node.regions.is_some());
    let acceptor = Acceptor::new(ports.grpc.listener, "grpc", &budget);
    listener::spawn(
        acceptor,
        Protocol::Grpc,
        grpc_tls,
        grpc::router(&node, access.clone()).await?,
        call_memory.clone(),
    );
    if let Some((port, metrics)) = ports.http.zip(metrics) {
        let client = internal::client(node.masters.clone(), node.dialer.clone(), CONSOLE_TIMEOUT)?;
        let console = console::router(internal::admin(&client), node.master.is_some());
        let acceptor = Acceptor::new(port.listener, "http", &budget);
        listener::spawn(
            acceptor,
            Protocol::Http,
            http_tls,
            web::router(&node, access, metrics, console),
            call_memory.clone(),
        );
    }
    let gateway_memory = Memory::new(MemoryShares::of(options.memory.as_u64()).gateways);
    node.serve_gateways(ports.hbase, ports.zookeeper, ports.thrift, &budget, &gateway_memory, &config)?;
    tokio::spawn(async move {
        loop {
            gateway_memory.publish();
            rangebase_hbase::memory::publish("admin", &[&call_memory]);
            tokio::time::sleep(GAUGE_INTERVAL).await;
        }
    });
    Ok(node.run().await)
}

/// Has a stopped server go on from what it has or, unless `confirmed`, says what that would do.
pub async fn recover(role: Role, listen: Address, options: Options, confirmed: bool) -> Result<()> {
    ensure!(options.data.is_dir(), "there is no data folder at {}", options.data.display());
    let setup = Setup::new(role, listen, options).await?;
    let regions = async |zone, rack, map| {
        rangebase_regionserver::recover(&setup.regions_config(zone, rack), map, confirmed).await
    };
    let lines = match &setup.role {
        Role::Standalone if confirmed => {
            regions("", "", Some(rangebase_master::recover_map(setup.master_config()).await?)).await?
        }
        Role::Standalone => regions("", "", None).await?,
        Role::Master { .. } => rangebase_master::recover(setup.master_config(), confirmed).await?,
        Role::RegionServer { zone, rack, .. } => regions(zone, rack, None).await?,
    };
    for line in lines {
        writeln!(io::stdout(), "{line}")?;
    }
    Ok(())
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
        if let Some(token) = access.server_token() {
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
}

impl Node {
    async fn open(setup: &Setup) -> Result<Self> {
        let stop = process::stop_signal()?;
        let open_master = || Master::open(setup.master_config());
        let open_regions = |zone, rack| RegionServer::open(setup.regions_config(zone, rack));
        let (master, regions) = match &setup.role {
            Role::Standalone => (Some(open_master().await?), Some(open_regions("", "").await?)),
            Role::Master { .. } => (Some(open_master().await?), None),
            Role::RegionServer { zone, rack, .. } => (None, Some(open_regions(zone, rack).await?)),
        };
        let levels = master.iter().map(Master::level).chain(regions.iter().map(RegionServer::level));
        if let Some(in_force) = levels.map(|level| level.in_force()).max()
            && setup.config.upgrade.hold_feature_level.is_some_and(|held| held < in_force)
        {
            tracing::warn!("feature level {in_force} is in force: hold_feature_level stops a rise, and undoes none");
        }
        let (address, masters, dialer) = (setup.address(), setup.masters(), setup.dialer.clone());
        Ok(Self { master, regions, address, masters, dialer, stop })
    }

    /// False from the moment that the server is told to stop, so that load balancers turn away in time.
    pub fn is_ready(&self) -> bool {
        !self.stop.is_cancelled()
            && self.master.as_ref().is_none_or(Master::is_ready)
            && self.regions.as_ref().is_none_or(|regions| regions.is_ready() && !regions.is_isolated())
    }

    /// A server cannot tell masters that are down from masters that only it has lost. It turns new clients away in
    /// both cases: in the first, no other server could look up a region for them either.
    fn availability(&self) -> Availability {
        match &self.regions {
            Some(regions) if regions.is_isolated() => Availability::Isolated,
            Some(regions) if self.master.is_none() && !regions.reaches_master() => Availability::KnownRegions,
            _ if self.is_ready() => Availability::Full,
            _ => Availability::KnownRegions,
        }
    }

    async fn report_availability(self, gateway: Gateway) {
        loop {
            tokio::time::sleep(AVAILABILITY_INTERVAL).await;
            gateway.set_availability(self.availability());
        }
    }

    /// The gateways serve through the hand-over, until the process ends.
    fn serve_gateways(
        &self,
        hbase: Option<Port>,
        zookeeper: Option<Port>,
        thrift: Option<Port>,
        budget: &Arc<Budget>,
        memory: &Memory,
        config: &Config,
    ) -> Result<()> {
        if let Some(port) = hbase {
            let settings = rangebase_hbase::Config {
                client: self.gateway_client(config.gateway.hbase_rights)?,
                rpc_address: Some(port.advertised.to_string()),
                standalone: self.master.is_some() && self.regions.is_some(),
                scanner_lease: config.gateway.scanner_lease(),
            };
            let gateway = Gateway::with_memory(settings, memory.clone());
            gateway.set_availability(self.availability());
            tokio::spawn(self.clone().report_availability(gateway.clone()));
            if let Some(port) = zookeeper {
                let (gateway, acceptor) = (gateway.clone(), Acceptor::new(port.listener, "zookeeper", budget));
                tokio::spawn(async move { gateway.serve_zookeeper(acceptor, CancellationToken::new()).await });
            }
            let acceptor = Acceptor::new(port.listener, "hbase", budget);
            tokio::spawn(async move { gateway.serve_rpc(acceptor, CancellationToken::new()).await });
        }
        if let Some(port) = thrift {
            let client = self.gateway_client(config.gateway.thrift_rights)?;
            let acceptor = Acceptor::new(port.listener, "thrift", budget);
            tokio::spawn(rangebase_hbase::thrift::serve_with_memory(
                client,
                acceptor,
                memory.clone(),
                CancellationToken::new(),
            ));
        }
        Ok(())
    }

    /// A client that carries the server's own credentials, but does only what `grant` allows.
    fn gateway_client(&self, grant: Option<Grant>) -> Result<Client> {
        let client = internal::client(self.masters.clone(), self.dialer.clone(), GATEWAY_TIMEOUT)?;
        let rights = grant.map_or(Rights::Admin, Rights::from);
        Ok(match &self.regions {
            Some(regions) => internal::with_local(client, &self.address, regions.local(), rights),
            None => internal::with_rights(client, rights),
        })
    }

    async fn run(&self) -> Result<Exit> {
        // In `standalone` the master outlasts the region server, which needs it while it hands over.
        let regions_ended = CancellationToken::new();
        let regions = async {
            let exit = match &self.regions {
                Some(regions) => regions.run(self.stop.clone()).await?,
                None => {
                    self.stop.cancelled().await;
                    Exit::Stopped
                }
            };
            regions_ended.cancel();
            anyhow::Ok(exit)
        };
        let master = async {
            if let Some(master) = &self.master {
                master.run(regions_ended.clone()).await?;
            }
            anyhow::Ok(())
        };
        Ok(tokio::try_join!(regions, master)?.0)
    }
}
