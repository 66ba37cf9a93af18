//! The service through which region servers register and report.

use crate::duplicates;
use crate::executor::garbage;
use crate::leader::{LeaderState, Leadership};
use crate::observed::SUSPECT_TIMEOUT;
use crate::scheduler::ReplicaProgress;
use crate::view::ClusterView;
use crate::wire::Register;
use crate::wire::command::Kind;
use crate::wire::server_record::Mode;
use prost::Message;
use rangebase_proto::cluster::coordinator_server::Coordinator;
use rangebase_proto::cluster::{
    DamagedReplica, HeartbeatRequest, HeartbeatResponse, HeldReplica, RegisterRequest, RegisterResponse,
};
use rangebase_proto::{Error, PROTOCOL_VERSION, Result, Server, level, limits};
use rangebase_system::wall_clock_ms;
use std::collections::BTreeMap;
use std::sync::Arc;
use tonic::{Request, Response, Status};

/// A region with less than this share of a busy server's requests is quiet enough to merge.
const QUIET_SHARE: f64 = 0.05;
const SERVER_DESCRIPTION_BYTES: usize = 4096;

#[tonic::async_trait]
impl Coordinator for Leadership {
    async fn register(&self, request: Request<RegisterRequest>) -> Result<Response<RegisterResponse>, Status> {
        let RegisterRequest { protocol_version, server, replaces } = request.into_inner();
        let server = described(protocol_version, server)?;
        self.context.config.dialer.dial(&server.address)?;
        let master = self.state().await?;
        let detail = format!("{} joined", server.address);
        let reason = match replaces {
            0 if master.catalog().server_at(&server.address).is_ok() => "it came back with an empty data folder",
            0 => "it is new",
            _ => "it set its damaged data aside",
        };
        let server_id = master.propose(0, Kind::Register(Register { server: Some(server), replaces })).await?.id;
        master.context.events.of_server(server_id, detail, reason);
        let (cluster_id, feature_level) = (master.replica.identity.cluster_id, master.context.level.in_force());
        Ok(Response::new(RegisterResponse { cluster_id, server_id, feature_level }))
    }

    async fn heartbeat(&self, request: Request<HeartbeatRequest>) -> Result<Response<HeartbeatResponse>, Status> {
        let mut beat = request.into_inner();
        let bytes = beat.encoded_len();
        let server = described(beat.protocol_version, beat.server.take())?;
        let master = self.state().await?;
        let cluster_id = master.replica.identity.cluster_id;
        if beat.cluster_id != cluster_id {
            let (theirs, address) = (beat.cluster_id, &self.context.config.address);
            return Err(Status::from(Error::precondition(format!(
                "the data folder belongs to another cluster: it has the id {theirs:016x}, and the master at {address} has {cluster_id:016x}"
            ))));
        }
        master.context.level.add_checksum().await;
        count(&beat, bytes);
        Ok(Response::new(respond(&master, server, beat).await?))
    }
}

fn count(beat: &HeartbeatRequest, bytes: usize) {
    let kind = if beat.base_report_id == 0 { "full" } else { "incremental" };
    let regions = beat.led.len() + beat.held.len() + beat.removed_regions.len();
    metrics::counter!("rangebase_master_heartbeats_total", "kind" => kind).increment(1);
    metrics::counter!("rangebase_master_heartbeat_regions_total").increment(regions as u64);
    metrics::counter!("rangebase_master_heartbeat_bytes_total").increment(bytes as u64);
}

fn described(protocol_version: u32, server: Option<Server>) -> Result<Server> {
    if !(PROTOCOL_VERSION..=level::SUPPORTED).contains(&protocol_version) {
        return Err(Error::precondition(format!(
            "the region server speaks protocol version {protocol_version}, and the master versions up to {}",
            level::SUPPORTED
        )));
    }
    let server = server.unwrap_or_default();
    let bytes = server.encoded_len();
    limits::check("the server's address, zone and rack", bytes, "bytes", SERVER_DESCRIPTION_BYTES)?;
    Ok(server)
}

async fn respond(master: &Arc<LeaderState>, server: Server, beat: HeartbeatRequest) -> Result<HeartbeatResponse> {
    let id = server.id;
    let record = master.catalog().server(id).cloned();
    if record.as_ref().is_some_and(|record| record.mode() == Mode::Retired) {
        return Ok(HeartbeatResponse { retired: true, time_ms: wall_clock_ms(), ..HeartbeatResponse::default() });
    }
    if record.as_ref().is_none_or(|record| record.displaced || *record.server() != server) {
        master.context.config.dialer.dial(&server.address)?;
        if let Some(record) = record.as_ref().filter(|record| !record.displaced) {
            duplicates::check_server(master, &server, &record.server().address).await?;
        }
        master.view(|view| check_address_is_free(view, &server))?;
        master.propose(0, Kind::UpdateServer(server.clone())).await?;
        if let Some(old) = record.as_ref().map(|record| &record.server().address).filter(|old| **old != server.address)
        {
            master.context.events.of_server(id, format!("{old} is now {}", server.address), "it has a new address");
        }
    }

    let is_damaged = !beat.damage.is_empty();
    let Some((answer, replicas)) = master.view(|view| observe(master, view, id, beat)) else {
        return Ok(HeartbeatResponse { lacks_base: true, ..HeartbeatResponse::default() });
    };
    let rebuild = is_damaged && master.with_stats(|view| is_dispensable(view, id)).await;
    if rebuild {
        master.replica.catalog.read_index().await?;
    } else if !is_damaged {
        garbage::collect(master, id, &replicas);
    }
    let (generation, feature_level) = (Some(master.catalog().generation), master.context.level.in_force());
    let (masters, time_ms) = (master.masters(), wall_clock_ms());
    let answer = HeartbeatResponse { masters, generation, time_ms, rebuild, feature_level, ..answer };
    metrics::counter!("rangebase_master_heartbeat_bytes_total").increment(answer.encoded_len() as u64);
    Ok(answer)
}

/// The answer so far, and all the server's replicas if any of them is garbage.
type Accepted = (HeartbeatResponse, Vec<HeldReplica>);

/// Stores a heartbeat. `None` for a difference from a state that this master does not have. That is no sign of life
/// either: a server counts as live only while all that it holds is known.
fn observe(master: &LeaderState, view: &mut ClusterView, id: u64, beat: HeartbeatRequest) -> Option<Accepted> {
    if !view.observed.has_base_of(id, &beat) {
        return None;
    }
    let (catalog, is_full) = (view.catalog, beat.base_report_id == 0);
    record_damage(master, view, id, &beat.damaged_replicas);
    let quiet_rate = QUIET_SHARE * view.tuning.busy_requests_per_sec;
    if view.observed.take_heartbeat(catalog, id, beat, quiet_rate, view.now) {
        master.notify();
    }
    let heartbeat = view.observed.servers.get_mut(&id).expect("it was just heard");
    // A server that names a base has had the answer to it.
    let told = std::mem::replace(&mut heartbeat.servers_version, catalog.servers_version());
    let (same_servers, report_id) = (!is_full && told == catalog.servers_version(), heartbeat.report_id);
    let servers = if same_servers { Vec::new() } else { catalog.present_servers().cloned().collect() };
    let has_garbage = heartbeat.replicas.has_garbage(catalog);
    let replicas = if has_garbage { heartbeat.replicas.all().copied().collect() } else { Vec::new() };
    Some((HeartbeatResponse { same_servers, servers, report_id, ..HeartbeatResponse::default() }, replicas))
}

/// Refuses the address of another running server, or the two would displace each other with every heartbeat.
fn check_address_is_free(view: &ClusterView, server: &Server) -> Result<()> {
    let holder = view.catalog.server_at(&server.address).ok().filter(|holder| *holder != server.id);
    let heartbeat = holder.and_then(|holder| view.heartbeat(holder));
    if heartbeat.is_some_and(|heartbeat| view.now - heartbeat.at < SUSPECT_TIMEOUT / 2) {
        return Err(Error::unavailable(format!("another running region server advertises {}", server.address)));
    }
    Ok(())
}

/// Whether every region with a replica on `server` has a healthy majority elsewhere.
fn is_dispensable(view: &ClusterView, server: u64) -> bool {
    view.regions_on(server).all(|region| {
        let Some(leader) = view.stable_leader(region) else { return false };
        let caught_up = region.voters().filter(|voter| view.progress(voter, Some(leader)) == ReplicaProgress::CaughtUp);
        let healthy = caught_up.filter(|voter| view.replica_damage(region.id, voter.server_id).is_none());
        healthy.count() > region.voters().count() / 2
    })
}

/// Records an event for each damaged replica that a heartbeat names for the first time, or names no longer.
fn record_damage(master: &LeaderState, view: &ClusterView, server: u64, now: &[DamagedReplica]) {
    let known = view.heartbeat(server).into_iter().flat_map(|heartbeat| &heartbeat.damaged_replicas);
    let before: BTreeMap<u64, &String> = known.map(|(id, cause)| (*id, cause)).collect();
    let now: BTreeMap<u64, &String> = now.iter().map(|replica| (replica.region_id, &replica.cause)).collect();
    let record = |these: &BTreeMap<u64, &String>, those: &BTreeMap<u64, &String>, state: &str| {
        for (&region_id, cause) in these.iter().filter(|(id, _)| !those.contains_key(id)) {
            let table = view.catalog.region(region_id).map_or("", |(table, _)| &table.schema.name);
            let detail = format!("the replica on {} {state}", view.catalog.server_name(server));
            master.context.events.record("damage", table, region_id, Some(server), detail, cause);
        }
    };
    record(&now, &before, "is damaged");
    record(&before, &now, "is no longer damaged");
}
