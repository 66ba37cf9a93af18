//! What a gRPC service needs, and cannot have yet: services are routed before the server has an id or a store.

use rangebase_proto::{Error, Result};
use std::sync::{Arc, OnceLock};

/// Filled once. Clones share it.
#[derive(Clone)]
pub struct Slot<T>(Arc<OnceLock<T>>);

impl<T> Slot<T> {
    pub fn empty() -> Self {
        Self(Arc::default())
    }

    pub fn fill(&self, value: T) {
        self.0.get_or_init(|| value);
    }

    pub fn get(&self) -> Result<&T> {
        self.0.get().ok_or_else(|| Error::unavailable("the region server is starting, or its data is damaged"))
    }
}
