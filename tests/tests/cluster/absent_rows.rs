use crate::support::{TABLE, create, schema};
use futures::{StreamExt, stream};
use rangebase_client::Table;
use rangebase_proto::ServerCounters;
use rangebase_tests::{Cluster, wait_for};

const ROWS: u64 = 2000;
const FILES: [&str; 3] = ["a", "c", "e"];

fn key(row: u64, suffix: &str) -> String {
    format!("{row:05}{suffix}")
}

/// The counters come with a heartbeat, so this waits for one that was sent after every call so far.
async fn counters(cluster: &Cluster, table: &Table) -> ServerCounters {
    // A request is counted before it reads. This one, past every file's keys, reads nothing.
    table.get("past the end").await.unwrap();
    let served = cluster.servers[0].metric("rangebase_requests_total").await.unwrap() as u64;
    wait_for("a heartbeat", async || {
        cluster.admin().status().await.unwrap().servers[0].counters.filter(|counters| counters.requests >= served)
    })
    .await
}

/// Gets every row with this suffix, and returns how many data blocks RocksDB looked at.
async fn blocks_read(cluster: &Cluster, table: &Table, suffix: &str) -> u64 {
    let before = counters(cluster, table).await;
    let get = async |row| assert_ne!(table.get(key(row, suffix)).await.unwrap().is_empty(), FILES.contains(&suffix));
    stream::iter(0..ROWS).for_each_concurrent(64, get).await;
    counters(cluster, table).await.data_blocks_read - before.data_blocks_read
}

#[tokio::test(flavor = "multi_thread")]
async fn gets_for_absent_rows_read_no_data_block() {
    let cluster = Cluster::standalone().await;
    let table = create(&cluster, schema(), 1).await;
    // Each file spans all the keys, so only its Bloom filter can rule a row out.
    for suffix in FILES {
        let put = async |row| table.put(key(row, suffix), "f", "q", "value").await.unwrap();
        stream::iter(0..ROWS).for_each_concurrent(64, put).await;
        cluster.client().flush_table(TABLE).await.unwrap();
    }
    let (present, absent) = (blocks_read(&cluster, &table, "c").await, blocks_read(&cluster, &table, "d").await);
    println!("{ROWS} gets read {present} data blocks for present rows, and {absent} for absent ones");
    assert!(present >= ROWS && absent <= ROWS / 50);
}
