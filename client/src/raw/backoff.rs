//! Pauses between attempts.

use std::time::Duration;

const FIRST_BACKOFF: Duration = Duration::from_millis(2);
const LONGEST_BACKOFF: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Backoff {
    pauses: u32,
}

impl Backoff {
    /// Doubles from 2 ms to 100 ms. Up to a quarter is taken off, so that callers do not return together.
    pub fn next_pause(&mut self) -> Duration {
        let full = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(self.pauses)).min(LONGEST_BACKOFF);
        self.pauses = self.pauses.saturating_add(1);
        full.mul_f64(rand::random_range(0.75..=1.0)).max(FIRST_BACKOFF)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_from_the_first_to_the_longest() {
        let mut backoff = Backoff::default();
        let pauses: Vec<_> = (0..100).map(|_| backoff.next_pause()).collect();
        assert_eq!(pauses[0], FIRST_BACKOFF);
        assert!(pauses[6..].iter().all(|pause| (LONGEST_BACKOFF * 3 / 4..=LONGEST_BACKOFF).contains(pause)));
    }
}
