//! How much one get or page may take, and on whose behalf.

use super::Budget;
use super::meter::{Meter, STEPS_PER_UNIT, Stop};
use crate::engine::Effort;
use crate::{error, filter};
use rangebase_proto::{Result, Selection};

/// The units of work of one get or page: about ten seconds, or 30 million small cells.
const READ_WORK: u64 = 30_000_000;
/// More named columns take too long to sort on the caller's thread.
const QUICK_COLUMNS: usize = 1_000;

/// Whoever waits for a read.
pub trait Caller {
    fn is_waiting(&self) -> bool;

    /// The result is about to take so many bytes, with its encoded copy. Returns the bytes that it may take. If those
    /// are fewer, a page ends early or the read gives up.
    fn make_room(&self, bytes: usize) -> usize;
}

struct Patient;

impl Caller for Patient {
    fn is_waiting(&self) -> bool {
        true
    }

    fn make_room(&self, _: usize) -> usize {
        usize::MAX
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    /// Gives up rather than touch the disk or take much over a millisecond.
    Quick,
    /// Gives up past some tens of milliseconds of work, or a few on one cell.
    Brief,
    /// Is refused past so many units of work.
    Long(u64),
}

impl Pace {
    pub const LONG: Self = Self::Long(READ_WORK);
}

#[derive(Clone, Copy)]
pub struct Allowance<'a> {
    pub pace: Pace,
    pub caller: &'a dyn Caller,
}

impl<'a> Allowance<'a> {
    /// For a caller that never leaves, and has room for any result.
    pub fn patient(pace: Pace) -> Self {
        Self { pace, caller: &Patient }
    }

    /// Even a long read crosses tombstones in steps, between which it can be called off.
    pub(super) fn effort(self) -> Effort {
        if self.pace == Pace::Quick { Effort::Quick } else { Effort::Paged }
    }

    /// What a get may do before it gives up.
    pub(super) fn get_budget(self) -> Budget {
        Budget::new(if matches!(self.pace, Pace::Long(_)) { Effort::Full } else { self.effort() })
    }

    /// Runs `read` under a meter. `None` if it gave up.
    pub(super) fn run<T>(
        self,
        selection: Option<&Selection>,
        read: impl FnOnce(&Meter<'_>) -> Result<T>,
    ) -> Option<Result<T>> {
        let (limit, burst) = match self.pace {
            Pace::Quick if !is_simple(selection) => return None,
            Pace::Quick => (2_000_000, 300_000),
            Pace::Brief => (100_000_000, 5_000_000),
            Pace::Long(units) => (units.saturating_mul(STEPS_PER_UNIT), u64::MAX),
        };
        let meter = Meter::for_read(limit, burst, self.caller);
        let result = read(&meter);
        match (meter.stop(), self.pace) {
            (None, Pace::Long(_)) => Some(result),
            (None, _) => Some(result).filter(|result| !result.as_ref().is_err_and(error::gave_up)),
            (Some(Stop::Overdrawn), Pace::Long(_)) => Some(Err(meter.refusal("the read"))),
            (Some(_), _) => None,
        }
    }
}

/// Whether the selection is quick to prepare.
pub fn is_simple(selection: Option<&Selection>) -> bool {
    selection.is_none_or(|selection| {
        let columns: usize = selection.families.iter().map(|family| family.qualifiers.len().max(1)).sum();
        columns <= QUICK_COLUMNS && selection.filter.as_deref().is_none_or(filter::is_simple)
    })
}
