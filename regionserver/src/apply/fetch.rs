//! Reads the cold rows of many regions at once, while their turns wait.

use super::Applier;
use super::turn::LARGE_WRITE_BYTES;
use parking_lot::Mutex;
use rangebase_storage::ColdRow;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Once};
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
    /// It is read alone, as many reads of large cells at once would fill the cores.
    first_wide_row: Once,
}

impl Parked {
    fn fetch(&self, row: &ColdRow) {
        let mut wide = row.fetch_head().then_some(row);
        if wide.is_some() {
            self.first_wide_row.call_once(|| wide.take().into_iter().for_each(|row| self.fetch_columns(row)));
        }
        wide.into_iter().for_each(|row| self.fetch_columns(row));
    }

    /// Large cells are never cached. So once one is met, the turn reads columns by itself, in the slow lane.
    fn fetch_columns(&self, row: &ColdRow) {
        let has_large_cells = self.applier.lock().has_large_cells;
        if !has_large_cells && row.fetch_columns() > LARGE_WRITE_BYTES {
            self.applier.lock().has_large_cells = true;
        }
    }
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

    /// Reads one row, to learn how quick the disk is.
    pub(super) fn sample(&self, row: &ColdRow) {
        self.timed(|| _ = row.fetch_head().then(|| row.fetch_columns()));
    }

    fn timed(&self, read: impl FnOnce()) {
        let started = Instant::now();
        read();
        let (took, before) = ((started.elapsed().as_micros() as u64).min(LONGEST_MICROS), self.micros.load(Relaxed));
        self.micros.store(before - before / MEAN_OF + took, Relaxed);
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
        let parked =
            Arc::new(Parked { applier: applier.into(), rows: rows.into(), bytes, first_wide_row: Once::new() });
        vec![parked; places]
    }

    /// Reads one row. Returns whether more are left.
    pub(super) fn advance(&self, parked: &Parked) -> bool {
        let row = parked.rows.lock().pop();
        row.iter().for_each(|row| self.timed(|| parked.fetch(row)));
        !parked.rows.lock().is_empty()
    }

    /// The last of its places gets the applier.
    pub(super) fn unpark(&self, parked: Arc<Parked>) -> Option<Box<Applier>> {
        let Parked { applier, bytes, .. } = Arc::into_inner(parked)?;
        self.parked_bytes.fetch_sub(bytes, Relaxed);
        Some(applier.into_inner())
    }
}
