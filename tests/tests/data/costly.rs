//! Costly filters hold up neither other tables nor other kinds of read, and stop when their callers go.

#[path = "../hbase/client.rs"]
#[allow(dead_code, reason = "the tests of HBase's ports use the rest")]
mod hbase;

use crate::raw::{RawPipe, nested};
use crate::support::*;
use futures::future::join_all;
use prost::Message;
use rangebase_client::{Comparator, Comparison, Condition, ErrorKind, Filter, Get, Mutation, Scan, Schema, Table};
use rangebase_proto::{self as wire, comparison, filter, request};
use rangebase_tests::{Cluster, Node, wait_until};
use std::io::Write;
use std::time::Duration;

/// Thousands of matches are under way at each byte of [`letters`], and none succeeds.
const EXPLOSIVE: &str = "[a-f].{5000}[x-z]";
const CALLERS: usize = 16;

fn letters(length: usize) -> Vec<u8> {
    noise(1, length).iter().map(|byte| b'a' + byte % 16).collect()
}

fn matching(pattern: &str) -> Comparison {
    Comparison::equal(Comparator::regex(pattern))
}

/// Tables `t` and `other`, each with a row `large` and a row `small` that are on disk.
async fn two_tables(cluster: &Cluster) -> [Table; 2] {
    let make = async |name| {
        let table = create(cluster, Schema::new(name).family("f"), &[]).await;
        table.put("large", "f", "q", letters(2 << 20)).await.unwrap();
        fill(&table, ["small"]).await;
        cluster.client().flush_table(name).await.unwrap();
        table
    };
    [make("t").await, make("other").await]
}

async fn costly_reads(server: &Node) -> usize {
    let gauge = async |name| server.metric(&format!("{name}{{lane=\"costly\"}}")).await.unwrap_or(0.0);
    (gauge("rangebase_reads_waiting").await + gauge("rangebase_reads_running").await) as usize
}

/// The reads of [`EXPLOSIVE`] would take minutes each, so only calling them off empties the lane in time.
async fn wait_for_costly_reads(server: &Node, count: usize) {
    wait_until(&format!("{count} costly reads"), async || costly_reads(server).await == count).await;
}

fn explosive_get() -> request::Kind {
    let regex = comparison::Comparator::Regex(wire::Regex { pattern: EXPLOSIVE.into(), ..Default::default() });
    let kind = filter::Kind::Value(wire::Comparison { op: 0, comparator: Some(regex) });
    let selection = wire::Selection { filter: Some(wire::Filter { kind: Some(kind) }.into()), ..Default::default() };
    request::Kind::Get(wire::Get { row: "large".into(), selection: Some(selection), ..Default::default() })
}

#[tokio::test]
async fn costly_reads_leave_other_tables_alone_and_stop_when_their_futures_are_dropped() {
    let cluster = Cluster::standalone().await;
    let ([table, other], server) = (two_tables(&cluster).await, &cluster.servers[0]);
    let explosive = || Filter::value(matching(EXPLOSIVE));
    let gets = join_all((0..CALLERS).map(|_| table.get(Get::new("large").filter(explosive()))));
    let scans = join_all((0..CALLERS).map(|_| table.scan(Scan::all().filter(explosive())).into_vec()));
    let others = async {
        wait_for_costly_reads(server, 2 * CALLERS).await;
        assert_eq!(keys(&other, Scan::all()).await, ["large", "small"]);
        assert_eq!(keys(&table, Scan::all()).await, ["large", "small"]);
        // This one is costly too, by the size of its cell.
        assert!(other.exists(Get::new("large").filter(Filter::value(matching("[a-p]$")))).await.unwrap());
        table.put("later", "f", "q", "v").await.unwrap();
    };
    tokio::select! {
        _ = gets => panic!("the costly gets have ended"),
        _ = scans => panic!("the costly scans have ended"),
        () = others => {}
    }
    // The client's streams are still open.
    wait_for_costly_reads(server, 0).await;
    assert_eq!(cells(&table.get("small").await.unwrap()), ["f:q=small"]);
}

#[tokio::test]
async fn a_read_stops_when_it_times_out_or_its_stream_or_call_ends() {
    let cluster = Cluster::standalone().await;
    let ([table, _], server) = (two_tables(&cluster).await, &cluster.servers[0]);
    let table_id = cluster.table("t").await.schema().id;

    let pipe = RawPipe::open(server).await;
    pipe.send(table_id, vec![explosive_get(); CALLERS]);
    wait_for_costly_reads(server, CALLERS).await;
    let hasty = table.with_timeout(Duration::from_secs(1));
    let late = hasty.get(Get::new("large").filter(Filter::value(matching(EXPLOSIVE)))).await;
    assert_refused(late, ErrorKind::Unavailable, "within 1s");
    drop(pipe);
    wait_for_costly_reads(server, 0).await;

    tokio::select! {
        _ = join_all((0..CALLERS).map(|_| server.call(table_id, explosive_get()))) => panic!("the calls have ended"),
        () = wait_for_costly_reads(server, CALLERS) => {}
    }
    wait_for_costly_reads(server, 0).await;
}

#[tokio::test]
async fn the_reads_of_a_gateway_stop_when_it_gives_them_up() {
    use rangebase_hbase::wire::{Get, GetRequest, JavaObject, RegexComparator};
    let (cluster, server) = hbase::standalone("").await;
    two_tables(&cluster).await;
    let regex = RegexComparator { pattern: EXPLOSIVE.into(), flags: 0, charset: "UTF-8".into() };
    let comparator = hbase::filter("RegexStringComparator", &regex).encode_to_vec();
    let is_equal = nested(&[1], [b"\x08\x02".to_vec(), nested(&[2], comparator)].concat());
    let filter = Some(JavaObject { arguments: is_equal.into(), ..hbase::filter("ValueFilter", &()) });

    let mut rpc = hbase::Rpc::to(&server);
    let get = GetRequest { region: rpc.first_region("t"), get: Get { filter, ..hbase::row("large") } }.encode_to_vec();
    for call_id in 0..4 {
        rpc.socket.write_all(&hbase::request(100 + call_id, None, "Get", &get, &[])).unwrap();
    }
    wait_for_costly_reads(&server, 4).await;
    drop(rpc);
    wait_for_costly_reads(&server, 0).await;
}

#[tokio::test]
async fn a_server_stops_without_finishing_its_costly_reads() {
    let cluster = Cluster::standalone().await;
    let (_tables, server) = (two_tables(&cluster).await, &cluster.servers[0]);
    let pipe = RawPipe::open(server).await;
    pipe.send(cluster.table("t").await.schema().id, vec![explosive_get(); CALLERS]);
    wait_for_costly_reads(server, CALLERS).await;
    assert!(server.stop().await.success());
}

#[tokio::test]
async fn a_condition_that_cannot_be_compiled_is_refused() {
    let (_cluster, table) = standalone(&[]).await;
    fill(&table, ["r"]).await;
    let put_if = async |pattern: &str| {
        table
            .check_and_mutate(Condition::value("f", "q", matching(pattern)), Mutation::new("r").put("f", "b", ""))
            .await
    };
    let slow_to_compile = format!("(?iu){}", r"[\s\S]".repeat(10_000));
    assert_refused(put_if(&slow_to_compile).await, ErrorKind::LimitExceeded, "the work of compiling it");
    assert_refused(put_if("(").await, ErrorKind::InvalidArgument, "regular expression");
    assert_eq!([put_if("^s").await.unwrap(), put_if("^r").await.unwrap()], [false, true]);
}

#[tokio::test]
async fn an_explosive_condition_is_refused_alike_by_every_replica() {
    let cluster = Cluster::builder().servers(3).start().await;
    let [table, other] = two_tables(&cluster).await;
    wait_until("the feature level to rise", async || {
        let mut levels =
            join_all(cluster.servers.iter().map(|server| server.metric("rangebase_feature_level"))).await.into_iter();
        levels.all(|level| level >= Some(wire::level::BOUNDED_APPLY.into()))
    })
    .await;
    let guarded =
        Mutation::new("large").put("f", "mark", "").when(Condition::filter(Filter::value(matching(EXPLOSIVE))));
    assert_refused(table.mutate(guarded).await, ErrorKind::LimitExceeded, "matching a regular expression");
    other.put("later", "f", "q", "v").await.unwrap();

    cluster.leader_of("t", "large").await.kill();
    assert!(!table.exists(Get::new("large").column("f", "mark")).await.unwrap());
    table.put("later", "f", "q", "v").await.unwrap();
}

/// The niceness, and the number of cores, of each of the server's threads whose name starts with `name`.
#[cfg(target_os = "linux")]
fn standing_of(server: &Node, name: &str) -> Vec<(i32, usize)> {
    let standing = |thread: std::fs::DirEntry| {
        std::fs::read_to_string(thread.path().join("comm")).ok().filter(|own| own.starts_with(name))?;
        let stat = std::fs::read_to_string(thread.path().join("stat")).ok()?;
        let niceness = stat.rsplit_once(") ")?.1.split(' ').nth(16)?.parse().ok()?;
        let id = nix::unistd::Pid::from_raw(thread.file_name().to_str()?.parse().ok()?);
        let cores = nix::sched::sched_getaffinity(id).ok()?;
        Some((niceness, (0..nix::sched::CpuSet::count()).filter(|&core| cores.is_set(core) == Ok(true)).count()))
    };
    std::fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap().flatten().filter_map(standing).collect()
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn large_gets_and_other_long_work_keep_off_half_of_the_cores() {
    let cluster = Cluster::standalone().await;
    let ([table, _], server) = (two_tables(&cluster).await, &cluster.servers[0]);
    let heavy_reads = async || server.metric("rangebase_read_run_seconds_count{lane=\"heavy\"}").await.unwrap_or(0.0);
    for _ in 0..2 {
        table.get("large").await.unwrap();
    }
    wait_until("a heavy read", async || heavy_reads().await > 0.0).await;

    let (niceness, cores) = standing_of(server, "driver")[0];
    let in_background = ((niceness + 4).min(19), cores.div_ceil(2));
    for name in ["read-heavy", "apply-slow", "allocator", "rocksdb:low", "rocksdb:high"] {
        let is_aside = async || {
            let threads = standing_of(server, name);
            !threads.is_empty() && threads.iter().all(|thread| *thread == in_background)
        };
        wait_until(&format!("{name} in the background"), is_aside).await;
    }
    for name in ["tokio", "raft-log", "apply\n"] {
        let threads = standing_of(server, name);
        assert!(
            !threads.is_empty() && threads.iter().all(|thread| *thread == (niceness, cores)),
            "{name}: {threads:?}"
        );
    }
}
