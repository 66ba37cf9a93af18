//! Reads of rows by their keys.

use super::calls::{Arguments, Parameter};
use super::value::Value;
use super::{ROWS_MEMORY_BYTES, Service, columns, rows_in_flight};
use crate::cells;
use crate::memory::{Charge, ReadWindow, compute};
use bytes::Bytes;
use futures::TryStreamExt;
use futures::stream::FuturesOrdered;
use rangebase_client::internal::RawTable;
use rangebase_client::internal::proto::{Error, Get, GetResult, Result, Row, Selection, limits};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tokio::task::coop::consume_budget;

/// `get` and its kin: the versions of one column or family.
pub async fn cells(service: &Service, mut arguments: Arguments, charge: &Charge) -> Result<Value> {
    let table = service.table(&mut arguments.fields).await?;
    let key = arguments.declared(Parameter::Row)?.unwrap_or_default();
    let column = arguments.declared::<Bytes>(Parameter::Column)?;
    let mut selection = columns::selection(column.as_slice(), arguments.declared(Parameter::Timestamp)?);
    selection.max_versions = match arguments.declared::<i32>(Parameter::Versions)?.unwrap_or(1) {
        versions @ 1.. => versions.cast_unsigned(),
        versions => return Err(Error::invalid(format!("numVersions is {versions}; the least is 1"))),
    };
    arguments.finish()?;
    Ok(Value::Cells(get(&table, key, &selection, charge).await?.cells))
}

/// `getRow`, `getRows` and their kin: the rows that exist, in the order asked.
pub async fn rows(service: &Service, mut arguments: Arguments, charge: &Charge) -> Result<Value> {
    let table = service.table(&mut arguments.fields).await?;
    let mut keys: Vec<Bytes> = arguments.declared(Parameter::Rows)?.unwrap_or_default();
    keys.extend(arguments.declared::<Bytes>(Parameter::Row)?);
    limits::check("the call", keys.len(), "rows", limits::BATCH_ITEMS)?;
    let named: Vec<Bytes> = arguments.optional(Parameter::Columns)?.unwrap_or_default();
    limits::check("the read", named.len(), "columns", limits::SELECTED_COLUMNS)?;
    let before = arguments.declared(Parameter::Timestamp)?;
    let selection = compute(charge.bytes(), || columns::selection(&named, before));
    arguments.finish()?;
    let weight = columns::selection_weight(&selection);
    let most_running = rows_in_flight(weight).min(keys.len());
    charge.add(most_running * weight).await?;

    // Rows count as they come, and not in their order: many may wait for an earlier one.
    let (rows_bytes, rows_memory) = (&AtomicUsize::new(0), &AtomicUsize::new(0));
    let (table, selection) = (&table, &selection);
    let counted_get = |key| async move {
        let row = get(table, key, selection, charge).await?;
        let memory = if row.cells.is_empty() { 0 } else { cells::row_memory(&row.key, &row.cells) };
        let bytes = cells::content_bytes(&row.cells);
        limits::check(
            "the reply",
            rows_bytes.fetch_add(bytes, Relaxed) + bytes,
            "bytes or more",
            service.reply_bytes(),
        )?;
        let total = rows_memory.fetch_add(memory, Relaxed) + memory;
        limits::check("the reply", total, "bytes or more in memory", ROWS_MEMORY_BYTES).map(|()| (row, memory))
    };
    let (mut keys, mut running, mut window) = (keys.into_iter(), FuturesOrdered::new(), ReadWindow::default());
    let mut results = Vec::new();
    loop {
        let free = window.size(ReadWindow::FOR_READS).min(most_running).saturating_sub(running.len());
        running.extend(keys.by_ref().take(free).map(counted_get));
        let Some((row, memory)) = running.try_next().await? else { return Ok(Value::structs(results)) };
        window.saw(memory);
        if !row.cells.is_empty() {
            results.push(Value::Row(row.into(), false));
        }
    }
}

async fn get(table: &RawTable, key: Bytes, selection: &Selection, charge: &Charge) -> Result<Row> {
    // Reads from memory never wait, so a long list of them would keep the thread.
    consume_budget().await;
    let read = || table.get(Get { row: key.clone(), selection: Some(selection.clone()), ..Get::default() });
    let weigh = |found: &GetResult| if found.cells.is_empty() { 0 } else { columns::reply_memory(&key, &found.cells) };
    let cells = charge.read(0, read, weigh).await?.cells;
    Ok(Row { key, cells, partial: false })
}
