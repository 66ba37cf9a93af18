//! One connection for each address.

use super::{Connection, Dialer};
use crate::{Error, Result};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::time::Duration;
use tonic::{Response, Status};

/// A cache of connections. Any thread may use it, and no method waits: a connection opens at its first call.
pub struct Connections {
    dialer: Dialer,
    by_address: Mutex<HashMap<String, Connection>>,
}

impl Connections {
    pub fn new(dialer: Dialer) -> Self {
        Self { dialer, by_address: Mutex::default() }
    }

    /// Fails only for an address that is malformed.
    pub fn to(&self, address: &str) -> Result<Connection> {
        let mut by_address = self.by_address.lock();
        if !by_address.contains_key(address) {
            by_address.insert(address.to_owned(), self.dialer.dial(address)?);
        }
        Ok(by_address[address].clone())
    }

    pub fn retain(&self, is_wanted: impl Fn(&str) -> bool) {
        self.by_address.lock().retain(|address, _| is_wanted(address));
    }
}

/// The answer to a gRPC call, or `Unavailable` after `timeout`.
pub async fn within<A>(timeout: Duration, call: impl Future<Output = Result<Response<A>, Status>>) -> Result<A> {
    let answer = tokio::time::timeout(timeout, call).await;
    Ok(answer.map_err(|_| Error::unavailable(format!("no answer came within {timeout:?}")))??.into_inner())
}
