//! Reads ahead the rows that mutations will need, so that applying them does not wait for the disk.

use super::{Batch, edit, id, markers};
use crate::engine::{ColumnFamily, ReadMode, ReadView, blocks_read};
use crate::table::Family;
use crate::tuning::BLOB_BYTES;
use crate::value::Head;
use crate::{Table, error, key};
use bytes::Bytes;
use rangebase_proto::Mutation;
use rangebase_system::fault::Result;
use std::collections::HashSet;
use std::sync::Arc;

/// Of a wide row, so many of the columns that one mutation names are read ahead, and about so many bytes.
const COLUMNS: usize = 32;
const COLUMN_BYTES: usize = 1 << 20;

/// Rows are taken in groups of so many.
const GROUP_ROWS: usize = 64;

const CACHED: ReadView<'static> = ReadView { snapshot: None, mode: ReadMode::Quick };

/// A row of one family that cannot be read without the disk.
pub struct ColdRow {
    cells: Arc<ColumnFamily>,
    head: Vec<u8>,
    qualifiers: Vec<Bytes>,
}

/// Each call blocks while it reads into the block cache. Errors are left for the mutation's own read to meet.
impl ColdRow {
    /// Returns whether the row is wide, so that its columns are still to be read.
    pub fn fetch_head(&self) -> bool {
        let head = ReadView::LATEST.get(&self.cells, &self.head);
        matches!(head, Ok(Some(head)) if matches!(Head::decode(&head), Ok(Head::Wide(_))))
    }

    /// Returns the bytes that it has read of values in blob files, which the cache does not keep.
    pub fn fetch_columns(&self) -> usize {
        let (mut bytes, mut uncached) = (0, 0);
        for qualifier in &self.qualifiers {
            let newest = key::in_column(&key::column(&self.head, qualifier), key::NEWEST);
            let Ok(value) = ReadView::LATEST.get(&self.cells, &newest) else { break };
            let length = value.map_or(0, |value| value.len());
            bytes += length;
            uncached += if length >= BLOB_BYTES { length } else { 0 };
            if bytes >= COLUMN_BYTES {
                break;
            }
        }
        uncached
    }
}

impl Batch<'_> {
    /// Takes from memory the rows that these mutations will need, and returns those that need the disk. It stops
    /// looking once the two come to `room_bytes`.
    ///
    /// While all rows so far were in memory, each further group is read together. That is cheaper, but waits for the
    /// disk if a row needs it, as at most one group can.
    ///
    /// A value in a blob file is never cached, so a row may be cold again right after its fetch.
    pub fn prefetch_cached<'r>(
        &mut self,
        table: &'r Table,
        mutations: impl IntoIterator<Item = &'r Mutation>,
        room_bytes: usize,
    ) -> Result<Vec<ColdRow>> {
        let limit = self.bytes().saturating_add(room_bytes);
        let mut needed = mutations.into_iter().flat_map(|mutation| {
            let row = table.schema().placement_key(&mutation.row);
            let named = table.families().iter().filter(|family| needs(mutation, family));
            named.chain(markers::needed_by(table, mutation)).map(move |family| (family, row.clone(), mutation))
        });
        let (mut cold, mut listed, mut cold_bytes) = (Vec::new(), HashSet::new(), 0);
        // Heads in blob files are never in memory, and a group of them would take too much of it.
        let (mut group, mut is_warm) = (Vec::new(), self.store.0.options.packed_row_bytes < BLOB_BYTES / 2);
        loop {
            let is_first = group.is_empty();
            group.clear();
            group.extend(needed.by_ref().take(GROUP_ROWS));
            if is_warm && !is_first {
                is_warm = self.take_together(group.iter().map(|(family, row, _)| (*family, row)), limit)?;
            }
            for (family, row, mutation) in &group {
                if self.bytes() + cold_bytes >= limit {
                    return Ok(cold);
                }
                match self.take_cached(family, row, mutation, limit) {
                    Err(stop) if error::gave_up(&stop) => is_warm = false,
                    Err(fault) => return Err(fault),
                    Ok(()) => continue,
                }
                let qualifiers: Vec<_> = named_columns(mutation, family).cloned().collect();
                if listed.insert((family.cells.id, row.clone(), qualifiers.clone())) {
                    cold_bytes += size_of::<ColdRow>() + row.len() + size_of_val(&qualifiers[..]);
                    cold.push(ColdRow { cells: family.cells.clone(), head: key::head(row), qualifiers });
                }
            }
            if group.len() < GROUP_ROWS {
                return Ok(cold);
            }
        }
    }

    /// Reads heads into the batch while that is smaller than `limit`, and tells whether it did without the disk.
    /// RocksDB's errors are left for the row's next read to meet.
    fn take_together<'r>(
        &mut self,
        rows: impl ExactSizeIterator<Item = (&'r Arc<Family>, &'r Bytes)>,
        limit: usize,
    ) -> Result<bool> {
        let (mut missing, blocks) = (Vec::with_capacity(rows.len()), blocks_read());
        for (family, row) in rows {
            if self.bytes() < limit {
                missing.extend(self.find_in_memory(family, row)?.err());
            }
        }
        while let Some(family) = missing.first().map(|row| row.family) {
            let rows: Vec<_> = missing.extract_if(.., |row| id(row.family) == id(family)).collect();
            let values: Vec<_> = family.cells.get_many(rows.iter().map(|row| &row.head[..])).collect();
            for (row, value) in rows.into_iter().zip(values) {
                // The group may name a row twice.
                let is_wanted = self.bytes() < limit && self.find(family, row.key, row.hash).is_none();
                if let (true, Ok(value)) = (is_wanted, value) {
                    self.add_read(row, value.as_deref())?;
                }
            }
        }
        Ok(blocks_read() == blocks)
    }

    /// Reads the row and its named columns into the batch. Gives up at the first key that is not in memory.
    fn take_cached(&mut self, family: &Arc<Family>, row: &Bytes, mutation: &Mutation, limit: usize) -> Result<()> {
        let index = self.find_or_read(family, row, CACHED.mode)?;
        if self.rows[index].partial {
            for qualifier in named_columns(mutation, family) {
                if self.bytes() < limit {
                    self.open(index).read_column(qualifier, CACHED)?;
                }
            }
        }
        Ok(())
    }
}

fn needs(mutation: &Mutation, family: &Family) -> bool {
    mutation.possible_edits().any(|edit| edit::touches(edit, family))
        || mutation.tests().any(|(test, _)| test.column().is_none_or(|(name, _)| *name == family.name))
}

fn named_columns<'a>(mutation: &'a Mutation, family: &'a Family) -> impl Iterator<Item = &'a Bytes> {
    let tested = mutation.tests().filter_map(|(test, _)| test.column());
    let edited = mutation.possible_edits().filter(|edit| !edit::spans_columns(edit));
    let named = tested.chain(edited.map(|edit| (&edit.family, &edit.qualifier)));
    named.filter(|(name, _)| **name == family.name).map(|(_, qualifier)| qualifier).take(COLUMNS)
}
