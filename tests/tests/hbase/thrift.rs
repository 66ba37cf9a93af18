//! The Thrift port under bad input. `tests/compat` drives it with happybase.

use crate::thrift_client::{Flag, Int, List, Long, Struct, Text, Value, call};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rangebase_tests::Cluster;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

const MIB: u64 = 1 << 20;
/// Framed, and compact.
const DIALECTS: [(bool, bool); 4] = [(false, false), (false, true), (true, false), (true, true)];

fn connect(address: &str) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    socket
}

/// All that the server says until it closes the connection.
fn exchange(address: &str, request: &[u8]) -> String {
    let mut socket = connect(address);
    socket.write_all(request).unwrap();
    socket.shutdown(Shutdown::Write).unwrap();
    let mut reply = Vec::new();
    socket.read_to_end(&mut reply).unwrap();
    String::from_utf8_lossy(&reply).into_owned()
}

fn put(row: &'static str, value: &'static str) -> Vec<Value> {
    vec![Text("t"), Text(row), List(vec![Struct(vec![Flag(false), Text("f:q"), Text(value), Flag(true)])])]
}

fn valid_calls() -> Vec<Vec<u8>> {
    let columns = List(vec![Text("f"), Text("f:q")]);
    let filter = Text("SKIP ValueFilter(=,'regexstring:^a+') OR (PrefixFilter('r') AND PageFilter(3))");
    let scan = Struct(vec![Text("a"), Text("z"), Long(99), columns.clone(), Int(5), filter, Int(2), Flag(true)]);
    let calls = [
        ("mutateRow", put("r", "v")),
        ("getRowsWithColumnsTs", vec![Text("t"), List(vec![Text("r"), Text("s")]), columns, Long(i64::MAX)]),
        ("getVerTs", vec![Text("t"), Text("r"), Text("f:q"), Long(5), Int(3)]),
        ("atomicIncrement", vec![Text("t"), Text("r"), Text("f:n"), Long(-1)]),
        ("append", vec![Struct(vec![Text("t"), Text("r"), List(vec![Text("f:a")]), List(vec![Text("x")])])]),
        ("scannerOpenWithScan", vec![Text("t"), scan]),
        ("scannerGetList", vec![Int(1), Int(10)]),
        ("getRegionInfo", vec![Text("t,r,99999999999999")]),
    ];
    DIALECTS.iter().flat_map(|&dialect| calls.iter().map(move |(name, fields)| call(dialect, name, fields))).collect()
}

fn garble(bytes: &mut Vec<u8>, random: &mut StdRng) {
    let at = random.random_range(0..bytes.len());
    match random.random_range(0..5) {
        0 => bytes[at] = random.random(),
        1 => bytes[at] ^= 1 << random.random_range(0..8),
        2 => drop(bytes.splice(at..at, [0x7f, 0xff, 0xff, 0xff, 0x07])),
        3 => drop(bytes.splice(at..at, [0x0c, 0, 1, 0x1c].repeat(random.random_range(1..500)))),
        _ => drop(bytes.remove(at)),
    }
}

async fn server_with_table() -> (Cluster, String) {
    let cluster = Cluster::builder().port("thrift").start().await;
    cluster.cli(&["create", "t", "f"]).await.ok();
    let address = cluster.servers[0].port("thrift");
    (cluster, address)
}

fn assert_serves(address: &str) {
    for dialect in DIALECTS {
        let calls =
            [call(dialect, "mutateRow", &put("last", "kept")), call(dialect, "getRow", &[Text("t"), Text("last")])];
        let replies = exchange(address, &calls.concat());
        assert!(replies.contains("kept"), "{replies:?}");
    }
}

#[tokio::test]
async fn calls_go_to_the_table_that_has_the_name_now() {
    let (cluster, address) = server_with_table().await;
    let send = |method, arguments: &[Value]| exchange(&address, &call(DIALECTS[0], method, arguments));
    let replace_with = async |table, former| {
        cluster.cli(&["rename", "t", former]).await.ok();
        cluster.cli(&["rename", table, "t"]).await.ok();
    };
    cluster.cli(&["create", "restored", "f"]).await.ok();
    cluster.cli(&["create", "hashed", "f", "--partition", "hash"]).await.ok();
    send("mutateRow", &put("r", "before"));
    replace_with("restored", "damaged").await;
    send("mutateRow", &put("r", "after"));
    assert!(cluster.cli(&["get", "damaged", "r"]).await.ok().contains("before"));
    assert!(cluster.cli(&["get", "t", "r"]).await.ok().contains("after"));

    let get = || send("getRow", &[Text("t"), Text("r")]);
    replace_with("damaged", "restored").await;
    assert!(get().contains("before"));

    // A refusal of the table's partitioning does not outlive its hold on the name.
    replace_with("hashed", "damaged").await;
    assert!(!get().contains("before"));
    assert!(get().contains("hash-partitioned"));
    replace_with("restored", "hashed").await;
    assert!(get().contains("after"));
}

#[tokio::test]
async fn truncated_and_garbled_calls_are_answered_and_the_server_keeps_serving() {
    let (cluster, address) = server_with_table().await;
    assert_serves(&address);
    let before = cluster.servers[0].peak_memory();
    let mut random = StdRng::seed_from_u64(1);
    for call in valid_calls() {
        for _ in 0..20 {
            let reply = exchange(&address, &call[..random.random_range(1..call.len())]);
            assert!(reply.contains("closed inside a call"), "{reply:?}");
        }
        for _ in 0..80 {
            let mut bytes = call.clone();
            (0..random.random_range(1..4)).for_each(|_| garble(&mut bytes, &mut random));
            assert!(!exchange(&address, &bytes).is_empty(), "no answer to {bytes:?}");
        }
    }
    assert_serves(&address);
    let growth = cluster.servers[0].peak_memory() - before;
    assert!(growth < 128 * MIB, "the server grew by {growth} bytes");
}

#[tokio::test]
async fn a_claimed_size_takes_no_memory_and_one_past_the_limit_is_refused() {
    let (cluster, address) = server_with_table().await;
    assert_serves(&address);
    let before = cluster.servers[0].peak_memory();
    let claim = |bytes: u32| [&b"\x80\x01\0\x01\0\0\0\x06getRow\0\0\0\0\x0b\0\x01"[..], &bytes.to_be_bytes()].concat();
    let mut stalled: Vec<_> = (0..200).map(|_| connect(&address)).collect();
    stalled.iter_mut().for_each(|socket| socket.write_all(&claim(60 << 20)).unwrap());
    let frame = b"\x7f\xff\xff\xff\x82\x21".to_vec();
    for (oversized, limit) in [(claim(65 << 20), 64 * MIB), (claim(u32::MAX), 64 * MIB), (frame, 256 * MIB)] {
        let reply = exchange(&address, &oversized);
        assert!(reply.contains(&format!("the limit is {limit}")), "{reply:?}");
    }
    assert_serves(&address);
    let growth = cluster.servers[0].peak_memory() - before;
    assert!(growth < 128 * MIB, "the server grew by {growth} bytes");
}

#[tokio::test]
async fn a_call_that_is_refused_leaves_its_connection_usable() {
    let (cluster, address) = server_with_table().await;
    cluster.cli(&["create", "spread", "f", "--partition", "hash"]).await.ok();
    let calls = [
        call(DIALECTS[0], "getRow", &[Text("spread"), Text("r")]),
        call(DIALECTS[0], "grant", &[Struct(vec![Text("user")])]),
        call(DIALECTS[0], "deleteAllTs", &[Text("t"), Text("r"), Text("f"), Int(5)]),
        call(DIALECTS[0], "getColumnDescriptors", &[Text("t")]),
    ];
    let replies = exchange(&address, &calls.concat());
    for expected in [
        "hash-partitioned",
        "does not offer the Thrift method 'grant'",
        "'timestamp' (field 4) has the wrong Thrift type",
        "f:",
    ] {
        assert!(replies.contains(expected), "{replies:?}");
    }
}
