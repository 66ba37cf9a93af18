//! Writes a stream of rows with many in flight, to all their regions at once, in bounded memory.
//!
//! Retries can overtake each other, so a row has at most one write in flight. Later ones for that row wait behind it,
//! which lets the last line of a file win.

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::{FuturesUnordered, StreamExt};
use rangebase_client::internal::RawTable;
use rangebase_proto::{self as proto, Cell, Edit, Mutation, text};
use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};

const WINDOW_WRITES: usize = 1024;
const WINDOW_BYTES: usize = 4 << 20;
/// A larger row is written in several steps. With its edits' overhead, this keeps far below a mutation's limits.
const WRITE_BYTES: usize = 4 << 20;
const EDIT_OVERHEAD_BYTES: usize = 128;

pub struct Loader {
    table: RawTable,
    in_flight: FuturesUnordered<BoxFuture<'static, (Bytes, usize, proto::Result<()>)>>,
    /// For each row in flight, the writes that wait behind it.
    waiting: HashMap<Bytes, VecDeque<Write>>,
    /// Of the writes in flight and waiting.
    held_bytes: usize,
}

#[derive(Default)]
struct Write {
    edits: Vec<Edit>,
    bytes: usize,
}

impl Loader {
    pub fn new(table: RawTable) -> Self {
        Self { table, in_flight: FuturesUnordered::new(), waiting: HashMap::new(), held_bytes: 0 }
    }

    /// Returns once there is room for more. An error may be that of an earlier row.
    pub async fn add(&mut self, row: Bytes, edits: Vec<Edit>) -> Result<()> {
        let mut write = Write { edits: Vec::with_capacity(edits.len().min(1024)), bytes: row.len() };
        for edit in edits {
            if write.bytes >= WRITE_BYTES {
                self.submit(&row, std::mem::take(&mut write)).await?;
            }
            write.bytes += edit.family.len() + edit.qualifier.len() + edit.value.len() + EDIT_OVERHEAD_BYTES;
            write.edits.push(edit);
        }
        if write.edits.is_empty() { Ok(()) } else { self.submit(&row, write).await }
    }

    async fn submit(&mut self, row: &Bytes, write: Write) -> Result<()> {
        self.held_bytes += write.bytes;
        match self.waiting.entry(row.clone()) {
            Entry::Vacant(entry) => {
                entry.insert(VecDeque::new());
                self.send(row.clone(), write);
            }
            Entry::Occupied(mut entry) => match entry.get_mut().back_mut() {
                Some(last) if last.bytes + write.bytes <= WRITE_BYTES => {
                    last.bytes += write.bytes;
                    last.edits.extend(write.edits);
                }
                _ => entry.get_mut().push_back(write),
            },
        }
        while self.in_flight.len() >= WINDOW_WRITES || self.held_bytes >= WINDOW_BYTES {
            self.land().await?;
        }
        Ok(())
    }

    fn send(&mut self, row: Bytes, Write { edits, bytes }: Write) {
        let table = self.table.clone();
        self.in_flight.push(Box::pin(async move {
            let result = table.mutate(Mutation { row: row.clone(), edits, condition: None }, None, None).await;
            (row, bytes, result.map(drop))
        }));
    }

    /// Waits for one write, if any is in flight.
    async fn land(&mut self) -> Result<()> {
        let Some((row, bytes, result)) = self.in_flight.next().await else { return Ok(()) };
        result.with_context(|| format!("cannot write row '{}'", text::excerpt(&row)))?;
        self.held_bytes -= bytes;
        match self.waiting.get_mut(&row).and_then(VecDeque::pop_front) {
            Some(next) => self.send(row, next),
            None => _ = self.waiting.remove(&row),
        }
        Ok(())
    }

    /// Waits for the next input. Writes advance only while they are polled, and would time out behind a slow source.
    pub async fn while_waiting<T>(&mut self, input: impl Future<Output = T>) -> Result<T> {
        let mut input = std::pin::pin!(input);
        loop {
            tokio::select! {
                biased;
                input = &mut input => return Ok(input),
                landed = self.land(), if !self.in_flight.is_empty() => landed?,
            }
        }
    }

    /// Returns once every write is acknowledged.
    pub async fn finish(mut self) -> Result<()> {
        while !self.in_flight.is_empty() {
            self.land().await?;
        }
        Ok(())
    }
}

/// The edit that writes `cell` as it is.
pub fn put(Cell { family, qualifier, timestamp, value, ttl_ms }: Cell) -> Edit {
    Edit { family, qualifier, value, timestamp: Some(timestamp), ttl_ms, ..Default::default() }
}
