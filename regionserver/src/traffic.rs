//! How busy a region is, and at which keys.

use bytes::Bytes;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const SAMPLES: usize = 128;
const REQUESTS_PER_SAMPLE: u64 = 8;
/// The time in which a rate has moved most of the way to a new level.
const SMOOTHING: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub struct Traffic {
    reads: AtomicU64,
    writes: AtomicU64,
    bytes: AtomicU64,
    /// Placement keys, oldest first.
    samples: Mutex<VecDeque<Bytes>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Rates {
    pub reads: f64,
    pub writes: f64,
    pub bytes: f64,
}

/// What the recent keys say.
#[derive(Debug, Default, PartialEq)]
pub enum KeyPattern {
    #[default]
    Unknown,
    OneRow(Bytes),
    DividesAt(Bytes),
}

impl Traffic {
    pub fn note_read(&self, key: &[u8], bytes: usize) {
        self.note(&self.reads, key, bytes);
    }

    pub fn note_write(&self, key: &[u8], bytes: usize) {
        self.note(&self.writes, key, bytes);
    }

    fn note(&self, counter: &AtomicU64, key: &[u8], bytes: usize) {
        counter.fetch_add(1, Relaxed);
        self.bytes.fetch_add(bytes as u64, Relaxed);
        // At random, or a caller that cycles through its keys would always be caught at the same ones.
        if rand::random::<u64>().is_multiple_of(REQUESTS_PER_SAMPLE) {
            let mut samples = self.samples.lock();
            if samples.len() == SAMPLES {
                samples.pop_front();
            }
            samples.push_back(Bytes::copy_from_slice(key));
        }
    }

    /// Folds the requests of the last `period` into `rates`.
    pub fn update(&self, rates: &mut Rates, period: Duration) {
        let weight = 1.0 - (-period.div_duration_f64(SMOOTHING)).exp();
        let fold = |rate: &mut f64, counter: &AtomicU64| {
            *rate += weight * (counter.swap(0, Relaxed) as f64 / period.as_secs_f64() - *rate);
            if *rate < 0.01 {
                *rate = 0.0;
            }
        };
        fold(&mut rates.reads, &self.reads);
        fold(&mut rates.writes, &self.writes);
        fold(&mut rates.bytes, &self.bytes);
        if rates.reads + rates.writes == 0.0 {
            self.forget_keys();
        }
    }

    pub fn forget_keys(&self) {
        *self.samples.lock() = VecDeque::new();
    }

    pub fn key_pattern(&self) -> KeyPattern {
        pattern_of(self.samples.lock().make_contiguous())
    }
}

fn pattern_of(samples: &[Bytes]) -> KeyPattern {
    if samples.len() < SAMPLES / 4 {
        return KeyPattern::Unknown;
    }
    let mut sorted: Vec<&Bytes> = samples.iter().collect();
    let median = *sorted.select_nth_unstable(samples.len() / 2).1;
    if samples.iter().filter(|key| *key == median).count() * 2 > samples.len() {
        return KeyPattern::OneRow(median.clone());
    }
    // Keys that only rise have a median too, but all that comes next lies beyond it.
    let divides = |at: &Bytes, keys: &[Bytes]| {
        (keys.len() / 5..=keys.len() * 4 / 5).contains(&keys.iter().filter(|key| *key < at).count())
    };
    let (earlier, later) = samples.split_at(samples.len() / 2);
    let next = samples.iter().filter(|key| *key > median).min();
    let mut cuts = std::iter::once(median).chain(next);
    cuts.find(|at| divides(at, earlier) && divides(at, later))
        .map_or(KeyPattern::Unknown, |at| KeyPattern::DividesAt(at.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key_pattern(key: impl Fn(usize) -> usize) -> KeyPattern {
        pattern_of(&(0..SAMPLES).map(|turn| format!("{:03}", key(turn)).into()).collect::<Vec<_>>())
    }

    #[test]
    fn only_traffic_that_a_key_keeps_dividing_gives_a_split_key() {
        assert_eq!(key_pattern(|turn| turn % 16), KeyPattern::DividesAt("008".into()));
        assert_eq!(key_pattern(|turn| turn), KeyPattern::Unknown);
        assert_eq!(key_pattern(|turn| if turn % 4 == 0 { turn } else { 7 }), KeyPattern::OneRow("007".into()));
    }
}
