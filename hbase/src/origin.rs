//! For whom a task calls, so that a region server in this process can name the client and not the gateway.
//!
//! All of a connection's calls run in its one task, so this need not be passed through the Rust client.

use std::net::SocketAddr;
use std::sync::{Arc, Weak};

tokio::task_local! {
    static ORIGIN: Origin;
    static SCANNER: Weak<()>;
}

/// The connection that a task serves.
#[derive(Clone, Copy)]
pub struct Origin {
    pub address: Option<SocketAddr>,
    pub protocol: &'static str,
}

impl Origin {
    /// Without an address in a task of the gateway's own.
    pub fn of_task() -> Self {
        ORIGIN.try_get().unwrap_or(Self { address: None, protocol: "hbase" })
    }

    /// While the task reads a page: a reference that dies when the scanner is closed.
    pub fn scanner_of_task() -> Option<Weak<()>> {
        SCANNER.try_with(Weak::clone).ok()
    }

    pub(crate) fn serve<F: Future>(self, connection: F) -> impl Future<Output = F::Output> {
        ORIGIN.scope(self, connection)
    }
}

pub fn for_scanner<F: Future>(open: &Arc<()>, page: F) -> impl Future<Output = F::Output> + use<F> {
    SCANNER.scope(Arc::downgrade(open), page)
}
