//! What a reader on any thread may know about a replica without asking its group.
//!
//! A linearizable read notes [`Lease::generation`], finds the lease held (or waits for a read round), reads, and
//! then finds the generation unchanged. The generation rises before the replica's range, schema or cells are replaced,
//! when it freezes or thaws, and when it stops leading.

use parking_lot::RwLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

/// How long a majority's answer lets a leader serve reads alone, counted from the start of the read round. That is the
/// lease of regions at the first feature level. No lease lasts longer unless it is renewed.
pub const LEASE: Duration = Duration::from_millis(800);
/// How long a replica that has answered a read round helps no other to be elected. The margin allows for clock drift.
pub(crate) const WITHHOLD_VOTES: Duration = Duration::from_millis(1000);
/// The same two for a lease that rests on [support](crate::support), counted from a stamp and from its arrival.
const SUPPORTED_LEASE: Duration = Duration::from_millis(400);
pub(crate) const WITHHOLD_SUPPORTED: Duration = Duration::from_millis(500);
const _: () = assert!(5 * LEASE.as_millis() <= 4 * WITHHOLD_VOTES.as_millis());
const _: () = assert!(5 * SUPPORTED_LEASE.as_millis() <= 4 * WITHHOLD_SUPPORTED.as_millis());
const _: () = assert!(WITHHOLD_SUPPORTED.as_millis() <= WITHHOLD_VOTES.as_millis(), "a restart covers both kinds");

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// An instant as a number that fits an atomic. Never 0, which stands for "none".
pub(crate) fn micros(instant: Instant) -> u64 {
    instant.saturating_duration_since(*ORIGIN).as_micros() as u64 + 1
}

/// Until when one peer supports this server, in one epoch. All the leases that rest on it share it.
#[derive(Default)]
pub(crate) struct SupportDeadline(AtomicU64);

impl SupportDeadline {
    /// The peer has echoed this stamp of ours.
    pub(crate) fn extend(&self, stamp: u64) {
        self.0.fetch_max(stamp.saturating_add(SUPPORTED_LEASE.as_micros() as u64), SeqCst);
    }
}

/// The support of the voters that have pledged, and how many of them make a majority with the leader.
#[derive(Default)]
struct Backing {
    deadlines: Vec<Arc<SupportDeadline>>,
    needed: usize,
}

impl Backing {
    /// The latest time that enough deadlines reach. They only rise, so each may be read more than once.
    fn until(&self) -> u64 {
        let all = || self.deadlines.iter().map(|deadline| deadline.0.load(SeqCst));
        all().filter(|&time| all().filter(|&other| other >= time).count() >= self.needed).max().unwrap_or(0)
    }
}

/// A replica's right to serve reads. Its group's thread grants and revokes it; any thread reads it.
pub struct Lease {
    /// When the lease ends, by the monotonic clock, unless its backing lasts longer.
    until: AtomicU64,
    backing: RwLock<Backing>,
    /// When the replica was last known to hold every acknowledged write. Stale reads go by this.
    current_at: AtomicU64,
    generation: AtomicU64,
    renewing: AtomicBool,
}

impl Default for Lease {
    fn default() -> Self {
        LazyLock::force(&ORIGIN);
        Self {
            backing: RwLock::default(),
            until: 0.into(),
            current_at: 0.into(),
            generation: 0.into(),
            renewing: false.into(),
        }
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

    fn end(&self) -> u64 {
        self.until.load(SeqCst).max(self.backing.read().until())
    }

    /// The time left, if this replica leads and has applied every acknowledged write.
    pub fn remaining(&self) -> Option<Duration> {
        self.remaining_at(Instant::now())
    }

    pub(crate) fn remaining_at(&self, now: Instant) -> Option<Duration> {
        self.end().checked_sub(micros(now)).map(Duration::from_micros)
    }

    /// How long ago this replica is known to have held every acknowledged write.
    pub fn staleness(&self) -> Option<Duration> {
        self.staleness_at(Instant::now())
    }

    pub(crate) fn staleness_at(&self, now: Instant) -> Option<Duration> {
        let current_at = self.last_current(now);
        (current_at != 0).then(|| Duration::from_micros(micros(now).saturating_sub(current_at)))
    }

    /// A leader is current for as long as it has a lease.
    fn last_current(&self, now: Instant) -> u64 {
        self.current_at.load(SeqCst).max(self.end().min(micros(now)))
    }

    /// For the right half of a split, which is as current as the whole region was.
    pub fn inherit_staleness(&self, parent: &Self) {
        self.current_at.store(parent.last_current(Instant::now()), SeqCst);
    }

    /// Whether to ask for a round, with so much of the lease left. Only the first caller after each renewal is told to.
    /// Support renews a lease by itself, so one that rests on it runs low only if an epoch has ended or frames are
    /// late.
    pub(crate) fn claim_renewal(&self, remaining: Duration) -> bool {
        let is_low =
            remaining < LEASE / 2 && (remaining < SUPPORTED_LEASE / 4 || self.backing.read().deadlines.is_empty());
        is_low && !self.renewing.load(SeqCst) && !self.renewing.swap(true, SeqCst)
    }

    pub(crate) fn mark_current(&self, at: Instant) {
        self.current_at.fetch_max(micros(at), SeqCst);
        self.renewing.store(false, SeqCst);
    }

    /// `None` grants it without end, to a sole voter.
    pub(crate) fn grant(&self, until: Option<Instant>) {
        self.until.store(until.map_or(u64::MAX, micros), SeqCst);
    }

    /// The lease lasts while `needed` of these do.
    pub(crate) fn back(&self, deadlines: Vec<Arc<SupportDeadline>>, needed: usize) {
        *self.backing.write() = Backing { deadlines, needed };
    }

    pub(crate) fn revoke(&self) {
        self.current_at.fetch_max(self.last_current(Instant::now()), SeqCst);
        self.until.store(0, SeqCst);
        self.back(Vec::new(), 0);
        self.renewing.store(false, SeqCst);
    }
}
