//! Which versions of a column are alive, under its TTLs and version limits. Reads, writes and sweeps all ask here.
//!
//! A dead version stays dead, and removing dead versions changes nothing for the others. So no answer tells whether a
//! sweep has run.

use crate::retention::{RuleChange, VersionRule};
use std::cell::Cell;
use std::collections::BinaryHeap;

pub const NEVER: i64 = i64::MAX;
/// The tail of a column that has none: it is below every timestamp. See [`VersionFilter::tail`].
pub const NO_TAIL: i64 = -1;

/// A family's TTL and version limits in one region, with the history of their changes.
pub struct RetentionPolicy {
    pub rule: VersionRule,
    pub changes: Vec<RuleChange>,
    /// The stamp of columns written now, which is the schema's version.
    pub stamp: u64,
}

impl RetentionPolicy {
    /// Whether a version's life depends on nothing but itself, in a column with this stamp.
    pub fn expires_singly(&self, stamp: u64) -> bool {
        self.rule.min_versions == 0 && self.is_current(stamp)
    }

    /// Whether no rule has changed since a column got this stamp.
    pub fn is_current(&self, stamp: u64) -> bool {
        self.changes.iter().all(|change| change.schema_version <= stamp)
    }

    /// Whether nothing but its own TTL can expire a stored cell.
    pub fn keeps_everything(&self) -> bool {
        self.rule.ttl_ms.is_none() && self.changes.is_empty()
    }
}

/// The first moment at which a cell is past `ttl_ms`.
#[inline]
pub fn expiry(timestamp: i64, ttl_ms: Option<u64>) -> i64 {
    ttl_ms.map_or(NEVER, |ttl| timestamp.saturating_add_unsigned(ttl).saturating_add(1))
}

/// The time by which a read tests for expiry.
#[derive(Clone, Copy)]
pub struct ReadTime<'a> {
    pub now: i64,
    /// The read raises this to the time of death of each expired version that it passes over.
    pub latest_expiry: Option<&'a Cell<i64>>,
}

impl From<i64> for ReadTime<'_> {
    fn from(now: i64) -> Self {
        Self { now, latest_expiry: None }
    }
}

/// One rule, applied at the time `at` to the versions of one column.
struct RuleState {
    rule: VersionRule,
    at: i64,
    kept: u32,
    /// Newer versions that outlast the family's TTL of the version in hand, up to `min_versions`.
    outlasting: u32,
    /// When the other newer versions expire by their own TTLs.
    expiries: BinaryHeap<i64>,
}

impl RuleState {
    fn new(rule: VersionRule, at: i64) -> Self {
        Self { rule, at, kept: 0, outlasting: 0, expiries: BinaryHeap::new() }
    }

    /// Whether `min_versions` keeps the next version past `family_expiry`. That is decided as of the moment when its
    /// time runs out: newer versions that expire later do not bring it back.
    #[inline]
    fn protects(&mut self, family_expiry: i64) -> bool {
        if self.outlasting >= self.rule.min_versions || self.rule.ttl_ms.is_none() {
            return false;
        }
        while self.expiries.peek().is_some_and(|&newer| newer > family_expiry) {
            self.expiries.pop();
            self.outlasting += 1;
        }
        self.outlasting < self.rule.min_versions
    }

    fn note_protected(&mut self, own_expiry: i64) {
        self.expiries.push(own_expiry);
        // Later expiries are counted first, and once `needed` of them have been, the others cannot matter.
        let needed = (self.rule.min_versions - self.outlasting) as usize;
        if self.expiries.len() > 2 * needed + 2 {
            let latest: Vec<_> = std::iter::from_fn(|| self.expiries.pop()).take(needed).collect();
            self.expiries.clear();
            self.expiries.extend(latest);
        }
    }

    /// As [`VersionFilter::tail`], for this rule alone.
    fn tail(&mut self, timestamp: i64, left: u64) -> Option<i64> {
        if self.kept >= self.rule.max_versions {
            return Some(timestamp);
        }
        if self.protects(expiry(timestamp, self.rule.ttl_ms)) {
            return None;
        }
        let last_expired = |ttl| self.at.saturating_sub_unsigned(ttl).saturating_sub(1);
        let tail = self.rule.ttl_ms.map_or(NO_TAIL, last_expired).max(NO_TAIL).min(timestamp);
        (tail == timestamp || u64::from(self.kept) + left <= self.rule.max_versions.into()).then_some(tail)
    }

    #[inline]
    fn admit(&mut self, timestamp: i64, own_expiry: i64, latest_expiry: Option<&Cell<i64>>) -> Option<i64> {
        let mut family_expiry = expiry(timestamp, self.rule.ttl_ms);
        if self.protects(family_expiry) {
            self.note_protected(own_expiry);
            family_expiry = NEVER;
        }
        let end = own_expiry.min(family_expiry);
        if self.kept >= self.rule.max_versions {
            return None;
        }
        if end <= self.at {
            if let Some(latest) = latest_expiry {
                latest.set(latest.get().max(end));
            }
            return None;
        }
        self.kept += 1;
        Some(end)
    }
}

/// Tells which versions are alive. It must be shown each column's versions newest first.
pub struct VersionFilter<'a> {
    policy: &'a RetentionPolicy,
    row: &'a [u8],
    past: Vec<RuleState>,
    present: RuleState,
    latest_expiry: Option<&'a Cell<i64>>,
}

impl<'a> VersionFilter<'a> {
    pub fn new(policy: &'a RetentionPolicy, row: &'a [u8], time: impl Into<ReadTime<'a>>) -> Self {
        let ReadTime { now, latest_expiry } = time.into();
        Self { policy, row, past: Vec::new(), present: RuleState::new(policy.rule, now), latest_expiry }
    }

    #[inline]
    pub fn start_column(&mut self, stamp: u64) {
        (self.present.kept, self.present.outlasting) = (0, 0);
        self.present.expiries.clear();
        if !self.policy.changes.is_empty() {
            self.past.clear();
            for change in &self.policy.changes {
                if change.schema_version > stamp && change.rows.contains(self.row) {
                    self.past.extend([change.before, change.after].map(|rule| RuleState::new(rule, change.at)));
                }
            }
        }
    }

    /// When the next version will die, or `None` if it has.
    #[inline]
    pub fn admit(&mut self, timestamp: i64, ttl_ms: Option<u64>) -> Option<i64> {
        let own_expiry = expiry(timestamp, ttl_ms);
        for stage in &mut self.past {
            stage.admit(timestamp, own_expiry, None)?;
        }
        self.present.admit(timestamp, own_expiry, self.latest_expiry)
    }

    /// A column's *tail* is its oldest versions, which the family's rules have ended whatever their own TTLs. Given
    /// that the next version has this timestamp and at most `left` are to come with it, this returns the timestamp at
    /// which the tail begins, or `None` if more versions must be admitted to tell.
    pub fn tail(&mut self, timestamp: i64, left: u64) -> Option<i64> {
        let mut highest = Some(NO_TAIL);
        for stage in self.past.iter_mut().chain([&mut self.present]) {
            let tail = stage.tail(timestamp, left);
            if tail == Some(timestamp) {
                return tail;
            }
            highest = highest.zip(tail).map(|(highest, tail)| highest.max(tail));
        }
        highest
    }

    /// Above the tail, a version is dead if its own TTL has ended by this time.
    pub fn latest_moment(&self) -> i64 {
        self.past.iter().map(|stage| stage.at).fold(self.present.at, i64::max)
    }
}
