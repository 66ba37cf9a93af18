//! Paces apply for the tables whose flushes or compactions lag, on leaders and followers alike.
//!
//! A leader has few entries under way, so its callers wait in turn. A follower's backlog grows until it takes no more
//! entries, which slows the leader once a majority does so.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// A table can save up what it may write in this time.
const BURST: Duration = Duration::from_millis(200);

pub(super) struct Throttle {
    tables: BTreeMap<u64, Bucket>,
    refilled_at: Instant,
}

struct Bucket {
    bytes_per_sec: f64,
    /// A turn may begin while this is positive.
    credit: f64,
}

impl Throttle {
    pub(super) fn new(now: Instant) -> Self {
        Self { tables: BTreeMap::new(), refilled_at: now }
    }

    pub(super) fn set_limits(&mut self, limits: &BTreeMap<u64, u64>) {
        self.tables.retain(|table_id, _| limits.contains_key(table_id));
        for (&table_id, &limit) in limits {
            let bytes_per_sec = limit as f64;
            let most = bytes_per_sec * BURST.as_secs_f64();
            let credit = self.tables.get(&table_id).map_or(most, |earlier| earlier.credit.min(most));
            self.tables.insert(table_id, Bucket { bytes_per_sec, credit });
        }
    }

    pub(super) fn refill(&mut self, now: Instant) {
        let elapsed = (now - std::mem::replace(&mut self.refilled_at, now)).as_secs_f64();
        for Bucket { bytes_per_sec, credit } in self.tables.values_mut() {
            *credit = (*credit + *bytes_per_sec * elapsed).min(*bytes_per_sec * BURST.as_secs_f64());
        }
    }

    pub(super) fn limits(&self, table_id: u64) -> bool {
        self.tables.contains_key(&table_id)
    }

    pub(super) fn allows(&self, table_id: u64) -> bool {
        self.tables.get(&table_id).is_none_or(|bucket| bucket.credit > 0.0)
    }

    pub(super) fn spend(&mut self, table_id: u64, bytes: f64) {
        self.tables.entry(table_id).and_modify(|bucket| bucket.credit -= bytes);
    }

    pub(super) fn limited_tables(&self) -> usize {
        self.tables.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_limited_table_waits_and_for_as_long_as_it_has_overdrawn() {
        let start = Instant::now();
        let mut throttle = Throttle::new(start);
        throttle.set_limits(&[(1, 1000), (2, 0)].into());
        assert_eq!([1, 2, 3].map(|table| throttle.allows(table)), [true, false, true]);
        throttle.spend(1, 1200.0);
        throttle.refill(start + Duration::from_millis(900));
        assert!(!throttle.allows(1));
        throttle.refill(start + Duration::from_millis(1100));
        assert!(throttle.allows(1) && !throttle.allows(2));
        throttle.set_limits(&BTreeMap::new());
        assert!(throttle.allows(2));
    }
}
