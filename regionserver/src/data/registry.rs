//! Lists the requests that have a task, for as long as they do.

use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;

const SHARD_BITS: u32 = 4;

/// By address, in shards, so that threads seldom meet at a lock.
pub struct Registry<T>([Mutex<BTreeMap<usize, Arc<T>>>; 1 << SHARD_BITS]);

/// Dropping it takes the item off the list.
pub struct Registered<'a, T> {
    shard: &'a Mutex<BTreeMap<usize, Arc<T>>>,
    address: usize,
}

impl<T> Registry<T> {
    pub fn new() -> Self {
        Self(std::array::from_fn(|_| Mutex::default()))
    }

    pub fn add(&self, item: Arc<T>) -> Registered<'_, T> {
        let address = Arc::as_ptr(&item).addr();
        // Addresses of one size have their low bits in common, so they are mixed.
        let shard = &self.0[((address as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SHARD_BITS)) as usize];
        shard.lock().insert(address, item);
        Registered { shard, address }
    }

    pub fn list(&self) -> Vec<Arc<T>> {
        let mut items = Vec::new();
        self.0.iter().for_each(|shard| items.extend(shard.lock().values().cloned()));
        items
    }
}

impl<T> Drop for Registered<'_, T> {
    fn drop(&mut self) {
        // Freed after the lock.
        let _item = self.shard.lock().remove(&self.address);
    }
}
