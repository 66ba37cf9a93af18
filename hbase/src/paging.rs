//! Reading a scan's pages within a call's memory.

use crate::cells::{self, PackedRow};
use crate::memory::Charge;
use crate::origin;
use bytes::Bytes;
use rangebase_client::internal::RawTable;
use rangebase_proto::{Result, Scan, ScanPage, packed};
use std::sync::Arc;

/// A page, whose first rows may be packed.
pub struct Page {
    pub packed: Vec<PackedRow>,
    pub rest: ScanPage,
}

impl From<ScanPage> for Page {
    /// For a page without packed rows.
    fn from(rest: ScanPage) -> Self {
        Self { packed: Vec::new(), rest }
    }
}

impl Page {
    fn new(mut rest: ScanPage) -> Result<Self> {
        let rows = std::mem::take(&mut rest.packed_rows);
        let packed = packed::rows(&rows)
            .map(|row| row.map_err(Into::into).and_then(|(key, families)| PackedRow::new(key, families)));
        Ok(Self { packed: packed.collect::<Result<_>>()?, rest })
    }

    pub fn unpack(mut self) -> ScanPage {
        self.rest.rows.splice(..0, self.packed.into_iter().map(PackedRow::unpack));
        self.rest
    }

    fn memory(&self) -> usize {
        let packed = self.packed.iter().map(|row| row.size().memory());
        packed.chain(self.rest.rows.iter().map(|row| cells::row_memory(&row.key, &row.cells))).sum()
    }
}

/// Fetches a scan's pages one by one, and keeps its cursor.
pub struct PageReader {
    table: RawTable,
    pub scan: Scan,
    last_page_memory: usize,
    /// Its end tells a region server in this process that the scan is over.
    open: Arc<()>,
}

impl PageReader {
    pub fn new(table: RawTable, scan: Scan) -> Self {
        Self { table, scan, last_page_memory: 0, open: Arc::default() }
    }

    /// Adds the page's rows to `charge`, and moves on unless it fails. The last page has no `next`.
    pub async fn next_page(&mut self, charge: &Charge) -> Result<Page> {
        // A page inside a row cannot be read twice: the row would start again. So its memory is reserved first.
        let is_inside_row = self.scan.cursor.as_ref().is_some_and(|cursor| cursor.lease != 0);
        if !is_inside_row {
            // With a selective filter, one call may read pages for minutes.
            charge.pass_overdraft_on();
        }
        let expected = if is_inside_row { self.last_page_memory + self.last_page_memory / 8 + 1 } else { 0 };
        let read =
            || async { Page::new(origin::for_scanner(&self.open, self.table.scan_page_packed(&self.scan)).await?) };
        let page = charge.read(expected, read, Page::memory).await?;
        self.scan.cursor.clone_from(&page.rest.next);
        if let Some(cursor) = &mut self.scan.cursor {
            // Without a copy, the cursor would keep the page's buffer alive.
            for string in [&mut cursor.position, &mut cursor.state] {
                *string = Bytes::copy_from_slice(string);
            }
            self.last_page_memory = if cursor.lease == 0 { 0 } else { page.memory() };
        }
        Ok(page)
    }
}
