//! The work that one call may do, whether or not it finds anything.

use crate::engine::{Effort, tombstones_crossed};
use std::time::{Duration, Instant};

/// A unit of work is one tombstone crossed, one cell looked at, or so many of its bytes.
const BYTES_PER_UNIT: usize = 256;

/// It stays on one thread, as RocksDB counts tombstones by thread.
pub struct Budget {
    units_left: usize,
    tombstones_before: u64,
    /// The clock catches what cannot be counted: the disk.
    deadline: Option<Instant>,
}

impl Budget {
    pub fn new(effort: Effort) -> Self {
        let (units_left, time) = match effort {
            Effort::Quick => (4_000, Some(Duration::from_millis(5))),
            Effort::Paged | Effort::Background => (100_000, Some(Duration::from_millis(250))),
            Effort::Full => (usize::MAX, None),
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

    /// With so many more units, which were counted elsewhere.
    pub fn is_spent_with(&self, units: u64) -> bool {
        self.units_left as u64 <= tombstones_crossed() - self.tombstones_before + units
            || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }
}
