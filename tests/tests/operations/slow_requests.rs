//! Read statistics and the slow log.

#[allow(dead_code, reason = "the tests of HBase's ports use the rest")]
#[path = "../hbase/client.rs"]
mod hbase;

use futures::future::{join_all, try_join_all};
use hbase::Rpc;
use rangebase_client::internal::RawTable;
use rangebase_client::{Mutation, Partitioning, Scan, Schema, Splits, Table};
use rangebase_hbase::wire;
use rangebase_proto::{self as proto, KeyRange, ReadStats};
use rangebase_tests::{Builder, Cluster, wait_for};
use serde_json::{Value, json};
use std::io::Write;
use std::time::Instant;

/// Three pages that are held up for [`PAGE_DELAY`] pass the threshold, and one does not.
const CONFIG: &str = "[log]\nformat = 'json'\n[regionserver]\nslow_request = '250ms'\nscan_lease = '3s'";
const PAGE_DELAY: &str = "sleep(100)";
const LONG_DELAY: &str = "sleep(300)";

fn logging() -> Builder {
    Cluster::builder().config(CONFIG)
}

/// Rows `a` to `h` of two cells each, with a region from each of `splits` on.
pub async fn letters(cluster: &Cluster, name: &str, splits: &[&'static str]) -> Table {
    let (schema, splits) = (Schema::new(name).family("f").replicas(1), Splits::at(splits.iter().copied()));
    let table = cluster.client().create_table_with_splits(schema, splits).await.unwrap();
    let row = |key: char| Mutation::new(key.to_string()).put("f", "p", "secret").put("f", "q", key.to_string());
    try_join_all(('a'..='h').map(|key| table.mutate(row(key)))).await.unwrap();
    table
}

pub fn whole_table(page_rows: u32) -> proto::Scan {
    proto::Scan { ranges: vec![KeyRange::default()], page_rows, ..Default::default() }
}

/// Returns the pages' statistics.
pub async fn read_pages(table: &RawTable, scan: &mut proto::Scan, pages: usize) -> Vec<ReadStats> {
    let mut stats = Vec::new();
    while stats.len() < pages && (stats.is_empty() || scan.cursor.is_some()) {
        let page = table.scan_page(scan).await.unwrap();
        scan.cursor = page.next;
        stats.push(page.stats.unwrap());
    }
    stats
}

async fn delay_reads(cluster: &Cluster, action: &str) {
    join_all(cluster.servers.iter().map(|node| node.failpoint("read_admitted", action))).await;
}

/// Of all servers.
fn lines(cluster: &Cluster, table: &str, kind: &str) -> Vec<Value> {
    let logs: String = cluster.servers.iter().map(|node| node.log() + "\n").collect();
    let records = logs.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    records.filter(|line| line["message"] == "slow request" && line["table"] == table && line["kind"] == kind).collect()
}

/// Waits for a line, of which there must be only one.
async fn line(cluster: &Cluster, table: &str, kind: &str) -> Value {
    let look = async || Some(lines(cluster, table, kind)).filter(|lines| !lines.is_empty());
    let mut lines = wait_for(&format!("a slow {kind} of {table}"), look).await;
    assert_eq!(lines.len(), 1, "{lines:#?}");
    lines.remove(0)
}

#[track_caller]
pub fn assert_has(object: &Value, fields: Value) {
    for (name, value) in fields.as_object().unwrap() {
        assert_eq!(&object[name], value, "{name} in {object}");
    }
}

#[tokio::test]
async fn statistics_count_what_was_not_returned_and_the_time_of_every_attempt() {
    let cluster = Cluster::standalone().await;
    let (rows, node) = (letters(&cluster, "t", &[]).await, &cluster.servers[0]);
    let wide = (0..100).fold(Mutation::new("wide"), |row, column| row.put("f", format!("{column:02}"), "v"));
    rows.mutate(wide).await.unwrap();
    let (table, region_id) = (cluster.table("t").await, cluster.route("t", "a").await.region.unwrap().id);
    let get = async |row: &'static str, selection: Option<proto::Selection>| {
        let get = proto::Get { row: row.into(), selection, wants_stats: true, ..Default::default() };
        table.get(get).await.unwrap().stats.unwrap()
    };
    let page = async |scan| table.scan_page(&scan).await.unwrap().stats.unwrap();
    let examined = |stats: ReadStats| {
        assert_eq!(stats.region_id, region_id);
        (stats.rows_examined, stats.cells_examined)
    };
    let comparator = Some(proto::comparison::Comparator::Binary("no cell has this".into()));
    let kind = Some(proto::filter::Kind::Value(proto::Comparison { comparator, ..Default::default() }));
    let nothing = Some(proto::Selection { filter: Some(proto::Filter { kind }.into()), ..Default::default() });
    let families = vec![proto::FamilySelection { family: "f".into(), qualifiers: vec!["q".into()], time_range: None }];

    assert_eq!(table.get(proto::Get { row: "a".into(), ..Default::default() }).await.unwrap().stats, None);
    assert_eq!(examined(get("a", None).await), (1, 2));
    assert_eq!(examined(get("a", Some(proto::Selection { families, ..Default::default() })).await), (1, 2));
    assert_eq!(examined(get("missing", None).await), (0, 0));
    assert_eq!(examined(get("wide", nothing.clone()).await), (1, 100));
    assert_eq!(examined(page(whole_table(0)).await), (9, 116));
    assert_eq!(examined(page(whole_table(3)).await), (3, 6));
    assert_eq!(examined(page(proto::Scan { selection: nothing, reverse: true, ..whole_table(0) }).await), (9, 116));
    assert_eq!(examined(page(proto::Scan { count_only: true, ..whole_table(0) }).await), (9, 9));

    node.failpoint("read_admitted", "sleep(50)").await;
    node.failpoint("read_in_lane", "sleep(30)").await;
    let started = Instant::now();
    let stats = get("a", None).await;
    assert!(stats.wait_us >= 50_000 && stats.work_us >= 30_000, "{stats:?}");
    assert!(u128::from(stats.wait_us + stats.work_us) <= started.elapsed().as_micros());
    assert_eq!(examined(stats), (1, 2));
}

#[tokio::test]
async fn a_scan_of_quick_pages_across_servers_gives_one_line() {
    let cluster = logging().servers(2).start().await;
    cluster.cli(&["balancer", "pause"]).await.ok();
    letters(&cluster, "t", &["c", "e", "g"]).await;
    letters(&cluster, "later", &[]).await;
    for (key, server) in [("a", 0), ("c", 0), ("e", 0), ("g", 1)] {
        cluster.cli(&["move", "t", key, "--to", &cluster.servers[server].address()]).await.ok();
    }
    delay_reads(&cluster, PAGE_DELAY).await;
    cluster.cli(&["scan", "t", "--start", "b", "--filter", "ValueFilter(=, 'regexstring:^[dh]$')"]).await.ok();

    // This line comes only after the wait in which the first server would have given the scan up.
    delay_reads(&cluster, LONG_DELAY).await;
    cluster.cli(&["scan", "later", "--limit", "1"]).await.ok();
    assert_has(&line(&cluster, "later", "scan").await, json!({ "outcome": "limit", "rows_returned": 1 }));

    let line = line(&cluster, "t", "scan").await;
    let region = cluster.route("t", "h").await.region.unwrap().id;
    assert_has(&line, json!({ "outcome": "done", "protocol": "grpc", "region": region, "start": "b", "end": "" }));
    assert_has(&line, json!({ "filter": "regex,value", "pages": 4, "regions": 4 }));
    assert_has(&line, json!({ "rows_examined": 7, "cells_examined": 14, "rows_returned": 2, "cells_returned": 2 }));
    assert!(line["caller"].as_str().unwrap().starts_with("127.0.0.1:"), "{line}");
    assert!(line["wait_seconds"].as_f64().unwrap() >= 0.4 && !line.to_string().contains("[dh]"), "{line}");
}

#[tokio::test]
async fn a_scan_is_judged_however_it_is_made_and_however_it_ends() {
    let cluster = logging().start().await;
    let names = ["reversed", "counted", "keys", "dropped", "idle", "failed"];
    let tables = join_all(names.map(|name| letters(&cluster, name, &["c", "e", "g"]))).await;
    let (reversed, keys) = (&tables[0], &tables[2]);
    delay_reads(&cluster, PAGE_DELAY).await;

    let idle = cluster.table("idle").await;
    let (stats, ..) = tokio::join!(
        async { read_pages(&idle, &mut whole_table(1), 3).await },
        async { reversed.scan(Scan::all().reverse()).into_vec().await.unwrap() },
        async { cluster.cli(&["count", "counted"]).await.ok() },
        async { keys.key_filter(.., 0.01).await.unwrap() },
        async { read_pages(&cluster.table("dropped").await, &mut whole_table(0), 3).await },
        async {
            let (table, mut scan) = (cluster.table("failed").await, whole_table(0));
            read_pages(&table, &mut scan, 2).await;
            let families = vec![proto::FamilySelection { family: "absent".into(), ..Default::default() }];
            scan.selection = Some(proto::Selection { families, ..Default::default() });
            table.scan_page(&scan).await.unwrap_err()
        },
    );

    let whole = json!({ "outcome": "done", "regions": 4, "rows_returned": 8, "start": "", "end": "" });
    for (table, kind, fields) in [
        ("reversed", "scan", json!({ "reverse": true, "cells_returned": 16 })),
        ("counted", "scan", json!({ "count_only": true, "cells_returned": 0 })),
        ("keys", "key_filter", json!({ "rows_examined": 8 })),
    ] {
        let line = line(&cluster, table, kind).await;
        assert_has(&line, whole.clone());
        assert_has(&line, fields);
    }
    assert_has(&line(&cluster, "dropped", "scan").await, json!({ "outcome": "left", "pages": 3 }));
    assert_has(&line(&cluster, "failed", "scan").await, json!({ "outcome": "failed", "error": "FAMILY_NOT_FOUND" }));
    let line = line(&cluster, "idle", "scan").await;
    assert_has(&line, json!({ "outcome": "idle", "pages": 3, "rows_returned": 2 }));
    // The reader's pauses are not in it.
    let micros: u64 = stats.iter().map(|page| page.wait_us + page.work_us).sum();
    assert_eq!((line["seconds"].as_f64().unwrap() * 1e6).round() as u64, micros);
}

#[tokio::test]
async fn scans_that_do_not_fit_together_are_not_joined_and_hashes_are_no_range() {
    let cluster = logging().start().await;
    let table = letters(&cluster, "t", &["c", "e", "g"]).await;
    let hashed = Schema::new("hashed").family("f").partitioning(Partitioning::hash());
    let hashed = cluster.client().create_table_with_splits(hashed, Splits::at(["x", "y"])).await.unwrap();
    delay_reads(&cluster, LONG_DELAY).await;
    for range in ["c".."d", "e".."f"] {
        table.scan(Scan::range(range)).into_vec().await.unwrap();
    }
    hashed.count(Scan::all().parallel(3)).await.unwrap();
    let both =
        wait_for("a line for each", async || Some(lines(&cluster, "t", "scan")).filter(|lines| lines.len() == 2));
    assert!(both.await.iter().all(|line| line["regions"] == 1));
    assert_has(&line(&cluster, "hashed", "scan").await, json!({ "regions": 3, "start": "", "end": "" }));
}

#[tokio::test]
async fn lines_name_the_clients_of_the_gateways() {
    let cluster = logging().port("hbase").port("thrift").start().await;
    let node = &cluster.servers[0];
    tokio::join!(letters(&cluster, "t", &["c", "e", "g"]), letters(&cluster, "closed", &[]));
    let mut rpc = Rpc::to(node);
    let (regions, closed) = (rpc.regions("t"), rpc.first_region("closed"));
    let caller = json!({ "protocol": "hbase", "caller": rpc.socket.local_addr().unwrap().to_string() });

    delay_reads(&cluster, PAGE_DELAY).await;
    for (region, _) in &regions {
        assert_eq!(rpc.scan_all(region, wire::Scan::default(), 100).len(), 2);
    }
    let scanner = rpc.scan(hbase::open(&closed, wire::Scan::default(), 1)).unwrap().scanner_id();
    for _ in 0..2 {
        rpc.scan(hbase::next(scanner, 1, None)).unwrap();
    }
    rpc.scan(wire::ScanRequest { close: true, ..hbase::next(scanner, 0, None) }).unwrap();

    // Thrift's `getRow`, unframed: the message's header, two strings and the end of its arguments.
    delay_reads(&cluster, LONG_DELAY).await;
    let mut thrift = hbase::dial(&node.port("thrift"));
    thrift.write_all(b"\x80\x01\0\x01\0\0\0\x06getRow\0\0\0\x01\x0b\0\x01\0\0\0\x01t\x0b\0\x02\0\0\0\x01d\0").unwrap();
    let address = thrift.local_addr().unwrap().to_string();
    assert_has(&line(&cluster, "t", "get").await, json!({ "protocol": "thrift", "caller": address, "row": "d" }));

    for (table, fields) in [
        ("t", json!({ "outcome": "done", "regions": 4, "rows_returned": 8 })),
        ("closed", json!({ "outcome": "left", "pages": 3, "rows_returned": 3 })),
    ] {
        let line = line(&cluster, table, "scan").await;
        assert_has(&line, caller.clone());
        assert_has(&line, fields);
    }
}

#[tokio::test]
async fn a_flood_of_slow_gets_is_counted_and_hides_no_scan() {
    const GETS: u64 = 100;
    let cluster = logging().start().await;
    let table = letters(&cluster, "t", &[]).await;
    delay_reads(&cluster, LONG_DELAY).await;
    let (key, started) = ([&b"\x1b[2J\xff"[..], &[b'k'; 1000]].concat(), Instant::now());
    let gets = try_join_all((0..GETS).map(|_| table.get(key.clone())));
    tokio::try_join!(gets, table.scan(Scan::all()).into_vec()).unwrap();

    assert_has(&line(&cluster, "t", "scan").await, json!({ "rows_returned": 8 }));
    let gets = wait_for("every get to be logged or counted", async || {
        let gets = lines(&cluster, "t", "get");
        (gets.iter().map(|line| 1 + line["left_out"].as_u64().unwrap_or(0)).sum::<u64>() == GETS).then_some(gets)
    })
    .await;
    assert!(gets.len() as u64 <= 10 * (started.elapsed().as_secs() + 1), "{} lines", gets.len());
    assert_has(&gets[0], json!({ "row": format!("\\x1b[2J\\xff{}…", "k".repeat(95)), "rows_examined": 0 }));
    assert!(gets[0]["region"].is_u64() && gets[0]["caller"].is_string(), "{}", gets[0]);
}
