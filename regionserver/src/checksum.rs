//! Hashes a replica's cells for `check`, as they were at one place in its log.

use crate::directory::View;
use crate::node::Node;
use rangebase_storage::Snapshot;
use std::sync::Arc;
use std::time::Duration;

/// Replicas that a server hashes at once.
pub const THREADS: usize = 4;
const KEPT: usize = 4;

pub async fn compute(node: Arc<Node>, view: Arc<View>, id: u64, snapshot: Snapshot, now: i64) {
    let _thread = node.checksum_threads.acquire().await;
    let live = view.live.clone();
    let hash = move |_: &Node| view.vouch_for(view.table.checksum(&snapshot, view.range(), now));
    if let Ok(checksum) = node.in_background(hash).await {
        live.checksums.send_modify(|checksums| {
            checksums.truncate(KEPT - 1);
            checksums.push_front((id, checksum));
        });
    }
}

/// Returns when the region's replica here has this checksum, or after `patience`.
pub async fn wait_for(node: &Node, region_id: u64, id: u64, patience: Duration) {
    let subscribe = move |driver: &mut crate::driver::Driver| Ok(driver.replica(region_id)?.live.checksums.subscribe());
    if let Ok(mut checksums) = node.ask(subscribe).await {
        let has_it = checksums.wait_for(|checksums| checksums.iter().any(|(known, _)| *known == id));
        let _ = tokio::time::timeout(patience, has_it).await.is_ok();
    }
}
