//! Feeds rows of any size to the client's [`Writer`], which keeps each row's writes in order. So the last line of a
//! file wins.

use anyhow::{Error, Result};
use bytes::Bytes;
use rangebase_client::internal::{self, RawTable};
use rangebase_client::{FailedWrites, Writer};
use rangebase_proto::{Cell, Edit, text};

/// A larger row is written in several steps. With its edits' overhead, this keeps far below a mutation's limits.
const WRITE_BYTES: usize = 4 << 20;
const EDIT_OVERHEAD_BYTES: usize = 128;

pub struct Loader(Writer);

impl Loader {
    pub fn new(table: RawTable) -> Self {
        Self(internal::typed(table).writer())
    }

    /// Returns once there is room for more. An error may be that of an earlier row.
    pub async fn add(&self, row: Bytes, mut edits: Vec<Edit>) -> Result<()> {
        while !edits.is_empty() {
            let mut bytes = row.len();
            let fills = |edit: &Edit| {
                bytes += edit.family.len() + edit.qualifier.len() + edit.value.len() + EDIT_OVERHEAD_BYTES;
                bytes >= WRITE_BYTES
            };
            let rest = edits.iter().position(fills).map(|last| edits.split_off(last + 1)).unwrap_or_default();
            let mutation = internal::mutation(row.clone(), std::mem::replace(&mut edits, rest));
            self.0.write(mutation).await.map_err(first_failure)?;
        }
        Ok(())
    }

    /// Returns once every write is acknowledged.
    pub async fn finish(self) -> Result<()> {
        self.0.flush().await.map_err(first_failure)
    }
}

fn first_failure(failed: FailedWrites) -> Error {
    let (mutation, error) = &failed.as_slice()[0];
    Error::new(error.clone()).context(format!("cannot write row '{}'", text::excerpt(mutation.row())))
}

/// The edit that writes `cell` as it is.
pub fn put(Cell { family, qualifier, timestamp, value, ttl_ms }: Cell) -> Edit {
    Edit { family, qualifier, value, timestamp: Some(timestamp), ttl_ms, ..Default::default() }
}
