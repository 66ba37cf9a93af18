//! `rangebase top`.

use crate::secured::{Secrets, WRITER};
use crate::slow_requests::{assert_has, letters, read_pages, whole_table};
use futures::future::try_join_all;
use rangebase_client::{Mutation, Partitioning, Schema};
use rangebase_proto::TopRequest;
use rangebase_proto::admin_client::AdminClient;
use rangebase_tests::{Cluster, wait_for, wait_until};
use serde_json::{Value, json};

/// The objects of one type.
async fn top(cluster: &Cluster, kind: &str, arguments: &[&str]) -> Vec<Value> {
    let objects = cluster.cli(&[&["top", "--format", "json"], arguments].concat()).await.json();
    objects.into_iter().filter(|object| object["type"] == kind).collect()
}

async fn wait_for_request(cluster: &Cluster, kind: &str, state: &str) -> Value {
    let is_wanted = |request: &Value| request["kind"] == kind && request["state"] == state;
    wait_for(&format!("a {kind} {state}"), async || top(cluster, "request", &[]).await.into_iter().find(is_wanted))
        .await
}

#[tokio::test(flavor = "multi_thread")]
async fn running_requests_are_listed_with_their_states_until_they_end() {
    let cluster = Cluster::standalone().await;
    let (table, node) = (letters(&cluster, "t", &[]).await, &cluster.servers[0]);
    letters(&cluster, "other", &[]).await;
    let (raw, region) = (cluster.table("t").await, cluster.route("t", "a").await.region.unwrap().id);
    let place = json!({ "server": node.address(), "table": "t", "region": region, "protocol": "grpc" });

    let mut scan = whole_table(1);
    node.failpoint("cold_read", "return").await;
    read_pages(&raw, &mut scan, 3).await;
    let paused = wait_for_request(&cluster, "scan", "between pages").await;
    assert_has(&paused, place.clone());
    assert_has(&paused, json!({ "start": "", "end": "", "pages": 3, "rows_examined": 3, "cells_returned": 6 }));
    assert!(paused["caller"].as_str().unwrap().starts_with("127.0.0.1:"), "{paused}");

    node.failpoint("read_in_lane", "pause").await;
    node.failpoint("hold_apply", "return").await;
    let look = async {
        assert_has(&wait_for_request(&cluster, "scan", "reading").await, json!({ "pages": 4, "rows_returned": 3 }));
        for (kind, state, row) in [("get", "reading", "b"), ("write", "committing", "new\\x0a")] {
            let request = wait_for_request(&cluster, kind, state).await;
            assert_has(&request, place.clone());
            assert_eq!(request["row"], row);
        }
        assert_eq!(top(&cluster, "request", &["t"]).await.len(), 3);
        assert_eq!(top(&cluster, "request", &["other"]).await.len(), 0);
        let oldest = cluster.cli(&["top", "--limit", "1"]).await;
        assert!(oldest.stdout.contains("page 4, 3 of 3 rows") && !oldest.stdout.contains("write "), "{oldest:?}");
        assert!(oldest.stderr.contains("past --limit: 2"), "{oldest:?}");

        node.failpoint("end_turn", "pause").await;
        node.failpoint("hold_apply", "off").await;
        wait_for_request(&cluster, "write", "applying").await;
        node.failpoint("end_turn", "off").await;
        node.failpoint("read_in_lane", "off").await;
    };
    // Too large to be applied on the spot, which would pause a thread that serves `top`.
    let put = table.put("new\n", "f", "q", vec![0; 200_000]);
    let (got, put, ..) = tokio::join!(table.get("b"), put, read_pages(&raw, &mut scan, usize::MAX), look);
    got.and(put).unwrap();
    wait_until("the list is empty", async || top(&cluster, "request", &[]).await.is_empty()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_older_idle_scan_does_not_hide_a_request_at_work() {
    let cluster = Cluster::standalone().await;
    let (table, node) = (letters(&cluster, "t", &[]).await, &cluster.servers[0]);
    let raw = cluster.table("t").await;
    node.failpoint("cold_read", "return").await;
    read_pages(&raw, &mut whole_table(1), 3).await;
    node.failpoint("read_in_lane", "pause").await;
    let look = async {
        wait_for_request(&cluster, "scan", "between pages").await;
        wait_for_request(&cluster, "get", "reading").await;
        assert_eq!(top(&cluster, "request", &["--limit", "1"]).await[0]["kind"], "get");
        node.failpoint("read_in_lane", "off").await;
    };
    tokio::join!(table.get("b"), look).0.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_hottest_and_the_largest_rows_are_named_by_their_row_keys() {
    let cluster = Cluster::standalone().await;
    let schema = Schema::new("t").family("f").family("g").partitioning(Partitioning::hash());
    let table = cluster.client().create_table(schema).await.unwrap();
    let grow =
        |column: u32| Mutation::new("grown").put(["f", "g"][column as usize % 2], format!("{column:04}"), "12345678");
    try_join_all((0..500).map(|column| table.mutate(grow(column)))).await.unwrap();
    try_join_all((0..50).map(|row| table.put(format!("small{row}"), "f", "q", "v"))).await.unwrap();
    table.put("medium", "f", "q", vec![0; 1000]).await.unwrap();

    let hot = wait_for("both rows to be hot", async || {
        try_join_all((0..100).map(|_| table.get("small7"))).await.unwrap();
        try_join_all((0..100).map(|column| table.mutate(grow(column)))).await.unwrap();
        Some(top(&cluster, "hot_row", &["--limit", "2"]).await).filter(|rows| rows.len() == 2)
    })
    .await;
    for (row, busy, quiet) in
        [("small7", "reads_per_sec", "writes_per_sec"), ("grown", "writes_per_sec", "reads_per_sec")]
    {
        let hot = hot.iter().find(|hot| hot["row"] == row).unwrap_or_else(|| panic!("no {row} in {hot:?}"));
        assert!(hot[busy].as_f64() > hot[quiet].as_f64(), "{hot}");
    }

    // A restart forgets what was written, so the row must be found in the store.
    cluster.servers[0].restart().await;
    cluster.wait_ready().await;
    let largest = async |first: &str| {
        let look = async || Some(top(&cluster, "large_row", &["t", "--limit", "2"]).await);
        wait_for(first, async || look().await.filter(|rows| rows.len() == 2 && rows[0]["row"] == first)).await
    };
    let rows = largest("grown").await;
    assert_has(&rows[0], json!({ "table": "t", "bytes": 500 * (4 + 8 + 8), "cells": 500 }));
    assert_has(&rows[1], json!({ "row": "medium", "bytes": 1009, "server": cluster.servers[0].address() }));
    table.mutate(Mutation::new("grown").delete_row()).await.unwrap();
    assert_eq!(top(&cluster, "large_row", &[]).await[0]["row"], "medium");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_that_grows_is_found_where_the_search_has_not_come() {
    let cluster = Cluster::standalone().await;
    let table = letters(&cluster, "t", &[]).await;
    cluster.servers[0].failpoint("no_row_search", "return").await;
    try_join_all((0..300).map(|column| table.put("grown", "f", format!("{column:03}"), "v"))).await.unwrap();
    let look = async || top(&cluster, "large_row", &[]).await.into_iter().find(|row| row["row"] == "grown");
    assert_has(&wait_for("the row", look).await, json!({ "cells": 300 }));
    assert!(cluster.cli(&["top"]).await.stderr.contains("has yet to search 1 of its 1 regions"));
}

#[tokio::test]
async fn top_needs_admin_rights_and_names_a_server_that_is_down() {
    let secrets = Secrets::new();
    let cluster = secrets.cluster().servers(2).start().await;
    letters(&cluster, "t", &[]).await;
    let mut writer = AdminClient::new(secrets.dialer(Some(WRITER), None).dial(&cluster.address()).unwrap());
    let refusal = writer.top(TopRequest { table: String::new(), limit: 1 }).await.unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::PermissionDenied);
    assert!(cluster.cli(&["top", "absent"]).await.failed().contains("absent"));
    assert_eq!(cluster.cli(&["top", "--limit", "0"]).await.code, Some(2));

    let leader = cluster.leader_of("t", "a").await.address();
    let other = cluster.servers.iter().find(|node| node.address() != leader).unwrap();
    other.kill();
    let notes = top(&cluster, "note", &[]).await;
    assert!(notes.iter().any(|note| note["note"].as_str().unwrap().starts_with(&other.address())), "{notes:?}");
    wait_until("the rows are listed", async || top(&cluster, "large_row", &[]).await.len() == 8).await;
}

/// util-linux's `script` provides the terminal.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn on_a_terminal_top_refreshes_until_ctrl_c() {
    use rangebase_tests::{Process, binary, command};
    use std::io::Write;

    let cluster = Cluster::standalone().await;
    let ((keyboard, mut keys), screen) = (std::io::pipe().unwrap(), cluster.folder().join("screen"));
    let mut terminal = command("script");
    let line = "\"$RANGEBASE\" top --once && exec \"$RANGEBASE\" top";
    terminal.args(["-qefc", line, "/dev/null"]).stdin(keyboard);
    terminal.env("RANGEBASE", binary()).env("RANGEBASE_CLUSTER", cluster.address());
    let mut top = Process::spawn(&mut terminal, &screen);
    let shows = |text: &str| std::fs::read_to_string(&screen).unwrap().contains(text);
    wait_until("the screen is drawn", async || shows("\x1b[2JRunning requests: none")).await;
    letters(&cluster, "newcomer", &[]).await;
    wait_until("the screen is drawn again", async || shows("newcomer")).await;
    keys.write_all(b"\x03").unwrap();
    assert!(wait_for("top to end", async || top.exit_status()).await.success());
}
