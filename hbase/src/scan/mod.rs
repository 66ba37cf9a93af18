//! Scan: opening, advancing, renewing and closing scanners.

mod open;
mod results;
mod scanner;

pub use open::RpcScanners;

use crate::call::{RpcCall, RpcFrame, RpcReply};
use crate::cells::ResultRow;
use crate::exception::{Class, Exception, Result};
use crate::scanners::hold_memory;
use crate::wire::layout;
use crate::{GatewayState, cells, wire};
use scanner::{CallLimits, RegionScanner, ScanBatch};
use std::time::{Duration, Instant};

pub async fn scan(gateway: &GatewayState, frame: RpcFrame, call: RpcCall<'_>) -> Result<RpcReply> {
    let mut request: wire::ScanRequest =
        wire::decode_request(&layout::SCAN_REQUEST, frame.message, call.charge).await?;
    let (scanners, idle_timeout) = (&gateway.scanners, gateway.scanners.registry.idle_timeout);
    let wanted = if request.renew { 0 } else { request.results_wanted.unwrap_or(u32::from(!request.close)) };
    let mut response = wire::ScanResponse {
        scanner_id: request.scanner_id,
        lease_ms: Some(idle_timeout.as_millis().min(i32::MAX as u128) as u32),
        ..Default::default()
    };
    let open = match request.scanner_id {
        Some(id) if request.close && wanted == 0 => {
            scanners.close(id);
            return Ok(RpcReply::new(&ended(response), Vec::new()));
        }
        Some(id) => match scanners.begin_call(id, request.call_number)? {
            _ if request.renew => return Ok(RpcReply::new(&response, Vec::new())),
            None => return Ok(RpcReply::new(&ended(response), Vec::new())),
            open => open,
        },
        None => None,
    };
    let busy = || Exception::new(Class::OutOfOrderScan, "the scanner's previous call has not ended");
    let mut state = open.as_ref().map(|open| open.state.try_lock().map_err(|_| busy())).transpose()?;
    let (mut scanner, charge) = match (&mut state, request.region.take(), request.scan.take()) {
        (Some(state), ..) => state.take().ok_or_else(busy)?,
        (None, Some(region), Some(scan)) => {
            (RegionScanner::open(gateway, &region, scan, frame.frame_bytes, call).await?, scanners.registry.charge())
        }
        _ => return Err(Exception::refusal("a scan needs a scanner id, or a region and what to scan")),
    };
    // A scan that ends in its first call is never registered, but its client still expects an id.
    let mut id = request.scanner_id.unwrap_or_else(open::new_id);

    let timeout = frame.header.timeout_ms.filter(|&ms| ms > 0).map(|ms| Duration::from_millis(ms.into()));
    let timeout = timeout.map_or(idle_timeout, |timeout| timeout.min(idle_timeout));
    // Java 1.2's small scan closes its scanner with each call, and would take a partial row or a heartbeat as complete.
    let takes_partial_rows = request.takes_partial_rows && !request.close;
    let fetch = CallLimits {
        results: wanted as usize,
        rows: if request.rows_left == 0 { usize::MAX } else { request.rows_left as usize },
        takes_partial_rows,
        takes_end_apart: request.takes_heartbeats && !request.close,
        heartbeat_at: (takes_partial_rows && request.takes_heartbeats).then(|| Instant::now() + timeout / 2),
    };
    let advanced: Result<ScanBatch> = async {
        let batch = scanner.advance(&gateway.cache, &fetch, call).await?;
        if request.close || !batch.more_in_region || !batch.more_in_scan {
            scanners.close(id);
        } else if !hold_memory(&charge, call.compute(|| scanner.detach())).await {
            // The client gets these results, and then opens a new scanner after them.
            scanners.registry.remove(id);
        } else if let Some(state) = &mut state {
            **state = Some((scanner, charge));
            // Its idle time counts from the end of this call.
            scanners.registry.find(id);
        } else {
            id = scanners.insert(scanner, charge)?;
        }
        Ok(batch)
    }
    .await;
    response.scanner_id = Some(id);
    let batch = advanced.map_err(|exception| {
        scanners.registry.remove(id);
        // The scanner is gone, so a retry of this call is of no use; Java opens a new one after its last row.
        match (request.scanner_id, exception.class) {
            (Some(_), class) if class.is_retried() => Exception::new(Class::ScannerReset, exception.text),
            // The client has no scanner to reset yet.
            (None, Class::ScannerReset) => Exception::new(Class::RegionTooBusy, exception.text),
            _ => exception,
        }
    })?;
    if request.renew {
        return Ok(RpcReply::new(&response, Vec::new()));
    }
    Ok(call.compute(|| reply(response, batch, request.wants_metrics, call.in_block)))
}

/// The reply of a scanner that has ended. It leaves `more_in_scan` unset: Java before 1.4 asks once more at a region's
/// end, and would skip the other regions.
fn ended(response: wire::ScanResponse) -> wire::ScanResponse {
    wire::ScanResponse { more_in_region: Some(false), ..response }
}

fn reply(mut response: wire::ScanResponse, batch: ScanBatch, wants_metrics: bool, takes_blocks: bool) -> RpcReply {
    response.more_in_scan = Some(batch.more_in_scan);
    response.more_in_region = Some(batch.more_in_region);
    response.heartbeat = batch.heartbeat.then_some(true);
    response.cursor_row = batch.cursor_row.map(|value| wire::Blob { value });
    response.stale = batch.stale.then_some(true);
    if wants_metrics {
        let metrics = [("ROWS_SCANNED", batch.rows_scanned), ("ROWS_FILTERED", batch.rows_filtered)];
        let metrics = metrics.map(|(name, value)| wire::Metric { name: name.to_owned(), value }).into();
        response.metrics = Some(wire::ScanMetrics { metrics });
    }
    if takes_blocks {
        response.cells_per_result = batch.results.iter().map(|result| result.size().cells as u32).collect();
        response.partial_per_result = batch.results.iter().map(ResultRow::is_partial).collect();
        return RpcReply::new(&response, batch.results);
    }
    let inline = |result: ResultRow| wire::RowResult { stale: response.stale, ..cells::inline(result.into_cells()) };
    response.results = batch.results.into_iter().map(inline).collect();
    RpcReply::new(&response, Vec::new())
}
