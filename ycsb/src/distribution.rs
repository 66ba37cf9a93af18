//! Which record an operation picks.

use crate::rows::scramble;
use rand::Rng;
use std::sync::LazyLock;
use std::time::Duration;

const THETA: f64 = 0.99;
/// YCSB draws a rank among this many items, whatever the table's size.
const SCRAMBLED_ITEMS: u64 = 10_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Distribution {
    Uniform,
    /// Popular records are scattered over the table.
    Zipfian,
    /// Zipfian, counted back from the newest record.
    Latest,
    /// Each record in turn.
    Sequential,
    /// Counted back from the newest record, 95% falling in the newest six sevenths.
    Exponential,
    Hot(HotSet),
}

/// Consecutive records that take most requests. With sequential keys they are a key range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HotSet {
    /// Its part of the records.
    pub fraction: f64,
    /// Its part of the requests.
    pub share: f64,
    /// How often it moves on to the records after it.
    pub moves_every: Option<Duration>,
}

/// The state of a run at the moment of a pick.
#[derive(Clone, Copy)]
pub(crate) struct RunPoint {
    /// Records at the start. Picks that should stay on the same keys use this.
    pub loaded: u64,
    /// Records known to exist now; at least 1.
    pub present: u64,
    pub operation: u64,
    pub elapsed: Duration,
}

pub(crate) struct Chooser {
    distribution: Distribution,
    zipfian: Zipfian,
}

impl Chooser {
    pub fn new(distribution: Distribution) -> Self {
        Self { distribution, zipfian: Zipfian::new(SCRAMBLED_ITEMS) }
    }

    pub fn pick(&mut self, rng: &mut impl Rng, RunPoint { loaded, present, operation, elapsed }: RunPoint) -> u64 {
        let loaded = loaded.max(1);
        match self.distribution {
            Distribution::Uniform => rng.random_range(0..present),
            Distribution::Zipfian => scramble(self.zipfian.rank(rng.random())) % loaded,
            Distribution::Latest => {
                if self.zipfian.items != present {
                    self.zipfian = Zipfian::new(present);
                }
                present - 1 - self.zipfian.rank(rng.random())
            }
            Distribution::Sequential => operation % present,
            Distribution::Exponential => loop {
                let age = rng.random::<f64>().ln() / 0.05_f64.ln() * (present as f64 * 6.0 / 7.0);
                if let Some(record) = (present - 1).checked_sub(age as u64) {
                    break record;
                }
            },
            Distribution::Hot(HotSet { fraction, share, moves_every }) => {
                let hot = ((loaded as f64 * fraction) as u64).clamp(1, loaded);
                let moves = moves_every.map_or(0, |period| elapsed.div_duration_f64(period) as u64);
                let offsets = if hot == loaded || rng.random::<f64>() < share { 0..hot } else { hot..loaded };
                moves.wrapping_mul(hot).wrapping_add(rng.random_range(offsets)) % loaded
            }
        }
    }
}

/// Ranks by the closed form of Gray and others, which YCSB uses.
struct Zipfian {
    items: u64,
    zeta: f64,
    eta: f64,
}

impl Zipfian {
    fn new(items: u64) -> Self {
        let total = zeta(items);
        Self { items, zeta: total, eta: (1.0 - (2.0 / items as f64).powf(1.0 - THETA)) / (1.0 - zeta(2) / total) }
    }

    fn rank(&self, uniform: f64) -> u64 {
        let rank = match uniform * self.zeta {
            ..1.0 => 0,
            weight if weight < zeta(2) => 1,
            _ => (self.items as f64 * (self.eta * uniform - self.eta + 1.0).powf(1.0 / (1.0 - THETA))) as u64,
        };
        rank.min(self.items - 1)
    }
}

/// The sum of 1/n^THETA up to `items`: term by term at first, and as an integral beyond.
fn zeta(items: u64) -> f64 {
    const EXACT: u64 = 1000;
    static SUMS: LazyLock<Vec<f64>> = LazyLock::new(|| {
        let add = |sum: &mut f64, n| {
            *sum += (n as f64).powf(-THETA);
            Some(*sum)
        };
        (1..=EXACT).scan(0.0, add).collect()
    });
    let integral = |n: u64| (n as f64 + 0.5).powf(1.0 - THETA) / (1.0 - THETA);
    SUMS[items.min(EXACT) as usize - 1] + if items > EXACT { integral(items) - integral(EXACT) } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::SeedableRng;

    const HOT: HotSet = HotSet { fraction: 0.1, share: 0.9, moves_every: Some(Duration::from_secs(10)) };

    /// Each record's share of the picks.
    fn shares(distribution: Distribution, records: u64, seconds: u64) -> Vec<f64> {
        let (mut chooser, mut rng) = (Chooser::new(distribution), rand::rngs::SmallRng::seed_from_u64(1));
        let mut shares = vec![0.0; records as usize];
        for operation in 0..100_000 {
            let point =
                RunPoint { loaded: records, present: records, operation, elapsed: Duration::from_secs(seconds) };
            shares[chooser.pick(&mut rng, point) as usize] += 1e-5;
        }
        shares
    }

    #[test]
    fn the_hottest_zipfian_key_gets_its_known_share() {
        assert!((zeta(SCRAMBLED_ITEMS) - 26.469_028).abs() < 1e-5);
        let hottest = shares(Distribution::Zipfian, 100_000, 0).into_iter().fold(0.0, f64::max);
        assert!((0.036..0.040).contains(&hottest), "{hottest}");
    }

    #[test]
    fn latest_and_exponential_favour_new_records() {
        assert!((shares(Distribution::Latest, 1000, 0)[999] - 1.0 / zeta(1000)).abs() < 0.005);
        let newer_half: f64 = shares(Distribution::Exponential, 1000, 0)[500..].iter().sum();
        assert!((0.84..0.86).contains(&newer_half), "{newer_half}");
    }

    #[test]
    fn a_hot_set_moves_on_and_wraps_around() {
        for (seconds, start) in [(0, 0), (19, 100), (120, 200)] {
            let share: f64 = shares(Distribution::Hot(HOT), 1000, seconds)[start..start + 100].iter().sum();
            assert!((0.89..0.91).contains(&share), "{share} after {seconds} s");
        }
    }

    #[test]
    fn every_distribution_reaches_each_record_of_a_tiny_table() {
        use Distribution::*;
        for distribution in [Uniform, Zipfian, Latest, Sequential, Exponential, Hot(HOT)] {
            for records in 1..=3 {
                assert!(!shares(distribution, records, 0).contains(&0.0), "{distribution:?} of {records}");
            }
        }
    }
}
