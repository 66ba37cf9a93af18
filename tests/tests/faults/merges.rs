//! Merges that one replica misses the end of, or whose leader dies.

use crate::rig::{Rig, TABLE, assert_current, builder, catch_up, get, inspect, reached, visits};
use rangebase_proto::cluster::Order;
use rangebase_proto::cluster::order::Kind;
use rangebase_proto::cluster::region_control_client::RegionControlClient;
use rangebase_proto::net::Dialer;
use rangebase_proto::{MergeRegions, Region, TableSchema, change_request};
use rangebase_tests::{Node, PATIENCE, cut_power, wait_until};

/// Merges the table's two regions, which divide at "m". `midway` runs once the right one is frozen on every server.
async fn merge_in_two_steps(rig: &Rig, left_leader: &Node, midway: impl AsyncFnOnce()) {
    let right = rig.region("m").await.id;
    left_leader.failpoint("merge_frozen", "pause").await;
    tokio::join!(rig.merge("", "m"), async {
        reached(left_leader, "merge_frozen", 1).await;
        for node in rig.servers() {
            wait_until("a frozen replica", async || inspect(node, right).await.is_ok_and(|state| state.frozen)).await;
        }
        midway().await;
        left_leader.failpoint("merge_frozen", "off").await;
    });
}

#[tokio::test]
async fn a_leader_that_stalls_while_its_region_is_merged_away_serves_no_stale_read() {
    let rig = Rig::under_shim(builder(3), &["--split-at", "m"]).await;
    let [left, stalled, _] = rig.cast("").await;
    rig.lead("z", stalled).await;
    rig.put("z", "old").await;
    assert_eq!(rig.value_at(stalled, get("z")).await, Ok(Some("old".into())));
    merge_in_two_steps(&rig, left, async || {
        rig.cluster.partition(&[stalled]);
        stalled.freeze();
    })
    .await;
    rig.put("z", "new").await;
    stalled.thaw();
    assert_current(rig.value_at(stalled, get("z")).await, Some("new".into()));
    rig.cluster.heal_network();
    assert_eq!(rig.rows_on(stalled).await["z"], "new");
}

#[tokio::test]
async fn a_merge_whose_leader_dies_is_abandoned_and_the_frozen_region_serves_again() {
    let rig = Rig::under_shim(builder(3), &["--split-at", "m"]).await;
    let [leader, second, _] = rig.cast("").await;
    rig.put("z", "before").await;
    let (left, right) = (rig.region("a").await, rig.region("z").await);
    leader.failpoint("merge_frozen", "pause").await;
    // The order bypasses the master, which would give it again once the merge has failed.
    order(leader, &left, Kind::MergeRight(right.clone())).await;
    reached(leader, "merge_frozen", 1).await;
    assert!(inspect(second, right.id).await.unwrap().frozen);
    leader.kill();

    wait_until("the merge to end", async || inspect(second, left.id).await.is_ok_and(|state| state.absorbing == 0))
        .await;
    rig.put("z", "after").await;
    leader.start().await;
    rig.cluster.wait_healthy().await;
    assert_eq!(rig.rows_on(leader).await["z"], "after");
    let thawed = rig.region("z").await;
    assert!(thawed.id == right.id && thawed.epoch >= right.epoch + 2, "{thawed:?}");
}

#[tokio::test]
async fn a_split_at_a_boundary_that_is_being_merged_away_leaves_a_boundary() {
    let rig = Rig::under_shim(builder(3), &["--split-at", "m"]).await;
    let [leader, _, _] = rig.cast("").await;
    let (left, right) = (rig.region("a").await, rig.region("z").await);
    leader.failpoint("merge_frozen", "pause").await;
    // The master holds no lock for this merge, as for one that its predecessor has ordered.
    order(leader, &left, Kind::MergeRight(right.clone())).await;
    reached(leader, "merge_frozen", 1).await;
    wait_until("the master to hear of the merge", async || rig.region("a").await.epoch > left.epoch).await;

    let changes = async || rig.cluster.masters[0].metric("rangebase_master_calls_total{call=\"change\"}").await;
    let earlier = changes().await;
    tokio::join!(rig.split("m"), async {
        wait_until("the split to arrive", async || changes().await > earlier).await;
        leader.failpoint("merge_frozen", "off").await;
    });
    wait_until("the merge to end", async || rig.region("z").await.id != right.id).await;
    assert_eq!(rig.region("z").await.range().start, "m");
}

#[tokio::test]
async fn a_power_cut_between_dropping_a_merged_region_and_installing_its_snapshot_loses_nothing() {
    let rig = Rig::under_shim(builder(3), &["--split-at", "m"]).await;
    let [leader, _, victim] = rig.cast("").await;
    let (left, right) = (rig.region("a").await.id, rig.region("z").await.id);
    rig.put("z000", "before the merge").await;
    merge_in_two_steps(&rig, leader, async || rig.cluster.partition(&[victim])).await;
    let rows = rig.outrun_log("z").await;

    let creations = visits(victim, "snapshot_intent_stored").await;
    victim.failpoint("snapshot_intent_stored", "pause").await;
    rig.cluster.heal_network();
    reached(victim, "snapshot_intent_stored", creations + 1).await;
    cut_power(&[victim], &mut rand::rng());
    // Alone, it can only show what its own disk holds.
    rig.cluster.partition(&[victim]);
    victim.start().await;
    let covers_both =
        async || inspect(victim, left).await.is_ok_and(|state| state.region.unwrap().range().end.is_empty());
    wait_until("the snapshot to be installed", covers_both).await;
    assert!(inspect(victim, right).await.is_err());

    rig.cluster.heal_network();
    catch_up(victim, leader, left).await;
    assert_eq!(rig.rows_on(victim).await, rows);
}

#[tokio::test]
async fn recovery_from_a_replica_that_missed_a_merge_keeps_both_halves() {
    let rig = Rig::under_shim(builder(3), &["--split-at", "m"]).await;
    let [leader, second, survivor] = rig.cast("").await;
    rig.put("a", "left").await;
    rig.put("z", "right").await;
    let rows = rig.rows().await;
    merge_in_two_steps(&rig, leader, async || survivor.kill()).await;
    leader.kill();
    second.kill();
    survivor.start().await;
    let finds_both =
        async || rig.cluster.cli(&["recover", "--dry-run"]).await.stdout.matches("would go on").count() == 2;
    wait_until("the master to hear of both halves", finds_both).await;
    rig.cluster.cli(&["recover", "--yes"]).await.ok();
    assert_eq!(rig.rows().await, rows);
}

async fn order(leader: &Node, region: &Region, kind: Kind) {
    let order = Order { region_id: region.id, epoch: region.epoch, kind: Some(kind) };
    RegionControlClient::new(Dialer::default().dial(&leader.address()).unwrap()).execute(order).await.unwrap();
}

/// One server leads both regions, and only the right one has the schema that is returned.
async fn with_a_schema_half_way(rig: &Rig) -> (&Node, TableSchema) {
    let [leader, _, _] = rig.cast("").await;
    rig.lead("z", leader).await;
    let schema = rig.cluster.admin().schema(TABLE).await.unwrap();
    let schema = TableSchema { version: schema.version + 1, ..schema };
    order(leader, &rig.region("z").await, Kind::SetSchema(schema.clone())).await;
    (leader, schema)
}

#[tokio::test]
async fn a_merge_that_follows_an_abandoned_one_at_once_has_its_own_time() {
    let rig = Rig::under_shim(builder(3), &["--split-at", "m"]).await;
    let (leader, schema) = with_a_schema_half_way(&rig).await;
    let (left, right) = (rig.region("a").await, rig.region("z").await);
    let now = async |region: &Region| inspect(leader, region.id).await.unwrap();
    order(leader, &left, Kind::MergeRight(right.clone())).await;
    // With no pause, so that the next merge begins before the first one's task has looked again.
    tokio::time::timeout(PATIENCE, async { while now(&left).await.absorbing != 0 {} }).await.unwrap();

    order(leader, &left, Kind::SetSchema(schema)).await;
    order(leader, &now(&left).await.region.unwrap(), Kind::MergeRight(now(&right).await.region.unwrap())).await;
    wait_until("the second merge to end", async || now(&left).await.absorbing == 0).await;
    assert!(now(&left).await.region.unwrap().range().end.is_empty());
}

#[tokio::test]
async fn regions_with_different_schemas_are_not_ordered_to_merge() {
    let rig = Rig::under_shim(builder(3), &["--split-at", "m"]).await;
    with_a_schema_half_way(&rig).await;
    let (left_region_id, right_region_id) = (rig.region("a").await.id, rig.region("z").await.id);
    let merge = change_request::Kind::MergeRegions(MergeRegions { left_region_id, right_region_id });
    let refusal = rig.cluster.admin().change(merge).await.unwrap_err();
    assert!(refusal.message.contains("a change of schema has reached only one"), "{refusal}");
}
