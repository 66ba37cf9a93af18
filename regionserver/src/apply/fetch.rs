//! Reads the cold rows of many regions at once, while their turns wait.

use super::Applier;
use super::turn::LARGE_WRITE_BYTES;
use parking_lot::Mutex;
use rangebase_storage::ColdRow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

/// Reads that wait for the disk together.
pub(super) const THREADS: usize = 32;
/// One region has at most so many of them.
const READS_PER_REGION: usize = 16;
/// A quicker read came from the operating system's cache, and costs less than handing it over would.
const DISK_MICROS: u64 = 60;
/// One read moves the mean by this part of the difference, and counts as no longer than this.
const MEAN_OF: u64 = 16;
const LONGEST_MICROS: u64 = 8 * DISK_MICROS;

/// A turn that waits for its rows. It goes round the queue, one row at a time, so that regions take turns.
pub(super) struct Parked {
    applier: Mutex<Box<Applier>>,
    rows: Mutex<Vec<ColdRow>>,
    bytes: usize,
}

pub(super) struct Fetcher {
    /// Of recent reads, times [`MEAN_OF`].
    micros: AtomicU64,
    parked_bytes: AtomicUsize,
    most_parked_bytes: usize,
}

impl Fetcher {
    pub(super) fn new(most_parked_bytes: usize) -> Self {
        Self { micros: (LONGEST_MICROS * MEAN_OF).into(), parked_bytes: 0.into(), most_parked_bytes }
    }

    pub(super) fn is_disk_slow(&self) -> bool {
        self.micros.load(Relaxed) > DISK_MICROS * MEAN_OF
    }

    /// Returns whether the row has large cells.
    pub(super) fn fetch(&self, row: ColdRow) -> bool {
        let started = Instant::now();
        let bytes = row.fetch();
        let (took, before) = ((started.elapsed().as_micros() as u64).min(LONGEST_MICROS), self.micros.load(Relaxed));
        self.micros.store(before - before / MEAN_OF + took, Relaxed);
        bytes > LARGE_WRITE_BYTES
    }

    /// Returns a place in the queue for each read that may run at once.
    pub(super) fn park(&self, mut applier: Box<Applier>, mut rows: Vec<ColdRow>) -> Vec<Arc<Parked>> {
        let bytes = applier.entries.iter().map(|entry| entry.payload_bytes).sum();
        if self.parked_bytes.fetch_add(bytes, Relaxed) > self.most_parked_bytes {
            applier.entries.iter_mut().for_each(super::Entry::unload);
        }
        applier.is_fetched = true;
        rows.reverse();
        let places = rows.len().clamp(1, READS_PER_REGION);
        let parked = Arc::new(Parked { applier: applier.into(), rows: rows.into(), bytes });
        vec![parked; places]
    }

    /// Reads one row. Returns whether more are left.
    pub(super) fn advance(&self, parked: &Parked) -> bool {
        let row = parked.rows.lock().pop();
        // Large cells are never cached, so the turn reads them by itself, in the slow lane.
        if row.is_some_and(|row| self.fetch(row)) {
            parked.rows.lock().clear();
            parked.applier.lock().has_large_cells = true;
        }
        !parked.rows.lock().is_empty()
    }

    /// The last of its places gets the applier.
    pub(super) fn unpark(&self, parked: Arc<Parked>) -> Option<Box<Applier>> {
        let Parked { applier, bytes, .. } = Arc::into_inner(parked)?;
        self.parked_bytes.fetch_sub(bytes, Relaxed);
        Some(applier.into_inner())
    }
}
