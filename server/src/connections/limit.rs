//! How many connections a process may accept, and who gets them when they run short.
//!
//! Only its first call tells whether a connection to the gRPC port is a client's or a server's. Until then it is
//! *pending*, and the oldest pending connection is closed when a new one needs its slot. Clients never get every slot.
//! So servers get in however many clients there are, and so do probes and metrics, whose connections stay pending.

use parking_lot::Mutex;
use rangebase_proto::net::Hangup;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

/// Descriptors for two Raft logs of 32 each, and 32 for the runtime, the listeners and locks.
const FIXED_FILES: u64 = 96;
/// Enough for a small cluster and its operator, where the limit on open files leaves none.
const LEAST_CONNECTIONS: usize = 16;
/// Bounds the memory of handshakes.
const MOST_PENDING: usize = 4096;
/// How long a new connection waits for an evicted one to close and give up its slot.
const EVICTION_TIMEOUT: Duration = Duration::from_secs(1);

/// How many connections may be open, and how many of them may be clients.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Shares {
    total: usize,
    /// Clients on all ports together.
    clients: usize,
    /// With so many clients, HBase's ports take no more. Their idle connections then cannot lock the operator out.
    clients_for_gateways: usize,
}

impl Shares {
    /// The cell store takes up to half of the open files. A quarter of what then remains is left for the connections
    /// that this process opens, and for files in transit.
    fn new(open_files: u64, stores_cells: bool) -> Self {
        let spare = (if stores_cells { open_files / 2 } else { open_files }).saturating_sub(FIXED_FILES);
        let total = ((spare / 4 * 3).min(u32::MAX.into()) as usize).max(LEAST_CONNECTIONS);
        Self { total, clients: total * 3 / 4, clients_for_gateways: total * 5 / 8 }
    }
}

/// The budget of connections that all ports of a process share.
///
/// Any Tokio task may use it. It blocks only on a short lock, which is never held across a wait.
pub struct ConnectionLimit {
    shares: Shares,
    free: Arc<Semaphore>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last_id: u64,
    /// The ids of the connections that count as clients.
    clients: BTreeSet<u64>,
    /// By id, so the oldest is first. Cancelling the token closes the connection.
    pending: BTreeMap<u64, CancellationToken>,
}

/// One connection's share of the budget, returned on drop. The connection's task owns it, and its calls refer to it.
pub struct Slot {
    limit: Arc<ConnectionLimit>,
    id: u64,
    evicted: CancellationToken,
    _permit: OwnedSemaphorePermit,
    /// Closes the connection. Every call gets a clone of this one, as the data service tells connections apart by it.
    pub hangup: Hangup,
}

impl ConnectionLimit {
    pub fn new(open_files: u64, stores_cells: bool) -> Arc<Self> {
        let shares = Shares::new(open_files, stores_cells);
        if shares.total == LEAST_CONNECTIONS {
            tracing::warn!("a limit of {open_files} open files is too low for a server: raise it to 1024 or more");
        }
        metrics::gauge!("rangebase_connections_limit").set(shares.total as f64);
        Arc::new(Self { shares, free: Arc::new(Semaphore::new(shares.total)), state: Mutex::default() })
    }

    pub async fn admit_pending(self: Arc<Self>) -> Option<Arc<Slot>> {
        let slot = self.take_slot().await?;
        let mut state = self.state.lock();
        if state.pending.len() >= MOST_PENDING {
            state.evict();
        }
        state.pending.insert(slot.id, slot.evicted.clone());
        Some(slot)
    }

    /// Whoever connects to one of HBase's ports is a client.
    pub async fn admit_to_gateway(self: Arc<Self>) -> Option<Arc<Slot>> {
        let has_room = |state: &State| state.clients.len() < self.shares.clients_for_gateways;
        if !has_room(&self.state.lock()) {
            return None;
        }
        let slot = self.take_slot().await?;
        // Another port may have taken the room meanwhile.
        let mut state = self.state.lock();
        if !has_room(&state) {
            return None;
        }
        state.clients.insert(slot.id);
        Some(slot)
    }

    async fn take_slot(self: &Arc<Self>) -> Option<Arc<Slot>> {
        let permit = match self.free.clone().try_acquire_owned() {
            Ok(permit) => permit,
            Err(_) => {
                self.state.lock().evict()?;
                timeout(EVICTION_TIMEOUT, self.free.clone().acquire_owned()).await.ok()?.ok()?
            }
        };
        let mut state = self.state.lock();
        state.last_id += 1;
        metrics::gauge!("rangebase_connections").increment(1);
        let evicted = CancellationToken::new();
        let token = evicted.clone();
        let hangup = Hangup(Arc::new(move || token.cancel()));
        Some(Arc::new(Slot { limit: self.clone(), id: state.last_id, evicted, _permit: permit, hangup }))
    }
}

impl State {
    /// Tells the oldest pending connection to close. `None` if no connection is pending.
    fn evict(&mut self) -> Option<()> {
        self.pending.pop_first()?.1.cancel();
        metrics::counter!("rangebase_connections_evicted_total").increment(1);
        Some(())
    }
}

impl Slot {
    /// Ends when the connection must close: to make room for another, or because its caller takes no replies.
    pub fn evicted(&self) -> WaitForCancellationFutureOwned {
        self.evicted.clone().cancelled_owned()
    }

    /// Marks the connection as a server's, so that it is never evicted.
    pub fn keep_for_server(&self) {
        self.limit.state.lock().pending.remove(&self.id);
    }

    /// Marks the connection as a client's. False if clients have all their slots: it then stays pending, and may ask
    /// again.
    pub fn keep_for_client(&self) -> bool {
        let mut state = self.limit.state.lock();
        if state.pending.contains_key(&self.id) {
            if state.clients.len() >= self.limit.shares.clients {
                return false;
            }
            state.pending.remove(&self.id);
            state.clients.insert(self.id);
        }
        !self.evicted.is_cancelled()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut state = self.limit.state.lock();
        state.pending.remove(&self.id);
        state.clients.remove(&self.id);
        metrics::gauge!("rangebase_connections").decrement(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connections_leave_storage_its_descriptors() {
        assert_eq!(Shares::new(1024, true), Shares { total: 312, clients: 234, clients_for_gateways: 195 });
        assert_eq!(Shares::new(1024, false).total, 696);
        assert_eq!(Shares::new(64, true).total, LEAST_CONNECTIONS);
        assert!(Shares::new(u64::MAX, false).total <= Semaphore::MAX_PERMITS);
    }

    #[tokio::test]
    async fn servers_get_in_when_clients_and_silent_callers_hold_every_slot() {
        let limit = ConnectionLimit::new(1024, true);
        let pending = async || limit.clone().admit_pending().await;
        let mut clients = Vec::new();
        while let Some(slot) = limit.clone().admit_to_gateway().await {
            clients.push(slot);
        }
        assert_eq!(clients.len(), limit.shares.clients_for_gateways);
        while let Some(slot) = pending().await.filter(|slot| slot.keep_for_client()) {
            clients.push(slot);
        }
        assert_eq!(clients.len(), limit.shares.clients);

        while limit.free.available_permits() > 0 {
            let silent = pending().await.unwrap();
            tokio::spawn(async move { silent.evicted().await });
        }
        let mut servers = Vec::new();
        while let Some(slot) = pending().await {
            slot.keep_for_server();
            servers.push(slot);
        }
        assert_eq!(servers.len(), limit.shares.total - limit.shares.clients);

        clients.pop();
        assert!(pending().await.unwrap().keep_for_client());
    }
}
