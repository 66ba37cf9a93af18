//! One server's cells: opening the database, its families, and the owner's own records.

use crate::engine::{ColumnFamily, Db, Engine, Snapshot};
use crate::reclaim::Reclaimer;
use crate::tuning::{Layout, Memory};
use crate::{Batch, Retention, Table, error};
use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use rangebase_proto::{Code, Error, FamilySchema, FamilyStats, Result, TableSchema};
use rocksdb::statistics::Ticker;
use rocksdb::{ColumnFamilyDescriptor, DEFAULT_COLUMN_FAMILY_NAME};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// A file that names the layout of keys and values. It is read before RocksDB touches anything.
const FORMAT_FILE: &str = "FORMAT";
const FORMAT: &str = "rangebase cells 1\n";
/// A file with a sequence number that a barrier covered. RocksDB stops in silence at a damaged log record, which is
/// right for the unsynced tail; this tells when it stopped earlier.
const BARRIER_FILE: &str = "BARRIER";
/// In the default column family, the owner's records start with this byte.
pub(crate) const META: u8 = b'm';

#[derive(Clone, Debug)]
pub struct Options {
    /// For the block cache, the memtables and RocksDB's working space together.
    pub memory_bytes: u64,
    /// Past either of these, a row takes a key per cell.
    pub packed_row_bytes: usize,
    pub packed_row_cells: usize,
}

impl Options {
    pub fn new(memory_bytes: u64) -> Self {
        Self { memory_bytes, packed_row_bytes: 4096, packed_row_cells: 64 }
    }
}

#[derive(Clone)]
pub struct Store(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub engine: Arc<Engine>,
    pub options: Options,
    pub memory: Memory,
    pub reclaimer: Reclaimer,
    /// Holds RocksDB's counters.
    database_options: rocksdb::Options,
    families: RwLock<BTreeMap<(u64, u64), Arc<ColumnFamily>>>,
    /// Creating a family is slow, so it does not hold `families`.
    changing_families: Mutex<()>,
    barrier_file: File,
}

impl Store {
    pub fn open(dir: &Path, options: Options) -> Result<Store> {
        check_format(dir)?;
        let memory = Memory::new(options.memory_bytes);
        let database_options = memory.database_options();
        let names = match dir.join("CURRENT").exists() {
            true => Db::list_cf(&database_options, dir).map_err(error::engine)?,
            false => vec![DEFAULT_COLUMN_FAMILY_NAME.to_owned()],
        };
        let filter_bytes = memory.memtable_filter_bytes(names.len() - 1);
        let record_options = memory.family_options(Layout::DEFAULT, 0)?;
        let family_options = memory.family_options(Layout::DEFAULT, filter_bytes)?;
        let descriptors = names.iter().map(|name| {
            let options = if name == DEFAULT_COLUMN_FAMILY_NAME { &record_options } else { &family_options };
            ColumnFamilyDescriptor::new(name, options.clone())
        });
        let db = Db::open_cf_descriptors(&database_options, dir, descriptors).map_err(error::engine)?;
        let barrier_file = check_barrier(dir, db.latest_sequence_number())?;
        let engine = Arc::new(Engine::new(db));
        let families = (names.iter().filter_map(|name| ColumnFamily::ids(name)))
            .map(|ids| Ok((ids, ColumnFamily::find(&engine, ids.0, ids.1, Layout::DEFAULT, filter_bytes)?)))
            .collect::<Result<_>>()?;
        let store = Self(Arc::new(Shared {
            engine,
            options,
            memory,
            reclaimer: Reclaimer::default(),
            database_options,
            families: RwLock::new(families),
            changing_families: Mutex::new(()),
            barrier_file,
        }));
        store.recall_garbage()?;
        Ok(store)
    }

    /// Creates missing column families and applies changed options. Regions at different schema versions coexist:
    /// the latest version shapes the files.
    pub fn table(&self, schema: TableSchema, retention: Retention) -> Result<Table> {
        let handles = schema.families.iter().map(|family| self.prepare(&schema, family)).collect::<Result<_>>()?;
        Ok(Table::new(self.clone(), schema, retention, handles))
    }

    fn prepare(&self, schema: &TableSchema, family: &FamilySchema) -> Result<Arc<ColumnFamily>> {
        let wanted = Layout::of(family);
        let handle = match self.family(schema.id, family.id) {
            Some(handle) => handle,
            None => self.create_family(schema.id, family.id, wanted)?,
        };
        let mut layout = handle.layout.lock();
        if schema.version >= layout.0 {
            if layout.1 != wanted {
                let settings = wanted.settings();
                let settings = settings.each_ref().map(|(name, value)| (*name, value.as_str()));
                self.db().set_options_cf(handle.handle(), &settings).map_err(error::engine)?;
            }
            *layout = (schema.version, wanted);
        }
        drop(layout);
        Ok(handle)
    }

    fn create_family(&self, table_id: u64, family_id: u64, layout: Layout) -> Result<Arc<ColumnFamily>> {
        let _changing = self.0.changing_families.lock();
        if let Some(handle) = self.family(table_id, family_id) {
            return Ok(handle);
        }
        let filter_bytes = self.0.memory.memtable_filter_bytes(self.0.families.read().len() + 1);
        let options = self.0.memory.family_options(layout, filter_bytes)?;
        self.db().create_cf(ColumnFamily::name(table_id, family_id), &options).map_err(error::engine)?;
        let handle = ColumnFamily::find(&self.0.engine, table_id, family_id, layout, filter_bytes)?;
        self.0.families.write().insert((table_id, family_id), handle.clone());
        Ok(handle)
    }

    pub fn batch(&self) -> Batch<'_> {
        Batch::new(self)
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot::new(&self.0.engine)
    }

    /// Makes all committed batches durable.
    pub fn barrier(&self) -> Result<()> {
        let covered = self.db().latest_sequence_number();
        self.db().flush_wal(true).map_err(error::engine)?;
        // Unsynced: an earlier number is true as well.
        self.0.barrier_file.write_all_at(&covered.to_be_bytes(), 0).map_err(error::io)
    }

    /// The owner's records whose keys start with `prefix`, in key order.
    pub fn meta(&self, prefix: &[u8]) -> Result<Vec<(Bytes, Bytes)>> {
        self.records(META, prefix)
    }

    pub(crate) fn records(&self, kind: u8, prefix: &[u8]) -> Result<Vec<(Bytes, Bytes)>> {
        let prefix = [&[kind], prefix].concat();
        let mut iterator = self.db().raw_iterator();
        let mut records = Vec::new();
        iterator.seek(&prefix);
        while let Some((key, value)) = iterator.item().filter(|(key, _)| key.starts_with(&prefix)) {
            records.push((Bytes::copy_from_slice(&key[1..]), Bytes::copy_from_slice(value)));
            iterator.next();
        }
        iterator.status().map_err(error::engine)?;
        Ok(records)
    }

    /// The table id and family id of each family held here.
    pub fn families(&self) -> Vec<(u64, u64)> {
        self.0.families.read().keys().copied().collect()
    }

    /// The files go once no `Table` names the family.
    pub fn drop_family(&self, table_id: u64, family_id: u64) -> Result<()> {
        let _changing = self.0.changing_families.lock();
        if self.family(table_id, family_id).is_some() {
            // A drop is durable at once, and must not overtake the writes that led to it.
            self.barrier()?;
            self.0.families.write().remove(&(table_id, family_id));
            self.db().drop_cf(&ColumnFamily::name(table_id, family_id)).map_err(error::engine)?;
            self.0.reclaimer.release_log_soon();
        }
        Ok(())
    }

    pub fn flush_table(&self, table_id: u64) -> Result<()> {
        self.families_of(table_id).iter().try_for_each(|family| self.unless_dropped(family, family.flush()))
    }

    /// Rewrites all of the table's files, with today's compression and Bloom filters and without garbage.
    pub fn compact_table(&self, table_id: u64) -> Result<()> {
        self.flush_all()?;
        self.families_of(table_id).iter().try_for_each(|family| self.unless_dropped(family, self.rewrite(family)))
    }

    pub fn stats(&self, table_id: u64) -> Vec<FamilyStats> {
        let stats = |family: &Arc<ColumnFamily>| {
            let files = self.db().get_column_family_metadata_cf(family.handle());
            FamilyStats {
                family_id: family.id,
                memtable_bytes: family.memtable_bytes(),
                sstables: files.file_count as u64,
                sstable_bytes: files.size,
                blob_bytes: family.property("rocksdb.live-blob-file-size"),
                bloom_useful: family.bloom_useful.load(Relaxed),
                bloom_passed: family.bloom_passed.load(Relaxed),
            }
        };
        self.families_of(table_id).iter().map(stats).collect()
    }

    /// Data blocks that RocksDB has looked for, in the cache or on disk.
    pub fn data_blocks_read(&self) -> u64 {
        let count = |ticker| self.0.database_options.get_ticker_count(ticker);
        count(Ticker::BlockCacheDataHit) + count(Ticker::BlockCacheDataMiss)
    }

    /// Whether a commit would wait for compaction.
    pub fn is_stalled(&self) -> bool {
        ["rocksdb.is-write-stopped", "rocksdb.actual-delayed-write-rate"]
            .into_iter()
            .any(|name| self.db().property_int_value(name).is_ok_and(|value| value.unwrap_or(0) > 0))
    }

    /// Ends flushes and compactions for good, so that a shutdown need not wait for `reclaim`. Call it last.
    pub fn stop(&self) {
        self.0.reclaimer.stop();
        self.db().cancel_all_background_work(false);
    }

    pub(crate) fn db(&self) -> &Db {
        &self.0.engine.db
    }

    pub(crate) fn family(&self, table_id: u64, family_id: u64) -> Option<Arc<ColumnFamily>> {
        self.0.families.read().get(&(table_id, family_id)).cloned()
    }

    pub(crate) fn all_families(&self) -> Vec<Arc<ColumnFamily>> {
        self.0.families.read().values().cloned().collect()
    }

    fn families_of(&self, table_id: u64) -> Vec<Arc<ColumnFamily>> {
        self.0.families.read().range((table_id, 0)..=(table_id, u64::MAX)).map(|(_, family)| family.clone()).collect()
    }

    /// Upkeep of a family fails when the family is dropped meanwhile, and that is no failure of the store.
    pub(crate) fn unless_dropped(&self, family: &ColumnFamily, result: Result<()>) -> Result<()> {
        result.or_else(|error| self.family(family.table_id, family.id).map_or(Ok(()), |_| Err(error)))
    }
}

fn check_format(dir: &Path) -> Result<()> {
    let path = dir.join(FORMAT_FILE);
    if !path.exists() {
        let draft = path.with_extension("new");
        let write = || {
            fs::create_dir_all(dir)?;
            fs::write(&draft, FORMAT)?;
            File::open(&draft)?.sync_all()?;
            fs::rename(&draft, &path)
        };
        return write().map_err(error::io);
    }
    let found = fs::read(&path).map_err(error::io)?;
    if found != FORMAT.as_bytes() {
        let (dir, found, known) = (dir.display(), rangebase_proto::text::excerpt(found.trim_ascii()), FORMAT.trim());
        return Err(Error::precondition(format!("{dir} has the format '{found}'; this release reads '{known}'")));
    }
    Ok(())
}

fn check_barrier(dir: &Path, recovered: u64) -> Result<File> {
    let path = dir.join(BARRIER_FILE);
    let file = File::options().write(true).create(true).truncate(false).open(&path).map_err(error::io)?;
    let covered = fs::read(&path).map_err(error::io)?.try_into().map_or(0, u64::from_be_bytes);
    if recovered < covered {
        let message = format!(
            "the write-ahead log in {} is damaged: {} synced writes are gone",
            dir.display(),
            covered - recovered
        );
        return Err(Error::new(Code::Corruption, message));
    }
    Ok(file)
}
