//! Reads a row that a batch holds.

use super::column::Column;
use super::row::Row;
use crate::cursor::{Cells, WideCells};
use crate::value::Version;
use bytes::Bytes;
use rangebase_proto::{Result, key_after};

impl Row {
    pub fn cells(&self) -> HeldCells<'_> {
        HeldCells { row: self, stored: self.stored_cells(&self.family), current: Default::default(), version: 0 }
    }
}

/// The cells of a row in a batch: the stored ones, under the batch's edits.
pub struct HeldCells<'a> {
    row: &'a Row,
    stored: Option<WideCells<'a>>,
    current: (Bytes, Column),
    version: usize,
}

impl Cells for HeldCells<'_> {
    const UNBOUNDED: bool = false;

    fn seek(&mut self, qualifier: &[u8]) -> Result<bool> {
        let found = self.row.column_from(&mut self.stored, qualifier)?;
        let more = found.is_some();
        (self.current, self.version) = (found.unwrap_or_default(), 0);
        Ok(more)
    }

    fn next_column(&mut self) -> Result<bool> {
        self.seek(&key_after(&self.current.0))
    }

    fn next_version(&mut self, _wanted: i64) -> Result<()> {
        self.version += 1;
        Ok(())
    }

    fn qualifier(&self) -> &[u8] {
        &self.current.0
    }

    fn stamp(&self) -> u64 {
        self.current.1.stamp
    }

    fn version(&self) -> Option<Version<'_>> {
        self.current.1.versions.get(self.version).map(|held| held.version())
    }
}
