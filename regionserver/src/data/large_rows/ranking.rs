//! The rows that were largest when they were last measured.

use bytes::Bytes;
use std::collections::BTreeMap;

/// As many as `top` may ask for.
pub const ROWS_PER_TABLE: usize = 100;
/// Past this, the table whose rows take the most memory loses its smallest.
const MEMORY_BYTES: usize = 2 << 20;
const ROW_OVERHEAD_BYTES: usize = 64;

/// By table id.
#[derive(Default)]
pub struct Ranking {
    tables: BTreeMap<u64, Ranked>,
    memory: usize,
}

#[derive(Default)]
struct Ranked {
    /// Sizes and placement keys, largest first.
    rows: Vec<(u64, Bytes)>,
    memory: usize,
}

impl Ranking {
    /// A row of no bytes is forgotten.
    pub fn record(&mut self, table_id: u64, key: &[u8], bytes: u64) {
        let known = self.tables.get(&table_id).and_then(|table| table.rows.iter().position(|(_, row)| row == key));
        known.into_iter().for_each(|place| self.remove(table_id, place));
        if bytes <= self.floor(table_id) {
            return;
        }
        let (table, memory) = (self.tables.entry(table_id).or_default(), key.len() + ROW_OVERHEAD_BYTES);
        let place = table.rows.partition_point(|(larger, _)| *larger >= bytes);
        table.rows.insert(place, (bytes, Bytes::copy_from_slice(key)));
        (table.memory, self.memory) = (table.memory + memory, self.memory + memory);
        if table.rows.len() > ROWS_PER_TABLE {
            self.remove(table_id, ROWS_PER_TABLE);
        }
        while self.memory > MEMORY_BYTES {
            let (&id, table) = self.tables.iter().max_by_key(|(_, table)| table.memory).expect("some table has rows");
            self.remove(id, table.rows.len() - 1);
        }
    }

    /// As [`Self::record`], for a size that may be too low.
    pub fn raise(&mut self, table_id: u64, key: &[u8], bytes: u64) {
        let mut rows = self.tables.get(&table_id).into_iter().flat_map(|table| &table.rows);
        if bytes > self.floor(table_id) && !rows.any(|(known, row)| *known >= bytes && row == key) {
            self.record(table_id, key, bytes);
        }
    }

    fn remove(&mut self, table_id: u64, place: usize) {
        let table = self.tables.get_mut(&table_id).expect("the table has that row");
        let memory = table.rows.remove(place).1.len() + ROW_OVERHEAD_BYTES;
        (table.memory, self.memory) = (table.memory - memory, self.memory - memory);
        if table.rows.is_empty() {
            self.tables.remove(&table_id);
        }
    }

    /// A row must be larger than this to be kept.
    pub fn floor(&self, table_id: u64) -> u64 {
        self.tables.get(&table_id).and_then(|table| table.rows.get(ROWS_PER_TABLE - 1)).map_or(0, |(bytes, _)| *bytes)
    }

    /// Table ids, keys and sizes, largest first. `table_id` is 0 for all tables.
    pub fn rows(&self, table_id: u64) -> Vec<(u64, Bytes, u64)> {
        let tables = self.tables.iter().filter(|(id, _)| [0, **id].contains(&table_id));
        let mut rows: Vec<_> = tables.flat_map(|(&id, table)| table.rows.iter().map(move |row| (id, row))).collect();
        rows.sort_by_key(|(_, (bytes, _))| std::cmp::Reverse(*bytes));
        rows.into_iter().map(|(id, (bytes, key))| (id, key.clone(), *bytes)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_row_has_its_latest_size_and_long_keys_crowd_out_only_their_own_table() {
        let mut ranking = Ranking::default();
        (1..=500).for_each(|bytes| ranking.record(1, format!("{bytes}").as_bytes(), bytes));
        ranking.record(1, b"500", 0);
        ranking.record(1, b"450", 1000);
        (0..100).for_each(|byte| ranking.record(2, &[byte; 32_000], 2000));
        let rows = ranking.rows(1);
        assert_eq!((rows.len(), &rows[0].1[..], &rows[1].1[..]), (ROWS_PER_TABLE - 1, &b"450"[..], &b"499"[..]));
        assert!(ranking.memory <= MEMORY_BYTES && ranking.rows(0)[0].0 == 2);
    }
}
