//! Scans as streams: from a [`Scan`] to requests for pages, and from pages to rows.

mod rows;

use crate::raw::RawTable;
use crate::{Error, Result, Row, Scan, Table};
use futures::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use futures::{FutureExt, TryFutureExt, future};
use rangebase_proto::{self as wire, KeyRange, ScanPage};
use rows::RowBuilder;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tokio_util::task::AbortOnDropHandle;

impl Table {
    /// Reads rows as a stream. Nothing is sent until it is polled, and at most one page is fetched ahead.
    ///
    /// The scan survives splits, moves, failovers and any pause of its reader, with no row lost or repeated.
    /// It fails if its table is renamed, truncated or dropped, and never goes on in another.
    ///
    /// ```no_run
    /// # use rangebase_client::Scan;
    /// # async fn example(table: rangebase_client::Table) -> rangebase_client::Result<()> {
    /// let mut rows = table.scan(Scan::prefix("user/").column("profile", "email"));
    /// while let Some(row) = rows.try_next().await? {
    ///     println!("{}", row.key().escape_ascii());
    /// }
    /// # Ok(()) }
    /// ```
    pub fn scan(&self, scan: Scan) -> Rows {
        let table = self.clone();
        let limit = scan.limit.filter(|_| scan.parallel_regions > 1);
        let opening = async move {
            if limit.is_some() && scan.partial_rows {
                return Err(Error::invalid("a parallel scan cannot have both a limit and partial rows"));
            }
            // The first page is fetched within `placed`, which mends a wrong idea of the table's partitioning.
            let first_page = |raw, ranges| pages(raw, ranges, &scan).into_future().map(put_back);
            table.placed(&scan.ranges, first_page).await
        };
        let pages = stream::once(opening).try_flatten().boxed();
        Rows { pages: Some(pages), ready: Vec::new().into_iter(), remaining: limit.unwrap_or(u64::MAX) }
    }

    /// Counts the rows that the scan would return. No row travels.
    pub async fn count(&self, scan: Scan) -> Result<u64> {
        let (scan, limit) = (&scan, scan.limit.unwrap_or(u64::MAX));
        let count = |raw: RawTable, ranges| async move {
            let parts = parts(&raw, ranges, scan).await?;
            let counts = stream::iter(parts).map(|request| raw.count(request, limit).err_into::<Error>());
            counts.buffer_unordered(scan.parallel_regions).try_fold(0, |sum, count| future::ok(sum + count)).await
        };
        Ok(self.placed(&scan.ranges, count).await?.min(limit))
    }
}

type Pages = BoxStream<'static, Result<Vec<Row>>>;

fn put_back((first, rest): (Option<Result<Vec<Row>>>, Pages)) -> Result<Pages> {
    Ok(match first.transpose()? {
        Some(first) => stream::once(future::ok(first)).chain(rest).boxed(),
        None => stream::empty().boxed(),
    })
}

/// The first request of each part that is read on its own.
async fn parts(raw: &RawTable, ranges: Vec<KeyRange>, scan: &Scan) -> Result<Vec<wire::Scan>> {
    if ranges.is_empty() || scan.limit == Some(0) {
        return Ok(Vec::new());
    }
    let mut parts = if scan.parallel_regions > 1 { raw.cut_by_region(ranges).await? } else { vec![ranges] };
    if scan.reverse {
        parts.reverse();
    }
    let request = |ranges| wire::Scan {
        ranges,
        reverse: scan.reverse,
        selection: scan.options.clone().into_selection(),
        page_bytes: scan.page_bytes,
        max_staleness_ms: scan.options.max_staleness_ms,
        ..wire::Scan::default()
    };
    Ok(parts.into_iter().map(request).collect())
}

fn pages(raw: RawTable, ranges: Vec<KeyRange>, scan: &Scan) -> Pages {
    let scan = scan.clone();
    let opening = async move {
        let parts = parts(&raw, ranges, &scan).await?;
        let streams = stream::iter(parts).map(move |request| {
            let builder = RowBuilder::new(scan.limit, scan.partial_rows);
            let pager = PrefetchingPager { raw: raw.clone(), request, builder, ahead: None };
            stream::try_unfold(Some(pager), PrefetchingPager::next_page).boxed()
        });
        Result::<Pages>::Ok(match scan.parallel_regions {
            1 => streams.flatten().boxed(),
            regions => streams.flatten_unordered(regions).boxed(),
        })
    };
    stream::once(opening).try_flatten().boxed()
}

/// 0 sets no limit.
fn page_rows(wanted: u64) -> u32 {
    wanted.try_into().unwrap_or(0)
}

/// Reads one part, page by page.
struct PrefetchingPager {
    raw: RawTable,
    request: wire::Scan,
    builder: RowBuilder,
    /// The answer to `request`, fetched while the caller works through the page before.
    ahead: Option<AbortOnDropHandle<wire::Result<ScanPage>>>,
}

impl PrefetchingPager {
    async fn next_page(pager: Option<Self>) -> Result<Option<(Vec<Row>, Option<Self>)>> {
        let Some(mut pager) = pager else { return Ok(None) };
        let page = match pager.ahead.take() {
            Some(ahead) => ahead.await.map_err(|_| wire::Error::unavailable("the scan's runtime has shut down"))??,
            None => {
                pager.request.page_rows = page_rows(pager.builder.rows_wanted());
                pager.raw.scan_page(&pager.request).await?
            }
        };
        pager.request.cursor = page.next.clone();
        let rows = pager.builder.take_page(page)?;
        if pager.request.cursor.is_none() || pager.builder.rows_wanted() == 0 {
            return Ok(Some((rows, None)));
        }
        pager.request.page_rows = page_rows(pager.builder.rows_wanted());
        let (raw, request) = (pager.raw.clone(), pager.request.clone());
        pager.ahead = Some(AbortOnDropHandle::new(tokio::spawn(async move { raw.scan_page(&request).await })));
        Ok(Some((rows, Some(pager))))
    }
}

/// The rows of a scan, as a [`Stream`]. It ends after an error. Dropping it ends the scan.
#[must_use]
pub struct Rows {
    pages: Option<Pages>,
    ready: std::vec::IntoIter<Row>,
    /// What is left of a parallel scan's limit.
    remaining: u64,
}

impl Rows {
    /// The next row, or `None` at the end. No row is lost if this future is dropped.
    pub async fn try_next(&mut self) -> Result<Option<Row>> {
        self.next().await.transpose()
    }

    /// All the remaining rows.
    pub async fn into_vec(self) -> Result<Vec<Row>> {
        self.try_collect().await
    }
}

impl Stream for Rows {
    type Item = Result<Row>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Row>>> {
        while self.remaining > 0 {
            if let Some(row) = self.ready.next() {
                self.remaining -= 1;
                return Poll::Ready(Some(Ok(row)));
            }
            let Some(pages) = &mut self.pages else { break };
            match ready!(pages.poll_next_unpin(context)) {
                Some(Ok(rows)) => self.ready = rows.into_iter(),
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

impl fmt::Debug for Rows {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Rows").finish_non_exhaustive()
    }
}
