//! Feeds rows of any size to the client's [`Writer`], which keeps each row's writes in order. So the last line of a
//! file wins.

use anyhow::{Error, Result, bail};
use bytes::Bytes;
use rangebase_client::internal::{self, RawTable};
use rangebase_client::{FailedWrites, Writer};
use rangebase_proto::{Cell, Edit, Mutation, text};
use tokio_util::sync::{CancellationToken, DropGuard};

const WINDOW_BYTES: usize = 4 << 20;
const WINDOW_WRITES: usize = 1024;
/// A larger row is written in several steps. With its edits' overhead, this keeps far below a mutation's limits.
const WRITE_BYTES: usize = 4 << 20;
const EDIT_OVERHEAD_BYTES: usize = 128;

/// Sends nothing after its first failure, or once it is dropped: a shell outlives its commands, and a late write could
/// undo what the user does next.
pub struct Loader {
    writer: Writer,
    stop: DropGuard,
}

impl Loader {
    pub fn new(table: RawTable) -> Self {
        let cost = |write: &Mutation| {
            (write.row.len() + write.edits.iter().map(memory_of).sum::<usize>()).max(WINDOW_BYTES / WINDOW_WRITES)
        };
        let stop = CancellationToken::new();
        let writer = internal::stopping_writer(table, WINDOW_BYTES as u32, cost, stop.clone());
        Self { writer, stop: stop.drop_guard() }
    }

    /// Returns once there is room for more. An error may be that of an earlier row.
    pub async fn add(&self, row: Bytes, mut edits: Vec<Edit>) -> Result<()> {
        while !edits.is_empty() {
            let mut bytes = row.len();
            let fills = |edit: &Edit| {
                bytes += memory_of(edit);
                bytes >= WRITE_BYTES
            };
            let rest = edits.iter().position(fills).map(|last| edits.split_off(last + 1)).unwrap_or_default();
            let mutation = internal::mutation(row.clone(), std::mem::replace(&mut edits, rest));
            self.unless_failed(self.writer.write(mutation)).await?.map_err(first_failure)?;
        }
        Ok(())
    }

    /// Waits for `work`, such as the next input, but only until a write fails.
    pub async fn unless_failed<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let Some(done) = self.stop.token().run_until_cancelled(work).await else {
            internal::take_failures(&self.writer).map_err(first_failure)?;
            bail!("an earlier write has failed");
        };
        Ok(done)
    }

    /// Returns once every write is acknowledged.
    pub async fn finish(self) -> Result<()> {
        self.unless_failed(self.writer.flush()).await?.map_err(first_failure)
    }
}

fn memory_of(edit: &Edit) -> usize {
    edit.family.len() + edit.qualifier.len() + edit.value.len() + EDIT_OVERHEAD_BYTES
}

fn first_failure(failed: FailedWrites) -> Error {
    let (mutation, error) = &failed.as_slice()[0];
    Error::new(error.clone()).context(format!("cannot write row '{}'", text::excerpt(mutation.row())))
}

/// The edit that writes `cell` as it is.
pub fn put(Cell { family, qualifier, timestamp, value, ttl_ms }: Cell) -> Edit {
    Edit { family, qualifier, value, timestamp: Some(timestamp), ttl_ms, ..Default::default() }
}
