//! Cells that a read has found expired, under clocks that then fall behind.

use crate::rig::{Rig, TABLE, builder, get, increment, inspect, put, whole_table};
use rangebase_client::{Condition, Filter, Get, Mutation, Scan, Table};
use rangebase_proto::Edit;
use rangebase_tests::wait_until;
use std::time::Duration;

/// Longer than any test takes, so that only a step of the clocks ends a cell.
const TTL_MS: u64 = 600_000;
const STEP_MS: i64 = 700_000;

/// The table's one region has just been swept. The next sweep, which would log the time too, is an hour away.
async fn start(servers: usize) -> (Rig, Table) {
    let rig = Rig::under_shim(builder(servers), &[]).await;
    let client = rig.cluster.client();
    let sweeps_rarely = rangebase_client::Family::new("rare").ttl(Duration::from_secs(36_000));
    client.add_family(TABLE, sweeps_rarely).await.unwrap();
    let before = applied_index(&rig).await;
    write_mortal(&rig, put("swept", ""), 1).await;
    wait_until("a sweep", async || applied_index(&rig).await >= before + 2).await;
    let table = client.table(TABLE).await.unwrap();
    (rig, table)
}

async fn write_mortal(rig: &Rig, mut mutation: rangebase_proto::Mutation, ttl_ms: u64) {
    mutation.edits.iter_mut().for_each(|edit| edit.ttl_ms = Some(ttl_ms));
    rig.table.mutate(mutation, None, None).await.unwrap();
}

async fn applied_index(rig: &Rig) -> u64 {
    inspect(rig.cluster.leader_of(TABLE, "").await, rig.region("").await.id).await.unwrap().applied_index
}

fn set_clocks(rig: &Rig, offset_ms: i64) {
    rig.cluster.nodes().for_each(|node| node.offset_clock(offset_ms));
}

async fn is_found(table: &Table, read: &str, row: &'static str) -> bool {
    match read {
        "get" => !table.get(row).await.unwrap().is_empty(),
        "exists" => table.exists(row).await.unwrap(),
        "scan" => !table.scan(Scan::prefix(row)).into_vec().await.unwrap().is_empty(),
        "count" => table.count(Scan::prefix(row)).await.unwrap() > 0,
        "filter" => {
            let filter: Filter = "ValueFilter(=, 'regexstring:^v')".parse().unwrap();
            !table.get(Get::new(row).filter(filter)).await.unwrap().is_empty()
        }
        _ => table.key_filter(row..=row, 0.01).await.unwrap().keys() > 0,
    }
}

#[tokio::test]
async fn a_cell_that_any_read_found_expired_stays_so_when_the_clock_steps_back() {
    let (rig, table) = start(1).await;
    let mut returned = Vec::new();
    for (steps, read) in (1..).zip(["get", "exists", "scan", "count", "filter", "key filter"]) {
        write_mortal(&rig, put(read, "v"), TTL_MS).await;
        assert!(is_found(&table, read, read).await);
        set_clocks(&rig, steps * STEP_MS);
        wait_until("the cell to expire", async || !is_found(&table, read, read).await).await;
        let logged = applied_index(&rig).await;
        assert!(!is_found(&table, read, read).await);
        assert_eq!(applied_index(&rig).await, logged, "a second read has nothing to log");
        set_clocks(&rig, 0);
        returned.extend(rig.cell(read).await.map(|_| read));
    }
    assert!(returned.is_empty(), "the cell returned after {returned:?}");
}

#[tokio::test]
async fn an_expired_cell_returns_for_no_later_leader_and_no_write() {
    let (rig, table) = start(3).await;
    let [_, second, _] = rig.cast("").await;
    write_mortal(&rig, put("row", "old"), TTL_MS).await;
    write_mortal(&rig, put("text", "old"), TTL_MS).await;
    write_mortal(&rig, increment("total", 5), TTL_MS).await;
    set_clocks(&rig, STEP_MS);
    wait_until("the cells to expire", async || rig.rows().await.is_empty()).await;
    set_clocks(&rig, 0);

    rig.lead("", second).await;
    assert_eq!(rig.value("row").await, None);
    rig.cluster.nodes().for_each(|node| node.kill());
    rig.cluster.start().await;
    assert_eq!(rig.value("row").await, None);
    rig.split("m").await;
    assert_eq!(rig.value("row").await, None);
    rig.merge("a", "row").await;
    let claim = Mutation::new("row").put("f", "q", "new");
    assert_eq!(table.check_and_mutate(Condition::absent("f", "q"), claim).await, Ok(true));
    assert_eq!(table.append("text", "f", "q", "new").await.unwrap(), "new");
    assert_eq!(table.increment("total", "f", "q", 1).await, Ok(1));
}

#[tokio::test]
async fn a_page_that_waits_for_the_time_to_be_logged_keeps_its_place_in_a_wide_row() {
    let (rig, _) = start(1).await;
    rig.cluster.cli(&["create", "witness", "f"]).await.ok();
    let witness = rig.cluster.table("witness").await;
    let mut mortal = put("x", "v");
    mortal.edits[0].ttl_ms = Some(TTL_MS);
    witness.mutate(mortal.clone(), None, None).await.unwrap();
    rig.table.mutate(mortal, None, None).await.unwrap();
    let mut wide = put("wide", "v");
    let column = |index| Edit { qualifier: format!("q{index}").into(), ..wide.edits[0].clone() };
    wide.edits = (0..200).map(column).collect();
    rig.table.mutate(wide, None, None).await.unwrap();

    let first = rig.table.scan_page(&rangebase_proto::Scan { page_bytes: 1024, ..whole_table() }).await.unwrap();
    assert!(first.rows[0].partial);
    set_clocks(&rig, STEP_MS);
    wait_until("the step to show", async || !witness.get(get("x")).await.unwrap().exists).await;
    let (mut cells, mut cursor) = (first.rows[0].cells.len(), first.next);
    while cursor.is_some() {
        let page = rig.table.scan_page(&rangebase_proto::Scan { cursor, ..whole_table() }).await.unwrap();
        assert!(!page.row_restarted && page.rows.len() <= 1);
        assert!(page.rows.iter().all(|row| row.key == first.rows[0].key));
        cells += page.rows.iter().map(|row| row.cells.len()).sum::<usize>();
        cursor = page.next;
    }
    assert_eq!(cells, 200);
}
