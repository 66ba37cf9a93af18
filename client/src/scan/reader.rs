//! The reader's end of a scan.

use super::{Fetched, Pages};
use crate::{Error, PageToken, ReadStats, Result, Row};
use bytes::Bytes;
use futures::stream::{self, Stream, StreamExt, TryStreamExt};
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

/// The rows of a scan, as a [`Stream`]. It ends after an error. Dropping it ends the scan.
///
/// For a fake in a test, `collect` makes one from rows and errors.
#[must_use]
pub struct Rows {
    pages: Option<Pages>,
    ready: std::vec::IntoIter<Row>,
    /// What is left of a parallel scan's limit.
    remaining: u64,
    /// `None` for a parallel scan, which has no one place.
    scan_hash: Option<u64>,
    resumed_from: Option<PageToken>,
    table_id: u64,
    /// The last whole row that the reader has taken.
    last_row: Option<Bytes>,
    stats: ReadStats,
}

impl Rows {
    pub(super) fn new(
        pages: Pages,
        limit: Option<u64>,
        scan_hash: Option<u64>,
        resumed_from: Option<PageToken>,
    ) -> Self {
        Self {
            pages: Some(pages),
            ready: Vec::new().into_iter(),
            remaining: limit.unwrap_or(u64::MAX),
            scan_hash,
            resumed_from,
            table_id: 0,
            last_row: None,
            stats: ReadStats::default(),
        }
    }

    /// The next row, or `None` at the end. No row is lost if this future is dropped.
    pub async fn try_next(&mut self) -> Result<Option<Row>> {
        self.next().await.transpose()
    }

    /// All the remaining rows.
    pub async fn into_vec(self) -> Result<Vec<Row>> {
        self.try_collect().await
    }

    /// The place after the last whole row that was returned, also after an error or the end. Give it to
    /// [`Scan::after`](crate::Scan::after) to go on from there.
    ///
    /// Before the first row it is the token that the scan was given, if any. A parallel scan has none, and fails.
    pub fn token(&self) -> Result<Option<PageToken>> {
        let scan_hash =
            self.scan_hash.ok_or_else(|| Error::invalid("a parallel scan has no one place to go on from"))?;
        // The key shares its page's buffer, which a token should not keep alive.
        let after = |row: &Bytes| PageToken { table_id: self.table_id, scan_hash, row: Bytes::copy_from_slice(row) };
        Ok(self.last_row.as_ref().map(after).or_else(|| self.resumed_from.clone()))
    }

    /// What the pages so far have cost the servers.
    pub fn stats(&self) -> &ReadStats {
        &self.stats
    }
}

impl Stream for Rows {
    type Item = Result<Row>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Row>>> {
        while self.remaining > 0 {
            if let Some(row) = self.ready.next() {
                self.remaining -= 1;
                if !row.partial && !row.retraction {
                    self.last_row = Some(row.key.clone());
                }
                return Poll::Ready(Some(Ok(row)));
            }
            let Some(pages) = &mut self.pages else { break };
            match ready!(pages.poll_next_unpin(context)) {
                Some(Ok(Fetched { rows, table_id, stats })) => {
                    (self.ready, self.table_id) = (rows.into_iter(), table_id);
                    self.stats.add(stats);
                }
                Some(Err(error)) => {
                    self.pages = None;
                    return Poll::Ready(Some(Err(error)));
                }
                None => break,
            }
        }
        self.pages = None;
        Poll::Ready(None)
    }
}

impl FromIterator<Result<Row>> for Rows {
    fn from_iter<I: IntoIterator<Item = Result<Row>>>(items: I) -> Self {
        let page = |row| Fetched { rows: vec![row], table_id: 0, stats: Some(Default::default()) };
        let pages: Vec<_> = items.into_iter().map(|item| item.map(page)).collect();
        Self::new(stream::iter(pages).boxed(), None, Some(0), None)
    }
}

impl fmt::Debug for Rows {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Rows").finish_non_exhaustive()
    }
}
