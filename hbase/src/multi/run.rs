//! Runs a batch's steps: as many rows at once as its memory allows.

use super::plan::{Group, Step, Work};
use crate::data::{self, Outcome};
use crate::exception::{Class, Exception, Result};
use crate::memory::{RESULT_DROPPED, ReadWindow, compute};
use crate::rpc::Room;
use crate::{Shared, cells, meta};
use futures::stream::{FuturesUnordered, StreamExt};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tokio::task::coop::consume_budget;

const ROWS_AT_ONCE: usize = 256;
/// The future of a row that is under way.
const ROW_BYTES: usize = 2 << 10;
/// The translated steps that are under way. A heavier one runs alone.
const RUNNING_BYTES: usize = 4 << 20;
/// Past this many bytes of cells, the remaining actions that return cells are handed back for the client to send again.
const REPLY_BYTES: usize = 32 << 20;
/// The same for the memory of those cells, which is the nearer bound for small ones.
const REPLY_MEMORY_BYTES: usize = 3 * REPLY_BYTES;

struct Batch<'a> {
    shared: &'a Shared,
    groups: &'a [Group],
    nonce_group: u64,
    room: Room<'a>,
    reply_bytes: AtomicUsize,
    reply_memory: AtomicUsize,
}

/// The steps of one row.
struct RowSteps<'a> {
    steps: Vec<Step<'a>>,
    /// That of the heaviest, as they run one after another.
    weight: usize,
    /// How many rows may be under way beside it until results tell more. `None` if its results are small.
    first_window: Option<usize>,
}

/// Returns an outcome for each step, in the request's order.
pub async fn run(
    shared: &Shared,
    groups: &[Group],
    mut steps: Vec<Step<'_>>,
    nonce_group: u64,
    room: Room<'_>,
) -> Result<Vec<Result<Outcome>>> {
    let weights = || steps.iter().map(|step| step.weight);
    let running_bytes = weights().sum::<usize>().min(RUNNING_BYTES).max(weights().max().unwrap_or(0));
    room.add(running_bytes + steps.len().min(ROWS_AT_ONCE) * ROW_BYTES).await?;

    let mut outcomes = Vec::with_capacity(steps.len());
    room.compute(|| steps.sort_by(|left, right| left.row().cmp(right.row())));
    let batch = Batch { shared, groups, nonce_group, room, reply_bytes: 0.into(), reply_memory: 0.into() };
    let mut steps = steps.into_iter().peekable();
    let mut waiting = next_row(&mut steps);
    let (mut running, mut running_weight, mut window) = (FuturesUnordered::new(), 0, ReadWindow::default());
    loop {
        while let Some(row) = waiting.take_if(|row| {
            let most = row.first_window.map_or(ROWS_AT_ONCE, |first| window.size(first).min(ROWS_AT_ONCE));
            running.len() < most && running_weight + row.weight <= running_bytes
        }) {
            running_weight += row.weight;
            running.push(batch.run_row(row));
            waiting = next_row(&mut steps);
        }
        let Some(finished) = running.next().await else { break };
        running_weight -= finished.weight;
        finished.largest_result.into_iter().for_each(|bytes| window.saw(bytes));
        outcomes.extend(finished.outcomes);
    }
    assert!(waiting.is_none(), "a row starts when no other runs");
    outcomes.sort_unstable_by_key(|(order, _)| *order);
    Ok(outcomes.into_iter().map(|(_, outcome)| outcome).collect())
}

fn next_row<'a>(steps: &mut std::iter::Peekable<std::vec::IntoIter<Step<'a>>>) -> Option<RowSteps<'a>> {
    let mut row = vec![steps.next()?];
    while let Some(step) = steps.next_if(|step| step.row() == row[0].row()) {
        row.push(step);
    }
    let first_window = |step: &Step<'_>| match &step.work {
        Work::Read(_) => Some(ReadWindow::FOR_READS),
        Work::Write(mutations) if mutations.appends() => Some(ReadWindow::FOR_APPENDS),
        Work::Write(_) | Work::Refuse(_) => None,
    };
    let weight = row.iter().map(|step| step.weight).max().unwrap_or(0);
    Some(RowSteps { weight, first_window: row.iter().filter_map(first_window).min(), steps: row })
}

struct Finished {
    weight: usize,
    largest_result: Option<usize>,
    outcomes: Vec<(usize, Result<Outcome>)>,
}

impl Batch<'_> {
    async fn run_row(&self, RowSteps { steps, weight, .. }: RowSteps<'_>) -> Finished {
        let mut finished = Finished { weight, largest_result: None, outcomes: Vec::with_capacity(steps.len()) };
        for step in steps {
            // Reads from memory never wait, so a long batch of them would keep the thread.
            consume_budget().await;
            let order = step.order;
            let outcome = match finished.outcomes.last() {
                // What the client sends again must not land on top of what it meant to follow.
                Some((_, Err(earlier))) if earlier.class.is_retried() => Err(earlier.clone()),
                _ => self.run_step(step, &mut finished.largest_result).await,
            };
            finished.outcomes.push((order, outcome));
        }
        finished
    }

    async fn run_step(&self, step: Step<'_>, largest_result: &mut Option<usize>) -> Result<Outcome> {
        let (Step { group, work, weight, result_weight, .. }, room) = (step, self.room);
        let served = self.groups[group].region.as_ref().ok().and_then(Option::as_deref);
        let too_large = || Exception::new(Class::ResultTooLarge, format!("the reply is past {REPLY_BYTES} bytes"));
        let is_full =
            self.reply_bytes.load(Relaxed) > REPLY_BYTES || self.reply_memory.load(Relaxed) > REPLY_MEMORY_BYTES;
        let is_read = matches!(work, Work::Read(_));
        let outcome = match (work, served) {
            (Work::Refuse(exception), _) => return Err(exception),
            (Work::Read(_), _) if is_full => return Err(too_large()),
            (Work::Read(get), Some(served)) => data::read_row(&served.table, *get, weight, room).await?,
            (Work::Read(get), None) => Box::pin(data::read_meta(self.shared, *get, room)).await?,
            (Work::Write(_), None) => return Err(meta::read_only()),
            (Work::Write(mutations), Some(served)) => {
                let write = compute(weight, || mutations.translate(self.nonce_group))?;
                if write.returns_cells {
                    if is_full {
                        return Err(too_large());
                    }
                    // Counted before the write, as its result cannot be handed back.
                    self.reply_memory.fetch_add(result_weight, Relaxed);
                    room.add(result_weight).await?;
                }
                data::write_row(&served.table, write, room).await?
            }
        };
        let Some(row) = &outcome.row else {
            *largest_result = (*largest_result).max(is_read.then_some(0));
            return Ok(outcome);
        };
        let (bytes, memory) = match is_read {
            true => (cells::encoded_bytes(row), cells::reply_memory(&row.key, &row.cells, room.in_block)),
            false => (cells::encoded_bytes(row), cells::content_memory(&row.cells, room.in_block)),
        };
        *largest_result = (*largest_result).max(Some(memory));
        let bytes_before = self.reply_bytes.fetch_add(bytes, Relaxed);
        let memory_before = self.reply_memory.fetch_add(memory, Relaxed);
        let refusal = match is_read {
            true => (bytes_before > REPLY_BYTES || memory_before > REPLY_MEMORY_BYTES).then(too_large),
            // Only appends that were under way together, after smaller ones, get so far.
            false => (bytes_before > 2 * REPLY_BYTES).then(|| Exception::refusal(RESULT_DROPPED)),
        };
        refusal.map_or(Ok(outcome), |exception| {
            room.charge.release(memory);
            Err(exception)
        })
    }
}
