//! When to give up on a caller that is slow to send a request or to take a reply.

use std::time::Duration;

/// How often a waiting connection is looked at. Ticks are counted and not time, so a busy server blames no caller.
pub const TICK: Duration = Duration::from_secs(1);
/// A caller that moves nothing for so long is given up.
const STALL_TICKS: u32 = 60;
/// One that keeps memory from other calls must move so many bytes in so many ticks.
const PRESSED_BYTES: usize = 512 << 10;
const PRESSED_TICKS: u32 = 4;

/// Of one direction of a connection.
#[derive(Default)]
pub struct Pace {
    idle_ticks: u32,
    /// Since the caller last completed [`PRESSED_BYTES`].
    slow_ticks: u32,
    bytes: usize,
}

impl Pace {
    pub fn moved(&mut self, bytes: usize) {
        self.idle_ticks = 0;
        self.bytes += bytes;
        if self.bytes >= PRESSED_BYTES {
            *self = Self::default();
        }
    }

    /// A tick has passed in waiting for the caller. True if it is to be cut off.
    pub fn is_stalled(&mut self, is_in_the_way: bool) -> bool {
        self.idle_ticks += 1;
        self.slow_ticks = self.slow_ticks.saturating_add(1);
        let is_stalled = self.idle_ticks > STALL_TICKS || is_in_the_way && self.slow_ticks >= PRESSED_TICKS;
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
        let mut pace = Pace::default();
        let survives = |_: &usize| {
            if bytes_per_tick > 0 {
                pace.moved(bytes_per_tick);
            }
            !pace.is_stalled(is_in_the_way)
        };
        (0..1000).take_while(survives).count()
    }

    #[test]
    fn a_trickle_is_cut_off_only_while_others_wait() {
        assert_eq!([ticks_survived(0, false), ticks_survived(1, false)], [60, 1000]);
        assert_eq!([0, 1, 256 << 10].map(|bytes| ticks_survived(bytes, true)), [3, 3, 1000]);
    }
}
