//! Leaders that are cut off, frozen or stuck.

use crate::rig::{Rig, assert_current, catch_up, get, put};
use futures::future::join_all;
use rangebase_tests::wait_until;
use std::time::Duration;

#[tokio::test]
async fn a_leader_that_was_cut_off_and_frozen_wakes_to_serve_no_stale_value() {
    let rig = Rig::start(3).await;
    let [old, _, _] = rig.cast("").await;
    rig.put("row", "old").await;
    assert_eq!(rig.value_at(old, get("row")).await, Ok(Some("old".into())));
    rig.cluster.partition(&[old]);
    old.freeze();
    rig.put("row", "new").await;
    // These are in its sockets when it wakes, ahead of any timer of its own.
    let (answers, ()) = tokio::join!(join_all((0..8).map(|_| rig.value_at(old, get("row")))), async {
        tokio::time::sleep(Duration::from_millis(100)).await;
        old.thaw();
    });
    answers.into_iter().for_each(|answer| assert_current(answer, Some("new".into())));
}

#[tokio::test]
async fn followers_that_an_idle_leader_loses_one_after_the_other_elect_a_new_one() {
    let rig = Rig::start(3).await;
    let [old, first, second] = rig.cast("").await;
    let region = rig.region("").await.id;
    // Long enough for a group to go to rest.
    let idle = || tokio::time::sleep(Duration::from_secs(3));
    rig.put("row", "1").await;
    idle().await;
    old.cut_link(first);
    rig.put("row", "2").await;
    catch_up(second, old, region).await;
    idle().await;
    old.cut_link(second);

    // No request wakes the followers.
    rig.wait_for_leader_other_than("", old).await;
    assert_eq!(rig.value("row").await.unwrap(), "2");
    rig.put("row", "3").await;
}

#[tokio::test]
async fn a_leader_whose_disk_hangs_is_replaced_and_clients_follow() {
    let rig = Rig::start(3).await;
    let [hung, _, _] = rig.cast("").await;
    rig.put("row", "1").await;
    hung.delay_syncs(Duration::from_secs(3600));
    // With no master to ask, the client must find the new leader by itself.
    rig.cluster.masters[0].freeze();
    rig.put("row", "2").await;
    wait_until("the hung server to refuse writes", async || rig.write_at(hung, put("other", "x"), None).await.is_err())
        .await;
    rig.put("row", "3").await;
    rig.cluster.masters[0].thaw();
    rig.wait_for_leader_other_than("", hung).await;

    hung.delay_syncs(Duration::ZERO);
    assert_eq!(rig.rows_on(hung).await["row"], "3");
}
