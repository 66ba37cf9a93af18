//! The service through which region servers register and report.

use crate::driver::garbage;
use crate::duplicates;
use crate::master::Shared;
use crate::observed::SUSPECT_AFTER;
use crate::scene::Scene;
use crate::scheduler::Progress;
use crate::term::Term;
use crate::wire::Register;
use crate::wire::command::Kind;
use crate::wire::server_record::Mode;
use prost::Message;
use rangebase_proto::cluster::coordinator_server::Coordinator;
use rangebase_proto::cluster::{HeartbeatRequest, HeartbeatResponse, HeldReplica, RegisterRequest, RegisterResponse};
use rangebase_proto::{Error, PROTOCOL_VERSION, Result, Server, level, limits};
use rangebase_replication::wall_clock_ms;
use std::sync::Arc;
use tonic::{Request, Response, Status};

/// A region with less than this share of a busy server's requests is quiet enough to merge.
const CALM_SHARE: f64 = 0.05;
const SERVER_DESCRIPTION_BYTES: usize = 4096;

pub struct CoordinatorService(pub Arc<Shared>);

#[tonic::async_trait]
impl Coordinator for CoordinatorService {
    async fn register(&self, request: Request<RegisterRequest>) -> Result<Response<RegisterResponse>, Status> {
        let RegisterRequest { protocol_version, server, replaces } = request.into_inner();
        let server = described(protocol_version, server)?;
        self.0.config.dialer.dial(&server.address)?;
        let term = self.0.term().await?;
        let detail = format!("{} joined", server.address);
        let reason = match replaces {
            0 if term.seat.catalog.read().server_at(&server.address).is_ok() => {
                "it came back with an empty data folder"
            }
            0 => "it is new",
            _ => "it set its damaged data aside",
        };
        let server_id = term.propose(0, Kind::Register(Register { server: Some(server), replaces })).await?.id;
        self.0.events.of_cluster("server", detail, reason);
        let (cluster_id, feature_level) = (term.seat.identity.cluster_id, self.0.level.in_force());
        Ok(Response::new(RegisterResponse { cluster_id, server_id, feature_level }))
    }

    async fn heartbeat(&self, request: Request<HeartbeatRequest>) -> Result<Response<HeartbeatResponse>, Status> {
        let mut beat = request.into_inner();
        let bytes = beat.encoded_len();
        let server = described(beat.protocol_version, beat.server.take())?;
        let term = self.0.term().await?;
        let cluster_id = term.seat.identity.cluster_id;
        if beat.cluster_id != cluster_id {
            let (theirs, master) = (beat.cluster_id, &self.0.config.address);
            return Err(Status::from(Error::precondition(format!(
                "the data folder belongs to another cluster: it has the id {theirs:016x}, and the master at {master} has {cluster_id:016x}"
            ))));
        }
        self.0.level.seal().await;
        count(&beat, bytes);
        Ok(Response::new(hear(&term, server, beat).await?))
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

async fn hear(term: &Arc<Term>, server: Server, beat: HeartbeatRequest) -> Result<HeartbeatResponse> {
    let id = server.id;
    let record = term.seat.catalog.read().server(id).cloned();
    if record.as_ref().is_some_and(|record| record.mode() == Mode::Retired) {
        return Ok(HeartbeatResponse { retired: true, time_ms: wall_clock_ms(), ..HeartbeatResponse::default() });
    }
    if record.as_ref().is_none_or(|record| record.displaced || *record.server() != server) {
        term.shared.config.dialer.dial(&server.address)?;
        if let Some(record) = record.as_ref().filter(|record| !record.displaced) {
            duplicates::check_server(term, &server, &record.server().address).await?;
        }
        term.look(|scene| check_address_is_free(scene, &server))?;
        term.propose(0, Kind::UpdateServer(server.clone())).await?;
        if let Some(old) = record.as_ref().map(|record| &record.server().address).filter(|old| **old != server.address)
        {
            term.shared.events.of_cluster("server", format!("{old} is now {}", server.address), "it has a new address");
        }
    }

    let is_damaged = !beat.damage.is_empty();
    let Some(heard) = term.look(|scene| take_in(term, scene, id, beat)) else {
        return Ok(HeartbeatResponse { lacks_base: true, ..HeartbeatResponse::default() });
    };
    if heard.is_news {
        term.announce();
    }
    let rebuild = is_damaged && term.survey(|scene| is_dispensable(scene, id)).await;
    if rebuild {
        term.seat.catalog.confirm().await?;
    } else if !is_damaged {
        garbage::collect(term, id, &heard.replicas);
    }
    let generation = term.seat.catalog.read().generation;
    let answer = HeartbeatResponse {
        same_servers: heard.servers.is_none(),
        servers: heard.servers.unwrap_or_default(),
        masters: term.masters(),
        generation: Some(generation),
        time_ms: wall_clock_ms(),
        rebuild,
        report_id: heard.report_id,
        feature_level: term.shared.level.in_force(),
        ..HeartbeatResponse::default()
    };
    metrics::counter!("rangebase_master_heartbeat_bytes_total").increment(answer.encoded_len() as u64);
    Ok(answer)
}

struct Heard {
    is_news: bool,
    report_id: u64,
    /// `None` if the server has this list already.
    servers: Option<Vec<Server>>,
    /// All its replicas if any is garbage, and otherwise none.
    replicas: Vec<HeldReplica>,
}

/// `None` for a difference from a state that this master does not have. That is no sign of life either: a server
/// counts as live only while all that it holds is known.
fn take_in(term: &Term, scene: &mut Scene, id: u64, beat: HeartbeatRequest) -> Option<Heard> {
    if !scene.observed.has_base_of(id, &beat) {
        return None;
    }
    let (catalog, is_full) = (scene.catalog, beat.base_report_id == 0);
    crate::damage::record_changes(term, scene, id, &beat.damaged_replicas);
    let is_news = scene.observed.hear(catalog, id, beat, CALM_SHARE * scene.tuning.busy_requests_per_sec, scene.now);
    let pulse = scene.observed.servers.get_mut(&id).expect("it was just heard");
    // A server that names a base has had the answer to it.
    let told = std::mem::replace(&mut pulse.servers_version, catalog.servers_version());
    Some(Heard {
        is_news,
        report_id: pulse.report_id,
        servers: (is_full || told != catalog.servers_version()).then(|| catalog.present_servers().cloned().collect()),
        replicas: if pulse.has_garbage(catalog) { pulse.replicas().copied().collect() } else { Vec::new() },
    })
}

/// Two servers that advertise one address would otherwise displace each other with every heartbeat.
fn check_address_is_free(scene: &Scene, server: &Server) -> Result<()> {
    let holder = scene.catalog.server_at(&server.address).ok().filter(|holder| *holder != server.id);
    if holder.and_then(|holder| scene.pulse(holder)).is_some_and(|pulse| scene.now - pulse.at < SUSPECT_AFTER / 2) {
        return Err(Error::unavailable(format!("another running region server advertises {}", server.address)));
    }
    Ok(())
}

/// Whether every region with a replica on `server` has a healthy majority elsewhere.
fn is_dispensable(scene: &Scene, server: u64) -> bool {
    scene.regions_on(server).all(|region| {
        let Some(sighting) = scene.steady(region) else { return false };
        let in_step = region.voters().filter(|voter| scene.progress(voter, Some(sighting)) == Progress::InStep);
        let healthy = in_step.filter(|voter| scene.replica_damage(region.id, voter.server_id).is_none());
        healthy.count() > region.voters().count() / 2
    })
}
