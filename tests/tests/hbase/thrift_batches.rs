//! Batches and pages over Thrift that are far larger than the gateway's share of memory.

use crate::client::assert_thrown;
use crate::thrift_client::{Binary, Flag, Int, List, Struct, Text, Thrift, Value};
use bytes::{Buf, Bytes};
use rangebase_tests::Cluster;

const MIB: usize = 1 << 20;

/// Its gateways have 16 MiB.
async fn small_server() -> (Cluster, Thrift) {
    let cluster = Cluster::builder().port("thrift").flags(&["--memory", "128MiB"]).start().await;
    cluster.cli(&["create", "t", "f"]).await.ok();
    let thrift = Thrift::to(&cluster.servers[0]);
    (cluster, thrift)
}

fn key(number: usize) -> Value {
    Binary(format!("{number:07}").into())
}

/// A put, or without a value a delete.
fn change(row: Value, column: impl Into<Bytes>, value: Option<Bytes>) -> Value {
    let mutation = vec![Flag(value.is_none()), Binary(column.into()), Binary(value.unwrap_or_default())];
    Struct(vec![row, List(vec![Struct(mutation)])])
}

fn mutate(thrift: &mut Thrift, changes: impl IntoIterator<Item = Value>) -> Result<Bytes, String> {
    thrift.call("mutateRows", &[Text("t"), List(changes.into_iter().collect())])
}

/// The number of rows that came, and their bytes.
fn get(thrift: &mut Thrift, keys: impl Iterator<Item = Value>) -> Result<(usize, usize), String> {
    let reply = thrift.call("getRows", &[Text("t"), List(keys.collect())])?;
    Ok((reply.slice(1..).get_u32() as usize, reply.len()))
}

#[tokio::test]
async fn a_batch_has_more_rows_than_a_request_of_the_rust_client() {
    const ROWS: usize = 100_100;
    let (_cluster, mut thrift) = small_server().await;
    mutate(&mut thrift, (0..ROWS).map(|number| change(key(number), "f:q", Some("v".into())))).unwrap();
    assert_eq!(get(&mut thrift, (5..ROWS + 5).map(key)).unwrap().0, ROWS - 5);
    let scanner = thrift.open_scanner("t", Vec::new()).unwrap();
    assert_eq!([thrift.next(scanner, 100_000), thrift.next(scanner, i32::MAX)], [Ok(100_000), Ok(100)]);
}

#[tokio::test]
async fn large_calls_and_replies_are_whole_up_to_their_limit() {
    let (cluster, mut thrift) = small_server().await;
    let value = Bytes::from(vec![7; MIB]);
    let puts = |count| (0..count).map(|number| change(key(number), "f:q", Some(value.clone())));
    mutate(&mut thrift, puts(80)).unwrap();
    let (rows, bytes) = get(&mut thrift, (0..100).map(key)).unwrap();
    assert_eq!((rows, bytes / MIB), (80, 80));
    let scanner = thrift.open_scanner("t", Vec::new()).unwrap();
    assert_eq!([75, 75, 75].map(|count| thrift.next(scanner, count)), [Ok(75), Ok(5), Ok(0)]);
    thrift.call("scannerClose", &[Int(scanner)]).unwrap();

    assert_thrown(get(&mut thrift, (0..256).map(|_| key(0))), "the limit is 268435456");
    assert_thrown(mutate(&mut thrift, puts(256)), "the limit is 268435456");
    assert_eq!(get(&mut Thrift::to(&cluster.servers[0]), (79..81).map(key)).unwrap().0, 1);
}

#[tokio::test]
async fn the_items_of_one_row_are_written_in_order_with_the_deletes_last() {
    let (cluster, mut thrift) = small_server().await;
    let large = Bytes::from(vec![7; 9 * MIB]);
    for row in ["together", "too large for one write"] {
        let fillers = if row == "together" { 0 } else { 4 };
        let put = |column: &'static str, value: &'static str| change(Text(row), column, Some(value.into()));
        let changes = [change(Text(row), "f:gone", None), put("f:kept", "first")]
            .into_iter()
            .chain((0..2000).map(|number| change(key(number), "f:q", Some("v".into()))))
            .chain((0..fillers).map(|number| change(Text(row), format!("f:{number}"), Some(large.clone()))))
            .chain([put("f:kept", "last"), put("f:gone", "put after the delete")]);
        mutate(&mut thrift, changes).unwrap();
        let found = cluster.cli(&["get", "t", row, "f:kept", "f:gone"]).await.ok();
        assert!(found.contains("last") && !found.contains("f:gone"), "{found}");
        assert_eq!(get(&mut thrift, [Text(row)].into_iter()).unwrap().1 / MIB, 9 * fillers);
    }
}

#[tokio::test]
async fn a_fault_at_the_end_of_a_batch_keeps_all_of_it_out() {
    let (_cluster, mut thrift) = small_server().await;
    for (last, cause) in [
        (change(key(0), "f", Some("v".into())), "FAMILY:QUALIFIER"),
        (Struct(vec![key(0), Int(1)]), "'mutations' (field 2) has the wrong Thrift type"),
    ] {
        let sound = (0..5000).map(|number| change(key(number), "f:q", Some("v".into())));
        assert_thrown(mutate(&mut thrift, sound.chain([last])), cause);
        assert_eq!(get(&mut thrift, (0..10).map(key)).unwrap().0, 0);
    }
}
