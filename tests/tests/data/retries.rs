//! What a caller sees when answers are lost and servers go away.

use crate::support::*;
use rangebase_client::{Client, Condition, ErrorKind, Mutation, Scan, Schema};
use rangebase_tests::{Port, wait_until};
use std::time::Duration;

const SHORT: Duration = Duration::from_millis(300);

#[tokio::test]
async fn a_write_whose_answers_are_lost_takes_effect_once() {
    let (cluster, table) = standalone(&[]).await;
    let server = &cluster.servers[0];
    server.failpoint("lose_write_reply", "3*return").await;
    assert_eq!(table.increment("r", "f", "n", 1).await, Ok(1));
    server.failpoint("lose_write_reply", "3*return").await;
    let claim = Mutation::new("r").put("f", "owner", "me");
    assert_eq!(table.check_and_mutate(Condition::absent("f", "owner"), claim).await, Ok(true));

    server.failpoint("lose_write_reply", "return").await;
    let unknown = table.with_timeout(Duration::from_secs(2)).increment("r", "f", "n", 1).await;
    assert_refused(unknown, ErrorKind::OutcomeUnknown, "may or may not");
    server.failpoint("lose_write_reply", "off").await;
    assert_eq!(table.increment("r", "f", "n", 0).await, Ok(2));
}

#[tokio::test]
async fn dropping_calls_disturbs_no_other() {
    let (_cluster, table) = standalone(&[]).await;
    let rows = numbered(0..200);
    fill(&table, &rows).await;
    let mut calls: Vec<_> = rows.iter().map(|key| (key, Box::pin(table.get(key)))).collect();
    for (_, call) in &mut calls {
        assert!(futures::poll!(call).is_pending());
    }
    tokio::task::yield_now().await;
    for (key, call) in calls.into_iter().step_by(3) {
        assert_eq!(call.await.unwrap().value("f", "q"), Some(key.as_bytes()));
    }
}

#[tokio::test]
async fn a_client_outlives_a_frozen_leader_the_master_and_the_whole_cluster() {
    let cluster = three_zones("").await;
    let table = create(&cluster, Schema::new("t").family("f"), &[]).await;
    assert_eq!(table.increment("r", "f", "n", 1).await, Ok(1));

    let leader = cluster.leader_of("t", "r").await;
    cluster.masters[0].kill();
    leader.freeze();
    assert_eq!(table.increment("r", "f", "n", 1).await, Ok(2));
    leader.thaw();
    assert_eq!(table.count(Scan::all().parallel(2)).await, Ok(1));

    cluster.nodes().for_each(|node| node.kill());
    let impatient = table.with_timeout(SHORT);
    assert_refused(impatient.get("r").await, ErrorKind::Unavailable, "within 300ms");
    // Once the client has seen its connections break, it knows that a write never left.
    wait_until("a write that is known to have had no effect", async || {
        impatient.put("other", "f", "q", "v").await.unwrap_err().is_retryable()
    })
    .await;
    let (count, ()) = tokio::join!(table.increment("r", "f", "n", 1), cluster.start());
    assert_eq!(count, Ok(3));
    assert_eq!(table.exists("other").await, Ok(false));
}

#[tokio::test]
async fn a_wrong_address_is_named() {
    let port = Port::reserve();
    let unreachable = Client::builder(&port.address()).timeout(SHORT).connect().await;
    assert_refused(unreachable, ErrorKind::Unavailable, &port.address());
    assert_refused(Client::connect("127.0.0.1").await, ErrorKind::InvalidArgument, "HOST:PORT");
    assert_refused(Client::connect(" , ").await, ErrorKind::InvalidArgument, "no master");
}
