//! The test that a conditional mutation makes, on the row as the batch has left it.
//!
//! Every part of a condition is tested, even once the answer is known. So a wrong family or a value that is no number
//! is refused whatever the other parts find, and the caller hears of every column.

use super::Batch;
use super::column::OwnedVersion;
use super::number;
use super::plan::MutationPlan;
use crate::engine::ReadMode;
use crate::filter::{CONDITION_WORK, DFA_BYTES, Matcher, Order, Test, condition_meter};
use crate::meter::{Meter, Rules, STEPS_PER_UNIT};
use crate::read::{ReadBudget, ReadOutput, ReadPlan, RowReader};
use bytes::Bytes;
use rangebase_proto::condition::Kind;
use rangebase_proto::{
    Cell, Code, ColumnCheck, Condition, Edit, Error, Filter, REGION_TIME, Selection, TimeRange, column_check, edit,
    level, limits,
};
use rangebase_system::fault::{Fault, Result};
use std::cmp::Reverse;
use std::collections::btree_map::{BTreeMap, Entry};

/// A column's family and qualifier.
type Column = (Bytes, Bytes);
/// The bounds of a time range, which have an order.
type Bounds = Option<(i64, i64)>;

#[derive(Default)]
pub struct Verdict {
    pub holds: bool,
    /// What each column showed within each time range. A column is read once for all its tests, as the dead versions
    /// that a read passes over cannot be counted.
    tested: BTreeMap<(Column, Bounds), Option<OwnedVersion>>,
    /// The latest timestamp among the cells that passed a filter.
    latest_filtered: Option<i64>,
}

impl Verdict {
    /// The timestamp that puts must have at least, or they would be hidden by the very cell that they mean to replace.
    ///
    /// The first release takes it from the one tested column, whatever is put. A condition of a later kind may test
    /// many, and takes it only from those that are put.
    pub fn least_put_time(&self, condition: &Condition, edits: &[Edit]) -> Option<i64> {
        let mut latest = BTreeMap::<&Column, i64>::new();
        for ((column, _), cell) in &self.tested {
            if let Some(cell) = cell {
                latest.entry(column).and_modify(|time| *time = cell.timestamp.max(*time)).or_insert(cell.timestamp);
            }
        }
        let of_columns = if condition.level() == level::FIRST {
            latest.into_values().max()
        } else {
            let has_no_time = |edit: &&Edit| edit.timestamp.is_none_or(|timestamp| timestamp == REGION_TIME);
            let puts = edits.iter().filter(|edit| edit.kind() == edit::Kind::Put).filter(has_no_time);
            puts.filter_map(|put| latest.get(&(put.family.clone(), put.qualifier.clone())).copied()).max()
        };
        of_columns.max(self.latest_filtered)
    }

    /// The cells that the tests of columns saw, ordered as in a row.
    pub fn seen(&self) -> Vec<Cell> {
        let cell = |((family, qualifier), version): (&Column, &OwnedVersion)| {
            // The answer must not hold on to the request's whole buffer.
            let (family, qualifier) = (family.clone(), Bytes::copy_from_slice(qualifier));
            Cell {
                family,
                qualifier,
                timestamp: version.timestamp,
                value: version.value.clone(),
                ttl_ms: version.ttl_ms,
            }
        };
        let found = self.tested.iter().filter_map(|((column, _), version)| Some((column, version.as_ref()?)));
        let mut found: Vec<_> = found.collect();
        found.sort_by_key(|&(column, version)| (column, Reverse(version.timestamp)));
        found.dedup_by_key(|&mut (column, version)| (column, version.timestamp));
        found.into_iter().map(cell).collect()
    }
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
    verdict: Verdict,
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
    let mut checker = Checker { batch, plan, row, meter: &meter, verdict: Verdict::default(), read_bytes: 0 };
    let holds = checker.holds(condition, None);
    let Checker { verdict, .. } = checker;
    if is_bounded {
        batch.work = batch.work.saturating_add(meter.steps().div_ceil(STEPS_PER_UNIT));
    }
    Ok(match holds {
        Err(Stop::Failed(fault)) => return Err(fault),
        _ if meter.is_stopped() => Err(meter.refusal("the condition")),
        Err(Stop::Refused(refusal)) => Err(refusal),
        Ok(holds) => Ok(Verdict { holds, ..verdict }),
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
        self.verdict.latest_filtered = self.verdict.latest_filtered.max(reader.found.filter(|_| holds));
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
        let test = ((family.name.clone(), qualifier.clone()), range.map(|range| (range.from, range.until)));
        let length = |cell: &Option<OwnedVersion>| cell.as_ref().map_or(0, |cell| cell.value.len());
        let cell = match self.verdict.tested.entry(test) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let cell = self.batch.row(family, &plan.key, plan.now)?.newest(qualifier, range, plan.now)?;
                self.read_bytes += qualifier.len() + length(&cell);
                limits::check("what the condition reads", self.read_bytes, "bytes or more", limits::MUTATION_BYTES)?;
                unknown.insert(cell)
            }
        };
        self.meter.look_at(length(cell));
        Ok(cell.clone())
    }
}
