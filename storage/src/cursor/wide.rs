//! The cells of a wide row, each under its own key.

use super::{Cells, gap};
use crate::engine::{ColumnFamily, RawIterator, ReadView};
use crate::value::{ColumnHeader, Version, decode_version};
use crate::{error, key};
use rangebase_system::fault::Result;
use rocksdb::DBPinnableSlice;

pub struct WideCells<'a> {
    view: ReadView<'a>,
    family: &'a ColumnFamily,
    /// What all keys of the present column share. It starts with the row's head.
    column: Vec<u8>,
    head_length: usize,
    qualifier: Vec<u8>,
    header: ColumnHeader,
    /// At most so many versions follow in this column.
    older_left: u64,
    /// The iterator over the row. It is made when first needed: a named column takes only a point lookup.
    columns: Option<RawIterator<'a>>,
    source: ValueSource<'a>,
    /// The present version's timestamp and TTL, and the length of its value, which ends the source's bytes.
    version: Option<(i64, Option<u64>, usize)>,
    examined: u64,
}

/// What holds the present version's bytes.
enum ValueSource<'a> {
    Columns,
    Lookup(Option<DBPinnableSlice<'a>>),
    /// An iterator over this column alone, which crosses any number of deleted versions.
    Versions(RawIterator<'a>),
}

impl<'a> WideCells<'a> {
    pub fn new(view: ReadView<'a>, family: &'a ColumnFamily, head: Vec<u8>) -> Self {
        Self {
            view,
            family,
            head_length: head.len(),
            column: head,
            qualifier: Vec::new(),
            header: ColumnHeader::default(),
            older_left: 0,
            columns: None,
            source: ValueSource::Lookup(None),
            version: None,
            examined: 0,
        }
    }

    pub fn older_versions(&self) -> u64 {
        self.header.older
    }

    fn bytes(&self) -> Option<&[u8]> {
        match &self.source {
            ValueSource::Columns => self.columns.as_ref()?.value(),
            ValueSource::Lookup(found) => found.as_deref(),
            ValueSource::Versions(iterator) => iterator.value(),
        }
    }

    fn decode(&mut self, newest: bool) -> Result<()> {
        let mut header = if newest { ColumnHeader::default() } else { self.header };
        let mut version = None;
        if let Some(mut bytes) = self.bytes() {
            if newest {
                header = ColumnHeader::decode(&mut bytes)?;
            }
            let Version { timestamp, ttl_ms, value } = decode_version(bytes)?;
            version = Some((timestamp, ttl_ms, value.len()));
        }
        self.older_left = if newest { header.older } else { self.older_left - 1 };
        (self.header, self.version) = (header, version);
        self.examined += u64::from(version.is_some());
        Ok(())
    }

    fn name_column(&mut self, qualifier: &[u8]) {
        self.column.truncate(self.head_length);
        key::push_column(&mut self.column, qualifier);
        qualifier.clone_into(&mut self.qualifier);
    }

    fn seek_key(&mut self, target: &[u8]) -> &mut RawIterator<'a> {
        let head = &self.column[..self.head_length];
        let columns = self.columns.get_or_insert_with(|| {
            self.view.iterator(self.family, head, &key::past_row(head), self.view.mode.skip_limit())
        });
        columns.seek(target);
        columns
    }

    /// Takes the column that the iterator has come to from the present one.
    fn arrive(&mut self, from: u8) -> Result<bool> {
        let Some(columns) = &self.columns else { return Ok(false) };
        let Some(found) = columns.key() else {
            (self.version, self.source) = (None, ValueSource::Lookup(None));
            if !gap::is_ahead(self.view, columns)? {
                return Ok(false);
            }
            let end = key::past_row(&self.column[..self.head_length]);
            let stop = gap::cross(self.view, self.family, key::in_column(&self.column, from), &end, false)?;
            let Some(stop) = stop else { return Ok(false) };
            let mut qualifier = Vec::new();
            key::unescape(&stop[self.head_length..], &mut qualifier);
            if from == key::PAST_VERSIONS && qualifier == self.qualifier {
                qualifier.push(0);
            }
            return self.find(&qualifier).map(|_| true);
        };
        let spelled = self.head_length + key::unescape(&found[self.head_length..], &mut self.qualifier) + 2;
        if found.get(spelled..) != Some(&[key::NEWEST]) {
            return Err(error::corrupt("column, without its newest version"));
        }
        found[..spelled].clone_into(&mut self.column);
        self.source = ValueSource::Columns;
        self.decode(true).map(|()| true)
    }
}

impl Cells for WideCells<'_> {
    const UNBOUNDED: bool = true;

    fn seek(&mut self, qualifier: &[u8]) -> Result<bool> {
        self.name_column(qualifier);
        self.seek_key(&key::in_column(&self.column, key::NEWEST));
        self.arrive(key::NEWEST)
    }

    fn find(&mut self, qualifier: &[u8]) -> Result<bool> {
        self.name_column(qualifier);
        self.source = ValueSource::Lookup(self.view.get(self.family, &key::in_column(&self.column, key::NEWEST))?);
        self.decode(true)?;
        Ok(self.version.is_some())
    }

    fn next_column(&mut self) -> Result<bool> {
        match (&self.source, &mut self.columns) {
            (ValueSource::Columns, Some(columns)) if self.header.older == 0 => columns.next(),
            // A step would walk the tombstone of every version that was ever pushed out.
            _ => _ = self.seek_key(&key::in_column(&self.column, key::PAST_VERSIONS)),
        }
        self.arrive(key::PAST_VERSIONS)
    }

    fn next_version(&mut self, wanted: i64) -> Result<()> {
        let Some((timestamp, ..)) = self.version.take().filter(|_| self.older_left > 0) else { return Ok(()) };
        let next = wanted.min(timestamp - 1);
        if next < 0 {
            return Ok(());
        }
        let adjacent = next == timestamp - 1;
        let target = || key::older(&self.column, next);
        match (&mut self.source, &mut self.columns) {
            (ValueSource::Versions(iterator), _) | (ValueSource::Columns, Some(iterator)) if adjacent => {
                iterator.next()
            }
            (ValueSource::Versions(iterator), _) => iterator.seek(target()),
            _ => {
                self.seek_key(&key::older(&self.column, next));
                self.source = ValueSource::Columns;
            }
        }
        if let (ValueSource::Columns, Some(columns)) = (&self.source, &self.columns) {
            if columns.key().is_some_and(|found| found.starts_with(&self.column)) {
                return self.decode(false);
            }
            if columns.valid() || !gap::is_ahead(self.view, columns)? {
                return Ok(());
            }
            let (low, high) = (key::older(&self.column, next), key::in_column(&self.column, key::PAST_VERSIONS));
            let mut versions = self.view.iterator(self.family, &low, &high, 0);
            versions.seek(low);
            self.source = ValueSource::Versions(versions);
        }
        if let ValueSource::Versions(versions) = &self.source {
            versions.status().map_err(error::engine)?;
        }
        self.decode(false)
    }

    fn qualifier(&self) -> &[u8] {
        &self.qualifier
    }

    fn stamp(&self) -> u64 {
        self.header.stamp
    }

    fn examined(&self) -> u64 {
        self.examined
    }

    fn version(&self) -> Option<Version<'_>> {
        let ((timestamp, ttl_ms, length), bytes) = (self.version?, self.bytes()?);
        Some(Version { timestamp, ttl_ms, value: &bytes[bytes.len() - length..] })
    }
}
