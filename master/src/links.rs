//! Connections to the other servers, by address.

use parking_lot::Mutex;
use rangebase_proto::net::{Connection, Dialer};
use rangebase_proto::{Error, Result};
use std::collections::HashMap;
use std::time::Duration;
use tonic::{Response, Status};

pub struct Links {
    dialer: Dialer,
    connections: Mutex<HashMap<String, Connection>>,
}

impl Links {
    pub fn new(dialer: Dialer) -> Self {
        Self { dialer, connections: Mutex::default() }
    }

    /// Makes one call. A failure's message names the address.
    pub async fn call<A, F>(&self, address: &str, patience: Duration, send: impl FnOnce(Connection) -> F) -> Result<A>
    where
        F: Future<Output = Result<Response<A>, Status>>,
    {
        match tokio::time::timeout(patience, send(self.connection(address)?)).await {
            Ok(Ok(answer)) => Ok(answer.into_inner()),
            Ok(Err(status)) => {
                let error = Error::from(status);
                Err(Error { message: format!("{address}: {error}"), ..error })
            }
            Err(_) => Err(Error::unavailable(format!("{address} did not answer within {patience:?}"))),
        }
    }

    fn connection(&self, address: &str) -> Result<Connection> {
        let mut connections = self.connections.lock();
        if let Some(connection) = connections.get(address) {
            return Ok(connection.clone());
        }
        let connection = self.dialer.dial(address)?;
        connections.insert(address.to_owned(), connection.clone());
        Ok(connection)
    }
}
