//! Walks a row that a batch holds: the stored columns, under the batch's edits.

use super::BatchRow;
use crate::cursor::{Cells, WideCells};
use crate::engine::ReadView;
use crate::value::Version;
use crate::write::column::{BatchColumn, OwnedVersion};
use crate::write::versions::VersionCursor;
use bytes::Bytes;
use rangebase_proto::key_after;
use rangebase_system::fault::Result;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Bound;

/// A cursor over a row's columns. It borrows none of them, so the columns that it has passed may be edited.
pub struct ColumnCursor<'a> {
    /// `None` past the last stored column, or if the batch holds them all.
    stored: Option<WideCells<'a>>,
    has_started: bool,
}

impl<'a> ColumnCursor<'a> {
    pub fn new(stored: Option<WideCells<'a>>) -> Self {
        Self { stored, has_started: false }
    }

    /// The first column at or after `from`, which never goes back. It is borrowed if it is one of those `held`, and
    /// may have no versions.
    pub fn seek<'h>(
        &mut self,
        held: &'h BTreeMap<Bytes, BatchColumn>,
        from: &[u8],
    ) -> Result<Option<(Bytes, Cow<'h, BatchColumn>)>> {
        if let Some(cells) = &mut self.stored {
            let more = match std::mem::replace(&mut self.has_started, true) {
                true if cells.qualifier() >= from => true,
                true if from.strip_suffix(&[0]) == Some(cells.qualifier()) => cells.next_column()?,
                _ => cells.seek(from)?,
            };
            if !more {
                self.stored = None;
            }
        }
        let held = held.range::<[u8], _>((Bound::Included(from), Bound::Unbounded)).next();
        Ok(match &self.stored {
            Some(cells) if held.is_none_or(|(qualifier, _)| cells.qualifier() < &qualifier[..]) => {
                Some((Bytes::copy_from_slice(cells.qualifier()), Cow::Owned(BatchColumn::stored(cells))))
            }
            _ => held.map(|(qualifier, column)| (qualifier.clone(), Cow::Borrowed(column))),
        })
    }
}

/// The cells of a row in a batch. It holds two versions at a time, however many a column has.
pub struct BatchCells<'a> {
    row: &'a BatchRow,
    columns: ColumnCursor<'a>,
    qualifier: Bytes,
    column: Cow<'a, BatchColumn>,
    versions: VersionCursor<'a>,
    version: Option<OwnedVersion>,
}

impl BatchRow {
    pub fn cells(&mut self) -> BatchCells<'_> {
        self.unpack();
        let stored = self.partial.then(|| WideCells::new(ReadView::LATEST, &self.family.cells, self.head.clone()));
        BatchCells {
            row: self,
            columns: ColumnCursor::new(stored),
            qualifier: Bytes::new(),
            column: Cow::default(),
            versions: self.versions(),
            version: None,
        }
    }

    fn versions(&self) -> VersionCursor<'_> {
        VersionCursor::new(ReadView::LATEST, &self.family.cells, &self.head)
    }
}

impl Cells for BatchCells<'_> {
    const UNBOUNDED: bool = false;

    fn seek(&mut self, qualifier: &[u8]) -> Result<bool> {
        let found = self.columns.seek(&self.row.columns, qualifier)?;
        let more = found.is_some();
        (self.qualifier, self.column) = found.unwrap_or_default();
        self.versions = self.row.versions();
        self.next_version(i64::MAX).map(|()| more)
    }

    fn next_column(&mut self) -> Result<bool> {
        self.seek(&key_after(&self.qualifier))
    }

    fn next_version(&mut self, _wanted: i64) -> Result<()> {
        let next = self.versions.next(&self.column, &self.qualifier)?;
        self.version = next.map(|next| self.versions.read(&self.column, &self.qualifier, next)).transpose()?;
        Ok(())
    }

    fn qualifier(&self) -> &[u8] {
        &self.qualifier
    }

    fn stamp(&self) -> u64 {
        self.column.stamp
    }

    fn version(&self) -> Option<Version<'_>> {
        self.version.as_ref().map(OwnedVersion::version)
    }
}
