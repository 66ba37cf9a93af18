//! Keeps a caller busy in every region, takes a server away, and finds the slowest call.

use crate::{TABLE, Targets, loaded_cluster, wait_even};
use bytes::Bytes;
use futures::future::join_all;
use rangebase_client::internal::RawTable;
use rangebase_proto::{Edit, Get, Mutation};
use rangebase_tests::{Cluster, Node};
use std::time::{Duration, Instant};
use tokio::time::sleep;

const CLIENT_DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// All callers together make about so many calls a second, while nothing fails.
const CALLS_PER_SEC: u32 = 5000;
const BEFORE_FAULT: Duration = Duration::from_secs(1);
const AFTER_FAULT: Duration = Duration::from_secs(3);

struct Fault {
    name: &'static str,
    inject: fn(&Node),
    target: Duration,
}

const FAULTS: [Fault; 2] = [
    Fault { name: "kill -9", inject: Node::kill, target: Duration::from_secs(1) },
    Fault { name: "SIGSTOP", inject: Node::freeze, target: Duration::from_millis(1500) },
];

pub async fn run(regions: u64, trials: usize, targets: &mut Targets) {
    let cluster = loaded_cluster(regions, 100 * regions).await;
    for fault in FAULTS {
        let (mut pauses, mut failed) = (Vec::new(), 0);
        for number in 0..trials {
            let (pause, failures) = trial(&cluster, &cluster.servers[number % cluster.servers.len()], &fault).await;
            println!("{}, trial {}: {pause:.2?}, {failures} failed calls", fault.name, number + 1);
            pauses.push(pause);
            failed += failures;
        }
        pauses.sort();
        let Some(&longest) = pauses.last() else { return };
        let median = pauses[pauses.len() / 2];
        let figure = format!("{}: longest pause {longest:.2?}, median trial {median:.2?}, {failed} failed", fault.name);
        targets.report(
            figure,
            &format!("under {:?}, none failed", fault.target),
            longest < fault.target && failed == 0,
        );
    }
}

async fn trial(cluster: &Cluster, victim: &Node, fault: &Fault) -> (Duration, u64) {
    let table = cluster.table(TABLE).await.with_timeout(CLIENT_DEFAULT_TIMEOUT);
    let regions = cluster.admin().list_regions(TABLE).await.unwrap();
    let think_time = Duration::from_secs(regions.len() as u64) / CALLS_PER_SEC;
    let rows = regions.into_iter().filter_map(|status| status.route?.region);
    let rows = rows.map(|region| Bytes::from([&region.range().start[..], b"!"].concat()));
    // A call that is under way at the end runs on, so no pause is cut short.
    let until = Instant::now() + BEFORE_FAULT + AFTER_FAULT;
    let callers: Vec<_> = rows.map(|row| tokio::spawn(call(table.clone(), row, think_time, until))).collect();
    sleep(BEFORE_FAULT).await;
    (fault.inject)(victim);
    let results: Vec<_> = join_all(callers).await.into_iter().map(Result::unwrap).collect();

    if victim.is_running() {
        victim.thaw()
    } else {
        victim.start().await
    }
    wait_even(cluster).await;
    (results.iter().map(|result| result.0).max().unwrap(), results.iter().map(|result| result.1).sum())
}

/// Writes and reads one row in turn. Returns the slowest call, and how many failed.
async fn call(table: RawTable, row: Bytes, think_time: Duration, until: Instant) -> (Duration, u64) {
    let (mut slowest, mut failed) = (Duration::ZERO, 0);
    let edit = Edit { family: "f".into(), qualifier: "q".into(), value: "value".into(), ..Edit::default() };
    let put = Mutation { row: row.clone(), edits: vec![edit], condition: None };
    // The callers are out of step, so that some call begins at each moment of the failover.
    sleep(think_time.mul_f64(rand::random())).await;
    for writes in
        [true, false].into_iter().cycle().skip(rand::random_range(0..2)).take_while(|_| Instant::now() < until)
    {
        let started = Instant::now();
        let result = match writes {
            true => table.mutate(put.clone(), None, None).await.map(drop),
            false => table.get(Get { row: row.clone(), ..Get::default() }).await.map(drop),
        };
        slowest = slowest.max(started.elapsed());
        if let Err(error) = result {
            eprintln!("{error}");
            failed += 1;
        }
        sleep(think_time).await;
    }
    (slowest, failed)
}
