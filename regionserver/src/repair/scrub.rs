//! Reads all that the server stores, slowly and again and again, so that rot is found while other copies are whole.

use super::{ReplicaInfo, settled};
use crate::driver::{Driver, DriverHandle};
use crate::node::{Node, log_failure};
use rangebase_proto::Result;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::time::sleep;

/// Before the first pass, and at least between two.
const LEAST_PAUSE: Duration = Duration::from_secs(20);
/// The pause is so many times as long as the pass, but no longer than `scrub_period`.
const PAUSE_FACTOR: u32 = 20;

pub(super) async fn run(node: &Arc<Node>, driver: &DriverHandle) {
    let mut took = Duration::ZERO;
    loop {
        sleep((took * PAUSE_FACTOR).max(LEAST_PAUSE).min(node.config.tuning.scrub_period)).await;
        let started = Instant::now();
        let passed = pass(node, driver).await;
        metrics::counter!("rangebase_scrub_passes_total").increment(passed.is_ok().into());
        log_failure("scrub its files", passed);
        took = started.elapsed();
    }
}

async fn pass(node: &Arc<Node>, driver: &DriverHandle) -> Result<()> {
    // Checking a file adds an edit to the MANIFEST, for which a full disk may have no room.
    node.disk.refusal().map_or(Ok(()), Err)?;
    scrub_logs(node, driver).await?;
    for file in node.blocking(|node| node.store.sstables()).await?? {
        let (bytes, checked) = (file.bytes, file.clone());
        if !node.in_background(move |node| node.store.verify(&checked)).await?? {
            tracing::error!(file = file.name, "the scrub has found a bad file");
            node.wake.repair.notify_one();
        }
        pace(node, bytes).await;
    }
    for info in with_blobs(node, driver).await? {
        let Some(view) = info.view else { continue };
        // Damage is noted on the way, and a replica that changes meanwhile has its turn in the next pass.
        let (id, _) = (info.region.id, super::read_through(node, view).await);
        driver.tell(move |driver| driver.collect_damage(id));
        pace(node, info.bytes).await;
    }
    Ok(())
}

async fn with_blobs(node: &Arc<Node>, driver: &DriverHandle) -> Result<Vec<ReplicaInfo>> {
    let tables = node.blocking(|node| node.store.tables_with_blobs()).await?;
    if tables.is_empty() {
        return Ok(Vec::new());
    }
    driver
        .ask(move |driver| {
            Ok(settled(driver.replicas.values().filter(|replica| tables.contains(&replica.summary.table_id()))))
        })
        .await
}

async fn scrub_logs(node: &Arc<Node>, driver: &DriverHandle) -> Result<()> {
    let log = driver.ask(|driver: &mut Driver| Ok(driver.host.log_scrub())).await?;
    let mut renewed = u64::from(node.in_background(|node| node.store.scrub_logs()).await??);
    // Not in the background: it syncs the Raft log, and every write waits for that.
    node.damage.lock().in_log = match node.blocking(move |_| log.run()).await? {
        Err(damage) if damage.is_corruption() => Some(damage),
        scrubbed => {
            renewed += u64::from(scrubbed?);
            None
        }
    };
    metrics::counter!("rangebase_scrub_logs_renewed_total").increment(renewed);
    Ok(())
}

async fn pace(node: &Node, bytes: u64) {
    metrics::counter!("rangebase_scrub_bytes_total").increment(bytes);
    sleep(Duration::from_secs_f64(bytes as f64 / node.config.tuning.scrub_bytes_per_sec as f64)).await;
}
