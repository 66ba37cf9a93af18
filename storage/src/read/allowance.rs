//! How much one get or page may take, and on whose behalf.

use super::ReadBudget;
use crate::engine::ReadMode;
use crate::filter;
use crate::meter::{Meter, ReadCaller, STEPS_PER_UNIT, StopReason};
use rangebase_proto::{Code, Result, Selection};
use rangebase_system::failpoint;

/// The units of work of one get or page: about ten seconds, or 30 million small cells.
const READ_WORK: u64 = 30_000_000;
/// More named columns take too long to sort on the caller's thread.
const QUICK_COLUMNS: usize = 1_000;

struct UnlimitedCaller;

impl ReadCaller for UnlimitedCaller {
    fn is_waiting(&self) -> bool {
        true
    }

    fn make_room(&self, _: usize) -> usize {
        usize::MAX
    }
}

/// How much work a read may do. A read that gives up is meant to be repeated with the next greater effort.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReadEffort {
    /// Gives up rather than touch the disk or take much over a millisecond.
    Quick,
    /// Gives up past some tens of milliseconds of work, or a few on one cell.
    Brief,
    /// Never gives up for work, but is refused past so many units of it.
    Long(u64),
}

impl ReadEffort {
    pub const LONG: Self = Self::Long(READ_WORK);
}

/// The effort and the caller of one get or page.
#[derive(Clone, Copy)]
pub struct Allowance<'a> {
    pub effort: ReadEffort,
    pub caller: &'a dyn ReadCaller,
}

impl<'a> Allowance<'a> {
    /// An allowance for a caller that never cancels, and has memory for any result.
    pub fn patient(effort: ReadEffort) -> Self {
        Self { effort, caller: &UnlimitedCaller }
    }

    /// Even a long read crosses tombstones in steps, between which it can be cancelled.
    pub(super) fn mode(self) -> ReadMode {
        if self.effort == ReadEffort::Quick { ReadMode::Quick } else { ReadMode::Paged }
    }

    /// What a get may do before it gives up.
    pub(super) fn get_budget(self) -> ReadBudget {
        ReadBudget::new(if matches!(self.effort, ReadEffort::Long(_)) { ReadMode::Full } else { self.mode() })
    }

    /// Runs `read` under a meter. `None` if it gave up.
    pub(super) fn run<T>(
        self,
        selection: Option<&Selection>,
        read: impl FnOnce(&Meter<'_>) -> Result<T>,
    ) -> Option<Result<T>> {
        let (limit, burst) = match self.effort {
            ReadEffort::Quick if !is_simple(selection) || failpoint::hit("cold_read") => return None,
            ReadEffort::Quick => (2_000_000, 300_000),
            ReadEffort::Brief => (100_000_000, 5_000_000),
            ReadEffort::Long(units) => (units.saturating_mul(STEPS_PER_UNIT), u64::MAX),
        };
        let meter = Meter::for_read(limit, burst, self.caller);
        let result = read(&meter);
        self.caller.note_counts(meter.counts.get());
        match (meter.stop(), self.effort) {
            (None, ReadEffort::Long(_)) => Some(result),
            // In a read, only `error::give_up` leads to this code.
            (None, _) => {
                Some(result).filter(|result| !matches!(result, Err(error) if error.code() == Code::Overloaded))
            }
            (Some(StopReason::OverLimit), ReadEffort::Long(_)) => Some(Err(meter.refusal("the read"))),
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
