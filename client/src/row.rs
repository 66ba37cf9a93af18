//! What reads return.

use crate::IntoBytes;
use crate::time::millis;
use bytes::Bytes;
use rangebase_proto as wire;
use std::cmp::Reverse;
use std::time::Duration;

/// The cells of one row that a read selected, ordered by family, then qualifier, then newest first.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub(crate) key: Bytes,
    pub(crate) cells: Vec<Cell>,
    pub(crate) stale: bool,
    pub(crate) partial: bool,
    pub(crate) retraction: bool,
}

impl Row {
    /// A row such as a read could return, for a fake in a test. The cells are put in order.
    pub fn new(key: impl IntoBytes, cells: impl IntoIterator<Item = Cell>) -> Self {
        let mut cells: Vec<_> = cells.into_iter().map(|cell| cell.0).collect();
        cells.sort_by_key(|cell| (cell.family.clone(), cell.qualifier.clone(), Reverse(cell.timestamp)));
        Self::from_wire(key.into_bytes(), cells, false)
    }

    pub(crate) fn from_wire(key: Bytes, cells: Vec<wire::Cell>, stale: bool) -> Self {
        Self { key, cells: cells.into_iter().map(Cell).collect(), stale, partial: false, retraction: false }
    }

    /// The row key.
    pub fn key(&self) -> &[u8] {
        &self.key
    }

    /// Whether there is no cell. That is how a get reports a missing row.
    pub fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    /// Every cell.
    pub fn cells(&self) -> &[Cell] {
        &self.cells
    }

    /// Every cell, owned.
    pub fn into_cells(self) -> Vec<Cell> {
        self.cells
    }

    /// The versions of one column, newest first.
    pub fn versions(&self, family: impl AsRef<[u8]>, qualifier: impl AsRef<[u8]>) -> &[Cell] {
        let column = (family.as_ref(), qualifier.as_ref());
        let onwards = &self.cells[self.cells.partition_point(|cell| (cell.family(), cell.qualifier()) < column)..];
        &onwards[..onwards.partition_point(|cell| (cell.family(), cell.qualifier()) == column)]
    }

    /// The newest version of one column.
    pub fn cell(&self, family: impl AsRef<[u8]>, qualifier: impl AsRef<[u8]>) -> Option<&Cell> {
        self.versions(family, qualifier).first()
    }

    /// The newest value of one column.
    pub fn value(&self, family: impl AsRef<[u8]>, qualifier: impl AsRef<[u8]>) -> Option<&[u8]> {
        self.cell(family, qualifier).map(Cell::value)
    }

    /// Whether a replica that may be behind gave the answer. Only a read that allows staleness gets one.
    pub fn is_stale(&self) -> bool {
        self.stale
    }

    /// In a scan with [`partial_rows`](crate::Scan::partial_rows): another piece of this row follows.
    pub fn is_partial(&self) -> bool {
        self.partial
    }

    /// In a scan with [`partial_rows`](crate::Scan::partial_rows): drop the pieces of this row that came so far.
    ///
    /// Either a filter has rejected the row, or its snapshot was lost and it comes again from its start, if it still
    /// exists. A retraction holds no cells.
    pub fn is_retraction(&self) -> bool {
        self.retraction
    }
}

/// One version of one column.
#[derive(Clone, Debug, PartialEq)]
pub struct Cell(pub(crate) wire::Cell);

impl Cell {
    /// A cell such as a read could return, for a fake in a test.
    pub fn new(family: impl IntoBytes, qualifier: impl IntoBytes, timestamp: i64, value: impl IntoBytes) -> Self {
        let (family, qualifier, value) = (family.into_bytes(), qualifier.into_bytes(), value.into_bytes());
        Self(wire::Cell { family, qualifier, timestamp, value, ttl_ms: None })
    }

    /// The same cell with a time to live of its own.
    #[must_use]
    pub fn with_ttl(self, ttl: Duration) -> Self {
        Self(wire::Cell { ttl_ms: Some(millis(ttl)), ..self.0 })
    }

    /// The family's name.
    pub fn family(&self) -> &[u8] {
        &self.0.family
    }

    /// The column's name within its family.
    pub fn qualifier(&self) -> &[u8] {
        &self.0.qualifier
    }

    /// Milliseconds since 1970, unless the writer chose another meaning.
    pub fn timestamp(&self) -> i64 {
        self.0.timestamp
    }

    /// The value.
    pub fn value(&self) -> &[u8] {
        &self.0.value
    }

    /// The value, without a copy. It keeps the buffer that it arrived in alive, so copy what is kept for long.
    pub fn into_value(self) -> Bytes {
        self.0.value
    }

    /// The value as a counter, if it is 8 bytes long.
    pub fn counter(&self) -> Option<i64> {
        self.value().try_into().ok().map(i64::from_be_bytes)
    }

    /// The cell's own time to live, counted from its timestamp.
    pub fn ttl(&self) -> Option<Duration> {
        self.0.ttl_ms.map(Duration::from_millis)
    }
}
