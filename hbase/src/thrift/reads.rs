//! Reads of rows by their keys.

use super::arguments::{Arguments, COLUMN, COLUMNS, ROW, ROWS, TIMESTAMP, VERSIONS};
use super::value::{EncodedRows, Packed, Value};
use super::{Dialect, ROWS_MEMORY_BYTES, Service, columns, rows_in_flight};
use crate::cells;
use crate::memory::{Charge, ReadWindow, compute};
use bytes::Bytes;
use futures::TryStreamExt;
use futures::stream::FuturesOrdered;
use rangebase_client::internal::RawTable;
use rangebase_proto::{Error, Get, GetResult, Result, Row, Selection, limits};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tokio::task::coop::consume_budget;

/// Before a reply grows past this, the rest of it is measured. So one that will be refused takes no more memory.
const UNMEASURED_BYTES: usize = 64 << 20;

/// `get` and its kin: the versions of one column or family.
pub async fn cells(service: &Service, mut arguments: Arguments, charge: &Charge) -> Result<Value> {
    let table = service.table(&mut arguments.fields).await?;
    let key = arguments.declared(ROW)?.unwrap_or_default();
    let column = arguments.declared::<Bytes>(COLUMN)?;
    let mut selection = columns::selection(column.as_slice(), arguments.declared(TIMESTAMP)?);
    selection.max_versions = match arguments.declared::<i32>(VERSIONS)?.unwrap_or(1) {
        versions @ 1.. => versions.cast_unsigned(),
        versions => {
            return Err(Error::invalid(format!("numVersions is {versions}; the least is 1")));
        }
    };
    arguments.finish()?;
    Ok(Value::Cells(get(&table, key, &selection, charge).await?.cells))
}

/// `getRow`, `getRows` and their kin: the rows that exist, in the order asked.
pub async fn rows(service: &Service, mut arguments: Arguments, dialect: Dialect, charge: &Charge) -> Result<Value> {
    let table = service.table(&mut arguments.fields).await?;
    let listed: Box<Packed> = arguments.declared(ROWS)?.unwrap_or_default();
    let single = arguments.declared::<Bytes>(ROW)?;
    let named: Vec<Bytes> = arguments.optional(COLUMNS)?.unwrap_or_default();
    limits::check("the read", named.len(), "columns", limits::SELECTED_COLUMNS)?;
    let before = arguments.declared(TIMESTAMP)?;
    let selection = compute(charge.bytes(), || columns::selection(&named, before));
    arguments.finish()?;
    let weight = columns::selection_weight(&selection);
    let most_running = rows_in_flight(weight).min(listed.count.max(1));
    charge.add(most_running * weight).await?;

    let limit = service.reply_bytes();
    let reader = MultiGet { table, selection, most_running, limit, charge };
    let mut keys = single.map(Ok).into_iter().chain(listed.items().map(key_of));
    let mut reply = EncodedRows::new(dialect.compact);
    reader.read(&mut keys, &mut reply, ReadPass::Start).await?;
    if reply.bytes() >= UNMEASURED_BYTES {
        reader.read(&mut keys.clone(), &mut reply, ReadPass::Measure).await?;
        reader.read(&mut keys, &mut reply, ReadPass::Finish).await?;
    }
    Ok(Value::Rows(reply.into()))
}

fn key_of((_, item): (u32, Value)) -> Result<Bytes> {
    item.into_item("rows")
}

#[derive(Clone, Copy, PartialEq)]
enum ReadPass {
    /// Takes keys until the reply has [`UNMEASURED_BYTES`].
    Start,
    /// Adds nothing to the reply.
    Measure,
    Finish,
}

struct MultiGet<'a> {
    table: RawTable,
    selection: Selection,
    most_running: usize,
    limit: usize,
    charge: &'a Charge,
}

impl MultiGet<'_> {
    async fn read(
        &self,
        keys: &mut impl Iterator<Item = Result<Bytes>>,
        reply: &mut EncodedRows,
        pass: ReadPass,
    ) -> Result<()> {
        // Rows count as they come, and not in their order: many may wait for an earlier one.
        let (reply_bytes, waiting_memory) = (&AtomicUsize::new(reply.bytes()), &AtomicUsize::new(0));
        let count = |bytes| {
            limits::check("the reply", reply_bytes.fetch_add(bytes, Relaxed) + bytes, "bytes or more", self.limit)
        };
        let counted_get = |key: Result<Bytes>| async move {
            let row = get(&self.table, key?, &self.selection, self.charge).await?;
            let memory = if row.cells.is_empty() { 0 } else { cells::row_memory(&row.key, &row.cells) };
            count(cells::content_bytes(&row.cells))?;
            let total = waiting_memory.fetch_add(memory, Relaxed) + memory;
            limits::check("the reply", total, "bytes or more in memory", ROWS_MEMORY_BYTES).map(|()| (row, memory))
        };
        let (mut running, mut window) = (FuturesOrdered::new(), ReadWindow::default());
        loop {
            if pass != ReadPass::Start || reply.bytes() < UNMEASURED_BYTES {
                let free = window.size(ReadWindow::FOR_READS).min(self.most_running).saturating_sub(running.len());
                running.extend(keys.by_ref().take(free).map(counted_get));
            }
            let Some((row, memory)) = running.try_next().await? else {
                return Ok(());
            };
            window.record(memory);
            if row.cells.is_empty() {
                continue;
            }
            let (charged, content) = (columns::reply_memory(&row.key, &row.cells), cells::content_bytes(&row.cells));
            let mut scratch = (pass == ReadPass::Measure).then(|| EncodedRows::new(reply.is_compact));
            let into = scratch.as_mut().unwrap_or(reply);
            let before = into.bytes();
            compute(memory, || into.push(row, false))?;
            let encoded = into.bytes() - before;
            self.charge.release(charged.saturating_sub(if pass == ReadPass::Measure { 0 } else { encoded }));
            waiting_memory.fetch_sub(memory, Relaxed);
            count(encoded - content)?;
        }
    }
}

async fn get(table: &RawTable, key: Bytes, selection: &Selection, charge: &Charge) -> Result<Row> {
    // Reads from memory never wait, so a long list of them would keep the thread.
    consume_budget().await;
    let read = || table.get(Get { row: key.clone(), selection: Some(selection.clone()), ..Get::default() });
    let weigh = |found: &GetResult| {
        if found.cells.is_empty() { 0 } else { columns::reply_memory(&key, &found.cells) }
    };
    let cells = charge.read(0, read, weigh).await?.cells;
    Ok(Row { key, cells, partial: false })
}
