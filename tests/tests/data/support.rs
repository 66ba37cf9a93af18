//! What the tests of the data path share.

use rand::{RngCore, SeedableRng, rngs::StdRng};
use rangebase_client::{Client, Error, ErrorKind, Mutation, Row, Scan, Schema, Splits, Table};
use rangebase_proto::change_request::Kind;
use rangebase_proto::{FamilyStats, MoveRegion};
use rangebase_tests::{Cluster, Node, PATIENCE};
use std::fmt::Debug;
use std::time::SystemTime;

pub const DAY_MS: i64 = 86_400_000;

/// `standalone` with a table `t` that has families `f` and `g`, and a region from each of `splits`.
pub async fn standalone(splits: &[&str]) -> (Cluster, Table) {
    let cluster = Cluster::standalone().await;
    let table = create(&cluster, Schema::new("t").family("f").family("g"), splits).await;
    (cluster, table)
}

pub async fn create(cluster: &Cluster, schema: Schema, splits: &[&str]) -> Table {
    cluster.client().create_table_with_splits(schema, Splits::at(splits)).await.unwrap()
}

/// Three region servers, each in the zone of its own name, whose leaders stay where they are.
pub async fn three_zones(config: &str) -> Cluster {
    let cluster = Cluster::builder().servers(3).config(config).prepare();
    for server in &cluster.servers {
        server.configure(|spec| spec.flags.extend(["--zone".into(), server.name().into()]));
    }
    cluster.start().await;
    pause_balancer(&cluster).await;
    cluster
}

pub async fn table_in_zone(cluster: &Cluster, server: &Node, table: &str) -> Table {
    let builder = Client::builder(&cluster.address()).zone(server.name()).timeout(PATIENCE);
    builder.connect().await.unwrap().table(table).await.unwrap()
}

pub async fn pause_balancer(cluster: &Cluster) {
    cluster.admin().change(Kind::PauseBalancer(true)).await.unwrap();
}

pub async fn move_region(cluster: &Cluster, table: &str, key: &str, to: &Node) {
    let region_id = cluster.route(table, key).await.region.unwrap().id;
    let order = MoveRegion { region_id, to: to.address(), from: String::new() };
    cluster.admin().change(Kind::MoveRegion(order)).await.unwrap();
}

/// Summed over the table's families and servers.
pub async fn stat(cluster: &Cluster, table: &str, figure: fn(&FamilyStats) -> u64) -> u64 {
    cluster.admin().describe(table, true).await.unwrap().stats.iter().map(figure).sum()
}

pub async fn apply_all(table: &Table, mutations: impl IntoIterator<Item = Mutation>) {
    let writer = table.writer();
    for mutation in mutations {
        writer.write(mutation).await.unwrap();
    }
    writer.flush().await.unwrap();
}

/// Gives each row one cell, `f:q`, that holds its key.
pub async fn fill(table: &Table, keys: impl IntoIterator<Item = impl AsRef<[u8]>>) {
    apply_all(table, keys.into_iter().map(|key| Mutation::new(&key).put("f", "q", &key))).await;
}

pub fn numbered(numbers: impl IntoIterator<Item = usize>) -> Vec<String> {
    numbers.into_iter().map(|number| format!("r{number:04}")).collect()
}

pub fn text(bytes: &[u8]) -> String {
    bytes.escape_ascii().to_string()
}

pub async fn keys(table: &Table, scan: Scan) -> Vec<String> {
    table.scan(scan).into_vec().await.unwrap().iter().map(|row| text(row.key())).collect()
}

/// Each cell as `family:qualifier=value`.
pub fn cells(row: &Row) -> Vec<String> {
    let show = |cell: &rangebase_client::Cell| {
        format!("{}:{}={}", text(cell.family()), text(cell.qualifier()), text(cell.value()))
    };
    row.cells().iter().map(show).collect()
}

/// Bytes that do not compress.
pub fn noise(seed: usize, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    StdRng::seed_from_u64(seed as u64).fill_bytes(&mut bytes);
    bytes
}

pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

#[track_caller]
pub fn assert_refused<T: Debug>(result: Result<T, Error>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "wanted {kind:?} with '{words}', got {error:?}");
}
