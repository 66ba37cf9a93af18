//! A read that has a task: how far it has come, for its statistics and for `top`.

use super::Read;
use crate::activity::{Activity, Asked, Caller, Presence, ReadCost, Subject, Tally};
use parking_lot::Mutex;
use rangebase_proto::{Region, RunningRequest};
use rangebase_storage::ReadCounts;
use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub(super) enum Stage {
    /// For an election, a read round, or the logging of the region's time.
    AwaitingLeader,
    Queued,
    Reading(Instant),
    AwaitingMemory,
}

pub struct WaitingRead {
    pub(super) read: Read,
    caller: Caller,
    pub(super) presence: Presence,
    table_id: u64,
    started: Instant,
    /// Only this read's own task and thread take the lock, and now and then `top`.
    progress: Mutex<(Stage, ReadCost)>,
}

impl WaitingRead {
    /// `cost` is that of the attempt on the spot, which has given up just now.
    pub fn new(
        read: Read,
        caller: Caller,
        presence: Presence,
        table_id: u64,
        started: Instant,
        cost: ReadCost,
    ) -> Self {
        let mut cost = cost;
        (cost.worked, cost.counts) = (Some(started.elapsed()), ReadCounts::default());
        Self { read, caller, presence, table_id, started, progress: (Stage::Queued, cost).into() }
    }

    pub fn subject(&self) -> Subject<'_> {
        Subject { caller: self.caller, table_id: self.table_id, asked: self.read.asked() }
    }

    /// Of the pages before this one.
    pub fn tally(&self) -> Tally {
        if let Asked::Scan(scan) = self.read.asked() { Tally::of(scan) } else { Tally::default() }
    }

    pub(super) fn place(&self, region: &Region) {
        self.progress.lock().1.place(self.read.asked(), region);
    }

    pub(super) fn enter(&self, stage: Stage) {
        self.progress.lock().0 = stage;
    }

    /// Ends an attempt in a lane.
    pub(super) fn leave_thread(&self, counts: ReadCounts) {
        let cost = self.cost();
        let mut progress = self.progress.lock();
        *progress = (Stage::Queued, cost);
        progress.1.counts = counts;
    }

    /// With the time of an attempt that is under way.
    pub(super) fn cost(&self) -> ReadCost {
        let (stage, mut cost) = *self.progress.lock();
        if let Stage::Reading(since) = stage {
            cost.worked = Some(cost.worked.unwrap_or_default() + since.elapsed());
        }
        cost
    }

    fn took(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.started)
    }

    pub fn age_us(&self, now: Instant, now_ms: i64) -> u64 {
        let tally = self.tally();
        tally.age_us(now_ms).max((tally.time() + self.took(now)).as_micros().try_into().unwrap_or(u64::MAX))
    }

    pub fn describe(&self, activity: &Activity, now: Instant, now_ms: i64) -> RunningRequest {
        let (mut tally, cost) = (self.tally(), self.cost());
        tally.add(&cost.work(self.took(now)), cost.region_id);
        let state = match self.progress.lock().0 {
            Stage::AwaitingLeader => "awaiting leader",
            Stage::Queued => "queued",
            Stage::Reading(_) => "reading",
            Stage::AwaitingMemory => "awaiting memory",
        };
        RunningRequest {
            state: state.to_owned(),
            age_us: self.age_us(now, now_ms),
            scan_id: tally.scan_id,
            work: Some(tally.work),
            ..activity.describe(&self.subject(), cost.region_id)
        }
    }
}
