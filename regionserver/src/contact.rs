//! Whether this server is in contact with its cluster. It decides where clients are sent; safety never rests on it.

use parking_lot::Mutex;
use rangebase_proto::cluster::Summons;
use rangebase_proto::{Error, Result};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Several heartbeats, and most elections among the masters.
const MASTER_TIMEOUT: Duration = Duration::from_secs(5);

/// The heartbeat writes it, and any thread may read it.
#[derive(Default)]
pub struct Contact {
    /// A master of this server's own cluster has answered a heartbeat since the server started.
    pub is_enrolled: AtomicBool,
    master_answered_at: Mutex<Option<Instant>>,
    /// There are other region servers, and none is reachable. Kept current only while no master answers.
    has_lost_peers: AtomicBool,
    /// The cluster id and the generation of the last master that has answered a heartbeat.
    last_master: Mutex<Option<(u64, u64)>>,
    /// A master that has called to say that it leads, since the last one answered.
    announced_master: Mutex<Option<String>>,
}

impl Contact {
    pub fn note_master(&self) {
        *self.master_answered_at.lock() = Some(Instant::now());
        self.has_lost_peers.store(false, Relaxed);
        self.take_announced_master();
    }

    /// A master of the first release names no generation.
    pub fn note_generation(&self, cluster_id: u64, generation: Option<u64>) {
        let mut last_master = self.last_master.lock();
        let heard = last_master.map(|(_, heard)| heard);
        *last_master = Some((cluster_id, generation.or(heard).unwrap_or(0)));
    }

    /// A master says that it leads. That is refused if a recovery has replaced it, as it may be started again by
    /// mistake.
    pub fn note_announcement(&self, Summons { cluster_id, master, generation }: Summons) -> Result<()> {
        let refusal = match *self.last_master.lock() {
            None => "no master has answered this region server since it started: check its --cluster",
            Some((own, _)) if own != cluster_id => "this region server belongs to another cluster",
            Some((_, heard)) if heard > generation => "the masters have been recovered without this one",
            Some(_) => {
                *self.announced_master.lock() = Some(master);
                return Ok(());
            }
        };
        Err(Error::precondition(refusal))
    }

    pub fn take_announced_master(&self) -> Option<String> {
        self.announced_master.lock().take()
    }

    /// Takes, for each of the other region servers, whether it is reachable.
    pub fn note_peers(&self, reachable: &[bool]) {
        self.has_lost_peers.store(!reachable.is_empty() && !reachable.contains(&true), Relaxed);
    }

    pub fn reaches_master(&self) -> bool {
        self.master_answered_at.lock().is_some_and(|at| at.elapsed() < MASTER_TIMEOUT)
    }

    pub fn is_isolated(&self) -> bool {
        self.has_lost_peers.load(Relaxed) && !self.reaches_master()
    }
}
