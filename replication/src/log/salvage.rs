//! Going on with a damaged log, once an operator has accepted the loss.

use super::{LogBatch, LogStore, ReplicaLog};
use crate::LogPosition;
use rangebase_durability::{Tolerance, recover};
use rangebase_system::fault::{Fault, Result};
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;

const MEMORY_BYTES: u64 = 4 << 20;

fn open_whole(dir: &Path, create: bool) -> Result<Arc<LogStore>> {
    let store = LogStore::open(dir, MEMORY_BYTES, create)?;
    store.scrub().map(|_| Arc::new(store))
}

fn load(store: &Arc<LogStore>, &(replica, applied): &(u64, LogPosition)) -> Result<()> {
    ReplicaLog::read(store.clone(), replica, applied.index, true).map(drop)
}

/// Fails with `Corruption` unless each replica can go on from the place of its state machine. For a stopped node.
pub fn check_log(dir: &Path, applied: &[(u64, LogPosition)]) -> Result<()> {
    let store = open_whole(dir, false)?;
    applied.iter().try_for_each(|replica| load(&store, replica))
}

/// The replicas that have a vote or entries in a stopped node's log.
pub fn logged_replicas(dir: &Path) -> Result<Vec<u64>> {
    LogStore::open(dir, MEMORY_BYTES, false)?.replicas()
}

/// Keeps what comes before the first damage in a stopped node's log, and returns that damage, if there is any.
///
/// `applied` gives the place of each replica's state machine. They may forget votes, so each must be a sole voter.
pub fn give_up_damaged_log(dir: &Path, applied: &[(u64, LogPosition)]) -> Result<Option<Fault>> {
    let (store, mut found) = match open_whole(dir, false) {
        Err(damage) if damage.is_corruption() => (cut_or_replace(dir)?, Some(damage)),
        opened => (opened?, None),
    };
    let mut batch = LogBatch::default();
    for replica in applied {
        match load(&store, replica) {
            Err(damage) if damage.is_corruption() => {
                batch.delete_log(replica.0);
                found.get_or_insert(damage);
            }
            loaded => loaded?,
        }
    }
    store.write(batch)?;
    store.sync().map(|()| found)
}

fn cut_or_replace(dir: &Path) -> Result<Arc<LogStore>> {
    match recover(dir, Tolerance::GiveUpDamaged).and_then(|()| open_whole(dir, false)) {
        // The state machines hold all but the last moments, so a log that is beyond use is started afresh.
        Err(damage) if damage.is_corruption() => {
            set_aside(dir).map_err(|error| Fault::of_file(dir, error))?;
            open_whole(dir, true)
        }
        opened => opened,
    }
}

fn set_aside(dir: &Path) -> io::Result<()> {
    if dir.exists() {
        fs::rename(dir, dir.with_extension(format!("damaged-{}", rangebase_system::wall_clock_ms())))?;
    }
    fs::create_dir(dir)?;
    File::open(dir.join(".."))?.sync_all()
}
