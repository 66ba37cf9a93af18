//! The test that a conditional mutation makes, on the row as the batch has left it.
//!
//! Every part of a condition is tested, even once the answer is known. So a wrong family or a value that is no number
//! is refused whatever the other parts find, and the caller hears of every column.

use super::Batch;
use super::column::OwnedVersion;
use super::plan::MutationPlan;
use super::{number, work};
use crate::engine::ReadMode;
use crate::filter::{CONDITION_WORK, DFA_BYTES, Matcher, Order, Test, condition_meter};
use crate::meter::{Meter, Rules, STEPS_PER_UNIT};
use crate::read::{ReadBudget, ReadOutput, ReadPlan, RowReader};
use bytes::Bytes;
use rangebase_proto::condition::Kind;
use rangebase_proto::{
    Cell, Code, ColumnCheck, Condition, Error, Filter, Selection, TimeRange, column_check, level, limits,
};
use rangebase_system::fault::{Fault, Result};
use std::cmp::Reverse;

pub struct Verdict {
    pub holds: bool,
    /// The latest timestamp among the cells that were tested.
    pub latest: Option<i64>,
    /// Those cells, if the condition asks for them.
    pub seen: Vec<Cell>,
}

/// Why a test has no answer.
enum Stop {
    Refused(Error),
    Failed(Fault),
}

impl From<Error> for Stop {
    fn from(refusal: Error) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::Failed(fault)
    }
}

struct Checker<'a, 'b> {
    batch: &'a mut Batch<'b>,
    plan: &'a MutationPlan<'a>,
    /// The row key, which is what filters see.
    row: &'a [u8],
    meter: &'a Meter<'a>,
    latest: Option<i64>,
    seen: Option<Vec<Cell>>,
    /// Of the cells that were tested. The batch holds them all.
    read_bytes: usize,
}

/// The inner error is a refusal.
pub fn check(
    batch: &mut Batch,
    plan: &MutationPlan,
    row: &[u8],
    condition: &Condition,
) -> Result<Result<Verdict, Error>> {
    let is_bounded = batch.level >= level::BOUNDED_APPLY;
    let meter = if is_bounded { condition_meter() } else { Meter::new(Rules::FirstLevel, u64::MAX) };
    let seen = matches!(&condition.kind, Some(Kind::Branch(branch)) if branch.returns_seen).then(Vec::new);
    let mut checker = Checker { batch, plan, row, meter: &meter, latest: None, seen, read_bytes: 0 };
    let holds = checker.holds(condition, None);
    let Checker { latest, seen, .. } = checker;
    if is_bounded {
        batch.work = batch.work.saturating_add(meter.steps().div_ceil(STEPS_PER_UNIT));
    }
    Ok(match holds {
        Err(Stop::Failed(fault)) => return Err(fault),
        _ if meter.is_stopped() => Err(meter.refusal("the condition")),
        Err(Stop::Refused(refusal)) => Err(refusal),
        Ok(holds) => {
            let mut seen = seen.unwrap_or_default();
            let place = |cell: &Cell| (cell.family.clone(), cell.qualifier.clone(), Reverse(cell.timestamp));
            seen.sort_by_key(place);
            seen.dedup_by_key(|cell| place(cell));
            batch.work += work::of_result(seen.iter().map(|cell| cell.qualifier.len() + cell.value.len()).sum());
            Ok(Verdict { holds, latest, seen })
        }
    })
}

impl Checker<'_, '_> {
    /// Validation has bounded the depth.
    fn holds(&mut self, condition: &Condition, outer_range: Option<TimeRange>) -> Result<bool, Stop> {
        if self.meter.is_stopped() {
            return Ok(false);
        }
        let range = condition.time_range.or(outer_range);
        let tests_nothing = || Error::invalid("the condition tests nothing");
        match condition.kind.as_ref().ok_or_else(tests_nothing)? {
            Kind::Column(check) => self.column(check, range),
            Kind::Filter(filter) => self.filter(filter, range),
            Kind::Number(check) => {
                let cell = self.newest(&check.family, &check.qualifier, range)?;
                Ok(number::passes(check, cell.as_ref().map(|cell| &cell.value[..]))?)
            }
            Kind::All(list) => list.conditions.iter().try_fold(true, |all, part| Ok(all & self.holds(part, range)?)),
            Kind::Any(list) => list.conditions.iter().try_fold(false, |any, part| Ok(any | self.holds(part, range)?)),
            Kind::Not(part) => Ok(!self.holds(part, range)?),
            Kind::Branch(branch) => self.holds(branch.test.as_deref().ok_or_else(tests_nothing)?, range),
        }
    }

    fn filter(&mut self, filter: &Filter, time_range: Option<TimeRange>) -> Result<bool, Stop> {
        let (&MutationPlan { table, ref key, now, .. }, meter) = (self.plan, self.meter);
        // The entry time is the seed, so that a RandomRowFilter decides alike on every replica.
        let mut matcher = Matcher::new(filter, Order::Forward, now as u64, meter)?;
        if meter.rules == Rules::FirstLevel {
            matcher = matcher.with_allowance(CONDITION_WORK);
        }
        let (selection, budget) = (Selection { time_range, ..Selection::default() }, ReadBudget::new(ReadMode::Full));
        let plan = ReadPlan::new(table, Some(&selection)).expect("only a selection that names a family is refused");
        let mut reader = RowReader::new(&plan, Some(matcher), ReadOutput::Existence, now.into(), budget, meter);
        reader.byte_limit = usize::MAX;
        if !reader.start_row(self.row) {
            return Ok(false);
        }
        for (index, family) in table.families().iter().enumerate() {
            if !reader.is_settled() {
                let mut cells = self.batch.row(family, key, now)?.cells();
                reader.read_family(index, key, &mut cells, None)?;
            }
        }
        if reader.filter.as_ref().is_some_and(Matcher::is_over_limit) {
            let message = format!(
                "the condition's filter takes too much work on this row: the limit is {CONDITION_WORK} for its parts \
                 times the cells that it reads, with every 256 bytes counting as a cell"
            );
            return Err(Error::new(Code::LimitExceeded, message).into());
        }
        let holds = reader.finish_row();
        self.latest = self.latest.max(reader.found.filter(|_| holds));
        Ok(holds)
    }

    fn column(&mut self, check: &ColumnCheck, time_range: Option<TimeRange>) -> Result<bool, Stop> {
        use column_check::Test::*;
        let meter = self.meter;
        let kind = column_check::Test::try_from(check.test);
        let kind = kind.map_err(|_| Error::invalid(format!("unknown test {} of a column", check.test)))?;
        let comparison =
            (kind == Compare).then(|| Test::required(check.comparison.as_ref(), DFA_BYTES, meter)).transpose()?;
        let cell = self.newest(&check.family, &check.qualifier, time_range)?;
        let value = cell.as_ref().map(|cell| &cell.value[..]);
        Ok(match kind {
            Compare => value.zip(comparison).is_some_and(|(value, comparison)| comparison.passes(value, meter)),
            Absent => value.is_none(),
            Present => value.is_some(),
            AbsentOrEmpty => value.is_none_or(<[u8]>::is_empty),
            PresentAndNotEmpty => value.is_some_and(|value| !value.is_empty()),
        })
    }

    fn newest(
        &mut self,
        family: &[u8],
        qualifier: &Bytes,
        range: Option<TimeRange>,
    ) -> Result<Option<OwnedVersion>, Stop> {
        let (plan, family) = (self.plan, self.plan.table.family(family)?);
        let cell = self.batch.row(family, &plan.key, plan.now)?.newest(qualifier, range, plan.now)?;
        let length = cell.as_ref().map_or(0, |cell| cell.value.len());
        self.meter.look_at(length);
        self.read_bytes += qualifier.len() + length;
        limits::check("what the condition reads", self.read_bytes, "bytes or more", limits::MUTATION_BYTES)?;
        self.latest = self.latest.max(cell.as_ref().map(|cell| cell.timestamp));
        if let (Some(seen), Some(OwnedVersion { timestamp, ttl_ms, value })) = (&mut self.seen, cell.clone()) {
            // The answer must not hold on to the request's whole buffer.
            let (family, qualifier) = (family.name.clone(), Bytes::copy_from_slice(qualifier));
            seen.push(Cell { family, qualifier, timestamp, value, ttl_ms });
        }
        Ok(cell)
    }
}
