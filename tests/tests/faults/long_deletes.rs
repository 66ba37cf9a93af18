//! A delete in a huge row, which is stored in steps.

use crate::rig::{Rig, builder, catch_up, get, inspect, standalone, whole_table};
use rangebase_proto::{
    ColumnCheck, Condition, Edit, FamilySelection, Get, Mutation, Result, Selection, WriteResult, column_check,
    condition, edit,
};
use rangebase_tests::{Node, cut_power, wait_until};
use tokio::task::JoinHandle;

const ROW: &str = "wide";
const CELLS: usize = 60_000;
/// Every thousandth cell is newer than the delete.
const KEPT: usize = CELLS / 1000;
const MIB: u64 = 1 << 20;

fn qualifier(number: usize) -> String {
    format!("{number:07}")
}

async fn fill(rig: &Rig, cells: usize) {
    let cell = |number: usize| Edit {
        family: "f".into(),
        qualifier: qualifier(number).into(),
        value: "v".into(),
        timestamp: Some(if number % 1000 == 500 { 2000 } else { 1000 }),
        ..Edit::default()
    };
    for first in (0..cells).step_by(5000) {
        let mutation = Mutation { row: ROW.into(), edits: (first..first + 5000).map(cell).collect(), condition: None };
        rig.table.mutate(mutation, None, None).await.unwrap();
    }
    // These writes take steps too.
    rig.cluster.wait_healthy().await;
    for node in rig.servers() {
        wait_until("the level to be known", async || node.metric("rangebase_feature_level").await > Some(1.0)).await;
    }
}

fn spawn(rig: &Rig, mutation: Mutation) -> JoinHandle<Result<WriteResult>> {
    let table = rig.table.clone();
    tokio::spawn(async move { table.mutate(mutation, None, None).await })
}

fn delete() -> Mutation {
    let edits = vec![Edit { kind: edit::Kind::DeleteRow.into(), timestamp: Some(1500), ..Edit::default() }];
    Mutation { row: ROW.into(), edits, condition: None }
}

async fn steps(node: &Node) -> f64 {
    node.metric("rangebase_apply_steps_total").await.unwrap_or(0.0)
}

/// Begins the delete, and holds it on these servers when a part of it is stored.
async fn hold_halfway(rig: &Rig, nodes: &[&Node]) -> JoinHandle<Result<WriteResult>> {
    let mut earlier = Vec::new();
    for node in nodes {
        earlier.push(steps(node).await);
        node.failpoint("apply_step", "1*off->pause").await;
    }
    let deleting = spawn(rig, delete());
    for (node, earlier) in nodes.iter().zip(earlier) {
        wait_until("the second step", async || steps(node).await >= earlier + 2.0).await;
    }
    deleting
}

async fn release(nodes: &[&Node]) {
    for node in nodes {
        node.failpoint("apply_step", "off").await;
    }
}

/// By a scan, whose pages end inside the row.
async fn count(rig: &Rig) -> usize {
    let (mut scan, mut cells) = (whole_table(), 0);
    scan.page_bytes = 200_000;
    loop {
        let page = rig.table.scan_page(&scan).await.unwrap();
        cells = if page.row_restarted { 0 } else { cells };
        cells += page.rows.iter().filter(|row| row.key == ROW).map(|row| row.cells.len()).sum::<usize>();
        scan.cursor = page.next;
        if scan.cursor.is_none() {
            return cells;
        }
    }
}

/// How many of the row's first and last cell a get finds.
async fn ends(rig: &Rig) -> usize {
    let qualifiers = [0, CELLS - 1].map(|number| qualifier(number).into()).into();
    let families = vec![FamilySelection { family: "f".into(), qualifiers, time_range: None }];
    let selection = Some(Selection { families, ..Selection::default() });
    rig.table.get(Get { selection, ..get(ROW) }).await.unwrap().cells.len()
}

#[tokio::test]
async fn reads_see_all_of_it_or_none_and_later_writes_come_after_it() {
    let rig = Rig::start(3).await;
    fill(&rig, CELLS).await;
    let deleting = hold_halfway(&rig, &rig.servers()).await;
    assert_eq!((ends(&rig).await, count(&rig).await), (2, CELLS));

    // The delete has not come to the last cell. It would take this put's cell too, were that put first.
    let last =
        Edit { family: "f".into(), qualifier: qualifier(CELLS - 1).into(), timestamp: Some(1), ..Edit::default() };
    let test = column_check::Test::Absent.into();
    let check = ColumnCheck { family: "f".into(), qualifier: last.qualifier.clone(), test, comparison: None };
    let condition = Some(Box::new(Condition { kind: Some(condition::Kind::Column(check)), time_range: None }));
    let putting = spawn(&rig, Mutation { row: ROW.into(), edits: vec![last], condition });
    let [leader, _, _] = rig.cast("").await;
    wait_until("the put to be committed", async || leader.metric("rangebase_apply_backlog_entries").await >= Some(2.0))
        .await;
    assert_eq!(ends(&rig).await, 2, "the lease is renewed, and nothing is acknowledged yet");
    assert!(!deleting.is_finished());

    release(&rig.servers()).await;
    deleting.await.unwrap().unwrap();
    assert!(!putting.await.unwrap().unwrap().condition_failed);
    assert_eq!((ends(&rig).await, count(&rig).await), (1, KEPT + 1));
    rig.cluster.wait_healthy().await;
}

#[tokio::test]
async fn other_regions_go_on_while_it_is_held() {
    let rig = Rig::start(3).await;
    rig.split("m").await;
    fill(&rig, CELLS).await;
    let deleting = hold_halfway(&rig, &rig.servers()).await;
    let rows = rig.outrun_log("a").await;
    rig.split("b").await;
    rig.cluster.cli(&["create", "other", "f"]).await.ok();
    rig.cluster.cli(&["put", "other", "row", "f:q", "v"]).await.ok();
    assert_eq!(rig.value("a199").await.as_ref(), rows.get("a199"));
    assert!(!deleting.is_finished());
    release(&rig.servers()).await;
    deleting.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_power_cut_halfway_leaves_it_whole() {
    let rig = Rig::start(3).await;
    fill(&rig, CELLS).await;
    let deleting = hold_halfway(&rig, &rig.servers()).await;
    rig.cluster.cli(&["flush", crate::rig::TABLE]).await.ok();
    cut_power(&rig.servers(), &mut rand::rng());
    rig.cluster.start().await;
    assert_eq!((ends(&rig).await, count(&rig).await), (0, KEPT));
    deleting.await.unwrap().unwrap();
    rig.cluster.wait_healthy().await;
}

#[tokio::test]
async fn it_is_finished_even_if_the_log_has_lost_it() {
    let rig = Rig::under_shim(standalone(), &["--durability", "os"]).await;
    fill(&rig, CELLS).await;
    let server = rig.servers()[0];
    hold_halfway(&rig, &[server]).await.abort();
    rig.cluster.cli(&["flush", crate::rig::TABLE]).await.ok();
    server.kill();
    std::fs::remove_dir_all(server.data_dir().join("regions/data/log")).unwrap();
    crate::logs::run_with(server, &["--recover", "--yes"]).await;
    rig.cluster.start().await;
    assert_eq!((ends(&rig).await, count(&rig).await), (0, KEPT));
    rig.put("later", "v").await;
    rig.cluster.wait_healthy().await;
}

#[tokio::test]
async fn a_split_a_move_and_a_check_wait_for_its_end() {
    let rig = Rig::under_shim(builder(4), &[]).await;
    fill(&rig, CELLS).await;
    let [leader, second, third, spare] = rig.cast("").await;
    let region = rig.region("").await.id;
    // The leader finishes, and so logs a split and a checksum that the others have yet to come to.
    hold_halfway(&rig, &[second, third]).await.await.unwrap().unwrap();
    let reshaping = async { tokio::join!(rig.split("m"), rig.cluster.wait_healthy()) };
    let releasing = async {
        let range = async |node| inspect(node, region).await.unwrap().region.unwrap().range().clone();
        wait_until("the leader to split", async || !range(leader).await.end.is_empty()).await;
        assert!(range(second).await.end.is_empty());
        release(&[second, third]).await;
    };
    tokio::join!(reshaping, releasing);
    catch_up(second, leader, region).await;
    rig.lead(ROW, second).await;
    assert_eq!(count(&rig).await, KEPT);

    // Now the leader is halfway when it is asked for a copy.
    fill(&rig, CELLS).await;
    let before = steps(second).await;
    second.failpoint("apply_step", "1*off->sleep(200)").await;
    let deleting = spawn(&rig, delete());
    wait_until("the second step", async || steps(second).await >= before + 2.0).await;
    rig.replace(ROW, third, spare).await;
    deleting.await.unwrap().unwrap();
    assert_eq!(count(&rig).await, KEPT);
    rig.cluster.wait_healthy().await;
}

#[tokio::test]
async fn its_table_can_be_dropped_halfway() {
    let rig = Rig::start(3).await;
    fill(&rig, CELLS).await;
    let [_, follower, _] = rig.cast("").await;
    follower.failpoint("apply_step", "sleep(2000)").await;
    spawn(&rig, delete()).await.unwrap().unwrap();
    rig.cluster.cli(&["drop", crate::rig::TABLE, "--yes"]).await.ok();
    wait_until("the replica to go", async || follower.metric("rangebase_replicas").await == Some(0.0)).await;
    follower.restart().await;
    rig.cluster.wait_ready().await;
    rig.cluster.wait_healthy().await;
}

#[tokio::test]
async fn its_memory_does_not_grow_with_the_row() {
    let rig = Rig::standalone().await;
    fill(&rig, 10 * CELLS).await;
    let server = rig.servers()[0];
    let before = server.peak_memory();
    spawn(&rig, delete()).await.unwrap().unwrap();
    // In one batch it would take some 250 MiB.
    assert!(server.peak_memory() < before + 32 * MIB, "from {before} to {} bytes", server.peak_memory());
    assert_eq!(count(&rig).await, 10 * KEPT);
}
