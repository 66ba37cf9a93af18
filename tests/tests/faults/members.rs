//! Replicas that join and leave.

use crate::rig::{Rig, TABLE, assert_current, builder, catch_up, get, inspect, put, reached, whole_table};
use rangebase_proto::change_request::Kind;
use rangebase_proto::{Code, request, response};
use rangebase_tests::{Node, wait_for, wait_until};

#[tokio::test]
async fn a_follower_with_unapplied_membership_changes_wins_no_election_under_the_old_members() {
    let rig = Rig::start(5).await;
    let [first, removed, unaware, fourth, fifth] = rig.cast("").await;
    let region = rig.region("").await.id;
    rig.put("row", "old").await;
    catch_up(unaware, first, region).await;
    unaware.failpoint("hold_apply", "return").await;
    rig.cluster.partition(&[removed]);
    rig.replace("", removed, fourth).await;
    rig.replace("", first, fifth).await;
    let committed = inspect(fifth, region).await.unwrap().last_index;
    wait_until("the log to arrive", async || inspect(unaware, region).await.unwrap().last_index >= committed).await;

    // These two are a majority of the members that they both still believe in.
    rig.cluster.partition(&[unaware]);
    rig.cluster.heal_link(unaware, removed);
    let logs = async || {
        let (left, right) = tokio::join!(inspect(unaware, region), inspect(removed, region));
        [left, right].map(|state| state.map(|state| (state.last_term, state.last_index)).unwrap())
    };
    let before = logs().await;
    rig.put("row", "new").await;
    // A winner would append an entry. Watch for twice as long as an election after a partition takes.
    let watched = std::time::Instant::now();
    while watched.elapsed().as_secs() < 7 {
        for node in [unaware, removed] {
            assert!(rig.write_at(node, put("row", "split brain"), None).await.is_err());
            assert_current(rig.value_at(node, get("row")).await, Some("new".into()));
        }
        assert_eq!(logs().await, before);
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    }
    unaware.failpoint("hold_apply", "off").await;
    rig.cluster.heal_network();
    assert_eq!(rig.rows_on(unaware).await["row"], "new");
}

/// Whether each server is a learner in the table's first region, or `None` if it is no member.
async fn learners<const N: usize>(rig: &Rig, nodes: [&Node; N]) -> [Option<bool>; N] {
    let route = rig.cluster.route(TABLE, "").await;
    nodes.map(|node| {
        let server = route.servers.iter().find(|server| server.address == node.address())?;
        Some(route.region.as_ref()?.replica_on(server.id)?.learner)
    })
}

#[tokio::test]
async fn a_replacement_catches_up_as_a_learner_before_the_old_voter_is_removed() {
    let rig = Rig::under_shim(builder(4).config("[master]\ndead_after = '4s'"), &[]).await;
    let [_, _, old, new] = rig.cast("").await;
    new.failpoint("snapshot_received", "pause").await;
    old.kill();
    let mut rows = rig.outrun_log("a").await;
    reached(new, "snapshot_received", 1).await;
    rows.extend(rig.outrun_log("b").await);
    let seen = wait_for("a learner", async || Some(learners(&rig, [old, new]).await).filter(|seen| seen[1].is_some()));
    assert_eq!(seen.await, [Some(false), Some(true)]);

    new.failpoint("snapshot_received", "off").await;
    wait_until("the old voter to go", async || {
        let seen = learners(&rig, [old, new]).await;
        assert!(seen.contains(&Some(false)), "the region is down to two voters");
        seen == [None, Some(false)]
    })
    .await;
    old.start().await;
    assert_eq!(rig.rows_on(new).await, rows);
}

#[tokio::test]
async fn reads_in_flight_on_a_destroyed_replica_are_whole_or_turned_away() {
    let rig = Rig::start(4).await;
    let [old, _, _, new] = rig.cast("").await;
    let region = rig.region("").await.id;
    rig.put("a", "1").await;
    rig.put("b", "2").await;
    rig.admin.change(Kind::FlushTable(TABLE.into())).await.unwrap();
    old.failpoint("read_admitted", "pause").await;
    let scan = rig.call(old, request::Kind::Scan(whole_table()));
    let (got, scanned, ()) = tokio::join!(rig.value_at(old, get("a")), scan, async {
        reached(old, "read_admitted", 2).await;
        rig.replace("", old, new).await;
        reached(old, "replica_destroyed", 1).await;
        assert_eq!(inspect(old, region).await.unwrap_err().code(), Code::WrongServer);
        rig.cluster.wait_healthy().await;
        old.failpoint("read_admitted", "off").await;
    });
    assert_current(got, Some("1".into()));
    assert_current(scanned.map(|answer| matches!(answer, response::Kind::Scan(page) if page.rows.len() == 2)), true);
}
