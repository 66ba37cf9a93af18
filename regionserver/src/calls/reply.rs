//! The way back to a caller, and the account that is kept of each request.

use super::memory::{CallPools, Charge, TINY_BYTES, overloaded};
use super::quota::Quotas;
use crate::activity::{Activity, Kind, WaitingWrite, WriteSubject};
use crate::node::Node;
use metrics::{Counter, Histogram};
use rangebase_proto::{Cell, Code, Error, Request, Response, Result, response};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::{mpsc, oneshot};

/// What a waiting request costs beside its own bytes and lists.
pub const REQUEST_OVERHEAD_BYTES: usize = 512;
/// How long a request waits for memory before it is refused.
pub const REQUEST_MEMORY_TIMEOUT: Duration = Duration::from_secs(5);
/// The task that serves a read.
const TASK_BYTES: usize = 2048;

/// The memory of a request.
pub enum RequestCharge {
    /// To be charged only if the request has to wait.
    Due(usize),
    /// The second charge is for the gRPC message whose bytes the request still holds.
    Paid(Charge, Option<Charge>),
}

impl RequestCharge {
    pub fn with(self, inherited: Option<Charge>, pools: &Arc<CallPools>) -> Result<Self> {
        if inherited.is_none() { Ok(self) } else { Ok(Self::Paid(self.pay(0, pools)?.0, inherited)) }
    }

    fn pay(self, more: usize, pools: &Arc<CallPools>) -> Result<(Charge, Option<Charge>)> {
        match self {
            Self::Due(bytes) => Ok((pools.try_charge(bytes + more).ok_or_else(|| pools.refusal())?, None)),
            Self::Paid(own, inherited) => Ok((own, inherited)),
        }
    }
}

/// What all of the data service's requests share. Any thread may use it, and none of it blocks.
pub struct Calls {
    pub pools: Arc<CallPools>,
    waiting_writes: Quotas,
    waiting_reads: Quotas,
    /// By [`Kind`].
    meters: [(Counter, Histogram); Kind::ALL.len()],
    pub activity: Activity,
}

impl Calls {
    pub fn new(node: &Node) -> Self {
        let meters = |kind: Kind| {
            let count = metrics::counter!("rangebase_requests_total", "kind" => kind.name());
            (count, metrics::histogram!("rangebase_request_seconds", "kind" => kind.name()))
        };
        Self {
            pools: CallPools::new(node.config.memory().calls as usize),
            waiting_writes: Quotas::new(),
            waiting_reads: Quotas::new(),
            meters: Kind::ALL.map(meters),
            activity: Activity::new(node.id(), &node.config.tuning, node.directory.clone()),
        }
    }
}

/// Times one request, from its arrival to its response.
#[derive(Clone, Copy)]
pub struct RequestTimer {
    id: u64,
    table_id: u64,
    kind: Kind,
    pub started: Instant,
}

impl RequestTimer {
    pub fn new(request: &Request) -> Self {
        let kind = Kind::of(request.kind.as_ref());
        Self { id: request.id, table_id: request.table_id, kind, started: Instant::now() }
    }

    /// Records the request in the metrics, lets `judge` see its time and its answer, and makes its response.
    pub fn close(
        self,
        calls: &Calls,
        mut answer: response::Kind,
        judge: impl FnOnce(Duration, &mut response::Kind),
    ) -> Response {
        let ((count, seconds), took) = (&calls.meters[self.kind as usize], self.started.elapsed());
        count.increment(1);
        seconds.record(took);
        judge(took, &mut answer);
        Response { id: self.id, kind: Some(answer) }
    }

    fn quotas(self, calls: &Calls) -> &Quotas {
        if self.kind == Kind::Write { &calls.waiting_writes } else { &calls.waiting_reads }
    }
}

pub fn refusal(id: u64, error: Error) -> Response {
    Response { id, kind: Some(response::Kind::Error(error)) }
}

/// A response with its memory. One that is tiny, and is sent at once, has no charge.
pub type Outgoing = (Response, Option<Charge>);

pub enum ReplyChannel {
    Pipe(mpsc::UnboundedSender<Outgoing>),
    Once(oneshot::Sender<Outgoing>),
}

/// An answer that is ready to go.
#[must_use]
pub struct Delivery {
    channel: ReplyChannel,
    outgoing: Outgoing,
}

impl Delivery {
    /// Wakes the caller's task.
    pub fn send(self) {
        match self.channel {
            ReplyChannel::Pipe(sender) => drop(sender.send(self.outgoing)),
            ReplyChannel::Once(sender) => drop(sender.send(self.outgoing)),
        }
    }
}

/// The way back to the caller of a request that waits. It travels with the request from thread to thread, and keeps the
/// request's memory charged. Dropping it unanswered tells the caller to retry.
pub struct Reply {
    calls: Arc<Calls>,
    timer: RequestTimer,
    /// The name by which the caller knows the table, or nothing.
    pub table_name: String,
    /// A write's encoded length.
    pub write_bytes: usize,
    charges: (Charge, Option<Charge>),
    /// Whether a write has an id, by which a retry can ask for its result again.
    pub is_repeatable: bool,
    /// Absent for a read, which its task judges.
    pub write: Option<WriteSubject>,
    channel: Option<ReplyChannel>,
}

impl Reply {
    pub fn new(
        calls: &Arc<Calls>,
        timer: RequestTimer,
        table_name: String,
        write_bytes: usize,
        request_charge: RequestCharge,
        channel: impl FnOnce() -> ReplyChannel,
    ) -> Result<Self> {
        let is_write = timer.kind == Kind::Write;
        let charges = request_charge.pay(if is_write { 0 } else { TASK_BYTES }, &calls.pools)?;
        let free = calls.pools.small_room();
        if !timer.quotas(calls).admit(timer.table_id, total(&charges, Charge::small_bytes), free) {
            let (subject, limit) = (if is_write { "writes" } else { "reads" }, calls.pools.limit());
            return Err(overloaded(format!(
                "the table's waiting {subject} are at their share of the server's limit of {limit} bytes"
            )));
        }
        Ok(Self {
            calls: calls.clone(),
            timer,
            table_name,
            write_bytes,
            charges,
            is_repeatable: false,
            write: None,
            channel: Some(channel()),
        })
    }

    /// A little more than a write takes in a log entry.
    pub fn cost(&self) -> usize {
        self.write_bytes + self.table_name.len() + REQUEST_OVERHEAD_BYTES
    }

    pub fn table_id(&self) -> u64 {
        self.timer.table_id
    }

    pub fn age(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.timer.started)
    }

    pub fn started(&self) -> Instant {
        self.timer.started
    }

    /// `None` once it is answered.
    pub fn waiting_write(&self) -> Option<WaitingWrite> {
        let write = self.write.as_ref().filter(|_| self.channel.is_some())?.clone();
        Some(WaitingWrite { table_id: self.table_id(), started: self.started(), write })
    }

    pub fn large_bytes(&self) -> usize {
        total(&self.charges, Charge::large_bytes)
    }

    /// Only the first answer counts. It never blocks.
    pub fn send(&mut self, answer: response::Kind) {
        self.send_charged(answer, None);
    }

    /// `charge` is what was set aside for the answer, if anything.
    pub fn send_charged(&mut self, answer: response::Kind, charge: Option<Charge>) {
        self.answer(answer, charge).into_iter().for_each(Delivery::send);
    }

    /// As [`Self::send_charged`], and leaves the sending to the caller.
    pub fn answer(&mut self, mut answer: response::Kind, mut charge: Option<Charge>) -> Option<Delivery> {
        let channel = self.channel.take()?;
        if charge.is_none() {
            let (pools, bytes) = (&self.calls.pools, memory_of(&answer));
            let is_small = bytes <= TINY_BYTES || !matches!(answer, response::Kind::Write(_));
            charge = if is_small { Some(pools.outgoing(bytes)) } else { pools.overdraw(bytes, self.large_bytes()) };
            if charge.is_none() {
                let code = if self.is_repeatable { Code::Unavailable } else { Code::OutcomeUnknown };
                let message =
                    format!("the write took effect, but the server has no room for its result of {bytes} bytes");
                answer = response::Kind::Error(Error::new(code, message));
            }
        }
        let response = self.timer.close(&self.calls, answer, |took, answer| {
            self.write.iter().for_each(|write| self.calls.activity.end_write(write, self.table_id(), took, answer));
        });
        Some(Delivery { channel, outgoing: (response, charge) })
    }

    pub fn refuse(&mut self, error: Error) {
        self.send(response::Kind::Error(error));
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        self.timer.quotas(&self.calls).release(self.timer.table_id, total(&self.charges, Charge::small_bytes));
        if self.channel.is_some() {
            self.refuse(Error::unavailable("the region's leader changed, or its server is stopping"));
        }
    }
}

fn total((own, inherited): &(Charge, Option<Charge>), bytes: fn(&Charge) -> usize) -> usize {
    bytes(own) + inherited.as_ref().map_or(0, bytes)
}

fn memory_of(answer: &response::Kind) -> usize {
    let cells = if let response::Kind::Write(result) = answer { result.cells.len() } else { 0 };
    size_of::<Outgoing>() + answer.encoded_len() + cells * size_of::<Cell>()
}
