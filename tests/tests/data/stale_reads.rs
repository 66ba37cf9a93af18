//! Reads from any replica.

use crate::support::*;
use futures::{StreamExt, stream};
use rangebase_client::{ErrorKind, Get, Scan, Schema};
use rangebase_tests::wait_until;
use std::time::Duration;

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn a_stale_read_stays_in_its_zone_and_needs_no_majority() {
    let cluster = three_zones("").await;
    let table = create(&cluster, Schema::new("t").family("f"), &[]).await;
    table.put("r", "f", "q", "old").await.unwrap();
    let leader = cluster.leader_of("t", "r").await;
    let follower = cluster.servers.iter().find(|node| node.address() != leader.address()).unwrap();
    let near = table_in_zone(&cluster, follower, "t").await;
    let stale = |bound| Get::new("r").max_staleness(bound);
    wait_until("the follower's own answer", async || {
        let row = near.get(stale(HOUR)).await.unwrap();
        row.is_stale() && !row.is_empty()
    })
    .await;

    // Only the follower still has the old value, so each answer shows where it came from.
    follower.failpoint("hold_apply", "return").await;
    table.put("r", "f", "q", "new").await.unwrap();
    // A replica that is slow for a second is passed over, so a run of answers may have to start again.
    wait_until("ten answers in a row from the follower", async || {
        let answers = stream::iter(0..10).then(async |_| near.get(stale(HOUR)).await.unwrap());
        answers.all(async |row| cells(&row) == ["f:q=old"] && row.is_stale()).await
    })
    .await;
    for fresh in [Get::new("r"), stale(Duration::ZERO)] {
        let row = near.get(fresh).await.unwrap();
        assert_eq!((cells(&row), row.is_stale()), (vec!["f:q=new".into()], false));
    }
    follower.failpoint("hold_apply", "off").await;
    wait_until("the follower to catch up", async || cells(&near.get(stale(HOUR)).await.unwrap()) == ["f:q=new"]).await;

    cluster.nodes().filter(|node| node.address() != follower.address()).for_each(|node| node.kill());
    let impatient = near.with_timeout(Duration::from_secs(1));
    assert_refused(impatient.get("r").await, ErrorKind::Unavailable, "table t");
    assert_refused(impatient.get(stale(Duration::from_millis(500))).await, ErrorKind::Unavailable, "table t");
    for reader in [near, table] {
        let mut rows = reader.scan(Scan::all().max_staleness(HOUR)).into_vec().await.unwrap();
        rows.push(reader.get(stale(HOUR)).await.unwrap());
        assert!(rows.len() == 2 && rows.iter().all(|row| row.is_stale() && cells(row) == ["f:q=new"]), "{rows:?}");
    }
}
