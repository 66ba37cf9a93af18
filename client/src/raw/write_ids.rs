//! The ids that make a retried write take effect once.
//!
//! A sequence number is open from its write's first attempt until its caller stops waiting. Servers keep the
//! results of open writes, and may forget those below the lowest open one: the client's *floor*, which is sent as
//! `lowest_unanswered`.

use parking_lot::Mutex;
use rangebase_proto::WriteId;
use std::collections::BTreeSet;

pub(super) struct WriteIds {
    client: u64,
    sequences: Mutex<Sequences>,
}

#[derive(Default)]
struct Sequences {
    last: u64,
    open: BTreeSet<u64>,
}

/// Keeps a sequence number open until dropped.
pub(super) struct OpenWrite<'a> {
    ids: &'a WriteIds,
    pub id: WriteId,
}

impl WriteIds {
    pub fn new() -> Self {
        Self { client: rand::random_range(1..=u64::MAX), sequences: Mutex::default() }
    }

    pub fn open(&self) -> OpenWrite<'_> {
        let mut sequences = self.sequences.lock();
        sequences.last += 1;
        let sequence = sequences.last;
        let lowest_unanswered = sequences.open.first().copied().unwrap_or(sequence);
        sequences.open.insert(sequence);
        OpenWrite { ids: self, id: WriteId { client: self.client, sequence, lowest_unanswered, age_ms: 0 } }
    }
}

impl Drop for OpenWrite<'_> {
    fn drop(&mut self) {
        self.ids.sequences.lock().open.remove(&self.id.sequence);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_unanswered_number_waits_for_the_slowest_write() {
        let ids = WriteIds::new();
        let slow = ids.open();
        drop(ids.open());
        assert_eq!(ids.open().id.lowest_unanswered, 1);
        drop(slow);
        let id = ids.open().id;
        assert_eq!((id.sequence, id.lowest_unanswered), (4, 4));
    }
}
