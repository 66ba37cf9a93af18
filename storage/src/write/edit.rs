//! What each kind of edit does.

use super::column::Editor;
use super::row::Row;
use super::undo::Undo;
use super::{Batch, Mutated, condition};
use crate::Table;
use crate::table::Family;
use bytes::Bytes;
use rangebase_proto::edit::Kind;
use rangebase_proto::{Cell, Code, Edit, Error, Mutation, REGION_TIME, Result, WriteResult, limits, text};

/// Each may read every cell of the row.
const TIMED_DELETES: usize = 256;

pub fn spans_columns(edit: &Edit) -> bool {
    matches!(edit.kind(), Kind::DeleteRow | Kind::DeleteFamily | Kind::DeleteFamilyVersion)
}

fn spans_families(edit: &Edit) -> bool {
    edit.kind() == Kind::DeleteRow || (edit.kind() == Kind::DeleteFamilyVersion && edit.family.is_empty())
}

pub fn touches(edit: &Edit, family: &Family) -> bool {
    edit.family == family.name || spans_families(edit)
}

pub fn apply(batch: &mut Batch<'_>, table: &Table, mutation: &Mutation, now: i64) -> Result<Mutated> {
    let unchanged = |result| Ok(Mutated { result, bytes_added: 0, remainder: None });
    if let Err(refusal) = check_edits(table, &mutation.edits) {
        return unchanged(Err(refusal));
    }
    let key = table.schema().placement_key(&mutation.row);
    let mut put_time = now;
    if let Some(test) = &mutation.condition {
        match condition::check(batch, table, test, &mutation.row, &key, now)? {
            condition::Outcome::Refused(error) => return unchanged(Err(error)),
            condition::Outcome::Fails => {
                return unchanged(Ok(WriteResult { condition_failed: true, ..Default::default() }));
            }
            // Otherwise the put would lose to the very cell that it means to replace.
            condition::Outcome::Holds { checked } => put_time = now.max(checked.unwrap_or(now)),
        }
    }

    // A lone increment or append is refused before it changes anything.
    let extends = |edit: &Edit| matches!(edit.kind(), Kind::Increment | Kind::Append);
    let needs_undo = mutation.edits.len() > 1 && mutation.edits.iter().any(extends);
    let mut undo = Undo::default();
    let (mut cells, mut bytes_added, mut answer_bytes) = (Vec::new(), 0, 0);
    // Edits mostly name one family after another, so the row is looked up once for each run.
    let mut located: Option<(&Family, usize)> = None;
    for edit in &mutation.edits {
        for family in table.families().iter().filter(|family| touches(edit, family)) {
            let index = match located {
                Some((last, index)) if std::ptr::eq(last, &**family) => index,
                _ => batch.locate(family, &key, now)?,
            };
            located = Some((family, index));
            let row = batch.open(index);
            if needs_undo {
                undo.save(index, row, Some(&edit.qualifier).filter(|_| !spans_columns(edit)));
            }
            bytes_added -= row.size();
            let outcome = apply_edit(row, edit, now, put_time)?.transpose().and_then(|cell| {
                answer_bytes += cell.as_ref().map_or(0, |cell| cell.value.len());
                limits::check("the result of the appends", answer_bytes, "bytes", limits::MUTATION_BYTES).map(|()| cell)
            });
            bytes_added += row.size();
            match outcome {
                Ok(cell) => cells.extend(cell),
                Err(refusal) => {
                    undo.restore(batch);
                    return unchanged(Err(refusal));
                }
            }
        }
    }
    Ok(Mutated { result: Ok(WriteResult { cells, ..Default::default() }), bytes_added, remainder: None })
}

fn check_edits(table: &Table, edits: &[Edit]) -> Result<()> {
    edits.iter().filter(|edit| !spans_families(edit)).try_for_each(|edit| table.family(&edit.family).map(drop))?;
    let timed_deletes = edits.iter().filter(|edit| edit.timestamp.is_some() && spans_columns(edit)).count();
    limits::check("the mutation", timed_deletes, "deletes of a row or a family by timestamp", TIMED_DELETES)
}

/// An increment or an append gives its new cell, or a refusal.
fn apply_edit(row: &mut Row, edit: &Edit, now: i64, put_time: i64) -> Result<Option<Result<Cell>>> {
    let given = edit.timestamp.filter(|&timestamp| timestamp != REGION_TIME);
    let bound = edit.timestamp.map(|_| given.unwrap_or(now));
    let qualifier = &edit.qualifier;
    match edit.kind() {
        Kind::Put => {
            row.edit(qualifier, now, |column| column.put(given.unwrap_or(put_time), edit.ttl_ms, edit.value.clone()))?;
        }
        Kind::Increment | Kind::Append => {
            return row.edit(qualifier, now, |column| extend(column, edit, given.unwrap_or(now))).map(Some);
        }
        Kind::DeleteRow | Kind::DeleteFamily => match bound.filter(|&bound| bound < row.tally.totals.latest) {
            Some(bound) => row.retain(now, |timestamp| timestamp > bound)?,
            None => row.clear(),
        },
        Kind::DeleteFamilyVersion => row.retain(now, |timestamp| Some(timestamp) != bound)?,
        Kind::DeleteColumn => {
            row.edit(qualifier, now, |column| column.retain(|timestamp| bound.is_some_and(|bound| timestamp > bound)))?;
        }
        Kind::DeleteVersion => {
            let mut doomed = bound;
            row.edit(qualifier, now, |column| {
                column.retain(|timestamp| timestamp != *doomed.get_or_insert(timestamp))
            })?;
        }
    }
    Ok(None)
}

/// Increments or appends. A first value is stamped `first_time`.
fn extend(column: &mut Editor<'_>, edit: &Edit, first_time: i64) -> Result<Result<Cell>> {
    let old = column.newest(edit.time_range)?;
    let old_value = old.as_ref().map(|old| &old.value[..]);
    let value = if edit.kind() == Kind::Increment { incremented(old_value, edit) } else { appended(old_value, edit) };
    let value = match value {
        Ok(value) => value,
        Err(refusal) => return Ok(Err(refusal)),
    };
    // Not one past the old timestamp, as in HBase: that would run a busy counter into the future.
    let timestamp = old.as_ref().map_or(first_time, |old| old.timestamp.max(column.now));
    let ttl_ms = edit.ttl_ms.or(old.and_then(|old| old.ttl_ms));
    column.put(timestamp, ttl_ms, value.clone())?;
    // The answer is kept for retries, and must not hold on to the request's whole buffer.
    let qualifier = Bytes::copy_from_slice(&edit.qualifier);
    Ok(Ok(Cell { family: column.family.name.clone(), qualifier, timestamp, value, ttl_ms }))
}

fn incremented(old: Option<&[u8]>, edit: &Edit) -> Result<Bytes> {
    let old = old.unwrap_or(&[0; 8]);
    let counter = old.try_into().map(i64::from_be_bytes).map_err(|_| {
        let (family, qualifier, length) = (text::excerpt(&edit.family), text::excerpt(&edit.qualifier), old.len());
        Error::new(Code::NotACounter, format!("{family}:{qualifier} holds {length} bytes, and a counter has 8"))
    })?;
    Ok(Bytes::copy_from_slice(&counter.wrapping_add(edit.amount).to_be_bytes()))
}

fn appended(old: Option<&[u8]>, edit: &Edit) -> Result<Bytes> {
    let old = old.unwrap_or_default();
    limits::check("the value after the append", old.len() + edit.value.len(), "bytes", limits::VALUE_BYTES)?;
    Ok([old, &edit.value].concat().into())
}
