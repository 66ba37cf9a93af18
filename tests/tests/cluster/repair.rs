use crate::support::{TABLE, create, impatient, routes, schema, wait_replicas, wait_state};
use crate::traffic::Ledger;
use rangebase_client::Scan;
use rangebase_proto::server_status::State;
use rangebase_tests::{Cluster, wait_until};

#[tokio::test(flavor = "multi_thread")]
async fn a_region_without_a_majority_is_explained_by_check_and_rebuilt_only_by_recover() {
    let mut cluster = impatient(3).start().await;
    let table = create(&cluster, schema(), 3).await;
    let ledger = Ledger::fill(&table, 100).await;
    cluster.wait_healthy().await;
    let [survivor, first, second] = cluster.servers.clone().try_into().unwrap();

    first.kill();
    wait_state(&cluster, &first, State::Dead).await;
    let report = cluster.cli(&["check"]).await;
    assert!(
        report.code == Some(1) && report.stdout.contains(&format!("{}, which is dead", first.address())),
        "{report:?}"
    );
    assert!(cluster.cli(&["recover", "--yes"]).await.ok().contains("No region needs recovery"));

    second.kill();
    wait_state(&cluster, &second, State::Dead).await;
    let leaderless = async || routes(&cluster).await.iter().all(|route| route.leader().is_none());
    wait_until("every region to lose its leader", leaderless).await;
    let problems = cluster.admin().check().await.unwrap().problems;
    assert_eq!(
        problems.iter().filter(|problem| problem.contains("no leader") && problem.contains("`recover`")).count(),
        3
    );
    let warning = cluster.cli(&["recover", "--dry-run"]).await.ok();
    assert_eq!(
        warning.matches(&format!("would go on from its replica on {}", survivor.address())).count(),
        3,
        "{warning}"
    );
    assert!(warning.contains("is lost") && leaderless().await);

    cluster.cli(&["recover", "--yes"]).await.ok();
    ledger.write(&table).await.unwrap();
    ledger.verify(&table).await;

    // The old majority returns after all. Its replicas must give way to the recovered ones.
    cluster.start().await;
    cluster.add_server().await;
    wait_replicas(&cluster, 3, |_| true).await;
    cluster.wait_healthy().await;
    ledger.verify(&cluster.client().table(TABLE).await.unwrap()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_region_with_no_replica_left_starts_again_empty_only_when_it_is_named() {
    let cluster = Cluster::builder().servers(2).start().await;
    let table = create(&cluster, schema().replicas(1), 2).await;
    for row in ["0", "f"] {
        table.put(row, "f", "q", "v").await.unwrap();
    }
    let (lost, region) =
        (cluster.leader_of(TABLE, "f").await, cluster.route(TABLE, "f").await.region.unwrap().id.to_string());
    lost.wipe();
    lost.start().await;
    wait_until("the loss to show", async || !cluster.admin().status().await.unwrap().ready).await;

    assert!(cluster.cli(&["recover", "--yes"]).await.ok().contains("left alone"));
    assert!(cluster.cli(&["recover", "--region", &region, "--yes"]).await.ok().contains("all its rows are lost"));
    table.put("e", "f", "q", "v").await.unwrap();
    let rows = table.scan(Scan::all()).into_vec().await.unwrap();
    assert_eq!(rows.iter().map(|row| row.key()).collect::<Vec<_>>(), [b"0", b"e"]);
    cluster.wait_healthy().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn check_names_the_replica_whose_cells_differ() {
    let cluster = Cluster::builder().servers(3).start().await;
    let table = create(&cluster, schema(), 2).await;
    Ledger::fill(&table, 20).await;
    cluster.cli(&["check"]).await.ok();

    // One follower applies a retried increment twice.
    let leader = cluster.leader_of(TABLE, "counter").await;
    let deviant = cluster.servers.iter().find(|node| node.name() != leader.name()).unwrap();
    deviant.failpoint("bug_retry_twice", "return").await;
    leader.failpoint("lose_write_reply", "1*return").await;
    assert_eq!(table.increment("counter", "f", "n", 1).await.unwrap(), 1);

    let problems = cluster.admin().check().await.unwrap().problems;
    let [problem] = &problems[..] else { panic!("{problems:?}") };
    let names_it_alone = problem.split(", but ").any(|part| part.ends_with(&format!(" on {}", deviant.address())));
    assert!(problem.contains("['80', '') has replicas whose cells differ") && names_it_alone, "{problem}");
    assert_eq!(cluster.cli(&["check"]).await.code, Some(1));
}
