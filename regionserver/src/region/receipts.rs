//! The writes that a region has applied, so that a retry takes effect once and gets the first result.
//!
//! This is replicated state. Every decision here depends on the log alone, and on nothing that a restart would lose.

use crate::wire::{ReceiptChunk, ReceiptClock};
use bytes::Bytes;
use prost::Message;
use rangebase_proto::{WriteId, WriteResult, limits};
use std::collections::{BTreeMap, BTreeSet, HashMap};

const CHUNK: u64 = 64;
const WINDOW_MS: i64 = limits::RETRY_WINDOW_MS as i64;
/// The receipt clock takes no longer step, so that a jump of the wall clock expires nothing.
const LONGEST_STEP_MS: i64 = 2_000;
/// What a retry's age may leave out: one such step, and its time on the way.
const SLACK_MS: i64 = 4_000;
const EXPIRY_PERIOD_MS: i64 = 60_000;
/// Past this weight the oldest receipts go early. It is about 250,000 writes with a nonce each.
const MOST_BYTES: usize = 32 << 20;
const CHUNK_BYTES: usize = 96;
const HEAVY_CHUNK_BYTES: usize = 512;

/// A client and a chunk number.
pub type ChunkId = (u64, u64);

#[derive(Debug, PartialEq)]
pub enum Precedent {
    None,
    Applied(WriteResult),
    /// It was applied, and its result is gone.
    ResultDropped,
    /// It may have been applied, and its receipt is gone.
    Forgotten,
}

#[derive(Clone, Default)]
pub struct Receipts {
    pub clock: ReceiptClock,
    chunks: BTreeMap<ChunkId, ReceiptChunk>,
    /// A client's floor is also in its most recent chunk, which is the last to expire.
    floors: HashMap<u64, u64>,
    bytes: usize,
    /// Changed or removed since they were last stored.
    unsaved: BTreeSet<ChunkId>,
}

fn bit(sequence: u64) -> u64 {
    1 << (sequence % CHUNK)
}

fn weight(chunk: &ReceiptChunk) -> usize {
    CHUNK_BYTES + chunk.results.values().map(Bytes::len).sum::<usize>()
}

fn end_of_oldest_quarter<'a>(chunks: impl Iterator<Item = &'a ReceiptChunk>) -> i64 {
    let mut times: Vec<i64> = chunks.map(|chunk| chunk.time).collect();
    let quarter = times.len() / 4;
    *times.select_nth_unstable(quarter).1
}

impl Receipts {
    pub fn new(clock: ReceiptClock, chunks: impl IntoIterator<Item = ReceiptChunk>) -> Self {
        let chunks = chunks.into_iter().map(|chunk| ((chunk.client, chunk.number), chunk)).collect();
        let mut receipts = Self { clock, chunks, ..Self::default() };
        receipts.recount();
        receipts
    }

    fn recount(&mut self) {
        self.bytes = self.chunks.values().map(weight).sum();
        self.floors = HashMap::new();
        for chunk in self.chunks.values() {
            let floor = self.floors.entry(chunk.client).or_default();
            *floor = chunk.floor.max(*floor);
        }
    }

    pub fn chunks(&self) -> impl Iterator<Item = &ReceiptChunk> {
        self.chunks.values()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn look_up(&self, id: &WriteId) -> Precedent {
        if self.floors.get(&id.client).is_some_and(|&floor| id.sequence < floor) {
            return Precedent::Forgotten;
        }
        let chunk = self.chunks.get(&(id.client, id.sequence / CHUNK));
        if let Some(chunk) = chunk.filter(|chunk| chunk.applied & bit(id.sequence) != 0) {
            return match chunk.results.get(&id.sequence).cloned() {
                None if chunk.dropped() & bit(id.sequence) != 0 => Precedent::ResultDropped,
                None => Precedent::Applied(WriteResult::default()),
                Some(result) => WriteResult::decode(result).map_or(Precedent::ResultDropped, Precedent::Applied),
            };
        }
        let first_attempt = (self.clock.now - SLACK_MS).saturating_sub_unsigned(id.age_ms);
        match self.clock.forgotten_until {
            Some(until) if id.age_ms > 0 && first_attempt <= until => Precedent::Forgotten,
            _ => Precedent::None,
        }
    }

    pub fn record(&mut self, id: &WriteId, result: &WriteResult) {
        let (client, number) = (id.client, id.sequence / CHUNK);
        let known = self.floors.entry(client).or_default();
        let (earlier, floor) = (*known, id.lowest_unanswered.min(id.sequence).max(*known));
        *known = floor;

        let chunk = self.chunks.entry((client, number)).or_insert_with(|| {
            self.bytes += CHUNK_BYTES;
            ReceiptChunk { client, number, ..ReceiptChunk::default() }
        });
        self.bytes -= weight(chunk);
        (chunk.applied, chunk.time, chunk.floor) = (chunk.applied | bit(id.sequence), self.clock.now, floor);
        chunk.results.retain(|&sequence, _| sequence >= floor);
        if result.encoded_len() > 0 {
            chunk.results.insert(id.sequence, result.encode_to_vec().into());
        }
        self.bytes += weight(chunk);
        self.unsaved.insert((client, number));

        if earlier / CHUNK < floor / CHUNK {
            for (answered, chunk) in self.chunks.extract_if((client, 0)..(client, floor / CHUNK), |_, _| true) {
                self.bytes -= weight(&chunk);
                self.unsaved.insert(answered);
            }
        }
        while self.bytes > MOST_BYTES {
            self.shed();
        }
    }

    /// Large results go before whole receipts, as a write whose result is gone is still known to have been applied.
    fn shed(&mut self) {
        let is_heavy = |chunk: &ReceiptChunk| weight(chunk) > HEAVY_CHUNK_BYTES;
        let heavy = self.chunks.values().filter(|chunk| is_heavy(chunk));
        if heavy.clone().map(weight).sum::<usize>() < MOST_BYTES / 2 {
            return self.forget_until(end_of_oldest_quarter(self.chunks.values()));
        }
        let until = end_of_oldest_quarter(heavy);
        for (id, chunk) in self.chunks.iter_mut().filter(|(_, chunk)| chunk.time <= until && is_heavy(chunk)) {
            let sequences = std::mem::take(&mut chunk.results).into_keys();
            chunk.dropped = Some(sequences.fold(chunk.dropped(), |dropped, sequence| dropped | bit(sequence)));
            self.unsaved.insert(*id);
        }
        self.recount();
    }

    /// The region's time has gone on by so much.
    pub fn advance(&mut self, elapsed_ms: i64) {
        self.pass(elapsed_ms.min(LONGEST_STEP_MS));
    }

    /// A whole retry window has really gone by.
    pub fn pass_window(&mut self) {
        self.pass(WINDOW_MS + EXPIRY_PERIOD_MS);
    }

    fn pass(&mut self, elapsed_ms: i64) {
        let period = self.clock.now / EXPIRY_PERIOD_MS;
        self.clock.now += elapsed_ms;
        if self.clock.now / EXPIRY_PERIOD_MS > period {
            self.forget_until(self.clock.now - WINDOW_MS - SLACK_MS - 1);
        }
    }

    fn forget_until(&mut self, time: i64) {
        for (id, chunk) in self.chunks.extract_if(.., |_, chunk| chunk.time <= time) {
            self.clock.forgotten_until = self.clock.forgotten_until.max(Some(chunk.time));
            self.unsaved.insert(id);
        }
        self.recount();
    }

    /// Takes in the receipts of a merged neighbour, whose clock started at another time.
    pub fn unite(&mut self, other: Self) {
        let shift = self.clock.now - other.clock.now;
        self.clock.forgotten_until =
            self.clock.forgotten_until.max(other.clock.forgotten_until.map(|until| until + shift));
        for (id, mut theirs) in other.chunks {
            theirs.time += shift;
            let ours = self.chunks.entry(id).or_insert_with(|| theirs.clone());
            (ours.applied, ours.time) = (ours.applied | theirs.applied, ours.time.max(theirs.time));
            ours.floor = ours.floor.max(theirs.floor);
            ours.dropped = Some(ours.dropped() | theirs.dropped());
            ours.results.append(&mut theirs.results);
        }
        self.recount();
        for chunk in self.chunks.values_mut() {
            chunk.floor = self.floors[&chunk.client];
        }
        self.mark_unsaved();
    }

    pub fn mark_unsaved(&mut self) {
        self.unsaved.extend(self.chunks.keys());
    }

    /// Each chunk to store, or with `None` to delete.
    pub fn take_unsaved(&mut self) -> impl Iterator<Item = (ChunkId, Option<&ReceiptChunk>)> {
        std::mem::take(&mut self.unsaved).into_iter().map(|id| (id, self.chunks.get(&id)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rangebase_proto::Cell;

    fn id(sequence: u64, lowest_unanswered: u64, age_ms: u64) -> WriteId {
        WriteId { client: 7, sequence, lowest_unanswered, age_ms }
    }

    fn result(bytes: usize) -> WriteResult {
        WriteResult { cells: vec![Cell { value: vec![1; bytes].into(), ..Cell::default() }], ..WriteResult::default() }
    }

    fn reloaded(receipts: &Receipts) -> Receipts {
        Receipts::new(receipts.clock, receipts.chunks().cloned())
    }

    #[test]
    fn a_retry_gets_the_first_result_and_a_straggler_is_not_applied() {
        let mut receipts = Receipts::default();
        receipts.record(&id(5, 5, 0), &result(8));
        assert_eq!(reloaded(&receipts).look_up(&id(5, 5, 900)), Precedent::Applied(result(8)));
        assert_eq!(receipts.look_up(&id(6, 5, 900)), Precedent::None);
        receipts.record(&id(200, 199, 0), &WriteResult::default());
        assert_eq!(receipts.chunks().count(), 1);
        assert_eq!(reloaded(&receipts).look_up(&id(5, 5, 0)), Precedent::Forgotten);
    }

    #[test]
    fn receipts_outlive_a_clock_jump_but_not_the_window() {
        let mut receipts = Receipts::default();
        receipts.record(&id(5, 0, 0), &result(8));
        receipts.advance(100 * WINDOW_MS);
        assert_eq!(receipts.look_up(&id(5, 0, 10)), Precedent::Applied(result(8)));
        receipts.pass_window();
        assert_eq!(receipts.bytes(), 0);
        assert_eq!(receipts.look_up(&id(5, 0, receipts.clock.now as u64)), Precedent::Forgotten);
        assert_eq!(receipts.look_up(&id(6, 0, 10)), Precedent::None);
    }

    #[test]
    fn no_retry_is_taken_for_new_when_receipts_go_early() {
        let (mut receipts, count) = (Receipts::default(), 2 * (MOST_BYTES / HEAVY_CHUNK_BYTES) as u64);
        let small = result(HEAVY_CHUNK_BYTES - 2 * CHUNK_BYTES);
        for turn in 0..count {
            receipts.advance(1);
            receipts.record(&id(turn * CHUNK, 0, 0), &small);
        }
        assert!(receipts.bytes() <= MOST_BYTES);
        assert_eq!(receipts.look_up(&id(0, 0, count)), Precedent::Forgotten);
        assert!((0..count).all(|turn| receipts.look_up(&id(turn * CHUNK, 0, count - turn)) != Precedent::None));
    }

    #[test]
    fn large_results_go_before_any_receipt() {
        let mut receipts = Receipts::default();
        receipts.record(&id(1000 * CHUNK, 0, 0), &result(8));
        for turn in 0..100 {
            receipts.advance(1000);
            receipts.record(&id(turn * CHUNK, 0, 0), &result(1 << 20));
        }
        assert!(receipts.bytes() <= MOST_BYTES);
        // An age of 0, as a retry with an HBase nonce has.
        let receipts = reloaded(&receipts);
        assert_eq!(receipts.look_up(&id(1000 * CHUNK, 0, 0)), Precedent::Applied(result(8)));
        assert_eq!(receipts.look_up(&id(0, 0, 0)), Precedent::ResultDropped);
        assert!((0..100).all(|turn| receipts.look_up(&id(turn * CHUNK, 0, 0)) != Precedent::None));
        assert!(receipts.chunks().filter(|chunk| chunk.dropped() != 0).all(|chunk| chunk.results.is_empty()));
    }

    #[test]
    fn a_merge_keeps_the_receipts_of_both_sides() {
        let (mut left, mut right) = (Receipts::default(), Receipts::default());
        left.pass_window();
        left.record(&id(1, 1, 0), &result(1));
        right.record(&id(2, 1, 0), &result(2));
        right.record(&id(3, 1, 0), &WriteResult::default());
        right.chunks.get_mut(&(7, 0)).unwrap().dropped = Some(bit(3));
        left.unite(right);
        (0..60).for_each(|_| left.advance(LONGEST_STEP_MS));
        assert_eq!(left.look_up(&id(1, 1, 5)), Precedent::Applied(result(1)));
        assert_eq!(left.look_up(&id(2, 1, 5)), Precedent::Applied(result(2)));
        assert_eq!(left.look_up(&id(3, 1, 5)), Precedent::ResultDropped);
    }
}
