//! Lets another thread write a small batch that needs no sync, which takes less time than waking the log's own.

use super::{LogBatch, LogStore};
use parking_lot::{Condvar, Mutex};
use rangebase_system::fault::{Fault, Result};
use std::sync::Arc;
use std::time::{Duration, Instant};

const MOST_BYTES: usize = 64 << 10;
/// A write that takes this long has waited for the disk. The log is then not lent for a while.
const SLOW_WRITE: Duration = Duration::from_millis(50);
const SLOW_BACKOFF: Duration = Duration::from_secs(10);

/// Keeps batches in order: the log is lent only while its own thread has none, and that waits for the loan to end.
#[derive(Default)]
pub(super) struct Lending {
    state: Mutex<State>,
    returned: Condvar,
}

#[derive(Default)]
struct State {
    /// Batches that the log's own thread has yet to report.
    submitted: usize,
    is_lent: bool,
    slow_until: Option<Instant>,
    /// No batch may follow one that has failed, or the log would have a gap.
    failure: Option<Fault>,
    /// Written on loan since the log's own thread last asked.
    bytes: usize,
}

impl Lending {
    /// Either lends the log for this batch, or counts the batch as submitted to its own thread.
    pub(super) fn lend_or_submit(&self, batch: &LogBatch, may_lend: bool) -> bool {
        let mut state = self.state.lock();
        let is_light = !batch.needs_sync && !batch.deletes && batch.payload_bytes <= MOST_BYTES;
        let is_free = state.submitted == 0 && !state.is_lent && state.failure.is_none();
        let lends = may_lend && is_light && is_free && state.slow_until.is_none_or(|until| Instant::now() >= until);
        state.is_lent |= lends;
        state.submitted += usize::from(!lends);
        lends
    }

    pub(super) fn is_lent(&self) -> bool {
        self.state.lock().is_lent
    }

    /// Blocks while the log is lent. Returns the bytes written on loan since the last call.
    pub(super) fn wait_for_return(&self) -> Result<usize> {
        let mut state = self.state.lock();
        self.returned.wait_while(&mut state, |state| state.is_lent);
        state.failure.clone().map_or(Ok(std::mem::take(&mut state.bytes)), Err)
    }

    pub(super) fn note_reported(&self, batches: usize) {
        self.state.lock().submitted -= batches;
    }
}

/// The log, with one batch. Nothing else is written until [`Self::write`] has ended.
#[must_use]
pub struct LogLoan {
    pub(super) store: Arc<LogStore>,
    pub(super) lending: Arc<Lending>,
    pub(super) number: u64,
    pub(super) batch: LogBatch,
}

impl LogLoan {
    /// Hands the batch to the operating system, which blocks only if the disk is far behind.
    pub(crate) fn write(self, report: impl FnOnce(Result<u64>)) {
        let (Self { store, lending, number, batch }, started) = (self, Instant::now());
        let written = store.append(batch).and_then(|bytes| store.flush().map(|()| bytes));
        // Whoever waits for the loan's end may go on to close the log.
        drop(store);
        let (bytes, failure) = (*written.as_ref().unwrap_or(&0), written.as_ref().err().cloned());
        report(written.map(|_| number));
        let (mut state, now) = (lending.state.lock(), Instant::now());
        (state.is_lent, state.bytes, state.failure) = (false, state.bytes + bytes, failure);
        if now > started + SLOW_WRITE {
            state.slow_until = Some(now + SLOW_BACKOFF);
        }
        lending.returned.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::super::LogWriter;
    use super::*;
    use crate::wire::LogEntry;
    use std::sync::mpsc;

    fn batch(term: u64) -> LogBatch {
        let mut batch = LogBatch::default();
        batch.put_entry(1, &LogEntry { index: 1, term, ..LogEntry::default() });
        batch
    }

    #[test]
    fn a_batch_that_follows_a_loan_is_written_and_reported_after_it() {
        let dir = tempfile::tempdir().unwrap();
        let store = Arc::new(LogStore::open(dir.path(), 1 << 20, true).unwrap());
        let (report, reports) = mpsc::channel();
        let own_report = report.clone();
        let writer = LogWriter::start(store.clone(), move |number| own_report.send(number.unwrap()).unwrap());
        let loan = writer.submit(1, batch(1), true).unwrap();
        assert!(writer.submit(2, batch(2), true).is_none());
        assert!(reports.recv_timeout(Duration::from_millis(50)).is_err());
        loan.write(|number| report.send(number.unwrap()).unwrap());
        assert_eq!([reports.recv().unwrap(), reports.recv().unwrap()], [1, 2]);
        let mut terms = Vec::new();
        let note = |entry: LogEntry| {
            terms.push(entry.term);
            true
        };
        store.entries(1, 1..2, note).unwrap();
        assert_eq!(terms, [2]);
    }

    #[test]
    fn the_log_is_not_lent_for_a_sync_nor_ahead_of_a_submitted_batch() {
        let (lending, mut synced) = (Lending::default(), batch(1));
        synced.needs_sync = true;
        assert!(!lending.lend_or_submit(&synced, true) && !lending.lend_or_submit(&batch(1), true));
        lending.note_reported(2);
        assert!(lending.lend_or_submit(&batch(1), true));
    }
}
