//! Measures the lag of the families that are being written. [`pressure`] turns it into limits.

use super::pressure::{self, Lag, Memtables};
use crate::Store;
use crate::engine::ColumnFamily;
use crate::tuning::{LEVEL0_TRIGGER, STALLING_LEVEL0_FILES};
use rangebase_system::fault::Result;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::Ordering::Relaxed;

/// What the last call of `write_limits` found. Reading a property takes RocksDB's lock, so only some families are read.
#[derive(Default)]
pub struct ThrottleState {
    /// The count of writes to each family that has had any.
    writes: HashMap<(u64, u64), u64>,
    /// The families that are looked at again even without a write.
    lagging: HashSet<(u64, u64)>,
}

impl Store {
    /// The bytes a second that may be written to each table whose flushes or compactions lag, by the table's id. Zero
    /// means none for now. Writers who keep to this never meet RocksDB's own stalls, which hit all tables. Call it
    /// several times a second: a table that was neither limited nor written since the last call is not looked at.
    pub fn write_limits(&self) -> BTreeMap<u64, u64> {
        let (mut throttle, mut watched) = (self.0.throttle.lock(), Vec::new());
        let families = self.0.families.read();
        if throttle.writes.len() > families.len() {
            throttle.writes.retain(|ids, _| families.contains_key(ids));
        }
        for (ids, family) in families.iter() {
            let writes = family.garbage.writes();
            if writes > 0 && (throttle.writes.insert(*ids, writes) != Some(writes) || throttle.lagging.contains(ids)) {
                watched.push(family.clone());
            }
        }
        drop(families);

        let lags: Vec<_> = watched.iter().map(|family| (family.table_id, self.lag_of(family))).collect();
        let records = if lags.is_empty() { Lag::default() } else { self.lag_of_records() };
        let tuning = &self.0.tuning;
        let (size, budget) = (tuning.memtable_bytes() as u64, tuning.memtable_budget());
        let limits =
            pressure::write_limits(&lags, records, Memtables { size, budget, in_use: tuning.in_use().memtables });
        let lagging = watched.iter().zip(&lags).filter(|(_, (id, lag))| lag.memtables > 0 || limits.contains_key(id));
        throttle.lagging = lagging.map(|(family, _)| (family.table_id, family.id)).collect();
        self.0.write_back.is_suspended.store(!limits.is_empty(), Relaxed);
        limits
    }

    /// For tests: lets the table's level-0 files pile up, as a slow disk would. Each flush of a write adds one. The
    /// table is limited from the 17th on, and stopped at the 32nd.
    pub fn postpone_compactions(&self, table_id: u64, is_postponed: bool) -> Result<()> {
        let trigger = if is_postponed { STALLING_LEVEL0_FILES } else { LEVEL0_TRIGGER }.to_string();
        self.set_options(&self.families_of(table_id), &[("level0_file_num_compaction_trigger", &trigger)])
    }

    fn lag_of(&self, family: &ColumnFamily) -> Lag {
        let is_held = family.is_damaged() || self.0.disk.is_held(family);
        lag(|name| self.db().property_int_value_cf(family.handle(), name).ok().flatten(), is_held)
    }

    fn lag_of_records(&self) -> Lag {
        lag(|name| self.db().property_int_value(name).ok().flatten(), self.0.records_are_damaged.load(Relaxed))
    }
}

fn lag(property: impl Fn(&str) -> Option<u64>, compactions_are_held: bool) -> Lag {
    let property = |name| property(name).unwrap_or(0);
    let memtables = property("rocksdb.num-immutable-mem-table");
    let bytes =
        || property("rocksdb.cur-size-all-mem-tables").saturating_sub(property("rocksdb.cur-size-active-mem-table"));
    Lag {
        memtables,
        memtable_bytes: if memtables > 0 { bytes() } else { 0 },
        level0_files: property("rocksdb.num-files-at-level0"),
        compaction_debt: property("rocksdb.estimate-pending-compaction-bytes"),
        compactions_are_held,
    }
}
