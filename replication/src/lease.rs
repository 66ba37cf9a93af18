//! What a reader on any thread may know about a replica without asking its group.
//!
//! A linearizable read notes [`Lease::generation`], finds the lease held (or waits for a read round), reads, and
//! then finds the generation unchanged. The generation rises before the replica's range, schema or cells are replaced,
//! when it freezes or thaws, and when it stops leading.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// How long a majority's answer lets a leader serve reads alone, counted from the start of the read round.
pub const LEASE: Duration = Duration::from_millis(800);
/// How long a replica that has answered a read round helps no other to be elected. The margin allows for clock drift.
pub(crate) const WITHHOLD_VOTES: Duration = Duration::from_millis(1000);
const _: () = assert!(LEASE.as_millis() < WITHHOLD_VOTES.as_millis(), "a lease ends before any new leader begins");

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// An instant as a number that fits an atomic. Never 0, which stands for "none".
fn micros(instant: Instant) -> u64 {
    instant.saturating_duration_since(*ORIGIN).as_micros() as u64 + 1
}

/// A replica's right to serve reads. Its group's thread grants and revokes it; any thread reads it, without a lock.
pub struct Lease {
    /// When the lease ends, by the monotonic clock.
    until: AtomicU64,
    /// When the replica was last known to hold every acknowledged write. Stale reads go by this.
    current_at: AtomicU64,
    generation: AtomicU64,
    renewing: AtomicBool,
}

impl Default for Lease {
    fn default() -> Self {
        LazyLock::force(&ORIGIN);
        Self { until: 0.into(), current_at: 0.into(), generation: 0.into(), renewing: false.into() }
    }
}

impl Lease {
    pub fn generation(&self) -> u64 {
        self.generation.load(SeqCst)
    }

    /// Makes every read in progress start again.
    pub fn invalidate_reads(&self) {
        self.generation.fetch_add(1, SeqCst);
    }

    /// The time left, if this replica leads and has applied every acknowledged write.
    pub fn remaining(&self) -> Option<Duration> {
        self.until.load(SeqCst).checked_sub(micros(Instant::now())).map(Duration::from_micros)
    }

    /// How long ago this replica is known to have held every acknowledged write.
    pub fn staleness(&self) -> Option<Duration> {
        self.staleness_at(Instant::now())
    }

    pub(crate) fn staleness_at(&self, now: Instant) -> Option<Duration> {
        let current_at = self.current_at.load(SeqCst);
        (current_at != 0).then(|| Duration::from_micros(micros(now).saturating_sub(current_at)))
    }

    /// For the right half of a split, which is as current as the whole region was.
    pub fn inherit_staleness(&self, parent: &Self) {
        self.current_at.store(parent.current_at.load(SeqCst), SeqCst);
    }

    /// True for the first caller after each renewal, so that many reads ask for one round.
    pub(crate) fn claim_renewal(&self) -> bool {
        !self.renewing.load(SeqCst) && !self.renewing.swap(true, SeqCst)
    }

    pub(crate) fn mark_current(&self, at: Instant) {
        self.current_at.fetch_max(micros(at), SeqCst);
        self.renewing.store(false, SeqCst);
    }

    /// `None` grants it without end, to a sole voter.
    pub(crate) fn grant(&self, until: Option<Instant>) {
        self.until.store(until.map_or(u64::MAX, micros), SeqCst);
    }

    pub(crate) fn revoke(&self) {
        self.until.store(0, SeqCst);
        self.renewing.store(false, SeqCst);
    }
}
