//! Administration, as seen by clients that keep working meanwhile.

use crate::support::*;
use rangebase_client::{Compression, ErrorKind, Family, Get, Mutation, Partitioning, Scan, Schema};
use rangebase_tests::{Cluster, wait_until};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

#[tokio::test]
async fn the_schema_changes_while_writes_go_on() {
    let cluster = Cluster::builder().servers(3).start().await;
    let schema = Schema::new("t").family("counts").family(Family::new("f").max_versions(3)).replicas(1);
    let table = create(&cluster, schema, &["m"]).await;
    let admin = cluster.client();
    let done = AtomicBool::new(false);

    let count = async {
        let mut total = 0;
        while !done.load(Relaxed) {
            total += 1;
            for row in ["count", "z count"] {
                assert_eq!(table.increment(row, "counts", "n", 1).await, Ok(total));
            }
        }
    };
    let change = async {
        let versions = async || cells(&table.get(Get::new("r").all_versions()).await.unwrap());
        let days_ago = |row: Mutation, days: i64| row.put_at("f", "q", now_ms() - days * DAY_MS, days.to_string());
        table.mutate([5, 3, 1].into_iter().fold(Mutation::new("r"), days_ago)).await.unwrap();

        admin.alter_family("t", "f", |family| family.max_versions = 2).await.unwrap();
        admin.alter_family("t", "f", |family| family.max_versions = 5).await.unwrap();
        assert_eq!(versions().await, ["f:q=1", "f:q=3"]);
        admin.alter_family("t", "f", |family| family.ttl = Some(Duration::from_secs(2 * 86_400))).await.unwrap();
        admin.alter_family("t", "f", |family| family.ttl = None).await.unwrap();
        assert_eq!(versions().await, ["f:q=1"]);

        assert_refused(table.put("r", "new", "q", "v").await, ErrorKind::FamilyNotFound, "'new'");
        let (added, altered) = tokio::join!(
            admin.add_family("t", "new"),
            admin.alter_family("t", "f", |it| (it.compression, it.bloom_filter) = (Compression::Zstd, false)),
        );
        added.and(altered).unwrap();
        table.put("r", "new", "q", "v").await.unwrap();
        admin.alter_table("t", |table| (table.replicas, table.split_bytes) = (3, 64 << 10)).await.unwrap();
        let f = Family::new("f").max_versions(5).compression(Compression::Zstd).bloom_filter(false);
        let wanted = Schema::new("t").family("counts").family(f).family("new").split_bytes(64 << 10);
        assert_eq!(admin.describe_table("t").await, Ok(wanted));

        admin.drop_family("t", "f").await.unwrap();
        assert_refused(table.get(Get::new("r").family("f")).await, ErrorKind::FamilyNotFound, "'f'");
        admin.add_family("t", "f").await.unwrap();
        assert_eq!(versions().await, ["new:q=v"]);

        apply_all(&table, numbered(0..30).iter().map(|key| Mutation::new(key).put("f", "q", vec![0; 4000]))).await;
        wait_until("a split, and three replicas of each region", async || {
            let regions = cluster.admin().list_regions("t").await.unwrap();
            let voters = regions.iter().map(|it| it.route.as_ref().unwrap().region.as_ref().unwrap().voters().count());
            regions.len() > 2 && voters.into_iter().all(|voters| voters == 3)
        })
        .await;
        done.store(true, Relaxed);
    };
    tokio::join!(count, change);
    cluster.wait_healthy().await;
}

#[tokio::test]
async fn a_handle_follows_its_name() {
    let (cluster, table) = standalone(&["m"]).await;
    let admin = cluster.client();
    fill(&table, ["a", "z"]).await;
    admin.truncate_table("t").await.unwrap();
    fill(&table, ["b"]).await;
    assert_eq!(keys(&table, Scan::all()).await, ["b"]);

    admin.alter_table("t", |table| table.enabled = false).await.unwrap();
    assert_refused(table.get("b").await, ErrorKind::TableDisabled, "disabled");
    admin.alter_table("t", |table| table.enabled = true).await.unwrap();
    assert_eq!(table.exists("b").await, Ok(true));

    for partitioning in [Partitioning::hash_before("/"), Partitioning::Range] {
        admin.drop_table("t").await.unwrap();
        let anew = admin.create_table(Schema::new("t").family("f").partitioning(partitioning)).await.unwrap();
        fill(&anew, ["a/1", "a/2", "b/1"]).await;
        assert_eq!(keys(&table, Scan::prefix("a/")).await, ["a/1", "a/2"]);
    }
    admin.drop_table("t").await.unwrap();
    assert_refused(table.put("a", "f", "q", "v").await, ErrorKind::TableNotFound, "t");
}

#[tokio::test]
async fn tables_live_in_namespaces() {
    let cluster = Cluster::standalone().await;
    let client = cluster.client();
    let schema = || Schema::new("shop:orders").family("f");
    assert_refused(client.create_table(schema()).await, ErrorKind::NamespaceNotFound, "shop");
    client.create_namespace("shop").await.unwrap();
    assert_refused(client.create_namespace("shop").await, ErrorKind::NamespaceExists, "shop");
    assert!(client.list_namespaces().await.unwrap().contains(&"shop".into()));
    fill(&client.create_table(schema()).await.unwrap(), ["r"]).await;
    assert_refused(client.create_table(schema()).await, ErrorKind::TableExists, "shop:orders");
    assert_eq!(client.list_tables().await, Ok(vec![schema()]));

    assert_refused(client.add_family("shop:orders", "f").await, ErrorKind::FailedPrecondition, "already");
    assert_refused(client.drop_family("shop:orders", "f").await, ErrorKind::InvalidArgument, "at least one family");
    assert!(client.alter_table("shop:orders", |table| table.partitioning = Partitioning::hash()).await.is_err());
    assert_refused(client.drop_namespace("shop").await, ErrorKind::FailedPrecondition, "shop");

    client.drop_table("shop:orders").await.unwrap();
    client.drop_namespace("shop").await.unwrap();
    assert_refused(client.table("shop:orders").await, ErrorKind::TableNotFound, "shop:orders");
    assert_eq!(client.create_table(Schema::new("default:orders").family("f")).await.unwrap().name(), "orders");
}
