//! Reads of rows by their keys.

use super::calls::{Arguments, Parameter};
use super::value::Value;
use super::{ROWS_IN_FLIGHT, Service, columns};
use crate::budget::Charge;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use rangebase_client::internal::RawTable;
use rangebase_client::internal::proto::{Error, Get, Result, Row, Selection, limits};

/// `get` and its kin: the versions of one column or family.
pub async fn cells(service: &Service, mut arguments: Arguments, charge: &mut Charge) -> Result<Value> {
    let table = service.table(&mut arguments.fields).await?;
    let key = arguments.declared(Parameter::Row)?.unwrap_or_default();
    let column = arguments.declared::<Bytes>(Parameter::Column)?;
    let mut selection = columns::selection(column.as_slice(), arguments.declared(Parameter::Timestamp)?);
    selection.max_versions = match arguments.declared::<i32>(Parameter::Versions)?.unwrap_or(1) {
        versions @ 1.. => versions.cast_unsigned(),
        versions => return Err(Error::invalid(format!("numVersions is {versions}; the least is 1"))),
    };
    arguments.finish()?;
    let row = get(&table, key, selection).await?;
    charge.add(columns::weight(&row))?;
    Ok(Value::structs(row.cells.into_iter().map(columns::cell)))
}

/// `getRow`, `getRows` and their kin: the rows that exist, in the order asked.
pub async fn rows(service: &Service, mut arguments: Arguments, charge: &mut Charge) -> Result<Value> {
    let table = service.table(&mut arguments.fields).await?;
    let mut keys: Vec<Bytes> = arguments.declared(Parameter::Rows)?.unwrap_or_default();
    keys.extend(arguments.declared::<Bytes>(Parameter::Row)?);
    limits::check("the call", keys.len(), "rows", limits::BATCH_ITEMS)?;
    let named: Vec<Bytes> = arguments.optional(Parameter::Columns)?.unwrap_or_default();
    limits::check("the read", named.len(), "columns", limits::SELECTED_COLUMNS)?;
    let selection = columns::selection(&named, arguments.declared(Parameter::Timestamp)?);
    arguments.finish()?;
    let mut found = stream::iter(keys).map(|key| get(&table, key, selection.clone())).buffered(ROWS_IN_FLIGHT);
    let mut results = Vec::new();
    while let Some(row) = found.try_next().await? {
        if !row.cells.is_empty() {
            charge.add(columns::weight(&row))?;
            results.push(columns::row(row, false));
        }
    }
    Ok(Value::structs(results))
}

async fn get(table: &RawTable, key: Bytes, selection: Selection) -> Result<Row> {
    let found = table.get(Get { row: key.clone(), selection: Some(selection), ..Get::default() }).await?;
    Ok(Row { key, cells: found.cells, partial: false })
}
