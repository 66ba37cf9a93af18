//! More writes than the disks take.

use crate::rig::{Rig, put};
use futures::stream::{FuturesUnordered, StreamExt};
use rangebase_proto::Code;
use std::time::Duration;

const VALUE_BYTES: usize = 1 << 20;
/// Together several times the servers' `--memory`.
const WRITES: usize = 400;

#[tokio::test(flavor = "multi_thread")]
async fn a_flood_of_writes_is_refused_with_a_retryable_error_and_the_cluster_carries_on() {
    let rig = Rig::start(3).await;
    let [leader, _, _] = rig.cast("").await;
    rig.servers().iter().for_each(|node| node.delay_syncs(Duration::from_millis(700)));
    let template = put("", &"x".repeat(VALUE_BYTES));
    let write = async |index: usize| {
        let mutation = rangebase_proto::Mutation { row: format!("row{index:03}").into(), ..template.clone() };
        (format!("row{index:03}"), rig.write_at(leader, mutation, None).await.map_err(|error| error.code()))
    };
    let outcomes: Vec<_> = (0..WRITES).map(write).collect::<FuturesUnordered<_>>().collect().await;
    rig.servers().iter().for_each(|node| node.delay_syncs(Duration::ZERO));

    assert!(outcomes.iter().any(|(_, outcome)| *outcome == Err(Code::Overloaded)), "nothing was refused");
    rig.put("later", "value").await;
    for (row, outcome) in outcomes {
        let exists = rig.cell(&row).await.is_some();
        match outcome {
            Ok(_) => assert!(exists, "{row} was acknowledged"),
            Err(Code::Overloaded | Code::NotLeader) => assert!(!exists, "{row} was refused"),
            Err(code) => assert_eq!(code, Code::Unavailable),
        }
    }
    rig.cluster.wait_healthy().await;
}
