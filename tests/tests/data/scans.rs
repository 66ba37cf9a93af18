//! Scans across regions, and while the regions change.

use crate::support::*;
use rangebase_client::{
    Comparison, ErrorKind, Filter, Mutation, Partitioning, Row, RowRange, Rows, Scan, Schema, Splits, Table,
};
use rangebase_tests::Cluster;
use std::collections::BTreeSet;
use std::time::Duration;

const WIDE_CELLS: usize = 300;

#[tokio::test]
async fn ranges_limits_and_filters_carry_across_regions() {
    let (_cluster, table) = standalone(&["r0025", "r0050", "r0075"]).await;
    fill(&table, numbered(0..100)).await;
    let ranges = || Scan::ranges(["r0070".."r0080", "r0020".."r0030", "r0028".."r0032", "r0040".."r0040"]);
    let wanted = numbered((20..32).chain(70..80));
    assert_eq!(keys(&table, ranges()).await, wanted);
    assert_eq!(keys(&table, ranges().limit(15)).await, wanted[..15]);
    assert_eq!(keys(&table, ranges().reverse().limit(12)).await, numbered((30..32).chain(70..80).rev()));
    assert_eq!(keys(&table, ranges().limit(0)).await, [""; 0]);
    assert_eq!(keys(&table, Scan::ranges(Vec::<RowRange>::new())).await, [""; 0]);

    let mut mixed = keys(&table, ranges().parallel(3).page_bytes(50)).await;
    mixed.sort();
    assert_eq!(mixed, wanted);
    assert_eq!(keys(&table, ranges().parallel(3).limit(7)).await.into_iter().collect::<BTreeSet<_>>().len(), 7);
    assert_eq!(table.count(ranges().parallel(3)).await, Ok(22));
    assert_eq!(table.count(Scan::all().limit(30)).await, Ok(30));

    let not_r0060 = Filter::row(Comparison::not_equal("r0060"));
    for first_sixty in [Filter::page(60), Filter::inclusive_stop("r0059"), Filter::while_match(not_r0060)] {
        assert_eq!(keys(&table, Scan::all().filter(first_sixty).page_bytes(200)).await, numbered(0..60));
    }
    let fuzzy = Filter::fuzzy_row([b"r00?7".map(|byte| (byte != b'?').then_some(byte))]);
    assert_eq!(keys(&table, Scan::all().filter(fuzzy)).await, numbered((7..100).step_by(10)));
    let no_columns = Filter::column_range("q".."q");
    assert_eq!(table.count(Scan::all().filter(no_columns)).await, Ok(0));

    table.delete_range("r0010"..="r0089").await.unwrap();
    assert_eq!(keys(&table, Scan::all()).await, numbered((0..10).chain(90..100)));
}

#[tokio::test]
async fn a_hashed_table_spreads_its_parts_and_keeps_each_in_order() {
    let cluster = Cluster::standalone().await;
    let schema = Schema::new("t").family("f").partitioning(Partitioning::hash_before("/"));
    let table = cluster.client().create_table_with_splits(schema, Splits::even(4)).await.unwrap();
    let rows_of = |user: usize| (0..3).map(move |item| format!("user{user}/{item}"));
    fill(&table, (0..100).flat_map(rows_of)).await;

    assert_eq!(keys(&table, Scan::prefix("user7/")).await, Vec::from_iter(rows_of(7)));
    assert_eq!(keys(&table, Scan::range("user7/1"..="user7/2").reverse()).await, ["user7/2", "user7/1"]);
    assert_eq!(table.count(Scan::all().parallel(4)).await, Ok(300));
    assert_refused(table.scan(Scan::prefix("user7")).into_vec().await, ErrorKind::InvalidArgument, "hashed");
    assert_refused(table.delete_range("user1".."user2").await, ErrorKind::InvalidArgument, "hashed");
    table.delete_range(RowRange::prefix("user7/")).await.unwrap();
    assert_eq!(table.count(Scan::all()).await, Ok(297));

    let raw = cluster.table("t").await;
    for region in cluster.admin().list_regions("t").await.unwrap() {
        let ranges = vec![region.route.unwrap().region.unwrap().range().clone()];
        let rows = raw.count(rangebase_proto::Scan { ranges, ..Default::default() }, u64::MAX).await.unwrap();
        assert!((35..=115).contains(&rows), "a region has {rows} rows");
    }
}

#[tokio::test]
async fn a_scan_sees_each_row_once_while_its_region_splits_and_moves() {
    let cluster = Cluster::builder().servers(2).start().await;
    pause_balancer(&cluster).await;
    let table = create(&cluster, Schema::new("t").family("f").replicas(1), &[]).await;
    let rows = numbered(0..120);
    fill(&table, &rows).await;

    let mut scans = [Scan::all(), Scan::all().reverse()].map(|scan| (table.scan(scan.page_bytes(100)), Vec::new()));
    for key in ["r0025", "r0100", "r0060"] {
        for (scan, seen) in &mut scans {
            for _ in 0..18 {
                seen.push(text(scan.try_next().await.unwrap().unwrap().key()));
            }
        }
        cluster.client().split_table("t", key).await.unwrap();
        let home = cluster.leader_of("t", key).await.address();
        move_region(&cluster, "t", key, cluster.servers.iter().find(|node| node.address() != home).unwrap()).await;
    }
    for ((scan, mut seen), wanted) in scans.into_iter().zip([rows, numbered((0..120).rev())]) {
        seen.extend(scan.into_vec().await.unwrap().iter().map(|row| text(row.key())));
        assert_eq!(seen, wanted);
    }
}

/// Sets every cell of the wide row to `state`, atomically.
async fn rewrite_wide_row(table: &Table, state: usize) {
    let put = |row: Mutation, column| row.put("f", column, format!("{state:050}"));
    table.mutate(numbered(0..WIDE_CELLS).into_iter().fold(Mutation::new("wide"), put)).await.unwrap();
}

/// Asserts that the cells are all of the wide row, in one state.
fn assert_one_state(pieces: &[Row]) {
    let cells = || pieces.iter().flat_map(Row::cells);
    assert_eq!(cells().map(|cell| text(cell.qualifier())).collect::<Vec<_>>(), numbered(0..WIDE_CELLS));
    assert_eq!(cells().map(|cell| cell.value()).collect::<BTreeSet<_>>().len(), 1);
}

/// Reads to the end. Returns the pieces of the wide row that stand, and how often they were retracted.
async fn finish_wide_row(first: Row, rest: Rows) -> (Vec<Row>, usize) {
    let mut pieces = rest.into_vec().await.unwrap();
    assert_eq!(pieces.pop().unwrap().key(), b"z");
    pieces.insert(0, first);
    let retractions = pieces.iter().filter(|piece| piece.is_retraction()).count();
    (pieces.rsplit(Row::is_retraction).next().unwrap().to_vec(), retractions)
}

#[tokio::test]
async fn a_wide_row_never_mixes_two_states() {
    let cluster = Cluster::builder().servers(2).config("[regionserver]\nscan_lease = \"1s\"").start().await;
    pause_balancer(&cluster).await;
    let table = create(&cluster, Schema::new("t").family("f").replicas(1), &[]).await;
    fill(&table, ["z"]).await;
    rewrite_wide_row(&table, 0).await;
    let paged = || Scan::all().page_bytes(2000);

    for (state, trouble) in (1..).zip(["a write", "expiry", "a split", "a move", "a restart"]) {
        let mut rest = table.scan(paged().partial_rows());
        let first = rest.try_next().await.unwrap().unwrap();
        assert!(first.is_partial());
        let mut whole = table.scan(paged());
        // Polled once, so that it stands inside the row or just before it.
        assert!(futures::poll!(Box::pin(whole.try_next())).is_pending());
        rewrite_wide_row(&table, state).await;

        let home = cluster.leader_of("t", "wide").await;
        let other = cluster.servers.iter().find(|node| node.address() != home.address()).unwrap();
        match trouble {
            "expiry" => tokio::time::sleep(Duration::from_millis(2500)).await,
            "a split" => cluster.client().split_table("t", "wide").await.unwrap(),
            "a move" => move_region(&cluster, "t", "wide", other).await,
            "a restart" => home.restart().await,
            _ => {}
        }
        let (pieces, retractions) = finish_wide_row(first, rest).await;
        assert_one_state(&pieces);
        assert!(retractions > 0 || ["a write", "a split"].contains(&trouble), "the snapshot outlived {trouble}");
        assert_one_state(&whole.into_vec().await.unwrap()[..1]);
    }
}
