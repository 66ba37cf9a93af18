//! Splits that meet slow readers, lagging replicas and other changes.

use crate::rig::{Rig, TABLE, assert_current, builder, catch_up, get, inspect, reached, wait_for_replica};
use rangebase_proto::change_request::Kind;
use rangebase_proto::{AlterTable, LocateRequest, Route, SplitRegion, TableSchema};
use rangebase_tests::wait_until;
use std::collections::HashMap;
use std::time::Duration;

#[tokio::test]
async fn a_read_admitted_before_a_split_never_returns_the_old_value() {
    let rig = Rig::start(3).await;
    let [old, new, _] = rig.cast("z").await;
    rig.put("z", "old").await;
    old.failpoint("read_admitted", "pause").await;
    let (answer, ()) = tokio::join!(rig.value_at(old, get("z")), async {
        reached(old, "read_admitted", 1).await;
        rig.split("m").await;
        rig.lead("z", new).await;
        old.failpoint("hold_apply", "return").await;
        rig.put("z", "new").await;
        old.failpoint("read_admitted", "off").await;
    });
    assert_current(answer, Some("new".into()));
}

#[tokio::test]
async fn a_split_applied_late_does_not_reset_the_new_region() {
    let rig = Rig::start(3).await;
    let [leader, _, late] = rig.cast("").await;
    rig.put("z000", "before the split").await;
    catch_up(late, leader, rig.region("").await.id).await;
    late.failpoint("hold_apply", "return").await;
    rig.split("m").await;
    // The new region can now reach that server only by a snapshot, while the split waits in the parent's log there.
    let rows = rig.outrun_log("z").await;
    assert_eq!(inspect(late, rig.region("").await.id).await.unwrap().region.unwrap().range().end, "");
    late.failpoint("hold_apply", "off").await;
    assert_eq!(rig.rows_on(late).await, rows);
    late.restart().await;
    assert_eq!(rig.rows_on(late).await, rows);
}

#[tokio::test]
async fn snapshots_of_a_parent_and_its_child_are_not_installed_together() {
    let rig = Rig::start(3).await;
    let [_, _, behind] = rig.cast("").await;
    rig.put("z000", "in the parent's snapshot").await;
    rig.cluster.partition(&[behind]);
    let mut rows = rig.outrun_log("a").await;
    behind.failpoint("snapshot_received", "pause").await;
    rig.cluster.heal_network();
    reached(behind, "snapshot_received", 1).await;

    rig.split("m").await;
    rows.extend(rig.outrun_log("z").await);
    let (parent, child) = (rig.region("a").await.id, rig.region("z").await.id);
    behind.failpoint("snapshot_received", "off").await;
    let child_range = wait_for_replica(behind, child).await.region.unwrap().range().clone();
    assert!(!inspect(behind, parent).await.unwrap().region.unwrap().range().overlaps(&child_range));
    assert_eq!(rig.rows_on(behind).await, rows);
}

#[tokio::test]
async fn a_child_that_only_one_replica_got_by_the_split_finds_a_leader() {
    let rig = Rig::start(3).await;
    let [leader, second, third] = rig.cast("").await;
    let parent = rig.region("").await.id;
    rig.put("z", "before the split").await;
    rig.cluster.partition(&[third]);
    second.failpoint("hold_apply", "return").await;
    let has_split =
        async |node| inspect(node, parent).await.is_ok_and(|state| !state.region.unwrap().range().end.is_empty());
    let split = Kind::SplitRegion(SplitRegion { table: TABLE.into(), at: "m".into(), region_id: 0 });
    let pass_by_snapshots = async {
        wait_until("the split", async || has_split(leader).await).await;
        rig.outrun_log("a").await;
        rig.cluster.heal_network();
        wait_until("the first snapshot", async || has_split(third).await).await;
        rig.cluster.partition(&[second]);
        rig.outrun_log("b").await;
        rig.cluster.heal_network();
        wait_until("the second snapshot", async || has_split(second).await).await;
        second.failpoint("hold_apply", "off").await;
    };
    // The master may give up waiting for the child.
    let _ = tokio::join!(rig.admin.change(split), pass_by_snapshots);
    assert_eq!(rig.rows_on(second).await["z"], "before the split");
}

#[tokio::test]
async fn a_replica_that_misses_a_split_and_leaves_the_parent_still_votes_in_the_child() {
    let rig = Rig::start(4).await;
    let [first, second, isolated, spare] = rig.cast("").await;
    let scenario = async {
        rig.put("z", "1").await;
        rig.cluster.partition(&[isolated]);
        rig.split("m").await;
        rig.replace("a", isolated, spare).await;
        rig.lead("z", first).await;
        rig.put("z", "2").await;
        rig.cluster.heal_network();
        let (parent, child) = (rig.region("a").await.id, rig.region("z").await.id);
        wait_until("the parent's replica to go", async || inspect(isolated, parent).await.is_err()).await;
        catch_up(isolated, first, child).await;

        // From here on every leader and every write needs the replica that was isolated.
        first.kill();
        rig.put("z", "3").await;
        let term = rig.cluster.route(TABLE, "z").await.term;
        isolated.restart().await;
        assert!(wait_for_replica(isolated, child).await.last_term >= term);
        second.kill();
        first.start().await;
        assert_eq!(rig.value("z").await.unwrap(), "3");
    };
    let mut leaders = HashMap::new();
    let one_leader_per_term = async {
        loop {
            let route = rig.cluster.route(TABLE, "z").await;
            let earlier = leaders.insert((route.region.unwrap().id, route.term), route.leader_server_id);
            assert!(earlier.is_none_or(|id| id == route.leader_server_id), "two leaders in term {}", route.term);
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::select! { () = scenario => {}, () = one_leader_per_term => {} }
}

#[track_caller]
fn assert_cover_once(routes: &[Route]) {
    let ranges: Vec<_> = routes.iter().map(|route| route.region.as_ref().unwrap().range()).collect();
    assert!(ranges[0].start.is_empty() && ranges[ranges.len() - 1].end.is_empty(), "{ranges:?}");
    assert!(ranges.windows(2).all(|pair| !pair[0].end.is_empty() && pair[0].end == pair[1].start), "{ranges:?}");
}

#[tokio::test]
async fn regions_listed_during_splits_and_merges_cover_every_key_once() {
    let rig = Rig::start(3).await;
    let reshape = async {
        for at in ["m", "f", "t", "c", "i", "p", "w"] {
            rig.split(at).await;
        }
        for at in ["c", "f", "i"] {
            rig.merge("", at).await;
        }
    };
    let mut most_regions = 0;
    let list = async {
        loop {
            let listed = rig.admin.list_regions(TABLE).await.unwrap();
            most_regions = most_regions.max(listed.len());
            assert_cover_once(&listed.into_iter().filter_map(|region| region.route).collect::<Vec<_>>());
            let everything = LocateRequest { table: TABLE.into(), limit: 100, ..Default::default() };
            assert_cover_once(&rig.admin.locate(everything).await.unwrap().routes);
        }
    };
    tokio::select! { () = reshape => {}, () = list => {} }
    assert!(most_regions > 4);
}

#[tokio::test]
async fn adding_replicas_and_splitting_at_once_both_finish() {
    let rig = Rig::under_shim(builder(3), &["--replicas", "1"]).await;
    let rows = rig.outrun_log("").await;
    let schema = Some(TableSchema { replicas: 3, ..TableSchema::clone(&rig.table.schema()) });
    let alter = rig.admin.change(Kind::AlterTable(AlterTable { schema }));
    let (altered, (), (), ()) = tokio::join!(alter, rig.split("050"), rig.split("100"), rig.split("150"));
    altered.unwrap();
    wait_until("four regions of three voters", async || {
        let regions = rig.admin.list_regions(TABLE).await.unwrap().into_iter();
        let members = regions.filter_map(|status| status.route?.region);
        members.map(|region| (region.replicas.len(), region.voters().count())).eq([(3, 3); 4])
    })
    .await;
    assert_eq!(rig.rows_on(&rig.cluster.servers[2]).await, rows);
}
