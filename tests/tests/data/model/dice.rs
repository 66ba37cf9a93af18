//! Random operations, from so few keys and timestamps that they collide.

use super::reference::{Check, Column, Edit, Key, KeyBounds, Read, Scope, Sieve, When};
use crate::support::DAY_MS;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use std::ops::Bound;

pub const FAMILIES: [&str; 4] = ["one", "several", "ttl", "ttl_min"];
const PARTS: [&[u8]; 5] = [b"\0", b"a", b"a\0", b"b", b"\xff"];
const TAILS: [&[u8]; 4] = [b"", b"\0", b"x", b"\xff\xff"];
const QUALIFIERS: [&[u8]; 5] = [b"", b"\0", b"q", b"q\0", b"\xff"];

pub struct Dice {
    rng: StdRng,
    started_ms: i64,
}

impl Dice {
    pub fn new(seed: u64, started_ms: i64) -> Self {
        Self { rng: StdRng::seed_from_u64(seed), started_ms }
    }

    pub fn below(&mut self, count: usize) -> usize {
        self.rng.random_range(0..count)
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.rng).unwrap()
    }

    pub fn row(&mut self) -> Key {
        [self.pick(&PARTS), b"/", self.pick(&TAILS)].concat()
    }

    /// With `one_part`, both bounds share what comes before the slash.
    pub fn bounds(&mut self, one_part: bool) -> KeyBounds {
        let part = self.pick(&PARTS);
        let mut keys = [(); 2].map(|()| if one_part { [part, b"/", self.pick(&TAILS)].concat() } else { self.row() });
        keys.sort();
        let [low, high] = keys.map(|key| match self.below(5) {
            0 if !one_part => Bound::Unbounded,
            0..=2 => Bound::Included(key),
            _ => Bound::Excluded(key),
        });
        (low, high)
    }

    fn column(&mut self) -> Column {
        (self.pick(&FAMILIES), self.pick(&QUALIFIERS).into())
    }

    /// Ten days old, and so past the TTL, or an hour old.
    fn timestamp(&mut self) -> i64 {
        self.started_ms - self.pick(&[10 * DAY_MS, DAY_MS / 24, DAY_MS / 24]) + self.below(4) as i64
    }

    fn value(&mut self) -> Vec<u8> {
        let length = self.pick(&[0, 1, 3, 8, 8, 8, 40, 300]);
        (0..length).map(|_| self.rng.random()).collect()
    }

    pub fn edit(&mut self) -> Edit {
        match self.below(24) {
            0..=11 => Edit::Put(self.column(), Some(self.timestamp()), self.value()),
            12..=14 => Edit::Put(self.column(), None, self.value()),
            15 | 16 => Edit::Increment(self.column(), self.pick(&[1, -5, i64::MAX])),
            17 => Edit::Append(self.column(), self.value()),
            18 | 19 => Edit::DeleteNewest(self.column()),
            _ => {
                let scope = match self.below(8) {
                    0 => Scope::Row,
                    1 | 2 => Scope::Family(self.pick(&FAMILIES)),
                    _ => Scope::Column(self.column()),
                };
                let timestamp = self.timestamp();
                Edit::Delete(scope, self.pick(&[When::Always, When::UpTo(timestamp), When::At(timestamp)]))
            }
        }
    }

    pub fn check(&mut self) -> Option<Check> {
        match self.below(12) {
            0 => Some(Check::Absent(self.column())),
            1 => Some(Check::Present(self.column())),
            2 => Some(Check::Below(self.column(), self.value())),
            _ => None,
        }
    }

    pub fn read(&mut self) -> Read {
        let columns = (0..self.pick(&[0, 0, 0, 1, 2, 5])).map(|_| {
            let (family, qualifier) = self.column();
            (family, self.one_in(2).then_some(qualifier))
        });
        let columns = columns.collect();
        let (one, other) = (self.timestamp(), self.timestamp());
        let times = match self.below(8) {
            0 => one.min(other)..one.max(other),
            1 => one..i64::MAX,
            2 => 0..one,
            _ => 0..i64::MAX,
        };
        Read { columns, times, versions: self.pick(&[1, 2, 100]), sieve: self.sieve() }
    }

    fn sieve(&mut self) -> Option<Sieve> {
        Some(match self.below(16) {
            0 => Sieve::ValueBelow(self.value()),
            1 => Sieve::ColumnPrefix(self.pick(&QUALIFIERS).into()),
            2 => Sieve::ValueBelowOrColumnPrefix(self.value(), self.pick(&QUALIFIERS).into()),
            3 => Sieve::RowPrefix(self.pick(&PARTS).into()),
            4 => Sieve::SkipUnlessValuesBelow(vec![0xe0]),
            5 => Sieve::RowsWithColumnBelow(self.column(), vec![0xc0]),
            6 => Sieve::FirstKeyOnly,
            7 => Sieve::KeyOnly,
            _ => return None,
        })
    }
}
