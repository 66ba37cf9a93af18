//! Puts, deletes, increments and appends.

use super::calls::{Arguments, Parameter};
use super::value::{Fields, Value};
use super::{ROWS_IN_FLIGHT, Service, columns, rows_in_flight};
use crate::memory::{Charge, RESULT_DROPPED, compute};
use bytes::Bytes;
use futures::{StreamExt, stream};
use rangebase_client::internal::proto::column_check::Test;
use rangebase_client::internal::proto::comparison::Comparator;
use rangebase_client::internal::proto::edit::Kind;
use rangebase_client::internal::proto::{
    Code, ColumnCheck, Comparison, Condition, Durability, Edit, Error, Mutation, REGION_TIME, Result, condition,
    limits, validate,
};
use std::collections::BTreeMap;

/// What the edits of one call share.
#[derive(Clone, Copy)]
struct Stamp {
    timestamp: i64,
    ttl_ms: Option<u64>,
}

/// The edits of one row.
#[derive(Default)]
struct RowChange {
    puts: Vec<Edit>,
    deletes: Vec<Edit>,
    wants_log: bool,
}

impl RowChange {
    /// Takes a Thrift `Mutation`.
    fn add(&mut self, mut mutation: Fields, stamp: Stamp) -> Result<()> {
        let column = mutation.required(2, "column")?;
        let value = mutation.or_default(3, "value")?;
        if mutation.or_default(1, "isDelete")? {
            self.deletes.push(deletion(Some(&column), stamp.timestamp));
        } else {
            let put = edit(Kind::Put, &column)?;
            self.puts.push(Edit { value, timestamp: Some(stamp.timestamp), ttl_ms: stamp.ttl_ms, ..put });
        }
        self.wants_log |= mutation.optional(4, "writeToWAL")?.unwrap_or(true);
        mutation.finish("a Mutation")
    }

    fn into_write(self, row: Bytes, deletes_first: bool) -> (Mutation, Option<Durability>) {
        let (mut edits, rest) = if deletes_first { (self.deletes, self.puts) } else { (self.puts, self.deletes) };
        edits.extend(rest);
        edits.shrink_to_fit();
        (Mutation { row, edits, condition: None }, (!self.wants_log).then_some(Durability::Os))
    }
}

fn edit(kind: Kind, column: &Bytes) -> Result<Edit> {
    let (family, qualifier) = columns::split_qualified(column)?;
    Ok(Edit { kind: kind.into(), family, qualifier, ..Edit::default() })
}

fn deletion(column: Option<&Bytes>, timestamp: i64) -> Edit {
    let (kind, family, qualifier) = match column.map(columns::split) {
        None => (Kind::DeleteRow, Bytes::new(), Bytes::new()),
        Some((family, None)) => (Kind::DeleteFamily, family, Bytes::new()),
        Some((family, Some(qualifier))) => (Kind::DeleteColumn, family, qualifier),
    };
    Edit { kind: kind.into(), family, qualifier, timestamp: Some(timestamp), ..Edit::default() }
}

/// `mutateRow`, `mutateRows` and their kin. Each row changes atomically.
pub async fn mutate(service: &Service, mut arguments: Arguments, charge: &Charge) -> Result<()> {
    let table = service.table(&mut arguments.fields).await?;
    // HBase's mutateRow deletes and then puts; its mutateRows puts and then deletes.
    let deletes_first = !arguments.has(Parameter::Batches);
    let mut batches: Vec<(Bytes, Vec<Fields>)> = Vec::new();
    batches.extend(arguments.declared(Parameter::Row)?.zip(arguments.declared(Parameter::Mutations)?));
    for mut batch in arguments.declared::<Vec<Fields>>(Parameter::Batches)?.unwrap_or_default() {
        batches.push((batch.required(1, "row")?, batch.required(2, "mutations")?));
        batch.finish("a BatchMutation")?;
    }
    limits::check("the call", batches.len(), "rows", limits::BATCH_ITEMS)?;
    let timestamp = arguments.declared(Parameter::Timestamp)?.unwrap_or(REGION_TIME);
    let stamp = Stamp { timestamp, ttl_ms: arguments.finish()? };

    // The edits take the place of the values that they are made of.
    let writes = compute(charge.bytes(), || translate(batches, stamp, deletes_first))?;
    let heaviest = writes.iter().map(|(mutation, _)| copies_of(mutation)).max().unwrap_or(0);
    let at_once = rows_in_flight(heaviest);
    charge.add(heaviest * at_once.min(writes.len())).await?;
    let table = &table;
    all(writes, at_once, |(mutation, durability)| table.mutate(mutation, None, durability)).await
}

fn translate(
    batches: Vec<(Bytes, Vec<Fields>)>,
    stamp: Stamp,
    deletes_first: bool,
) -> Result<Vec<(Mutation, Option<Durability>)>> {
    let mut changes = BTreeMap::<Bytes, RowChange>::new();
    for (row, mutations) in batches.into_iter().filter(|(_, mutations)| !mutations.is_empty()) {
        let change = changes.entry(row).or_default();
        let edits = change.puts.len() + change.deletes.len() + mutations.len();
        limits::check("the mutation", edits, "edits", limits::MUTATION_EDITS)?;
        mutations.into_iter().try_for_each(|mutation| change.add(mutation, stamp))?;
    }
    let writes: Vec<_> = changes.into_iter().map(|(row, change)| change.into_write(row, deletes_first)).collect();
    writes.iter().try_for_each(|(mutation, _)| validate::mutation(mutation)).map(|()| writes)
}

/// What a write takes beside itself while it is under way.
fn copies_of(mutation: &Mutation) -> usize {
    2 * size_of_val(&mutation.edits[..])
}

/// `deleteAll` and its kin.
pub async fn delete(service: &Service, mut arguments: Arguments) -> Result<()> {
    let table = service.table(&mut arguments.fields).await?;
    let row = arguments.declared(Parameter::Row)?.unwrap_or_default();
    let column = arguments.declared(Parameter::Column)?;
    let edit = deletion(column.as_ref(), arguments.declared(Parameter::Timestamp)?.unwrap_or(REGION_TIME));
    arguments.finish()?;
    table.mutate(Mutation { row, edits: vec![edit], condition: None }, None, None).await.map(drop)
}

/// Takes a `TIncrement`, or the arguments of `atomicIncrement`, which have the same numbers.
pub async fn increment(service: &Service, mut fields: Fields) -> Result<i64> {
    let table = service.table(&mut fields).await?;
    let row = fields.required(2, "row")?;
    let (family, qualifier) = columns::split(&fields.required(3, "column")?);
    let (qualifier, amount) = (qualifier.unwrap_or_default(), fields.required(4, "value")?);
    fields.finish("an increment")?;
    let edit = Edit { kind: Kind::Increment.into(), family, qualifier, amount, ..Edit::default() };
    let result = table.mutate(Mutation { row, edits: vec![edit], condition: None }, None, None).await?;
    let counter = result.cells.first().and_then(|cell| cell.value[..].try_into().ok());
    counter.map(i64::from_be_bytes).ok_or_else(|| Error::new(Code::Internal, "the increment returned no counter"))
}

pub async fn increment_all(service: &Service, increments: Vec<Fields>) -> Result<()> {
    limits::check("the call", increments.len(), "increments", limits::BATCH_ITEMS)?;
    all(increments, ROWS_IN_FLIGHT, |fields| increment(service, fields)).await
}

/// Takes a `TAppend`, and returns the new cells in column order.
pub async fn append(service: &Service, mut fields: Fields, charge: &Charge) -> Result<Value> {
    let table = service.table(&mut fields).await?;
    let row = fields.required(2, "row")?;
    let (names, values): (Vec<Bytes>, Vec<Bytes>) = (fields.required(3, "columns")?, fields.required(4, "values")?);
    fields.finish("a TAppend")?;
    if names.len() != values.len() {
        return Err(Error::invalid(format!("the append has {} columns and {} values", names.len(), values.len())));
    }
    limits::check("the mutation", names.len(), "edits", limits::MUTATION_EDITS)?;
    let edits = names.iter().zip(values).map(|(name, value)| Ok(Edit { value, ..edit(Kind::Append, name)? }));
    let mutation = Mutation { row, edits: edits.collect::<Result<_>>()?, condition: None };
    charge.add(copies_of(&mutation)).await?;
    let mut cells = table.mutate(mutation, None, None).await?.cells;
    if !charge.add_spent(columns::reply_memory(&[], &cells)) {
        return Err(Error::precondition(RESULT_DROPPED));
    }
    cells.sort_by(|left, right| (&left.family, &left.qualifier).cmp(&(&right.family, &right.qualifier)));
    Ok(Value::Cells(cells))
}

pub async fn check_and_put(service: &Service, mut fields: Fields) -> Result<Value> {
    let table = service.table(&mut fields).await?;
    let row = fields.required(2, "row")?;
    let (family, qualifier) = columns::split_qualified(&fields.required(3, "column")?)?;
    let expected: Bytes = fields.or_default(5, "value")?;
    let mut change = RowChange::default();
    let stamp = Stamp { timestamp: REGION_TIME, ttl_ms: columns::attributes(&mut fields, 7)? };
    change.add(fields.required(6, "mput")?, stamp)?;
    fields.finish("checkAndPut")?;
    if change.puts.is_empty() {
        return Err(Error::invalid("checkAndPut takes a put, not a delete"));
    }
    let test = if expected.is_empty() { Test::AbsentOrEmpty } else { Test::Compare };
    let comparison = Comparison { comparator: Some(Comparator::Binary(expected)), ..Comparison::default() };
    let check = ColumnCheck { family, qualifier, test: test.into(), comparison: Some(comparison) };
    let (mut mutation, durability) = change.into_write(row, false);
    mutation.condition = Some(Box::new(Condition { kind: Some(condition::Kind::Column(check)), time_range: None }));
    Ok(Value::Bool(!table.mutate(mutation, None, durability).await?.condition_failed))
}

/// Starts no write after one has failed, and waits for those under way, so that none lands after the answer.
async fn all<I, T, F: Future<Output = Result<T>>>(items: Vec<I>, at_once: usize, write: impl Fn(I) -> F) -> Result<()> {
    let mut waiting = items.into_iter();
    let mut running: stream::FuturesUnordered<F> = waiting.by_ref().take(at_once).map(&write).collect();
    let mut outcome = Ok(());
    while let Some(result) = running.next().await {
        outcome = outcome.and(result.map(drop));
        if outcome.is_ok() {
            running.extend(waiting.next().map(&write));
        }
    }
    outcome
}
