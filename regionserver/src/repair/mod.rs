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

pub use peers::read_rows_for_peer;

use crate::directory::ReadView;
use crate::driver::{Driver, DriverHandle, Halt, LocalReplica, Rewrite};
use crate::node::{Node, log_failure};
use rangebase_proto::{Code, Error, KeyRange, Region, Result};
use rangebase_storage::SsTable;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::time::{sleep, timeout};

/// Damage that cannot be mended is looked at again after a multiple of the time that the last look took, within these
/// bounds.
const BACKOFF_FACTOR: u32 = 10;
const BACKOFF: std::ops::Range<Duration> = Duration::from_secs(1)..Duration::from_secs(600);

/// Damage that comes and goes must not keep a core busy.
const LEAST_PAUSE: Duration = Duration::from_millis(100);

/// A replica as a round found it.
struct ReplicaInfo {
    region: Region,
    applied_index: u64,
    bytes: u64,
    is_damaged: bool,
    may_lose_rows: bool,
    /// `None` once it is emptied.
    view: Option<Arc<ReadView>>,
}

impl ReplicaInfo {
    fn of(replica: &LocalReplica) -> Self {
        Self {
            region: replica.summary.state.region.clone(),
            applied_index: replica.summary.applied.index,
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

pub async fn run(node: &Arc<Node>, driver: &DriverHandle) {
    let rounds = async {
        let mut kept_files = BTreeSet::new();
        loop {
            let started = Instant::now();
            let has_progressed = round(node, driver, &mut kept_files).await;
            if has_progressed != Ok(true) {
                log_failure("repair its damaged data", has_progressed);
                let backoff = (started.elapsed() * BACKOFF_FACTOR).clamp(BACKOFF.start, BACKOFF.end);
                let _ = timeout(backoff, node.wake.repair.notified()).await;
                sleep(LEAST_PAUSE).await;
            }
        }
    };
    tokio::join!(rounds, scrub::run(node, driver));
}

async fn all_replicas(driver: &DriverHandle) -> Result<Vec<ReplicaInfo>> {
    driver.ask(|driver| Ok(settled(driver.replicas.values()))).await
}

/// A replica that is not sound never rests.
async fn unsound_replicas(driver: &DriverHandle, is_wanted: fn(&LocalReplica) -> bool) -> Result<Vec<ReplicaInfo>> {
    driver.ask(move |driver| Ok(settled(driver.awake_replicas().filter(|replica| is_wanted(replica))))).await
}

fn settled<'a>(replicas: impl Iterator<Item = &'a LocalReplica>) -> Vec<ReplicaInfo> {
    replicas.filter(|replica| !replica.summary.is_installing).map(ReplicaInfo::of).collect()
}

/// One round of repair. Returns whether it got rid of something.
///
/// `kept_files` are those that RocksDB kept when asked to delete them alone.
async fn round(node: &Arc<Node>, driver: &DriverHandle, kept_files: &mut BTreeSet<String>) -> Result<bool> {
    let bad_files = examine(node, driver).await?;
    kept_files.retain(|name| bad_files.iter().any(|file| file.name == *name));
    let shared_damage = node.damage.lock().shared();
    if let Some(damage) = shared_damage
        && peers::can_do_without(node, &all_replicas(driver).await?).await
    {
        tracing::error!(
            error = %damage,
            "the server stops to be rebuilt, as each of its regions has a sound majority elsewhere"
        );
        node.fail(damage);
    }

    let damaged = unsound_replicas(driver, |replica| replica.damage.is_some()).await?;
    let damaged: Vec<&ReplicaInfo> = damaged.iter().filter(|info| info.has_unreadable_cells()).collect();
    let mut replaceable = Vec::new();
    for info in &damaged {
        if peers::has_whole_copy(node, info).await {
            replaceable.push((info.region.id, info.region.range().clone()));
        }
    }
    let is_replaceable = |info: &ReplicaInfo| replaceable.iter().any(|(id, _)| *id == info.region.id);
    let plan = |table_id, rows, bad_file| Rewrite { table_id, rows, bad_file, replaceable: replaceable.clone() };
    let discard = |mut file: SsTable| {
        file.takes_family |= kept_files.contains(&file.name);
        plan(file.table_id, file.rows_lost_with_it(), Some(file))
    };
    let mut rewrites: Vec<Rewrite> = bad_files.into_iter().filter(|file| file.table_id != 0).map(discard).collect();
    for info in &damaged {
        let is_covered = rewrites.iter().any(|rewrite| info.holds(rewrite.table_id, &rewrite.rows));
        rewrites.extend((!is_covered).then(|| plan(info.region.table_id, info.region.range().clone(), None)));
    }

    let is_blocked = |rewrite: &Rewrite| {
        let mut covered = damaged.iter().filter(|info| info.holds(rewrite.table_id, &rewrite.rows));
        covered.any(|info| !is_replaceable(info) && !info.may_lose_rows)
    };
    for rewrite in rewrites.iter().filter(|rewrite| !is_blocked(rewrite)) {
        let done = async { rewrite::run(node, driver, &fit_to_disk(node, driver, rewrite.clone()).await?).await }.await;
        node.damage.lock().giving_up = None;
        if done.is_ok() {
            let (file, emptied) =
                (rewrite.bad_file.as_ref().map(|file| &file.name), rewrite.replaceable.iter().map(|(id, _)| id));
            tracing::info!(
                table_id = rewrite.table_id,
                file,
                replaceable = ?emptied.collect::<Vec<_>>(),
                "a repair has got rid of the damaged cells"
            );
            kept_files.extend(rewrite.bad_file.as_ref().map(|file| file.name.clone()));
            return Ok(true);
        }
        log_failure("write replicas anew", done);
    }
    // An error of the disk may have passed, and a sole voter can defer what it cannot apply.
    let halted = unsound_replicas(driver, |replica| replica.halt == Some(Halt::Unreadable)).await?;
    for ReplicaInfo { region: Region { id, .. }, .. } in halted {
        driver.run(move |driver| driver.resume(id, &Halt::Unreadable)).await?;
    }
    Ok(false)
}

/// A replica that is written anew is on the disk twice more for a while: as it was exported, and as it was installed.
/// Without room for that, sound replicas are given up too, and copied from elsewhere one by one.
async fn fit_to_disk(node: &Node, driver: &DriverHandle, mut rewrite: Rewrite) -> Result<Rewrite> {
    let mut kept = all_replicas(driver).await?;
    kept.retain(|info| {
        let is_given_up = info.view.is_none() || rewrite.replaceable.iter().any(|(id, _)| *id == info.region.id);
        info.holds(rewrite.table_id, &rewrite.rows) && !is_given_up
    });
    let mut needed: u64 = kept.iter().map(|info| 2 * info.bytes).sum();
    node.damage.lock().giving_up = (needed > node.disk.free_bytes()).then_some(rewrite.table_id);
    let is_short = |needed| node.damage.lock().giving_up.is_some() && needed > node.disk.free_bytes();
    for info in &kept {
        if is_short(needed) && peers::has_whole_copy(node, info).await {
            rewrite.replaceable.push((info.region.id, info.region.range().clone()));
            needed -= 2 * info.bytes;
        }
    }
    match needed > node.disk.free_bytes() {
        true => Err(Error::new(Code::DiskFull, format!("it needs {} MiB of free disk space", needed >> 20))),
        false => Ok(rewrite),
    }
}

/// Finds out which files are bad and which replicas are damaged, and returns the files.
async fn examine(node: &Arc<Node>, driver: &DriverHandle) -> Result<Vec<SsTable>> {
    let damaged = unsound_replicas(driver, |replica| replica.damage.is_some()).await?;
    let check_files = move |node: &Node| {
        let store = &node.store;
        let mut doubtful = store.take_suspect_sstables()?;
        doubtful.extend(store.bad_sstables()?.into_iter().map(|(file, _)| file));
        let tables = damaged.iter().map(|info| info.region.table_id);
        store.hold_compactions(&tables.chain(doubtful.iter().map(|file| file.table_id)).collect())?;
        let mut files = if damaged.is_empty() && doubtful.is_empty() { Vec::new() } else { store.sstables()? };
        files.retain(|file| {
            doubtful.iter().any(|other| other.name == file.name)
                || damaged.iter().any(|info| info.holds(file.table_id, &file.rows()))
        });
        files.iter().try_for_each(|file| store.verify(file).map(drop))?;
        Result::<_>::Ok((doubtful, store.bad_sstables()?))
    };
    let (doubtful, bad_files) = node.blocking(check_files).await??;
    if std::mem::replace(&mut node.damage.lock().bad_files, bad_files.clone()) != bad_files {
        node.wake.heartbeat.notify_one();
    }

    let bad_files: Vec<SsTable> = bad_files.into_iter().map(|(file, _)| file).collect();
    let touching: Vec<_> = doubtful.iter().chain(&bad_files).map(|file| (file.table_id, file.rows())).collect();
    let candidates = match touching.is_empty() {
        true => unsound_replicas(driver, |replica| replica.damage.is_some()).await?,
        false => all_replicas(driver).await?,
    };
    for info in candidates {
        let is_touched = info.is_damaged || touching.iter().any(|(table_id, rows)| info.holds(*table_id, rows));
        let Some(view) = info.view.filter(|_| is_touched) else { continue };
        let (id, read) = (info.region.id, read_through(node, view.clone()).await);
        let note = move |driver: &mut Driver| {
            match read {
                Ok(()) if view.is_current() => driver.note_readable(id),
                _ => driver.collect_damage(id),
            }
            Ok(())
        };
        driver.ask_about(move |_| vec![id], note).await?;
    }
    Ok(bad_files)
}

/// Reads every cell of a replica. Damage is noted on the way.
async fn read_through(node: &Arc<Node>, view: Arc<ReadView>) -> Result<()> {
    node.in_background(move |node| view.validate(view.table.read_through(&node.store.snapshot()?, view.range())))
        .await?
}
