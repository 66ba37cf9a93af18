//! A region's chunks of its retry cache: a map that lives in the store, with as much of it in memory as there is room
//! for.

use crate::region::{Record, damaged};
use crate::wire::RetryChunk;
use bytes::Bytes;
use prost::Message;
use rangebase_storage::{Batch, Store};
use rangebase_system::fault::Result;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

/// A client and a chunk number.
pub type ChunkId = (u64, u64);

pub const ALL: RangeInclusive<ChunkId> = (0, 0)..=(u64::MAX, u64::MAX);

/// What a chunk takes in memory beside its results. Most of it is the first node of their map.
const CHUNK_MEMORY: usize = 700;

pub struct Chunks {
    store: Store,
    region_id: u64,
    /// What is known, and overrides the store. `None` is a chunk that has been removed.
    cached: BTreeMap<ChunkId, Option<RetryChunk>>,
    cached_bytes: usize,
    /// The store has no chunk that `cached` lacks.
    is_whole: bool,
    /// Changed or removed since they were last saved.
    unsaved: BTreeSet<ChunkId>,
    /// Encoded chunks that replace the stored ones at the next save. Until that is committed, nothing may be read.
    staged: Vec<(ChunkId, Bytes)>,
}

pub fn id_of(chunk: &RetryChunk) -> ChunkId {
    (chunk.client, chunk.number)
}

pub fn decode(bytes: &[u8]) -> Result<RetryChunk> {
    RetryChunk::decode(bytes).map_err(|_| damaged("chunk of the retry cache"))
}

fn memory(chunk: &Option<RetryChunk>) -> usize {
    let results = |chunk: &RetryChunk| chunk.results.values().map(|result| 64 + result.len()).sum::<usize>();
    chunk.as_ref().map_or(size_of::<RetryChunk>(), |chunk| CHUNK_MEMORY + results(chunk))
}

impl Chunks {
    /// `is_empty` if the store is known to hold none.
    pub fn new(store: Store, region_id: u64, is_empty: bool) -> Self {
        let (cached, unsaved, staged) = Default::default();
        Self { store, region_id, cached, cached_bytes: 0, is_whole: is_empty, unsaved, staged }
    }

    /// For another region of the same store.
    pub fn sibling(&self, region_id: u64) -> Self {
        Self::new(self.store.clone(), region_id, true)
    }

    fn key(&self, (client, number): ChunkId) -> [u8; 25] {
        let mut key = [Record::RetryChunk as u8; 25];
        key[1..].copy_from_slice([self.region_id, client, number].map(u64::to_be_bytes).as_flattened());
        key
    }

    fn cache(&mut self, id: ChunkId, chunk: Option<RetryChunk>) -> Option<RetryChunk> {
        self.cached_bytes += memory(&chunk);
        let earlier = self.cached.insert(id, chunk)?;
        self.cached_bytes -= memory(&earlier);
        earlier
    }

    /// A copy, which it does not keep.
    pub fn peek(&self, id: ChunkId) -> Result<Option<RetryChunk>> {
        match self.cached.get(&id) {
            Some(known) => Ok(known.clone()),
            None if self.is_whole => Ok(None),
            None => self.store.get_meta(&self.key(id))?.map(|bytes| decode(&bytes)).transpose(),
        }
    }

    pub fn get(&mut self, id: ChunkId) -> Result<Option<&RetryChunk>> {
        if !self.is_whole && !self.cached.contains_key(&id) {
            self.cache(id, self.peek(id)?);
        }
        Ok(self.cached.get(&id).and_then(Option::as_ref))
    }

    /// The caller must [`Self::put`] it back.
    pub fn take(&mut self, id: ChunkId) -> Result<Option<RetryChunk>> {
        self.get(id)?;
        Ok(self.cache(id, None))
    }

    pub fn put(&mut self, chunk: RetryChunk) {
        self.unsaved.insert(id_of(&chunk));
        self.cache(id_of(&chunk), Some(chunk));
    }

    pub fn remove(&mut self, id: ChunkId) {
        self.unsaved.insert(id);
        self.cache(id, None);
    }

    /// In no particular order.
    pub fn visit(&self, ids: RangeInclusive<ChunkId>, mut visit: impl FnMut(&RetryChunk)) -> Result<()> {
        self.cached.range(ids.clone()).filter_map(|(_, chunk)| chunk.as_ref()).for_each(&mut visit);
        if self.is_whole {
            return Ok(());
        }
        self.store.visit_meta(&self.key(*ids.start()), &rangebase_proto::key_after(&self.key(*ids.end())), |bytes| {
            let chunk = decode(bytes)?;
            if !self.cached.contains_key(&id_of(&chunk)) {
                visit(&chunk);
            }
            Ok(())
        })
    }

    /// These must include every chunk that it has. They stay out of memory.
    pub fn replace_all(&mut self, encoded: Vec<(ChunkId, Bytes)>) {
        let kept = |id: &ChunkId| self.cached.get(id).is_some_and(Option::is_some);
        self.unsaved.retain(|id| !kept(id));
        self.is_whole &= encoded.is_empty();
        (self.cached, self.cached_bytes, self.staged) = (BTreeMap::new(), 0, encoded);
    }

    pub fn save(&mut self, batch: &mut Batch<'_>) {
        for id in std::mem::take(&mut self.unsaved) {
            match self.cached.get(&id).and_then(Option::as_ref) {
                Some(chunk) => batch.put_meta(&self.key(id), chunk.encode_to_vec()),
                None => {
                    batch.delete_meta(&self.key(id));
                    // Without the store behind it, absence needs no note.
                    if self.is_whole && self.cached.remove(&id).is_some() {
                        self.cached_bytes -= memory(&None);
                    }
                }
            }
        }
        std::mem::take(&mut self.staged).into_iter().for_each(|(id, bytes)| batch.put_meta(&self.key(id), bytes));
    }

    /// Deletes them from the store. They can be read until the batch is committed.
    pub fn erase(&self, batch: &mut Batch<'_>) -> Result<()> {
        self.unsaved.iter().for_each(|&id| batch.delete_meta(&self.key(id)));
        self.visit(ALL, |chunk| batch.delete_meta(&self.key(id_of(chunk))))
    }

    pub fn memory(&self) -> usize {
        self.cached_bytes
    }

    /// For when all that was saved is committed.
    pub fn evict(&mut self) {
        assert!(self.unsaved.is_empty() && self.staged.is_empty(), "only what is stored leaves memory");
        self.is_whole &= self.cached.is_empty();
        (self.cached, self.cached_bytes) = (BTreeMap::new(), 0);
    }

    /// Reads them all, so that later calls need no store.
    pub fn load_whole(&mut self) -> Result<()> {
        let mut all = Vec::new();
        self.visit(ALL, |chunk| all.push(chunk.clone()))?;
        self.evict();
        all.into_iter().for_each(|chunk| drop(self.cache(id_of(&chunk), Some(chunk))));
        self.is_whole = true;
        Ok(())
    }

    pub fn is_whole(&self) -> bool {
        self.is_whole
    }
}
