//! A scan in pages of so many rows, as a list on a screen reads it.

use crate::{Error, PageToken, ReadStats, Result, Row, Scan, Table};

/// What [`Table::page`] returns.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Page {
    /// As many as the scan's limit, unless this is the last page.
    pub rows: Vec<Row>,
    /// Leads to the next page. `None` if no row follows.
    pub next: Option<PageToken>,
    /// What the page cost the servers.
    pub stats: ReadStats,
}

impl Table {
    /// Reads as many rows as the scan's [`limit`](Scan::limit), and gives a token for those that follow.
    ///
    /// It reads one row more, to know whether there is a next page.
    ///
    /// ```no_run
    /// # use rangebase_client::{PageToken, Scan};
    /// # async fn example(table: rangebase_client::Table, from_url: Option<&str>) -> rangebase_client::Result<()> {
    /// let token: Option<PageToken> = from_url.map(str::parse).transpose()?;
    /// let page = table.page(Scan::prefix("ada/").reverse().limit(20).after(token)).await?;
    /// let link = page.next.map(|token| format!("/inbox?page={token}"));
    /// # Ok(()) }
    /// ```
    pub async fn page(&self, scan: Scan) -> Result<Page> {
        let Some(size) = scan.limit.filter(|&size| size > 0) else {
            return Err(Error::invalid("a page needs a size: give the scan a limit of at least 1"));
        };
        if scan.partial_rows || scan.parallel_regions > 1 {
            return Err(Error::invalid("a page holds whole rows in order, so its scan cannot be partial or parallel"));
        }
        let (mut scanned, mut rows) = (self.scan(scan.limit(size.saturating_add(1))), Vec::new());
        while (rows.len() as u64) < size
            && let Some(row) = scanned.try_next().await?
        {
            rows.push(row);
        }
        let next = scanned.token()?;
        let has_more = scanned.try_next().await?.is_some();
        Ok(Page { rows, next: next.filter(|_| has_more), stats: scanned.stats().clone() })
    }
}
