//! Gathers the region servers' running requests and their hottest and largest rows into one report.

use crate::leader::LeaderState;
use crate::scheduler::ServerHealth;
use futures::future::join_all;
use rangebase_proto::cluster::ReportRequest;
use rangebase_proto::cluster::region_activity_client::RegionActivityClient;
use rangebase_proto::{Error, HotRow, Result, TopReport, TopRequest};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;
use tonic::Response;

const MOST_ITEMS: u32 = 100;
const REPORT_TIMEOUT: Duration = Duration::from_millis(2500);

pub async fn top(master: Arc<LeaderState>, TopRequest { table, limit }: TopRequest) -> Result<TopReport> {
    if !(1..=MOST_ITEMS).contains(&limit) {
        return Err(Error::invalid(format!("the limit is {limit}; it must be from 1 to {MOST_ITEMS}")));
    }
    let table_id = if table.is_empty() { 0 } else { master.catalog().table_named(&table)?.schema.id };
    let servers: Vec<_> = master.view(|view| {
        let servers = view.catalog.present_servers();
        servers.map(|server| (server.address.clone(), view.health(server.id) == ServerHealth::Dead)).collect()
    });
    let asked = ReportRequest { table_id, limit };
    let reports = join_all(servers.iter().map(|(address, is_dead)| ask(&master, address, *is_dead, asked))).await;
    Ok(merge(reports, limit as usize))
}

/// A server that gives no report gets one with a note.
async fn ask(master: &LeaderState, address: &str, is_dead: bool, asked: ReportRequest) -> TopReport {
    let call = async |link| match RegionActivityClient::new(link).report(asked).await {
        Err(status) if status.code() == tonic::Code::Unimplemented => Ok(Response::new(None)),
        answer => answer.map(|answer| answer.map(Some)),
    };
    let lacking = |note| TopReport { notes: vec![note], ..TopReport::default() };
    let mut report = match is_dead {
        true => lacking("is left out: it is dead".to_owned()),
        false => match master.context.rpc.call(address, REPORT_TIMEOUT, call).await {
            Ok(Some(report)) => report,
            Ok(None) => lacking("is left out: its release has no `top`".to_owned()),
            Err(error) => lacking(format!("is left out: {error}")),
        },
    };
    report.notes.iter_mut().for_each(|note| *note = format!("{address} {note}"));
    report
}

fn merge(reports: Vec<TopReport>, limit: usize) -> TopReport {
    let mut all = TopReport::default();
    for report in reports {
        all.requests.extend(report.requests);
        all.requests_left_out += report.requests_left_out;
        all.hot_rows.extend(report.hot_rows);
        all.large_rows.extend(report.large_rows);
        all.notes.extend(report.notes);
    }

    // A scan that has just moved is known to two servers, and the one with more of its pages is right.
    let mut scans = BTreeSet::new();
    all.requests.sort_by_key(|request| Reverse(request.work.map(|work| work.pages)));
    all.requests.retain(|request| request.scan_id == 0 || scans.insert(request.scan_id));
    all.requests.sort_by_key(|request| request.rank());
    all.requests_left_out += all.requests.len().saturating_sub(limit) as u64;
    all.requests.truncate(limit);

    // Followers serve the reads that allow staleness.
    let busiest_first = |left: &HotRow, right: &HotRow| {
        (right.reads_per_sec + right.writes_per_sec).total_cmp(&(left.reads_per_sec + left.writes_per_sec))
    };
    all.hot_rows.sort_by(busiest_first);
    let mut hot_rows = BTreeMap::<_, HotRow>::new();
    for row in std::mem::take(&mut all.hot_rows) {
        let blank = || HotRow { reads_per_sec: 0.0, writes_per_sec: 0.0, ..row.clone() };
        let sum = hot_rows.entry((row.region_id, row.row.clone())).or_insert_with(blank);
        sum.reads_per_sec += row.reads_per_sec;
        sum.writes_per_sec += row.writes_per_sec;
    }
    all.hot_rows.extend(hot_rows.into_values());
    all.hot_rows.sort_by(busiest_first);
    all.hot_rows.truncate(limit);

    // While a leadership moves, two servers may report the region.
    let mut reporters = BTreeMap::new();
    all.large_rows.sort_by_key(|row| Reverse(row.bytes));
    all.large_rows.retain(|row| *reporters.entry(row.region_id).or_insert_with(|| row.server.clone()) == row.server);
    all.large_rows.truncate(limit);
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use rangebase_proto::{LargeRow, ReadWork, RunningRequest};

    #[test]
    fn what_two_servers_report_is_shown_once() {
        let report = |server: &str, amount: u64| TopReport {
            requests: vec![RunningRequest {
                server: server.into(),
                scan_id: 7,
                work: Some(ReadWork { pages: amount, ..ReadWork::default() }),
                ..RunningRequest::default()
            }],
            hot_rows: vec![HotRow { server: server.into(), reads_per_sec: amount as f64, ..HotRow::default() }],
            large_rows: vec![LargeRow { server: server.into(), bytes: amount, ..LargeRow::default() }],
            ..TopReport::default()
        };
        let mut expected = report("b", 2);
        expected.hot_rows[0].reads_per_sec = 3.0;
        assert_eq!(merge(vec![report("a", 1), report("b", 2)], 10), expected);
    }
}
