//! Work in the background. Each job has its own pace, so that a slow one holds up no other.

mod garbage;
mod measure;
mod sweep;

pub use garbage::drop_unwanted_families;
pub use measure::measure;
pub use sweep::sweep_table;

use crate::driver::{Driver, DriverHandle, DriverMessage, LocalReplica};
use crate::node::{Node, log_failure, stopping};
use rangebase_proto::{Error, Result};
use rangebase_storage::priority::Priority;
use rangebase_system::simulation::{self, Wait};
use rangebase_system::{Fault, failpoint, threads};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

const WAL_SYNC_PERIOD: Duration = Duration::from_millis(500);
const DISK_PERIOD: Duration = Duration::from_millis(200);
/// Fast writers could use up a small reserve between two ordinary looks.
const NEARLY_FULL_PERIOD: Duration = Duration::from_millis(20);
const THROTTLE_PERIOD: Duration = Duration::from_millis(100);
/// For the jobs that follow writes, while there are none.
const IDLE_PERIOD: Duration = Duration::from_secs(2);
const RECLAIM_PERIOD: Duration = Duration::from_secs(2);

type SyncRequest = oneshot::Sender<Result<(), Fault>>;

/// Ends only when the server can no longer make its writes durable, or stops.
pub async fn run(node: &Arc<Node>, driver: &DriverHandle) -> Result<()> {
    tokio::select! {
        failure = sync_and_truncate_logs(node, driver) => failure,
        () = watch_disk(node) => Ok(()),
        () = pace_compactions(node) => Ok(()),
        () = pace_writes(node, driver) => Ok(()),
        () = reclaim(node) => Ok(()),
        () = crate::repair::run(node, driver) => Ok(()),
        () = measure::run(node, driver) => Ok(()),
        () = sweep::run(node, driver) => Ok(()),
        () = garbage::run(node, driver) => Ok(()),
    }
}

/// After heavy writes a sync of the store's WAL costs the kernel milliseconds, so one background thread makes them all.
async fn sync_and_truncate_logs(node: &Arc<Node>, driver: &DriverHandle) -> Result<()> {
    let ((syncs, mut wanted), store) = (threads::channel::<SyncRequest>(), node.store.clone());
    let sync = async move {
        Priority::Background.adopt();
        while let Some(done) = wanted.recv().await {
            simulation::wait(Wait::Disk).await;
            let _ = done.send(store.sync_wal());
        }
    };
    threads::spawn("upkeep", sync).map_err(|error| Fault::of_file(&node.config.data_dir, error))?;
    truncate_logs(node, driver, syncs).await
}

/// A Raft log is truncated only up to an index that a sync of the store's WAL covers, as a restart applies the rest
/// again. Ends when a sync fails.
async fn truncate_logs(node: &Arc<Node>, driver: &DriverHandle, syncs: threads::Sender<SyncRequest>) -> Result<()> {
    let retained_entries = node.config.tuning.retained_log_entries;
    loop {
        pause(node, WAL_SYNC_PERIOD).await;
        let position = |replica: &LocalReplica| (replica.summary.id(), replica.summary.applied.index);
        let positions = move |driver: &mut Driver| Ok(driver.awake_replicas().map(position).collect());
        let applied: Vec<(u64, u64)> = driver.ask(positions).await?;
        let (done, synced) = oneshot::channel();
        if !failpoint::hit("bug_truncate_before_sync") {
            // Scans may wait for a write-back, so it is not left to the sync, which runs in the background.
            node.blocking(|node| node.store.write_back()).await??;
            syncs.send(done);
            synced.await.map_err(|_| stopping())??;
        }
        driver.tell(move |driver| {
            applied.into_iter().for_each(|(id, index)| driver.host.truncate_log(id, index, retained_entries));
        });
    }
}

/// Waits for `period`, or longer on a server that stores nothing and has room to spare.
async fn pause(node: &Node, period: Duration) {
    if *node.is_storing.borrow() || !node.disk.has_ample_room() {
        return sleep(period).await;
    }
    let _ = timeout(IDLE_PERIOD, node.is_storing.subscribe().wait_for(|is_storing| *is_storing)).await.is_ok();
}

async fn attempt<E: Into<Error> + Send + 'static>(node: &Arc<Node>, job: &str, work: fn(&Node) -> Result<(), E>) {
    log_failure(job, node.blocking(work).await.and_then(|done| done.map_err(Into::into)));
}

async fn watch_disk(node: &Arc<Node>) {
    loop {
        attempt(node, "watch the disk", |node| node.disk.look()).await;
        metrics::gauge!("rangebase_disk_free_bytes").set(node.disk.free_bytes() as f64);
        metrics::gauge!("rangebase_disk_full").set(u8::from(node.disk.is_full()));
        pause(node, if node.disk.may_run_out_soon() { NEARLY_FULL_PERIOD } else { DISK_PERIOD }).await;
    }
}

async fn pace_compactions(node: &Arc<Node>) {
    loop {
        attempt(node, "fit compactions to the disk", |node| node.store.pace_compactions()).await;
        pause(node, DISK_PERIOD).await;
    }
}

async fn pace_writes(node: &Arc<Node>, driver: &DriverHandle) {
    node.config.memory().publish_limits();
    let mut had_limits = false;
    loop {
        let look = |node: &Node| {
            postpone_compactions_for_a_test(node)?;
            metrics::gauge!("rangebase_write_stalled").set(u8::from(node.store.is_stalled()));
            let in_use = node.store.memory_use();
            metrics::gauge!("rangebase_memory_bytes", "use" => "row_cache").set(in_use.row_cache as f64);
            metrics::gauge!("rangebase_memory_bytes", "use" => "block_cache").set(in_use.block_cache as f64);
            metrics::gauge!("rangebase_memory_bytes", "use" => "memtables").set(in_use.memtables as f64);
            Result::<_>::Ok(node.store.write_limits())
        };
        if let Ok(Ok(limits)) = node.blocking(look).await
            && (std::mem::replace(&mut had_limits, !limits.is_empty()) || had_limits)
        {
            driver.send(DriverMessage::WriteLimits(limits));
        }
        if had_limits { sleep(THROTTLE_PERIOD).await } else { pause(node, THROTTLE_PERIOD).await }
    }
}

/// The failpoint returns a table's id, with a minus sign once its compactions may go on. It should fire once.
fn postpone_compactions_for_a_test(node: &Node) -> Result<()> {
    let Some(table) = failpoint::argument::<i64>("postpone_compactions") else { return Ok(()) };
    Ok(node.store.postpone_compactions(table.unsigned_abs(), table > 0)?)
}

async fn reclaim(node: &Arc<Node>) {
    loop {
        sleep(RECLAIM_PERIOD).await;
        attempt(node, "reclaim disk space", |node| node.store.reclaim()).await;
    }
}
