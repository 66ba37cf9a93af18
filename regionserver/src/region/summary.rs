//! What the driver knows of a state machine, which may be away with a worker.

use super::Machine;
use crate::wire::{Manifest, Progress, RegionState};
use rangebase_proto::KeyRange;
use rangebase_replication::Member;
use rangebase_storage::Table;

/// A copy. Workers change none of it but `progress` and `receipt_bytes`, which therefore may be behind.
pub struct Summary {
    pub replica_id: u64,
    pub state: RegionState,
    pub table: Table,
    pub progress: Progress,
    pub receipt_bytes: usize,
    pub is_installing: bool,
    pub is_emptied: bool,
}

impl Summary {
    pub fn of(machine: &Machine) -> Self {
        Self {
            replica_id: machine.replica_id,
            state: machine.state.clone(),
            table: machine.table.clone(),
            progress: machine.progress,
            receipt_bytes: machine.receipts.bytes(),
            is_installing: machine.installing.is_some(),
            is_emptied: machine.damage.emptied,
        }
    }

    pub fn id(&self) -> u64 {
        self.state.region.id
    }

    pub fn table_id(&self) -> u64 {
        self.state.region.table_id
    }

    pub fn range(&self) -> &KeyRange {
        self.state.region.range()
    }

    pub fn bytes(&self) -> u64 {
        self.progress.bytes.max(0) as u64
    }

    pub fn is_sole_voter(&self) -> bool {
        self.state.is_sole_voter(self.replica_id)
    }

    pub fn time_at(&self, stamp_ms: i64) -> i64 {
        self.state.time_at(&self.progress, stamp_ms)
    }

    pub fn members(&self) -> Vec<Member> {
        let replicas = self.state.region.replicas.iter();
        replicas.map(|replica| Member { id: replica.id, node: replica.server_id, learner: replica.learner }).collect()
    }

    /// For an offer of a snapshot.
    pub fn manifest(&self, cluster_id: u64, replica_id: u64) -> Manifest {
        Manifest { cluster_id, replica_id, state: self.state.clone(), progress: self.progress }
    }
}

impl RegionState {
    /// No other replica is known to hold its acknowledged writes.
    pub fn is_sole_voter(&self, replica_id: u64) -> bool {
        self.region.voters().all(|voter| voter.id == replica_id)
    }

    /// The region's time at an entry with this stamp. A frozen region's stands still: its replicas are absorbed at
    /// different places in its log, and must hand over the same state.
    pub fn time_at(&self, progress: &Progress, stamp_ms: i64) -> i64 {
        if self.frozen { progress.time_ms } else { progress.time_ms.max(stamp_ms) }
    }
}
