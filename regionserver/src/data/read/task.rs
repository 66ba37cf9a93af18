//! A read that could not be answered on the spot: it waits for what it lacks, and is tried in the lanes.

use super::expiry::{self, ReadClock};
use super::progress::{Stage, WaitingRead};
use super::result_memory::ResultMemory;
use super::{Charged, check_table, conclude};
use crate::activity::EndedRead;
use crate::calls::{Reply, StreamQuota};
use crate::data::Serving;
use crate::data::fair_queue::Rank;
use crate::data::lanes::Kind;
use crate::directory::ReadView;
use rangebase_proto::response::Kind as Answer;
use rangebase_proto::{Code, Error, Result};
use rangebase_storage::{Allowance, ReadCaller, ReadEffort};
use rangebase_system::failpoint;
use std::sync::Arc;
use std::time::Instant;
use tokio_util::sync::CancellationToken;

/// A read starts again when its region changes under it, and once when its time must be logged, so many times in all.
const ATTEMPTS: usize = 4;

impl WaitingRead {
    /// Ends early once `gone` is cancelled.
    pub async fn serve(
        self: Arc<Self>,
        serving: Arc<Serving>,
        mut reply: Reply,
        quota: Option<Arc<StreamQuota>>,
        gone: CancellationToken,
    ) {
        let _listed = serving.waiting_reads.add(self.clone());
        let attempts = self.attempt_all(&serving, &reply, quota.as_ref(), &gone);
        let ended = gone.run_until_cancelled(attempts).await.unwrap_or_else(|| Err(called_off()));
        let (mut cost, started) = (self.cost(), reply.started());
        cost.is_called_off = ended.is_err() && gone.is_cancelled();
        let (mut answer, charge) = ended.unwrap_or_else(|error| (Answer::Error(error), None));
        let read =
            EndedRead { subject: self.subject(), presence: &self.presence, cost, started, took: started.elapsed() };
        serving.calls.activity.end_read(&read, &mut answer);
        reply.send_charged(answer, charge);
    }

    async fn attempt_all(
        self: &Arc<Self>,
        serving: &Arc<Serving>,
        reply: &Reply,
        quota: Option<&Arc<StreamQuota>>,
        gone: &CancellationToken,
    ) -> Result<Charged> {
        let mut time_to_log = None;
        for _ in 0..ATTEMPTS {
            let (view, key) = self.read.locate(serving, reply.table_id())?;
            self.place(&view.region);
            self.enter(Stage::AwaitingLeader);
            let authority = self.read.obtain_authority(serving, &view).await?;
            failpoint::visit("read_admitted").await;
            if let Err(refusal) = check_table(&view, &reply.table_name) {
                if view.is_current() {
                    return Err(refusal);
                }
                continue;
            }
            let clock = match time_to_log {
                None => ReadClock::wall(&serving.node, &view, self.read.allowed_staleness().is_none()),
                Some(goal_ms) => {
                    expiry::log_time(&serving.driver, &view, goal_ms).await.map(|()| ReadClock::logged(&view))?
                }
            };
            let (read, clock, memory) = self.read_in_lanes(serving, &view, clock, reply, quota, gone).await?;
            if let Some(goal_ms) = clock.time_to_log() {
                time_to_log = Some(goal_ms);
            } else if view.is_current() {
                return Ok((conclude(&self.read, serving, &view, &key, authority, read)?, memory.into_charge()));
            }
        }
        Err(Error::new(Code::NotLeader, "the region keeps changing"))
    }

    /// Starts again with more memory, or in the lane for costly reads, if it gives up for want of either.
    async fn read_in_lanes(
        self: &Arc<Self>,
        serving: &Arc<Serving>,
        view: &Arc<ReadView>,
        mut clock: ReadClock,
        reply: &Reply,
        quota: Option<&Arc<StreamQuota>>,
        gone: &CancellationToken,
    ) -> Result<(Result<Answer>, ReadClock, ResultMemory)> {
        let (lanes, mut memory, mut effort) = (&serving.lanes, ResultMemory::new(quota), ReadEffort::Brief);
        let mut is_misplaced = false;
        loop {
            self.enter(Stage::Queued);
            let lane = if is_misplaced { Kind::Heavy } else { self.read.lane(view, effort) };
            let (this, own_serving, view, own_gone) = (self.clone(), serving.clone(), view.clone(), gone.clone());
            let rank = if memory.is_set_aside() { Rank::Urgent } else { Rank::Usual };
            let work = move || {
                // Those ahead of it in the queue may have shown that it belongs elsewhere.
                let is_misplaced = lane != Kind::Heavy && this.read.lane(&view, effort) == Kind::Heavy;
                let caller = memory.as_caller(&own_serving.calls.pools, Some(&own_gone));
                let allowance = Allowance { effort, caller: &caller };
                let begins = !is_misplaced && caller.is_waiting() && memory.may_begin();
                this.enter(Stage::Reading(Instant::now()));
                failpoint::hit("read_in_lane");
                let read = begins.then(|| this.read.read(&own_serving, &view, &clock, allowance)).flatten();
                this.leave_thread(memory.counts.get());
                if begins && caller.is_waiting() && effort == ReadEffort::Brief {
                    this.read.note_weight(&view, &memory, read.is_some());
                }
                drop(caller);
                (read, clock, memory, is_misplaced)
            };
            let read;
            (read, clock, memory, is_misplaced) = lanes.of(lane).run(reply.table_id(), rank, gone, work).await?;
            match read {
                Some(read) => return Ok((read, clock, memory)),
                None if is_misplaced => {}
                None if gone.is_cancelled() => return Err(called_off()),
                None if memory.is_too_small() => {
                    self.enter(Stage::AwaitingMemory);
                    memory = memory.enlarge(&serving.calls.pools, reply.large_bytes()).await?
                }
                None => {
                    assert!(effort == ReadEffort::Brief, "a long read gives up only for its caller");
                    // It may wait long for its turn, and must not keep memory from others meanwhile.
                    (effort, memory) = (ReadEffort::LONG, ResultMemory::new(quota));
                }
            }
        }
    }
}

fn called_off() -> Error {
    Error::unavailable("the read was called off: its caller has left, or the server is stopping")
}
