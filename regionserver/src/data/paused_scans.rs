//! Store snapshots kept for scans whose page ended inside a row. A scan that loses its own starts that row again.

use crate::directory::ReadView;
use parking_lot::Mutex;
use rangebase_storage::StoreSnapshot;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Past this, the oldest goes.
const MOST_SCANS: usize = 4096;

struct PausedScan {
    snapshot: StoreSnapshot,
    view: Arc<ReadView>,
    paused_at: Instant,
}

/// By the id in `ScanCursor::lease`, which is unrelated to the leader's lease. Any thread may use it.
pub struct PausedScans {
    timeout: Duration,
    by_id: Mutex<HashMap<u64, PausedScan>>,
}

impl PausedScans {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, by_id: Mutex::default() }
    }

    pub fn grant(&self, snapshot: StoreSnapshot, view: &Arc<ReadView>) -> u64 {
        let id = rand::random_range(1..=u64::MAX);
        self.keep(id, snapshot, view);
        id
    }

    pub fn keep(&self, id: u64, snapshot: StoreSnapshot, view: &Arc<ReadView>) {
        let mut by_id = self.by_id.lock();
        if by_id.len() >= MOST_SCANS
            && let Some((&oldest, _)) = by_id.iter().min_by_key(|(_, scan)| scan.paused_at)
        {
            by_id.remove(&oldest);
        }
        by_id.insert(id, PausedScan { snapshot, view: view.clone(), paused_at: Instant::now() });
    }

    pub fn take(&self, id: u64, view: &ReadView) -> Option<StoreSnapshot> {
        let scan = self.by_id.lock().remove(&id)?;
        (view.continues(&scan.view) && scan.paused_at.elapsed() < self.timeout).then_some(scan.snapshot)
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.lock().is_empty()
    }

    pub fn expire(&self) {
        self.by_id.lock().retain(|_, scan| scan.view.is_current() && scan.paused_at.elapsed() < self.timeout);
    }
}
