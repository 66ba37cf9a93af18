//! A row's head with its family and key, in one allocation, so that a hit in the cache touches little memory.

use crate::engine::ColumnFamily;
use std::sync::Arc;

/// The family's serial number, and the length of the key.
const PREFIX_BYTES: usize = 12;

/// Cheap to clone. Its bytes are the prefix, the key and the value, which is empty if the row has been removed.
#[derive(Clone)]
pub struct CachedHead(Arc<[u8]>);

impl CachedHead {
    pub fn new(family: &ColumnFamily, key: &[u8], value: Option<&[u8]>) -> Self {
        // An empty value is damage. A byte that fails to decode takes its place, or it would read as a removed row.
        let value = value.map_or(&[][..], |value| if value.is_empty() { &[0] } else { value });
        let mut shared: Arc<[u8]> = std::iter::repeat_n(0, PREFIX_BYTES + key.len() + value.len()).collect();
        let mut rest = Arc::get_mut(&mut shared).expect("it has no clone yet");
        for part in [&family.caching.serial.to_ne_bytes()[..], &(key.len() as u32).to_ne_bytes(), key, value] {
            rest.split_off_mut(..part.len()).expect("there is room for each part").copy_from_slice(part);
        }
        Self(shared)
    }

    fn parts(&self) -> (u64, &[u8], &[u8]) {
        let (serial, rest) = self.0.split_first_chunk().expect("it has a prefix");
        let (key_bytes, rest) = rest.split_first_chunk().expect("it has a prefix");
        let (key, value) = rest.split_at(u32::from_ne_bytes(*key_bytes) as usize);
        (u64::from_ne_bytes(*serial), key, value)
    }

    pub fn key(&self) -> &[u8] {
        self.parts().1
    }

    pub fn value(&self) -> Option<&[u8]> {
        Some(self.parts().2).filter(|value| !value.is_empty())
    }

    /// Sorts the heads of one family together, in RocksDB's order.
    pub fn place(&self) -> (u64, &[u8]) {
        let (serial, key, _) = self.parts();
        (serial, key)
    }

    pub fn is(&self, family: &ColumnFamily, key: &[u8]) -> bool {
        self.place() == (family.caching.serial, key)
    }

    pub fn is_clone_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }
}
