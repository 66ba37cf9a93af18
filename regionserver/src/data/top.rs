//! This server's part of `top`: its running requests, and its hottest and largest rows.

use super::large_rows::{self, ROWS_PER_TABLE};
use super::{DataService, Serving};
use crate::activity::{WaitingWrite, shown_key};
use crate::node::Node;
use rangebase_proto::cluster::region_activity_server::RegionActivity;
use rangebase_proto::cluster::{ReportRequest, TakenScans};
use rangebase_proto::{Empty, HotRow, RunningRequest, TopReport};
use rangebase_system::wall_clock_ms;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::time::timeout;
use tonic::{Request, Response, Status};

/// A busy driver or a hung disk costs the report one list, and not all. The master waits for longer than both together.
const DRIVER_TIMEOUT: Duration = Duration::from_millis(500);
const SEARCH_TIMEOUT: Duration = Duration::from_millis(1500);

#[tonic::async_trait]
impl RegionActivity for DataService {
    async fn report(&self, request: Request<ReportRequest>) -> Result<Response<TopReport>, Status> {
        let ReportRequest { table_id, limit } = request.into_inner();
        Ok(Response::new(report(self.0.get()?, table_id, (limit as usize).clamp(1, ROWS_PER_TABLE)).await))
    }

    async fn take_over(&self, request: Request<TakenScans>) -> Result<Response<Empty>, Status> {
        let activity = &self.0.get()?.calls.activity;
        request.get_ref().scans.iter().for_each(|scan| activity.give_up(scan));
        Ok(Response::new(Empty {}))
    }
}

/// `table_id` is 0 for all tables. Each note goes on from the server's name.
async fn report(serving: &Arc<Serving>, table_id: u64, limit: usize) -> TopReport {
    let mut report = TopReport { hot_rows: hot_rows(&serving.node, table_id, limit), ..TopReport::default() };
    let ask = serving.driver.ask(move |driver| Ok(driver.waiting_writes(table_id, limit)));
    let (writes, writes_left_out) = timeout(DRIVER_TIMEOUT, ask).await.ok().and_then(Result::ok).unwrap_or_else(|| {
        report.notes.push("is too busy to list its writes".to_owned());
        Default::default()
    });
    let (requests, left_out) = requests(serving, table_id, limit, writes);
    (report.requests, report.requests_left_out) = (requests, (left_out + writes_left_out) as u64);
    let (rows, notes) = match timeout(SEARCH_TIMEOUT, large_rows::search(serving, table_id, limit)).await {
        Ok(Ok(found)) => found,
        Ok(Err(error)) => (Vec::new(), vec![format!("could not look for large rows: {error}")]),
        Err(_) => (Vec::new(), vec!["is too busy to look for large rows".to_owned()]),
    };
    report.large_rows = rows;
    report.notes.extend(notes.into_iter().take(limit));
    report
}

/// The first requests by rank, and how many more there are.
fn requests(
    serving: &Serving,
    table_id: u64,
    limit: usize,
    mut writes: Vec<(WaitingWrite, &'static str)>,
) -> (Vec<RunningRequest>, usize) {
    let (activity, now, now_ms) = (&serving.calls.activity, Instant::now(), wall_clock_ms());
    let is_wanted = |id| [0, id].contains(&table_id);
    let mut reads = serving.waiting_reads.list();
    reads.retain(|read| is_wanted(read.subject().table_id));
    reads.sort_by_cached_key(|read| Reverse(read.age_us(now, now_ms)));
    let compiling = serving.compiling_writes.list().into_iter().filter(|write| is_wanted(write.table_id));
    writes.extend(compiling.map(|write| (WaitingWrite::clone(&write), "compiling")));
    writes.sort_by_key(|(write, _)| write.started);

    let running: BTreeSet<u64> = reads.iter().map(|read| read.tally().scan_id).collect();
    let mut requests = activity.between_pages(table_id);
    requests.retain(|paused| !running.contains(&paused.scan_id));
    let count = requests.len() + reads.len() + writes.len();
    requests.extend(reads.iter().take(limit).map(|read| read.describe(activity, now, now_ms)));
    requests.extend(writes.iter().take(limit).map(|(WaitingWrite { table_id, started, write }, state)| {
        RunningRequest {
            state: state.to_string(),
            age_us: now.saturating_duration_since(*started).as_micros() as u64,
            ..activity.describe(&write.subject(*table_id), write.region_id)
        }
    }));
    requests.sort_by_key(RunningRequest::rank);
    requests.truncate(limit);
    requests.iter_mut().for_each(|request| request.server.clone_from(&serving.node.config.server.address));
    (requests, count.saturating_sub(limit))
}

fn hot_rows(node: &Node, table_id: u64, limit: usize) -> Vec<HotRow> {
    let (mut views, mut rows, now) = (Vec::new(), Vec::new(), Instant::now());
    node.directory.visit(|view| views.extend([0, view.region.table_id].contains(&table_id).then(|| view.clone())));
    for view in &views {
        rows.extend(view.shared.traffic.hot_rows(now).into_iter().map(|(key, rates)| (view, key, rates)));
    }
    rows.sort_by(|(.., left), (.., right)| (right[0] + right[1]).total_cmp(&(left[0] + left[1])));
    let described = rows.into_iter().take(limit).map(|(view, key, [reads_per_sec, writes_per_sec])| HotRow {
        table: view.table.schema().name.clone(),
        region_id: view.region.id,
        row: shown_key(&view.table.schema().row_key(&key)),
        server: node.config.server.address.clone(),
        reads_per_sec,
        writes_per_sec,
    });
    described.collect()
}
