//! The thread that writes the log: batches in order, with one sync for all that are waiting.

use super::{LogBatch, LogStore};
use crate::failpoint;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use rangebase_proto::Result;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// The log is compacted once it has been written this much, and then left alone for this long.
const COMPACT_BYTES: usize = 64 << 10;
const QUIET: Duration = Duration::from_secs(2);

type Numbered = (u64, LogBatch);

pub(crate) struct LogWriter {
    store: Arc<LogStore>,
    bytes_since_compaction: Arc<AtomicUsize>,
    running: Option<(Sender<Numbered>, JoinHandle<()>)>,
}

impl LogWriter {
    /// `report` gets the number of the last batch that is as durable as it asked to be.
    pub(crate) fn start(store: Arc<LogStore>, report: impl Fn(Result<u64>) + Send + 'static) -> Self {
        let (sender, batches) = crossbeam_channel::unbounded();
        let bytes_since_compaction = Arc::new(AtomicUsize::new(0));
        let (thread_store, bytes) = (store.clone(), bytes_since_compaction.clone());
        let thread = thread::Builder::new()
            .name("raft-log".into())
            .spawn(move || {
                if let Err(error) = run(&thread_store, &batches, &bytes, &report) {
                    report(Err(error));
                }
            })
            .expect("a thread can be started");
        Self { store, bytes_since_compaction, running: Some((sender, thread)) }
    }

    pub(crate) fn submit(&self, number: u64, batch: LogBatch) {
        self.bytes_since_compaction.fetch_add(batch.bytes(), Relaxed);
        if let Some((sender, _)) = &self.running {
            let _ = sender.send((number, batch));
        }
    }

    /// Spares two hand-offs between threads. Only for a batch that needs no sync, with none before it unwritten.
    pub(crate) fn write_now(&self, batch: LogBatch) -> Result<()> {
        self.bytes_since_compaction.fetch_add(batch.bytes(), Relaxed);
        self.store.write(batch)
    }
}

impl Drop for LogWriter {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.running.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

fn run(
    store: &Arc<LogStore>,
    batches: &Receiver<Numbered>,
    bytes_since_compaction: &AtomicUsize,
    report: &impl Fn(Result<u64>),
) -> Result<()> {
    let sync_seconds = metrics::histogram!("rangebase_log_sync_seconds");
    let mut compaction: Option<JoinHandle<()>> = None;
    let (mut bytes_at_last_look, mut deleted) = (0, false);
    loop {
        let first = match batches.recv_timeout(QUIET) {
            Ok(first) => first,
            Err(RecvTimeoutError::Timeout) => {
                let bytes = bytes_since_compaction.load(Relaxed);
                let quiet = std::mem::replace(&mut bytes_at_last_look, bytes) == bytes;
                if quiet && deleted && bytes >= COMPACT_BYTES && compaction.as_ref().is_none_or(JoinHandle::is_finished)
                {
                    // Entries that outlive this compaction are cut later, and are then worth another.
                    bytes_since_compaction.store(bytes / 2, Relaxed);
                    deleted = false;
                    let store = store.clone();
                    compaction = Some(thread::spawn(move || store.compact()));
                }
                continue;
            }
            Err(RecvTimeoutError::Disconnected) => {
                compaction.map(JoinHandle::join);
                return store.sync();
            }
        };
        let (mut last, mut needs_sync) = (0, false);
        for (number, batch) in std::iter::once(first).chain(batches.try_iter().take(batches.len())) {
            last = number;
            needs_sync |= batch.needs_sync;
            deleted |= batch.deletes;
            store.write(batch)?;
        }
        if needs_sync && !failpoint("bug_ack_before_sync") {
            failpoint("log_sync");
            let started = Instant::now();
            store.sync()?;
            sync_seconds.record(started.elapsed());
        }
        report(Ok(last));
    }
}
