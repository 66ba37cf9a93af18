//! The retry cache: the writes that a region has applied, so that a retry takes effect once and gets the first result.
//!
//! A write's id is a client and a sequence number. One *chunk* records 64 consecutive numbers of one client as bits,
//! with the results that are not empty. A client's *floor* is the lowest number that it still waits for; chunks below
//! it are dropped. `docs/design/retries.md` has the argument.
//!
//! This is replicated state. Every decision here depends on the log alone, and on nothing that a restart would lose.
//! Nor does any depend on which chunks are in memory, which is each server's own choice.

mod chunks;
mod memory;
#[cfg(test)]
mod tests;

use crate::wire::{RetryChunk, RetryClock};
use bytes::Bytes;
use chunks::{ALL, ChunkId, Chunks, id_of};
use prost::Message;
use rangebase_proto::{WriteId, WriteResult, limits};
use rangebase_storage::{Batch, Store};
use rangebase_system::fault::Result;
use std::collections::HashMap;

const CHUNK: u64 = 64;
const WINDOW_MS: i64 = limits::RETRY_WINDOW_MS as i64;
/// The cache's clock takes no longer step, so that a jump of the wall clock expires nothing.
const LONGEST_STEP_MS: i64 = 2_000;
/// What a retry's age may leave out: one such step, and its time on the way.
const SLACK_MS: i64 = 4_000;
const EXPIRY_PERIOD_MS: i64 = 60_000;
/// Past this weight the oldest chunks go early. It is about 250,000 writes with a nonce each.
const MOST_BYTES: usize = 32 << 20;
const CHUNK_BYTES: usize = 96;
const HEAVY_CHUNK_BYTES: usize = 512;
/// A walk over more than this takes milliseconds.
const QUICK_WALK_BYTES: usize = 256 << 10;

/// What the cache knows of a write's id.
#[derive(Debug, PartialEq)]
pub enum RetryStatus {
    New,
    Applied(WriteResult),
    /// It was applied, and its result is gone.
    ResultDropped,
    /// It may have been applied, and its chunk is gone.
    Forgotten,
}

/// One region's retry cache. Its state machine owns it, and any method may block on the store.
pub struct RetryCache {
    pub clock: RetryClock,
    chunks: Chunks,
    /// For the clients that have one. A client's floor is also in its most recent chunk, which is the last to expire.
    floors: HashMap<u64, Floor>,
    /// The weight of all chunks.
    bytes: usize,
}

#[derive(Clone, Copy, Default)]
struct Floor {
    sequence: u64,
    /// The client has no chunk with a lower number.
    first_chunk: u64,
}

fn bit(sequence: u64) -> u64 {
    1 << (sequence % CHUNK)
}

fn weight(chunk: &RetryChunk) -> usize {
    CHUNK_BYTES + chunk.results.values().map(Bytes::len).sum::<usize>()
}

fn end_of_oldest_quarter(mut times: Vec<i64>) -> i64 {
    let quarter = times.len() / 4;
    *times.select_nth_unstable(quarter).1
}

fn encode(chunk: &RetryChunk) -> (ChunkId, Bytes) {
    (id_of(chunk), chunk.encode_to_vec().into())
}

/// The weight and the floors of some chunks.
#[derive(Default)]
struct Count {
    bytes: usize,
    floors: HashMap<u64, Floor>,
}

impl Count {
    fn add(&mut self, chunk: &RetryChunk) {
        self.bytes += weight(chunk);
        if chunk.floor > 0 {
            let floor = self.floors.entry(chunk.client).or_default();
            floor.sequence = floor.sequence.max(chunk.floor);
        }
    }
}

impl RetryCache {
    fn with(clock: RetryClock, chunks: Chunks, Count { bytes, floors }: Count) -> Self {
        Self { clock, chunks, floors, bytes }
    }

    /// The cache that the store holds for this region.
    pub fn load(store: &Store, region_id: u64, clock: RetryClock) -> Result<Self> {
        let (chunks, mut count) = (Chunks::new(store.clone(), region_id, false), Count::default());
        chunks.visit(ALL, |chunk| count.add(chunk))?;
        Ok(Self::with(clock, Chunks::new(store.clone(), region_id, count.bytes == 0), count))
    }

    /// From [`Self::encode_all`], for a region that has none in the store. A save and its commit must come next.
    pub fn received(store: &Store, region_id: u64, clock: RetryClock, encoded: Vec<Bytes>) -> Result<Self> {
        let (mut chunks, mut count) = (Chunks::new(store.clone(), region_id, true), Count::default());
        let with_id = |bytes: Bytes| {
            let chunk = chunks::decode(&bytes)?;
            count.add(&chunk);
            Ok((id_of(&chunk), bytes))
        };
        chunks.replace_all(encoded.into_iter().map(with_id).collect::<Result<_>>()?);
        Ok(Self::with(clock, chunks, count))
    }

    fn encode_with_ids(&self) -> Result<Vec<(ChunkId, Bytes)>> {
        let mut encoded = Vec::new();
        self.chunks.visit(ALL, |chunk| encoded.push(encode(chunk))).map(|()| encoded)
    }

    pub fn encode_all(&self) -> Result<Vec<Bytes>> {
        Ok(self.encode_with_ids()?.into_iter().map(|(_, bytes)| bytes).collect())
    }

    /// For the right half of a split. A save and its commit must come next.
    pub fn copy_for(&self, region_id: u64) -> Result<Self> {
        let mut chunks = self.chunks.sibling(region_id);
        chunks.replace_all(self.encode_with_ids()?);
        Ok(Self { clock: self.clock, chunks, floors: self.floors.clone(), bytes: self.bytes })
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether the next entries may have to walk over many chunks, to drop the oldest.
    pub fn may_walk_long(&self) -> bool {
        let period_ends = self.clock.now % EXPIRY_PERIOD_MS >= EXPIRY_PERIOD_MS - LONGEST_STEP_MS;
        self.bytes > QUICK_WALK_BYTES && (period_ends || self.bytes > MOST_BYTES - QUICK_WALK_BYTES)
    }

    fn floor(&self, client: u64) -> Floor {
        self.floors.get(&client).copied().unwrap_or_default()
    }

    pub fn look_up(&mut self, id: &WriteId) -> Result<RetryStatus> {
        if id.sequence < self.floor(id.client).sequence {
            return Ok(RetryStatus::Forgotten);
        }
        let chunk = self.chunks.get((id.client, id.sequence / CHUNK))?;
        if let Some(chunk) = chunk.filter(|chunk| chunk.applied & bit(id.sequence) != 0) {
            return Ok(match chunk.results.get(&id.sequence).cloned() {
                None if chunk.dropped() & bit(id.sequence) != 0 => RetryStatus::ResultDropped,
                None => RetryStatus::Applied(WriteResult::default()),
                Some(result) => WriteResult::decode(result).map_or(RetryStatus::ResultDropped, RetryStatus::Applied),
            });
        }
        // An age of 0 is a first attempt, or a retry with an HBase nonce. Both count as new.
        let first_attempt = (self.clock.now - SLACK_MS).saturating_sub_unsigned(id.age_ms);
        Ok(match self.clock.forgotten_until {
            Some(until) if id.age_ms > 0 && first_attempt <= until => RetryStatus::Forgotten,
            _ => RetryStatus::New,
        })
    }

    pub fn record(&mut self, id: &WriteId, result: &WriteResult) -> Result<()> {
        let (client, number, earlier) = (id.client, id.sequence / CHUNK, self.floor(id.client));
        let floor = id.lowest_unanswered.min(id.sequence).max(earlier.sequence);

        let known = self.chunks.take((client, number))?;
        self.bytes -= known.as_ref().map_or(0, weight);
        let mut chunk = known.unwrap_or(RetryChunk { client, number, ..RetryChunk::default() });
        (chunk.applied, chunk.time, chunk.floor) = (chunk.applied | bit(id.sequence), self.clock.now, floor);
        chunk.results.retain(|&sequence, _| sequence >= floor);
        if result.encoded_len() > 0 {
            chunk.results.insert(id.sequence, result.encode_to_vec().into());
        }
        self.bytes += weight(&chunk);
        self.chunks.put(chunk);

        let mut first_chunk = earlier.first_chunk.min(number);
        if earlier.sequence / CHUNK < floor / CHUNK {
            let mut answered = Vec::new();
            self.chunks.visit((client, first_chunk)..=(client, floor / CHUNK - 1), |chunk| {
                answered.push(id_of(chunk));
                self.bytes -= weight(chunk);
            })?;
            answered.into_iter().for_each(|id| self.chunks.remove(id));
            first_chunk = floor / CHUNK;
        }
        if floor > 0 {
            self.floors.insert(client, Floor { sequence: floor, first_chunk });
        }
        while self.bytes > MOST_BYTES {
            self.shed()?;
        }
        Ok(())
    }

    /// Large results go before whole chunks, as a write whose result is gone is still known to have been applied.
    fn shed(&mut self) -> Result<()> {
        let (mut times, mut heavy, mut heavy_bytes) = (Vec::new(), Vec::new(), 0);
        self.chunks.visit(ALL, |chunk| {
            times.push(chunk.time);
            if weight(chunk) > HEAVY_CHUNK_BYTES {
                heavy.push((chunk.time, id_of(chunk)));
                heavy_bytes += weight(chunk);
            }
        })?;
        if heavy_bytes < MOST_BYTES / 2 {
            return self.forget_until(end_of_oldest_quarter(times));
        }
        let until = end_of_oldest_quarter(heavy.iter().map(|(time, _)| *time).collect());
        for (_, id) in heavy.into_iter().filter(|(time, _)| *time <= until) {
            let mut chunk = self.chunks.take(id)?.expect("it has just been seen");
            self.bytes -= weight(&chunk) - CHUNK_BYTES;
            let sequences = std::mem::take(&mut chunk.results).into_keys();
            chunk.dropped = Some(sequences.fold(chunk.dropped(), |dropped, sequence| dropped | bit(sequence)));
            self.chunks.put(chunk);
        }
        Ok(())
    }

    /// The region's time has gone on by so much.
    pub fn advance(&mut self, elapsed_ms: i64) -> Result<()> {
        self.pass(elapsed_ms.min(LONGEST_STEP_MS))
    }

    /// A whole retry window has really gone by.
    pub fn pass_window(&mut self) -> Result<()> {
        self.pass(WINDOW_MS + EXPIRY_PERIOD_MS)
    }

    fn pass(&mut self, elapsed_ms: i64) -> Result<()> {
        let period = self.clock.now / EXPIRY_PERIOD_MS;
        self.clock.now += elapsed_ms;
        if self.clock.now / EXPIRY_PERIOD_MS > period {
            self.forget_until(self.clock.now - WINDOW_MS - SLACK_MS - 1)?;
        }
        Ok(())
    }

    fn forget_until(&mut self, time: i64) -> Result<()> {
        let (mut forgotten, mut kept) = (Vec::new(), Count::default());
        self.chunks.visit(ALL, |chunk| {
            if chunk.time > time {
                return kept.add(chunk);
            }
            self.clock.forgotten_until = self.clock.forgotten_until.max(Some(chunk.time));
            forgotten.push(id_of(chunk));
        })?;
        forgotten.into_iter().for_each(|id| self.chunks.remove(id));
        (self.bytes, self.floors) = (kept.bytes, kept.floors);
        Ok(())
    }

    /// Takes in the cache of a merged neighbour, whose clock started at another time. A save and its commit must
    /// come next.
    pub fn unite(&mut self, other: &Self) -> Result<()> {
        let shift = self.clock.now - other.clock.now;
        self.clock.forgotten_until =
            self.clock.forgotten_until.max(other.clock.forgotten_until.map(|until| until + shift));
        let (mut united, mut count) = (Vec::new(), Count::default());
        let mut add = |mut chunk: RetryChunk| {
            chunk.floor = self.floor(chunk.client).sequence.max(other.floor(chunk.client).sequence);
            count.add(&chunk);
            united.push(encode(&chunk));
        };
        let mut theirs = other.encode_with_ids()?;
        theirs.sort_unstable_by_key(|(id, _)| *id);
        self.chunks.visit(ALL, |ours| {
            if theirs.binary_search_by_key(&id_of(ours), |(id, _)| *id).is_err() {
                add(ours.clone());
            }
        })?;
        for (id, bytes) in theirs {
            let mut theirs = chunks::decode(&bytes)?;
            theirs.time += shift;
            let mut ours = self.chunks.peek(id)?.unwrap_or_else(|| theirs.clone());
            (ours.applied, ours.time) = (ours.applied | theirs.applied, ours.time.max(theirs.time));
            ours.dropped = Some(ours.dropped() | theirs.dropped());
            ours.results.append(&mut theirs.results);
            add(ours);
        }
        self.chunks.replace_all(united);
        (self.bytes, self.floors) = (count.bytes, count.floors);
        Ok(())
    }

    pub fn save(&mut self, batch: &mut Batch<'_>) {
        self.chunks.save(batch);
    }

    pub fn erase(&self, batch: &mut Batch<'_>) -> Result<()> {
        self.chunks.erase(batch)
    }
}
