//! `standalone`, `master` and `regionserver`.

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{Args, Subcommand};
use rangebase_proto::DEFAULT_ADDRESS;
use rangebase_server::{Address, Options, Role};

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
    if !recovery.recover {
        return rangebase_server::run(role, listen, options);
    }
    let notes = rangebase_server::recover(role, listen, options, recovery.yes);
    tokio::runtime::Runtime::new()?.block_on(notes)?.into_iter().try_for_each(crate::output::print)
}
