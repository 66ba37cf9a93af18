//! The thread that writes the log: batches in order, with one sync for all that are waiting.

use super::loan::{Lending, LogLoan};
use super::{LogBatch, LogStore};
use rangebase_system::failpoint;
use rangebase_system::fault::Result;
use rangebase_system::simulation::{self, Wait};
use rangebase_system::threads::{self, Receiver, Sender, Thread};
use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

/// The log is compacted once it has been written this much, and then left alone for this long.
const COMPACT_BYTES: usize = 64 << 10;
const COMPACTION_DELAY: Duration = Duration::from_secs(2);

type Numbered = (u64, LogBatch);

/// The host's handle on the `raft-log` thread. Submitting never blocks, and dropping it waits for a last sync.
pub(crate) struct LogWriter {
    running: Option<(Sender<Numbered>, Thread)>,
    store: Arc<LogStore>,
    lending: Arc<Lending>,
}

impl LogWriter {
    /// `report` gets the number of the last batch that is as durable as it asked to be.
    pub(crate) fn start(store: Arc<LogStore>, report: impl Fn(Result<u64>) + Send + Sync + 'static) -> Self {
        let (sender, batches) = threads::channel();
        let lending = Arc::<Lending>::default();
        let (own_store, own_lending) = (store.clone(), lending.clone());
        let write = async move {
            if let Err(error) = run(&own_store, &own_lending, batches, &report).await {
                report(Err(error));
            }
        };
        let thread = threads::spawn("raft-log", write).expect("a thread can be started");
        Self { running: Some((sender, thread)), store, lending }
    }

    /// If it `may_lend`, it may leave the batch to the caller.
    pub(crate) fn submit(&self, number: u64, batch: LogBatch, may_lend: bool) -> Option<LogLoan> {
        if self.lending.lend_or_submit(&batch, may_lend) {
            return Some(LogLoan { store: self.store.clone(), lending: self.lending.clone(), number, batch });
        }
        self.running.as_ref()?.0.send((number, batch));
        None
    }

    pub(crate) fn is_lent(&self) -> bool {
        self.lending.is_lent()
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

async fn run(
    store: &Arc<LogStore>,
    lending: &Lending,
    mut batches: Receiver<Numbered>,
    report: &impl Fn(Result<u64>),
) -> Result<()> {
    let sync_seconds = metrics::histogram!("rangebase_log_sync_seconds");
    let mut compaction: Option<Thread> = None;
    let (mut bytes, mut deleted) = (0, false);
    loop {
        let received = batches.recv_timeout(COMPACTION_DELAY).await;
        let lent_bytes = lending.wait_for_return()?;
        bytes += lent_bytes;
        let first = match received {
            Ok(first) => first,
            Err(RecvTimeoutError::Timeout) => {
                if lent_bytes == 0
                    && deleted
                    && bytes >= COMPACT_BYTES
                    && compaction.as_ref().is_none_or(Thread::is_finished)
                {
                    // Entries that outlive this compaction are truncated later, and are then worth another.
                    (bytes, deleted) = (bytes / 2, false);
                    let store = store.clone();
                    compaction = threads::spawn("raft-compact", async move { store.compact() }).ok();
                }
                continue;
            }
            Err(RecvTimeoutError::Disconnected) => {
                compaction.map(Thread::join);
                return store.sync();
            }
        };
        let (mut last, mut needs_sync) = (0, false);
        // Those that come meanwhile wait for the next sync, or this one might never begin.
        let waiting: Vec<_> = std::iter::from_fn(|| batches.try_recv()).collect();
        let count = 1 + waiting.len();
        for (number, batch) in std::iter::once(first).chain(waiting) {
            last = number;
            needs_sync |= batch.needs_sync;
            deleted |= batch.deletes;
            bytes += store.append(batch)?;
        }
        store.flush()?;
        if needs_sync && !failpoint::hit("bug_ack_before_sync") {
            failpoint::hit("log_sync");
            let started = Instant::now();
            simulation::wait(Wait::Disk).await;
            store.sync()?;
            sync_seconds.record(started.elapsed());
        }
        report(Ok(last));
        lending.note_reported(count);
    }
}
