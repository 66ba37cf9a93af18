//! Whether this server is in contact with its cluster. It decides where clients are sent; safety never rests on it.

use parking_lot::Mutex;
use rangebase_proto::cluster::Summons;
use rangebase_proto::{Error, Result};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Several heartbeats, and most elections among the masters.
const MASTER_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Contact {
    master_answered_at: Mutex<Option<Instant>>,
    /// There are other region servers, and none is in touch. Kept current only while no master answers.
    has_lost_peers: AtomicBool,
    /// The cluster id and the generation of the last master that has answered a heartbeat.
    lineage: Mutex<Option<(u64, u64)>>,
    /// The last master that has called since one answered.
    summoner: Mutex<Option<String>>,
}

impl Contact {
    pub fn note_master(&self) {
        *self.master_answered_at.lock() = Some(Instant::now());
        self.has_lost_peers.store(false, Relaxed);
        self.take_summoner();
    }

    /// A master of the first release names no generation.
    pub fn note_lineage(&self, cluster_id: u64, generation: Option<u64>) {
        let mut lineage = self.lineage.lock();
        let heard = lineage.map(|(_, heard)| heard);
        *lineage = Some((cluster_id, generation.or(heard).unwrap_or(0)));
    }

    /// Masters that a recovery has replaced may be started again, and must not win servers over.
    pub fn note_summons(&self, Summons { cluster_id, master, generation }: Summons) -> Result<()> {
        let refusal = match *self.lineage.lock() {
            None => "no master has answered this region server since it started: check its --cluster",
            Some((own, _)) if own != cluster_id => "this region server belongs to another cluster",
            Some((_, heard)) if heard > generation => "the masters have been recovered without this one",
            Some(_) => {
                *self.summoner.lock() = Some(master);
                return Ok(());
            }
        };
        Err(Error::precondition(refusal))
    }

    pub fn take_summoner(&self) -> Option<String> {
        self.summoner.lock().take()
    }

    /// Takes, for each of the other region servers, whether it is in touch.
    pub fn note_peers(&self, in_touch: &[bool]) {
        self.has_lost_peers.store(!in_touch.is_empty() && !in_touch.contains(&true), Relaxed);
    }

    pub fn reaches_master(&self) -> bool {
        self.master_answered_at.lock().is_some_and(|at| at.elapsed() < MASTER_TIMEOUT)
    }

    pub fn is_isolated(&self) -> bool {
        self.has_lost_peers.load(Relaxed) && !self.reaches_master()
    }
}
