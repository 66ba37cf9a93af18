//! The rows of a range, across families, in either direction.

use super::{WideCells, gap};
use crate::engine::{ColumnFamily, RawIterator, View};
use crate::key;
use crate::value::Head;
use rangebase_proto::{KeyRange, Result};
use rocksdb::DBPinnableSlice;

/// Stands on one row after another. A row may have no head in any family: it is then a stop in a run of tombstones.
pub struct Rows<'a> {
    walk: Walk<'a>,
    lanes: Vec<Lane<'a>>,
    /// The lane whose row comes first.
    first: Option<usize>,
}

struct Walk<'a> {
    view: View<'a>,
    reverse: bool,
    low: Vec<u8>,
    high: Vec<u8>,
}

/// The walk in one family.
struct Lane<'a> {
    family: &'a ColumnFamily,
    iterator: RawIterator<'a>,
    row: Vec<u8>,
    place: Place<'a>,
}

enum Place<'a> {
    /// The iterator stands on the row's head.
    Head,
    Lookup(Option<DBPinnableSlice<'a>>),
    End,
}

impl<'a> Rows<'a> {
    /// With several families, or to read wide rows, `view` needs a snapshot.
    pub fn new(
        view: View<'a>,
        families: impl Iterator<Item = &'a ColumnFamily>,
        range: &KeyRange,
        reverse: bool,
    ) -> Result<Self> {
        let (low, high) = key::bounds(range);
        let walk = Walk { view, reverse, low, high };
        let lanes = families.map(|family| {
            let iterator = view.iterator(family, &walk.low, &walk.high, view.effort.skip_limit());
            let mut lane = Lane { family, iterator, row: Vec::new(), place: Place::End };
            lane.seek(&walk, if reverse { &walk.high } else { &walk.low })?;
            Ok(lane)
        });
        let mut rows = Self { lanes: lanes.collect::<Result<_>>()?, walk, first: None };
        rows.choose();
        Ok(rows)
    }

    /// The placement key of the present row.
    pub fn row(&self) -> Option<&[u8]> {
        self.first.map(|lane| &self.lanes[lane].row[..])
    }

    /// The present row's head in the family at this index.
    #[inline]
    pub fn head(&self, family: usize) -> Result<Option<Head<'_>>> {
        let lane = &self.lanes[family];
        let here = self.first == Some(family) || self.row() == Some(&lane.row);
        lane.head().filter(|_| here).map(Head::decode).transpose()
    }

    pub fn wide_cells(&self, family: usize) -> WideCells<'a> {
        let lane = &self.lanes[family];
        WideCells::new(self.walk.view, lane.family, key::head(&lane.row))
    }

    pub fn advance(&mut self) -> Result<()> {
        let Some(first) = self.first else { return Ok(()) };
        // No lane before the first is on its row.
        let (leader, others) = self.lanes[first..].split_at_mut(1);
        for lane in others.iter_mut().filter(|lane| !matches!(lane.place, Place::End) && lane.row == leader[0].row) {
            lane.advance(&self.walk)?;
        }
        leader[0].advance(&self.walk)?;
        self.choose();
        Ok(())
    }

    /// Goes on to the rows at or above `position`, or in reverse to those below it.
    pub fn skip_to(&mut self, position: &[u8]) -> Result<()> {
        let bound = key::bound(position);
        for lane in &mut self.lanes {
            if !matches!(lane.place, Place::End) && (&lane.row[..] < position) != self.walk.reverse {
                lane.seek(&self.walk, &bound)?;
            }
        }
        self.choose();
        Ok(())
    }

    fn choose(&mut self) {
        let open = self.lanes.iter().enumerate().filter(|(_, lane)| !matches!(lane.place, Place::End));
        let first = open.min_by(|(_, left), (_, right)| match self.walk.reverse {
            false => left.row.cmp(&right.row),
            true => right.row.cmp(&left.row),
        });
        self.first = first.map(|(index, _)| index);
    }
}

impl<'a> Lane<'a> {
    #[inline]
    fn head(&self) -> Option<&[u8]> {
        match &self.place {
            Place::Head => self.iterator.value(),
            Place::Lookup(found) => found.as_deref(),
            Place::End => None,
        }
    }

    /// `bound` lies between two rows.
    fn seek(&mut self, walk: &Walk<'a>, bound: &[u8]) -> Result<()> {
        if walk.reverse {
            self.iterator.seek_for_prev(bound)
        } else {
            self.iterator.seek(bound)
        }
        self.arrive(walk, |_| bound.to_vec())
    }

    fn advance(&mut self, walk: &Walk<'a>) -> Result<()> {
        let beyond = |row: &[u8]| key::bound(&if walk.reverse { row.to_vec() } else { [row, &[0]].concat() });
        let on_packed_head =
            matches!(self.place, Place::Head) && matches!(self.head().map(Head::decode), Some(Ok(Head::Packed { .. })));
        if !on_packed_head {
            return self.seek(walk, &beyond(&self.row));
        }
        if walk.reverse {
            self.iterator.prev()
        } else {
            self.iterator.next()
        }
        self.arrive(walk, beyond)
    }

    /// Takes the row that the iterator has come to. `origin` tells, given the previous row, where it set out.
    fn arrive(&mut self, walk: &Walk<'a>, origin: impl FnOnce(&[u8]) -> Vec<u8>) -> Result<()> {
        self.place = Place::End;
        if let Some(found) = self.iterator.key() {
            if key::row_of(found, &mut self.row) {
                self.place = Place::Head;
                return Ok(());
            }
        } else {
            let end = if walk.reverse { &walk.low } else { &walk.high };
            if !gap::is_ahead(walk.view, &self.iterator)? {
                return Ok(());
            }
            let Some(stop) = gap::cross(walk.view, self.family, origin(&self.row), end, walk.reverse)? else {
                return Ok(());
            };
            key::row_of(&stop, &mut self.row);
        }
        self.place = Place::Lookup(walk.view.get(self.family, &key::head(&self.row))?);
        Ok(())
    }
}
