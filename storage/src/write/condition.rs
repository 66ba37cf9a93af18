//! The test that a conditional mutation makes, on the row as the batch has left it.

use super::Batch;
use crate::Table;
use crate::engine::Effort;
use crate::filter::{CONDITION_WORK, DFA_BYTES, Matcher, Order, Test, condition_meter};
use crate::read::{Budget, Meter, Plan, RowReader, Rules, STEPS_PER_UNIT, Want};
use bytes::Bytes;
use rangebase_proto::{
    Code, ColumnCheck, Condition, Error, Filter, Result, Selection, TimeRange, column_check, condition, level,
};

pub enum Outcome {
    /// `checked` is the timestamp of the cell that the test saw.
    Holds {
        checked: Option<i64>,
    },
    Fails,
    Refused(Error),
}

/// `row_key` is what filters see; `key` is the placement key.
pub fn check(
    batch: &mut Batch<'_>,
    table: &Table,
    condition: &Condition,
    row_key: &[u8],
    key: &Bytes,
    now: i64,
) -> Result<Outcome> {
    let is_bounded = batch.level >= level::BOUNDED_APPLY;
    let meter = if is_bounded { condition_meter() } else { Meter::new(Rules::FirstLevel, u64::MAX) };
    let place = Place { table, row_key, key, time_range: condition.time_range, now };
    let outcome = match &condition.kind {
        Some(condition::Kind::Column(test)) => check_column(batch, place, test, &meter)?,
        Some(condition::Kind::Filter(filter)) => check_filter(batch, place, filter, &meter)?,
        None => Outcome::Refused(Error::invalid("the condition tests nothing")),
    };
    if is_bounded {
        batch.work = batch.work.saturating_add(meter.steps().div_ceil(STEPS_PER_UNIT));
    }
    Ok(if meter.is_stopped() { Outcome::Refused(meter.refusal("the condition")) } else { outcome })
}

/// The cells that a condition looks at.
#[derive(Clone, Copy)]
struct Place<'a> {
    table: &'a Table,
    row_key: &'a [u8],
    key: &'a Bytes,
    time_range: Option<TimeRange>,
    now: i64,
}

fn check_filter(batch: &mut Batch<'_>, place: Place<'_>, filter: &Filter, meter: &Meter<'_>) -> Result<Outcome> {
    let Place { table, row_key, key, time_range, now } = place;
    // Every replica must draw the same lot for a RandomRowFilter.
    let matcher = match Matcher::new(filter, Order::Forward, now as u64, meter) {
        Ok(matcher) if meter.rules == Rules::FirstLevel => matcher.with_allowance(CONDITION_WORK),
        Ok(matcher) => matcher,
        Err(refusal) => return Ok(Outcome::Refused(refusal)),
    };
    let selection = Selection { time_range, ..Selection::default() };
    let plan = Plan::new(table, Some(&selection))?;
    let mut reader =
        RowReader::new(&plan, Some(matcher), Want::Existence, now.into(), Budget::new(Effort::Full), meter);
    reader.byte_limit = usize::MAX;
    if !reader.start_row(row_key) {
        return Ok(Outcome::Fails);
    }
    for (index, family) in table.families().iter().enumerate() {
        if !reader.is_settled() {
            let mut cells = batch.row(family, key, now)?.cells();
            reader.read_family(index, key, &mut cells, None)?;
        }
    }
    if reader.filter.as_ref().is_some_and(Matcher::is_overdrawn) {
        let message = format!(
            "the condition's filter takes too much work on this row: the limit is {CONDITION_WORK} for its parts \
             times the cells that it reads, with every 256 bytes counting as a cell"
        );
        return Ok(Outcome::Refused(Error::new(Code::LimitExceeded, message)));
    }
    Ok(if reader.finish_row() { Outcome::Holds { checked: reader.found } } else { Outcome::Fails })
}

fn check_column(batch: &mut Batch<'_>, place: Place<'_>, check: &ColumnCheck, meter: &Meter<'_>) -> Result<Outcome> {
    use column_check::Test::*;
    let Place { table, key, time_range, now, .. } = place;
    let prepare = || {
        let kind = column_check::Test::try_from(check.test);
        let kind = kind.map_err(|_| Error::invalid(format!("unknown test {} of a column", check.test)))?;
        let comparison =
            (kind == Compare).then(|| Test::required(check.comparison.as_ref(), DFA_BYTES, meter)).transpose()?;
        Ok((table.family(&check.family)?, kind, comparison))
    };
    let (family, kind, comparison) = match prepare() {
        Ok(prepared) => prepared,
        Err(refusal) => return Ok(Outcome::Refused(refusal)),
    };
    let cell = batch.row(family, key, now)?.newest(&check.qualifier, time_range, now)?;
    let value = cell.as_ref().map(|cell| &cell.value[..]);
    meter.look_at(value.map_or(0, <[u8]>::len));
    let holds = match kind {
        Compare => value.zip(comparison).is_some_and(|(value, comparison)| comparison.passes(value, meter)),
        Absent => value.is_none(),
        Present => value.is_some(),
        AbsentOrEmpty => value.is_none_or(<[u8]>::is_empty),
        PresentAndNotEmpty => value.is_some_and(|value| !value.is_empty()),
    };
    Ok(if holds { Outcome::Holds { checked: cell.map(|cell| cell.timestamp) } } else { Outcome::Fails })
}
