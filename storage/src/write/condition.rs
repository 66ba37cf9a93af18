//! The test that a conditional mutation makes, on the row as the batch has left it.

use super::Batch;
use crate::Table;
use crate::engine::Effort;
use crate::filter::{Matcher, Order, Test};
use crate::read::{Budget, Plan, RowReader, Want};
use bytes::Bytes;
use rangebase_proto::{Code, ColumnCheck, Condition, Error, Result, Selection, TimeRange, column_check, condition};

/// A condition holds up every write on its server, and on those of its replicas.
const FILTER_WORK: u64 = 1_000_000;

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
    let filter = match &condition.kind {
        Some(condition::Kind::Column(test)) => return check_column(batch, table, test, condition.time_range, key, now),
        Some(condition::Kind::Filter(filter)) => filter,
        None => return Ok(Outcome::Refused(Error::invalid("the condition tests nothing"))),
    };
    // Every replica must draw the same lot for a RandomRowFilter.
    let matcher = match Matcher::new(filter, Order::Forward, now as u64) {
        Ok(matcher) => matcher.with_allowance(FILTER_WORK),
        Err(refusal) => return Ok(Outcome::Refused(refusal)),
    };
    let selection = Selection { time_range: condition.time_range, ..Selection::default() };
    let plan = Plan::new(table, Some(&selection))?;
    let mut reader = RowReader::new(&plan, Some(matcher), Want::Existence, now.into(), Budget::new(Effort::Full));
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
            "the condition's filter takes too much work on this row: the limit is {FILTER_WORK} for its parts times \
             the cells that it reads, with every 256 bytes counting as a cell"
        );
        return Ok(Outcome::Refused(Error::new(Code::LimitExceeded, message)));
    }
    Ok(if reader.finish_row() { Outcome::Holds { checked: reader.found } } else { Outcome::Fails })
}

fn check_column(
    batch: &mut Batch<'_>,
    table: &Table,
    check: &ColumnCheck,
    time_range: Option<TimeRange>,
    key: &Bytes,
    now: i64,
) -> Result<Outcome> {
    use column_check::Test::*;
    let prepare = || {
        let kind = column_check::Test::try_from(check.test);
        let kind = kind.map_err(|_| Error::invalid(format!("unknown test {} of a column", check.test)))?;
        let comparison = (kind == Compare).then(|| Test::required(check.comparison.as_ref())).transpose()?;
        Ok((table.family(&check.family)?, kind, comparison))
    };
    let (family, kind, comparison) = match prepare() {
        Ok(prepared) => prepared,
        Err(refusal) => return Ok(Outcome::Refused(refusal)),
    };
    let cell = batch.row(family, key, now)?.newest(&check.qualifier, time_range, now)?;
    let value = cell.as_ref().map(|cell| &cell.value[..]);
    let holds = match kind {
        Compare => value.zip(comparison).is_some_and(|(value, comparison)| comparison.passes(value)),
        Absent => value.is_none(),
        Present => value.is_some(),
        AbsentOrEmpty => value.is_none_or(<[u8]>::is_empty),
        PresentAndNotEmpty => value.is_some_and(|value| !value.is_empty()),
    };
    Ok(if holds { Outcome::Holds { checked: cell.map(|cell| cell.timestamp) } } else { Outcome::Fails })
}
