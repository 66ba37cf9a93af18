//! Hashes a replica's cells for `check`, as they were at one place in its log.

use crate::directory::ReadView;
use crate::node::Node;
use rangebase_storage::StoreSnapshot;
use std::sync::Arc;

const KEPT: usize = 4;

pub async fn compute(node: Arc<Node>, view: Arc<ReadView>, id: u64, snapshot: StoreSnapshot, now: i64) {
    let _place = node.checksum_places.acquire().await;
    let shared = view.shared.clone();
    let hash = move |_: &Node| view.validate(view.table.checksum(&snapshot, view.range(), now));
    if let Ok(Ok(checksum)) = node.in_background(hash).await {
        shared.checksums.send_modify(|checksums| {
            checksums.truncate(KEPT - 1);
            checksums.push_front((id, checksum));
        });
    }
}
