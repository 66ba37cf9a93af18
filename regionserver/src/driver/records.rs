//! Changes to the server's records, gathered by the driver and written by another thread in one batch.

use super::Driver;
use crate::apply::Applier;
use crate::region::Record;
use prost::Message;
use rangebase_storage::{Batch, Store};
use rangebase_system::fault::Result;

#[derive(Default)]
pub(super) struct Records {
    /// Replicas whose records go. These are deleted before any are written.
    pub erased: Vec<Box<Applier>>,
    /// Replicas whose records are written. Their appliers then return to them.
    pub saved: Vec<Box<Applier>>,
    /// Each key with its new value, or none.
    others: Vec<([u8; 9], Option<Vec<u8>>)>,
    pub syncs: bool,
}

impl Records {
    pub(super) fn synced() -> Self {
        Self { syncs: true, ..Self::default() }
    }

    pub(super) fn put(&mut self, kind: Record, id: u64, value: &impl Message) {
        self.others.push((kind.key(id), Some(value.encode_to_vec())));
    }

    pub(super) fn delete(&mut self, kind: Record, id: u64) {
        self.others.push((kind.key(id), None));
    }

    /// Blocks.
    pub(super) fn commit(mut self, mut batch: Batch<'_>, store: &Store) -> Result<Vec<Box<Applier>>> {
        self.erased.iter_mut().try_for_each(|applier| applier.machine.erase(&mut batch))?;
        self.saved.iter_mut().for_each(|applier| applier.machine.save(&mut batch));
        for (key, value) in self.others {
            match value {
                Some(value) => batch.put_meta(&key, value),
                None => batch.delete_meta(&key),
            }
        }
        batch.commit()?;
        if self.syncs {
            store.sync_wal()?;
        }
        Ok(self.saved)
    }
}

impl Driver {
    pub(super) fn persist_records(
        &mut self,
        records: Records,
        then: impl FnOnce(&mut Self) -> Result<()> + Send + 'static,
    ) {
        self.persist(
            move |node| records.commit(node.store.batch(), &node.store),
            |driver, saved| {
                saved.into_iter().for_each(|applier| driver.take_changed(applier));
                then(driver)
            },
        );
    }
}
