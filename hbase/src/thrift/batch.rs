//! `mutateRows` and `incrementRows`. Their rows stay packed, and are unpacked as their turn to be written comes.

use super::arguments::{Arguments, BATCHES, TIMESTAMP};
use super::value::{Fields, Packed, Value};
use super::writes::{self, CellTiming, RowChange};
use super::{ROWS_IN_FLIGHT, RUNNING_BYTES, Service};
use crate::memory::{Charge, compute};
use bytes::Bytes;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use prost::Message;
use rangebase_proto::{Durability, Edit, Mutation, REGION_TIME, Result, limits, validate};
use std::hash::{BuildHasher, RandomState};
use std::mem::take;
use std::ops::Range;
use tokio::task::coop::consume_budget;

/// The rows of one call that are written at once.
const WRITES_IN_FLIGHT: usize = 512;
/// What a write takes while it is under way, beside its edits.
const WRITE_BYTES: usize = 1 << 10;
/// Checking a packed byte takes as long as building so many.
const CHECKING_WEIGHT: usize = 64;

type RowWrite = (Mutation, Option<Durability>);

/// Nothing is written unless all is sound. Each row changes atomically, its puts before its deletes as in HBase.
pub async fn mutate(service: &Service, mut arguments: Arguments, charge: &Charge) -> Result<()> {
    let table = service.table(&mut arguments.fields).await?;
    let items: Box<Packed> = arguments.declared(BATCHES)?.unwrap_or_default();
    let timestamp = arguments.declared(TIMESTAMP)?.unwrap_or(REGION_TIME);
    let timing = CellTiming { timestamp, ttl_ms: arguments.finish()? };
    charge.add(items.count * (size_of::<u64>() + size_of::<bool>())).await?;
    let batch = compute(CHECKING_WEIGHT * items.bytes, || RowBatches::check(items, timing))?;
    charge.add(batch.running_bytes).await?;
    let mut running = InFlight::new(|(mutation, durability): RowWrite| table.mutate(mutation, None, durability));
    let started = batch.write(&mut running).await;
    running.finish().await.and(started)
}

struct RowBatches {
    items: Box<Packed>,
    timing: CellTiming,
    hasher: RandomState,
    /// Each item that changes something, as a hash of its key and then its position. Sorted, to find those of one row.
    index: Vec<u64>,
    /// The most that its writes take while they are under way.
    running_bytes: usize,
}

impl RowBatches {
    fn check(items: Box<Packed>, timing: CellTiming) -> Result<Self> {
        let mut batch = Self { items, timing, hasher: RandomState::new(), index: Vec::new(), running_bytes: 0 };
        let (mut index, mut widest, mut total) = (Vec::with_capacity(batch.items.count), 0, 0);
        for (position, item) in batch.items.items() {
            let (row, change) = batch.change(item)?;
            let (mutation, _) = change.into_write(row, false);
            if !mutation.edits.is_empty() {
                validate::mutation(&mutation)?;
                index.push(batch.entry(&mutation.row, position));
                (widest, total) = (widest.max(mutation.edits.len()), total + weight(mutation.edits.len()));
            }
        }
        index.sort_unstable();
        let most_of_a_row = index.chunk_by(is_same_hash).map(<[u64]>::len).max().unwrap_or(0);
        let heaviest = weight(limits::MUTATION_EDITS.min(widest * most_of_a_row));
        batch.running_bytes = total.min(RUNNING_BYTES.min(WRITES_IN_FLIGHT * heaviest) + 2 * heaviest);
        Ok(Self { index, ..batch })
    }

    /// Takes a `BatchMutation`.
    fn change(&self, item: Value) -> Result<(Bytes, RowChange)> {
        let mut fields: Fields = item.into_item("rowBatches")?;
        let (row, mutations) = (fields.required(1, "row")?, fields.required(2, "mutations")?);
        fields.finish("a BatchMutation")?;
        Ok((row, RowChange::of(mutations, self.timing)?))
    }

    fn entry(&self, row: &[u8], position: u32) -> u64 {
        self.hasher.hash_one(row) << u32::BITS | u64::from(position)
    }

    async fn write(&self, running: &mut InFlight<'_, RowWrite>) -> Result<()> {
        let mut is_written = vec![false; self.index.len()];
        for (position, item) in self.items.items() {
            consume_budget().await;
            let (row, change) = self.change(item)?;
            let found = self.index.binary_search(&self.entry(&row, position)).ok().filter(|&at| !is_written[at]);
            let Some(at) = found else { continue };
            match self.index[at..].iter().take_while(|other| is_same_hash(other, &self.index[at])).count() {
                1 => running.write(change.into_write(row, false)).await?,
                count => self.write_together(row, at..at + count, &mut is_written, running).await?,
            }
        }
        Ok(())
    }

    /// Makes one write of the items that name `row`, or several in turn if one cannot hold them.
    async fn write_together(
        &self,
        row: Bytes,
        entries: Range<usize>,
        is_written: &mut [bool],
        running: &mut InFlight<'_, RowWrite>,
    ) -> Result<()> {
        // Each edit, and the key, has a tag and a length.
        const FRAMING_BYTES: usize = 5;
        let most_bytes = limits::MUTATION_BYTES - row.len() - FRAMING_BYTES;
        let (mut edits, mut bytes, mut wants_wal) = (Vec::new(), 0, false);
        let write =
            |edits, wants_wal| (Mutation { row: row.clone(), edits, condition: None }, writes::durability(wants_wal));
        for is_of_deletes in [false, true] {
            for at in entries.clone() {
                consume_budget().await;
                let (key, change) = self.change(self.items.at(self.index[at] as u32))?;
                if key != row {
                    continue;
                }
                let more = if is_of_deletes { change.deletes } else { change.puts };
                let more_bytes: usize = more.iter().map(|edit| edit.encoded_len() + FRAMING_BYTES).sum();
                let is_full = edits.len() + more.len() > limits::MUTATION_EDITS || bytes + more_bytes > most_bytes;
                if is_full && !edits.is_empty() && !more.is_empty() {
                    running.write(write(take(&mut edits), wants_wal)).await?;
                    running.finish().await?;
                    bytes = 0;
                }
                edits.extend(more);
                (bytes, wants_wal, is_written[at]) = (bytes + more_bytes, wants_wal || change.wants_wal, true);
            }
        }
        running.write(write(edits, wants_wal)).await
    }
}

fn is_same_hash(left: &u64, right: &u64) -> bool {
    left >> u32::BITS == right >> u32::BITS
}

/// The memory of a write with its copies.
fn weight(edits: usize) -> usize {
    WRITE_BYTES + 3 * size_of::<Edit>() * edits
}

pub async fn increment(service: &Service, increments: Box<Packed>) -> Result<()> {
    let mut running = InFlight::new(|fields| writes::increment(service, fields));
    let start_all = async {
        for (_, item) in increments.items() {
            running.start(item.into_item("increments")?, RUNNING_BYTES / ROWS_IN_FLIGHT).await?;
        }
        Ok(())
    };
    let started = start_all.await;
    running.finish().await.and(started)
}

/// The writes under way. Its owner starts none after a failure, and waits for the rest, lest one land after the answer.
struct InFlight<'a, I> {
    send: Box<dyn Fn(I, usize) -> Sending<'a> + Send + Sync + 'a>,
    sending: FuturesUnordered<Sending<'a>>,
    bytes: usize,
}

/// A write under way. It yields its weight with its result.
type Sending<'a> = futures::future::BoxFuture<'a, (usize, Result<()>)>;

impl<'a, I> InFlight<'a, I> {
    fn new<T, F: Future<Output = Result<T>> + Send + 'a>(send: impl Fn(I) -> F + Send + Sync + 'a) -> Self {
        let send = Box::new(move |item, bytes| send(item).map(move |result| (bytes, result.map(drop))).boxed());
        Self { send, sending: FuturesUnordered::new(), bytes: 0 }
    }

    /// Waits until the write fits beside the others. One that exceeds the limit goes alone.
    async fn start(&mut self, item: I, bytes: usize) -> Result<()> {
        while (self.sending.len() >= WRITES_IN_FLIGHT || self.bytes + bytes > RUNNING_BYTES)
            && let Some((freed, result)) = self.sending.next().await
        {
            self.bytes -= freed;
            result?;
        }
        self.bytes += bytes;
        self.sending.push((self.send)(item, bytes));
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        while let Some((_, result)) = self.sending.next().await {
            outcome = outcome.and(result);
        }
        self.bytes = 0;
        outcome
    }
}

impl InFlight<'_, RowWrite> {
    async fn write(&mut self, write: RowWrite) -> Result<()> {
        let bytes = weight(write.0.edits.len()) + write.0.encoded_len();
        self.start(write, bytes).await
    }
}
