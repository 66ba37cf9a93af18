//! The test that a conditional mutation makes, on the row as the batch has left it.

use super::Batch;
use super::plan::MutationPlan;
use crate::engine::ReadMode;
use crate::filter::{CONDITION_WORK, DFA_BYTES, Matcher, Order, Test, condition_meter};
use crate::meter::{Meter, Rules, STEPS_PER_UNIT};
use crate::read::{ReadBudget, ReadOutput, ReadPlan, RowReader};
use ConditionResult::{Fails, Holds, Refused};
use rangebase_proto::condition::Kind;
use rangebase_proto::{Code, ColumnCheck, Condition, Error, Filter, Selection, TimeRange, column_check, level};
use rangebase_system::fault::Result;

pub enum ConditionResult {
    /// With the timestamp of the cell that the test saw.
    Holds(Option<i64>),
    Fails,
    Refused(Error),
}

struct Checker<'a> {
    plan: &'a MutationPlan<'a>,
    time_range: Option<TimeRange>,
    meter: &'a Meter<'a>,
}

/// `row` is the row key, which is what filters see.
pub fn check(batch: &mut Batch, plan: &MutationPlan, row: &[u8], condition: &Condition) -> Result<ConditionResult> {
    let is_bounded = batch.level >= level::BOUNDED_APPLY;
    let meter = if is_bounded { condition_meter() } else { Meter::new(Rules::FirstLevel, u64::MAX) };
    let checker = Checker { plan, time_range: condition.time_range, meter: &meter };
    let result = match &condition.kind {
        Some(Kind::Column(test)) => checker.column(batch, test)?,
        Some(Kind::Filter(filter)) => checker.filter(batch, row, filter)?,
        None => Refused(Error::invalid("the condition tests nothing")),
    };
    if is_bounded {
        batch.work = batch.work.saturating_add(meter.steps().div_ceil(STEPS_PER_UNIT));
    }
    Ok(if meter.is_stopped() { Refused(meter.refusal("the condition")) } else { result })
}

impl Checker<'_> {
    fn filter(&self, batch: &mut Batch<'_>, row: &[u8], filter: &Filter) -> Result<ConditionResult> {
        let Self { plan: &MutationPlan { table, ref key, now, .. }, time_range, meter } = *self;
        // The entry time is the seed, so that a RandomRowFilter decides alike on every replica.
        let matcher = match Matcher::new(filter, Order::Forward, now as u64, meter) {
            Ok(matcher) if meter.rules == Rules::FirstLevel => matcher.with_allowance(CONDITION_WORK),
            Ok(matcher) => matcher,
            Err(refusal) => return Ok(Refused(refusal)),
        };
        let (selection, budget) = (Selection { time_range, ..Selection::default() }, ReadBudget::new(ReadMode::Full));
        let plan = ReadPlan::new(table, Some(&selection)).expect("only a selection that names a family is refused");
        let mut reader = RowReader::new(&plan, Some(matcher), ReadOutput::Existence, now.into(), budget, meter);
        reader.byte_limit = usize::MAX;
        if !reader.start_row(row) {
            return Ok(Fails);
        }
        for (index, family) in table.families().iter().enumerate() {
            if !reader.is_settled() {
                let mut cells = batch.row(family, key, now)?.cells();
                reader.read_family(index, key, &mut cells, None)?;
            }
        }
        if reader.filter.as_ref().is_some_and(Matcher::is_over_limit) {
            let message = format!(
                "the condition's filter takes too much work on this row: the limit is {CONDITION_WORK} for its parts \
                 times the cells that it reads, with every 256 bytes counting as a cell"
            );
            return Ok(Refused(Error::new(Code::LimitExceeded, message)));
        }
        Ok(if reader.finish_row() { Holds(reader.found) } else { Fails })
    }

    fn column(&self, batch: &mut Batch<'_>, check: &ColumnCheck) -> Result<ConditionResult> {
        use column_check::Test::*;
        let Self { plan, time_range, meter } = *self;
        let prepare = || -> Result<_, Error> {
            let kind = column_check::Test::try_from(check.test);
            let kind = kind.map_err(|_| Error::invalid(format!("unknown test {} of a column", check.test)))?;
            let comparison =
                (kind == Compare).then(|| Test::required(check.comparison.as_ref(), DFA_BYTES, meter)).transpose()?;
            Ok((plan.table.family(&check.family)?, kind, comparison))
        };
        let (family, kind, comparison) = match prepare() {
            Ok(prepared) => prepared,
            Err(refusal) => return Ok(Refused(refusal)),
        };
        let cell = batch.row(family, &plan.key, plan.now)?.newest(&check.qualifier, time_range, plan.now)?;
        let value = cell.as_ref().map(|cell| &cell.value[..]);
        meter.look_at(value.map_or(0, <[u8]>::len));
        let holds = match kind {
            Compare => value.zip(comparison).is_some_and(|(value, comparison)| comparison.passes(value, meter)),
            Absent => value.is_none(),
            Present => value.is_some(),
            AbsentOrEmpty => value.is_none_or(<[u8]>::is_empty),
            PresentAndNotEmpty => value.is_some_and(|value| !value.is_empty()),
        };
        Ok(if holds { Holds(cell.map(|cell| cell.timestamp)) } else { Fails })
    }
}
