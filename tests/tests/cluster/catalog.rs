//! The catalog's size: how it travels, how often it is saved, and what it forgets.

use crate::support::{TABLE, counter, create, rise_during_heartbeats, schema, starts, wait_highest_level};
use rangebase_client::{Schema, Splits};
use rangebase_tests::{Cluster, wait_until};

const GONE: &str = "rangebase_master_gone_regions";

#[tokio::test(flavor = "multi_thread")]
async fn a_large_catalog_is_not_saved_for_a_few_changes_and_reaches_new_masters_in_pieces() {
    let mut cluster = Cluster::builder().servers(1).start().await;
    wait_highest_level(&cluster).await;
    let (first, saved) = (cluster.masters[0].clone(), "rangebase_master_checkpoint_bytes_total");
    let long_keys = Splits::at((1..=200).map(|index| format!("{index:04000}")));
    cluster.client().create_table_with_splits(schema(), long_keys).await.unwrap();
    cluster.client().create_namespace("saved_promptly").await.unwrap();
    let has_it = |path: &std::path::PathBuf| {
        let is_checkpoint = path.file_name().unwrap().to_string_lossy().starts_with("checkpoint");
        is_checkpoint && std::fs::read(path).is_ok_and(|bytes| bytes.windows(14).any(|name| name == b"saved_promptly"))
    };
    wait_until("the namespace to be saved", async || first.files().iter().any(has_it)).await;
    rise_during_heartbeats(&first, 1, []).await;

    // Running servers report their regions again, so such changes can wait in the log.
    let before = counter(&first, saved).await;
    assert!(before > 1.6e6);
    for key in ["a", "b", "c", "d", "e"] {
        cluster.cli(&["split", TABLE, key]).await.ok();
        rise_during_heartbeats(&first, 1, []).await;
    }
    assert_eq!(counter(&first, saved).await, before);
    first.restart().await;
    assert_eq!(starts(&cluster).await.len(), 206);

    for name in ["second", "third"] {
        cluster.prepare_master(name).start().await;
        let all = cluster.masters.len();
        wait_until("the master to vote", async || {
            let status = cluster.admin().status().await.unwrap();
            status.masters.len() == all && status.notes.is_empty()
        })
        .await;
    }
    assert!(counter(&first, "rangebase_master_catalog_pieces_sent_total").await >= 4.0);
    first.kill();
    cluster.client().create_table(Schema::new("saved_promptly:later").family("f")).await.unwrap();
    assert_eq!(starts(&cluster).await.len(), 206);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_region_that_was_merged_away_is_forgotten_only_once_every_server_has_reported() {
    let cluster = Cluster::builder().servers(2).config("[master]\nmerge_after = \"1s\"").start().await;
    wait_highest_level(&cluster).await;
    cluster.cli(&["balancer", "pause"]).await.ok();
    let mut one_replica = schema();
    one_replica.replicas = 1;
    create(&cluster, one_replica, 2).await;

    // The master cannot know what a silent server still holds.
    let (master, absent) = (&cluster.masters[0], cluster.leader_of(TABLE, "80").await);
    let other = cluster.servers.iter().find(|node| *node != absent).unwrap();
    for key in ["00", "80"] {
        cluster.cli(&["move", TABLE, key, "--to", &other.address()]).await.ok();
    }
    absent.kill();
    cluster.cli(&["merge", TABLE, "80"]).await.ok();
    wait_until("the region to be gone", async || master.metric(GONE).await == Some(1.0)).await;
    // Long enough for it to be forgotten, were every server there.
    rise_during_heartbeats(master, 20, []).await;
    assert_eq!(master.metric(GONE).await, Some(1.0));

    absent.start().await;
    wait_until("the region to be forgotten", async || master.metric(GONE).await == Some(0.0)).await;
    assert_eq!(absent.metric("rangebase_replicas").await, Some(0.0));
    cluster.wait_healthy().await;
}
