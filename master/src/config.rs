//! How a master is set up.

use rangebase_proto::net::Dialer;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone)]
pub struct Config {
    pub data_dir: PathBuf,
    /// Where others reach this master.
    pub address: String,
    /// The masters, this one included.
    pub peers: Vec<String>,
    /// The master shares its port with a region server, and so can have no peers.
    pub standalone: bool,
    pub dialer: Dialer,
    /// The cluster rises to no feature level above this one.
    pub hold_level: Option<u32>,
    pub tuning: Tuning,
}

#[derive(Clone, Debug)]
pub struct Tuning {
    /// How long a server may be silent before its replicas are rebuilt elsewhere.
    pub dead_after: Duration,
    /// How long two small neighbours must have been quiet before they merge.
    pub merge_after: Duration,
    /// Requests cause no split or move while every server takes fewer than this.
    pub busy_requests_per_sec: f64,
    /// Replicas that one server may be sending at once, and receiving.
    pub moves_per_server: usize,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            dead_after: Duration::from_secs(120),
            merge_after: Duration::from_secs(60),
            busy_requests_per_sec: 200.0,
            moves_per_server: 4,
        }
    }
}

impl Config {
    pub(crate) fn catalog_dir(&self) -> PathBuf {
        self.data_dir.join("catalog")
    }

    /// The masters, sorted, each once.
    pub(crate) fn all_masters(&self) -> Vec<String> {
        let mut masters = [&self.peers[..], std::slice::from_ref(&self.address)].concat();
        masters.sort();
        masters.dedup();
        masters
    }
}
