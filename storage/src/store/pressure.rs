//! Decides how fast each table may be written, from how far its flushes and compactions lag.
//!
//! RocksDB delays the writes to all families once one of them lags too far. These limits come first. Nobody knows how
//! fast the disk is, so a limit falls by a constant factor with each step of pressure, and the lag settles wherever
//! the limit meets the disk's pace.

use crate::tuning::{STALLING_COMPACTION_DEBT, STALLING_LEVEL0_FILES, STALLING_MEMTABLES};
use std::collections::BTreeMap;

/// A measure of lag causes no pressure up to `harmless`, and stops the table at `stop`.
struct Scale {
    harmless: u64,
    stop: u64,
}

/// A bulk load gathers a dozen files while one compaction of level 0 runs.
const LEVEL0_FILES: Scale = Scale { harmless: 16, stop: 32 };
const MEMTABLES: Scale = Scale { harmless: 2, stop: STALLING_MEMTABLES - 1 };
const COMPACTION_DEBT: Scale =
    Scale { harmless: STALLING_COMPACTION_DEBT / 2, stop: STALLING_COMPACTION_DEBT / 16 * 15 };
const _: () = assert!(LEVEL0_FILES.stop < STALLING_LEVEL0_FILES);

/// The limit at the least pressure, in memtables a second, and the factor by which it falls until it becomes zero.
const FASTEST: f64 = 8.0;
const FALL: f64 = 256.0;

impl Scale {
    /// From 0 to 1.
    fn pressure(&self, lag: u64) -> f64 {
        (lag.saturating_sub(self.harmless) as f64 / (self.stop - self.harmless) as f64).min(1.0)
    }
}

/// The work that one column family has waiting.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lag {
    /// Memtables that take no more writes and are not yet flushed, and their bytes.
    pub memtables: u64,
    pub memtable_bytes: u64,
    pub level0_files: u64,
    pub compaction_debt: u64,
    /// Compactions are disabled. Nothing would lower the last two measures, and RocksDB does not stall for them either.
    pub compactions_are_held: bool,
}

impl Lag {
    fn pressure(&self) -> f64 {
        let of_compactions =
            LEVEL0_FILES.pressure(self.level0_files).max(COMPACTION_DEBT.pressure(self.compaction_debt));
        MEMTABLES.pressure(self.memtables).max(if self.compactions_are_held { 0.0 } else { of_compactions })
    }
}

#[derive(Clone, Copy)]
pub struct Memtables {
    /// The bytes of a full memtable.
    pub size: u64,
    /// The bytes that all memtables together may take, and that they take now.
    pub budget: u64,
    pub in_use: u64,
}

/// The limits in bytes a second, by table. `families` has the table and the lag of each family that is being written.
/// Every such write also changes meta records, so the lag of `records` limits all these tables.
pub fn write_limits(families: &[(u64, Lag)], records: Lag, memtables: Memtables) -> BTreeMap<u64, u64> {
    let mut tables = BTreeMap::<u64, (f64, u64)>::new();
    for (table_id, lag) in families {
        let (pressure, unflushed) = tables.entry(*table_id).or_insert((records.pressure(), 0));
        *pressure = pressure.max(lag.pressure());
        *unflushed += lag.memtable_bytes;
    }
    // Many families that each lag a little can fill the memory. That limits the tables that have much to flush,
    // and so ends with their flushes even if readers keep old memtables alive.
    let all_unflushed: u64 = tables.values().map(|(_, unflushed)| unflushed).sum();
    let holders = tables.values().filter(|(_, unflushed)| *unflushed > 0).count() as u64;
    let memory = Scale { harmless: memtables.budget / 4 * 5, stop: 2 * memtables.budget };
    let limit_of = |(table_id, (pressure, unflushed)): (u64, (f64, u64))| {
        let holds_much = unflushed > 0 && unflushed * 2 * holders >= all_unflushed;
        let pressure = if holds_much { pressure.max(memory.pressure(memtables.in_use)) } else { pressure };
        (pressure > 0.0).then(|| (table_id, limit(pressure, memtables)))
    };
    tables.into_iter().filter_map(limit_of).collect()
}

fn limit(pressure: f64, memtables: Memtables) -> u64 {
    if pressure >= 1.0 { 0 } else { (memtables.size as f64 * FASTEST / FALL.powf(pressure)) as u64 }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;
    const MEMORY: Memtables = Memtables { size: 64 * MIB, budget: 192 * MIB, in_use: 192 * MIB };

    fn limit_at(lag: Lag) -> Option<u64> {
        write_limits(&[(1, lag)], Lag::default(), MEMORY).get(&1).copied()
    }

    fn limited(families: &[(u64, Lag)], records: Lag) -> Vec<u64> {
        write_limits(families, records, MEMORY).into_keys().collect()
    }

    #[test]
    fn the_lag_of_a_bulk_load_sets_no_limit() {
        let (memtable_bytes, compaction_debt) = (128 * MIB, 8 << 30);
        let lag = Lag { memtables: 2, memtable_bytes, level0_files: 12, compaction_debt, compactions_are_held: false };
        assert_eq!(limit_at(lag), None);
    }

    #[test]
    fn each_kind_of_lag_lowers_the_limit_by_degrees_to_zero_before_rocksdb_stalls() {
        let none = Lag::default();
        let kinds: [Vec<Lag>; 3] = [
            (0..STALLING_MEMTABLES).map(|memtables| Lag { memtables, ..none }).collect(),
            (0..STALLING_LEVEL0_FILES).map(|level0_files| Lag { level0_files, ..none }).collect(),
            (0..STALLING_COMPACTION_DEBT >> 30).map(|gib| Lag { compaction_debt: gib << 30, ..none }).collect(),
        ];
        for lags in kinds {
            let mut limits: Vec<_> = lags.into_iter().filter_map(limit_at).collect();
            limits.dedup();
            assert_eq!(limits.pop(), Some(0));
            assert!(limits.len() >= 3 && limits[0] >= MEMORY.size, "{limits:?}");
            assert!(limits.windows(2).all(|pair| pair[1] < pair[0] && pair[1] >= pair[0] / 5), "{limits:?}");
        }
    }

    #[test]
    fn held_compactions_set_no_limit_but_slow_flushes_still_do() {
        let held = Lag { level0_files: 500, compaction_debt: 1 << 40, compactions_are_held: true, ..Lag::default() };
        assert_eq!(limit_at(held), None);
        assert_eq!(limit_at(Lag { memtables: 6, ..held }), Some(0));
    }

    #[test]
    fn a_table_is_limited_by_its_worst_family_and_by_the_records() {
        let (none, stopped) = (Lag::default(), Lag { level0_files: 32, ..Lag::default() });
        let families = [(1, none), (1, stopped), (1, none), (2, none)];
        assert_eq!(write_limits(&families, none, MEMORY), [(1, 0)].into());
        assert_eq!(limited(&families, stopped), [1, 2]);
    }

    #[test]
    fn memtables_that_fill_the_memory_limit_the_tables_that_hold_them() {
        let waiting = |memtable_bytes| Lag { memtables: 1, memtable_bytes, ..Lag::default() };
        let mut families = vec![(2, waiting(MIB)), (3, Lag::default())];
        families.extend([(1, waiting(10 * MIB)); 15]);
        assert_eq!(limited(&families, Lag::default()), [0; 0]);
        let limits = |families, in_use| write_limits(families, Lag::default(), Memtables { in_use, ..MEMORY });
        assert!(limits(&families, 300 * MIB)[&1] > 0);
        assert_eq!(limits(&families, 384 * MIB), [(1, 0)].into());
        assert_eq!(limits(&families[1..2], 384 * MIB), [].into());
    }
}
