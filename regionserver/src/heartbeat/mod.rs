//! What a region server tells the master: that it exists, what it holds, or that its data is damaged.

mod baseline;

use crate::driver::DriverHandle;
use crate::masters::Masters;
use crate::node::Node;
use crate::{Config, Exit};
use baseline::{Baseline, Totals};
use rangebase_proto::cluster::coordinator_client::CoordinatorClient;
use rangebase_proto::cluster::{HeartbeatRequest, HeartbeatResponse, RegisterRequest};
use rangebase_proto::net::Connection;
use rangebase_proto::{Error, PROTOCOL_VERSION, Result, Server, ServerCounters, level, limits};
use rangebase_replication::{FeatureLevel, Identity};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use tokio::time::{sleep, timeout};

const PERIOD: Duration = Duration::from_secs(1);
/// A change wakes the heartbeat early, but not sooner than this after the last, and a little more for each region.
const LEAST_PAUSE: Duration = Duration::from_millis(5);
const PAUSE_PER_REGION: Duration = Duration::from_micros(100);

fn coordinator(master: Connection) -> CoordinatorClient<Connection> {
    CoordinatorClient::new(master).max_decoding_message_size(limits::MESSAGE_BYTES)
}

pub async fn register(config: &Config, level: &FeatureLevel, masters: &mut Masters, replaces: u64) -> Result<Identity> {
    loop {
        let request =
            RegisterRequest { protocol_version: PROTOCOL_VERSION, server: Some(config.server.clone()), replaces };
        if let Some(given) = masters.call(async |link| coordinator(link).register(request).await).await? {
            level.adopt(given.feature_level).await?;
            return Ok(Identity { cluster_id: given.cluster_id, node_id: given.server_id });
        }
    }
}

async fn send(
    config: &Config,
    identity: Identity,
    masters: &mut Masters,
    report: HeartbeatRequest,
) -> Result<Option<HeartbeatResponse>> {
    let server = Some(Server { id: identity.node_id, ..config.server.clone() });
    let beat =
        HeartbeatRequest { protocol_version: PROTOCOL_VERSION, cluster_id: identity.cluster_id, server, ..report };
    let answer = masters.call(async |link| coordinator(link).heartbeat(beat).await).await?;
    if let Some(answer) = &answer {
        masters.contact.note_generation(identity.cluster_id, answer.generation);
    }
    Ok(answer)
}

/// Returns when the master has retired this server.
pub async fn run(node: &Node, driver: &DriverHandle, masters: &mut Masters) -> Result<Exit> {
    let (mut baseline, mut servers, mut may_omit_resting) = (Baseline::default(), Vec::new(), false);
    loop {
        let is_full = !std::mem::take(&mut may_omit_resting);
        let (report, replicas) = driver.ask(move |driver| Ok((driver.report(is_full), driver.replicas.len()))).await?;
        let (regions, totals) = ((report.led.len() + report.held.len()) as u32, baseline.totals(&report, !is_full));
        // Only a full report shows which replica is gone.
        if totals.replicas != replicas {
            continue;
        }
        publish(&report, &totals);
        let report = HeartbeatRequest { counters: Some(counters(node)), ..report };
        let beat = baseline.difference(report, is_full, Instant::now());
        let Some(answer) = send(&node.config, node.identity, masters, beat.clone()).await? else {
            masters.contact.note_peers(&reachable_peers(node, driver).await?);
            continue;
        };
        if answer.retired {
            return Ok(Exit::Retired);
        }
        if answer.lacks_base {
            baseline = Baseline::default();
            continue;
        }
        let heard_at = Instant::now();
        if let Err(error) = node.level.adopt(answer.feature_level).await {
            tracing::warn!(%error, "this server refuses the calls of other servers until its disk takes writes");
        }
        masters.contact.is_enrolled.store(true, Relaxed);
        // An older master would take a difference for the whole. At this level it refuses this server's calls.
        let report_id = if node.level.in_force() >= level::INCREMENTAL_MASTER { answer.report_id } else { 0 };
        baseline.advance(beat, report_id, heard_at);
        may_omit_resting = baseline.is_known();
        masters.list.replace(answer.masters);
        if !answer.same_servers {
            servers = answer.servers;
        }
        // Also when the list is the same: the driver drops its link to a former server only once that is silent.
        let servers = servers.clone();
        driver.tell(move |driver| {
            driver.host.note_master_clock(answer.time_ms, heard_at);
            driver.learn_servers(servers);
        });
        let pause = (LEAST_PAUSE + PAUSE_PER_REGION * regions).min(PERIOD);
        sleep(pause).await;
        let _ = timeout(PERIOD - pause, node.wake.heartbeat.notified()).await;
    }
}

async fn reachable_peers(node: &Node, driver: &DriverHandle) -> Result<Vec<bool>> {
    let peers: Vec<u64> = node.addresses.servers().iter().map(|peer| peer.id).filter(|&id| id != node.id()).collect();
    driver.ask(move |driver| Ok(peers.iter().map(|&id| driver.host.is_reachable(id)).collect())).await
}

fn counters(node: &Node) -> ServerCounters {
    ServerCounters {
        requests: node.counters.requests.load(Relaxed),
        elections: node.counters.elections.load(Relaxed),
        snapshot_bytes_received: node.counters.snapshot_bytes_received.load(Relaxed),
        data_blocks_read: node.store.data_blocks_read(),
        disk_free_bytes: node.disk.free_bytes(),
        disk_reserve_bytes: node.disk.reserve_bytes,
        disk_full: node.disk.is_full(),
        started_ms: node.started_ms,
    }
}

fn publish(report: &HeartbeatRequest, totals: &Totals) {
    metrics::gauge!("rangebase_replicas").set(totals.replicas as f64);
    metrics::gauge!("rangebase_damaged_replicas").set(report.damaged_replicas.len() as f64);
    metrics::gauge!("rangebase_damaged_files").set(report.bad_files.len() as f64);
    metrics::gauge!("rangebase_leaders").set(totals.leaders as f64);
    metrics::gauge!("rangebase_led_bytes").set(totals.led_bytes as f64);
}

/// Returns when the master says that the data is not needed.
pub async fn report_damage(config: &Config, identity: Identity, masters: &mut Masters, damage: &Error) -> Result<Exit> {
    tracing::error!(
        error = %damage,
        "the data is damaged and is not served; it is rebuilt once every region has a majority elsewhere"
    );
    loop {
        let report = HeartbeatRequest { unfit: true, damage: damage.message.clone(), ..HeartbeatRequest::default() };
        match send(config, identity, masters, report).await? {
            Some(answer) if answer.retired => return Ok(Exit::Retired),
            Some(answer) if answer.rebuild => return Ok(Exit::Rebuild),
            Some(_) => sleep(PERIOD).await,
            None => {}
        }
    }
}
