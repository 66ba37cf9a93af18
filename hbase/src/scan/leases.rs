//! The scanners that clients hold open, each for as long as it is used.

use super::scanner::Scanner;
use crate::exception::{Class, Exception, Result};
use crate::memory::{Account, Budget, Charge, TICK, is_expired};
use parking_lot::Mutex;
use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

const OPEN_SCANNERS: usize = 10_000;
/// Some clients ask once more after the end, and must not be told that their scanner was lost.
const ENDED_REMEMBERED: usize = 16_384;

pub struct Scanners {
    pub lease: Duration,
    /// Starts at random, so that an id from before a restart or from another gateway finds nothing.
    next_id: AtomicU64,
    account: Account,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    open: HashMap<u64, Slot>,
    ended: VecDeque<u64>,
}

struct Slot {
    /// A call takes it out, so one that is cut off midway leaves no scanner that has skipped rows.
    scanner: Option<(Box<Scanner>, Charge)>,
    next_call: u64,
    used: Instant,
}

impl Slot {
    fn count_call(&mut self, number: Option<u64>) -> Result<()> {
        self.used = Instant::now();
        match number {
            Some(number) if number != self.next_call => {
                let text = format!("the scanner expected call {} and got {number}", self.next_call);
                return Err(Exception::new(Class::OutOfOrderScan, text));
            }
            Some(_) => self.next_call += 1,
            None => {}
        }
        Ok(())
    }
}

impl Scanners {
    pub fn new(lease: Duration, budget: &Budget) -> Self {
        let next_id = AtomicU64::new(rand::random_range(1..1 << 62));
        Self { lease, next_id, account: budget.account(), state: Mutex::default() }
    }

    /// The id and the empty charge of a new scanner.
    pub fn begin(&self) -> (u64, Charge) {
        (self.next_id.fetch_add(1, Relaxed), self.account.charge())
    }

    /// `None` if the scanner has ended.
    pub fn take(&self, id: u64, call_number: Option<u64>) -> Result<Option<(Box<Scanner>, Charge)>> {
        self.with_slot(id, |slot| {
            slot.count_call(call_number)?;
            let busy = || Exception::new(Class::OutOfOrderScan, "the scanner's previous call has not ended");
            slot.scanner.take().ok_or_else(busy)
        })
    }

    pub fn renew(&self, id: u64, call_number: Option<u64>) -> Result<()> {
        self.with_slot(id, |slot| slot.count_call(call_number)).map(drop)
    }

    fn with_slot<T>(&self, id: u64, act: impl FnOnce(&mut Slot) -> Result<T>) -> Result<Option<T>> {
        let State { open, ended } = &mut *self.state.lock();
        match open.get_mut(&id) {
            Some(slot) => act(slot).map(Some),
            None if ended.iter().rev().any(|&ended| ended == id) => Ok(None),
            None => {
                let text = format!(
                    "scanner {id} is unknown here; an idle one is closed after {:?}, or sooner if memory is short",
                    self.lease
                );
                Err(Exception::new(Class::UnknownScanner, text))
            }
        }
    }

    pub fn keep(&self, id: u64, scanner: Box<Scanner>, charge: Charge) -> Result<()> {
        let open = &mut self.state.lock().open;
        if open.len() >= OPEN_SCANNERS && !open.contains_key(&id) {
            let text = format!("{OPEN_SCANNERS} scanners are open, which is the limit");
            return Err(Exception::new(Class::RegionTooBusy, text));
        }
        let next_call = open.get(&id).map_or(0, |slot| slot.next_call);
        open.insert(id, Slot { scanner: Some((scanner, charge)), next_call, used: Instant::now() });
        Ok(())
    }

    /// The scan has ended well.
    pub fn close(&self, id: u64) {
        let mut state = self.state.lock();
        state.open.remove(&id);
        if state.ended.len() == ENDED_REMEMBERED {
            state.ended.pop_front();
        }
        state.ended.push_back(id);
    }

    /// The scan has failed, so a further call must fail too.
    pub fn discard(&self, id: u64) {
        self.state.lock().open.remove(&id);
    }

    pub async fn expire_idle(&self) {
        loop {
            tokio::time::sleep((self.lease / 10).clamp(Duration::from_millis(10), TICK)).await;
            self.state.lock().open.retain(|_, slot| {
                let charge = slot.scanner.as_ref().map(|(_, charge)| charge);
                !is_expired(slot.used.elapsed(), self.lease, charge)
            });
        }
    }
}
