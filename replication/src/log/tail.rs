//! The end of a replica's log, in memory: every entry that is not applied, and some that a follower still lacks.
//!
//! An entry that is on disk can be *spilled*: its payload is freed, and whoever needs it reads it back. The spilled
//! entries come first.

use crate::LogPosition;
use crate::wire::LogEntry;
use bytes::Bytes;
use std::collections::VecDeque;

/// What an entry weighs beside its payload.
const ENTRY_OVERHEAD_BYTES: u64 = 128;

/// An entry that is committed, and waits to be applied.
#[derive(Clone, Debug)]
pub struct CommittedEntry {
    pub index: u64,
    pub term: u64,
    pub payload_bytes: usize,
    /// `None` if it must be read with [`LogReader::payload`](crate::LogReader::payload).
    pub payload: Option<Bytes>,
}

impl CommittedEntry {
    pub fn position(&self) -> LogPosition {
        LogPosition { index: self.index, term: self.term }
    }
}

#[derive(Clone)]
struct Slot {
    entry: LogEntry,
    payload_bytes: usize,
    /// The weight of all entries before it, from some origin.
    weight_before: u64,
}

impl Slot {
    fn weight_after(&self) -> u64 {
        self.weight_before + self.payload_bytes as u64 + ENTRY_OVERHEAD_BYTES
    }
}

#[derive(Clone, Default)]
pub(super) struct Tail {
    slots: VecDeque<Slot>,
    spilled: usize,
}

impl Tail {
    /// How many slots hold an index below this one.
    fn place(&self, index: u64) -> usize {
        let first = self.slots.front().map_or(0, |first| first.entry.index);
        index.saturating_sub(first).min(self.slots.len() as u64) as usize
    }

    fn weight_of(&self, places: std::ops::Range<usize>) -> usize {
        match places.is_empty() {
            true => 0,
            false => (self.slots[places.end - 1].weight_after() - self.slots[places.start].weight_before) as usize,
        }
    }

    /// The weight of its entries from `low` up to but not including `high`, spilled or not.
    pub(super) fn weight(&self, low: u64, high: u64) -> usize {
        self.weight_of(self.place(low)..self.place(high))
    }

    pub(super) fn memory(&self) -> usize {
        self.weight_of(self.spilled..self.slots.len())
    }

    pub(super) fn holds(&self, index: u64) -> bool {
        self.slots.get(self.place(index)).is_some_and(|slot| slot.entry.index == index)
    }

    /// The first entry whose payload is in memory.
    pub(super) fn first_resident(&self) -> Option<u64> {
        self.slots.get(self.spilled).map(|slot| slot.entry.index)
    }

    pub(super) fn push(&mut self, entry: LogEntry) {
        let last = self.slots.back();
        assert!(last.is_none_or(|last| last.entry.index + 1 == entry.index), "a log has no gaps");
        let weight_before = last.map_or(0, Slot::weight_after);
        self.slots.push_back(Slot { payload_bytes: entry.payload.len(), weight_before, entry });
    }

    pub(super) fn truncate_from(&mut self, index: u64) {
        self.slots.truncate(self.place(index));
        self.spilled = self.spilled.min(self.slots.len());
    }

    /// The entries up to `index` must be on disk.
    pub(super) fn spill(&mut self, index: u64) {
        let until = self.place(index + 1).max(self.spilled);
        self.slots.range_mut(self.spilled..until).for_each(|slot| slot.entry.payload = Bytes::new());
        self.spilled = until;
    }

    /// Forgets the applied entries, except those after `wanted_after` that still have their payload.
    pub(super) fn evict(&mut self, applied: u64, wanted_after: u64) {
        let count = self.place(applied + 1).min(self.place(wanted_after + 1).max(self.spilled));
        self.slots.drain(..count);
        self.spilled = self.spilled.saturating_sub(count);
        if self.slots.capacity() > 4 * self.slots.len().max(16) {
            self.slots.shrink_to(2 * self.slots.len());
        }
    }

    /// A spilled entry has an empty payload here.
    pub(super) fn entries(&self, low: u64, high: u64) -> impl Iterator<Item = &LogEntry> {
        self.slots.range(self.place(low)..self.place(high.max(low))).map(|slot| &slot.entry)
    }

    pub(super) fn committed(&self, low: u64, high: u64) -> impl Iterator<Item = CommittedEntry> {
        assert!(low >= high || self.holds(low), "an entry stays in the tail until it is applied");
        (self.place(low)..self.place(high)).map(|place| {
            let Slot { entry, payload_bytes, .. } = &self.slots[place];
            let payload = (place >= self.spilled || *payload_bytes == 0).then(|| entry.payload.clone());
            CommittedEntry { index: entry.index, term: entry.term, payload_bytes: *payload_bytes, payload }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WEIGHT: usize = 1000 + ENTRY_OVERHEAD_BYTES as usize;

    fn tail(indexes: std::ops::Range<u64>) -> Tail {
        let mut tail = Tail::default();
        indexes.for_each(|index| tail.push(LogEntry { index, payload: vec![7; 1000].into(), ..LogEntry::default() }));
        tail
    }

    #[test]
    fn a_spilled_entry_keeps_its_place_and_weight_until_it_is_applied() {
        let mut tail = tail(5..10);
        tail.spill(7);
        assert_eq!((tail.memory(), tail.weight(6, 9), tail.first_resident()), (2 * WEIGHT, 3 * WEIGHT, Some(8)));
        tail.evict(6, 0);
        let waiting: Vec<_> = tail.committed(7, 9).map(|entry| (entry.index, entry.payload.is_some())).collect();
        assert_eq!(waiting, [(7, false), (8, true)]);
        tail.evict(9, 8);
        assert_eq!((tail.holds(8), tail.holds(9)), (false, true), "a follower lacks only the last");
    }

    #[test]
    fn entries_that_replace_spilled_ones_are_in_memory() {
        let mut tail = tail(5..10);
        tail.spill(9);
        tail.truncate_from(8);
        tail.push(LogEntry { index: 8, payload: "new".into(), ..LogEntry::default() });
        assert_eq!(tail.committed(8, 9).next().unwrap().payload.unwrap(), "new");
    }
}
