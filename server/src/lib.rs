//! A server process: a master, a region server or both, behind their ports, with access control, TLS, telemetry and
//! the web console.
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
mod embedded;
mod folder;
mod gateways;
mod grpc;
mod listener;
mod ports;
mod process;
mod roles;
mod startup;
mod telemetry;
mod tls;
mod versions;
mod web;

pub use embedded::run_embedded;
pub use ports::Address;
pub use roles::Roles;
pub use startup::recover;

use anyhow::Result;
use bytesize::ByteSize;
use clap::Args;
use std::path::PathBuf;

const MIN_MEMORY: ByteSize = ByteSize::mib(16);

/// The flags that every server takes.
#[derive(Args)]
pub struct Options {
    /// The data folder, created if absent
    #[arg(long, value_name = "DIR")]
    pub data: PathBuf,
    /// The address by which others reach this server [default: that of --listen]
    #[arg(long, value_name = "HOST[:PORT]")]
    pub advertise: Option<String>,
    /// The budget for caches, write buffers and calls under way
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = parse_memory)]
    pub memory: ByteSize,
    /// A TOML file with TLS, tokens, logging and tuning
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Allow ports beyond loopback that do not authenticate their clients
    #[arg(long)]
    pub insecure: bool,
    /// Serve the web console, /metrics, /health and /ready
    #[arg(long, value_name = "HOST:PORT")]
    pub http_listen: Option<Address>,
    /// Serve HBase's RPC protocol
    #[arg(long, value_name = "HOST:PORT")]
    pub hbase_listen: Option<Address>,
    /// Answer the ZooKeeper lookups of HBase clients
    #[arg(long, value_name = "HOST:PORT")]
    pub zookeeper_listen: Option<Address>,
    /// Serve HBase's Thrift protocol
    #[arg(long, value_name = "HOST:PORT")]
    pub thrift_listen: Option<Address>,
}

/// What a process runs.
pub enum Role {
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
///
/// It takes the whole process over: signals, the panic hook, the logger and the limit on open files.
pub fn run(role: Role, listen: Address, options: Options) -> Result<()> {
    process::run(startup::run(role, listen, options))
}

fn parse_memory(text: &str) -> Result<ByteSize, String> {
    match text.parse::<ByteSize>() {
        Ok(size) if size >= MIN_MEMORY => Ok(size),
        Ok(_) => Err(format!("the least is {MIN_MEMORY}; give a unit, as in 4GiB")),
        Err(_) => Err("write a size such as 512MiB or 4GiB".to_owned()),
    }
}
