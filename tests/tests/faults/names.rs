//! Names that pass from one table to another, under clients that have cached the first.

use crate::rig::{Rig, TABLE, catch_up, get, increment, inspect, put};
use crate::rot::{rot, write_noise};
use futures::future::join_all;
use rangebase_client::{ErrorKind, Get, Mutation, Partitioning, Scan, Schema, Table, internal};
use rangebase_proto::change_request::Kind;
use rangebase_proto::data_client::DataClient;
use rangebase_proto::net::Dialer;
use rangebase_proto::{
    Code, RenameTable, Request, RequestBatch, Result, TruncateTable, Write, WriteId, request, response, write,
};
use rangebase_tests::{Node, wait_until};
use std::time::Duration;

/// For a change that is expected to fail.
const SHORT_TIMEOUT: Duration = Duration::from_secs(2);

fn renaming(table: &str, new_name: &str) -> Kind {
    Kind::RenameTable(RenameTable { table: table.into(), new_name: new_name.into() })
}

async fn rename(rig: &Rig, table: &str, new_name: &str) {
    rig.admin.change(renaming(table, new_name)).await.unwrap();
}

async fn swap(rig: &Rig, other: &str) {
    for (table, new_name) in [(TABLE, "aside"), (other, TABLE), ("aside", other)] {
        rename(rig, table, new_name).await;
    }
}

async fn try_briefly(rig: &Rig, change: Kind) -> Result<()> {
    internal::admin(&rig.cluster.client_with_timeout(SHORT_TIMEOUT)).change(change).await.map(drop)
}

/// A new client's handle, which has the routes of the whole table.
async fn open(rig: &Rig, name: &str) -> Table {
    rig.cluster.client().table(name).await.unwrap()
}

async fn keys(table: &Table, scan: Scan) -> Vec<String> {
    let rows = table.scan(scan).into_vec().await.unwrap();
    rows.iter().map(|row| String::from_utf8_lossy(row.key()).into_owned()).collect()
}

/// One attempt at one server, by the table's first name. `meanwhile` runs once the server has taken the write.
async fn write_during(node: &Node, table_id: u64, write: Write, meanwhile: impl Future<Output = ()>) -> response::Kind {
    let request = Request { id: 1, table_id, kind: Some(request::Kind::Write(write)) };
    // The second is refused at once, which shows that the first has been read.
    let batch = RequestBatch {
        requests: vec![request, Request::default()],
        table_names: vec![TABLE.into(); 2],
        abandoned: Vec::new(),
    };
    let mut data = DataClient::new(Dialer::default().dial(&node.address()).unwrap());
    let mut answers = data.pipe(futures::stream::iter([batch])).await.unwrap().into_inner();
    let mut responses = answers.message().await.unwrap().unwrap().responses;
    meanwhile.await;
    while let Some(batch) = answers.message().await.unwrap() {
        responses.extend(batch.responses);
    }
    responses.into_iter().find(|response| response.id == 1).unwrap().kind.unwrap()
}

async fn write_by_name(node: &Node, table_id: u64, write: Write) -> response::Kind {
    write_during(node, table_id, write, async {}).await
}

fn numbered(sequence: u64, mutation: rangebase_proto::Mutation) -> Write {
    let id = WriteId { client: 7, sequence, lowest_unanswered: 1, age_ms: 0 };
    Write { id: Some(id), kind: Some(write::Kind::Mutation(mutation)), durability: None }
}

#[tokio::test]
async fn every_kind_of_call_goes_to_the_table_that_has_the_name_now() {
    let rig = Rig::start(3).await;
    rig.split("m").await;
    let hashed = Schema::new("other").family("f").family("g").partitioning(Partitioning::hash_before("/"));
    let other = rig.cluster.client().create_table(hashed).await.unwrap();
    other.put("x/hashed", "f", "q", "v").await.unwrap();
    rig.put("x/ordered", "v").await;

    for own_row in ["x/hashed", "x/ordered"] {
        // Each is used once, so that no call profits from what another has learnt.
        let mut handles = join_all((0..9).map(|_| open(&rig, TABLE))).await;
        let mut cached = || handles.pop().unwrap();
        swap(&rig, "other").await;
        let (now, former) = (open(&rig, TABLE).await, open(&rig, "other").await);

        cached().put("w/put", "f", "q", "v").await.unwrap();
        assert_eq!(keys(&former, Scan::prefix("w/")).await, [""; 0]);
        let writer = cached().writer();
        writer.write(Mutation::new("w/writer").put("f", "q", "v")).await.unwrap();
        writer.flush().await.unwrap();
        assert_eq!(keys(&now, Scan::prefix("w/")).await, ["w/put", "w/writer"]);
        cached().delete_range("w/a".."w/z").await.unwrap();
        assert_eq!(keys(&now, Scan::all()).await, [own_row]);

        assert!(cached().exists(own_row).await.unwrap());
        assert_eq!(keys(&cached(), Scan::prefix("x/")).await, [own_row]);
        assert_eq!(keys(&cached(), Scan::all().parallel(4)).await, [own_row]);
        assert_eq!(cached().count(Scan::prefix(own_row)).await, Ok(1));
        assert!(cached().key_filter(.., 1e-9).await.unwrap().may_contain(own_row));
        // A follower may lag, but does not go on serving the former table.
        let (stale, table) = (Get::new(own_row).max_staleness(Duration::from_secs(3600)), cached());
        wait_until("a stale read of the new table", async || table.exists(stale.clone()).await.unwrap()).await;
    }

    // Nothing about the former table counts, and a name that no table has is not found.
    let (first, second) = (open(&rig, TABLE).await, open(&rig, TABLE).await);
    rename(&rig, TABLE, "disabled").await;
    rig.cluster.client().alter_table("disabled", |table| table.enabled = false).await.unwrap();
    assert_eq!(first.put("row", "f", "q", "v").await.unwrap_err().kind(), ErrorKind::TableNotFound);
    rename(&rig, "other", TABLE).await;
    second.put("row", "g", "q", "v").await.unwrap();
}

#[tokio::test]
async fn calls_for_the_unreadable_rows_of_a_renamed_table_go_to_its_successor() {
    let rig = Rig::standalone().await;
    let (node, rows) = (&rig.cluster.servers[0], write_noise(&rig.table, 2000).await);
    rig.admin.change(Kind::FlushTable(TABLE.into())).await.unwrap();
    assert!(node.stop().await.success());
    rot(node, &rows["row050"]);
    rig.cluster.start().await;
    assert_eq!(rig.table.get(get("row050")).await.unwrap_err().code(), Code::Corruption);
    rig.wait_for_note("it serves what is readable").await;

    rig.cluster.client().create_table(Schema::new("restored").family("f")).await.unwrap();
    let (writer, reader) = (open(&rig, TABLE).await, open(&rig, TABLE).await);
    swap(&rig, "restored").await;
    writer.put("row050", "f", "q", "v").await.unwrap();
    assert_eq!(keys(&reader, Scan::prefix("row05")).await, ["row050"]);
}

#[tokio::test]
async fn a_scan_under_way_fails_rather_than_go_on_in_another_table() {
    let rig = Rig::start(1).await;
    let other = rig.cluster.client().create_table(Schema::new("other").family("f")).await.unwrap();
    for row in ["a", "b", "c", "d", "e", "f"] {
        rig.put(row, "first").await;
        other.put(row, "f", "q", "second").await.unwrap();
    }
    let client = rig.cluster.client();
    let mut rows = client.table(TABLE).await.unwrap().scan(Scan::all().page_bytes(1));
    rows.try_next().await.unwrap();
    swap(&rig, "other").await;
    // Another call of this client finds the new table, and the scan shares its cache.
    let _ = client.describe_table(TABLE).await.unwrap();
    let error = loop {
        match rows.try_next().await {
            Ok(row) => assert_eq!(row.unwrap().value("f", "q").unwrap(), &b"first"[..]),
            Err(error) => break error,
        }
    };
    assert_eq!(error.kind(), ErrorKind::FailedPrecondition, "{error}");
}

#[tokio::test]
async fn a_new_leader_that_has_not_applied_a_rename_logs_no_write_by_the_old_name() {
    let rig = Rig::start(3).await;
    let [leader, late, third] = rig.cast("").await;
    let (region, table_id) = (rig.region("").await.id, rig.table.schema().id);
    rig.put("before", "v").await;
    catch_up(late, leader, region).await;
    let before = inspect(late, region).await.unwrap();

    // The rename reaches one follower, which does not hear that it is committed, and then has the longest log.
    third.cut_link(leader);
    late.cut_towards(leader);
    late.failpoint("hold_apply", "return").await;
    let (_, answer) = tokio::join!(try_briefly(&rig, renaming(TABLE, "former")), async {
        let log = async || inspect(late, region).await.unwrap();
        wait_until("the rename to spread", async || log().await.last_index > before.last_index).await;
        leader.kill();
        wait_until("the election", async || log().await.last_term > before.last_term).await;
        write_during(late, table_id, numbered(1, put("after", "v")), late.failpoint("hold_apply", "off")).await
    });
    assert_eq!(keys(&open(&rig, "former").await, Scan::all()).await, ["before"], "{answer:?}");
}

#[tokio::test]
async fn a_write_whose_answer_was_lost_learns_its_result_from_the_renamed_table() {
    let rig = Rig::start(1).await;
    let (server, table_id) = (&rig.cluster.servers[0], rig.table.schema().id);
    let first = write_by_name(server, table_id, numbered(1, increment("direct", 5))).await;
    assert!(matches!(first, response::Kind::Write(_)));

    // The master takes the name away while the server, cut off from it, loses every answer.
    let table = open(&rig, TABLE).await;
    server.failpoint("lose_write_reply", "return").await;
    let (total, ()) = tokio::join!(table.increment("retried", "f", "q", 3), async {
        wait_until("the first attempt", async || rig.cell("retried").await.is_some()).await;
        rig.cluster.partition(&[server]);
        try_briefly(&rig, renaming(TABLE, "former")).await.unwrap_err();
        server.failpoint("lose_write_reply", "off").await;
    });
    assert_eq!(total, Ok(3));

    rig.cluster.heal_network();
    rename(&rig, "former", "older").await;
    assert_eq!(write_by_name(server, table_id, numbered(1, increment("direct", 5))).await, first);
    let late = write_by_name(server, table_id, numbered(2, increment("direct", 5))).await;
    assert!(matches!(&late, response::Kind::Error(error) if error.code() == Code::WrongTable), "{late:?}");
}

async fn wait_until_silent(rig: &Rig, count: usize) {
    wait_until("the master to miss the servers", async || {
        let servers = rig.admin.status().await.unwrap().servers;
        servers.iter().filter(|server| server.state() != rangebase_proto::server_status::State::Live).count() == count
    })
    .await;
}

#[tokio::test]
async fn a_drop_or_a_truncate_does_not_succeed_while_the_old_regions_take_writes() {
    let rig = Rig::start(3).await;
    let dropped = rig.cluster.client().create_table(Schema::new("dropped").family("f")).await.unwrap();
    let truncated = open(&rig, TABLE).await;
    rig.servers()[1..].iter().for_each(|server| server.cut_link(&rig.cluster.masters[0]));
    wait_until_silent(&rig, 2).await;

    let truncate = Kind::TruncateTable(TruncateTable { table: TABLE.into(), keep_splits: false });
    let outcomes = tokio::join!(try_briefly(&rig, Kind::DropTable("dropped".into())), try_briefly(&rig, truncate));
    assert!(outcomes.0.is_err() && outcomes.1.is_err(), "{outcomes:?}");

    rig.cluster.heal_network();
    wait_until("the drop to take effect", async || {
        dropped.put("row", "f", "q", "v").await.is_err_and(|error| error.kind() == ErrorKind::TableNotFound)
    })
    .await;
    wait_until("the truncate to take effect", async || {
        truncated.put("row", "f", "q", "v").await.is_ok() && open(&rig, TABLE).await.exists("row").await.unwrap()
    })
    .await;
}

#[tokio::test]
async fn a_table_can_be_dropped_whichever_of_its_servers_are_lost() {
    let rig = Rig::start(3).await;
    let client = rig.cluster.client();
    for name in ["unconfirmed", "given_up"] {
        client.create_table(Schema::new(name).family("f")).await.unwrap();
    }
    // The leader is not told, and must not serve on under its lease.
    let [leader, second, _] = rig.cast("").await;
    rig.put("row", "v").await;
    leader.cut_link(&rig.cluster.masters[0]);
    wait_until_silent(&rig, 1).await;
    assert!(rig.value_at(leader, get("row")).await.is_ok());
    client.drop_table(TABLE).await.unwrap();
    assert!(rig.value_at(leader, get("row")).await.is_err());

    rig.cluster.heal_network();
    [leader, second].iter().for_each(|server| server.kill());
    wait_until_silent(&rig, 2).await;
    let error = try_briefly(&rig, Kind::DropTable("unconfirmed".into())).await.unwrap_err();
    assert!(error.message.contains(&leader.address()) && error.message.contains(&second.address()), "{error}");
    client.create_table(Schema::new("unconfirmed").family("f").replicas(1)).await.unwrap();

    // The command waits for regions that cannot move, but the order stands.
    let decommission = rig.admin.change(Kind::DecommissionServer(leader.address()));
    let _ = tokio::time::timeout(SHORT_TIMEOUT, decommission).await;
    client.drop_table("given_up").await.unwrap();
}
