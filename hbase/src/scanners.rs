//! The scanners that clients hold open between calls, for the RPC and Thrift ports alike.

use crate::memory::{Account, CallMemory, Charge, TICK_INTERVAL};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

pub const OPEN_SCANNERS: usize = 10_000;
/// What each open scanner takes outside the budget, so that the limit on their number holds in a small one too.
const FREE_SCANNER_BYTES: usize = 2 << 10;
/// While scanners wait for memory, one that holds some is closed after so long without a call.
const PRESSURE_IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// One port's open scanners, by id. As in HBase, any connection may use one.
pub struct ScannerRegistry<S> {
    pub idle_timeout: Duration,
    account: Account,
    open: Mutex<HashMap<u64, Registered<S>>>,
}

/// A scanner, with the time of its last call.
type Registered<S> = (Arc<OpenScanner<S>>, Instant);

/// A registered scanner. It does not expire while a call holds it.
pub struct OpenScanner<S> {
    /// A call takes the scanner out, so one that is cut off midway leaves none that has skipped rows.
    pub state: tokio::sync::Mutex<Option<(S, Charge)>>,
    /// The number that the next call must have, in a protocol that numbers them.
    pub next_call: AtomicU64,
}

impl<S> ScannerRegistry<S> {
    pub fn new(idle_timeout: Duration, memory: &CallMemory) -> Self {
        Self { idle_timeout, account: memory.account(), open: Mutex::default() }
    }

    /// A new scanner's charge, of no bytes yet.
    pub fn charge(&self) -> Charge {
        self.account.charge()
    }

    /// Returns the scanner's id, or `None` if [`OPEN_SCANNERS`] are open. `new_id` should draw at random, so that an
    /// id from before a restart, or from another gateway, does not find somebody else's scan.
    pub fn insert(&self, scanner: S, charge: Charge, new_id: impl Fn() -> u64) -> Option<u64> {
        let mut open = Some(self.open.lock()).filter(|open| open.len() < OPEN_SCANNERS)?;
        let id = std::iter::repeat_with(new_id).find(|id| !open.contains_key(id))?;
        let scanner = OpenScanner { state: Some((scanner, charge)).into(), next_call: 0.into() };
        open.insert(id, (scanner.into(), Instant::now()));
        Some(id)
    }

    /// Looks a scanner up, and restarts its idle timeout.
    pub fn find(&self, id: u64) -> Option<Arc<OpenScanner<S>>> {
        let mut open = self.open.lock();
        let (scanner, used) = open.get_mut(&id)?;
        *used = Instant::now();
        Some(scanner.clone())
    }

    /// Returns whether the scanner was open.
    pub fn remove(&self, id: u64) -> bool {
        self.open.lock().remove(&id).is_some()
    }

    pub async fn expire_idle(&self) {
        loop {
            tokio::time::sleep((self.idle_timeout / 10).clamp(Duration::from_millis(10), TICK_INTERVAL)).await;
            self.open.lock().retain(|_, (scanner, used)| {
                let Some(idle) = Arc::get_mut(scanner) else {
                    *used = Instant::now();
                    return true;
                };
                let is_in_the_way = idle.state.get_mut().as_ref().is_some_and(|(_, charge)| charge.is_in_the_way());
                used.elapsed() < self.idle_timeout && !(is_in_the_way && used.elapsed() >= PRESSURE_IDLE_TIMEOUT)
            });
        }
    }
}

/// Makes a scanner's charge cover `bytes` until its next call. False if memory is short: it must then be closed.
pub async fn hold_memory(charge: &Charge, bytes: usize) -> bool {
    let bytes = bytes.saturating_sub(FREE_SCANNER_BYTES);
    let added = charge.add(bytes.saturating_sub(charge.bytes())).await;
    charge.settle(bytes);
    added.is_ok()
}
