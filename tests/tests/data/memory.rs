//! No caller of the data service takes the server past its memory, or keeps it from answering others.

use crate::raw::{RawPipe, batch, framed, get_of, header, nested};
use crate::support::*;
use futures::future::join_all;
use rangebase_client::{Mutation, Schema, Table};
use rangebase_proto::data_client::DataClient;
use rangebase_proto::net::Dialer;
use rangebase_proto::{self as wire, Code, edit, request, response, write};
use rangebase_tests::{Cluster, Node, wait_until};
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

const MIB: usize = 1 << 20;
const MEMORY: usize = 128 * MIB;
const USED: &str = "rangebase_memory_bytes{use=\"calls\"}";

struct Rig {
    cluster: Cluster,
    table: Table,
    table_id: u64,
}

impl Rig {
    /// With a row `small`.
    async fn start() -> Self {
        Self::with_memory("128MiB").await
    }

    async fn with_memory(memory: &str) -> Self {
        let cluster = Cluster::builder().flags(&["--memory", memory]).prepare();
        cluster.install_shim().await;
        cluster.start().await;
        let table = create(&cluster, Schema::new("t").family("f"), &[]).await;
        fill(&table, ["small"]).await;
        Self { table_id: cluster.table("t").await.schema().id, cluster, table }
    }

    fn server(&self) -> &Node {
        &self.cluster.servers[0]
    }

    async fn pipes(&self, count: usize) -> Vec<RawPipe> {
        join_all((0..count).map(|_| RawPipe::open(self.server()))).await
    }

    async fn metric(&self, name: &str) -> usize {
        self.server().metric(name).await.unwrap_or(0.0) as usize
    }

    async fn wait_for_metric(&self, name: &str, holds: impl Fn(usize) -> bool) {
        wait_until(name, async || holds(self.metric(name).await)).await;
    }

    /// As `Call`s on one connection, all at once. None may end without a response.
    async fn call_together(&self, address: &str, requests: Vec<request::Kind>) -> Vec<Result<(), Code>> {
        let data = DataClient::new(Dialer::default().dial(address).unwrap());
        let call = async |kind| {
            let request = wire::Request { id: 1, table_id: self.table_id, kind: Some(kind) };
            match data.clone().call(request).await.unwrap().into_inner().kind.unwrap() {
                response::Kind::Error(error) => Err(error.code()),
                _ => Ok(()),
            }
        };
        join_all(requests.into_iter().map(call)).await
    }

    /// Single attempts, so that a refusal is not hidden by a retry.
    async fn assert_small_calls_are_served(&self) {
        self.server().call(self.table_id, get_of("small")).await.unwrap();
        self.server().call(self.table_id, write_of("other", edit::Kind::Put, b"v".into())).await.unwrap();
    }

    #[track_caller]
    fn assert_peak_grew_less_than(&self, bytes: usize, before: u64) {
        let growth = (self.server().peak_memory() - before) as usize;
        assert!(growth < bytes, "the server's peak grew by {} MiB", growth / MIB);
    }
}

fn write_of(row: &str, kind: edit::Kind, value: Vec<u8>) -> request::Kind {
    let edit = wire::Edit { kind: kind.into(), family: "f".into(), value: value.into(), ..Default::default() };
    let mutation = wire::Mutation { row: row.to_owned().into(), edits: vec![edit], condition: None };
    request::Kind::Write(wire::Write { kind: Some(write::Kind::Mutation(mutation)), ..Default::default() })
}

#[tokio::test(flavor = "multi_thread")]
async fn callers_that_take_no_replies_are_cut_off_and_hold_up_nobody() {
    let (rig, value) = (Rig::start().await, noise(1, 10 * MIB));
    rig.table.put("large", "f", "q", &value).await.unwrap();
    let (before, pipes) = (rig.server().peak_memory(), rig.pipes(10).await);
    pipes.iter().for_each(|pipe| pipe.send(rig.table_id, vec![get_of("large"); 16]));
    rig.wait_for_metric(USED, |used| used >= 10 * MIB).await;
    rig.assert_small_calls_are_served().await;

    // A caller that does read gets its turn.
    assert!(rig.table.get("large").await.unwrap().value("f", "q") == Some(&value));
    assert!(rig.metric("rangebase_calls_cut_off_total").await > 0);
    rig.assert_peak_grew_less_than(2 * MEMORY, before);
    drop(pipes);
    rig.wait_for_metric(USED, |used| used == 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_results_of_appends_that_nobody_takes_are_bounded() {
    let rig = Rig::start().await;
    rig.server().call(rig.table_id, write_of("large", edit::Kind::Put, noise(1, 5 * MIB))).await.unwrap();
    let mut pipe = RawPipe::open(rig.server()).await;
    pipe.send(rig.table_id, vec![write_of("large", edit::Kind::Append, b"!".into()); 40]);
    rig.wait_for_metric("rangebase_requests_total{kind=\"write\"}", |answered| answered >= 42).await;
    rig.assert_small_calls_are_served().await;

    let mut results = 0;
    for _ in 0..40 {
        match pipe.answer().await {
            Ok((_, Ok(_))) => results += 1,
            Ok((_, Err(error))) => assert!(matches!(error.code(), Code::OutcomeUnknown | Code::Overloaded), "{error}"),
            Err(cut_off) => {
                assert_eq!(cut_off.code(), Code::Unavailable);
                break;
            }
        }
    }
    assert!(results <= 12, "the server kept {results} results");
}

#[tokio::test(flavor = "multi_thread")]
async fn callers_that_stop_inside_a_request_are_cut_off_and_hold_up_nobody() {
    let rig = Rig::start().await;
    let (before, mut pipes) = (rig.server().peak_memory(), rig.pipes(20).await);
    // One field, which the server would skip if it ever got all of it.
    let start = bytes::Bytes::from(framed(&nested(&[15], vec![0; 30 * MIB]))).slice(..20 * MIB);
    pipes.iter().for_each(|pipe| pipe.send_bytes(start.clone()));
    rig.wait_for_metric(USED, |used| used >= 30 * MIB).await;
    rig.assert_small_calls_are_served().await;

    // Larger than the memory for all calls together.
    let value = noise(1, 10 * MIB);
    rig.table.mutate(Mutation::new("large").put("f", "a", &value).put("f", "b", &value)).await.unwrap();
    let ends = pipes.iter_mut().map(|pipe| Box::pin(pipe.answer()));
    let cut_off = futures::future::select_all(ends).await.0.unwrap_err();
    assert!(cut_off.message.contains("held the server's memory"), "{cut_off}");
    rig.assert_peak_grew_less_than(2 * MEMORY, before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crowd_that_stops_inside_small_requests_holds_up_nobody() {
    let rig = Rig::start().await;
    let connection = Dialer::default().dial(&rig.server().address()).unwrap();
    let pipes = join_all((0..1500).map(|_| RawPipe::open_on(connection.clone()))).await;
    // Together they announce more than the memory for all calls, in sizes that would fill every gap.
    let lengths = std::iter::repeat_n(16_000, 1200).chain(std::iter::repeat(100));
    pipes.iter().zip(lengths).for_each(|(pipe, length)| pipe.send_bytes(header(length)));
    wait_until("the crowd to be cut off", async || {
        rig.assert_small_calls_are_served().await;
        rig.metric("rangebase_calls_cut_off_total").await >= 500
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flood_of_large_requests_is_slowed_or_refused_one_by_one() {
    let rig = Rig::start().await;
    let (before, mut pipes) = (rig.server().peak_memory(), rig.pipes(24).await);
    let requests = [get_of("small"), write_of("large", edit::Kind::Put, vec![0; 9 * MIB])];
    let message = bytes::Bytes::from(framed(&batch(rig.table_id, requests)));
    let exchange = async |pipe: &mut RawPipe| {
        pipe.send_bytes(message.clone());
        let answers = [pipe.answer().await.unwrap(), pipe.answer().await.unwrap()];
        let (_, written) = answers.into_iter().find(|(id, _)| *id == 2).unwrap();
        // The stream is as good as new.
        pipe.send(rig.table_id, [get_of("small")]);
        pipe.answer().await.unwrap().1.unwrap();
        written.map(drop).map_err(|error| error.code())
    };
    let outcomes = join_all(pipes.iter_mut().map(exchange)).await;
    let count = |wanted| outcomes.iter().filter(|&&outcome| outcome == wanted).count();
    let (written, refused) = (count(Ok(())), count(Err(Code::Overloaded)));
    assert!(written > 0 && refused > 0 && written + refused == pipes.len(), "{outcomes:?}");
    rig.assert_peak_grew_less_than(2 * MEMORY, before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_is_refused_before_it_is_decoded_and_its_neighbours_are_served() {
    let rig = Rig::start().await;
    let (before, mut pipe) = (rig.server().peak_memory(), RawPipe::open(rig.server()).await);
    let empty = |number, bytes: usize| nested(&[number], Vec::new()).repeat(bytes / 2);
    let in_filter = |kind, content| nested(&[3, 2, 4, kind], content);
    for (request, words) in [
        (nested(&[4, 2], empty(2, 8 * MIB)), "edits or more; the limit is 100000"),
        (nested(&[5], empty(1, 8 * MIB)), "ranges or more; the limit is 100000"),
        (nested(&[3, 2], empty(1, 8 * MIB)), "columns or more; the limit is 100000"),
        (nested(&[3, 2, 1], empty(2, 8 * MIB)), "columns or more; the limit is 100000"),
        (in_filter(1, empty(1, 3 * MIB)), "parts or more; the limit is 10000"),
        (in_filter(15, empty(1, 8 * MIB)), "the limit is 4194304"),
        (in_filter(24, empty(1, 3 * MIB)), "once decoded"),
        (in_filter(3, nested(&[3; 500], Vec::new())), "levels of nesting"),
    ] {
        let (neighbour, oversized) = (batch(rig.table_id, [get_of("small")]), [b"\x08\x07".to_vec(), request].concat());
        pipe.send_bytes(framed(&[&neighbour[..], &nested(&[1], oversized), &neighbour].concat()));
        for _ in 0..3 {
            match pipe.answer().await.unwrap() {
                (7, Err(error)) => {
                    assert!(error.code() == Code::LimitExceeded && error.message.contains(words), "{error}")
                }
                (id, answer) => assert!(id == 1 && answer.is_ok(), "{id}: {answer:?}"),
            }
        }
    }

    for (bytes, words) in [
        (framed(&empty(1, 8 * MIB)), "the limit is 100000"),
        (header(65 * MIB), "the limit is 67108864"),
        (framed(b"\x0a\x7f"), "not valid protobuf"),
    ] {
        let mut pipe = RawPipe::open(rig.server()).await;
        pipe.send_bytes(bytes);
        let broken = pipe.answer().await.unwrap_err();
        assert!(broken.message.contains(words), "{broken}");
    }
    rig.assert_peak_grew_less_than(MEMORY / 2, before);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_tables_waiting_writes_leave_room_for_anothers() {
    let rig = Rig::start().await;
    create(&rig.cluster, Schema::new("slow").family("f"), &[]).await.put("r", "f", "q", "").await.unwrap();
    let (slow_id, mut pipe) = (rig.cluster.table("slow").await.schema().id, RawPipe::open(rig.server()).await);
    rig.server().delay_syncs(Duration::from_millis(500));
    for _ in 0..100 {
        pipe.send(slow_id, (0..25).map(|row| write_of(&row.to_string(), edit::Kind::Put, vec![0; 10_000])));
    }
    let refusal = loop {
        if let (_, Err(refusal)) = pipe.answer().await.unwrap() {
            break refusal;
        }
    };
    assert!(refusal.code() == Code::Overloaded && refusal.message.contains("the table's waiting writes"), "{refusal}");
    rig.assert_small_calls_are_served().await;
    rig.server().delay_syncs(Duration::ZERO);
}

#[tokio::test(flavor = "multi_thread")]
async fn large_calls_that_wait_leave_their_connection_to_those_admitted() {
    let rig = Rig::with_memory("512MiB").await;
    let puts = vec![write_of("large", edit::Kind::Put, vec![0; 10 * MIB]); 16];
    let outcomes = rig.call_together(&rig.server().address(), puts).await;
    assert!(outcomes.contains(&Ok(())), "{outcomes:?}");
    assert!(outcomes.iter().all(|outcome| matches!(outcome, Ok(()) | Err(Code::Overloaded))), "{outcomes:?}");
    assert_eq!(rig.metric("rangebase_calls_cut_off_total").await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_write_is_admitted_beside_its_tables_small_ones() {
    let rig = Rig::start().await;
    let mut pipe = RawPipe::open(rig.server()).await;
    rig.server().delay_syncs(Duration::from_millis(200));
    pipe.send(rig.table_id, [1, 9 * MIB].map(|bytes| write_of("row", edit::Kind::Put, vec![0; bytes])));
    for _ in 0..2 {
        pipe.answer().await.unwrap().1.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_writes_own_request_leaves_room_for_its_result() {
    let rig = Rig::start().await;
    let append = |qualifier: &'static str| wire::Edit {
        kind: edit::Kind::Append.into(),
        family: "f".into(),
        qualifier: qualifier.into(),
        value: vec![0; 8 * MIB].into(),
        ..Default::default()
    };
    let mutation = wire::Mutation { row: "row".into(), edits: ["a", "b", "c"].map(append).into(), condition: None };
    let write = wire::Write { kind: Some(write::Kind::Mutation(mutation)), ..Default::default() };
    let mut pipe = RawPipe::open(rig.server()).await;
    pipe.send(rig.table_id, [request::Kind::Write(write)]);
    assert!(pipe.answer().await.unwrap().1.unwrap().encoded_len() > 24 * MIB);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_reader_holds_only_its_share_and_gets_every_result() {
    const GETS: usize = 300;
    let rig = Rig::start().await;
    rig.table.put("wide", "f", "q", noise(1, 100_000)).await.unwrap();
    // Each read gets a task, as one from the disk does.
    rig.server().failpoint("read_admitted", "pause").await;
    let mut pipe = RawPipe::open(rig.server()).await;
    pipe.send(rig.table_id, vec![get_of("wide"); GETS]);
    rig.wait_for_metric("rangebase_failpoint_reached_total{name=\"read_admitted\"}", |reads| reads >= GETS).await;
    rig.server().failpoint("read_admitted", "off").await;
    rig.wait_for_metric(USED, |used| used >= 2 * MIB).await;
    rig.server().call(rig.table_id, write_of("other", edit::Kind::Put, vec![0; 3 * MIB])).await.unwrap();
    for taken in 0..GETS {
        if taken % 30 == 0 {
            let used = rig.metric(USED).await;
            assert!(used < 10 * MIB, "calls hold {used} bytes");
        }
        pipe.answer().await.unwrap().1.unwrap();
    }
}

/// The address of a relay for one connection, which passes on at most 3 MB of replies a second.
async fn slow_link_to(server: &Node) -> String {
    let (listener, target) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), server.address());
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        let (mut requests, mut to_caller) = listener.accept().await.unwrap().0.into_split();
        let (mut replies, mut to_server) = TcpStream::connect(target).await.unwrap().into_split();
        tokio::spawn(async move { tokio::io::copy(&mut requests, &mut to_server).await });
        let mut buffer = vec![0; 64 << 10];
        while let Ok(bytes @ 1..) = replies.read(&mut buffer).await
            && to_caller.write_all(&buffer[..bytes]).await.is_ok()
        {
            tokio::time::sleep(Duration::from_micros(bytes as u64 / 3)).await;
        }
    });
    address
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_that_share_a_slow_connection_are_not_cut_off() {
    let rig = Rig::with_memory("1GiB").await;
    rig.table.put("wide", "f", "q", noise(1, 400_000)).await.unwrap();
    let outcomes = rig.call_together(&slow_link_to(rig.server()).await, vec![get_of("wide"); 70]).await;
    assert_eq!(outcomes, [Ok(()); 70]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_to_a_starting_server_gets_a_response() {
    // Without its master, it never gets further.
    let cluster = Cluster::builder().servers(1).prepare();
    let server = &cluster.servers[0];
    server.spawn();
    wait_until("the port to open", async || TcpStream::connect(server.address()).await.is_ok()).await;
    let mut data = DataClient::new(Dialer::default().dial(&server.address()).unwrap());
    let request = wire::Request { id: 7, table_id: 1, kind: Some(write_of("row", edit::Kind::Put, vec![0; MIB])) };
    let wire::Response { id, kind } = data.call(request).await.unwrap().into_inner();
    let Some(response::Kind::Error(error)) = kind else { panic!("{kind:?}") };
    assert!(id == 7 && error.code() == Code::WrongServer && error.message.contains("starting"), "{id}: {error}");
}
