//! One scan: what it reads, and the rows that it has read ahead.

use super::value::Value;
use super::{MESSAGE_BYTES, columns};
use crate::budget::Charge;
use bytes::Bytes;
use rangebase_client::internal::RawTable;
use rangebase_client::internal::proto::{KeyRange, Result, Row, Scan, ScanPage, key_after};
use std::collections::VecDeque;

/// The rows between a scan's two keys. A reversed scan starts at the high key.
pub fn row_range(start: Bytes, stop: Bytes, reverse: bool) -> KeyRange {
    let after = |key: Bytes| if key.is_empty() { key } else { key_after(&key) };
    if start == stop {
        // HBase reads that one row.
        KeyRange::new(start, after(stop))
    } else if reverse {
        KeyRange::new(after(stop), after(start))
    } else {
        KeyRange::new(start, stop)
    }
}

#[derive(Clone, Copy)]
pub struct Shape {
    /// The least number of rows to fetch at a time.
    pub caching: usize,
    /// A wider row comes as several results.
    pub cells_per_result: usize,
    pub sorted_columns: bool,
}

/// Joins pages into results. A row is given out only once it is whole, as a later page may take it back.
#[derive(Default)]
struct Assembly {
    ready: VecDeque<Row>,
    ready_weight: usize,
    unfinished: Option<Row>,
}

impl Assembly {
    fn absorb(&mut self, page: ScanPage, cells_per_result: usize) {
        if page.row_restarted || page.row_withdrawn {
            self.unfinished = None;
        }
        for mut row in page.rows {
            match self.unfinished.take() {
                Some(mut begun) if begun.key == row.key => {
                    begun.cells.append(&mut row.cells);
                    row.cells = begun.cells;
                }
                Some(begun) => self.finish(begun, cells_per_result),
                None => {}
            }
            if row.partial {
                self.unfinished = Some(row);
            } else {
                self.finish(row, cells_per_result);
            }
        }
        if page.next.is_none()
            && let Some(last) = self.unfinished.take()
        {
            self.finish(last, cells_per_result);
        }
    }

    fn finish(&mut self, row: Row, cells_per_result: usize) {
        let mut cells = row.cells.into_iter();
        while cells.len() > 0 {
            let cells = cells.by_ref().take(cells_per_result).collect();
            let result = Row { key: row.key.clone(), cells, partial: false };
            self.ready_weight += columns::weight(&result);
            self.ready.push_back(result);
        }
    }

    fn weight(&self) -> usize {
        self.ready_weight + self.unfinished.as_ref().map_or(0, columns::weight)
    }
}

pub struct Scanner {
    table: RawTable,
    /// The request for the next page, or None after the last.
    scan: Option<Scan>,
    shape: Shape,
    assembly: Assembly,
    charge: Charge,
}

impl Scanner {
    pub fn new(table: RawTable, scan: Option<Scan>, shape: Shape, charge: Charge) -> Self {
        Self { table, scan, shape, assembly: Assembly::default(), charge }
    }

    /// Up to `count` results, and none only at the end. A failed call loses no row, so it can be repeated.
    pub async fn next(&mut self, count: usize, reply: &mut Charge) -> Result<Value> {
        let assembly = &mut self.assembly;
        while assembly.ready.len() < count
            && assembly.ready_weight < MESSAGE_BYTES
            && let Some(scan) = &mut self.scan
        {
            scan.page_rows = (count - assembly.ready.len()).max(self.shape.caching).try_into().unwrap_or(u32::MAX);
            let page = self.table.scan_page(scan).await?;
            self.charge.add(page.rows.iter().map(columns::weight).sum())?;
            scan.cursor.clone_from(&page.next);
            if page.next.is_none() {
                self.scan = None;
            }
            assembly.absorb(page, self.shape.cells_per_result);
        }
        let count = count.min(assembly.ready.len());
        let weight = assembly.ready.iter().take(count).map(columns::weight).sum();
        self.charge.set(assembly.weight() - weight)?;
        reply.add(weight)?;
        assembly.ready_weight -= weight;
        Ok(Value::structs(assembly.ready.drain(..count).map(|row| columns::row(row, self.shape.sorted_columns))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rangebase_client::internal::proto::{Cell, ScanCursor};

    fn page(rows: &[(&'static str, usize, bool)]) -> ScanPage {
        let row = |&(key, cells, partial): &(&'static str, usize, bool)| Row {
            key: key.into(),
            cells: vec![Cell::default(); cells],
            partial,
        };
        ScanPage { rows: rows.iter().map(row).collect(), next: Some(ScanCursor::default()), ..ScanPage::default() }
    }

    #[test]
    fn rows_that_span_pages_are_joined_restarted_or_withdrawn() {
        let mut assembly = Assembly::default();
        for page in [
            page(&[("a", 2, true)]),
            page(&[("a", 3, false), ("b", 2, true)]),
            ScanPage { row_restarted: true, ..page(&[("b", 1, false), ("c", 9, true)]) },
            ScanPage { row_withdrawn: true, ..page(&[("d", 1, true)]) },
            ScanPage::default(),
        ] {
            assembly.absorb(page, 4);
        }
        let results: Vec<_> = assembly.ready.iter().map(|row| (row.key[0], row.cells.len())).collect();
        assert_eq!(results, [(b'a', 4), (b'a', 1), (b'b', 1), (b'd', 1)]);
    }

    #[test]
    fn a_reversed_scan_includes_its_start_and_not_its_stop() {
        assert_eq!(row_range("m".into(), "c".into(), true), KeyRange::new("c\0", "m\0"));
        assert_eq!(row_range("".into(), "c".into(), true), KeyRange::new("c\0", ""));
        assert_eq!(row_range("".into(), "".into(), true), KeyRange::default());
    }
}
