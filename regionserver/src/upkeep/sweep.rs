//! Finds what has expired in the regions that this server leads, and has their logs remove it.

use super::note_failure;
use crate::directory::View;
use crate::driver::{Driver, Replica};
use crate::node::Node;
use crate::region::NEVER;
use crate::wire::command::Task;
use rangebase_proto::{Empty, Error, Result, limits};
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use tokio::time::sleep;

const PAUSE: Duration = Duration::from_millis(500);
/// A region rests for a tenth of its shortest TTL, within these bounds, and some times as long as its sweep spent
/// on live cells. Time on dead ones earns no rest, or a backlog would lengthen the rests that make it grow.
const RESTS: std::ops::Range<Duration> = Duration::from_secs(1)..Duration::from_secs(3600);
const REST_FACTOR: u32 = 10;
/// An idle region keeps no more than this of receipts past the retry window.
const IDLE_RECEIPT_BYTES: usize = 16 << 10;

pub async fn run(node: &Arc<Node>) {
    // By region and schema version, so that a new TTL is acted on at once.
    let mut resting: HashMap<(u64, u64), Instant> = HashMap::new();
    loop {
        sleep(PAUSE).await;
        resting.retain(|_, until| Instant::now() < *until);
        for view in with_dead_cells(node).await.unwrap_or_default() {
            let (key, mut on_live_cells) = ((view.region.id, view.table.schema().version), Duration::ZERO);
            if resting.contains_key(&key) {
                continue;
            }
            let swept = sweep(node, &view, &mut on_live_cells).await;
            let ttls = view.table.schema().families.iter().filter_map(|family| family.ttl_ms);
            let tenth = Duration::from_millis(ttls.min().filter(|_| swept.is_ok()).unwrap_or(0) / 10);
            let rest = tenth.clamp(RESTS.start, RESTS.end).max(on_live_cells * REST_FACTOR);
            resting.insert(key, Instant::now() + rest);
            note_failure("remove expired cells", swept);
        }
        note_failure("forget old receipts", forget_receipts(node).await);
    }
}

/// Sweeps the table's regions that this server leads, without a rest.
pub async fn sweep_table(node: &Arc<Node>, table_id: u64) -> Result<()> {
    for view in with_dead_cells(node).await?.iter().filter(|view| view.region.table_id == table_id) {
        match sweep(node, view, &mut Duration::default()).await {
            Err(error) if !error.is_retryable() => return Err(error),
            // A region that has changed or moved meanwhile is swept in its time.
            _ => {}
        }
    }
    Ok(())
}

async fn with_dead_cells(node: &Node) -> Result<Vec<Arc<View>>> {
    let due = |driver: &mut Driver| {
        let Some(now) = driver.host.clock() else { return Ok(Vec::new()) };
        let is_due = |replica: &&Replica| {
            replica.damage.is_none() && replica.live.next_expiry.load(SeqCst) <= replica.summary.time_at(now)
        };
        driver.leaders().filter(is_due).map(Replica::view).collect()
    };
    node.ask(due).await
}

async fn sweep(node: &Arc<Node>, view: &Arc<View>, on_live_cells: &mut Duration) -> Result<()> {
    // Writes from now on lower it again.
    let earlier = view.live.next_expiry.swap(NEVER, SeqCst);
    let next_expiry = sweep_range(node, view, on_live_cells).await;
    view.live.next_expiry.fetch_min(*next_expiry.as_ref().unwrap_or(&earlier), SeqCst);
    next_expiry.map(drop)
}

/// Returns the first death among the cells that are left.
async fn sweep_range(node: &Arc<Node>, view: &Arc<View>, on_live_cells: &mut Duration) -> Result<i64> {
    let (mut resume, mut next_expiry) = (None, NEVER);
    loop {
        let (searched, started) = (view.clone(), Instant::now());
        let find = move |node: &Node| {
            let found = searched
                .live
                .pin
                .unless_set(|| searched.table.find_expired(searched.range(), resume, node.now(&searched)));
            searched.vouch_for(
                found.unwrap_or_else(|| Err(Error::unavailable("the region is in the middle of a long write"))),
            )
        };
        let found = node.in_background(find).await?;
        *on_live_cells += started.elapsed().mul_f64(1.0 - found.dead_share);
        if let Some(places) = found.sweep {
            node.log(view.region.id, move |_| Ok(Task::Sweep(places))).await?;
        }
        (resume, next_expiry) = (found.resume, next_expiry.min(found.next_expiry.unwrap_or(NEVER)));
        if resume.is_none() {
            return view.vouch_for(Ok(next_expiry));
        }
    }
}

/// Receipts expire by the log's time, which stands still in an idle region.
async fn forget_receipts(node: &Node) -> Result<()> {
    let window = Duration::from_millis(2 * limits::RETRY_WINDOW_MS);
    let propose = move |driver: &mut Driver| {
        let is_due =
            |replica: &&Replica| replica.summary.receipt_bytes > IDLE_RECEIPT_BYTES && replica.is_idle_for(window);
        let due = driver.leaders().find(is_due).map(|replica| replica.summary.id());
        due.map(|id| driver.propose_task(id, Task::ForgetReceipts(Empty {}))).transpose()
    };
    if let Some(applied) = node.ask(propose).await? {
        let _ = applied.await;
    }
    Ok(())
}
