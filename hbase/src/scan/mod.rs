//! Scan: opening, advancing, renewing and closing scanners.

mod open;
mod results;
mod scanner;

pub use open::Scanners;

use crate::exception::{Class, Exception, Result};
use crate::rpc::{Call, Reply, Room};
use crate::scanners::hold_memory;
use crate::wire::shape;
use crate::{Shared, cells, wire};
use scanner::{Batch, Demand, Scanner};
use std::time::{Duration, Instant};

pub async fn scan(shared: &Shared, call: Call, room: Room<'_>) -> Result<Reply> {
    let mut request: wire::ScanRequest = wire::decode_request(&shape::SCAN_REQUEST, call.message, room.charge).await?;
    let (scanners, idle_timeout) = (&shared.scanners, shared.scanners.registry.idle_timeout);
    let wanted = if request.renew { 0 } else { request.results_wanted.unwrap_or(u32::from(!request.close)) };
    let mut response = wire::ScanResponse {
        scanner_id: request.scanner_id,
        lease_ms: Some(idle_timeout.as_millis().min(i32::MAX as u128) as u32),
        ..Default::default()
    };
    let open = match request.scanner_id {
        Some(id) if request.close && wanted == 0 => {
            scanners.close(id);
            return Ok(Reply::new(&ended(response), Vec::new()));
        }
        Some(id) => match scanners.begin_call(id, request.call_number)? {
            _ if request.renew => return Ok(Reply::new(&response, Vec::new())),
            None => return Ok(Reply::new(&ended(response), Vec::new())),
            open => open,
        },
        None => None,
    };
    let busy = || Exception::new(Class::OutOfOrderScan, "the scanner's previous call has not ended");
    let mut state = open.as_ref().map(|open| open.state.try_lock().map_err(|_| busy())).transpose()?;
    let (mut scanner, charge) = match (&mut state, request.region.take(), request.scan.take()) {
        (Some(state), ..) => state.take().ok_or_else(busy)?,
        (None, Some(region), Some(scan)) => {
            (Scanner::open(shared, &region, scan, call.frame_bytes, room).await?, scanners.registry.charge())
        }
        _ => return Err(Exception::refusal("a scan needs a scanner id, or a region and what to scan")),
    };
    // A scan that ends in its first call is never registered, but its client still expects an id.
    let mut id = request.scanner_id.unwrap_or_else(open::new_id);

    let timeout = call.header.timeout_ms.filter(|&ms| ms > 0).map(|ms| Duration::from_millis(ms.into()));
    let timeout = timeout.map_or(idle_timeout, |timeout| timeout.min(idle_timeout));
    // A small scan of Java 1.2 closes its scanner with each call, and would take a part of a row, or a heartbeat, for all.
    let takes_partial_rows = request.takes_partial_rows && !request.close;
    let demand = Demand {
        results: wanted as usize,
        rows: if request.rows_left == 0 { usize::MAX } else { request.rows_left as usize },
        takes_partial_rows,
        takes_end_apart: request.takes_heartbeats && !request.close,
        heartbeat_at: (takes_partial_rows && request.takes_heartbeats).then(|| Instant::now() + timeout / 2),
    };
    let advanced: Result<Batch> = async {
        let batch = scanner.advance(&shared.directory, &demand, room).await?;
        if request.close || !batch.more_in_region || !batch.more_in_scan {
            scanners.close(id);
        } else if !hold_memory(&charge, room.compute(|| scanner.detach())).await {
            // The client gets these results, and then opens a new scanner after them.
            scanners.registry.remove(id);
        } else if let Some(state) = &mut state {
            **state = Some((scanner, charge));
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
        return Ok(Reply::new(&response, Vec::new()));
    }
    Ok(room.compute(|| reply(response, batch, request.wants_metrics, room.in_block)))
}

/// It says nothing of the whole scan: Java before 1.4 asks once more at a region's end, and would skip the other regions.
fn ended(response: wire::ScanResponse) -> wire::ScanResponse {
    wire::ScanResponse { more_in_region: Some(false), ..response }
}

fn reply(mut response: wire::ScanResponse, batch: Batch, wants_metrics: bool, takes_blocks: bool) -> Reply {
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
        response.cells_per_result = batch.results.iter().map(|result| result.cells.len() as u32).collect();
        response.partial_per_result = batch.results.iter().map(|result| result.partial).collect();
        return Reply::new(&response, batch.results);
    }
    let inline = |result| wire::RowResult { stale: response.stale, ..cells::inline(result) };
    response.results = batch.results.into_iter().map(inline).collect();
    Reply::new(&response, Vec::new())
}
