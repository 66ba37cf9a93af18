//! Counts the work of one read or condition before it is done, and stops it at its limit.
//!
//! A *step* is about a nanosecond of an optimised build. No clock is consulted, so a condition gets the same result on
//! every replica. That makes each price in this crate a rule of apply: changing one takes a new feature level.

use rangebase_proto::{Code, Error};
use std::cell::Cell;

/// A unit of work is about one cell looked at.
pub const STEPS_PER_UNIT: u64 = 300;
/// With a filter of one part, a small cell comes to one unit.
const CELL_STEPS: u64 = 280;
/// Bytes count in whole pieces of this size, as at the first feature level, so that a condition that was within the
/// limit there still is.
const SMALL_CELL_BYTES: usize = 256;
/// The caller is asked after so many steps whether it still waits.
const POLL_STEPS: u64 = 1_000_000;

/// The request that a read serves. It is called on the reading thread, and must not block.
pub trait ReadCaller {
    fn is_waiting(&self) -> bool;

    /// Asks for the memory of a result of so many bytes, with its encoded copy. Returns the bytes that are granted. If
    /// those are fewer, a page ends early or the read gives up.
    fn make_room(&self, bytes: usize) -> usize;

    /// Hears what an attempt has read, also one that failed or gave up.
    fn note_counts(&self, _counts: ReadCounts) {}
}

/// What one get or page has looked at, and what of that it returns. No limit depends on it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ReadCounts {
    pub rows_examined: u64,
    pub cells_examined: u64,
    /// Whole rows, or those that a count has counted.
    pub rows_returned: u64,
    pub cells_returned: u64,
}

/// What work is charged for. A refusal names the cause with the most.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Cells,
    Parts,
    Compiling,
    Regex,
    Substring,
    Decimal,
    Fuzzy,
}

const CAUSES: [&str; 7] = [
    "the cells that it reads",
    "the parts of its filter",
    "compiling regular expressions",
    "matching a regular expression",
    "searching for substrings",
    "comparing decimals",
    "fuzzy row keys",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StopReason {
    /// The work would pass the limit.
    OverLimit,
    /// The caller has left, or has no room for the result.
    Cancelled,
}

/// Which work counts.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Rules {
    #[default]
    Read,
    /// A write's condition. Nothing may count that differs between replicas, such as caches and dead cells.
    Condition,
    /// A condition that was logged before [`BOUNDED_APPLY`](rangebase_proto::level::BOUNDED_APPLY).
    FirstLevel,
}

/// The work of one read or condition, on the thread that does it. Once the meter has stopped, filters fail and cells
/// are passed over, so whatever was found must be thrown away.
#[derive(Default)]
pub struct Meter<'a> {
    pub rules: Rules,
    limit: u64,
    /// The limit for preparing the filter, and for filtering one cell or row key.
    burst: u64,
    caller: Option<&'a dyn ReadCaller>,
    spent: Cell<u64>,
    by_cause: [Cell<u64>; CAUSES.len()],
    burst_began: Cell<u64>,
    polled_at: Cell<u64>,
    stop: Cell<Option<StopReason>>,
    pub counts: Cell<ReadCounts>,
}

impl<'a> Meter<'a> {
    pub fn for_read(limit: u64, burst: u64, caller: &'a dyn ReadCaller) -> Self {
        Self { burst, caller: Some(caller), ..Self::new(Rules::Read, limit) }
    }

    pub fn new(rules: Rules, limit: u64) -> Self {
        Self { rules, limit, burst: u64::MAX, ..Self::default() }
    }

    /// Counts work that is about to be done, and tells whether it may be.
    #[inline]
    pub fn charge(&self, steps: u64, cause: Cause) -> bool {
        self.add(steps, cause);
        self.may_go_on()
    }

    /// As [`Self::charge`], for visiting a cell or a row with so many bytes.
    #[inline]
    pub fn look_at(&self, bytes: usize) -> bool {
        self.add(CELL_STEPS + (bytes - bytes % SMALL_CELL_BYTES) as u64, Cause::Cells);
        self.burst_began.set(self.spent.get());
        self.may_go_on()
    }

    #[inline]
    pub fn count(&self, change: impl FnOnce(&mut ReadCounts)) {
        let mut counts = self.counts.get();
        change(&mut counts);
        self.counts.set(counts);
    }

    #[inline]
    fn add(&self, steps: u64, cause: Cause) {
        if !self.is_stopped() {
            self.spent.update(|spent| spent.saturating_add(steps));
            self.by_cause[cause as usize].update(|spent| spent.saturating_add(steps));
        }
    }

    #[inline]
    fn may_go_on(&self) -> bool {
        let spent = self.spent.get();
        if spent > self.limit || spent - self.burst_began.get() > self.burst {
            self.halt(StopReason::OverLimit);
        } else if spent - self.polled_at.get() > POLL_STEPS {
            self.poll_caller();
        }
        !self.is_stopped()
    }

    pub fn poll_caller(&self) {
        self.polled_at.set(self.spent.get());
        if self.caller.is_some_and(|caller| !caller.is_waiting()) {
            self.halt(StopReason::Cancelled);
        }
    }

    /// See [`ReadCaller::make_room`].
    pub fn make_room(&self, bytes: usize) -> usize {
        self.caller.map_or(usize::MAX, |caller| caller.make_room(bytes))
    }

    /// Stops the meter. If it has stopped already, it keeps the earlier reason.
    pub fn halt(&self, stop: StopReason) {
        self.stop.update(|earlier| earlier.or(Some(stop)));
    }

    pub fn stop(&self) -> Option<StopReason> {
        self.stop.get()
    }

    #[inline]
    pub fn is_stopped(&self) -> bool {
        self.stop.get().is_some()
    }

    /// The steps counted, without the work that was refused.
    pub fn steps(&self) -> u64 {
        self.spent.get().min(self.limit)
    }

    /// The units that have gone into anything but reading cells.
    pub fn filter_units(&self) -> u64 {
        (self.spent.get() - self.by_cause[Cause::Cells as usize].get()) / STEPS_PER_UNIT
    }

    /// The error for work that passed the limit. `subject` is such as "the read".
    pub fn refusal(&self, subject: &str) -> Error {
        let (_, cause) = self.by_cause.iter().map(Cell::get).zip(CAUSES).max().expect("there are causes");
        let limit = self.limit / STEPS_PER_UNIT;
        let message = format!(
            "{subject} takes too much work, most of it for {cause}; the limit is {limit} units, each the work of \
             reading one small cell"
        );
        Error::new(Code::LimitExceeded, message)
    }
}
