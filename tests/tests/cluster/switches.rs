//! The cluster's switches, and the attributes of HBase's descriptors that servers act on.

use crate::support::{TABLE, create, schema, starts, wait_highest_level};
use crate::traffic::Ledger;
use rangebase_client::{Schema, Table};
use rangebase_proto::change_request::Kind;
use rangebase_proto::{AlterTable, Code, Edit, Mutation, Result, SetSwitch, Switch, WriteId};
use rangebase_tests::{Cluster, wait_until};

const SPLIT_BYTES: u64 = 64 << 10;

async fn set(cluster: &Cluster, switch: Switch, on: bool) -> Result<()> {
    cluster.admin().change(Kind::SetSwitch(SetSwitch { switch: switch.into(), on })).await.map(drop)
}

async fn set_attributes(cluster: &Cluster, table: &str, attributes: &[(&str, &str)]) {
    let mut schema = cluster.admin().describe(table, false).await.unwrap().schema.unwrap();
    schema.attributes = attributes.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
    cluster.admin().change(Kind::AlterTable(AlterTable { schema: Some(schema) })).await.unwrap();
}

async fn overfill(table: &Table) {
    let ledger = Ledger::new(2000);
    futures::future::try_join_all((0..200).map(|_| ledger.write(table))).await.unwrap();
}

async fn regions(cluster: &Cluster, table: &str) -> usize {
    cluster.admin().list_regions(table).await.unwrap().len()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_says_so_is_neither_split_nor_merged_while_its_neighbour_is() {
    let cluster = Cluster::builder().config("[master]\nmerge_after = \"1s\"").start().await;
    let table = create(&cluster, schema().split_bytes(SPLIT_BYTES), 1).await;
    let other = Schema::new("other").family("f").split_bytes(SPLIT_BYTES);
    let other = cluster.client().create_table(other).await.unwrap();
    set_attributes(&cluster, TABLE, &[("SPLIT_ENABLED", "false"), ("MERGE_ENABLED", "false"), ("OWNER", "me")]).await;
    assert!(cluster.masters.iter().chain(&cluster.servers).any(|node| node.log().contains("have no effect")));
    overfill(&table).await;
    overfill(&other).await;
    wait_until("the neighbour's splits", async || regions(&cluster, "other").await >= 6).await;
    assert_eq!(starts(&cluster).await, [""]);
    assert!(cluster.cli(&["split", TABLE, "8"]).await.failed().contains("SPLIT_ENABLED"));

    set_attributes(&cluster, TABLE, &[("MERGE_ENABLED", "false")]).await;
    wait_until("its own splits", async || regions(&cluster, TABLE).await >= 6).await;
    table.delete_range("0"..).await.unwrap();
    let before = regions(&cluster, TABLE).await;
    other.delete_range("0"..).await.unwrap();
    wait_until("the neighbour's merges", async || regions(&cluster, "other").await == 1).await;
    assert!(regions(&cluster, TABLE).await >= before);
    assert!(cluster.cli(&["merge", TABLE, "8"]).await.failed().contains("MERGE_ENABLED"));
    set_attributes(&cluster, TABLE, &[]).await;
    wait_until("its own merges", async || regions(&cluster, TABLE).await == 1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_split_switch_outlives_a_restart_and_holds_until_it_is_on_again() {
    let cluster = Cluster::standalone().await;
    wait_highest_level(&cluster).await;
    let table = create(&cluster, schema().split_bytes(SPLIT_BYTES), 1).await;
    set(&cluster, Switch::Split, false).await.unwrap();
    cluster.nodes().next().unwrap().restart().await;
    overfill(&table).await;
    let is_past_its_size = async || {
        let regions = cluster.admin().list_regions(TABLE).await.unwrap();
        regions[0].load.as_ref().is_some_and(|load| load.bytes > 4 * SPLIT_BYTES)
    };
    wait_until("the master to know the size", is_past_its_size).await;
    assert!(cluster.cli(&["split", TABLE, "8"]).await.failed().contains("split switch is off"));
    assert!(cluster.cli(&["status"]).await.ok().contains("the switch SPLIT is off"));
    assert_eq!(starts(&cluster).await, [""]);
    set(&cluster, Switch::Split, true).await.unwrap();
    wait_until("splits", async || regions(&cluster, TABLE).await >= 4).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_size_split_among_very_long_rows_leaves_a_boundary_that_hbases_clients_can_name() {
    let cluster = Cluster::standalone().await;
    let table = create(&cluster, schema().split_bytes(SPLIT_BYTES), 1).await;
    for letter in 'a'..='h' {
        table.put(letter.to_string().repeat(32_767), "f", "q", "v").await.unwrap();
    }
    wait_until("a split", async || regions(&cluster, TABLE).await > 1).await;
    assert!(starts(&cluster).await.iter().all(|start| start.len() <= 32_000));
}

#[tokio::test(flavor = "multi_thread")]
async fn write_rules_hold_on_every_replica_spare_a_retry_and_come_through_a_backup() {
    let cluster = Cluster::builder().servers(3).start().await;
    wait_highest_level(&cluster).await;
    let (table, raw) = (create(&cluster, schema(), 1).await, cluster.table(TABLE).await);
    let put = |sequence| {
        let edits = vec![Edit { family: "f".into(), value: vec![7; 500].into(), ..Default::default() }];
        let id = WriteId { client: 1, sequence, ..Default::default() };
        raw.mutate(Mutation { row: "r".into(), edits, condition: None }, Some(id), None)
    };
    put(1).await.unwrap();
    let small_cells = ("hbase.server.keyvalue.maxsize", "100");
    set_attributes(&cluster, TABLE, &[small_cells]).await;
    assert_eq!(put(2).await.unwrap_err().code(), Code::LimitExceeded);
    set_attributes(&cluster, TABLE, &[small_cells, ("READONLY", "true")]).await;
    put(1).await.unwrap();
    assert!(table.put("s", "f", "q", "v").await.unwrap_err().to_string().contains("read only"));
    assert!(table.delete_range("a"..).await.unwrap_err().to_string().contains("read only"));
    cluster.wait_healthy().await;

    let backup = cluster.folder().join("backup").display().to_string();
    cluster.cli(&["backup", TABLE, &backup]).await.ok();
    cluster.cli(&["restore", &backup, "copy"]).await.ok();
    assert_eq!(cluster.cli(&["count", "copy", "--format", "json"]).await.json()[0]["rows"], 1);
    assert!(cluster.cli(&["put", "copy", "s", "f:q", "v"]).await.failed().contains("read only"));
}

#[tokio::test(flavor = "multi_thread")]
async fn below_their_level_switches_are_refused_and_write_rules_wait() {
    let cluster = Cluster::builder().config("[upgrade]\nhold_feature_level = 1\n").start().await;
    assert!(set(&cluster, Switch::Merge, false).await.unwrap_err().message.contains("feature level 2"));
    // A replica of the first release would take this write, so all must.
    let table = create(&cluster, schema(), 1).await;
    set_attributes(&cluster, TABLE, &[("READONLY", "true")]).await;
    table.put("r", "f", "q", "v").await.unwrap();
}
