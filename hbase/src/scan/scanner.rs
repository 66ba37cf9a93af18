//! One client's scan of one region.

use super::results::{CELL_HEAP_BYTES, PartialPolicy, ResultBuffer};
use crate::call::RpcCall;
use crate::cells::ResultRow;
use crate::exception::{Exception, Result};
use crate::memory::compute;
use crate::meta::MetaScan;
use crate::paging::PageReader;
use crate::region_cache::RegionCache;
use crate::translate::{filter, read, spark, weight};
use crate::wire::layout::REGION_NAME_BYTES;
use crate::{GatewayState, cells, data, regions, wire};
use bytes::Bytes;
use rangebase_proto::{Code, Scan, ScanPage, limits};
use std::time::Instant;

/// A page smaller than this is not worth its overhead; the call ends early or runs over instead.
const LEAST_PAGE_BYTES: usize = 1024;
/// A reply of up to this share of the size limit hardly fills a client, and is not worth a further call.
const NEGLIGIBLE_REPLY_DIVISOR: usize = 64;
/// What a page counts for each cell beside its strings.
const PAGE_BYTES_PER_CELL: usize = 32;

/// The state of one scan between and during its calls. The registry owns it, and one call at a time takes it out.
pub struct RegionScanner {
    source: PageSource,
    results: ResultBuffer,
    bytes_per_call: usize,
    /// The filter may yet reject a row that it has begun to pass.
    whole_rows_only: bool,
    /// The program, and not its client library, gets the parts of rows.
    shows_parts: bool,
    /// HBase would never cut a row under this filter, so only one that is too large for a result is.
    counts_rows: bool,
    wants_cursor: bool,
    /// The client will go on in another region.
    crosses_region: bool,
    /// What the scan's arguments keep in memory.
    request_bytes: usize,
    /// What the copies of the arguments take while a page is read.
    request_weight: usize,
    /// The page bytes that make a byte of results, as far as known. Long row keys make it small.
    density: f64,
    /// The memory of the rows that remained after the last call.
    carried_bytes: usize,
}

#[expect(clippy::large_enum_variant, reason = "nearly every scanner is of the large kind")]
enum PageSource {
    Table(PageReader),
    Meta(Box<MetaScan>),
    Ended { by_filter: bool },
}

/// What one call asks for.
pub struct CallLimits {
    pub results: usize,
    /// The whole scan ends after this many more rows.
    pub rows: usize,
    pub takes_partial_rows: bool,
    /// The scanner stays open, and the client takes a reply with no rows for what it is.
    pub takes_end_apart: bool,
    /// When to answer with whatever there is, so that the client does not time out.
    pub heartbeat_at: Option<Instant>,
}

#[derive(Default)]
pub struct ScanBatch {
    pub results: Vec<ResultRow>,
    pub more_in_region: bool,
    pub more_in_scan: bool,
    pub heartbeat: bool,
    pub cursor_row: Option<Bytes>,
    pub stale: bool,
    pub rows_scanned: u64,
    pub rows_filtered: u64,
}

impl RegionScanner {
    /// Prepares a scan, and reads nothing yet. Its arguments keep alive a frame of `frame_bytes`.
    pub async fn open(
        gateway: &GatewayState,
        region: &wire::RegionRef,
        mut scan: wire::Scan,
        frame_bytes: usize,
        call: RpcCall<'_>,
    ) -> Result<Box<Self>> {
        let served = if regions::is_meta(region) { None } else { Some(gateway.cache.serve(region).await?) };
        if let Some(served) = &served {
            if served.table.schema().hash.is_some() {
                regions::refuse_hashed(&*served.table.refresh().await.map_err(Exception::in_region)?)?;
            }
            if read::must_list_families(&scan.columns, &scan.family_time_ranges) {
                scan.columns = Box::pin(data::current_families(&served.table)).await?;
            }
        } else {
            limits::check("a key of hbase:meta", scan.start.len().max(scan.stop.len()), "bytes", REGION_NAME_BYTES)?;
        }
        let request_weight = weight::scan(&scan)?;
        call.reserve(request_weight + scan.start.len() + scan.stop.len()).await?;
        // To HBase, Spark's filter judges no rows, and Spark may give it a batch size.
        let is_sparks = scan.filter.as_ref().is_some_and(|filter| filter.class == spark::CLASS);
        let selection = compute(request_weight, || read::scan_selection(&mut scan))?;
        let whole_rows_only = selection.filter.as_deref().is_some_and(filter::judges_whole_rows);
        if whole_rows_only && scan.cells_per_result > 0 && !is_sparks {
            return Err(Exception::refusal("a scan cannot have both a batch size and a filter that judges whole rows"));
        }
        let counts_rows = selection.filter.as_deref().is_some_and(filter::counts_rows);
        let crosses_region = served.as_ref().is_some_and(|served| read::goes_past(&scan, &served.range));
        let most_bytes = gateway.memory.most_reply_bytes(limits::PAGE_BYTES);
        let source = match served.map(|served| (read::scan_range(&scan, &served.range), served)) {
            None => PageSource::Meta(Box::new(MetaScan::new(read::scan_bounds(&scan), scan.reversed, selection))),
            Some((None, _)) => PageSource::Ended { by_filter: false },
            Some((Some(range), served)) => PageSource::Table(PageReader::new(
                served.table.pinned_to(served.table.schema()),
                Scan {
                    ranges: vec![range],
                    reverse: scan.reversed,
                    selection: Some(selection),
                    max_staleness_ms: scan.timeline.then_some(read::TIMELINE_STALENESS_MS),
                    ..Scan::default()
                },
            )),
        };
        Ok(Box::new(Self {
            source,
            results: ResultBuffer::new(scan.cells_per_result as usize),
            bytes_per_call: match scan.bytes_per_call {
                0 => most_bytes,
                bytes => bytes.min(most_bytes as u64) as usize,
            },
            whole_rows_only,
            shows_parts: scan.shows_partial_rows,
            counts_rows,
            wants_cursor: scan.wants_cursor,
            crosses_region,
            request_bytes: frame_bytes + request_weight / 2,
            request_weight,
            density: 1.0,
            carried_bytes: 0,
        }))
    }

    /// Frees the pages that were read, and returns the memory that the scanner needs between calls.
    pub fn detach(&mut self) -> usize {
        self.carried_bytes = self.results.detach();
        self.request_bytes + self.carried_bytes
    }

    /// Reads one call's results. It charges the pages, and the encoding of the results, to `call`.
    pub async fn advance(&mut self, cache: &RegionCache, fetch: &CallLimits, call: RpcCall<'_>) -> Result<ScanBatch> {
        call.reserve(self.request_weight).await?;
        let mut batch = ScanBatch::default();
        let (mut rows, mut cells, mut bytes, mut pages) = (0, 0, 0, 0);
        while batch.results.len() < fetch.results && rows < fetch.rows {
            let policy = self.policy(fetch, self.bytes_left(cells, bytes));
            if let Some(result) = self.results.next(policy)? {
                let size = result.size();
                rows += usize::from(!result.is_partial());
                (cells, bytes) = (cells + size.cells, bytes + size.encoded_bytes());
                // Unless it asked for batches, Java joins the parts of a row only across replies.
                let must_be_last = result.is_partial() && !self.results.are_batched();
                batch.results.push(result);
                // Each cell repeats its row key on the wire, so a page can be far larger here than in storage.
                if must_be_last || self.bytes_left(cells, bytes) == 0 { break } else { continue }
            }
            if matches!(self.source, PageSource::Ended { .. }) {
                break;
            }
            if pages > 0 && fetch.heartbeat_at.is_some_and(|at| Instant::now() >= at) {
                batch.heartbeat = true;
                batch.cursor_row = self.cursor_row();
                break;
            }
            let page_rows = (fetch.results - batch.results.len()).min(fetch.rows - rows);
            // What a page has beyond the call's results stays in memory until the next call.
            let page_bytes = (self.bytes_left(cells, bytes) as f64 * self.density) as usize;
            // Pages grow within a call, or a long row would take thousands of them.
            let page_bytes = page_bytes.clamp(LEAST_PAGE_BYTES << pages.min(10), limits::PAGE_BYTES);
            self.read_page(cache, page_rows, page_bytes, &mut batch, call).await?;
            pages += 1;
        }
        if let PageSource::Table(_) = self.source
            && bytes >= self.bytes_per_call
        {
            let content: usize = batch.results.iter().map(|result| result.size().content_bytes).sum();
            // A little more, so that one page usually fills a call.
            self.density = (1.05 * (content + cells * PAGE_BYTES_PER_CELL) as f64 / bytes as f64).min(1.0);
        }
        call.reserve(cells::encoding_memory(cells, bytes, call.in_block)).await?;
        let ended = if let PageSource::Ended { by_filter } = self.source { Some(by_filter) } else { None };
        // Java's asynchronous scanner pauses once it holds twice its size limit. If the last reply also ended a region,
        // it can miss its own wake-up in the next one, and hang. So the end follows in a reply of its own.
        let is_notable = bytes + cells * CELL_HEAP_BYTES > self.bytes_per_call / NEGLIGIBLE_REPLY_DIVISOR;
        let may_pause = self.crosses_region && is_notable;
        // As in HBase, which stops at the size limit without a look at what follows.
        let is_full = self.bytes_left(cells, bytes) == 0;
        // A reply without rows from a filter that is done would end more than this region.
        let ends_apart = fetch.takes_end_apart && ended == Some(false) && (may_pause || is_full);
        batch.more_in_region = fetch.results == 0 || ends_apart || ended.is_none() || !self.results.is_empty();
        // As in HBase, a filter that is done ends the scan of later regions only in a reply without rows.
        let filter_is_done = ended == Some(true) && batch.results.is_empty() && !batch.more_in_region;
        batch.more_in_scan = rows < fetch.rows && !filter_is_done;
        Ok(batch)
    }

    /// What the call may still return, after so many cells of so many bytes on the wire.
    fn bytes_left(&self, cells: usize, bytes: usize) -> usize {
        self.bytes_per_call.saturating_sub(bytes + if self.shows_parts { cells * CELL_HEAP_BYTES } else { 0 })
    }

    fn policy(&self, fetch: &CallLimits, bytes_left: usize) -> PartialPolicy {
        if self.whole_rows_only {
            PartialPolicy::OnlyBatchesOfEndedRows
        } else if !fetch.takes_partial_rows {
            PartialPolicy::Never
        } else if self.shows_parts {
            PartialPolicy::AtBytes(if self.counts_rows { usize::MAX } else { bytes_left })
        } else {
            PartialPolicy::Anywhere
        }
    }

    fn cursor_row(&self) -> Option<Bytes> {
        let PageSource::Table(PageReader { scan: Scan { cursor: Some(cursor), .. }, .. }) = &self.source else {
            return None;
        };
        self.wants_cursor.then(|| cursor.position.clone())
    }

    async fn read_page(
        &mut self,
        cache: &RegionCache,
        rows: usize,
        bytes: usize,
        batch: &mut ScanBatch,
        call: RpcCall<'_>,
    ) -> Result<()> {
        match &mut self.source {
            PageSource::Table(pager) => {
                (pager.scan.page_rows, pager.scan.page_bytes) = (rows as u32, bytes as u32);
                let page = pager.next_page(call.charge).await.map_err(|error| match error.code() {
                    // Sent back to meta, the client would go on in whichever table gets the name next.
                    Code::TableNotFound if pager.scan.cursor.is_some() => error.into(),
                    _ => Exception::in_region(error),
                })?;
                let ScanPage { stale, rows_examined, rows_filtered, ended_by_filter, ref next, .. } = page.rest;
                let is_last = next.is_none();
                if let Some(dropped) = self.results.add_page(page)? {
                    // The call may have been charged less: some of the row may be from earlier calls.
                    call.charge.release(dropped.saturating_sub(std::mem::take(&mut self.carried_bytes)));
                }
                batch.stale |= stale;
                batch.rows_scanned += rows_examined;
                batch.rows_filtered += rows_filtered;
                if is_last {
                    self.source = PageSource::Ended { by_filter: ended_by_filter };
                }
            }
            PageSource::Meta(scan) => match Box::pin(scan.next_page(cache, rows)).await? {
                Some(mut rows) => {
                    if call.client.is_java() {
                        // Java cannot read a longer key, and works a region's name out from the row's cells.
                        rows.iter_mut().for_each(|row| row.key.truncate(limits::ROW_KEY_BYTES));
                    }
                    call.reserve(rows.iter().map(|row| cells::row_memory(&row.key, &row.cells)).sum()).await?;
                    self.results.add_page(ScanPage { rows, ..ScanPage::default() }.into())?;
                }
                None => self.source = PageSource::Ended { by_filter: false },
            },
            PageSource::Ended { .. } => {}
        }
        Ok(())
    }
}
