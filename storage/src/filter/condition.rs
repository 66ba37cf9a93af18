//! The limit on a write's condition, and what can be told of one before its write is logged.

use super::tree::is_regex;
use super::{Matcher, Order, Test, is_simple};
use crate::meter::{Meter, Rules, STEPS_PER_UNIT};
use rangebase_proto::{ColumnCheck, Comparison, Condition, Result, column_check, condition};

/// A condition holds up its region's writes on every replica. This many units take about a quarter of a second.
pub const CONDITION_WORK: u64 = 1_000_000;

pub fn condition_meter() -> Meter<'static> {
    Meter::new(Rules::Condition, CONDITION_WORK * STEPS_PER_UNIT)
}

/// Whether [`check_condition`] has something to find, and needs a thread that may block.
pub fn is_costly_to_prepare(condition: &Condition) -> bool {
    condition.tests().any(|(test, _)| match &test.kind {
        Some(condition::Kind::Column(test)) => compared(test).is_some_and(is_regex),
        Some(condition::Kind::Filter(filter)) => !is_simple(filter),
        _ => false,
    })
}

/// Refuses a condition that no row could be tested with, as it cannot be compiled within the limits.
pub fn check_condition(condition: &Condition) -> Result<()> {
    let meter = condition_meter();
    condition.tests().try_for_each(|(test, _)| match &test.kind {
        Some(condition::Kind::Column(test)) => {
            compared(test).map_or(Ok(()), |comparison| Test::required(Some(comparison), 0, &meter).map(drop))
        }
        Some(condition::Kind::Filter(filter)) => Matcher::new(filter, Order::Forward, 0, &meter).map(drop),
        _ => Ok(()),
    })
}

fn compared(check: &ColumnCheck) -> Option<&Comparison> {
    check.comparison.as_ref().filter(|_| check.test() == column_check::Test::Compare)
}
