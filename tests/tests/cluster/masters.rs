use crate::support::{TABLE, create, schema};
use crate::traffic::Ledger;
use rangebase_client::{Schema, internal};
use rangebase_proto::cluster::Summons;
use rangebase_proto::cluster::region_control_client::RegionControlClient;
use rangebase_tests::{Cluster, Node, Output, rangebase, run, wait_until};
use std::time::Duration;

async fn tables(cluster: &Cluster) -> Vec<String> {
    cluster.client().list_tables().await.unwrap().iter().map(|schema| schema.name().to_owned()).collect()
}

async fn add_table(cluster: &Cluster, name: &str) {
    cluster.client().create_table(Schema::new(name).family("f")).await.unwrap();
}

/// Waits until the masters are exactly those of the harness, and all answer.
async fn wait_masters(cluster: &Cluster) {
    let mut wanted: Vec<String> = cluster.masters.iter().map(Node::address).collect();
    wanted.sort();
    wait_until("the masters to be complete", async || cluster.admin().status().await.unwrap().masters == wanted).await;
    cluster.wait_healthy().await;
}

async fn recover(master: &Node, peers: &str, flags: &[&str]) -> Output {
    let (data, address) = (master.data_dir(), master.address());
    let mut command = rangebase(&["master", "--recover", "--listen", &address, "--peers", peers]);
    command.arg("--data").arg(data).args(flags);
    run(command, b"").await
}

async fn refusal(cluster: &Cluster, summons: Summons) -> String {
    let mut control = RegionControlClient::new(cluster.dialer().dial(&cluster.servers[0].address()).unwrap());
    control.summon(summons).await.unwrap_err().message().to_owned()
}

#[tokio::test(flavor = "multi_thread")]
async fn masters_fail_over_and_restart_and_cached_routes_work_without_any() {
    let cluster = Cluster::builder().masters(3).servers(1).start().await;
    let table = create(&cluster, schema(), 2).await;
    let ledger = Ledger::fill(&table, 20).await;

    let killed = cluster.leading_master().await;
    killed.kill();
    add_table(&cluster, "after_kill").await;
    assert!(cluster.admin().status().await.unwrap().leading_master != killed.address());
    killed.start().await;
    wait_masters(&cluster).await;

    // A leader that wakes up deposed must not answer from its old catalog.
    let frozen = cluster.leading_master().await;
    frozen.freeze();
    add_table(&cluster, "after_freeze").await;
    frozen.thaw();
    let only_frozen = internal::client(vec![frozen.address()], Default::default(), Duration::from_secs(60)).unwrap();
    assert_eq!(only_frozen.describe_table("after_freeze").await.unwrap().name(), "after_freeze");

    cluster.masters.iter().for_each(Node::kill);
    ledger.write(&table).await.unwrap();
    ledger.verify(&table).await;
    cluster.start().await;
    assert_eq!(tables(&cluster).await, ["after_freeze", "after_kill", TABLE]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_cluster_waits_for_all_its_masters_and_each_can_be_replaced() {
    let mut cluster = Cluster::builder().masters(3).servers(1).prepare();
    cluster.masters[0].start().await;
    cluster.masters[1].start().await;
    let early = internal::admin(&cluster.client_with_timeout(Duration::from_secs(1)));
    assert!(early.status().await.is_err(), "two of three masters founded a cluster");
    cluster.start().await;
    create(&cluster, schema(), 1).await;
    let cluster_id = cluster.admin().status().await.unwrap().cluster_id;

    // The founder, emptied, must join and not found again.
    let founder = cluster.masters.iter().min_by_key(|master| master.address()).unwrap().clone();
    founder.wipe();
    founder.start().await;
    wait_until("the emptied master to vote", async || {
        let events = cluster.admin().status().await.unwrap().events;
        events.iter().any(|event| event.detail == format!("{} joined the masters", founder.address()))
    })
    .await;

    // The two others go, one lost and one while it runs, so the catalog lives on in masters that received it.
    let others: Vec<Node> = cluster.masters.iter().filter(|master| master.name() != founder.name()).cloned().collect();
    others[0].kill();
    for (index, old) in others.iter().enumerate() {
        cluster.masters.retain(|master| master.name() != old.name());
        let new = cluster.prepare_master(&format!("replacement{index}"));
        new.start().await;
        let has_joined = async || cluster.admin().status().await.unwrap().masters.contains(&new.address());
        wait_until("the replacement to join", has_joined).await;
        cluster.cli(&["remove-master", &old.address()]).await.ok();
    }
    assert!(!others[1].exit().await.success());
    assert!(others[1].log().contains("this master was removed"));
    wait_masters(&cluster).await;
    founder.kill();
    add_table(&cluster, "later").await;
    assert_eq!(tables(&cluster).await, ["later", TABLE]);
    assert_eq!(cluster.admin().status().await.unwrap().cluster_id, cluster_id);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_knows_only_masters_that_are_gone_is_told_where_the_leader_is() {
    let mut cluster = Cluster::builder().servers(1).start().await;
    create(&cluster, schema(), 1).await;
    let (first, server) = (cluster.masters[0].clone(), cluster.servers[0].clone());
    server.freeze();
    for name in ["second", "third"] {
        cluster.prepare_master(name).start().await;
        wait_until("the master to vote", async || {
            let status = cluster.admin().status().await.unwrap();
            // The frozen server has notes of its own.
            let is_absent = status.notes.iter().any(|note| note.starts_with("the master at"));
            status.masters.len() == cluster.masters.len() && !is_absent
        })
        .await;
    }
    first.kill();
    server.thaw();
    add_table(&cluster, "later").await;

    let cluster_id = cluster.admin().status().await.unwrap().cluster_id;
    let sound = Summons { cluster_id, master: first.address(), generation: 0 };
    assert!(
        refusal(&cluster, Summons { cluster_id: cluster_id ^ 1, ..sound.clone() }).await.contains("another cluster")
    );
    assert!(refusal(&cluster, Summons { master: "a b".into(), ..sound.clone() }).await.contains("is not an address"));
    // Its command line still names only the first, and it no longer knows which masters have been replaced.
    server.restart().await;
    wait_until("it to refuse", async || refusal(&cluster, sound.clone()).await.contains("check its --cluster")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_masters_are_recovered_from_one_only_when_asked_and_the_others_stay_out() {
    let cluster = Cluster::builder().masters(3).servers(1).start().await;
    let table = create(&cluster, schema(), 2).await;
    let ledger = Ledger::fill(&table, 20).await;
    let survivor = cluster.leading_master().await;
    let lost: Vec<&Node> = cluster.masters.iter().filter(|master| master.name() != survivor.name()).collect();
    survivor.kill();
    assert!(recover(survivor, &cluster.address(), &["--yes"]).await.failed().contains("is running"));

    lost.iter().for_each(|master| master.kill());
    let warning = recover(survivor, &cluster.address(), &[]).await.ok();
    assert!(warning.contains("are lost") && warning.contains("Nothing was changed"), "{warning}");
    assert!(recover(survivor, &cluster.address(), &["--yes"]).await.ok().contains("is now the only master"));
    survivor.start().await;
    cluster.wait_ready().await;
    add_table(&cluster, "later").await;
    ledger.verify(&cluster.client().table(TABLE).await.unwrap()).await;

    let cluster_id = cluster.admin().status().await.unwrap().cluster_id;
    let stale = Summons { cluster_id, master: lost[0].address(), generation: 0 };
    assert!(refusal(&cluster, stale).await.contains("recovered without this one"));

    // Together they would be a majority of the old group.
    lost.iter().for_each(|master| master.spawn());
    for master in lost {
        assert!(!master.exit().await.success());
        assert!(master.log().contains("recovered without this one"));
        master.wipe();
    }
    cluster.start().await;
    wait_masters(&cluster).await;
    assert_eq!(tables(&cluster).await, ["later", TABLE]);
}
