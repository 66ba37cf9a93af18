//! Writing in the background, with back-pressure.

use crate::{Error, ErrorKind, Mutation, Table};
use bytes::Bytes;
use futures::future::select;
use parking_lot::Mutex;
use prost::Message;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

const DEFAULT_BUFFER_BYTES: u32 = 4 << 20;
/// What a mutation costs beyond its data. It also bounds how many small ones are under way.
const OVERHEAD_BYTES: usize = 1024;

/// The bytes of the buffer that a mutation takes.
pub type Cost = fn(&rangebase_proto::Mutation) -> usize;

impl Table {
    /// A [`Writer`] with a buffer of 4 MiB.
    pub fn writer(&self) -> Writer {
        self.writer_with_buffer(DEFAULT_BUFFER_BYTES)
    }

    /// A [`Writer`] that holds up to about this many bytes, or one mutation if that is larger.
    pub fn writer_with_buffer(&self, bytes: u32) -> Writer {
        Writer::new(self.clone(), bytes, |mutation| mutation.encoded_len() + OVERHEAD_BYTES, None)
    }
}

/// Sends mutations in the background, many at a time. Those for one row are applied in the order written.
///
/// Each mutation either takes effect or is handed back, once, by a later call. So end with [`flush`](Self::flush): a
/// writer that is dropped goes on sending, but nobody hears of its failures.
///
/// ```no_run
/// # use rangebase_client::{FailedWrites, Mutation};
/// # async fn example(table: rangebase_client::Table) -> Result<(), FailedWrites> {
/// let writer = table.writer();
/// for number in 0..1_000_000 {
///     writer.write(Mutation::new(format!("row{number}")).put("f", "q", "value")).await?;
/// }
/// writer.flush().await
/// # }
/// ```
#[must_use]
pub struct Writer(Arc<Buffer>);

struct Buffer {
    table: Table,
    capacity: u32,
    cost: Cost,
    /// Ends all sending, and is cancelled by the first failure. Only `import` and `restore` have one.
    stop: Option<CancellationToken>,
    /// A permit per free byte. A mutation's permits return after its failure, if any, is recorded.
    free_bytes: Semaphore,
    /// A row is listed while a task sends for it; its queue holds what came meanwhile.
    queues: Mutex<HashMap<Bytes, Vec<Mutation>>>,
    failures: Mutex<Vec<(Mutation, Error)>>,
}

impl Writer {
    pub(crate) fn new(table: Table, bytes: u32, cost: Cost, stop: Option<CancellationToken>) -> Self {
        let capacity = bytes.clamp(1, u32::MAX >> 3);
        let (free_bytes, queues, failures) = (Semaphore::new(capacity as usize), Mutex::default(), Mutex::default());
        Self(Arc::new(Buffer { table, capacity, cost, stop, free_bytes, queues, failures }))
    }

    /// Takes a mutation, first waiting for room in the buffer.
    ///
    /// An error hands back earlier mutations that have failed. This one is taken even so, and the writer stays usable.
    /// A mutation whose condition does not hold fails with [`ErrorKind::FailedPrecondition`].
    pub async fn write(&self, mutation: Mutation) -> Result<(), FailedWrites> {
        let buffer = &self.0;
        buffer.free_bytes.acquire_many(buffer.cost(&mutation)).await.expect("never closed").forget();
        let earlier = self.take_failures();
        match buffer.queues.lock().entry(mutation.wire.row.clone()) {
            Entry::Occupied(mut queue) => queue.get_mut().push(mutation),
            Entry::Vacant(slot) => {
                slot.insert(Vec::new());
                let sending = buffer.clone().send_row(mutation).instrument(buffer.table.raw.caller_span());
                match buffer.stop.clone() {
                    // The token is polled first, so that no write leaves after it is cancelled.
                    Some(stop) => drop(tokio::spawn(async move {
                        select(pin!(stop.cancelled()), pin!(sending)).await;
                    })),
                    None => drop(tokio::spawn(sending)),
                }
            }
        }
        earlier
    }

    /// Waits until every mutation taken so far is answered, and hands back those that failed.
    pub async fn flush(&self) -> Result<(), FailedWrites> {
        let _whole_buffer = self.0.free_bytes.acquire_many(self.0.capacity).await;
        self.take_failures()
    }

    pub(crate) fn take_failures(&self) -> Result<(), FailedWrites> {
        let failures = std::mem::take(&mut *self.0.failures.lock());
        if failures.is_empty() { Ok(()) } else { Err(FailedWrites(failures)) }
    }
}

impl Buffer {
    fn cost(&self, mutation: &Mutation) -> u32 {
        (self.cost)(&mutation.wire).min(self.capacity as usize) as u32
    }

    async fn send_row(self: Arc<Self>, first: Mutation) {
        let row = first.wire.row.clone();
        let mut mutations = vec![first];
        while !mutations.is_empty() {
            let results = self.table.mutate_in_order(&mutations, self.stop.is_some()).await;
            let cost: u32 = mutations.iter().map(|mutation| self.cost(mutation)).sum();
            for (mutation, result) in mutations.into_iter().zip(results) {
                let error = match result {
                    Ok(outcome) if outcome.applied() => continue,
                    Ok(_) => Error::new(ErrorKind::FailedPrecondition, "the mutation's condition does not hold"),
                    Err(error) => error,
                };
                self.failures.lock().push((mutation, error));
                if let Some(stop) = &self.stop {
                    return stop.cancel();
                }
            }
            self.free_bytes.add_permits(cost as usize);

            let mut queues = self.queues.lock();
            mutations = queues.get_mut(&row).map(std::mem::take).unwrap_or_default();
            if mutations.is_empty() {
                queues.remove(&row);
            }
        }
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Writer").field("table", &self.0.table.name()).finish_non_exhaustive()
    }
}

/// Mutations that a [`Writer`] hands back, each with its error. There is at least one.
#[derive(Clone)]
pub struct FailedWrites(Vec<(Mutation, Error)>);

impl FailedWrites {
    /// The mutations and their errors.
    pub fn as_slice(&self) -> &[(Mutation, Error)] {
        &self.0
    }
}

impl IntoIterator for FailedWrites {
    type Item = (Mutation, Error);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl fmt::Display for FailedWrites {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mutation, error) = &self.0[0];
        let row = rangebase_proto::text::excerpt(mutation.row());
        match self.0.len() {
            1 => write!(formatter, "the write to row '{row}' failed: {error}"),
            count => write!(formatter, "{count} writes failed, the first to row '{row}': {error}"),
        }
    }
}

/// Leaves out the mutations, which may hold megabytes.
impl fmt::Debug for FailedWrites {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("FailedWrites").field(&self.to_string()).finish()
    }
}

impl std::error::Error for FailedWrites {}
