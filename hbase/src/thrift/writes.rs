//! Puts, deletes, increments and appends.

use super::arguments::{Arguments, COLUMN, MUTATIONS, ROW, TIMESTAMP};
use super::value::{Fields, Value};
use super::{Service, columns};
use crate::memory::{Charge, RESULT_DROPPED, compute};
use bytes::Bytes;
use rangebase_proto::column_check::Test;
use rangebase_proto::comparison::Comparator;
use rangebase_proto::edit::Kind;
use rangebase_proto::{
    Code, ColumnCheck, Comparison, Condition, Durability, Edit, Error, Mutation, REGION_TIME, Result, condition, limits,
};

/// The timestamp and time to live that the edits of one call share.
#[derive(Clone, Copy)]
pub struct CellTiming {
    pub timestamp: i64,
    pub ttl_ms: Option<u64>,
}

/// The edits of one row.
#[derive(Default)]
pub struct RowChange {
    pub puts: Vec<Edit>,
    pub deletes: Vec<Edit>,
    pub wants_wal: bool,
}

impl RowChange {
    pub fn of(mutations: Vec<Fields>, timing: CellTiming) -> Result<Self> {
        limits::check("the mutation", mutations.len(), "edits", limits::MUTATION_EDITS)?;
        let mut change = Self::default();
        mutations.into_iter().try_for_each(|mutation| change.add(mutation, timing)).map(|()| change)
    }

    /// Takes a Thrift `Mutation`.
    fn add(&mut self, mut mutation: Fields, timing: CellTiming) -> Result<()> {
        let column = mutation.required(2, "column")?;
        let value = mutation.or_default(3, "value")?;
        if mutation.or_default(1, "isDelete")? {
            self.deletes.push(deletion(Some(&column), timing.timestamp));
        } else {
            let put = edit(Kind::Put, &column)?;
            self.puts.push(Edit { value, timestamp: Some(timing.timestamp), ttl_ms: timing.ttl_ms, ..put });
        }
        self.wants_wal |= mutation.optional(4, "writeToWAL")?.unwrap_or(true);
        mutation.finish("a Mutation")
    }

    pub fn into_write(self, row: Bytes, deletes_first: bool) -> (Mutation, Option<Durability>) {
        let (mut edits, rest) = if deletes_first { (self.deletes, self.puts) } else { (self.puts, self.deletes) };
        edits.extend(rest);
        edits.shrink_to_fit();
        (Mutation { row, edits, condition: None }, durability(self.wants_wal))
    }
}

pub fn durability(wants_wal: bool) -> Option<Durability> {
    (!wants_wal).then_some(Durability::Os)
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

/// `mutateRow` and `mutateRowTs`, which delete and then put, as in HBase.
pub async fn mutate(service: &Service, mut arguments: Arguments, charge: &Charge) -> Result<()> {
    let table = service.table(&mut arguments.fields).await?;
    let row = arguments.declared(ROW)?.unwrap_or_default();
    let mutations = arguments.declared(MUTATIONS)?.unwrap_or_default();
    let timestamp = arguments.declared(TIMESTAMP)?.unwrap_or(REGION_TIME);
    let timing = CellTiming { timestamp, ttl_ms: arguments.finish()? };
    // The edits take the place of the values that they are made of.
    let translate = || RowChange::of(mutations, timing).map(|change| change.into_write(row, true));
    let (mutation, durability) = compute(charge.bytes(), translate)?;
    if mutation.edits.is_empty() {
        return Ok(());
    }
    charge.add(copies_of(&mutation)).await?;
    table.mutate(mutation, None, durability).await.map(drop)
}

/// What a write takes beside itself while it is under way.
fn copies_of(mutation: &Mutation) -> usize {
    2 * size_of_val(&mutation.edits[..])
}

/// `deleteAll` and its kin.
pub async fn delete(service: &Service, mut arguments: Arguments) -> Result<()> {
    let table = service.table(&mut arguments.fields).await?;
    let row = arguments.declared(ROW)?.unwrap_or_default();
    let column = arguments.declared(COLUMN)?;
    let edit = deletion(column.as_ref(), arguments.declared(TIMESTAMP)?.unwrap_or(REGION_TIME));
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
    let mut mutation = Mutation { row, edits: edits.collect::<Result<_>>()?, condition: None };
    crate::translate::write::drop_superseded(&mut mutation.edits);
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
    let timing = CellTiming { timestamp: REGION_TIME, ttl_ms: columns::attributes(&mut fields, 7)? };
    let change = RowChange::of(vec![fields.required(6, "mput")?], timing)?;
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
