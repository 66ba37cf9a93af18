//! Keeps one table's waiting requests from taking all of the small pool. The large pool is shared by taking turns.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Tables whose ids differ by a multiple of this share a quota. Counting so needs no lock.
const SLOTS: usize = 4096;

pub struct Quotas(Box<[AtomicUsize]>);

impl Quotas {
    pub fn new() -> Self {
        Self((0..SLOTS).map(|_| AtomicUsize::new(0)).collect())
    }

    fn held(&self, table_id: u64) -> &AtomicUsize {
        &self.0[table_id as usize % SLOTS]
    }

    /// A table may add a request while it holds at most twice what is still `free`. So a lone table gets two thirds of
    /// the pool, and any number of them leave some for the next.
    pub fn admit(&self, table_id: u64, bytes: usize, free: usize) -> bool {
        let fits = |held| (bytes == 0 || held <= 2 * free).then_some(held + bytes);
        self.held(table_id).fetch_update(Relaxed, Relaxed, fits).is_ok()
    }

    pub fn release(&self, table_id: u64, bytes: usize) {
        self.held(table_id).fetch_sub(bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_table_that_fills_its_quota_leaves_room_for_the_next() {
        let (quotas, mut free) = (Quotas::new(), 900);
        let taken = [1, 2, 3].map(|table_id| {
            let before = free;
            while quotas.admit(table_id, 1, free - 1) {
                free -= 1;
            }
            before - free
        });
        assert_eq!(taken, [600, 200, 67]);
    }
}
