//! The sizes of rows, from their heads alone. A wide row's cells are not read, however many there are.

use crate::cursor::RowCursor;
use crate::engine::{ReadMode, ReadView};
use crate::row_cache::HeadRead;
use crate::value::{Head, take_cell, weight};
use crate::{ReadEffort, StoreSnapshot, Table, error, key};
use rangebase_proto::KeyRange;
use rangebase_system::fault::Result;

/// What a row holds in all its families, with older versions and the expired cells that are not yet swept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowSize {
    /// Qualifiers, timestamps and values, uncompressed.
    pub bytes: u64,
    pub cells: u64,
}

impl RowSize {
    fn add(&mut self, head: Head<'_>) -> Result<()> {
        match head {
            Head::Wide(totals) => (self.bytes, self.cells) = (self.bytes + totals.bytes, self.cells + totals.cells),
            Head::Packed { mut cells, .. } => {
                let mut timestamp = 0;
                while let Some((qualifier, version)) = take_cell(&mut cells, timestamp)? {
                    (self.bytes, self.cells) = (self.bytes + weight(qualifier, version.value), self.cells + 1);
                    timestamp = version.timestamp;
                }
            }
        }
        Ok(())
    }
}

impl Table {
    /// The present size of the row with this placement key. A quick look leaves out the families that need the disk.
    pub fn row_size(&self, row: &[u8], effort: ReadEffort) -> Result<RowSize> {
        let mode = if effort == ReadEffort::Quick { ReadMode::Quick } else { ReadMode::Background };
        let (key, mut size) = (key::head(row), RowSize::default());
        for family in self.families() {
            let mut read = [HeadRead::of(&family.cells)];
            match self.store().0.row_cache.read(&key, &mut read, mode, false) {
                Err(fault) if error::gave_up(&fault) => continue,
                outcome => outcome?,
            };
            if let Some(value) = read[0].head.as_ref().and_then(|head| head.value()) {
                size.add(Head::decode(value)?)?;
            }
        }
        Ok(size)
    }

    /// Shows `visit` the placement key and the size of each row, until it returns false. A run of tombstones is shown
    /// as empty rows, so that the caller can stop in it.
    pub fn walk_sizes(
        &self,
        snapshot: &StoreSnapshot,
        range: &KeyRange,
        mut visit: impl FnMut(&[u8], RowSize) -> bool,
    ) -> Result<()> {
        let families = self.families().iter().map(|family| &*family.cells);
        let mut rows = RowCursor::new(ReadView::of(snapshot, ReadMode::Background), families, range, false)?;
        while let Some(row) = rows.row() {
            let mut size = RowSize::default();
            for index in 0..self.families().len() {
                rows.head(index)?.map_or(Ok(()), |head| size.add(head))?;
            }
            if !visit(row, size) {
                break;
            }
            rows.advance()?;
        }
        Ok(())
    }
}
