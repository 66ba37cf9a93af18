//! Requests that decoding would blow up, and requests that never end.

use super::{MIB, Small};
use crate::client::*;
use crate::thrift_client::{ALL, FRAMED_BINARY, Text, Thrift, call, call_with_fields, puts, scan_of_row};
use prost::Message;
use rangebase_hbase::wire;
use std::io::Write;
use std::thread;

/// So many empty messages or strings as field `number`.
fn empties(number: u32, count: usize) -> Vec<u8> {
    field(number, &[]).repeat(count)
}

#[tokio::test]
async fn floods_of_empty_fields_are_refused_before_they_are_decoded() {
    let server = Small::start().await;
    let region = field(1, &server.table.encode_to_vec());
    let filtered = |name, arguments| {
        let object =
            [field(1, format!("org.apache.hadoop.hbase.filter.{name}").as_bytes()), field(2, arguments)].concat();
        nested(&[2], [field(1, b"r"), field(4, &object)].concat())
    };
    let (members, ranges) = (empties(2, 2_000_000), empties(1, 2_000_000));
    let floods = [
        ("Mutate", nested(&[2, 3], empties(2, 4 * MIB)), "100001 edits"),
        ("Mutate", nested(&[2], empties(3, 4 * MIB)), "more than 1000000 fields"),
        ("Get", nested(&[2, 2], empties(2, 4 * MIB)), "100001 columns"),
        ("Scan", nested(&[2], empties(19, 2 * MIB)), "more than 1000000 fields"),
        ("Multi", nested(&[1], empties(3, 4 * MIB)), "actions or more; the limit is 4000000"),
        ("Get", filtered("FilterList", &members), "10001 parts"),
        ("Get", filtered("MultiRowRangeFilter", &ranges), "listed items"),
        ("CreateTable", nested(&[1], empties(3, 4 * MIB)), "more than 250000 fields"),
    ];
    thread::scope(|scope| {
        for (method, flood, refusal) in &floods {
            let message = [if matches!(*method, "Multi" | "CreateTable") { &[] } else { &region[..] }, flood].concat();
            let node = &server.node;
            scope.spawn(move || assert_thrown(with_retries(|| Rpc::to(node).attempt(method, &message, &[])), refusal));
        }
    });
    let in_block = wire::Mutation { families: Vec::new(), cells_in_block: 2 * MIB as u32, ..put("r", "") };
    let request = wire::MutateRequest { region: server.table.clone(), mutation: in_block, ..Default::default() };
    assert_thrown(Rpc::to(&server.node).attempt("Mutate", &request.encode_to_vec(), &vec![0; 8 * MIB]), "edits");
    server.assert_serves_small_calls();
    server.assert_grew_less_than(100);
}

#[tokio::test]
async fn floods_of_thrift_values_are_decoded_one_at_a_time() {
    let server = Small::start().await;
    // A list of empty structs, of one byte each.
    let structs = |count: usize| [&b"\x0f\0\x09\x0c"[..], &(count as u32).to_be_bytes(), &vec![0; count]].concat();
    let send = |count| {
        let flood = call_with_fields("getRow", &[Text("t"), Text("r")], &structs(count));
        with_retries(|| Thrift::to(&server.node).exchange(&flood))
    };
    assert_thrown(send(8 * MIB), "the limit is 2000000");
    server.assert_grew_less_than(16);
    thread::scope(|scope| {
        (0..8).for_each(|_| drop(scope.spawn(|| assert_thrown(send(500_000), "does not offer field 9"))));
        server.assert_serves_small_calls();
    });
    server.assert_grew_less_than(100);
    let prefixes = format!("MultipleColumnPrefixFilter({}'')", "'',".repeat(2 * MIB));
    assert_thrown(Thrift::to(&server.node).open_scanner("t", scan_of_row("r", prefixes, 0)), "the limit is 4194304");
    Thrift::to(&server.node).open_scanner("t", scan_of_row("r", ALL, 0)).unwrap();
}

#[tokio::test]
async fn callers_that_stall_inside_a_request_give_way() {
    let server = Small::start().await;
    let value = bytes::Bytes::from(vec![1; 10 * MIB]);
    let mutate =
        wire::MutateRequest { region: server.table.clone(), mutation: put("r", value.clone()), ..Default::default() };
    let over_rpc = [greeting(None), request(1, None, "Mutate", &mutate.encode_to_vec(), &[])].concat();
    let arguments = puts("t", "r", [("f:q".into(), value)]);
    let over_thrift = call(FRAMED_BINARY, "mutateRow", &arguments);
    for (port, bytes) in [("hbase", &over_rpc), ("thrift", &over_thrift)] {
        let cut_before = server.node.metric("rangebase_stalled_callers_total").await;
        // One takes the pool, and one the overdraft.
        let mut stalled = [(); 2].map(|()| dial(&server.node.port(port)));
        stalled.iter_mut().for_each(|socket| socket.write_all(&bytes[..100_000]).unwrap());
        server.wait_for_held("both to have their room", |bytes| bytes >= 20 * MIB).await;
        server.assert_serves_small_calls();
        Thrift::to(&server.node).call("mutateRow", &arguments).unwrap();
        assert!(server.node.metric("rangebase_stalled_callers_total").await > cut_before);
        drop(stalled);
        server.wait_for_held("the memory to come back", |bytes| bytes == 0).await;
    }
}
