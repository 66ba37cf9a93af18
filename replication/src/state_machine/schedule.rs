//! When a state is worth saving. No I/O.
//!
//! A save writes the whole state. It comes soon after an urgent change, or any change to a small state, so that
//! little depends on the log alone. Otherwise it waits until the log has grown by a share of the state's size, which
//! keeps the cost in step with the changes.

use std::time::{Duration, Instant};

const SMALL_BYTES: u64 = 256 << 10;
/// A large state is saved once the entries since the last save come to its size divided by this, or after this long.
const LOG_SHARE_DIVISOR: u64 = 16;
const LONGEST_WAIT: Duration = Duration::from_secs(600);
/// What an entry costs in the log and at a restart, beside its payload.
const ENTRY_OVERHEAD_BYTES: u64 = 256;
/// The pause after a save is so many times as long as it took, and at least this long.
const PAUSE_FACTOR: u32 = 100;
const LEAST_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct SaveSchedule {
    saved_bytes: u64,
    saved_at: Instant,
    logged_bytes: u64,
    has_urgent: bool,
    paused_until: Instant,
}

impl SaveSchedule {
    pub fn new(now: Instant) -> Self {
        Self { saved_bytes: 0, saved_at: now, logged_bytes: 0, has_urgent: false, paused_until: now }
    }

    pub fn note_entry(&mut self, payload_bytes: usize) {
        self.logged_bytes += payload_bytes as u64 + ENTRY_OVERHEAD_BYTES;
    }

    pub fn note_urgent(&mut self) {
        self.has_urgent = true;
    }

    pub fn note_save(&mut self, bytes: usize, now: Instant) {
        (self.saved_bytes, self.saved_at, self.logged_bytes, self.has_urgent) = (bytes as u64, now, 0, false);
    }

    /// Follows an attempt that was due, whether it succeeded or not.
    pub fn pause(&mut self, started: Instant, now: Instant) {
        self.paused_until = now + ((now - started) * PAUSE_FACTOR).max(LEAST_PAUSE);
    }

    /// Whether the changes since the last save pay for another.
    pub fn is_worthwhile(&self) -> bool {
        self.saved_bytes <= SMALL_BYTES || self.logged_bytes >= self.saved_bytes / LOG_SHARE_DIVISOR
    }

    pub fn is_due(&self, now: Instant) -> bool {
        let is_wanted = self.has_urgent || self.is_worthwhile() || now - self.saved_at >= LONGEST_WAIT;
        self.logged_bytes > 0 && now >= self.paused_until && is_wanted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_state_is_saved_after_any_change_and_a_large_one_after_many_or_late() {
        let now = Instant::now();
        let after = |bytes, entries| {
            let mut schedule = SaveSchedule::new(now);
            schedule.note_save(bytes, now);
            (0..entries).for_each(|_| schedule.note_entry(256));
            [schedule.is_due(now), schedule.is_due(now + LONGEST_WAIT)]
        };
        assert_eq!([after(1000, 0), after(1000, 1)], [[false, false], [true, true]]);
        assert_eq!([after(16 << 20, 2047), after(16 << 20, 2048)], [[false, true], [true, true]]);
    }

    #[test]
    fn an_urgent_change_to_a_large_state_waits_only_for_the_pause() {
        let (now, took) = (Instant::now(), Duration::from_millis(50));
        let rested = now + took * (1 + PAUSE_FACTOR);
        let mut schedule = SaveSchedule::new(now);
        schedule.note_save(16 << 20, now + took);
        schedule.pause(now, now + took);
        schedule.note_entry(10);
        schedule.note_urgent();
        schedule.note_entry(10);
        assert_eq!([schedule.is_due(rested - took), schedule.is_due(rested)], [false, true]);

        schedule.note_save(16 << 20, rested);
        schedule.note_entry(10);
        assert!(!schedule.is_due(rested));
    }
}
