//! Counts the writes and deletes in a column family, from which `Store::reclaim` tells when to compact it.

use parking_lot::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// A family with no write for this long is idle.
const IDLE_PERIOD: Duration = Duration::from_secs(5);

/// What deletes have left in one family since it was last compacted. Commits add to it, and `reclaim` takes from it.
#[derive(Default)]
pub struct GarbageStats {
    writes: AtomicU64,
    pub removed: Mutex<Option<Removed>>,
    /// `writes` as last seen by `reclaim`, and since when.
    seen: Mutex<Option<(u64, Instant)>>,
    /// After a failed attempt to reclaim the family's garbage, when the next may be made.
    pub retry_at: Mutex<Option<Instant>>,
}

/// Bytes that have been deleted, and bounds on their keys.
pub struct Removed {
    pub bytes: u64,
    pub low: Vec<u8>,
    pub high: Vec<u8>,
}

impl GarbageStats {
    pub fn note_write(&self) {
        self.writes.fetch_add(1, Relaxed);
    }

    /// The number of writes since the store was opened.
    pub fn writes(&self) -> u64 {
        self.writes.load(Relaxed)
    }

    pub fn note_removed(&self, bytes: u64, low: &[u8], high: &[u8]) {
        let mut removed = self.removed.lock();
        let removed = removed.get_or_insert_with(|| Removed { bytes: 0, low: low.to_vec(), high: high.to_vec() });
        removed.bytes += bytes;
        if low < &removed.low[..] {
            removed.low = low.to_vec();
        }
        if high > &removed.high[..] {
            removed.high = high.to_vec();
        }
    }

    pub fn put_back(&self, removed: Option<&Removed>) {
        if let Some(Removed { bytes, low, high }) = removed {
            self.note_removed(*bytes, low, high);
        }
    }

    pub fn is_idle(&self) -> bool {
        let (writes, mut seen) = (self.writes.load(Relaxed), self.seen.lock());
        let since = seen.filter(|seen| seen.0 == writes).map_or_else(Instant::now, |seen| seen.1);
        *seen = Some((writes, since));
        since.elapsed() >= IDLE_PERIOD
    }
}
