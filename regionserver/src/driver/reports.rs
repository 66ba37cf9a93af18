//! What the driver tells the master.

use super::{Driver, Replica};
use crate::traffic::{Rates, Shape};
use rangebase_proto::cluster::{DamagedReplica, HeartbeatRequest, HeldReplica, RegionReport, ReplicaState};
use rangebase_proto::{RegionLoad, Result};

/// Below so many requests a second, the keys of a region's traffic are not worth a report.
const NOTABLE_RATE: f64 = 20.0;

impl Driver {
    /// The parts of a heartbeat that are about regions.
    pub fn report(&self) -> HeartbeatRequest {
        let mut beat = HeartbeatRequest { unfit: self.host.is_unfit(), ..HeartbeatRequest::default() };
        let shared_damage = self.node.shared_damage.lock().in_log.clone();
        let bad_files = self.node.bad_files.lock().iter().map(|(_, cause)| cause.clone()).collect::<Vec<_>>();
        beat.bad_files = bad_files.into_iter().chain(shared_damage).map(|cause| cause.message).collect();
        for (&region_id, replica) in &self.replicas {
            beat.damaged_replicas.extend(replica.trouble().map(|cause| DamagedReplica { region_id, cause }));
            beat.requests_per_sec += replica.rates.reads + replica.rates.writes;
            match self.host.group(region_id).filter(|group| group.is_settled()) {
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

    fn report_led(&self, replica: &Replica, term: u64) -> RegionReport {
        let (summary, Rates { reads, writes, bytes }) = (&replica.summary, replica.rates);
        let others =
            || summary.state.region.replicas.iter().map(|member| member.id).filter(|&id| id != summary.replica_id);
        let sizing = replica.recent_sizing().filter(|_| replica.is_oversized());
        let shape = if reads + writes >= NOTABLE_RATE { replica.live.traffic.shape() } else { Shape::Unknown };
        let (hot_row, load_split_key) = match shape {
            Shape::OneRow(key) => (Some(summary.state.schema.row_key(&key)), None),
            Shape::DividesAt(key) => (None, Some(key)),
            Shape::Unknown => (None, None),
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
                single_row: sizing.is_some_and(|sizing| sizing.middle.is_none()),
            }),
            lagging_replicas: others().filter(|&id| !self.host.is_in_step(summary.id(), id)).collect(),
            lost_replicas: others().filter(|id| replica.lost.contains(id)).collect(),
            size_split_key: sizing.and_then(|sizing| sizing.middle.clone()).unwrap_or_default(),
            load_split_key: load_split_key.unwrap_or_default(),
            merging: summary.state.is_merging(),
        }
    }

    pub fn inspect(&self, id: u64, checksum_id: u64) -> Result<ReplicaState> {
        let replica = self.replica(id)?;
        let summary = &replica.summary;
        let last = self.host.group(id).map(|group| group.last()).unwrap_or_default();
        let checksum = replica.live.checksums.borrow().iter().find(|(id, _)| *id == checksum_id).map(|(_, sum)| *sum);
        let shared_damage = self.node.shared_damage.lock().cause();
        let is_giving_up = *self.node.giving_up.lock() == Some(summary.state.region.table_id);
        let giving_up = is_giving_up.then(|| "its server may give it up to get rid of a bad file".to_owned());
        Ok(ReplicaState {
            region: Some(summary.state.region.clone()),
            applied_index: summary.progress.index,
            last_index: last.index,
            last_term: last.term,
            time_ms: summary.progress.time_ms,
            checksum,
            absorbing: summary.state.absorbing.as_ref().map_or(0, |right| right.id),
            frozen: summary.state.frozen,
            damage: replica.trouble().or(shared_damage.map(|damage| damage.message)).or(giving_up).unwrap_or_default(),
            emptied: summary.is_emptied,
            read_through: false,
        })
    }
}
