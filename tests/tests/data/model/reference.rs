//! The data model's rules on a map in memory, as plainly as they can be put.
//!
//! No timestamp of the test lies near its expiry, so one moment, the start of the test, stands for the clock.

use std::collections::BTreeMap;
use std::ops::{Bound, Range, RangeBounds};

pub type Key = Vec<u8>;
pub type KeyBounds = (Bound<Key>, Bound<Key>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cell {
    pub family: String,
    pub qualifier: Key,
    pub timestamp: i64,
    pub value: Vec<u8>,
}

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub max_versions: usize,
    pub min_versions: usize,
    pub ttl_ms: Option<i64>,
}

pub type Column = (&'static str, Key);

#[derive(Clone, Debug)]
pub enum Edit {
    Put(Column, Option<i64>, Vec<u8>),
    Increment(Column, i64),
    Append(Column, Vec<u8>),
    DeleteNewest(Column),
    Delete(Scope, When),
}

#[derive(Clone, Debug)]
pub enum Scope {
    Row,
    Family(&'static str),
    Column(Column),
}

#[derive(Clone, Copy, Debug)]
pub enum When {
    Always,
    UpTo(i64),
    At(i64),
}

#[derive(Clone, Debug)]
pub enum Check {
    Absent(Column),
    Present(Column),
    Below(Column, Vec<u8>),
}

#[derive(Clone, Debug)]
pub enum Sieve {
    ValueBelow(Vec<u8>),
    ColumnPrefix(Key),
    ValueBelowOrColumnPrefix(Vec<u8>, Key),
    RowPrefix(Key),
    SkipUnlessValuesBelow(Vec<u8>),
    RowsWithColumnBelow(Column, Vec<u8>),
    FirstKeyOnly,
    KeyOnly,
}

#[derive(Clone, Debug)]
pub struct Read {
    /// A family, or one column of it. Empty selects everything.
    pub columns: Vec<(&'static str, Option<Key>)>,
    pub times: Range<i64>,
    pub versions: usize,
    pub sieve: Option<Sieve>,
}

/// An increment met a cell that is not 8 bytes long.
pub struct NotACounter;

pub struct Reference {
    pub started_ms: i64,
    pub families: BTreeMap<&'static str, Rules>,
    /// Each row's live cells, in the order of a read.
    pub rows: BTreeMap<Key, Vec<Cell>>,
}

impl Cell {
    fn is_in(&self, (family, qualifier): &Column) -> bool {
        self.family == *family && self.qualifier == *qualifier
    }
}

fn newest<'a>(cells: &'a [Cell], column: &Column) -> Option<&'a Cell> {
    cells.iter().find(|cell| cell.is_in(column))
}

/// Keeps the cells for which `keep` holds, given how many newer versions come before them.
fn keep_by_rank(cells: &mut Vec<Cell>, keep: impl Fn(&Cell, usize) -> bool) {
    let columns = cells.chunk_by(|left, right| (&left.family, &left.qualifier) == (&right.family, &right.qualifier));
    let ranked = columns.flat_map(|versions| versions.iter().enumerate());
    *cells = ranked.filter(|(rank, cell)| keep(cell, *rank)).map(|(_, cell)| cell.clone()).collect();
}

impl Reference {
    pub fn holds(&self, row: &Key, check: &Check) -> bool {
        let cells = self.rows.get(row).map_or(&[][..], Vec::as_slice);
        match check {
            Check::Absent(column) => newest(cells, column).is_none(),
            Check::Present(column) => newest(cells, column).is_some(),
            Check::Below(column, given) => newest(cells, column).is_some_and(|cell| cell.value < *given),
        }
    }

    /// Returns the new cell of each increment and append.
    pub fn mutate(
        &mut self,
        row: &Key,
        edits: &[Edit],
        ttl_ms: Option<i64>,
        now: i64,
    ) -> Result<Vec<Cell>, NotACounter> {
        let mut cells = self.rows.get(row).cloned().unwrap_or_default();
        let mut results = Vec::new();
        for edit in edits {
            let old = |column| newest(&cells, column).map(|cell| cell.value.clone());
            match edit {
                Edit::Put(column, Some(timestamp), _) if self.is_expired(*timestamp, ttl_ms) => {
                    cells.retain(|cell| !(cell.is_in(column) && cell.timestamp == *timestamp));
                }
                Edit::Put(column, timestamp, value) => {
                    put(&mut cells, column, timestamp.unwrap_or(now), value.clone());
                }
                Edit::Increment(column, amount) => {
                    let old = old(column).map_or(Ok([0; 8]), <[u8; 8]>::try_from).map_err(|_| NotACounter)?;
                    let sum = i64::from_be_bytes(old).wrapping_add(*amount);
                    results.push(put(&mut cells, column, now, sum.to_be_bytes().into()));
                }
                Edit::Append(column, suffix) => {
                    let whole = [old(column).unwrap_or_default(), suffix.clone()].concat();
                    results.push(put(&mut cells, column, now, whole));
                }
                Edit::DeleteNewest(column) => keep_by_rank(&mut cells, |cell, rank| rank > 0 || !cell.is_in(column)),
                Edit::Delete(scope, when) => cells.retain(|cell| !(scope.covers(cell) && when.covers(cell))),
            }
            self.trim(&mut cells);
        }
        self.rows.insert(row.clone(), cells);
        Ok(results)
    }

    pub fn set_max_versions(&mut self, family: &'static str, versions: usize) {
        self.families.entry(family).and_modify(|rules| rules.max_versions = versions);
        let mut rows = std::mem::take(&mut self.rows);
        rows.values_mut().for_each(|cells| self.trim(cells));
        self.rows = rows;
    }

    /// What is surplus or expired goes at once, and so never returns.
    fn trim(&self, cells: &mut Vec<Cell>) {
        keep_by_rank(cells, |cell, rank| {
            let rules = self.families[&cell.family[..]];
            rank < rules.max_versions && (rank < rules.min_versions || !self.is_expired(cell.timestamp, rules.ttl_ms))
        });
    }

    fn is_expired(&self, timestamp: i64, ttl_ms: Option<i64>) -> bool {
        ttl_ms.is_some_and(|ttl_ms| timestamp + ttl_ms < self.started_ms)
    }

    pub fn get(&self, row: &Key, read: &Read) -> Vec<Cell> {
        let selects = |cell: &Cell, (family, qualifier): &(&str, Option<Key>)| {
            cell.family == *family && qualifier.as_ref().is_none_or(|qualifier| cell.qualifier == *qualifier)
        };
        let mut cells = self.rows.get(row).cloned().unwrap_or_default();
        cells.retain(|cell| read.times.contains(&cell.timestamp));
        cells.retain(|cell| read.columns.is_empty() || read.columns.iter().any(|column| selects(cell, column)));
        read.sieve.iter().for_each(|sieve| sieve.apply(row, &mut cells));
        keep_by_rank(&mut cells, |_, rank| rank < read.versions);
        cells
    }

    /// In key order.
    pub fn scan(&self, ranges: &[KeyBounds], read: &Read) -> Vec<(Key, Vec<Cell>)> {
        let keys = self.rows.keys().filter(|&key| ranges.iter().any(|range| range.contains(key)));
        keys.map(|key| (key.clone(), self.get(key, read))).filter(|(_, cells)| !cells.is_empty()).collect()
    }
}

fn put(cells: &mut Vec<Cell>, column: &Column, timestamp: i64, value: Vec<u8>) -> Cell {
    let cell = Cell { family: column.0.into(), qualifier: column.1.clone(), timestamp, value };
    cells.retain(|other| !(other.is_in(column) && other.timestamp == timestamp));
    cells.push(cell.clone());
    cells.sort_by_key(|cell| (cell.family.clone(), cell.qualifier.clone(), -cell.timestamp));
    cell
}

impl Scope {
    fn covers(&self, cell: &Cell) -> bool {
        match self {
            Self::Row => true,
            Self::Family(family) => cell.family == *family,
            Self::Column(column) => cell.is_in(column),
        }
    }
}

impl When {
    fn covers(self, cell: &Cell) -> bool {
        match self {
            Self::Always => true,
            Self::UpTo(timestamp) => cell.timestamp <= timestamp,
            Self::At(timestamp) => cell.timestamp == timestamp,
        }
    }
}

impl Sieve {
    fn apply(&self, row: &Key, cells: &mut Vec<Cell>) {
        let keeps_row = match self {
            Self::RowPrefix(prefix) => row.starts_with(prefix),
            Self::SkipUnlessValuesBelow(given) => cells.iter().all(|cell| cell.value < *given),
            Self::RowsWithColumnBelow(column, given) => newest(cells, column).is_some_and(|cell| cell.value < *given),
            _ => true,
        };
        match self {
            _ if !keeps_row => cells.clear(),
            Self::ValueBelow(given) => cells.retain(|cell| cell.value < *given),
            Self::ColumnPrefix(prefix) => cells.retain(|cell| cell.qualifier.starts_with(prefix)),
            Self::ValueBelowOrColumnPrefix(given, prefix) => {
                cells.retain(|cell| cell.value < *given || cell.qualifier.starts_with(prefix));
            }
            Self::FirstKeyOnly => cells.truncate(1),
            Self::KeyOnly => cells.iter_mut().for_each(|cell| cell.value.clear()),
            _ => {}
        }
    }
}
