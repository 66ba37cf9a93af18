//! Works out the results of a mutation's increments and appends, and changes nothing.
//!
//! They are the only edits that can be refused. So once this has passed, the mutation needs no undoing, and its result
//! is known however many steps it takes.

use super::budget::Budget;
use super::column::{Column, Held};
use super::edit::{self, extends};
use super::editor::{Editor, Progress};
use super::plan::Plan;
use super::steps::Task;
use super::{Batch, work};
use rangebase_proto::{Result, limits};

/// The new version of each increment and append, by the edit's position.
pub type Decided = Vec<(usize, Held)>;

#[derive(Default)]
struct Trial {
    decided: Decided,
    result_bytes: usize,
    work: u64,
}

/// The inner error is a refusal.
pub fn decide(batch: &mut Batch<'_>, task: &Task<'_>, put_time: i64, budget: &mut Budget) -> Result<Result<Decided>> {
    let (plan, mut trial) = (&task.plan, Trial::default());
    for positions in plan.columns() {
        let Some(last) = positions.iter().rposition(|&position| extends(&plan.edits[position])) else { continue };
        let (positions, first) = (&positions[..=last], &plan.edits[positions[0]]);
        let family = task.table.family(&first.family)?;
        let only_reads = last == 0 && plan.covered(family, 0..positions[0]).is_empty();
        if !only_reads || first.time_range.is_some() {
            trial.work += work::of_search(family);
        }
        let row = batch.row(family, &task.key, task.now)?;
        let run = |column: &mut Editor<'_>| trial.run(column, plan, positions, put_time);
        // The column is kept for the edit itself, while there is room.
        let outcome = if only_reads && (!budget.is_spent() || row.columns.contains_key(&first.qualifier)) {
            row.edit(&first.qualifier, task.now, budget, run)?
        } else {
            row.try_out(&first.qualifier, task.now, &mut Budget::new(usize::MAX, budget.listed_versions), run)?
        };
        batch.work += std::mem::take(&mut trial.work);
        if let Err(refusal) = outcome {
            return Ok(Err(refusal));
        }
    }
    trial.decided.sort_unstable_by_key(|(position, _)| *position);
    Ok(Ok(trial.decided))
}

impl Trial {
    /// Makes the column's edits at `positions`, but for the last, of which it only needs the result.
    fn run(
        &mut self,
        column: &mut Editor<'_>,
        plan: &Plan<'_>,
        positions: &[usize],
        put_time: i64,
    ) -> Result<Result<()>> {
        let finish = |progress| assert!(progress != Progress::Paused, "a trial has no budget");
        let mut start = 0;
        for &position in positions {
            let (edit, covered) = (&plan.edits[position], plan.covered(column.family, start..position));
            start = position + 1;
            if covered.until.is_some() && covered.until >= column.column.newest_timestamp() {
                *column.column = Column::default();
            } else if !covered.is_empty() {
                finish(column.delete(&covered, false)?);
            }
            let mut decided = None;
            if extends(edit) {
                let old = column.newest(edit.time_range)?;
                self.work += work::of_reading(old.as_ref().map_or(0, |old| old.value.len()));
                match edit::extended(old, edit, column.now).and_then(|new| self.accept(position, new)) {
                    Ok(new) => decided = Some(new),
                    Err(refusal) => return Ok(Err(refusal)),
                }
            }
            if Some(&position) != positions.last() {
                finish(edit::apply(column, edit, put_time, decided)?);
            }
        }
        Ok(Ok(()))
    }

    fn accept(&mut self, position: usize, new: Held) -> Result<Held> {
        self.work += work::of_result(new.value.len());
        self.result_bytes += new.value.len();
        limits::check("the result of the appends", self.result_bytes, "bytes", limits::MUTATION_BYTES)?;
        self.decided.push((position, new.clone()));
        Ok(new)
    }
}
