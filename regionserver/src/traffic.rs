//! How busy a region is, and at which keys.

use bytes::Bytes;
use parking_lot::Mutex;
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

const SAMPLES: usize = 128;
const REQUESTS_PER_SAMPLE: u64 = 8;
/// The time in which a rate has moved most of the way to a new level.
const SMOOTHING: Duration = Duration::from_millis(1500);
/// A row is hot by the samples of so long, and only with so many of them. Fewer may be chance.
const HOT_WINDOW: Duration = Duration::from_secs(10);
const HOT_SAMPLES: u32 = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Get,
    Mutation,
    /// These two name only the key at which they start.
    RangeRead,
    RangeDelete,
}

struct Sample {
    /// A placement key.
    key: Bytes,
    access: Access,
    at: Instant,
}

#[derive(Default)]
pub struct Traffic {
    reads: AtomicU64,
    writes: AtomicU64,
    bytes: AtomicU64,
    /// Oldest first.
    samples: Mutex<VecDeque<Sample>>,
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
    /// Tells whether the request was taken as a sample.
    pub fn note(&self, access: Access, key: &[u8], bytes: usize) -> bool {
        let counter = if matches!(access, Access::Get | Access::RangeRead) { &self.reads } else { &self.writes };
        counter.fetch_add(1, Relaxed);
        self.bytes.fetch_add(bytes as u64, Relaxed);
        // At random, or a caller that cycles through its keys would always be caught at the same ones.
        let is_sample = rand::random::<u64>().is_multiple_of(REQUESTS_PER_SAMPLE);
        if is_sample {
            let sample = Sample { key: Bytes::copy_from_slice(key), access, at: Instant::now() };
            let mut samples = self.samples.lock();
            if samples.len() == SAMPLES {
                samples.pop_front();
            }
            samples.push_back(sample);
        }
        is_sample
    }

    /// The placement keys that recur among the latest samples, each with its gets and its mutations a second.
    pub fn hot_rows(&self, now: Instant) -> Vec<(Bytes, [f64; 2])> {
        let samples = self.samples.lock();
        let recent = samples.range(samples.partition_point(|sample| now > sample.at + HOT_WINDOW)..);
        let Some(oldest) = recent.clone().next() else { return Vec::new() };
        // A few samples that come together are a burst, and not a high rate.
        let least_span = Duration::from_millis(if recent.len() == SAMPLES { 1 } else { 1000 });
        let span = now.saturating_duration_since(oldest.at).max(least_span);
        let mut counts = BTreeMap::<&Bytes, [u32; 2]>::new();
        for sample in recent.filter(|sample| matches!(sample.access, Access::Get | Access::Mutation)) {
            counts.entry(&sample.key).or_default()[usize::from(sample.access == Access::Mutation)] += 1;
        }
        let rate = |count| f64::from(count) * REQUESTS_PER_SAMPLE as f64 / span.as_secs_f64();
        let hot = counts.into_iter().filter(|(_, [gets, mutations])| gets + mutations >= HOT_SAMPLES);
        hot.map(|(key, counts)| (key.clone(), counts.map(rate))).collect()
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
        let keys: Vec<_> = self.samples.lock().iter().map(|sample| sample.key.clone()).collect();
        pattern_of(&keys)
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
    fn a_row_is_hot_by_its_recent_gets_and_mutations() {
        let (traffic, start) = (Traffic::default(), Instant::now());
        let (gets, mutations) = ([("hot", Access::Get); 4], [("hot", Access::Mutation); 2]);
        let others = [[("start", Access::RangeRead); 3], ["a", "a", "b"].map(|key| (key, Access::Get))];
        let samples = [&gets[..], &mutations, others.as_flattened()].concat();
        traffic.samples.lock().extend(samples.iter().map(|&(key, access)| Sample {
            key: key.into(),
            access,
            at: start,
        }));
        assert_eq!(traffic.hot_rows(start + Duration::from_secs(2)), [("hot".into(), [16.0, 8.0])]);
        assert_eq!(traffic.hot_rows(start + 2 * HOT_WINDOW), []);
    }

    #[test]
    fn only_traffic_that_a_key_keeps_dividing_gives_a_split_key() {
        assert_eq!(key_pattern(|turn| turn % 16), KeyPattern::DividesAt("008".into()));
        assert_eq!(key_pattern(|turn| turn), KeyPattern::Unknown);
        assert_eq!(key_pattern(|turn| if turn % 4 == 0 { turn } else { 7 }), KeyPattern::OneRow("007".into()));
    }
}
