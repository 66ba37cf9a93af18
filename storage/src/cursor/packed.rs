//! The cells of a packed row.

use super::{Arena, Cells};
use crate::value::{Version, take_cell};
use bytes::Bytes;
use rangebase_system::fault::Result;

pub struct PackedCells<'a> {
    stamp: u64,
    all: &'a [u8],
    rest: &'a [u8],
    qualifier: &'a [u8],
    cell: Option<(&'a [u8], Version<'a>)>,
    /// Whether `cell` is already the next column's.
    column_ended: bool,
    copy: Option<Bytes>,
    examined: u64,
}

impl<'a> PackedCells<'a> {
    #[inline]
    pub fn new(stamp: u64, all: &'a [u8]) -> Result<Self> {
        let mut rest = all;
        let cell = take_cell(&mut rest, 0)?;
        Ok(Self {
            stamp,
            all,
            rest,
            qualifier: &[],
            cell,
            column_ended: true,
            copy: None,
            examined: cell.is_some().into(),
        })
    }

    #[inline]
    fn step(&mut self) -> Result<()> {
        self.cell = take_cell(&mut self.rest, self.cell.map_or(0, |(_, version)| version.timestamp))?;
        self.examined += u64::from(self.cell.is_some());
        Ok(())
    }

    #[inline]
    fn enter_column(&mut self) -> bool {
        self.column_ended = self.cell.is_none();
        self.qualifier = self.cell.map_or(&[], |(qualifier, _)| qualifier);
        !self.column_ended
    }
}

impl Cells for PackedCells<'_> {
    const UNBOUNDED: bool = false;

    #[inline]
    fn seek(&mut self, qualifier: &[u8]) -> Result<bool> {
        while self.cell.is_some_and(|(found, _)| found < qualifier) {
            self.step()?;
        }
        Ok(self.enter_column())
    }

    #[inline]
    fn next_column(&mut self) -> Result<bool> {
        while !self.column_ended {
            self.next_version(i64::MAX)?;
        }
        Ok(self.enter_column())
    }

    #[inline]
    fn next_version(&mut self, _wanted: i64) -> Result<()> {
        self.step()?;
        self.column_ended = self.cell.is_none_or(|(qualifier, _)| qualifier != self.qualifier);
        Ok(())
    }

    #[inline]
    fn qualifier(&self) -> &[u8] {
        self.qualifier
    }

    #[inline]
    fn stamp(&self) -> u64 {
        self.stamp
    }

    #[inline]
    fn version(&self) -> Option<Version<'_>> {
        self.cell.filter(|_| !self.column_ended).map(|(_, version)| version)
    }

    fn examined(&self) -> u64 {
        self.examined
    }

    /// Copies the row once, and hands out slices of the copy.
    #[inline]
    fn share(&mut self, arena: &mut Arena) -> (Bytes, Bytes) {
        let Some((qualifier, version)) = self.cell else { return Default::default() };
        let copy = self.copy.get_or_insert_with(|| arena.copy(self.all));
        let slice = |part: &[u8]| {
            let start = part.as_ptr().addr() - self.all.as_ptr().addr();
            copy.slice(start..start + part.len())
        };
        (slice(qualifier), slice(version.value))
    }
}
