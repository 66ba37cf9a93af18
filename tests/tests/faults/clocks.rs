//! Wall clocks that step.

use crate::rig::{Rig, put};
use std::time::{SystemTime, UNIX_EPOCH};

const HOUR_MS: i64 = 3_600_000;
const YEAR_MS: i64 = 365 * 24 * HOUR_MS;

#[tokio::test]
async fn later_writes_win_after_every_clock_steps_back() {
    let rig = Rig::start(3).await;
    rig.put("row", "1").await;
    let first = rig.cell("row").await.unwrap().timestamp;
    rig.cluster.nodes().for_each(|node| node.offset_clock(-HOUR_MS));
    rig.put("row", "2").await;
    assert_eq!(rig.value("row").await.unwrap(), "2");

    rig.cluster.nodes().for_each(|node| node.kill());
    rig.cluster.nodes().for_each(|node| node.offset_clock(-2 * HOUR_MS));
    rig.cluster.start().await;
    let [_, follower, _] = rig.cast("").await;
    rig.put("row", "3").await;
    assert_eq!(rig.rows_on(follower).await["row"], "3");
    rig.put("row", "4").await;
    assert_eq!(rig.value("row").await.unwrap(), "4");
    assert!(rig.cell("row").await.unwrap().timestamp >= first);
}

#[tokio::test]
async fn a_clock_that_jumps_a_year_ahead_stamps_nothing() {
    let rig = Rig::start(3).await;
    let [wild, second, third] = rig.cast("").await;
    rig.put("row", "1").await;
    let write_everywhere = async |value: &str| {
        let _ = rig.write_at(wild, put("row", "straight to the wild server"), None).await;
        rig.put("row", value).await;
        let cell = rig.cell("row").await.unwrap();
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
        assert!(cell.value == value && cell.timestamp < now + HOUR_MS, "{cell:?}");
    };
    wild.offset_clock(YEAR_MS);
    write_everywhere("2").await;
    rig.wait_for_leader_other_than("", wild).await;

    // It comes back first, with nobody to compare clocks with, and is then half of a majority.
    rig.servers().iter().for_each(|node| node.kill());
    wild.start().await;
    second.start().await;
    write_everywhere("3").await;
    third.start().await;
    wild.offset_clock(0);
    assert_eq!(rig.rows_on(wild).await["row"], "3");
    write_everywhere("4").await;
}
