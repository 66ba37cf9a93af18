//! Reads a scan to its end in bounded memory.
//!
//! The server may restart or withdraw a row that spans pages, and what is printed cannot be taken back. So the pieces
//! of such a row wait in a temporary file until its last one has come.

use anyhow::{Context, Result};
use prost::Message;
use rangebase_client::ReadStats;
use rangebase_client::internal::{RawTable, RowAssembler, add_stats};
use rangebase_proto::{Row, Scan, ScanPage};
use std::collections::VecDeque;
use std::io::{Read, Seek, Write};
use tempfile::SpooledTempFile;

const SPOOL_MEMORY_BYTES: usize = 4 << 20;
/// How many regions a command that reads a whole table reads at once.
pub const PARALLEL_REGIONS: usize = 4;

/// Gives a scan's rows page by page, and a row that spans pages piece by piece.
pub struct RowScanner {
    table: RawTable,
    /// The request for the next page, until the scan is complete.
    scan: Option<Scan>,
    rows_wanted: Option<u64>,
    spooler: Spooler,
    stale: bool,
    pub stats: ReadStats,
}

impl RowScanner {
    pub fn new(table: RawTable, scan: Scan, limit: Option<u64>) -> Self {
        let scan = (!scan.ranges.is_empty()).then_some(scan);
        Self { table, scan, rows_wanted: limit, spooler: Spooler::default(), stale: false, stats: ReadStats::default() }
    }

    /// The next rows in order. One that is `partial` is certain to be continued, unless the scan fails.
    pub async fn next(&mut self) -> Result<Option<Vec<Row>>> {
        loop {
            if let Some(rows) = self.spooler.next().context("cannot read a wide row from its temporary file")? {
                return Ok(Some(rows));
            }
            let Some(mut scan) = self.scan.take().filter(|_| self.rows_wanted != Some(0)) else { return Ok(None) };
            scan.page_rows = self.rows_wanted.map_or(0, |rows| rows.try_into().unwrap_or(u32::MAX));
            let page = self.table.scan_page(&scan).await?;
            self.stale = page.stale;
            add_stats(&mut self.stats, page.stats);
            self.scan = page.next.clone().map(|cursor| Scan { cursor: Some(cursor), ..scan });
            let whole = self.spooler.add(page).context("cannot keep a wide row in a temporary file")?;
            self.rows_wanted = self.rows_wanted.map(|rows| rows.saturating_sub(whole));
        }
    }

    /// Whether the latest rows came from a replica that may be behind.
    pub fn is_stale(&self) -> bool {
        self.stale
    }
}

/// Turns pages into rows that will not be taken back.
#[derive(Default)]
struct Spooler {
    assembler: RowAssembler,
    /// The pieces so far of the row that the last page ended inside.
    unfinished: Option<Spool>,
    ready: VecDeque<Ready>,
}

enum Ready {
    Rows(Vec<Row>),
    Pieces(Spool),
}

impl Spooler {
    /// Returns how many rows the page completed.
    fn add(&mut self, mut page: ScanPage) -> Result<u64> {
        self.unfinished.take_if(|_| self.assembler.take_back(&page).is_some());
        self.assembler.add(&mut page)?;
        let rows = Vec::from(std::mem::take(&mut self.assembler.complete));
        let whole = rows.len() as u64;
        if !rows.is_empty() {
            if let Some(mut spool) = self.unfinished.take() {
                spool.file.rewind()?;
                self.ready.push_back(Ready::Pieces(spool));
            }
            self.ready.push_back(Ready::Rows(rows));
        }
        if let Some(piece) = self.assembler.take_piece() {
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
        let (mut assembler, mut rows) = (Spooler::default(), Vec::new());
        for page in pages {
            assembler.add(page).unwrap();
            rows.extend(std::iter::from_fn(|| assembler.next().unwrap()).flatten());
        }
        rows
    }

    #[test]
    fn a_restarted_or_withdrawn_row_leaves_no_trace() {
        let page = |rows| ScanPage { rows, next: Some(Default::default()), ..Default::default() };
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
