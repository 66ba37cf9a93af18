//! Scans that stop and go on elsewhere, and what reads say of their cost.

use crate::support::*;
use rangebase_client::{
    Cell, Comparison, Error, ErrorKind, Filter, Get, Mutation, PageToken, Partitioning, Row, Rows, Scan, Schema,
    Splits, Table,
};
use rangebase_tests::Cluster;

/// Reads each page with a new client, from the token's text.
async fn paged(cluster: &Cluster, table: &str, scan: &Scan, size: usize) -> Vec<String> {
    let (mut keys, mut token) = (Vec::new(), None::<String>);
    loop {
        let after = token.map(|token| token.parse::<PageToken>().unwrap());
        let table = cluster.client().table(table).await.unwrap();
        let page = table.page(scan.clone().limit(size as u64).after(after)).await.unwrap();
        assert!(page.rows.len() == size || (page.next.is_none() && !page.rows.is_empty()), "{page:?}");
        keys.extend(page.rows.iter().map(|row| text(row.key())));
        let Some(next) = page.next else { return keys };
        token = Some(next.to_string());
    }
}

async fn first_token(table: &Table, scan: Scan) -> PageToken {
    table.page(scan.limit(2)).await.unwrap().next.unwrap()
}

#[tokio::test]
async fn pages_give_the_whole_scan_in_every_order_and_partitioning() {
    let (cluster, ordered) = standalone(&["a/5", "b/"]).await;
    let hashed = async |name, partitioning| {
        let schema = Schema::new(name).family("f").partitioning(partitioning);
        cluster.client().create_table_with_splits(schema, Splits::even(3)).await.unwrap()
    };
    let (whole, by_part) =
        (hashed("whole", Partitioning::hash()).await, hashed("part", Partitioning::hash_before("/")).await);
    let tails: [&[u8]; 6] = [b"", b"\0", b"5", b"5\0", b"\xff", b"\xff\xff"];
    let rows: Vec<_> = [b"a/", b"b/", b"c/"].iter().flat_map(|stem| tails.map(|tail| [*stem, tail].concat())).collect();
    let odd = Scan::all().filter(Filter::row(Comparison::not_equal("b/5")));
    let parts = [Scan::prefix("b/"), Scan::ranges(["a/\0".."a/6", "c/5".."c0"]), Scan::range("a/5"..="a/5")];
    for (table, scans) in [(&ordered, &parts[..]), (&whole, &parts[2..]), (&by_part, &parts[..])] {
        fill(table, &rows).await;
        for scan in scans.iter().chain([&Scan::all(), &odd]).flat_map(|scan| [scan.clone(), scan.clone().reverse()]) {
            let all = keys(table, scan.clone()).await;
            for size in [1, 6] {
                assert_eq!(paged(&cluster, table.name(), &scan, size).await, all, "{table:?} {scan:?}");
            }
            let first = table.scan(scan.clone()).try_next().await.unwrap().unwrap();
            assert_eq!(keys(table, scan.clone().after_row(first.key())).await, all[1..]);
            assert_eq!(table.count(scan.clone().after_row(first.key()).parallel(2)).await, Ok(all.len() as u64 - 1));
            assert_eq!(keys(table, scan.after_row("")).await, all);
        }
    }
    for table in [&ordered, &by_part] {
        for (row, forward, backward) in [("a/9", 6, 0), ("b/1", 4, 2), ("c/", 0, 6)] {
            let scan = Scan::prefix("b/").after_row(row);
            assert_eq!(
                (table.count(scan.clone()).await, table.count(scan.reverse()).await),
                (Ok(forward), Ok(backward))
            );
        }
    }
    assert_refused(whole.scan(Scan::range("b"..)).into_vec().await, ErrorKind::InvalidArgument, "Scan::after");
}

#[tokio::test]
async fn a_token_marks_what_the_reader_took_and_outlives_its_row_a_split_and_a_restart() {
    let (cluster, table) = standalone(&[]).await;
    fill(&table, numbered(0..10)).await;
    apply_all(&table, (0..50).map(|cell| Mutation::new("r0003").put("g", cell.to_string(), noise(cell, 100)))).await;
    let scan = Scan::all().page_bytes(500).partial_rows();
    let mut rows = table.scan(scan.clone());
    assert_eq!(rows.token(), Ok(None));
    while !rows.try_next().await.unwrap().is_some_and(|row| row.key() == b"r0003" && row.is_partial()) {}
    let token = rows.token().unwrap();
    assert_eq!(table.scan(scan.after(token.clone())).token(), Ok(token.clone()));

    table.delete_row("r0002").await.unwrap();
    cluster.client().split_table("t", "r0005").await.unwrap();
    cluster.servers[0].restart().await;
    assert_eq!(keys(&table, Scan::all().after(token.clone())).await, numbered(3..10));
    assert_eq!(table.count(Scan::all().after(token)).await, Ok(7));
}

#[tokio::test]
async fn a_token_of_another_table_or_scan_is_refused() {
    let (cluster, table) = standalone(&[]).await;
    let other = create(&cluster, Schema::new("other").family("f"), &[]).await;
    for table in [&table, &other] {
        fill(table, numbered(0..5)).await;
    }
    let refused = async |table: &Table, scan: Scan, words| {
        assert_refused(table.page(scan.limit(1)).await, ErrorKind::InvalidArgument, words);
    };
    let token = first_token(&table, Scan::all()).await;
    refused(&other, Scan::all().after(token.clone()), "another table").await;
    refused(&table, Scan::all().reverse().after(token.clone()), "other direction").await;
    refused(&table, Scan::prefix("r").after(token.clone()), "other ranges").await;
    refused(&table, Scan::all().parallel(2), "parallel").await;
    refused(&table, Scan::all().partial_rows(), "partial").await;
    assert_refused(table.page(Scan::all()).await, ErrorKind::InvalidArgument, "limit");
    assert_refused(table.scan(Scan::all().parallel(2)).token(), ErrorKind::InvalidArgument, "parallel");

    // These two handles have cached the table as it was before.
    let unaware = cluster.client().table("t").await.unwrap();
    cluster.client().truncate_table("t").await.unwrap();
    let emptied = cluster.client().table("t").await.unwrap();
    fill(&emptied, numbered(0..5)).await;
    refused(&table, Scan::all().after(token), "truncated").await;
    assert_eq!(keys(&unaware, Scan::all().after(first_token(&emptied, Scan::all()).await)).await, numbered(2..5));
}

#[tokio::test]
async fn reads_tell_what_they_examined() {
    let (_cluster, table) = standalone(&["r0010", "r0020"]).await;
    let row = |key: &String| Mutation::new(key).put("f", "a", key).put("f", "b", "").put("f", "c", "");
    apply_all(&table, numbered(0..30).iter().map(row)).await;
    let rare = Scan::all().filter(Filter::value(Comparison::equal("r0025")));
    let mut rows = table.scan(rare.clone());
    while rows.try_next().await.unwrap().is_some() {}
    let (count, counted) = table.count_with_stats(rare.clone().parallel(3)).await.unwrap();
    let page = table.page(Scan::all().limit(100)).await.unwrap();
    assert_eq!((count, page.rows.len()), (1, 30));
    for stats in [rows.stats(), &counted, &page.stats] {
        assert_eq!((stats.regions(), stats.rows_examined(), stats.is_complete()), (3, 30, true), "{stats}");
        assert!((88..=90).contains(&stats.cells_examined()) && !stats.working().is_zero(), "{stats}");
    }
    let (row, stats) = table.get_with_stats(Get::new("r0001")).await.unwrap();
    assert_eq!((row.cells().len(), stats.regions(), stats.rows_examined(), stats.cells_examined()), (3, 1, 1, 3));
}

#[tokio::test]
async fn fakes_equal_what_a_server_returns() {
    let (_cluster, table) = standalone(&[]).await;
    let written = Mutation::new("r").put_at("g", "a", 1, "x").put_at("f", "b", 2, "y");
    table.mutate(written).await.unwrap();
    let fake = Row::new("r", [Cell::new("g", "a", 1, "x"), Cell::new("f", "b", 2, "y")]);
    assert_eq!(table.get("r").await, Ok(fake.clone()));

    let failure = Error::new(ErrorKind::Unavailable, "no leader");
    let mut rows: Rows = [Ok(fake.clone()), Err(failure.clone()), Ok(fake.clone())].into_iter().collect();
    assert!(failure.is_retryable());
    assert_eq!(
        [rows.try_next().await, rows.try_next().await, rows.try_next().await],
        [Ok(Some(fake)), Err(failure), Ok(None)]
    );
}
