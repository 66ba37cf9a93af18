//! Finds damaged replicas and bad files, and makes them good.
//!
//! A reader, a write, a compaction or the [`scrub`] meets the damage. One task then takes these steps, in rounds:
//!
//! 1. It checks the files that are in doubt, and reads through the replicas that they touch.
//! 2. For a replica that cannot be read whole, it has another server read its own replica through ([`peers`]). No cell
//!    is given up before a whole copy is known to exist.
//! 3. It discards each bad file ([`rewrite`]). The sound replicas that the file held part of are written anew from
//!    their own cells. The damaged ones are emptied.
//! 4. An emptied replica asks for a snapshot, and installs it as any other. It keeps its id, log and vote throughout.
//!
//! A replica that none can stand in for goes on serving what is readable, and is looked at again now and then.

mod peers;
mod rewrite;
mod scrub;

pub use peers::vouch_for_rows;

use crate::directory::View;
use crate::driver::{Driver, Halt, Replica, Rewrite};
use crate::node::Node;
use crate::upkeep::note_failure;
use rangebase_proto::{Code, Error, KeyRange, Region, Result};
use rangebase_storage::SsTable;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::time::{sleep, timeout};

/// Damage that cannot be mended is looked at again after some times as long as the last look took, within these bounds.
const BACKOFF_FACTOR: u32 = 10;
const BACKOFF: std::ops::Range<Duration> = Duration::from_secs(1)..Duration::from_secs(600);

/// Damage that comes and goes must not keep a core busy.
const LEAST_PAUSE: Duration = Duration::from_millis(100);

/// Damage in the files that all replicas share, which only a new server can leave behind.
#[derive(Default)]
pub struct SharedDamage {
    in_records: Option<Error>,
    pub in_log: Option<Error>,
}

impl SharedDamage {
    pub fn cause(&self) -> Option<Error> {
        self.in_records.clone().or_else(|| self.in_log.clone())
    }
}

/// A replica as a round found it.
struct Seen {
    region: Region,
    applied_index: u64,
    bytes: u64,
    is_damaged: bool,
    may_lose_rows: bool,
    /// `None` once it is emptied.
    view: Option<Arc<View>>,
}

impl Seen {
    fn of(replica: &Replica) -> Self {
        Self {
            region: replica.summary.state.region.clone(),
            applied_index: replica.summary.progress.index,
            bytes: replica.summary.bytes(),
            is_damaged: replica.damage.is_some(),
            may_lose_rows: replica.may_lose_rows,
            view: replica.view().ok(),
        }
    }

    fn holds(&self, table_id: u64, rows: &KeyRange) -> bool {
        self.region.table_id == table_id && self.region.range().overlaps(rows)
    }

    fn has_unreadable_cells(&self) -> bool {
        self.is_damaged && self.view.is_some()
    }
}

pub async fn run(node: &Arc<Node>) {
    let rounds = async {
        let mut kept_files = BTreeSet::new();
        loop {
            let started = Instant::now();
            let has_progressed = round(node, &mut kept_files).await;
            if has_progressed != Ok(true) {
                note_failure("repair its damaged data", has_progressed);
                let backoff = (started.elapsed() * BACKOFF_FACTOR).clamp(BACKOFF.start, BACKOFF.end);
                let _ = timeout(backoff, node.damage_found.notified()).await;
                sleep(LEAST_PAUSE).await;
            }
        }
    };
    tokio::join!(rounds, scrub::run(node));
}

async fn replicas(node: &Node, is_wanted: fn(&Replica) -> bool) -> Result<Vec<Seen>> {
    let seen = move |driver: &mut Driver| {
        let settled = driver.replicas.values().filter(|replica| !replica.summary.is_installing);
        Ok(settled.filter(|replica| is_wanted(replica)).map(Seen::of).collect())
    };
    node.ask(seen).await
}

/// Returns whether it got rid of something. `kept_files` are those that RocksDB kept when asked to delete them alone.
async fn round(node: &Arc<Node>, kept_files: &mut BTreeSet<String>) -> Result<bool> {
    let bad_files = examine(node).await?;
    kept_files.retain(|name| bad_files.iter().any(|file| file.name == *name));
    let shared_damage = node.shared_damage.lock().cause();
    if let Some(damage) = shared_damage
        && peers::can_do_without(node, &replicas(node, |_| true).await?).await
    {
        node.fail(damage);
    }

    let damaged = replicas(node, |replica| replica.damage.is_some()).await?;
    let damaged: Vec<&Seen> = damaged.iter().filter(|seen| seen.has_unreadable_cells()).collect();
    let mut replaceable = Vec::new();
    for seen in &damaged {
        if peers::has_whole_copy(node, seen).await {
            replaceable.push((seen.region.id, seen.region.range().clone()));
        }
    }
    let is_replaceable = |seen: &Seen| replaceable.iter().any(|(id, _)| *id == seen.region.id);
    let plan = |table_id, rows, bad_file| Rewrite { table_id, rows, bad_file, replaceable: replaceable.clone() };
    let discard = |mut file: SsTable| {
        file.takes_family |= kept_files.contains(&file.name);
        plan(file.table_id, file.rows_lost_with_it(), Some(file))
    };
    let mut rewrites: Vec<Rewrite> = bad_files.into_iter().filter(|file| file.table_id != 0).map(discard).collect();
    for seen in &damaged {
        let is_covered = rewrites.iter().any(|rewrite| seen.holds(rewrite.table_id, &rewrite.rows));
        rewrites.extend((!is_covered).then(|| plan(seen.region.table_id, seen.region.range().clone(), None)));
    }

    let is_blocked = |rewrite: &Rewrite| {
        let mut covered = damaged.iter().filter(|seen| seen.holds(rewrite.table_id, &rewrite.rows));
        covered.any(|seen| !is_replaceable(seen) && !seen.may_lose_rows)
    };
    for rewrite in rewrites.iter().filter(|rewrite| !is_blocked(rewrite)) {
        let done = async { rewrite::run(node, &fit_to_disk(node, rewrite.clone()).await?).await }.await;
        *node.giving_up.lock() = None;
        if done.is_ok() {
            kept_files.extend(rewrite.bad_file.as_ref().map(|file| file.name.clone()));
            return Ok(true);
        }
        note_failure("write replicas anew", done);
    }
    // An error of the disk may have passed, and a sole voter can defer what it cannot apply.
    let halted = replicas(node, |replica| replica.halt == Some(Halt::Unreadable)).await?;
    for Seen { region: Region { id, .. }, .. } in halted {
        node.ask(move |driver| driver.resume(id, &Halt::Unreadable)).await?;
    }
    Ok(false)
}

/// A replica that is written anew is on the disk twice more for a while: as it was exported, and as it was installed.
/// Without room for that, sound replicas are given up too, and copied from elsewhere one by one.
async fn fit_to_disk(node: &Node, mut rewrite: Rewrite) -> Result<Rewrite> {
    let mut kept = replicas(node, |_| true).await?;
    kept.retain(|seen| {
        let is_given_up = seen.view.is_none() || rewrite.replaceable.iter().any(|(id, _)| *id == seen.region.id);
        seen.holds(rewrite.table_id, &rewrite.rows) && !is_given_up
    });
    let mut needed: u64 = kept.iter().map(|seen| 2 * seen.bytes).sum();
    *node.giving_up.lock() = (needed > node.disk.free_bytes()).then_some(rewrite.table_id);
    let is_short = |needed| node.giving_up.lock().is_some() && needed > node.disk.free_bytes();
    for seen in &kept {
        if is_short(needed) && peers::has_whole_copy(node, seen).await {
            rewrite.replaceable.push((seen.region.id, seen.region.range().clone()));
            needed -= 2 * seen.bytes;
        }
    }
    match needed > node.disk.free_bytes() {
        true => Err(Error::new(Code::DiskFull, format!("it needs {} MiB of free disk space", needed >> 20))),
        false => Ok(rewrite),
    }
}

/// Finds out which files are bad and which replicas are damaged, and returns the files.
async fn examine(node: &Arc<Node>) -> Result<Vec<SsTable>> {
    let damaged = replicas(node, |replica| replica.damage.is_some()).await?;
    let check_files = move |node: &Node| {
        let store = &node.store;
        let mut doubtful = store.take_suspect_sstables()?;
        doubtful.extend(store.bad_sstables()?.into_iter().map(|(file, _)| file));
        let tables = damaged.iter().map(|seen| seen.region.table_id);
        store.hold_compactions(&tables.chain(doubtful.iter().map(|file| file.table_id)).collect())?;
        let mut files = if damaged.is_empty() && doubtful.is_empty() { Vec::new() } else { store.sstables()? };
        files.retain(|file| {
            doubtful.iter().any(|other| other.name == file.name)
                || damaged.iter().any(|seen| seen.holds(file.table_id, &file.rows()))
        });
        files.iter().try_for_each(|file| store.verify(file).map(drop))?;
        Ok((doubtful, store.bad_sstables()?))
    };
    let (doubtful, bad_files) = node.blocking(check_files).await?;
    let in_records = bad_files.iter().find(|(file, _)| file.table_id == 0).map(|(_, cause)| cause.clone());
    node.shared_damage.lock().in_records = in_records;
    if std::mem::replace(&mut *node.bad_files.lock(), bad_files.clone()) != bad_files {
        node.news.notify_one();
    }

    let bad_files: Vec<SsTable> = bad_files.into_iter().map(|(file, _)| file).collect();
    let touching: Vec<_> = doubtful.iter().chain(&bad_files).map(|file| (file.table_id, file.rows())).collect();
    let is_wanted: fn(&Replica) -> bool =
        if touching.is_empty() { |replica| replica.damage.is_some() } else { |_| true };
    for seen in replicas(node, is_wanted).await? {
        let is_touched = seen.is_damaged || touching.iter().any(|(table_id, rows)| seen.holds(*table_id, rows));
        let Some(view) = seen.view.filter(|_| is_touched) else { continue };
        let (id, read) = (seen.region.id, read_through(node, view.clone()).await);
        let note = move |driver: &mut Driver| {
            match read {
                Ok(()) if view.is_current() => driver.note_readable(id),
                _ => driver.collect_damage(id),
            }
            Ok(())
        };
        node.ask_about(move |_| vec![id], note).await?;
    }
    Ok(bad_files)
}

/// Reads every cell of a replica. Damage is noted on the way.
async fn read_through(node: &Arc<Node>, view: Arc<View>) -> Result<()> {
    node.in_background(move |node| view.vouch_for(view.table.read_through(&node.store.snapshot(), view.range()))).await
}

pub fn is_damage(error: &Error) -> bool {
    error.code() == Code::Corruption
}
