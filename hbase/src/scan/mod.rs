//! Scan: opening, advancing, renewing and closing scanners.

mod leases;
mod results;
mod scanner;

pub use leases::Scanners;

use crate::exception::{Class, Exception, Result};
use crate::memory;
use crate::rpc::{Call, Reply, Room};
use crate::wire::shape;
use crate::{Shared, cells, wire};
use scanner::{Batch, Demand, Scanner};
use std::time::{Duration, Instant};

pub async fn scan(shared: &Shared, call: Call, room: Room<'_>) -> Result<Reply> {
    let mut request: wire::ScanRequest = wire::decode_request(&shape::SCAN_REQUEST, call.message, room.charge).await?;
    let scanners = &shared.scanners;
    let wanted = if request.renew { 0 } else { request.results_wanted.unwrap_or(u32::from(!request.close)) };
    let mut response = wire::ScanResponse {
        scanner_id: request.scanner_id,
        lease_ms: Some(scanners.lease.as_millis().min(i32::MAX as u128) as u32),
        ..Default::default()
    };
    let (id, charge, mut scanner) = match (request.scanner_id, request.region.take(), request.scan.take()) {
        (Some(id), ..) if request.close && wanted == 0 => {
            scanners.close(id);
            return Ok(Reply::new(&ended(response), Vec::new()));
        }
        (Some(id), ..) if request.renew => {
            scanners.renew(id, request.call_number)?;
            return Ok(Reply::new(&response, Vec::new()));
        }
        (Some(id), ..) => match scanners.take(id, request.call_number)? {
            Some((scanner, charge)) => (id, charge, scanner),
            None => return Ok(Reply::new(&ended(response), Vec::new())),
        },
        (None, Some(region), Some(scan)) => {
            let (id, charge) = scanners.begin();
            (id, charge, Scanner::open(shared, &region, scan, call.frame_bytes, room).await?)
        }
        _ => return Err(Exception::refusal("a scan needs a scanner id, or a region and what to scan")),
    };
    response.scanner_id = Some(id);

    let patience = call.header.timeout_ms.filter(|&ms| ms > 0).map(|ms| Duration::from_millis(ms.into()));
    let patience = patience.map_or(scanners.lease, |patience| patience.min(scanners.lease));
    // A small scan of Java 1.2 closes its scanner with each call, and would take a part of a row, or a heartbeat, for all.
    let takes_partial_rows = request.takes_partial_rows && !request.close;
    let demand = Demand {
        results: wanted as usize,
        rows: if request.rows_left == 0 { usize::MAX } else { request.rows_left as usize },
        takes_partial_rows,
        takes_end_apart: request.takes_heartbeats && !request.close,
        heartbeat_at: (takes_partial_rows && request.takes_heartbeats).then(|| Instant::now() + patience / 2),
    };
    let advanced: Result<Batch> = async {
        let batch = scanner.advance(&shared.directory, &demand, room).await?;
        if request.close || !batch.more_in_region || !batch.more_in_scan {
            scanners.close(id);
        } else if memory::hold_for_scanner(&charge, room.compute(|| scanner.detach())).await {
            scanners.keep(id, scanner, charge)?;
        } else {
            // The client gets these results, and then opens a new scanner after them.
            scanners.discard(id);
        }
        Ok(batch)
    }
    .await;
    let batch = advanced.map_err(|exception| {
        scanners.discard(id);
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
