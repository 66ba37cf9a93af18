//! The rows of a range, across families, in either direction.

use super::{WideCells, gap};
use crate::engine::{ColumnFamily, RawIterator, ReadView};
use crate::key;
use crate::value::Head;
use rangebase_proto::KeyRange;
use rangebase_system::fault::Result;
use rocksdb::DBPinnableSlice;

/// Merges one iterator per family. A row without a head in any family is a pause in a long run of tombstones.
pub struct RowCursor<'a> {
    bounds: Bounds<'a>,
    cursors: Vec<FamilyCursor<'a>>,
    /// The index of the cursor whose row comes first.
    first: Option<usize>,
}

struct Bounds<'a> {
    view: ReadView<'a>,
    reverse: bool,
    low: Vec<u8>,
    high: Vec<u8>,
}

/// The iterator of one family, and the row that it is on.
struct FamilyCursor<'a> {
    family: &'a ColumnFamily,
    iterator: RawIterator<'a>,
    row: Vec<u8>,
    source: HeadSource<'a>,
}

enum HeadSource<'a> {
    /// The iterator stands on the row's head.
    Head,
    /// The iterator is elsewhere, so the head was read by a point lookup.
    Lookup(Option<DBPinnableSlice<'a>>),
    End,
}

impl<'a> RowCursor<'a> {
    /// With several families, or to read wide rows, `view` needs a store snapshot.
    pub fn new(
        view: ReadView<'a>,
        families: impl Iterator<Item = &'a ColumnFamily>,
        range: &KeyRange,
        reverse: bool,
    ) -> Result<Self> {
        let (low, high) = key::bounds(range);
        let bounds = Bounds { view, reverse, low, high };
        let cursors = families.map(|family| {
            let iterator = view.iterator(family, &bounds.low, &bounds.high, view.mode.skip_limit());
            let mut cursor = FamilyCursor { family, iterator, row: Vec::new(), source: HeadSource::End };
            cursor.seek(&bounds, if reverse { &bounds.high } else { &bounds.low })?;
            Ok(cursor)
        });
        let mut rows = Self { cursors: cursors.collect::<Result<_>>()?, bounds, first: None };
        rows.choose();
        Ok(rows)
    }

    /// The placement key of the present row.
    pub fn row(&self) -> Option<&[u8]> {
        self.first.map(|cursor| &self.cursors[cursor].row[..])
    }

    /// The present row's head in the family at this index.
    #[inline]
    pub fn head(&self, family: usize) -> Result<Option<Head<'_>>> {
        let cursor = &self.cursors[family];
        let here = self.first == Some(family) || self.row() == Some(&cursor.row);
        cursor.head().filter(|_| here).map(Head::decode).transpose()
    }

    pub fn wide_cells(&self, family: usize) -> WideCells<'a> {
        let cursor = &self.cursors[family];
        WideCells::new(self.bounds.view, cursor.family, key::head(&cursor.row))
    }

    pub fn advance(&mut self) -> Result<()> {
        let Some(first) = self.first else { return Ok(()) };
        // No cursor before the first is on the same row.
        let (front, others) = self.cursors[first..].split_at_mut(1);
        for cursor in others.iter_mut().filter(|cursor| cursor.has_row() && cursor.row == front[0].row) {
            cursor.advance(&self.bounds)?;
        }
        front[0].advance(&self.bounds)?;
        self.choose();
        Ok(())
    }

    /// Goes on to the rows at or above `position`, or in reverse to those below it.
    pub fn skip_to(&mut self, position: &[u8]) -> Result<()> {
        let bound = key::bound(position);
        for cursor in &mut self.cursors {
            if cursor.has_row() && (&cursor.row[..] < position) != self.bounds.reverse {
                cursor.seek(&self.bounds, &bound)?;
            }
        }
        self.choose();
        Ok(())
    }

    fn choose(&mut self) {
        let open = self.cursors.iter().enumerate().filter(|(_, cursor)| cursor.has_row());
        let first = open.min_by(|(_, left), (_, right)| match self.bounds.reverse {
            false => left.row.cmp(&right.row),
            true => right.row.cmp(&left.row),
        });
        self.first = first.map(|(index, _)| index);
    }
}

impl<'a> FamilyCursor<'a> {
    fn has_row(&self) -> bool {
        !matches!(self.source, HeadSource::End)
    }

    #[inline]
    fn head(&self) -> Option<&[u8]> {
        match &self.source {
            HeadSource::Head => self.iterator.value(),
            HeadSource::Lookup(found) => found.as_deref(),
            HeadSource::End => None,
        }
    }

    /// `bound` lies between two rows.
    fn seek(&mut self, bounds: &Bounds<'a>, bound: &[u8]) -> Result<()> {
        if bounds.reverse {
            self.iterator.seek_for_prev(bound)
        } else {
            self.iterator.seek(bound)
        }
        self.arrive(bounds, |_| bound.to_vec())
    }

    fn advance(&mut self, bounds: &Bounds<'a>) -> Result<()> {
        let beyond = |row: &[u8]| key::bound(&if bounds.reverse { row.to_vec() } else { [row, &[0]].concat() });
        let on_packed_head = matches!(self.source, HeadSource::Head)
            && matches!(self.head().map(Head::decode), Some(Ok(Head::Packed { .. })));
        if !on_packed_head {
            return self.seek(bounds, &beyond(&self.row));
        }
        if bounds.reverse {
            self.iterator.prev()
        } else {
            self.iterator.next()
        }
        self.arrive(bounds, beyond)
    }

    /// Takes the row that the iterator has come to. `origin` tells, given the previous row, where it set out.
    fn arrive(&mut self, bounds: &Bounds<'a>, origin: impl FnOnce(&[u8]) -> Vec<u8>) -> Result<()> {
        self.source = HeadSource::End;
        if let Some(found) = self.iterator.key() {
            if key::row_of(found, &mut self.row) {
                self.source = HeadSource::Head;
                return Ok(());
            }
        } else {
            let end = if bounds.reverse { &bounds.low } else { &bounds.high };
            if !gap::is_ahead(bounds.view, &self.iterator)? {
                return Ok(());
            }
            let Some(stop) = gap::cross(bounds.view, self.family, origin(&self.row), end, bounds.reverse)? else {
                return Ok(());
            };
            key::row_of(&stop, &mut self.row);
        }
        self.source = HeadSource::Lookup(bounds.view.get(self.family, &key::head(&self.row))?);
        Ok(())
    }
}
