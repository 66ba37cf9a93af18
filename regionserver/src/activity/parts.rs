//! Joins the parts of a scan that come as scans of their own.
//!
//! A parallel scan or count has a cursor for each region, an HBase client opens a scanner for each, and a key filter is
//! built by requests without any cursor. Nothing in them names the whole. So parts count as one scan if they come from
//! one connection, ask alike, begin at different keys, fit together, and follow each other closely.

use super::open_scans::{GRACE, KnownScan, Likeness};
use super::slow_log::Outcome;
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

/// Past either, a part is judged without the others.
const MOST_WHOLES: usize = 256;
const MOST_PARTS: usize = 4096;

/// Which ends of a part lie at no border between regions. A whole has one of each at most.
#[derive(Clone, Copy, Default)]
pub struct LooseEnds {
    pub first: bool,
    pub last: bool,
}

struct Whole {
    ends: LooseEnds,
    scan: KnownScan,
    outcome: Outcome,
    origins: BTreeSet<u64>,
    last_at: Instant,
}

impl Whole {
    fn takes(&self, part: &KnownScan, ends: LooseEnds) -> bool {
        let clashes = (self.ends.first && ends.first) || (self.ends.last && ends.last);
        !clashes && !self.origins.contains(&part.origin) && self.origins.len() < MOST_PARTS
    }

    fn add(&mut self, part: KnownScan, ends: LooseEnds, outcome: Outcome, now: Instant) {
        self.ends = LooseEnds { first: self.ends.first || ends.first, last: self.ends.last || ends.last };
        self.scan.tally.add(&part.tally.work, part.tally.region_id);
        if let Some((range, more)) = self.scan.request.range.as_mut().zip(part.request.range) {
            if more.end.is_empty() || !range.ends_after(&more.end) {
                range.end = more.end;
            }
            range.start = more.start.min(range.start.clone());
        }
        self.origins.insert(part.origin);
        self.outcome = if outcome == Outcome::Done { self.outcome } else { outcome };
        self.last_at = now;
    }
}

/// By likeness, the kinds in the filter, and whether it is a count. Any thread may use it.
#[derive(Default)]
pub struct Parts(Mutex<BTreeMap<(Likeness, String, bool), Whole>>);

impl Parts {
    /// Returns a scan that is now known to be over.
    pub fn add(
        &self,
        part: KnownScan,
        ends: LooseEnds,
        outcome: Outcome,
        now: Instant,
    ) -> Option<(KnownScan, Outcome)> {
        let key = (part.likeness.clone(), part.request.filter.clone(), part.request.count_only);
        let mut wholes = self.0.lock();
        let is_full = wholes.len() >= MOST_WHOLES;
        match wholes.get_mut(&key) {
            Some(whole) if whole.takes(&part, ends) => {
                whole.add(part, ends, outcome, now);
                None
            }
            None if is_full => Some((part, outcome)),
            _ => {
                let whole = Whole { ends, origins: [part.origin].into(), scan: part, outcome, last_at: now };
                wholes.insert(key, whole).map(|earlier| (earlier.scan, earlier.outcome))
            }
        }
    }

    /// Takes out the scans that are over by `now`. One waits, for up to `lease`, while its like `is_busy`.
    pub fn take_ended(
        &self,
        now: Instant,
        lease: Duration,
        is_busy: impl Fn(&Likeness) -> bool,
    ) -> Vec<(KnownScan, Outcome)> {
        let is_over = |whole: &Whole| {
            let idle = now.saturating_duration_since(whole.last_at);
            idle >= GRACE && (idle >= lease || !is_busy(&whole.scan.likeness))
        };
        let mut wholes = self.0.lock();
        let ended: Vec<_> = wholes.iter().filter(|(_, whole)| is_over(whole)).map(|(key, _)| key.clone()).collect();
        ended.iter().filter_map(|key| wholes.remove(key)).map(|whole| (whole.scan, whole.outcome)).collect()
    }
}
