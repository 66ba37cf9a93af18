//! Scans as streams: from a [`Scan`] to requests for pages, and from pages to rows.

mod page;
mod reader;
mod rows;
mod token;

pub use page::Page;
pub use reader::Rows;
pub use token::PageToken;

use crate::raw::{RawTable, ranges_after};
use crate::{Error, ReadStats, Result, Row, Scan, Table};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use futures::{FutureExt, TryFutureExt, future};
use parking_lot::Mutex;
use rangebase_proto::{self as wire, KeyRange, ScanPage};
use rows::RowBuilder;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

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
        let scan_hash = (scan.parallel_regions == 1).then(|| token::hash_of(&scan));
        let token = scan.token.clone();
        let opening = async move {
            if limit.is_some() && scan.partial_rows {
                return Err(Error::invalid("a parallel scan cannot have both a limit and partial rows"));
            }
            // The first page is fetched within `placed`, which mends a wrong idea of the table's partitioning.
            table.place_scan(&scan, |raw, ranges| pages(raw, ranges, &scan).into_future().map(put_back)).await
        };
        let pages = stream::once(opening).try_flatten().boxed();
        Rows::new(pages, limit, scan_hash, token)
    }

    /// Counts the rows that the scan would return. No row travels.
    pub async fn count(&self, scan: Scan) -> Result<u64> {
        Ok(self.count_with_stats(scan).await?.0)
    }

    /// As [`count`](Self::count), and tells what that cost the servers.
    pub async fn count_with_stats(&self, scan: Scan) -> Result<(u64, ReadStats)> {
        let (scan, limit, stats) = (&scan, scan.limit.unwrap_or(u64::MAX), &Mutex::default());
        let count = |raw: RawTable, ranges| async move {
            let parts = parts(&raw, ranges, scan).await?;
            let counts =
                stream::iter(parts).map(|request| raw.count_with_stats(request, limit, stats).err_into::<Error>());
            counts.buffer_unordered(scan.parallel_regions).try_fold(0, |sum, count| future::ok(sum + count)).await
        };
        let rows = self.place_scan(scan, count).await?.min(limit);
        Ok((rows, std::mem::take(&mut stats.lock())))
    }

    /// As `placed`, with what is left of the scan's ranges after its token and its row.
    async fn place_scan<T, F>(&self, scan: &Scan, act: impl Fn(RawTable, Vec<KeyRange>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        if let Some(token) = &scan.token {
            // The cached schema may be older than the token.
            if token.table_id != self.raw.schema().id {
                token.check_table(self.raw.refresh().await?.id, self.name())?;
            }
            token.check_scan(scan)?;
        }
        let resumed = |raw: RawTable, ranges| {
            let rows = scan.token.iter().map(|token| &token.row).chain([&scan.after_row]);
            let ranges = rows.fold(ranges, |ranges, row| ranges_after(&raw.schema(), ranges, row, scan.reverse));
            act(raw.clone(), ranges).map(move |result| {
                let answer = result?;
                scan.token.iter().try_for_each(|token| token.check_table(raw.table_id(), raw.name())).map(|()| answer)
            })
        };
        self.placed(&scan.ranges, resumed).await
    }
}

/// What one answer of a server gives the reader.
struct Fetched {
    rows: Vec<Row>,
    table_id: u64,
    stats: Option<wire::ReadStats>,
}

type Pages = BoxStream<'static, Result<Fetched>>;

fn put_back((first, rest): (Option<Result<Fetched>>, Pages)) -> Result<Pages> {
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
    async fn next_page(pager: Option<Self>) -> Result<Option<(Fetched, Option<Self>)>> {
        let Some(mut pager) = pager else { return Ok(None) };
        let page = match pager.ahead.take() {
            Some(ahead) => ahead.await.map_err(|_| wire::Error::unavailable("the scan's runtime has shut down"))??,
            None => {
                pager.request.page_rows = page_rows(pager.builder.rows_wanted());
                pager.raw.scan_page(&pager.request).await?
            }
        };
        pager.request.cursor = page.next.clone();
        let fetched =
            Fetched { table_id: pager.raw.table_id(), stats: page.stats, rows: pager.builder.take_page(page)? };
        if pager.request.cursor.is_none() || pager.builder.rows_wanted() == 0 {
            return Ok(Some((fetched, None)));
        }
        pager.request.page_rows = page_rows(pager.builder.rows_wanted());
        let (raw, request) = (pager.raw.clone(), pager.request.clone());
        let span = raw.caller_span();
        let fetch = async move { raw.scan_page(&request).await };
        pager.ahead = Some(AbortOnDropHandle::new(tokio::spawn(fetch.instrument(span))));
        Ok(Some((fetched, Some(pager))))
    }
}
