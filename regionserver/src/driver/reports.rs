//! What the driver tells the master.

use super::{Driver, LocalReplica};
use crate::traffic::{KeyPattern, Rates};
use rangebase_proto::cluster::{DamagedReplica, HeartbeatRequest, HeldReplica, RegionReport, ReplicaState};
use rangebase_proto::{RegionLoad, Result};

/// Below so many requests a second, the keys of a region's traffic are not worth a report.
const NOTABLE_RATE: f64 = 20.0;

impl Driver {
    /// The parts of a heartbeat that are about regions. Those that rest are as they were in the report before, and come
    /// only `with_resting`.
    pub fn report(&mut self, with_resting: bool) -> HeartbeatRequest {
        self.roster.reports += 1;
        let mut beat = HeartbeatRequest { unfit: self.host.is_unfit(), ..HeartbeatRequest::default() };
        let damage = self.node.damage.lock();
        let causes = damage.bad_files.iter().map(|(_, cause)| cause).chain(&damage.in_log);
        beat.bad_files = causes.map(|cause| cause.message.clone()).collect();
        drop(damage);
        let replicas: Vec<_> =
            if with_resting { self.replicas.values().collect() } else { self.awake_replicas().collect() };
        for replica in replicas {
            let region_id = replica.summary.id();
            beat.damaged_replicas.extend(replica.trouble().map(|cause| DamagedReplica { region_id, cause }));
            beat.requests_per_sec += replica.rates.reads + replica.rates.writes;
            match self.host.group(region_id).filter(|group| group.is_ready_leader()) {
                Some(group) => beat.led.push(self.report_led(replica, group.term())),
                None => beat.held.push(HeldReplica {
                    region_id,
                    replica_id: replica.summary.replica_id,
                    table_id: replica.summary.state.region.table_id,
                    epoch: replica.summary.state.region.epoch,
                }),
            }
        }
        beat
    }

    fn report_led(&self, replica: &LocalReplica, term: u64) -> RegionReport {
        let (summary, Rates { reads, writes, bytes }) = (&replica.summary, replica.rates);
        let others =
            || summary.state.region.replicas.iter().map(|member| member.id).filter(|&id| id != summary.replica_id);
        let survey = replica.recent_survey().filter(|_| replica.is_oversized());
        let key_pattern =
            if reads + writes >= NOTABLE_RATE { replica.shared.traffic.key_pattern() } else { KeyPattern::Unknown };
        let (hot_row, load_split_key) = match key_pattern {
            KeyPattern::OneRow(key) => (Some(summary.state.schema.row_key(&key)), None),
            KeyPattern::DividesAt(key) => (None, Some(key)),
            KeyPattern::Unknown => (None, None),
        };
        RegionReport {
            region: Some(summary.state.region.clone()),
            term,
            schema_version: summary.state.schema.version,
            load: Some(RegionLoad {
                bytes: summary.bytes(),
                reads_per_sec: reads,
                writes_per_sec: writes,
                bytes_per_sec: bytes,
                hot_row,
                single_row: survey.is_some_and(|survey| survey.middle.is_none()),
            }),
            lagging_replicas: others().filter(|&id| !self.host.is_caught_up(summary.id(), id)).collect(),
            lost_replicas: others().filter(|id| replica.lost.contains(id)).collect(),
            size_split_key: survey.and_then(|survey| survey.middle.clone()).unwrap_or_default(),
            load_split_key: load_split_key.unwrap_or_default(),
            merging: summary.state.is_merging(),
        }
    }

    pub fn inspect(&self, id: u64, checksum_id: u64) -> Result<ReplicaState> {
        let replica = self.replica(id)?;
        let summary = &replica.summary;
        let last = self.host.group(id).map(|group| group.last()).unwrap_or_default();
        let checksum = replica.shared.checksums.borrow().iter().find(|(id, _)| *id == checksum_id).map(|(_, sum)| *sum);
        let shared_damage = self.node.damage.lock().shared();
        let is_giving_up = self.node.damage.lock().giving_up == Some(summary.state.region.table_id);
        let giving_up = is_giving_up.then(|| "its server may give it up to get rid of a bad file".to_owned());
        Ok(ReplicaState {
            region: Some(summary.state.region.clone()),
            applied_index: summary.applied.index,
            last_index: last.index,
            last_term: last.term,
            time_ms: summary.applied.time_ms,
            checksum,
            absorbing: summary.state.absorbing.as_ref().map_or(0, |right| right.id),
            frozen: summary.state.frozen,
            damage: replica.trouble().or(shared_damage.map(|damage| damage.message)).or(giving_up).unwrap_or_default(),
            emptied: summary.is_emptied,
            read_through: false,
        })
    }
}
