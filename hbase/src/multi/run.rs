//! Runs a batch's steps: as many rows at once as its memory allows.

use super::plan::{ActionGroup, Atomicity, Step, StepKind};
use super::request::{MultiRequest, Operation};
use super::{MOST_FAILURES, StepResult, order, too_many_failures};
use crate::call::RpcCall;
use crate::cells::BlockReader;
use crate::exception::{Class, Exception, Result};
use crate::memory::{RESULT_DROPPED, ReadWindow, compute};
use crate::region_cache::ServedRegion;
use crate::translate::write::Write;
use crate::{GatewayState, data, meta};
use futures::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use rangebase_client::internal::{OrderedWrites, WriteAnswer};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tokio::task::coop::consume_budget;

const ROWS_AT_ONCE: usize = 256;
/// The memory of the future of a row that is under way.
const ROW_BYTES: usize = 2 << 10;
/// The memory of the translated steps that are under way. A heavier step runs alone.
const RUNNING_BYTES: usize = 4 << 20;
/// Puts and deletes on one row share a write up to this much of memory and cells.
const JOINED_BYTES: usize = 1 << 20;
/// Past so many bytes of cells, or more if the server has the memory, the remaining actions that return cells are
/// deferred, for the client to send again.
const LEAST_REPLY_BYTES: usize = 32 << 20;
/// The memory of those cells may be so many times that. It is the nearer bound for small ones.
const REPLY_MEMORY_FACTOR: usize = 3;
/// A result up to this size is copied, as its spare capacity and the buffer that it came in would outweigh it.
const SMALL_ROW_BYTES: usize = 1 << 10;

/// What the rows of one running batch share. All of them are polled by the connection's task.
struct MultiRun<'a> {
    gateway: &'a GatewayState,
    request: &'a MultiRequest,
    groups: &'a [ActionGroup],
    call: RpcCall<'a>,
    most_reply_bytes: usize,
    reply_bytes: AtomicUsize,
    reply_memory: AtomicUsize,
    deferred: Arc<Exception>,
    outcomes: Mutex<StepResults>,
}

struct StepResults {
    /// In the request's order.
    all: Vec<StepResult>,
    failures: usize,
    /// Set once there are too many failures. No further step starts.
    stopped: Option<Exception>,
}

/// The steps of one row.
struct RowSteps<'a> {
    steps: &'a [Step],
    /// The memory of the heaviest write or read, as they run one after another.
    weight: usize,
    /// How many rows may be under way beside it until results tell more. `None` if its results are small.
    first_window: Option<usize>,
}

/// Returns an outcome for each step, in the request's order.
pub async fn run(
    gateway: &GatewayState,
    request: &MultiRequest,
    groups: &[ActionGroup],
    mut steps: Vec<Step>,
    call: RpcCall<'_>,
) -> Result<Vec<StepResult>> {
    let running_bytes = weight_at_once(&steps, RUNNING_BYTES);
    call.reserve(running_bytes + steps.len().min(ROWS_AT_ONCE) * ROW_BYTES).await?;

    let share_a_row = |left: &Step, right: &Step| request.bytes(left.row) == request.bytes(right.row);
    call.compute(|| {
        steps.sort_unstable_by_key(|step| (request.bytes(step.row), step.order));
        steps.chunk_by_mut(share_a_row).for_each(order::arrange);
    });
    let all = steps.iter().map(|_| Ok(data::ActionResult::default())).collect();
    let batch = MultiRun {
        gateway,
        request,
        groups,
        call,
        most_reply_bytes: gateway.memory.most_reply_bytes(LEAST_REPLY_BYTES),
        reply_bytes: 0.into(),
        reply_memory: 0.into(),
        deferred: Arc::new(call.client.understandable(Exception::new(Class::ResultTooLarge, "the reply is full"))),
        outcomes: Mutex::new(StepResults { all, failures: 0, stopped: None }),
    };
    let mut rows = steps.chunk_by(share_a_row);
    let mut waiting = rows.next().map(RowSteps::new);
    let (mut running, mut running_weight, mut window) = (FuturesUnordered::new(), 0, ReadWindow::default());
    loop {
        while let Some(row) = waiting.take_if(|row| {
            let most = row.first_window.map_or(ROWS_AT_ONCE, |first| window.size(first).min(ROWS_AT_ONCE));
            running.len() < most && running_weight + row.weight <= running_bytes
        }) {
            running_weight += row.weight;
            running.push(batch.run_row(row));
            waiting = rows.next().filter(|_| !batch.is_stopped()).map(RowSteps::new);
        }
        let Some(finished) = running.next().await else { break };
        running_weight -= finished.weight;
        finished.largest_result.into_iter().for_each(|bytes| window.record(bytes));
    }
    assert!(waiting.is_none(), "a row starts when no other runs");
    drop(running);
    let StepResults { all, stopped, .. } = batch.outcomes.into_inner();
    stopped.map_or(Ok(all), Err)
}

/// The most that `steps` take, if those that are under way together keep within `bytes`.
fn weight_at_once(steps: &[Step], bytes: usize) -> usize {
    let weights = || steps.iter().map(|step| step.weight as usize);
    weights().sum::<usize>().min(bytes).max(weights().max().unwrap_or(0))
}

impl<'a> RowSteps<'a> {
    fn new(steps: &'a [Step]) -> Self {
        let first_window = |step: &Step| match step.kind {
            StepKind::Read => Some(ReadWindow::FOR_READS),
            StepKind::Append => Some(ReadWindow::FOR_APPENDS),
            _ => None,
        };
        let weight = weight_at_once(steps, JOINED_BYTES);
        Self { steps, weight, first_window: steps.iter().filter_map(first_window).min() }
    }
}

/// How many of the first steps can share one write.
fn joinable(steps: &[Step]) -> usize {
    let mut bytes = 0;
    let joins = |step: &&Step| {
        bytes += step.weight as usize + step.encoded.range().len() + step.cells.range().len();
        step.kind.is_plain_write() && step.group == steps[0].group && bytes <= JOINED_BYTES
    };
    steps.iter().take_while(joins).count()
}

struct Finished {
    weight: usize,
    largest_result: Option<usize>,
}

impl MultiRun<'_> {
    fn is_stopped(&self) -> bool {
        self.outcomes.lock().stopped.is_some()
    }

    fn record(&self, step: &Step, outcome: StepResult) {
        let StepResults { all, failures, stopped } = &mut *self.outcomes.lock();
        if let Err(exception) = &outcome
            && !Arc::ptr_eq(exception, &self.deferred)
        {
            *failures += 1;
            *stopped = stopped.take().or_else(|| (*failures > MOST_FAILURES).then(|| too_many_failures(exception)));
        }
        all[step.order as usize] = outcome;
    }

    async fn run_row(&self, RowSteps { steps, weight, .. }: RowSteps<'_>) -> Finished {
        let mut finished = Finished { weight, largest_result: None };
        let mut steps = OrderedWrites::new(steps);
        while let Some(sent) = steps.next(joinable).filter(|_| !self.is_stopped()) {
            // Reads from memory never wait, so a long batch of them would keep the thread.
            consume_budget().await;
            let outcome = match sent {
                [step] => self.run_step(step, &mut finished.largest_result).await,
                writes => Box::pin(self.run_joined(writes)).await.map_err(Arc::new),
            };
            let answer = match &outcome {
                Ok(_) => WriteAnswer::Final,
                Err(exception) if exception.class.is_retried() => WriteAnswer::Unsettled,
                Err(_) => WriteAnswer::Refused,
            };
            if let [first, others @ ..] = steps.answer(sent.len(), answer) {
                let same_result = || outcome.as_ref().map(|_| data::ActionResult::default()).map_err(Arc::clone);
                others.iter().for_each(|step| self.record(step, same_result()));
                self.record(first, outcome);
            }
        }
        finished
    }

    /// `None` for `hbase:meta`.
    fn region_of(&self, step: &Step) -> Option<&ServedRegion> {
        self.groups[step.group as usize].region.as_ref().expect("only a region that is served has steps").as_deref()
    }

    fn decode(&self, step: &Step) -> Result<Operation<'_>> {
        let atomic = self.groups[step.group as usize].atomicity != Atomicity::Separate;
        let mut cells = BlockReader::within(&self.request.block, step.cells.range());
        let (_, operation) = compute(step.weight as usize, || self.request.decode(step.encoded, atomic, &mut cells))?;
        if step.kind == StepKind::Other {
            operation.weigh()?;
        }
        Ok(operation)
    }

    async fn run_joined(&self, steps: &[Step]) -> Result<data::ActionResult> {
        let served = self.region_of(&steps[0]).ok_or_else(meta::read_only)?;
        let translate = |step: &Step| match self.decode(step)? {
            Operation::Write(mutation) => mutation.translate(self.request.head.nonce_group),
            _ => unreachable!("the step was planned as a write"),
        };
        let join = |joined: Write, step: &Step| joined.followed_by(translate(step)?);
        let write = steps[1..].iter().try_fold(translate(&steps[0])?, join)?;
        data::write_row(&served.table, write.with_markers_last(), self.call).await
    }

    fn is_full(&self, bytes: usize, memory: usize) -> bool {
        bytes > self.most_reply_bytes || memory > REPLY_MEMORY_FACTOR * self.most_reply_bytes
    }

    async fn run_step(&self, step: &Step, largest_result: &mut Option<usize>) -> StepResult {
        let (call, weight, is_read) = (self.call, step.weight as usize, step.kind == StepKind::Read);
        let is_full = self.is_full(self.reply_bytes.load(Relaxed), self.reply_memory.load(Relaxed));
        if is_read && is_full {
            return Err(self.deferred.clone());
        }
        let mut outcome = match (self.decode(step)?, self.region_of(step)) {
            (Operation::Refuse(exception), _) => return Err(exception.into()),
            (Operation::Read(get), Some(served)) => data::read_row(&served.table, *get, weight, call).await?,
            (Operation::Read(get), None) => Box::pin(data::read_meta(self.gateway, *get, call)).await?,
            (Operation::Write(_), None) => return Err(meta::read_only().into()),
            (Operation::Write(mutations), Some(served)) => {
                let result_weight = mutations.result_weight(call.in_block);
                let write = compute(weight, || mutations.translate(self.request.head.nonce_group))?;
                if write.returns_cells {
                    if is_full {
                        return Err(self.deferred.clone());
                    }
                    // Counted before the write, as its result cannot be deferred.
                    self.reply_memory.fetch_add(result_weight, Relaxed);
                    call.reserve(result_weight).await?;
                }
                data::write_row(&served.table, write, call).await?
            }
        };
        let Some(row) = &mut outcome.row else {
            *largest_result = (*largest_result).max(is_read.then_some(0));
            return Ok(outcome);
        };
        let size = row.size();
        if size.content_bytes <= SMALL_ROW_BYTES {
            row.detach();
        }
        let memory = if is_read { size.reply_memory(call.in_block) } else { size.content_memory(call.in_block) };
        *largest_result = (*largest_result).max(Some(memory));
        let bytes_before = self.reply_bytes.fetch_add(size.encoded_bytes(), Relaxed);
        let memory_before = self.reply_memory.fetch_add(memory, Relaxed);
        let refusal = match is_read {
            true => self.is_full(bytes_before, memory_before).then(|| self.deferred.clone()),
            // Only appends that were under way together, after smaller ones, get so far.
            false => (bytes_before > 2 * self.most_reply_bytes).then(|| Exception::refusal(RESULT_DROPPED).into()),
        };
        refusal.map_or(Ok(outcome), |exception| {
            call.charge.release(memory);
            Err(exception)
        })
    }
}
