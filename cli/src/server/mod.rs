//! `standalone`, `master` and `regionserver`: from flags to a running process.
//!
//! Everything that can be refused without touching the data (flags, configuration, certificates, ports) is checked
//! before the data folder is opened.

mod access;
#[cfg(target_os = "linux")]
mod allocator;
mod calls;
mod config;
mod connections;
mod console;
mod folder;
mod grpc;
mod listener;
mod node;
mod ports;
mod process;
mod telemetry;
mod tls;
mod versions;
mod web;

use anyhow::Result;
use bytesize::ByteSize;
use clap::error::ErrorKind;
use clap::{Args, Subcommand};
use ports::Address;
use rangebase_proto::DEFAULT_ADDRESS;
use std::path::PathBuf;

const MIN_MEMORY: ByteSize = ByteSize::mib(16);

#[derive(Subcommand)]
pub enum Command {
    /// Run a master and a region server in one process
    Standalone {
        /// Where clients and servers connect
        #[arg(long, value_name = "HOST:PORT", default_value = DEFAULT_ADDRESS)]
        listen: Address,
        /// Open HBase's usual ports: 16020 (RPC), 2181 (ZooKeeper) and 9090 (Thrift)
        #[arg(long)]
        hbase: bool,
        #[command(flatten)]
        recovery: Recovery,
        #[command(flatten)]
        options: Options,
    },
    /// Run a master, which keeps the catalog and balances regions
    Master {
        /// Where clients and servers connect
        #[arg(long, value_name = "HOST:PORT")]
        listen: Address,
        /// Every master's advertised address, this one's included
        #[arg(long, value_name = "A,B,C", value_delimiter = ',')]
        peers: Vec<Address>,
        /// After the loss of the masters' majority: show what making this stopped master the only one would do
        #[arg(long)]
        recover: bool,
        /// With --recover: do it, and exit
        #[arg(long, requires = "recover")]
        yes: bool,
        #[command(flatten)]
        options: Options,
    },
    /// Run a region server, which stores and serves rows; --cluster names the masters
    Regionserver {
        /// Where clients and servers connect
        #[arg(long, value_name = "HOST:PORT")]
        listen: Address,
        /// A region's replicas are spread over zones
        #[arg(long, value_name = "NAME")]
        zone: Option<String>,
        /// Within a zone, a region's replicas are spread over racks
        #[arg(long, value_name = "NAME")]
        rack: Option<String>,
        #[command(flatten)]
        recovery: Recovery,
        #[command(flatten)]
        options: Options,
    },
}

#[derive(Args)]
pub struct Recovery {
    /// After damage to a log: show what going on without the rest of that log would do to this stopped server
    #[arg(long)]
    recover: bool,
    /// With --recover: do it, and exit
    #[arg(long, requires = "recover")]
    yes: bool,
}

/// The flags that every server takes.
#[derive(Args)]
pub struct Options {
    /// The data folder, created if absent
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// The address by which others reach this server [default: that of --listen]
    #[arg(long, value_name = "HOST[:PORT]")]
    advertise: Option<String>,
    /// The budget for caches, write buffers and calls under way
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = parse_memory)]
    memory: ByteSize,
    /// A TOML file with TLS, tokens, logging and tuning
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Allow ports beyond loopback that do not authenticate their clients
    #[arg(long)]
    insecure: bool,
    /// Serve the web console, /metrics, /health and /ready
    #[arg(long, value_name = "HOST:PORT")]
    http_listen: Option<Address>,
    /// Serve HBase's RPC protocol
    #[arg(long, value_name = "HOST:PORT")]
    hbase_listen: Option<Address>,
    /// Answer the ZooKeeper lookups of HBase clients
    #[arg(long, value_name = "HOST:PORT")]
    zookeeper_listen: Option<Address>,
    /// Serve HBase's Thrift protocol
    #[arg(long, value_name = "HOST:PORT")]
    thrift_listen: Option<Address>,
}

/// What a process runs.
enum Role {
    Standalone,
    Master { peers: Vec<Address> },
    RegionServer { masters: Vec<Address>, zone: String, rack: String },
}

impl Role {
    fn name(&self) -> &'static str {
        match self {
            Self::Standalone => "standalone",
            Self::Master { .. } => "master",
            Self::RegionServer { .. } => "regionserver",
        }
    }

    /// The masters that the command line names.
    fn masters(&self) -> &[Address] {
        match self {
            Self::Standalone => &[],
            Self::Master { peers: masters } | Self::RegionServer { masters, .. } => masters,
        }
    }
}

/// Serves until the process is told to stop, then ends it. Returns only if the server cannot start.
pub fn run(command: Command, cluster: Option<String>) -> Result<()> {
    let (role, listen, recovery, options) = match command {
        Command::Standalone { listen, hbase, recovery, mut options } => {
            if hbase {
                options.hbase_listen.get_or_insert(listen.with_port(16020));
                options.zookeeper_listen.get_or_insert(listen.with_port(2181));
                options.thrift_listen.get_or_insert(listen.with_port(9090));
            }
            (Role::Standalone, listen, recovery, options)
        }
        Command::Master { listen, peers, recover, yes, options } => {
            (Role::Master { peers }, listen, Recovery { recover, yes }, options)
        }
        Command::Regionserver { listen, zone, rack, recovery, options } => {
            let masters = cluster
                .ok_or_else(|| "a region server needs --cluster with the masters' addresses".to_owned())
                .and_then(|list| list.split(',').map(str::parse).collect())
                .unwrap_or_else(|cause| clap::Error::raw(ErrorKind::ValueValidation, cause + "\n").exit());
            let (zone, rack) = (zone.unwrap_or_default(), rack.unwrap_or_default());
            (Role::RegionServer { masters, zone, rack }, listen, recovery, options)
        }
    };
    if recovery.recover {
        return tokio::runtime::Runtime::new()?.block_on(node::recover(role, listen, options, recovery.yes));
    }
    process::run(node::run(role, listen, options))
}

fn parse_memory(text: &str) -> Result<ByteSize, String> {
    match text.parse::<ByteSize>() {
        Ok(size) if size >= MIN_MEMORY => Ok(size),
        Ok(_) => Err(format!("the least is {MIN_MEMORY}; give a unit, as in 4GiB")),
        Err(_) => Err("write a size such as 512MiB or 4GiB".to_owned()),
    }
}
