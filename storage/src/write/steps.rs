//! Makes a mutation's edits, in one batch or in steps over many.
//!
//! The work is a list of *parts*. With wide deletes, it begins with one for each family, which drops the stored cells
//! if they are all doomed. Then comes one for each edit that names a column. With wide deletes by timestamp, it ends
//! with one for each family, which is a single pass over its columns for all of them.

use super::budget::{Budget, PurgeCursor};
use super::column::Held;
use super::decide::{Decided, decide};
use super::editor::{Editor, Progress};
use super::plan::Plan;
use super::{Batch, Mutated, Stepped, condition, edit, work};
use crate::engine::tombstones_crossed;
use crate::table::Family;
use crate::{Table, error};
use bytes::Bytes;
use prost::Message;
use rangebase_proto::{Cell, Mutation, Result, WriteResult, level};
use std::sync::Arc;

/// A mutation, as every one of its steps sees it.
pub struct Task<'m> {
    pub table: &'m Table,
    pub plan: Plan<'m>,
    /// The placement key.
    pub key: Bytes,
    pub now: i64,
}

/// Where a mutation goes on. The owner stores it, so the encoding must not change.
#[derive(Clone, PartialEq, Message)]
struct Remainder {
    /// The timestamp of puts that give none. The condition, which chose it, is not tested again.
    #[prost(int64, tag = "1")]
    put_time: i64,
    #[prost(uint64, tag = "2")]
    part: u64,
    /// In an edit: the wide deletes that come before it have reached its column.
    #[prost(bool, tag = "3")]
    is_caught_up: bool,
    /// In a pass: the column to go on from.
    #[prost(bytes = "bytes", tag = "4")]
    qualifier: Bytes,
    #[prost(message, optional, tag = "5")]
    cursor: Option<PurgeCursor>,
    /// The mutation has been charged [`work::WALK`] for its passes.
    #[prost(bool, tag = "6")]
    has_walked: bool,
    /// In an edit: its column holds no dead version. Or each step would walk a long column again to find that out.
    #[prost(bool, tag = "7")]
    is_clean: bool,
}

struct Step<'s, 'a> {
    batch: &'s mut Batch<'a>,
    task: &'s Task<'s>,
    /// Empty after the first step. Later ones work out the same versions again.
    decided: &'s Decided,
    at: Remainder,
    budget: Budget,
    bytes_added: i64,
    /// Edits mostly name one family after another, so the row is looked up once for each run.
    located: Option<(&'s Arc<Family>, usize)>,
}

pub fn first(batch: &mut Batch<'_>, table: &Table, mutation: &Mutation, now: i64) -> Result<Mutated> {
    let unchanged = |result| Ok(Mutated { result, bytes_added: 0, remainder: None });
    let task = match Plan::new(table, &mutation.edits, now) {
        Ok(plan) => Task { table, plan, key: table.schema().placement_key(&mutation.row), now },
        Err(refusal) => return unchanged(Err(refusal)),
    };
    if batch.level >= level::BOUNDED_APPLY
        && let Some(refusal) = work::refusal(batch.work, table, mutation)
    {
        return unchanged(Err(refusal));
    }
    let mut put_time = now;
    if let Some(test) = &mutation.condition {
        batch.work += work::of_condition(table, test);
        match condition::check(batch, table, test, &mutation.row, &task.key, now)? {
            condition::Outcome::Refused(error) => return unchanged(Err(error)),
            condition::Outcome::Fails => {
                return unchanged(Ok(WriteResult { condition_failed: true, ..Default::default() }));
            }
            // Otherwise the put would lose to the very cell that it means to replace.
            condition::Outcome::Holds { checked } => put_time = now.max(checked.unwrap_or(now)),
        }
    }
    let (mut budget, bytes_before) = (batch.budget(), batch.bytes());
    let decided = match task.plan.has_extends.then(|| decide(batch, &task, put_time, &mut budget)).transpose()? {
        None => Decided::new(),
        Some(Ok(decided)) => decided,
        Some(Err(refusal)) => return unchanged(Err(refusal)),
    };
    let rules = table.write_rules(batch.level);
    let fits =
        |(position, new): &(usize, Held)| rules.check_cell(&mutation.row, &mutation.edits[*position], new.value.len());
    if let Err(refusal) = decided.iter().try_for_each(fits) {
        return unchanged(Err(refusal));
    }
    let at = Remainder { put_time, ..Remainder::default() };
    let step = Step { batch, task: &task, decided: &decided, at, budget, bytes_added: 0, located: None };
    let Stepped { bytes_added, remainder } = step.run(bytes_before)?;
    let cells = decided.into_iter().map(|(position, new)| {
        let edit = &mutation.edits[position];
        // The answer is kept for retries, and must not hold on to the request's whole buffer.
        let (family, qualifier) = (table.family(&edit.family)?.name.clone(), Bytes::copy_from_slice(&edit.qualifier));
        Ok(Cell { family, qualifier, timestamp: new.timestamp, value: new.value, ttl_ms: new.ttl_ms })
    });
    let result = WriteResult { cells: cells.collect::<Result<_>>()?, ..Default::default() };
    Ok(Mutated { result: Ok(result), bytes_added, remainder })
}

pub fn next(batch: &mut Batch<'_>, table: &Table, mutation: &Mutation, now: i64, remainder: &[u8]) -> Result<Stepped> {
    let damaged = || error::corrupt("remainder of a mutation");
    let mut at = Remainder::decode(remainder).map_err(|_| damaged())?;
    let plan = Plan::new(table, &mutation.edits, now).map_err(|_| damaged())?;
    let task = Task { table, plan, key: table.schema().placement_key(&mutation.row), now };
    if at.part >= task.parts().iter().sum::<usize>() as u64 {
        return Err(damaged());
    }
    let (mut budget, bytes_before) = (batch.budget(), batch.bytes());
    budget.cursor = at.cursor.take();
    Step { batch, task: &task, decided: &Decided::new(), at, budget, bytes_added: 0, located: None }.run(bytes_before)
}

impl Task<'_> {
    /// How many parts there are of each of the three kinds.
    fn parts(&self) -> [usize; 3] {
        let families = |needed: bool| if needed { self.table.families().len() } else { 0 };
        [families(self.plan.has_wide_deletes()), self.plan.turns(), families(self.plan.has_timed_deletes())]
    }
}

impl<'s> Step<'s, '_> {
    /// It always gets on by one part, one column or one version.
    fn run(mut self, bytes_before: usize) -> Result<Stepped> {
        let (families, [drops, turns, passes]) = (self.task.table.families(), self.task.parts());
        let (first, end) = (self.at.part as usize, drops + turns + passes);
        for part in first..end {
            let turn = part.checked_sub(drops).filter(|&turn| turn < turns);
            if part > first {
                self.at = Remainder { part: part as u64, is_caught_up: false, qualifier: Bytes::new(), ..self.at };
                let within_column = turn.is_some_and(|turn| self.task.plan.previous_in_column(turn).is_some());
                if !within_column {
                    self.budget.leave_column();
                    self.at.is_clean = false;
                }
                if self.budget.is_spent() || self.budget.is_filled_by(self.batch.bytes().saturating_sub(bytes_before)) {
                    return Ok(self.pause());
                }
            }
            let progress = match turn {
                Some(turn) => self.edit(turn)?,
                None if part < drops => self.drop_stored_cells(&families[part])?,
                None => self.pass(&families[part - drops - turns])?,
            };
            if progress == Progress::Paused {
                return Ok(self.pause());
            }
        }
        Ok(Stepped { bytes_added: self.bytes_added, remainder: None })
    }

    fn pause(self) -> Stepped {
        let remainder = Remainder { cursor: self.budget.cursor, ..self.at };
        Stepped { bytes_added: self.bytes_added, remainder: Some(remainder.encode_to_vec().into()) }
    }

    fn locate(&mut self, family: &'s Arc<Family>) -> Result<usize> {
        let index = match self.located {
            Some((last, index)) if Arc::ptr_eq(last, family) => index,
            _ => self.batch.locate(family, &self.task.key, self.task.now)?,
        };
        self.located = Some((family, index));
        Ok(index)
    }

    fn drop_stored_cells(&mut self, family: &'s Arc<Family>) -> Result<Progress> {
        let plan = &self.task.plan;
        if plan.covered(family, 0..usize::MAX).until.is_some() {
            let index = self.locate(family)?;
            let row = self.batch.open(index);
            if plan.drops_stored_cells(family, row.tally.totals.latest) {
                self.bytes_added -= row.size();
                row.clear();
            }
        }
        Ok(Progress::Done)
    }

    fn edit(&mut self, turn: usize) -> Result<Progress> {
        let Task { table, plan, now, .. } = self.task;
        let position = plan.position(turn);
        let edit = &plan.edits[position];
        let family = table.family(&edit.family)?;
        let first_lasting = plan.first_lasting(family);
        if position < first_lasting {
            return Ok(Progress::Done);
        }
        let covered = (plan.has_timed_deletes() && !self.at.is_caught_up).then(|| {
            let start = plan.previous_in_column(turn).map_or(0, |previous| previous + 1);
            plan.covered(family, start.max(first_lasting)..position)
        });
        let decided = self.decided.binary_search_by_key(&position, |(position, _)| *position);
        let decided = decided.ok().map(|index| self.decided[index].1.clone());

        let index = self.locate(family)?;
        let (row, at) = (self.batch.open(index), &mut self.at);
        self.bytes_added -= row.size();
        let (progress, versions) = row.edit(&edit.qualifier, *now, &mut self.budget, |column| {
            if at.is_clean {
                column.mark_clean();
            }
            if let Some(covered) = covered.filter(|covered| !covered.is_empty())
                && column.delete(&covered, false)? == Progress::Paused
            {
                return Ok((Progress::Paused, 0));
            }
            at.is_caught_up = true;
            let progress = edit::apply(column, edit, at.put_time, decided)?;
            at.is_clean = column.is_clean();
            Ok((progress, column.column.versions()))
        })?;
        self.bytes_added += row.size();

        // Both mean that the column was cleaned, so its versions are all live. Before a timed delete they may still
        // differ between replicas, of which some have dropped the stored cells already. Its pass is charged instead.
        let was_read =
            progress == Progress::PushedOut || (progress == Progress::Done && family.policy.rule.min_versions > 0);
        if was_read && !(plan.has_timed_deletes() && plan.covered(family, position..usize::MAX).until.is_some()) {
            self.batch.work += work::of_history(versions);
        }
        Ok(progress)
    }

    fn pass(&mut self, family: &'s Arc<Family>) -> Result<Progress> {
        let Task { plan, now, .. } = self.task;
        let first_lasting = plan.first_lasting(family);
        let covered = plan.covered(family, first_lasting..usize::MAX);
        if covered.is_empty() {
            return Ok(Progress::Done);
        }
        let (index, options) = (self.locate(family)?, &self.batch.store.0.options);
        let (row, at, mut units) = (self.batch.open(index), &mut self.at, 0);
        let (from, tombstones) = (at.qualifier.clone(), tombstones_crossed());
        let is_resumed = !from.is_empty();
        let delete = |column: &mut Editor<'_>| {
            let last_edit = plan.last_in_column(family, column.qualifier).filter(|&last| last >= first_lasting);
            let after_edits = last_edit.map(|last| plan.covered(family, last..usize::MAX));
            let progress = column.delete(after_edits.as_ref().unwrap_or(&covered), true)?;
            // Only survivors count. A replica that could drop the stored cells unread knows nothing of the others.
            if let Some(newest) = column.column.newest.as_ref().filter(|_| progress != Progress::Paused) {
                units += column.column.versions() + work::of_reading(column.qualifier.len() + newest.value.len());
                if last_edit.is_none() && !std::mem::replace(&mut at.has_walked, true) {
                    units += work::WALK;
                }
            }
            Ok(progress)
        };
        self.bytes_added -= row.size();
        let rest = if row.tally.totals.cells > 0 { row.edit_all(from, *now, &mut self.budget, delete)? } else { None };
        // The few cells left of a large row are packed, or each later pass would cross the tombstones of the others.
        let is_sparse = is_resumed || tombstones_crossed() - tombstones > self.budget.listed_versions as u64;
        if rest.is_none() && is_sparse && row.partial && row.tally.totals.cells > 0 && row.fits_packed(options) {
            row.repack()?;
        }
        self.bytes_added += row.size();
        self.batch.work += units;
        let progress = if rest.is_some() { Progress::Paused } else { Progress::Done };
        self.at.qualifier = rest.unwrap_or_default();
        Ok(progress)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remainder_is_pinned() {
        let cursor = Some(PurgeCursor { timestamp: 9, tail: -1 });
        let all = Remainder {
            put_time: 7,
            part: 3,
            is_caught_up: true,
            qualifier: "q".into(),
            cursor,
            has_walked: true,
            is_clean: true,
        };
        assert_eq!(all.encode_to_vec(), b"\x08\x07\x10\x03\x18\x01\x22\x01q\x2a\x04\x08\x09\x10\x01\x30\x01\x38\x01");
    }
}
