//! The driver on the storage engine, and on a target that stalls.

use rangebase_proto::{Edit, Get, GetResult, Mutation, Result, Scan, ScanPage, TableSchema};
use rangebase_ycsb::{Baseline, Bench, KeyOrder, Limit, Report, Settings, Target, Workload, count_rows, schema};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

const RECORDS: u64 = 300;

fn settings(workload: Workload, keys: KeyOrder, records: u64) -> Settings {
    let distribution = workload.default_distribution();
    Settings { workload, distribution, keys, records, concurrency: 2, ops_per_sec: None, verify: true, max_errors: 5 }
}

fn open(folder: &Path) -> Baseline {
    Baseline::open(folder, 32 << 20).unwrap()
}

async fn run(target: impl Target, settings: Settings) -> Report {
    Bench::new(target, settings).run(Limit { operations: Some(RECORDS), duration: None }, |_, _| {}).await
}

#[tokio::test]
async fn every_workload_finds_what_the_others_wrote() {
    use Workload::*;
    let folder = tempfile::tempdir().unwrap();
    let mixes: [(_, &[_]); 9] = [
        (Load, &["insert"]),
        (A, &["read", "update"]),
        (B, &["read", "update"]),
        (C, &["read"]),
        (D, &["insert", "read"]),
        (E, &["insert", "scan"]),
        (F, &["read", "read_update"]),
        (Timeseries, &["insert", "scan"]),
        (Scan, &["scan"]),
    ];
    for (workload, kinds) in mixes {
        let keys = if workload == Timeseries { KeyOrder::Series } else { KeyOrder::Hashed };
        let target = open(folder.path());
        let records = count_rows(&target, keys).await.unwrap();
        let report = run(target, settings(workload, keys, records)).await;
        assert_eq!(report.first_error, None, "{workload:?}");
        assert!(report.all.operations >= RECORDS && report.kinds.keys().eq(kinds), "{workload:?}: {report:?}");
        let inserted = report.kinds.get("insert").map_or(0, |inserts| inserts.operations);
        assert_eq!(count_rows(&open(folder.path()), keys).await.unwrap(), records + inserted);
    }
}

#[tokio::test]
async fn missing_rows_and_wrong_values_are_errors() {
    let folder = tempfile::tempdir().unwrap();
    let reads = settings(Workload::C, KeyOrder::Sequential, 1);
    let report = run(open(folder.path()), reads.clone()).await;
    assert!(report.errors >= reads.max_errors && report.first_error.unwrap().ends_with("is missing"));

    run(open(folder.path()), settings(Workload::Load, KeyOrder::Sequential, 0)).await;
    let target = open(folder.path());
    let edit = Edit { family: "f".into(), qualifier: "field3".into(), value: "other".into(), ..Edit::default() };
    target.put(Mutation { row: KeyOrder::Sequential.key(0), edits: vec![edit], condition: None }).await.unwrap();
    assert!(run(target, reads).await.first_error.unwrap().ends_with("a wrong value in field3"));
}

/// Takes a second over its first put, and no time over the rest.
#[derive(Default)]
struct StallsOnce(AtomicBool);

impl Target for StallsOnce {
    const BLOCKS: bool = false;

    fn schema(&self) -> Arc<TableSchema> {
        schema("t").into()
    }

    async fn put(&self, _: Mutation) -> Result<()> {
        if !self.0.swap(true, Relaxed) {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    }

    async fn get(&self, _: Get) -> Result<GetResult> {
        unreachable!("a load reads nothing")
    }

    async fn scan_page(&self, _: &Scan) -> Result<ScanPage> {
        unreachable!("a load reads nothing")
    }
}

#[tokio::test]
async fn at_a_target_rate_a_stall_counts_against_every_operation_that_it_delays() {
    let load = Settings { concurrency: 1, ops_per_sec: Some(1000.0), ..settings(Workload::Load, KeyOrder::Hashed, 0) };
    let report = run(StallsOnce::default(), load).await;
    assert!(report.all.p50_ms > 700.0, "{report:?}");
}
