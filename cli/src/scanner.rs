//! Reads a scan to its end in bounded memory.
//!
//! The server may restart or withdraw a row that spans pages, and what is printed cannot be taken back. So the pieces
//! of such a row wait in a temporary file until its last one has come.

use anyhow::{Context, Result};
use prost::Message;
use rangebase_client::internal::RawTable;
use rangebase_proto::{KeyRange, Row, Scan, ScanPage};
use std::collections::VecDeque;
use std::io::{Read, Seek, Write};
use tempfile::SpooledTempFile;

const SPOOL_MEMORY_BYTES: usize = 4 << 20;
/// How many regions a command that reads a whole table reads at once.
pub const PARALLEL_REGIONS: usize = 4;

pub struct Scanner {
    table: RawTable,
    /// The request for the next page, until the scan is complete.
    scan: Option<Scan>,
    rows_wanted: Option<u64>,
    assembler: Assembler,
    stale: bool,
}

impl Scanner {
    pub fn new(table: RawTable, scan: Scan, limit: Option<u64>) -> Self {
        let scan = (!scan.ranges.is_empty()).then_some(scan);
        Self { table, scan, rows_wanted: limit, assembler: Assembler::default(), stale: false }
    }

    /// The next rows in order. One that is `partial` is certain to be continued, unless the scan fails.
    pub async fn next(&mut self) -> Result<Option<Vec<Row>>> {
        loop {
            if let Some(rows) = self.assembler.next().context("cannot read a wide row from its temporary file")? {
                return Ok(Some(rows));
            }
            let Some(mut scan) = self.scan.take().filter(|_| self.rows_wanted != Some(0)) else { return Ok(None) };
            scan.page_rows = self.rows_wanted.map_or(0, |rows| rows.try_into().unwrap_or(u32::MAX));
            let mut page = self.table.scan_page(&scan).await?;
            self.stale = page.stale;
            self.scan = page.next.take().map(|cursor| Scan { cursor: Some(cursor), ..scan });
            let whole = self.assembler.add(page).context("cannot keep a wide row in a temporary file")?;
            self.rows_wanted = self.rows_wanted.map(|rows| rows.saturating_sub(whole));
        }
    }

    /// Whether the latest rows came from a replica that may be behind.
    pub fn is_stale(&self) -> bool {
        self.stale
    }
}

/// `ranges` cut at the table's present region boundaries, in order, with the estimated bytes of the regions touched.
pub async fn by_region(
    context: &crate::context::Context,
    table: &str,
    ranges: &[KeyRange],
) -> Result<(Vec<KeyRange>, u64)> {
    let (mut pieces, mut bytes) = (Vec::new(), 0);
    let regions = context.admin().list_regions(table).await?;
    // Only the boundaries are trusted, so a list that caught a split half way still loses no key.
    let mut starts: Vec<_> = regions
        .iter()
        .filter_map(|status| Some((status.route.as_ref()?.region.as_ref()?.range().start.clone(), &status.load)))
        .collect();
    starts.push((Default::default(), &None));
    starts.sort_by(|left, right| left.0.cmp(&right.0));
    starts.dedup_by(|next, kept| next.0 == kept.0);
    for (index, (start, load)) in starts.iter().enumerate() {
        let end = starts.get(index + 1).map(|next| next.0.clone()).unwrap_or_default();
        let region = KeyRange::new(start.clone(), end);
        let before = pieces.len();
        pieces.extend(ranges.iter().filter_map(|range| range.intersect(&region)));
        if pieces.len() > before {
            bytes += load.as_ref().map_or(0, |load| load.bytes);
        }
    }
    Ok((pieces, bytes))
}

/// Turns pages into rows that will not be taken back.
#[derive(Default)]
struct Assembler {
    unfinished: Option<Spool>,
    ready: VecDeque<Ready>,
}

enum Ready {
    Rows(Vec<Row>),
    Pieces(Spool),
}

impl Assembler {
    /// Returns how many rows the page completed.
    fn add(&mut self, page: ScanPage) -> Result<u64> {
        if page.row_restarted || page.row_withdrawn {
            self.unfinished = None;
        }
        let mut rows = page.rows;
        let partial = rows.pop_if(|row| row.partial);
        let whole = rows.len() as u64;
        if !rows.is_empty() {
            if let Some(mut spool) = self.unfinished.take() {
                spool.file.rewind()?;
                self.ready.push_back(Ready::Pieces(spool));
            }
            self.ready.push_back(Ready::Rows(rows));
        }
        if let Some(piece) = partial {
            self.unfinished.get_or_insert_with(Spool::new).push(&piece)?;
        }
        Ok(whole)
    }

    fn next(&mut self) -> Result<Option<Vec<Row>>> {
        match self.ready.pop_front() {
            None => Ok(None),
            Some(Ready::Rows(rows)) => Ok(Some(rows)),
            Some(Ready::Pieces(mut spool)) => {
                let Some(piece) = spool.pop()? else { return self.next() };
                self.ready.push_front(Ready::Pieces(spool));
                Ok(Some(vec![piece]))
            }
        }
    }
}

struct Spool {
    file: SpooledTempFile,
    lengths: VecDeque<usize>,
}

impl Spool {
    fn new() -> Self {
        Self { file: SpooledTempFile::new(SPOOL_MEMORY_BYTES), lengths: VecDeque::new() }
    }

    fn push(&mut self, piece: &Row) -> Result<()> {
        let encoded = piece.encode_to_vec();
        self.lengths.push_back(encoded.len());
        Ok(self.file.write_all(&encoded)?)
    }

    fn pop(&mut self) -> Result<Option<Row>> {
        let Some(length) = self.lengths.pop_front() else { return Ok(None) };
        let mut encoded = vec![0; length];
        self.file.read_exact(&mut encoded)?;
        Ok(Some(Row::decode(bytes::Bytes::from(encoded))?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rangebase_proto::Cell;

    fn piece(key: &'static str, value: &'static str, partial: bool) -> Row {
        Row { key: key.into(), cells: vec![Cell { value: value.into(), ..Default::default() }], partial }
    }

    fn assemble(pages: Vec<ScanPage>) -> Vec<Row> {
        let (mut assembler, mut rows) = (Assembler::default(), Vec::new());
        for page in pages {
            assembler.add(page).unwrap();
            rows.extend(std::iter::from_fn(|| assembler.next().unwrap()).flatten());
        }
        rows
    }

    #[test]
    fn a_restarted_or_withdrawn_row_leaves_no_trace() {
        let page = |rows| ScanPage { rows, ..Default::default() };
        let rows = assemble(vec![
            page(vec![piece("a", "1", false), piece("b", "old", true)]),
            ScanPage { row_restarted: true, ..page(vec![piece("b", "new", true)]) },
            page(vec![]),
            page(vec![piece("b", "end", false), piece("c", "rejected", true)]),
            ScanPage { row_withdrawn: true, ..page(vec![piece("d", "2", false)]) },
        ]);
        let expected = [("a", "1", false), ("b", "new", true), ("b", "end", false), ("d", "2", false)];
        assert_eq!(rows, expected.map(|(key, value, partial)| piece(key, value, partial)));
    }
}
