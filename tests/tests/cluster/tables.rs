use crate::support::{TABLE, create, routes, schema, wait_replicas};
use crate::traffic::Ledger;
use rangebase_client::Partitioning;
use rangebase_proto::admin_client::AdminClient;
use rangebase_proto::change_request::Kind;
use rangebase_proto::net::Dialer;
use rangebase_proto::{ChangeRequest, SplitRegion, TruncateTable};
use rangebase_tests::{Cluster, wait_for};

#[tokio::test(flavor = "multi_thread")]
async fn a_change_that_is_repeated_after_a_restart_takes_effect_once() {
    let cluster = Cluster::builder().servers(1).start().await;
    let table = create(&cluster, schema(), 1).await;
    let send = async |request_id, kind: &Kind| {
        let mut admin = AdminClient::new(Dialer::default().dial(&cluster.address()).unwrap());
        let request = ChangeRequest { request_id, kind: Some(kind.clone()) };
        wait_for("the change", async || admin.change(request.clone()).await.ok()).await.into_inner()
    };
    let truncate = Kind::TruncateTable(TruncateTable { table: TABLE.into(), keep_splits: false });
    let truncated = send(1, &truncate).await;
    let ledger = Ledger::fill(&table, 50).await;
    let region_id = cluster.route(TABLE, "").await.region.unwrap().id;
    let split = Kind::SplitRegion(SplitRegion { region_id, ..Default::default() });
    send(2, &split).await;

    cluster.masters[0].restart().await;
    assert_eq!(send(1, &truncate).await, truncated);
    send(2, &split).await;
    assert_eq!(routes(&cluster).await.len(), 2);
    ledger.verify(&table).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_is_created_although_a_chosen_server_has_just_died() {
    let cluster = Cluster::builder().servers(2).start().await;
    cluster.servers[0].kill();
    let table = create(&cluster, schema().replicas(1), 4).await;
    Ledger::fill(&table, 50).await.verify(&table).await;
    wait_replicas(&cluster, 1, |address| address == cluster.servers[1].address()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hashed_table_starts_on_every_server_and_follows_its_replica_count() {
    let cluster = Cluster::builder().servers(3).start().await;
    let client = cluster.client();
    let table = client.create_table(schema().replicas(1).partitioning(Partitioning::hash())).await.unwrap();
    Ledger::fill(&table, 100).await;
    let servers = cluster.admin().status().await.unwrap().servers;
    assert_eq!(servers.iter().map(|server| server.leaders).collect::<Vec<_>>(), [4; 3]);
    for replicas in [3, 2] {
        client.alter_table(TABLE, |schema| schema.replicas = replicas).await.unwrap();
        wait_replicas(&cluster, replicas as usize, |_| true).await;
    }
    assert_eq!(table.count(rangebase_client::Scan::all()).await.unwrap(), 100);
    cluster.wait_healthy().await;
}
