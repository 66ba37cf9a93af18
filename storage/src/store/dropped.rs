//! Keeps a dropped family open until RocksDB is done with the SSTables that it had replaced.
//!
//! Such a file waits in a queue, and a *purge* then takes its blocks out of the cache and deletes it. For that RocksDB
//! reads the family's options, which it frees with the family's last handle, whether or not a file still waits. The
//! files that a family has in use at its drop are purged without that look.

use crate::Store;
use crate::engine::ColumnFamily;
use std::sync::Arc;

#[derive(Default)]
pub struct DroppedFamilies(Vec<Arc<ColumnFamily>>);

impl DroppedFamilies {
    pub fn add(&mut self, family: Arc<ColumnFamily>) {
        self.0.push(family);
    }
}

impl Store {
    /// Lets go of the dropped families with no file that is yet to join the queue, none in it, and none in a purge. A
    /// file passes through in that order, so the checks must be in it too.
    ///
    /// It lists the store's folder and may wait for a flush, so call it once for a batch of drops, and under no lock.
    pub fn close_dropped_families(&self) {
        let engine = &self.0.engine;
        let has_no_old_version = |family: &mut Arc<ColumnFamily>| family.property("rocksdb.num-live-versions") == 1;
        let ready: Vec<_> = self.0.dropped.lock().0.extract_if(.., has_no_old_version).collect();
        if ready.is_empty() {
            return;
        }
        let is_queue_empty = || engine.db.property_int_value("rocksdb.obsolete-sst-files-size") == Ok(Some(0));
        if !is_queue_empty() {
            engine.finish_purges();
        }
        if is_queue_empty() { engine.finish_purges() } else { self.0.dropped.lock().0.extend(ready) }
    }
}

impl Drop for DroppedFamilies {
    /// The store is closing. Once its compactions have ended, nothing keeps a file from the purge.
    fn drop(&mut self) {
        if let Some(engine) = self.0.first().map(|family| family.engine()) {
            engine.db.cancel_all_background_work(true);
            engine.finish_purges();
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::engine::ColumnFamily;
    use crate::{Options, Retention, Store};
    use rangebase_proto::{FamilySchema, TableSchema};
    use std::sync::{Arc, Weak};
    use std::time::{Duration, Instant};

    /// A new family with two files.
    fn filled(store: &Store, id: u64) -> Arc<ColumnFamily> {
        let families = vec![FamilySchema { id, name: "f".into(), ..Default::default() }];
        store.table(TableSchema { id, families, ..Default::default() }, Retention::default()).unwrap();
        let family = store.family(id, id).unwrap();
        for value in ["old", "new"] {
            store.db().put_cf(family.handle(), "key", value).unwrap();
            family.flush().unwrap();
        }
        family
    }

    fn fill_and_drop(store: &Store, id: u64, replaces: bool) -> Weak<ColumnFamily> {
        let family = filled(store, id);
        if replaces {
            family.compact_range(None, 0.0);
        }
        store.drop_family(id, id).unwrap();
        store.close_dropped_families();
        Arc::downgrade(&family)
    }

    #[test]
    fn a_family_stays_open_while_a_reader_has_its_replaced_files() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path(), Options::new(8 << 20)).unwrap();
        let family = filled(&store, 1);
        let reader = store.db().raw_iterator_cf(family.handle());
        family.compact_range(None, 0.0);
        store.drop_family(1, 1).unwrap();
        store.reclaim().unwrap();
        assert_eq!(Arc::strong_count(&family), 2);
        drop(reader);
        store.reclaim().unwrap();
        assert_eq!(Arc::strong_count(&family), 1);
    }

    #[test]
    fn a_family_stays_open_while_a_replaced_file_is_queued() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path(), Options::new(8 << 20)).unwrap();
        store.db().disable_file_deletions().unwrap();
        assert_eq!(fill_and_drop(&store, 1, false).strong_count(), 0);
        let waiting = [2, 3].map(|id| fill_and_drop(&store, id, true));
        store.reclaim().unwrap();
        assert!(waiting.iter().all(|family| family.strong_count() == 1));

        store.db().enable_file_deletions().unwrap();
        let deadline = Instant::now() + Duration::from_secs(60);
        while waiting.iter().any(|family| family.strong_count() > 0) {
            assert!(Instant::now() < deadline, "a family stays open");
            store.reclaim().unwrap();
        }
    }
}
