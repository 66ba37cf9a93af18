//! The storage engine in this process: no network, no Raft log and no fsync. It shows what those cost.

use crate::Target;
use crate::rows::schema;
use parking_lot::Mutex;
use rangebase_proto::{Get, GetResult, KeyRange, Mutation, Result, Scan, ScanPage, TableSchema, validate};
use rangebase_storage::{Options, Retention, Store, Table};
use rangebase_system::wall_clock_ms;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Arc;

const ROW_LOCKS: usize = 1024;

pub struct Baseline {
    store: Store,
    table: Table,
    schema: Arc<TableSchema>,
    /// The engine expects one writer for any given row.
    row_locks: Vec<Mutex<()>>,
    hasher: RandomState,
}

impl Baseline {
    pub fn open(dir: &Path, memory_bytes: u64) -> Result<Self> {
        let mut schema = validate::schema(TableSchema { id: 1, version: 1, ..schema("usertable") })?;
        schema.families[0].id = 1;
        let store = Store::open(dir, Options::new(memory_bytes))?;
        let table = store.table(schema.clone(), Retention::default())?;
        let row_locks = (0..ROW_LOCKS).map(|_| Mutex::new(())).collect();
        Ok(Self { store, table, schema: Arc::new(schema), row_locks, hasher: RandomState::new() })
    }
}

impl Target for Baseline {
    const BLOCKS: bool = true;

    fn schema(&self) -> Arc<TableSchema> {
        self.schema.clone()
    }

    async fn get(&self, get: Get) -> Result<GetResult> {
        self.table.get(&get, wall_clock_ms())
    }

    async fn put(&self, mutation: Mutation) -> Result<()> {
        let _lock = self.row_locks[self.hasher.hash_one(&mutation.row) as usize % ROW_LOCKS].lock();
        let mut batch = self.store.batch();
        batch.mutate(&self.table, &mutation, wall_clock_ms())?.result?;
        Ok(batch.commit()?)
    }

    async fn scan_page(&self, scan: &Scan) -> Result<ScanPage> {
        // Each field is checked by itself, so a row may go on under a newer snapshot.
        Ok(self.table.scan(&self.store.snapshot()?, &KeyRange::default(), scan, true, wall_clock_ms())?.page)
    }
}

impl Drop for Baseline {
    fn drop(&mut self) {
        // Hands the log's buffer to the next run. If it fails, that run reports the rows as missing.
        let _ = self.store.sync_wal();
    }
}
