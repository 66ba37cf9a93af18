use crate::support::*;
use rangebase_tests::{Cluster, Process, wait_until};
use serde_json::Value;

/// The kinds of operation in a run, which must have had no error.
async fn kinds(db: &Cluster, flags: &str) -> Vec<String> {
    let report = db.json(&format!("bench {flags} --concurrency 4")).await.remove(0);
    assert!(report["errors"] == 0 && report["ops_per_sec"].as_f64() > Some(0.0), "{report}");
    assert!(report["p50_ms"].as_f64() <= report["p999_ms"].as_f64(), "{report}");
    report["kinds"].as_object().unwrap().keys().cloned().collect()
}

#[tokio::test]
async fn every_workload_runs_across_regions_and_a_wrong_value_fails_it() {
    let db = Cluster::standalone().await;
    assert_refused(db.run("bench run --table empty").await, 1, &["bench load"]);
    assert_eq!(kinds(&db, "load --records 200 --regions 4").await, ["insert"]);
    assert_eq!((db.run("count usertable").await.ok().trim(), db.json("regions usertable").await.len()), ("200", 4));
    let mixes: [(_, &[_]); 7] = [
        ("a", &["read", "update"]),
        ("b", &["read", "update"]),
        ("c", &["read"]),
        ("d", &["insert", "read"]),
        ("e", &["insert", "scan"]),
        ("f", &["read", "read_update"]),
        ("scan", &["scan"]),
    ];
    for (workload, expected) in mixes {
        assert_eq!(kinds(&db, &format!("run --workload {workload} --operations 400")).await, expected);
    }
    assert_refused(db.run("bench run --distribution moving").await, 1, &["--keys sequential"]);

    db.run(&format!("put usertable {} f:field3 wrong", db.keys("scan usertable --limit 1").await)).await.ok();
    let output = db.run("bench run --workload c --distribution sequential --operations 400 --format json").await;
    assert!(serde_json::from_str::<Value>(&output.stdout).unwrap()["errors"].as_u64() > Some(0));
    assert!(output.failed().contains("wrong value in field3"));
}

#[tokio::test]
async fn a_time_series_grows_on_both_kinds_of_table() {
    let db = Cluster::standalone().await;
    for partition in ["range", "hash"] {
        let run = format!("run --workload timeseries --table {partition} --partition {partition} --operations 300");
        for _ in 0..2 {
            assert_eq!(kinds(&db, &run).await, ["insert", "scan"]);
        }
        let points = db.keys(&format!("scan {partition} --prefix series07/ --limit 4")).await;
        assert_eq!(points, [0, 1, 2, 3].map(|point| format!("series07/{point:014}")).join(" "));
    }
}

#[tokio::test]
async fn a_moving_hot_range_visits_each_region() {
    let db = Cluster::standalone().await;
    kinds(&db, "load --records 100 --keys sequential --regions 2").await;
    let flags = "bench run --workload c --distribution moving --hot-fraction 0.5 --hot-share 1 --hot-move 5s";
    let mut run = db.command(&words(&format!("{flags} --target 100 --duration 5m")));
    let _run = Process::spawn(&mut run, &db.folder().join("bench.log"));
    for hot in [0, 1] {
        wait_until("one region to take most reads", async || {
            let regions = db.json("regions usertable").await;
            let reads = |index: usize| regions[index]["reads_per_sec"].as_f64().unwrap();
            reads(hot) > 10.0 + 2.0 * reads(1 - hot)
        })
        .await;
    }
}
