//! Reads *meta records*: keys and values of the store's owner, such as a region's applied index.
//!
//! They are in the default column family. A `Batch` writes them atomically with cells.

use crate::{Store, error};
use bytes::Bytes;
use rangebase_proto::KeyRange;
use rangebase_system::fault::Result;
use rocksdb::ReadOptions;

/// The first byte of a meta record's key in RocksDB.
pub const META: u8 = b'm';

impl Store {
    pub fn get_meta(&self, key: &[u8]) -> Result<Option<Bytes>> {
        let key = [&[META], key].concat();
        let value = self.held_record(&key).map_or_else(|| self.db().get(&key).map_err(error::engine), Ok)?;
        Ok(value.map(Bytes::from))
    }

    /// The meta records whose keys start with `prefix`, in key order.
    pub fn meta(&self, prefix: &[u8]) -> Result<Vec<(Bytes, Bytes)>> {
        self.write_back()?;
        self.records(META, prefix)
    }

    /// Shows `visit` the value of each meta record from `low` up to but not including `high`, in key order.
    pub fn visit_meta(&self, low: &[u8], high: &[u8], mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.write_back()?;
        self.visit_records(&[&[META], low].concat(), &[&[META], high].concat(), |_, value| visit(value))
    }

    /// The records whose keys start with the byte `kind` and then `prefix`. The keys are returned without `kind`.
    pub(super) fn records(&self, kind: u8, prefix: &[u8]) -> Result<Vec<(Bytes, Bytes)>> {
        let (range, mut records) = (KeyRange::prefix(&[&[kind], prefix].concat()), Vec::new());
        self.visit_records(&range.start, &range.end, |key, value| {
            records.push((Bytes::copy_from_slice(&key[1..]), Bytes::copy_from_slice(value)));
            Ok(())
        })?;
        Ok(records)
    }

    fn visit_records(&self, low: &[u8], high: &[u8], mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound(high);
        let mut iterator = self.db().raw_iterator_opt(options);
        iterator.seek(low);
        while let Some((key, value)) = iterator.item() {
            visit(key, value)?;
            iterator.next();
        }
        iterator.status().map_err(error::engine)
    }
}
