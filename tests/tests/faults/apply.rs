//! Apply beside the Raft thread: its memory, its pace, and what a slow region leaves to the others.

use crate::rig::{Rig, TABLE, catch_up, increment, inspect, put, reached, visits};
use futures::stream::{self, StreamExt};
use rangebase_proto::{Edit, Mutation, WriteId, WriteResult, edit};
use rangebase_tests::{Builder, Node, cut_power, wait_until};

const MIB: f64 = (1 << 20) as f64;

async fn memory(node: &Node, name: &str) -> (f64, f64) {
    let metric = async |kind| node.metric(&format!("rangebase_memory_{kind}{{use=\"{name}\"}}")).await.unwrap_or(0.0);
    (metric("bytes").await, metric("limit_bytes").await)
}

async fn at_level_2(rig: &Rig) {
    for node in rig.servers() {
        wait_until("the feature level", async || node.metric("rangebase_feature_level").await > Some(1.0)).await;
    }
}

/// They start at "01", "02" and so on.
async fn with_regions(builder: Builder, count: usize) -> Rig {
    let flags: Vec<String> = (1..count).map(|region| format!("--split-at={region:02}")).collect();
    Rig::under_shim(builder, &flags.iter().map(String::as_str).collect::<Vec<_>>()).await
}

fn total(result: &WriteResult) -> i64 {
    i64::from_be_bytes(result.cells[0].value[..].try_into().unwrap())
}

/// The bytes that the Raft thread has read from files.
fn read_by_raft_thread(node: &Node) -> u64 {
    let threads = std::fs::read_dir(format!("/proc/{}/task", node.pid())).unwrap().map(|entry| entry.unwrap().path());
    let file = |thread: &std::path::Path, name| std::fs::read_to_string(thread.join(name)).unwrap_or_default();
    let driver = threads.into_iter().find(|thread| file(thread, "comm").trim() == "driver").unwrap();
    file(&driver, "io").lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse().unwrap()
}

#[tokio::test]
async fn the_raft_thread_reads_nothing_for_cold_rows_splits_or_a_follower_that_is_behind() {
    let builder = rangebase_tests::Cluster::builder().servers(3).flags(&["--memory", "64MiB"]);
    // So that this one thread runs every round.
    let rig = Rig::under_shim(builder.env("FAILPOINTS", "no_stand_in=return"), &[]).await;
    let [leader, _, behind] = rig.cast("").await;
    let (region, value) = (rig.region("").await.id, "x".repeat(3000));
    let write_all = async || {
        stream::iter(0..3000).for_each_concurrent(64, async |row| rig.put(&format!("{row:04}"), &value).await).await
    };
    behind.kill();
    // Several times the memory of the log's database.
    write_all().await;
    rig.cluster.cli(&["flush", TABLE]).await;
    leader.restart().await;
    rig.cluster.wait_ready().await;
    write_all().await;
    let leader = rig.cluster.leader_of(TABLE, "").await;
    behind.start().await;
    catch_up(behind, leader, region).await;
    assert_eq!(behind.metric("rangebase_replicas_rebuilt_total").await, None, "it came back by the log");
    rig.split("1500").await;
    rig.cluster.wait_healthy().await;
    for node in rig.servers() {
        // The allocator and the standard library read a few settings.
        assert!(read_by_raft_thread(node) < 3000, "{}: {} bytes", node.name(), read_by_raft_thread(node));
    }
}

#[tokio::test]
async fn a_split_that_waits_for_the_disk_holds_up_no_other_region() {
    let rig = Rig::start(3).await;
    rig.split("m").await;
    rig.cluster.wait_healthy().await;
    let mut earlier = Vec::new();
    for node in rig.servers() {
        earlier.push(visits(node, "store_change").await);
        node.failpoint("store_change", "pause").await;
    }
    let meanwhile = async {
        for (node, earlier) in rig.servers().into_iter().zip(earlier) {
            reached(node, "store_change", earlier + 1).await;
        }
        let rows = rig.outrun_log("x").await;
        assert_eq!(rig.value("x199").await.as_ref(), rows.get("x199"));
        for node in rig.servers() {
            node.failpoint("store_change", "off").await;
        }
    };
    rig.put("x", "the route is known").await;
    tokio::join!(rig.split("c"), meanwhile);
    rig.cluster.wait_healthy().await;
}

#[tokio::test]
async fn small_writes_to_large_rows_take_little_memory_also_when_replayed() {
    const ROWS: usize = 48;
    let rig = Rig::under_shim(crate::rig::builder(3), &[]).await;
    rig.cluster.cli(&["alter", TABLE, "f,versions=3"]).await.ok();
    at_level_2(&rig).await;
    let large = "x".repeat(4 << 20);
    for row in 0..ROWS {
        rig.put(&format!("{row:02}"), &large).await;
    }
    let [leader, follower, _] = rig.cast("").await;
    follower.failpoint("hold_apply", "return").await;
    let before = leader.peak_memory();
    // Each moves 4 MiB to the key of an older version. They come together, and so share entries.
    stream::iter(0..ROWS).for_each_concurrent(None, async |row| rig.put(&format!("{row:02}"), "small").await).await;
    follower.restart().await;
    catch_up(follower, leader, rig.region("").await.id).await;
    for node in [leader, follower] {
        let grown = node.peak_memory().saturating_sub(before) as f64 / MIB;
        assert!(grown < 64.0, "{} has grown by {grown} MiB, for rows of {} MiB", node.name(), 4 * ROWS);
    }
    rig.cluster.wait_healthy().await;
}

#[tokio::test]
async fn an_entry_that_a_power_cut_interrupts_is_applied_once() {
    let rig = Rig::start(3).await;
    at_level_2(&rig).await;
    let [leader, follower, _] = rig.cast("").await;
    // From now on it stores each write by itself, and stops in the middle of an entry.
    follower.failpoint("hold_apply", "return").await;
    follower.failpoint("end_turn", "40*return->pause").await;
    // Without ids, no retry cache hides a write that is applied twice.
    let add = async |_| total(&rig.write_at(leader, increment("count", 1), None).await.unwrap());
    leader.delay_syncs(std::time::Duration::from_millis(50));
    assert_eq!(stream::iter(0..400).map(add).buffer_unordered(400).collect::<Vec<_>>().await.iter().max(), Some(&400));
    leader.delay_syncs(std::time::Duration::ZERO);
    let turns = async || follower.metric("rangebase_apply_seconds_count").await.unwrap_or(0.0);
    let before = turns().await;
    follower.failpoint("hold_apply", "off").await;
    wait_until("some turns", async || turns().await >= before + 30.0).await;
    rig.cluster.cli(&["flush", TABLE]).await.ok();
    cut_power(&[follower], &mut rand::rng());
    rig.cluster.start().await;
    rig.cluster.wait_healthy().await;
    rig.lead("", follower).await;
    assert_eq!(total(&rig.table.mutate(increment("count", 0), None, None).await.unwrap()), 400);
}

#[tokio::test]
async fn retry_caches_beyond_their_memory_still_answer_retries() {
    const WRITES: u64 = 6000;
    let rig = with_regions(crate::rig::builder(3), 20).await;
    // As with HBase's nonces, each write has a chunk of its own, and the client never says what it has heard.
    let add = async |number: u64| {
        let id = WriteId { client: 7, sequence: number << 8, lowest_unanswered: 0, age_ms: 0 };
        total(&rig.table.mutate(increment(&format!("{:02}", number % 20), 1), Some(id), None).await.unwrap())
    };
    let add_all = async || stream::iter(0..WRITES).map(add).buffered(64).collect::<Vec<_>>().await;
    let first = add_all().await;
    rig.split("05x").await;
    rig.merge("10", "11").await;
    assert_eq!(add_all().await, first);
    for node in rig.servers() {
        let (used, limit) = memory(node, "receipts").await;
        assert!(used <= limit && limit < WRITES as f64 * 700.0 / 2.0, "{used} of {limit} bytes");
    }
}

#[tokio::test]
async fn a_hung_follower_and_one_that_does_not_apply_cost_no_more_than_the_share() {
    let builder = rangebase_tests::Cluster::builder().servers(3).flags(&["--memory", "64MiB"]);
    let rig = with_regions(builder, 50).await;
    let [writer, idle, hung] = rig.cast("").await;
    for row in 0..50 {
        rig.lead(&format!("{row:02}"), writer).await;
    }
    idle.failpoint("hold_apply", "return").await;
    hung.freeze();
    let (value, before) = ("x".repeat(256 << 10), idle.peak_memory());
    for round in 0..12 {
        stream::iter(0..50)
            .for_each_concurrent(8, async |row| rig.put(&format!("{row:02}-{round}"), &value).await)
            .await;
        for node in [writer, idle] {
            let (used, limit) = memory(node, "replication").await;
            assert!(used <= limit, "{} holds {used} of {limit} bytes", node.name());
        }
    }
    wait_until("the backlog", async || idle.metric("rangebase_apply_backlog_bytes").await > Some(140.0 * MIB)).await;
    assert!(((idle.peak_memory() - before) as f64) < 64.0 * MIB, "from {before} to {}", idle.peak_memory());
    idle.failpoint("hold_apply", "off").await;
    hung.thaw();
    rig.cluster.wait_healthy().await;
}

#[tokio::test]
async fn a_table_whose_compactions_lag_is_slowed_and_stopped_alone() {
    let rig = Rig::start(3).await;
    rig.cluster.cli(&["create", "other", "f"]).await.ok();
    let (other, table_id) = (rig.cluster.table("other").await, rig.table.schema().id);
    let [leader, follower, _] = rig.cast("").await;
    let region = rig.region("").await.id;
    follower.failpoint("postpone_compactions", &format!("1*return({table_id})")).await;
    let (mut rounds, mut limited_at) = (0, None);
    let applied = async |node| inspect(node, region).await.unwrap().applied_index;
    // Each round adds a file to level 0, until the follower applies no more.
    while follower.metric("rangebase_apply_backlog_entries").await < Some(3.0) {
        let edits =
            vec![Edit { family: "f".into(), kind: edit::Kind::Append.into(), value: "x".into(), ..Edit::default() }];
        rig.table.mutate(Mutation { edits, ..put("row", "") }, None, None).await.unwrap();
        let has_applied = async || applied(follower).await >= applied(leader).await;
        let is_limited = async || follower.metric("rangebase_throttled_tables").await == Some(1.0);
        wait_until("the follower to apply, or to hold back", async || has_applied().await || is_limited().await).await;
        rig.cluster.cli(&["flush", TABLE]).await.ok();
        limited_at = limited_at.or(is_limited().await.then_some(rounds));
        rounds += 1;
        assert!(rounds < 200, "the follower was never stopped");
    }
    assert!(limited_at.is_some_and(|first| first + 5 < rounds), "it was slowed at {limited_at:?} of {rounds}");
    other.mutate(put("row", "v"), None, None).await.unwrap();
    let other_region = rig.cluster.route("other", "").await.region.unwrap().id;
    catch_up(follower, rig.cluster.leader_of("other", "").await, other_region).await;
    assert_eq!(follower.metric("rangebase_write_stalled").await, Some(0.0));

    follower.failpoint("postpone_compactions", &format!("1*return(-{table_id})")).await;
    catch_up(follower, leader, region).await;
    rig.cluster.wait_healthy().await;
}
