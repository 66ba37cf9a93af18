//! The data service: checks each request, and answers it at once, hands it to the driver, or gives it a task.

mod fair_queue;
mod grpc;
mod lanes;
mod large_rows;
mod local;
mod paused_scans;
mod read;
mod registry;
mod top;

pub use local::LocalService;

use crate::activity::{Caller, EndedRead, Likeness, Presence, ReadCost, Subject, WaitingWrite, WriteSubject};
use crate::calls::{Calls, Outgoing, PendingWrite, Reply, ReplyChannel, RequestCharge, RequestTimer, StreamQuota};
use crate::directory::ReadView;
use crate::driver::{DriverHandle, DriverMessage};
use crate::node::Node;
use crate::region::{mutation_of, name};
use crate::slot::Slot;
use crate::traffic::Access;
use fair_queue::Rank;
use grpc::Streams;
use lanes::Lanes;
use large_rows::LargeRows;
use paused_scans::PausedScans;
use prost::Message;
use rangebase_proto::edit::Kind as Edit;
use rangebase_proto::net::Rights;
use rangebase_proto::{Code, Condition, Error, Request, Result, Write, limits, request, response, validate, write};
use rangebase_storage::{check_condition, is_costly_to_prepare};
use read::{Read, WaitingRead};
use registry::Registry;
use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;
use tokio_util::sync::CancellationToken;

/// Larger writes are worth waking the driver's own thread, which leaves Tokio's to other callers.
const STAND_IN_BYTES: usize = 128 << 10;
/// The masters try to raise the feature level once a second.
const LEVEL_RISE_MS: i64 = 3_000;

#[derive(Clone)]
pub struct DataService(pub Slot<Arc<Serving>>);

/// The data service's state. Tokio's threads and the read lanes share it.
pub struct Serving {
    pub node: Arc<Node>,
    driver: DriverHandle,
    calls: Arc<Calls>,
    paused_scans: PausedScans,
    streams: Streams,
    lanes: Lanes,
    waiting_reads: Registry<WaitingRead>,
    /// The writes whose conditions are being compiled. The driver has all others.
    compiling_writes: Registry<WaitingWrite>,
    large_rows: LargeRows,
}

impl Serving {
    pub fn new(node: Arc<Node>, driver: DriverHandle) -> Self {
        let calls = Arc::new(Calls::new(&node));
        let (paused_scans, streams) =
            (PausedScans::new(node.config.tuning.scan_lease), Streams::new(calls.pools.limit()));
        Self {
            node,
            driver,
            calls,
            paused_scans,
            streams,
            lanes: Lanes::new(),
            waiting_reads: Registry::new(),
            compiling_writes: Registry::new(),
            large_rows: LargeRows::default(),
        }
    }

    /// The service's work in the background.
    pub async fn watch(self: &Arc<Self>) -> ! {
        tokio::select! {
            biased;
            never = self.tick() => never,
            never = self.calls.activity.handovers.send(&self.node.addresses) => never,
            never = large_rows::measure_written(self) => never,
        }
    }

    /// Cuts off stalled callers, ends abandoned scans, and keeps the gauges current.
    async fn tick(self: &Arc<Self>) -> ! {
        loop {
            let (pools, serving) = (&self.calls.pools, self.clone());
            self.streams.cut_off_stalled(pools.has_been_short());
            rangebase_system::memory::publish("calls", pools.used(), pools.limit());
            self.lanes.publish();
            self.calls.activity.sweep(Instant::now(), || self.running_scans());
            // Releasing a store snapshot takes RocksDB's lock.
            if !self.paused_scans.is_empty() {
                rangebase_system::threads::spawn_blocking(move || serving.paused_scans.expire());
            }
            tokio::time::sleep(Streams::TICK).await;
        }
    }

    /// The likenesses and ids of the reads that have a task.
    fn running_scans(&self) -> (BTreeSet<Likeness>, BTreeSet<u64>) {
        self.waiting_reads.list().iter().map(|read| (Likeness::of(&read.subject()), read.tally().scan_id)).unzip()
    }

    /// Blocks until no read uses the store.
    pub fn stop_reads(&self) {
        self.lanes.stop();
        self.calls.activity.close();
    }
}

/// What is left to do for a request that has passed its checks.
enum Work {
    Write(Arc<ReadView>, Write, usize),
    Read(Read),
}

/// Where requests come from: a stream, or one call in this process.
struct Source {
    caller: Caller,
    presence: Presence,
    rights: Rights,
}

/// Admits one caller's requests, on a Tokio thread and without blocking. Its writes reach the driver together, when it
/// is dropped.
struct Admission<'a> {
    serving: &'a Arc<Serving>,
    source: &'a Source,
    quota: Option<&'a Arc<StreamQuota>>,
    writes: Vec<PendingWrite>,
}

impl<'a> Admission<'a> {
    fn new(serving: &'a Arc<Serving>, source: &'a Source, quota: Option<&'a Arc<StreamQuota>>) -> Self {
        Self { serving, source, quota, writes: Vec::new() }
    }

    /// Returns the response, unless it will come through the reply channel. `gone` gives a token that calls off a read.
    fn take(
        &mut self,
        request: Request,
        table_name: Cow<'_, str>,
        request_charge: RequestCharge,
        channel: impl FnOnce() -> ReplyChannel,
        gone: impl FnOnce() -> CancellationToken,
    ) -> Option<Outgoing> {
        let (serving, calls) = (self.serving, &self.serving.calls);
        serving.node.counters.requests.fetch_add(1, Relaxed);
        let (timer, table_id) = (RequestTimer::new(&request), request.table_id);
        let reply = |table_name: Cow<'_, str>, bytes| {
            Reply::new(calls, timer, table_name.into(), bytes, request_charge, channel)
        };
        let started = match self.check(request, &table_name) {
            Err(error) => Err(error),
            Ok(Work::Write(view, write, bytes)) => {
                reply(table_name, bytes).map(|reply| self.submit(&view, write, reply))
            }
            Ok(Work::Read(read)) => {
                let (&Source { caller, ref presence, .. }, mut cost) = (self.source, ReadCost::default());
                if let Some(quick) =
                    read.serve_if_quick(serving, table_id, &table_name, self.quota, &mut cost).transpose()
                {
                    let (answer, charge) = quick.unwrap_or_else(|error| (response::Kind::Error(error), None));
                    let (subject, started) = (Subject { caller, table_id, asked: read.asked() }, timer.started);
                    let response = timer.close(calls, answer, |took, answer| {
                        calls.activity.end_read(&EndedRead { subject, presence, cost, started, took }, answer);
                    });
                    return Some((response, charge));
                }
                reply(table_name, 0).map(|reply| {
                    let read =
                        Arc::new(WaitingRead::new(read, caller, presence.clone(), table_id, timer.started, cost));
                    tokio::spawn(read.serve(serving.clone(), reply, self.quota.cloned(), gone()));
                })
            }
        };
        started.err().map(|error| (timer.close(calls, response::Kind::Error(error), |_, _| ()), None))
    }

    fn submit(&mut self, view: &ReadView, write: Write, mut reply: Reply) {
        reply.is_repeatable = write.id.is_some();
        reply.write = Some(WriteSubject::new(self.source.caller, view.region.id, &write));
        let condition = mutation_of(&write).and_then(|mutation| mutation.condition.as_ref());
        let costly = condition.filter(|condition| is_costly_to_prepare(condition));
        let (region_id, range_epoch, costly) = (view.region.id, view.region.range_epoch, costly.cloned());
        let pending = PendingWrite { region_id, range_epoch, write, reply, is_prechecked: false };
        match costly {
            Some(condition) => drop(tokio::spawn(submit_if_sound(self.serving.clone(), condition, pending))),
            None => self.writes.push(pending),
        }
    }

    fn check(&self, request: Request, table_name: &str) -> Result<Work> {
        name::validate(table_name)?;
        let read = match request.kind {
            Some(request::Kind::Write(write)) => return self.check_write(request.table_id, table_name, write),
            Some(request::Kind::Get(get)) => Read::Get(get),
            Some(request::Kind::Scan(scan)) => Read::Scan(scan),
            Some(request::Kind::KeyFilter(order)) => Read::KeyFilter(order),
            None => return Err(Error::invalid("the request is of no known kind")),
        };
        read.validate().map(|()| Work::Read(read))
    }

    fn check_write(&self, table_id: u64, table_name: &str, write: Write) -> Result<Work> {
        self.source.rights.require(Rights::Write)?;
        let adds = |kind| matches!(kind, Edit::Put | Edit::Increment | Edit::Append);
        let bytes = write.encoded_len();
        let takes_space = match &write.kind {
            Some(write::Kind::Mutation(mutation)) => {
                validate::mutation(mutation)?;
                mutation.condition.iter().try_for_each(|condition| check_level(&self.serving.node, condition))?;
                mutation.possible_edits().any(|edit| adds(edit.kind()))
            }
            _ => limits::check("the range", bytes, "bytes", limits::FILTER_BYTES).map(|()| false)?,
        };
        let node = &self.serving.node;
        let (view, key) = node.locate_write(table_id, &write)?;
        if let Some(refusal) = takes_space.then(|| node.disk.refusal_for(&view.region)).flatten() {
            // A caller that came by a former name must hear of the rename, and not of this table's full disk.
            name::check(view.table.schema(), table_name)?;
            let leadership = *view.shared.leadership.borrow();
            let leads = leadership.server_id == node.id();
            return Err(if leads { refusal } else { node.addresses.not_leader(&view.region, leadership) });
        }
        let access = if mutation_of(&write).is_some() { Access::Mutation } else { Access::RangeDelete };
        let is_sample = view.shared.traffic.note(access, &key, bytes);
        if takes_space {
            self.serving.large_rows.note_write(table_id, &key, bytes, is_sample);
        }
        Ok(Work::Write(view, write, bytes))
    }
}

impl Drop for Admission<'_> {
    fn drop(&mut self) {
        if self.writes.is_empty() {
            return;
        }
        let bytes: usize = self.writes.iter().map(|pending| pending.reply.cost()).sum();
        let driver = self.serving.driver.queue(DriverMessage::Writes(std::mem::take(&mut self.writes)));
        if bytes <= STAND_IN_BYTES { driver.stand_in_task() } else { driver.wake() }
    }
}

/// Keeps out of the log a condition that an older replica could not apply.
fn check_level(node: &Node, condition: &Condition) -> Result<()> {
    if condition.level() <= node.level.in_force() {
        return Ok(());
    }
    let refusal = validate::condition_needs_upgrade();
    // A new cluster may serve a second before it has left the first level. The client retries until then.
    let is_starting = (0..LEVEL_RISE_MS).contains(&(rangebase_system::wall_clock_ms() - node.started_ms));
    Err(if is_starting { Error::new(Code::Overloaded, refusal.message) } else { refusal })
}

/// Compiles a condition before its write is logged, so that a bad one costs one thread here and no replica anything.
async fn submit_if_sound(serving: Arc<Serving>, condition: Box<Condition>, mut pending: PendingWrite) {
    let (table_id, never) = (pending.reply.table_id(), CancellationToken::new());
    let _listed = pending.reply.waiting_write().map(|write| serving.compiling_writes.add(write.into()));
    let check =
        serving.lanes.of(lanes::Kind::Scans).run(table_id, Rank::Usual, &never, move || check_condition(&condition));
    match check.await.flatten() {
        Ok(()) => serving.driver.send(DriverMessage::Writes(vec![pending])),
        Err(refusal) => pending.reply.refuse(refusal),
    }
}
