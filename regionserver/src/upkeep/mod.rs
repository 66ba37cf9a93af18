//! Work in the background. Each chore has its own pace, so that a slow one holds up no other.

mod garbage;
mod measure;
mod sweep;

pub use garbage::drop_unwanted_families;
pub use measure::measure;
pub use sweep::sweep_table;

use crate::driver::{Command, Driver};
use crate::node::Node;
use rangebase_proto::Result;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

const BARRIER_PERIOD: Duration = Duration::from_millis(500);
const DISK_PERIOD: Duration = Duration::from_millis(200);
/// Fast writers could use up a small reserve between two ordinary looks.
const NEARLY_FULL_PERIOD: Duration = Duration::from_millis(20);
const THROTTLE_PERIOD: Duration = Duration::from_millis(100);
const RECLAIM_PERIOD: Duration = Duration::from_secs(2);

/// Ends only when the server can no longer make its writes durable, or stops.
pub async fn run(node: &Arc<Node>) -> Result<()> {
    tokio::select! {
        failure = sync_and_cut_logs(node) => failure,
        () = watch_disk(node) => Ok(()),
        () = pace_compactions(node) => Ok(()),
        () = pace_writes(node) => Ok(()),
        () = reclaim(node) => Ok(()),
        () = crate::repair::run(node) => Ok(()),
        () = measure::run(node) => Ok(()),
        () = sweep::run(node) => Ok(()),
        () = garbage::run(node) => Ok(()),
    }
}

/// After heavy writes a barrier costs the kernel milliseconds, so one thread in the background makes them all.
async fn sync_and_cut_logs(node: &Arc<Node>) -> Result<()> {
    let (barriers, mut wanted) = mpsc::unbounded_channel::<oneshot::Sender<()>>();
    let sync = move |node: &Node| {
        while let Some(done) = wanted.blocking_recv() {
            node.store.barrier()?;
            let _ = done.send(());
        }
        Ok(())
    };
    tokio::try_join!(node.in_background(sync), cut_logs(node, barriers)).map(drop)
}

/// A log is cut only up to an index that a barrier of the store covers. Ends when barriers fail.
async fn cut_logs(node: &Arc<Node>, barriers: mpsc::UnboundedSender<oneshot::Sender<()>>) -> Result<()> {
    let retained_entries = node.config.tuning.retained_log_entries;
    loop {
        sleep(BARRIER_PERIOD).await;
        let positions =
            |driver: &mut Driver| Ok(driver.summaries().map(|one| (one.id(), one.progress.index)).collect());
        let applied: Vec<(u64, u64)> = node.ask(positions).await?;
        let (done, barrier) = oneshot::channel();
        if barriers.send(done).is_err() || barrier.await.is_err() {
            return Ok(());
        }
        let cut = move |driver: &mut Driver| {
            applied.into_iter().for_each(|(id, index)| driver.host.cut_log(id, index, retained_entries));
            Ok(())
        };
        node.ask(cut).await?;
    }
}

async fn watch_disk(node: &Arc<Node>) {
    loop {
        let look = |node: &Node| {
            node.serving.leases.expire();
            node.disk.look()
        };
        note_failure("watch the disk", node.blocking(look).await);
        metrics::gauge!("rangebase_disk_free_bytes").set(node.disk.free_bytes() as f64);
        metrics::gauge!("rangebase_disk_full").set(u8::from(node.disk.is_full()));
        sleep(if node.disk.may_run_out_soon() { NEARLY_FULL_PERIOD } else { DISK_PERIOD }).await;
    }
}

async fn pace_compactions(node: &Arc<Node>) {
    loop {
        note_failure("fit compactions to the disk", node.blocking(|node| node.store.pace_compactions()).await);
        sleep(DISK_PERIOD).await;
    }
}

async fn pace_writes(node: &Arc<Node>) {
    node.config.memory().publish_limits();
    let mut had_limits = false;
    loop {
        let look = |node: &Node| {
            postpone_compactions_for_a_test(node)?;
            metrics::gauge!("rangebase_write_stalled").set(u8::from(node.store.is_stalled()));
            let in_use = node.store.memory_use();
            metrics::gauge!("rangebase_memory_bytes", "use" => "block_cache").set(in_use.block_cache as f64);
            metrics::gauge!("rangebase_memory_bytes", "use" => "memtables").set(in_use.memtables as f64);
            Ok(node.store.write_limits())
        };
        if let Ok(limits) = node.blocking(look).await
            && (std::mem::replace(&mut had_limits, !limits.is_empty()) || had_limits)
        {
            node.driver.send(Command::WriteLimits(limits));
        }
        sleep(THROTTLE_PERIOD).await;
    }
}

/// The failpoint returns a table's id, with a minus sign once its compactions may go on. It should fire once.
fn postpone_compactions_for_a_test(node: &Node) -> Result<()> {
    let order = || fail::eval("postpone_compactions", |table| table?.parse::<i64>().ok()).flatten();
    let order = cfg!(debug_assertions).then(order).flatten();
    order.map_or(Ok(()), |table| node.store.postpone_compactions(table.unsigned_abs(), table > 0))
}

async fn reclaim(node: &Arc<Node>) {
    loop {
        sleep(RECLAIM_PERIOD).await;
        note_failure("reclaim disk space", node.blocking(|node| node.store.reclaim()).await);
    }
}

/// A chore that fails is done again in its time. Regions that change or move make that common.
pub fn note_failure<T>(chore: &str, result: Result<T>) {
    if let Some(error) = result.err().filter(|error| !error.is_retryable()) {
        tracing::warn!(%error, "the server could not {chore}");
    }
}
