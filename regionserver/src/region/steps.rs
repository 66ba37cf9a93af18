//! Entries that take several batches of the store.
//!
//! A batch may end between two writes of an entry, or inside a write that deletes from a huge row. Each batch records
//! where it stopped, and the applied index moves only with the last. So a restart goes on from there, and nothing later
//! in the log, such as a write, a split or a checksum, meets a row that is half done.
//!
//! Where the batches end is each replica's own choice, and changes no outcome.

use super::{Record, RegionStateMachine, damaged};
use crate::wire::{PartialEntry, Remainder};
use prost::Message;
use rangebase_proto::Mutation;
use rangebase_replication::LogPosition;
use rangebase_storage::{Batch, Store};
use rangebase_system::fault::Result;

/// A mutation whose outcome is decided, and whose row is not fit to be read until its last step.
///
/// It is stored apart from the log, which may lose an entry that asked for no sync.
pub struct Unfinished {
    pub mutation: Mutation,
    pub remainder: Remainder,
}

impl RegionStateMachine {
    /// Whether the store holds whole entries only.
    pub fn is_between_entries(&self) -> bool {
        self.partial.is_none() && self.unfinished.is_none()
    }

    pub(super) fn load_steps(&mut self, store: &Store) -> Result<()> {
        let id = self.id();
        self.partial = Record::PartialEntry.get(id, store)?;
        let with_mutation = |remainder| {
            let mutation = Record::UnfinishedMutation.get(id, store)?.ok_or_else(|| damaged("unfinished mutation"))?;
            Ok(Unfinished { mutation, remainder })
        };
        let remainder = Record::Remainder.get(id, store)?;
        remainder.map(with_mutation).transpose().map(|unfinished| self.unfinished = unfinished)
    }

    /// How many of this entry's writes are applied, and their work. The record of another entry is void: that one was
    /// lost from the log, unacknowledged or unsynced.
    pub fn writes_done(&self, LogPosition { index, term }: LogPosition, entry_time_ms: i64) -> (usize, u64) {
        let own = self
            .partial
            .filter(|partial| (partial.index, partial.term, partial.entry_time_ms) == (index, term, entry_time_ms));
        own.map_or((0, 0), |partial| (partial.writes as usize, partial.work))
    }

    pub fn set_partial(&mut self, batch: &mut Batch<'_>, partial: Option<PartialEntry>) {
        let key = Record::PartialEntry.key(self.id());
        match (std::mem::replace(&mut self.partial, partial), partial) {
            (_, Some(partial)) => batch.put_meta(&key, partial.encode_to_vec()),
            (Some(_), None) => batch.delete_meta(&key),
            (None, None) => {}
        }
    }

    pub(super) fn begin_steps(&mut self, batch: &mut Batch<'_>, unfinished: Unfinished) {
        assert!(self.unfinished.is_none(), "a mutation is finished before the next begins");
        batch.put_meta(&Record::UnfinishedMutation.key(self.id()), unfinished.mutation.encode_to_vec());
        batch.put_meta(&Record::Remainder.key(self.id()), unfinished.remainder.encode_to_vec());
        self.unfinished = Some(unfinished);
    }

    pub(super) fn end_steps(&mut self, batch: &mut Batch<'_>) -> Option<Unfinished> {
        let unfinished = self.unfinished.take()?;
        batch.delete_meta(&Record::UnfinishedMutation.key(self.id()));
        batch.delete_meta(&Record::Remainder.key(self.id()));
        Some(unfinished)
    }

    /// For a replica whose cells are given up.
    pub(super) fn forget_steps(&mut self, batch: &mut Batch<'_>) {
        self.set_partial(batch, None);
        self.end_steps(batch);
    }

    /// Takes the next step of the unfinished mutation, in a batch that holds nothing else.
    pub fn step(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        let key = Record::Remainder.key(self.id());
        let Unfinished { mutation, remainder } = self.unfinished.as_mut().expect("a mutation is unfinished");
        batch.begin_entry(remainder.level, self.partial.map_or(0, |partial| partial.work));
        let stepped = batch.step(&self.table, mutation, remainder.time_ms, &remainder.place)?;
        self.applied.bytes += stepped.bytes_added;
        match stepped.remainder {
            Some(place) => {
                remainder.place = place;
                batch.put_meta(&key, remainder.encode_to_vec());
            }
            None => drop(self.end_steps(batch)),
        }
        let (_, work) = batch.entry();
        self.set_partial(batch, self.partial.map(|partial| PartialEntry { work, ..partial }));
        self.save_apply_state(batch);
        Ok(())
    }
}
