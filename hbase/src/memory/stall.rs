//! When to give up on a caller that is slow to send a request or to take a reply.

use std::time::Duration;

/// How often a waiting connection is looked at. Ticks are counted and not time, so a busy server blames no caller.
pub const TICK_INTERVAL: Duration = Duration::from_secs(1);
/// A caller that transfers nothing for so many ticks is disconnected.
const STALL_TICKS: u32 = 60;
/// A caller that keeps memory from other calls must move so many bytes in so many ticks.
const PRESSURE_BYTES: usize = 512 << 10;
const PRESSURE_TICKS: u32 = 4;

/// Tracks the progress of one direction of a connection.
#[derive(Default)]
pub struct StallDetector {
    idle_ticks: u32,
    /// Since the caller last completed [`PRESSURE_BYTES`].
    slow_ticks: u32,
    bytes: usize,
}

impl StallDetector {
    pub fn record_progress(&mut self, bytes: usize) {
        self.idle_ticks = 0;
        self.bytes += bytes;
        if self.bytes >= PRESSURE_BYTES {
            *self = Self::default();
        }
    }

    /// A tick has passed in waiting for the caller. True if it is to be cut off.
    pub fn is_stalled(&mut self, is_in_the_way: bool) -> bool {
        self.idle_ticks += 1;
        self.slow_ticks = self.slow_ticks.saturating_add(1);
        let is_stalled = self.idle_ticks > STALL_TICKS || is_in_the_way && self.slow_ticks >= PRESSURE_TICKS;
        if is_stalled {
            metrics::counter!("rangebase_stalled_callers_total").increment(1);
        }
        is_stalled
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticks_survived(bytes_per_tick: usize, is_in_the_way: bool) -> usize {
        let mut stall = StallDetector::default();
        let survives = |_: &usize| {
            if bytes_per_tick > 0 {
                stall.record_progress(bytes_per_tick);
            }
            !stall.is_stalled(is_in_the_way)
        };
        (0..1000).take_while(survives).count()
    }

    #[test]
    fn a_trickle_is_cut_off_only_while_others_wait() {
        assert_eq!([ticks_survived(0, false), ticks_survived(1, false)], [60, 1000]);
        assert_eq!([0, 1, 256 << 10].map(|bytes| ticks_survived(bytes, true)), [3, 3, 1000]);
    }
}
