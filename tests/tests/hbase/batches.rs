//! Batches at sizes, and replies in forms, that depend on the client.

use crate::client::*;
use prost::Message;
use rangebase_hbase::wire;
use rangebase_tests::Node;

fn java(node: &Node, version: &str) -> Rpc {
    let named =
        wire::HeaderVersion { version: Some(wire::ClientVersion { text: version.into(), ..Default::default() }) };
    let greeting =
        wire::ConnectionHeader { service: "ClientService".into(), codec: Some(CODEC.into()), compressor: None };
    let header = [greeting.encode_to_vec(), named.encode_to_vec()].concat();
    Rpc::opening_with(node, &[&b"HBas\0\x50"[..], &counted(&header)].concat())
}

fn batch(region: &wire::RegionRef, actions: impl Iterator<Item = wire::Action>) -> wire::MultiRequest {
    let actions = actions.zip(0..).map(|(action, index)| wire::Action { index, ..action }).collect();
    let regions = vec![wire::RegionActions { region: region.clone(), actions, ..Default::default() }];
    wire::MultiRequest { regions, ..Default::default() }
}

fn write(mutation: wire::Mutation) -> wire::Action {
    wire::Action { mutation: Some(mutation.into()), ..Default::default() }
}

#[tokio::test]
async fn a_gets_cells_are_in_a_block_only_from_java_1_3_on() {
    let (cluster, node) = standalone("").await;
    cluster.cli(&["create", "t", "f"]).await.ok();
    let region = Rpc::to(&node).first_region("t");
    Rpc::to(&node).mutate(&region, put("r", "v")).unwrap();
    let inline_cells = |version| java(&node, version).get(&region, row("r")).unwrap().cells.len();
    assert_eq!(["", "1.2.12", "1.3.0", "2.0.0"].map(inline_cells), [1, 1, 0, 0]);
    let closest = wire::Get { closest_row_before: true, ..row("r") };
    assert_thrown(Rpc::to(&node).get(&region, closest), "exceptions.UnknownProtocolException");
}

#[tokio::test]
async fn a_reply_that_may_make_it_pause_never_sends_java_on_to_another_region() {
    let (cluster, node) = standalone("").await;
    cluster.cli(&["create", "t", "f", "--split-at", "m"]).await.ok();
    let mut rpc = Rpc::to(&node);
    let region = rpc.first_region("t");
    rpc.mutate(&region, put("a", "v")).unwrap();
    let mut says_more = |stop: &'static str, bytes_per_call| {
        let scan = wire::Scan { stop: stop.into(), bytes_per_call, ..Default::default() };
        let first = rpc.scan(wire::ScanRequest { takes_heartbeats: true, ..open(&region, scan, 10) }).unwrap();
        let last =
            rpc.scan(wire::ScanRequest { takes_heartbeats: true, ..next(first.scanner_id(), 10, None) }).unwrap();
        assert!(first.results.len() == 1 && last.results.is_empty() && !last.more_in_region());
        first.more_in_region()
    };
    assert_eq!(
        [says_more("", 1000), says_more("m", 1000), says_more("m", 1), says_more("", 1 << 20)],
        [true, false, true, false]
    );
}

#[tokio::test]
async fn a_call_that_closes_its_scanner_gets_whole_rows() {
    let (cluster, node) = standalone("").await;
    cluster.cli(&["create", "t", "f"]).await.ok();
    let mut rpc = Rpc::to(&node);
    let region = rpc.first_region("t");
    let mut wide = put("r", vec![0; 5000]);
    let first = wide.families[0].columns[0].clone();
    wide.families[0]
        .columns
        .extend(["r", "s"].map(|name| wire::ColumnEdit { qualifier: name.into(), ..first.clone() }));
    rpc.mutate(&region, wide).unwrap();
    let mut cells = |close| {
        let request = open(&region, wire::Scan { bytes_per_call: 1, ..Default::default() }, 1);
        rpc.scan(wire::ScanRequest { close, takes_partial_rows: true, ..request }).unwrap().results[0].cells.len()
    };
    assert!(cells(false) < 3);
    assert_eq!(cells(true), 3);
}

#[tokio::test]
async fn a_client_that_is_not_java_is_handed_actions_back_in_a_class_that_it_retries() {
    let (cluster, node) = standalone("").await;
    cluster.cli(&["create", "t", "f"]).await.ok();
    let region = Rpc::to(&node).first_region("t");
    Rpc::to(&node).mutate(&region, put("r", vec![0; 10 << 20])).unwrap();
    let gets =
        batch(&region, std::iter::repeat_n(wire::Action { get: Some(row("r").into()), ..Default::default() }, 15));
    for (version, class) in [("", ".RegionTooBusyException"), ("1.2.0", ".MultiActionResultTooLarge")] {
        let response: wire::MultiResponse = java(&node, version).call("Multi", &gets).unwrap();
        let outcomes = &response.regions[0].actions;
        assert!(outcomes[0].result.is_some() && outcomes[14].thrown.as_ref().unwrap().name.ends_with(class.as_bytes()));
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_batch_of_many_actions_takes_little_more_memory_than_its_frame() {
    const PUTS: usize = 400_000;
    let cluster = rangebase_tests::Cluster::builder().port("hbase").flags(&["--memory", "128MiB"]).start().await;
    let node = cluster.nodes().next().unwrap();
    cluster.cli(&["create", "t", "f"]).await.ok();
    let mut rpc = Rpc::to(node);
    let region = rpc.first_region("t");
    let before = node.peak_memory();
    let puts = batch(&region, (0..PUTS).map(|number| write(put((number % 50).to_string(), number.to_string()))));
    let response: wire::MultiResponse = rpc.call("Multi", &puts).unwrap();
    let outcomes = &response.regions[0].actions;
    assert!(outcomes.iter().map(|outcome| outcome.index).eq(0..PUTS as u32));
    assert!(outcomes.iter().all(|outcome| outcome.thrown.is_none()));
    assert_eq!(rpc.get(&region, row("49")).unwrap().cells[0].value, (PUTS - 1).to_string());
    let grown = node.peak_memory() - before;
    assert!(grown < 200 << 20, "it took {grown} bytes");
}

#[tokio::test]
async fn a_batch_stops_once_too_many_of_its_actions_have_failed() {
    let (cluster, node) = standalone("").await;
    cluster.cli(&["create", "t", "f"]).await.ok();
    let mut rpc = Rpc::to(&node);
    let region = rpc.first_region("t");
    let without_row = batch(&region, std::iter::repeat_n(write(put("", "v")), 100_001));
    assert_thrown(rpc.call::<wire::MultiResponse>("Multi", &without_row), "100000 failed actions");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_batch_may_have_256_mib_and_is_held_once() {
    const LIMIT: usize = 256 << 20;
    let cluster = rangebase_tests::Cluster::builder().port("hbase").flags(&["--memory", "128MiB"]).start().await;
    let node = cluster.nodes().next().unwrap();
    let before = node.peak_memory();
    let send = |frame_bytes: usize| {
        // The lengths of the message and of its one unknown field take four bytes each, and that field's key two.
        let envelope = request(1, None, "Multi", &[], &[]).len() - 4 + 3 + 4 + 2;
        Rpc::to(node).attempt("Multi", &field(100, &vec![0; frame_bytes - envelope]), &[]).map(drop)
    };
    send(LIMIT).unwrap();
    assert_thrown(send(LIMIT + 1), &format!("has {} bytes; the limit is {LIMIT}", LIMIT + 1));
    let grown = node.peak_memory() - before;
    assert!(grown < 300 << 20, "it took {grown} bytes");
}
