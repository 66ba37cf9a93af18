//! Writes whose answers are lost.

use crate::rig::{Rig, catch_up, increment, inspect, reached};
use rangebase_proto::{Code, WriteId, WriteResult};
use rangebase_tests::{Node, cut_power, wait_until};

const ID: Option<WriteId> = Some(WriteId { client: 7, sequence: 1, lowest_unanswered: 1, age_ms: 0 });

fn total(result: WriteResult) -> i64 {
    i64::from_be_bytes(result.cells[0].value[..].try_into().unwrap())
}

async fn add(rig: &Rig, amount: i64, id: Option<WriteId>) -> i64 {
    total(rig.table.mutate(increment("z", amount), id, None).await.unwrap())
}

/// Adds 5 under [`ID`] without learning the result, and then 100 in the usual way.
async fn lose_a_reply(rig: &Rig, leader: &Node) {
    assert_eq!(add(rig, 0, None).await, 0);
    leader.failpoint("lose_write_reply", "1*return").await;
    assert_eq!(rig.write_at(leader, increment("z", 5), ID).await.unwrap_err().code(), Code::Unavailable);
    assert_eq!(add(rig, 100, None).await, 105);
}

async fn assert_retry_changes_nothing(rig: &Rig) {
    assert_eq!(add(rig, 5, ID).await, 5);
    assert_eq!(add(rig, 0, None).await, 105);
}

#[tokio::test]
async fn a_retry_after_a_split_a_move_or_a_merge_gets_the_first_result() {
    let rig = Rig::start(4).await;
    let [leader, _, _, spare] = rig.cast("").await;
    lose_a_reply(&rig, leader).await;
    rig.split("m").await;
    assert_retry_changes_nothing(&rig).await;
    rig.replace("z", leader, spare).await;
    assert_retry_changes_nothing(&rig).await;
    rig.merge("a", "z").await;
    assert_retry_changes_nothing(&rig).await;
}

#[tokio::test]
async fn a_retry_at_a_new_region_after_a_power_cut_gets_the_first_result() {
    let rig = Rig::start(3).await;
    rig.split("m").await;
    let [leader, _, _] = rig.cast("z").await;
    lose_a_reply(&rig, leader).await;
    // With that write gone from the log, only the region's stored state can remember it.
    rig.outrun_log("n").await;
    cut_power(&rig.servers(), &mut rand::rng());
    rig.cluster.start().await;
    assert_retry_changes_nothing(&rig).await;
}

#[tokio::test]
async fn a_deposed_leader_that_catches_up_by_snapshot_does_not_disown_a_pending_write() {
    let rig = Rig::start(3).await;
    let [old, second, third] = rig.cast("").await;
    let region = rig.region("").await.id;
    assert_eq!(add(&rig, 0, None).await, 0);
    catch_up(second, old, region).await;
    let before = inspect(old, region).await.unwrap().last_index;

    // The write reaches the followers, and their answers do not come back.
    [second, third].iter().for_each(|follower| follower.cut_towards(old));
    let (pending, ()) = tokio::join!(rig.write_at(old, increment("z", 5), ID), async {
        wait_until("the write to spread", async || inspect(second, region).await.unwrap().last_index > before).await;
        rig.cluster.partition(&[old]);
        assert_eq!(add(&rig, 100, None).await, 105);
        rig.outrun_log("n").await;
        rig.cluster.heal_network();
        reached(old, "snapshot_received", 1).await;
    });
    match pending {
        Ok(result) => assert_eq!(total(result), 5),
        Err(error) => assert!(matches!(error.code(), Code::Unavailable | Code::OutcomeUnknown), "{error:?}"),
    }
    rig.rows_on(old).await;
    assert_retry_changes_nothing(&rig).await;
}
