//! HBase's protocols, translated into calls of Rangebase's client.
//!
//! A gateway keeps no data and can answer for any region. It plays HBase's master, its meta server and a region
//! server at once, and points clients at each region's leader only to spare them a hop.

mod admin;
mod availability;
mod cells;
mod data;
mod descriptor;
mod directory;
mod exception;
mod listener;
mod memory;
mod meta;
mod multi;
mod paging;
mod regions;
mod rpc;
mod scan;
mod scanners;
pub mod thrift;
mod translate;
#[doc(hidden)]
pub mod wire;
mod zookeeper;

pub use availability::Availability;
pub use listener::Listener;
pub use memory::Memory;

use rangebase_client::Client;
use std::sync::Arc;
use std::time::Duration;
use tokio_util::sync::CancellationToken;

pub struct Config {
    pub client: Client,
    /// The `HOST:PORT` at which clients reach [`Gateway::serve_rpc`].
    pub rpc_address: Option<String>,
    /// This process holds every region, so clients are never sent elsewhere.
    pub standalone: bool,
    /// How long a scanner lives between calls.
    pub scanner_lease: Duration,
}

#[derive(Clone)]
pub struct Gateway(Arc<Shared>);

/// What all connections share.
struct Shared {
    directory: directory::Directory,
    scanners: scan::Scanners,
    jobs: admin::Jobs,
    memory: Memory,
    calls: rpc::CallCounters,
}

impl Gateway {
    /// With a default share of memory, all its own.
    pub fn new(config: Config) -> Self {
        Self::with_memory(config, Memory::default())
    }

    pub fn with_memory(config: Config, memory: Memory) -> Self {
        Self(Arc::new(Shared {
            scanners: scan::Scanners::new(config.scanner_lease, &memory.scanners),
            directory: directory::Directory::new(config),
            jobs: admin::Jobs::default(),
            memory,
            calls: rpc::CallCounters::default(),
        }))
    }

    /// While it is not [`Availability::Full`], clients are made to look for another gateway.
    pub fn set_availability(&self, availability: Availability) {
        self.0.directory.gate.set(availability);
    }

    /// Serves HBase's native RPC until `stop`.
    pub async fn serve_rpc(&self, listener: impl Listener, stop: CancellationToken) {
        let shared = &self.0;
        tokio::select! {
            () = listener::accept(listener, "hbase", |socket| rpc::serve(shared.clone(), socket)) => {}
            () = shared.directory.follow_regions() => {}
            () = shared.scanners.registry.expire_idle() => {}
            () = stop.cancelled() => {}
        }
    }

    /// Answers the ZooKeeper reads by which clients find the RPC port, until `stop`.
    pub async fn serve_zookeeper(&self, listener: impl Listener, stop: CancellationToken) {
        let serving = listener::accept(listener, "zookeeper", |socket| zookeeper::serve(self.0.clone(), socket));
        stop.run_until_cancelled(serving).await;
    }
}
