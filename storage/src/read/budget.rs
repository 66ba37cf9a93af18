//! The work after which one call pauses or gives up, whether or not it has found anything.
//!
//! Unlike the meter, it counts time and tombstones, which differ between replicas. So it never causes a refusal.

use crate::engine::{ReadMode, tombstones_crossed};
use std::time::{Duration, Instant};

/// A unit of work is one tombstone crossed, one cell looked at, or so many of its bytes.
const BYTES_PER_UNIT: usize = 256;

/// The work that one get, page or search has left. It must stay on one thread, as RocksDB counts tombstones by thread.
pub struct ReadBudget {
    units_left: usize,
    tombstones_before: u64,
    /// The clock catches what cannot be counted: the disk.
    deadline: Option<Instant>,
}

impl ReadBudget {
    pub fn new(mode: ReadMode) -> Self {
        let (units_left, time) = match mode {
            ReadMode::Quick => (4_000, Some(Duration::from_millis(5))),
            ReadMode::Paged | ReadMode::Background => (100_000, Some(Duration::from_millis(250))),
            ReadMode::Full => (usize::MAX, None),
        };
        Self { units_left, tombstones_before: tombstones_crossed(), deadline: time.map(|time| Instant::now() + time) }
    }

    #[inline]
    pub fn spend(&mut self, bytes: usize) {
        self.units_left = self.units_left.saturating_sub(1 + bytes / BYTES_PER_UNIT);
    }

    pub fn is_spent(&self) -> bool {
        self.is_spent_with(0)
    }

    /// As [`Self::is_spent`], with so many more units, which were counted elsewhere.
    pub fn is_spent_with(&self, units: u64) -> bool {
        self.units_left as u64 <= tombstones_crossed() - self.tombstones_before + units
            || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }
}
