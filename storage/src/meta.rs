//! Reads of the owner's records that cost no more than what they find.

use crate::store::META;
use crate::{Store, error};
use bytes::Bytes;
use rangebase_proto::Result;
use rocksdb::ReadOptions;

impl Store {
    pub fn get_meta(&self, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.db().get([&[META], key].concat()).map_err(error::engine)?.map(Bytes::from))
    }

    /// Shows `visit` the value of each record from `low` up to but not including `high`, in key order.
    pub fn visit_meta(&self, low: &[u8], high: &[u8], mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound([&[META], high].concat());
        let mut iterator = self.db().raw_iterator_opt(options);
        iterator.seek([&[META], low].concat());
        while let Some(value) = iterator.value() {
            visit(value)?;
            iterator.next();
        }
        iterator.status().map_err(error::engine)
    }
}
