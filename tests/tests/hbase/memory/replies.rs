//! Large results, and callers that do not take them.

use super::{MIB, Small};
use crate::client::*;
use crate::thrift_client::{Binary, FRAMED_BINARY, List, Struct, Text, Thrift, call, puts};
use prost::Message;
use rangebase_hbase::wire::{self, mutation::Kind};
use std::io::Write;
use std::thread;

fn get_large(server: &Small) -> Vec<u8> {
    wire::GetRequest { region: server.table.clone(), get: row("large") }.encode_to_vec()
}

fn batch(server: &Small, actions: impl Iterator<Item = wire::Action>) -> wire::MultiRequest {
    let actions = actions.zip(0..).map(|(action, index)| wire::Action { index, ..action }).collect();
    let regions = vec![wire::RegionActions { region: server.table.clone(), actions, ..Default::default() }];
    wire::MultiRequest { regions, ..Default::default() }
}

/// `hogs` have asked for far more than the server has, and read nothing.
async fn outlast<T>(server: &Small, hogs: Vec<T>) {
    server.wait_for_count("rangebase_memory_waits_total").await;
    server.assert_serves_small_calls();
    let found = with_retries(|| Rpc::to(&server.node).get(&server.table, row("large"))).unwrap();
    assert_eq!(found.cells[0].value.len(), 10 * MIB);
    server.wait_for_count("rangebase_stalled_callers_total").await;
    server.assert_grew_less_than(128);
    drop(hogs);
    server.wait_for_held("the memory to come back", |bytes| bytes == 0).await;
}

#[tokio::test]
async fn gets_that_nobody_reads_hold_no_more_than_the_budget() {
    let server = Small::with_row(1, 10 * MIB).await;
    let limit = server.node.metric("rangebase_memory_limit_bytes{use=\"gateways\"}").await;
    assert_eq!(limit, Some(16.0 * MIB as f64));
    let asks = [greeting(Some(CODEC)), request(1, None, "Get", &get_large(&server), &[]).repeat(16)].concat();
    outlast(&server, (0..10).map(|_| Rpc::opening_with(&server.node, &asks)).collect()).await;
}

#[tokio::test]
async fn thrift_gets_that_nobody_reads_hold_no_more_than_the_budget() {
    let server = Small::with_row(1, 10 * MIB).await;
    let asks = call(FRAMED_BINARY, "getRow", &[Text("t"), Text("large")]).repeat(16);
    let mut hogs: Vec<_> = (0..16).map(|_| Thrift::to(&server.node)).collect();
    hogs.iter_mut().for_each(|hog| hog.0.write_all(&asks).unwrap());
    outlast(&server, hogs).await;
}

#[tokio::test]
async fn a_batch_of_large_gets_is_answered_in_part_or_refused_by_name() {
    let server = Small::with_row(1, 10 * MIB).await;
    let get = wire::Action { get: Some(row("large").into()), ..Default::default() };
    let request = batch(&server, std::iter::repeat_n(get, 1000));
    let ask = || {
        let mut rpc = Rpc::opening_with(&server.node, &greeting(Some(CODEC)));
        let mut response: wire::MultiResponse = with_retries(|| rpc.call("Multi", &request)).unwrap();
        let (found, rest): (Vec<_>, _) =
            response.regions.remove(0).actions.into_iter().partition(|it| it.thrown.is_none());
        let is_retried =
            |name: &[u8]| name.ends_with(b".MultiActionResultTooLarge") || name.ends_with(b"BusyException");
        assert!(rest.iter().all(|action| is_retried(&action.thrown.as_ref().unwrap().name)));
        found.len()
    };
    let found = thread::scope(|scope| [(); 8].map(|()| scope.spawn(ask)).map(|thread| thread.join().unwrap()));
    assert!(found.contains(&4), "{found:?}");
    server.assert_grew_less_than(250);

    let get_rows = |count| Thrift::to(&server.node).call("getRows", &[Text("t"), List(vec![Text("large"); count])]);
    assert!(get_rows(6).unwrap().len() > 60 * MIB);
    assert_thrown(get_rows(1000), "the limit is 268435456");
    server.assert_grew_less_than(250);
}

#[tokio::test]
async fn calls_larger_than_the_budget_all_get_through() {
    let server = Small::start().await;
    let column = |number: u8| (vec![b'f', b':', number].into(), vec![number; 6 * MIB].into());
    let write_and_read = |key: &'static str| {
        with_retries(|| Thrift::to(&server.node).call("mutateRow", &puts("t", key, (0..3).map(column)))).unwrap();
        // Its request is as far past the budget as its reply.
        let padded = wire::Get { attributes: vec![wire::Pair::new("padding", vec![0; 18 * MIB])], ..row(key) };
        let found = with_retries(|| Rpc::to(&server.node).get(&server.table, padded.clone())).unwrap();
        assert!(found.cells.iter().map(|cell| &cell.value).eq(&[0, 1, 2].map(|number| column(number).1)));
    };
    thread::scope(|scope| ["a", "b", "c", "d", "e"].map(|key| scope.spawn(move || write_and_read(key))).map(drop));
    server.wait_for_count("rangebase_memory_waits_total").await;
    server.wait_for_held("the memory to come back", |bytes| bytes == 0).await;
}

#[tokio::test]
async fn a_write_whose_result_would_be_huge_is_refused_before_it_takes_effect() {
    let server = Small::start().await;
    let key = bytes::Bytes::from(vec![b'k'; 30_000]);
    let mut increment = mutation(Kind::Increment, key.clone(), vec![1; 8]);
    let first = increment.families[0].columns[0].clone();
    let column = |number: u32| wire::ColumnEdit { qualifier: number.to_string().into(), ..first.clone() };
    increment.families[0].columns = (0..50_000).map(column).collect();
    let mut rpc = Rpc::to(&server.node);
    assert_thrown(rpc.mutate(&server.table, increment), "bytes of row keys");
    assert!(rpc.get(&server.table, wire::Get { row: key, ..Default::default() }).unwrap().cells.is_empty());
}

#[tokio::test]
async fn appends_return_cells_larger_than_the_budget() {
    let server = Small::with_row(1, 9 * MIB).await;
    let append = Struct(vec![Text("t"), Text("large"), List(vec![Text("f:0")]), List(vec![Binary("x".into())])]);
    assert!(Thrift::to(&server.node).call("append", &[append]).unwrap().len() > 9 * MIB);
    let mut append = mutation(Kind::Append, "large", "y");
    append.families[0].columns[0].qualifier = "0".into();
    let request =
        batch(&server, std::iter::repeat_n(wire::Action { mutation: Some(append.into()), ..Default::default() }, 6));
    let response: wire::MultiResponse = Rpc::to(&server.node).call("Multi", &request).unwrap();
    let length = |action: &wire::ActionOutcome| Some(action.result.as_ref()?.cells[0].value.len() - 9 * MIB);
    let lengths: Vec<_> = response.regions[0].actions.iter().map(length).collect();
    assert_eq!(lengths, [Some(2), Some(3), Some(4), Some(5), None, None]);
}

#[tokio::test]
async fn the_reads_of_a_caller_that_has_gone_are_dropped() {
    let server = Small::with_row(1, 1).await;
    server.node.failpoint("read_admitted", "pause").await;
    // To the server, a caller that closes only its own direction has gone too. That one can still hear why its read
    // ended.
    let rpc =
        Rpc::opening_with(&server.node, &[greeting(None), request(1, None, "Get", &get_large(&server), &[])].concat());
    let mut thrift = Thrift::to(&server.node);
    thrift.0.write_all(&call(FRAMED_BINARY, "getRow", &[Text("t"), Text("large")])).unwrap();
    for mut socket in [rpc.socket, thrift.0] {
        socket.shutdown(std::net::Shutdown::Write).unwrap();
        let answer = String::from_utf8_lossy(&read_counted(&mut socket).unwrap()).into_owned();
        assert!(answer.contains("the caller has closed its connection"), "{answer}");
    }
    server.wait_for_held("the memory to come back", |bytes| bytes == 0).await;
}
