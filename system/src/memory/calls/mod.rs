//! Admission of calls that learn their size as they go: those of the HBase, Thrift, admin and HTTP ports.
//!
//! A call takes its bytes from the first of these that has them:
//!
//! 1. The *reserve*, an eighth of the budget, while the call is small. Large calls therefore never delay small ones.
//!    Each connection also has an allowance, which it gets even when other connections have spent the reserve.
//! 2. The *pool*, which is the rest, in order of arrival.
//! 3. The *overdraft*, which one call has at a time, also in order of arrival. That call takes all that it needs.
//!
//! Calls wait for more while they hold some. That cannot deadlock: the call with the overdraft never waits here, and
//! passes it on when it ends. So memory in use is at most the budget, the allowances, one call, and the *debt* of
//! [`Charge::add_spent`].

#[cfg(test)]
mod tests;

use super::{ByteBudget, Counted};
use parking_lot::Mutex;
use rangebase_proto::{Code, Error, Result};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

/// The most that a small call holds, and a connection's allowance.
pub const SMALL_BYTES: usize = 64 << 10;
/// Long enough for several stalled holders to be cut off, and well within the 60 s that HBase's clients wait.
const LONGEST_WAIT: Duration = Duration::from_secs(20);

/// The memory of some ports' calls. Clones share it.
#[derive(Clone)]
pub struct CallMemory(Arc<Sources>);

struct Sources {
    reserve: ByteBudget,
    pool: ByteBudget,
    /// One permit.
    overdraft: Semaphore,
    overdrawn: ByteBudget,
    debt: ByteBudget,
    /// Calls that wait for the pool or for the overdraft.
    waiting: AtomicUsize,
}

impl CallMemory {
    pub fn new(bytes: usize) -> Self {
        let [reserve, pool, overdrawn, debt] = [bytes / 8, bytes - bytes / 8, 0, 0].map(ByteBudget::new);
        Self(Arc::new(Sources { reserve, pool, overdraft: Semaphore::new(1), overdrawn, debt, waiting: 0.into() }))
    }

    /// For one connection.
    pub fn account(&self) -> Account {
        let allowance = ByteBudget::new(SMALL_BYTES);
        Account(Arc::new(AccountState { sources: self.0.clone(), allowance, gone: CancellationToken::new() }))
    }

    pub fn used(&self) -> usize {
        let Sources { reserve, pool, overdrawn, debt, .. } = &*self.0;
        reserve.used() + pool.used() + overdrawn.used() + debt.used()
    }

    pub fn limit(&self) -> usize {
        self.0.reserve.limit() + self.0.pool.limit()
    }

    /// What a new call can take from the pool without waiting.
    pub fn free(&self) -> usize {
        if self.0.pool.has_waiters() { 0 } else { self.0.pool.free() }
    }

    /// Whether a call waits for room.
    pub fn is_pressed(&self) -> bool {
        self.0.waiting.load(Relaxed) > 0
    }
}

/// What the calls of one connection share.
#[derive(Clone)]
pub struct Account(Arc<AccountState>);

struct AccountState {
    sources: Arc<Sources>,
    /// Its bytes of the reserve.
    allowance: ByteBudget,
    gone: CancellationToken,
}

impl Account {
    /// A new call's charge, of no bytes yet.
    pub fn charge(&self) -> Charge {
        Charge { account: self.clone(), held: Mutex::default(), turn: tokio::sync::Mutex::new(()) }
    }

    /// The caller has gone: its reads and its waits for room end, now and from now on. Its writes go on.
    pub fn abandon(&self) {
        self.0.gone.cancel();
    }

    fn take_from_reserve(&self, bytes: usize) -> bool {
        let (allowance, reserve) = (&self.0.allowance, &self.0.sources.reserve);
        allowance.add(bytes);
        let fits = reserve.add_if(bytes, |used| used + bytes <= reserve.limit() || allowance.used() <= SMALL_BYTES);
        if !fits {
            allowance.release(bytes);
        }
        fits
    }
}

/// One call's bytes, which return to the budget when it is dropped. The actions of a batch share it.
pub struct Charge {
    account: Account,
    held: Mutex<Held>,
    /// Only one action waits in the budget's queues. A second would wait there for its own call's overdraft.
    turn: tokio::sync::Mutex<()>,
}

/// Bytes by source.
#[derive(Default)]
struct Held {
    reserve: usize,
    pool: usize,
    /// `Some` while this call has the overdraft.
    overdraft: Option<usize>,
    debt: usize,
}

impl Held {
    fn total(&self) -> usize {
        self.reserve + self.pool + self.overdraft.unwrap_or(0) + self.debt
    }
}

impl Charge {
    fn sources(&self) -> &Sources {
        &self.account.0.sources
    }

    pub fn bytes(&self) -> usize {
        self.held.lock().total()
    }

    /// Whether calls wait for room, and this one holds what they could use.
    pub fn is_in_the_way(&self) -> bool {
        let (held, Sources { waiting, pool, .. }) = (self.held.lock(), self.sources());
        (held.overdraft.is_some() || held.debt > 0) && waiting.load(Relaxed) > 0 || held.pool > 0 && pool.has_waiters()
    }

    /// Never takes the overdraft, so it suits a holder that may last long.
    pub fn try_add_within_budget(&self, bytes: usize) -> bool {
        self.add_within_budget(&mut self.held.lock(), bytes)
    }

    fn add_within_budget(&self, held: &mut Held, bytes: usize) -> bool {
        let sources = self.sources();
        if bytes == 0 {
        } else if let Some(overdraft) = &mut held.overdraft {
            *overdraft += bytes;
            sources.overdrawn.add(bytes);
        } else if held.total() + bytes <= SMALL_BYTES && self.account.take_from_reserve(bytes) {
            held.reserve += bytes;
        } else if !sources.pool.has_waiters() && sources.pool.add_if(bytes, |used| used + bytes <= sources.pool.limit())
        {
            held.pool += bytes;
        } else {
            return false;
        }
        true
    }

    pub fn try_add(&self, bytes: usize) -> bool {
        let held = &mut *self.held.lock();
        self.add_within_budget(held, bytes)
            || self.sources().overdraft.try_acquire().map(|permit| self.overdraw(held, permit, bytes)).is_ok()
    }

    /// Moves what the call has of the pool to the overdraft, which makes room for those behind it.
    fn overdraw(&self, held: &mut Held, permit: SemaphorePermit<'_>, bytes: usize) {
        assert!(held.overdraft.is_none(), "there is one overdraft");
        permit.forget();
        let pooled = std::mem::take(&mut held.pool);
        held.overdraft = Some(pooled + bytes);
        self.sources().overdrawn.add(pooled + bytes);
        self.sources().pool.release(pooled);
    }

    /// Waits for room. The future must be polled until it ends or is dropped, as others may queue behind it.
    pub async fn add(&self, bytes: usize) -> Result<()> {
        // The rare path is boxed to keep the future of a get or a put small.
        if self.try_add(bytes) { Ok(()) } else { Box::pin(self.wait(bytes, false)).await }
    }

    async fn wait(&self, bytes: usize, needs_overdraft: bool) -> Result<()> {
        let sources = self.sources();
        let _waiting = Counted::new(&sources.waiting, 1);
        metrics::counter!("rangebase_memory_waits_total").increment(1);
        let wait = async {
            let _turn = self.turn.lock().await;
            let (has_overdraft, total) = {
                let held = self.held.lock();
                (held.overdraft.is_some(), held.total() + bytes)
            };
            if (has_overdraft || !needs_overdraft) && self.try_add(bytes) {
                return;
            }
            // A call that the pool can never hold must not keep it from others.
            let may_fit = !needs_overdraft && total <= sources.pool.limit();
            tokio::select! {
                biased;
                () = sources.pool.add_when(bytes, |used| used + bytes <= sources.pool.limit()), if may_fit => {
                    self.held.lock().pool += bytes;
                }
                Ok(permit) = sources.overdraft.acquire() => self.overdraw(&mut self.held.lock(), permit, bytes),
            }
        };
        // If Tokio made it yield before it has queued, another action of this call could take the overdraft meanwhile,
        // and it would then wait for its own call.
        self.unless_abandoned(timeout(LONGEST_WAIT, tokio::task::unconstrained(wait))).await?.map_err(|_| {
            metrics::counter!("rangebase_overloaded_total").increment(1);
            Error::new(Code::Overloaded, "the server has no memory left for this call: retry, or ask for less")
        })
    }

    async fn unless_abandoned<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let done = self.account.0.gone.run_until_cancelled(work).await;
        done.ok_or_else(|| Error::unavailable("the caller has closed its connection"))
    }

    /// Adds bytes that exist already and cannot be had again, such as the result of a write. Without room they are
    /// debt, of which all calls together may have as much as the pool, or one call any. False if that is spent too.
    pub fn add_spent(&self, bytes: usize) -> bool {
        if self.try_add(bytes) {
            return true;
        }
        let Sources { debt, pool, .. } = self.sources();
        debt.add_if(bytes, |debt| debt == 0 || debt + bytes <= pool.limit())
            .then(|| self.held.lock().debt += bytes)
            .is_some()
    }

    /// Reads something of unknown size, for which it first holds `expected` bytes, and adds what it weighs.
    ///
    /// A result that finds no room is dropped at once, and read again when there is room for it. If it has grown
    /// meanwhile, the call waits for the overdraft. So `read` runs at most three times.
    pub async fn read<T, E: From<Error>, F: Future<Output = Result<T, E>>>(
        &self,
        expected: usize,
        mut read: impl FnMut() -> F,
        weigh: impl Fn(&T) -> usize,
    ) -> Result<T, E> {
        let mut reserved = expected;
        self.add(reserved).await?;
        loop {
            let result = self.unless_abandoned(read()).await?.inspect_err(|_| self.release(reserved))?;
            let weight = weigh(&result);
            if self.try_add(weight.saturating_sub(reserved)) {
                self.release(reserved.saturating_sub(weight));
                return Ok(result);
            }
            drop(result);
            Box::pin(self.wait(weight - reserved, reserved > 0)).await?;
            reserved = weight;
        }
    }

    /// The call keeps the overdraft, if it has it, as it may grow again.
    pub fn release(&self, bytes: usize) {
        if bytes > 0 {
            self.give_back(&mut self.held.lock(), bytes);
        }
    }

    fn give_back(&self, held: &mut Held, mut bytes: usize) {
        let mut release = |part: &mut usize, source: &ByteBudget| {
            let taken = bytes.min(*part);
            (*part, bytes) = (*part - taken, bytes - taken);
            if taken > 0 {
                source.release(taken);
            }
            taken
        };
        let sources = self.sources();
        release(&mut held.debt, &sources.debt);
        held.overdraft.iter_mut().for_each(|overdrawn| _ = release(overdrawn, &sources.overdrawn));
        release(&mut held.pool, &sources.pool);
        self.account.0.allowance.release(release(&mut held.reserve, &sources.reserve));
    }

    /// The call will grow no more. Keeps at most `bytes`, and passes the overdraft on if the rest fits the budget.
    pub fn settle(&self, bytes: usize) {
        self.release(self.bytes().saturating_sub(bytes));
        self.pass_overdraft_on();
    }

    /// If it has the overdraft, and the budget now has room for its bytes.
    pub fn pass_overdraft_on(&self) {
        let held = &mut *self.held.lock();
        if let Some(overdrawn) = held.overdraft.take() {
            if self.add_within_budget(held, overdrawn) {
                self.sources().overdrawn.release(overdrawn);
                self.sources().overdraft.add_permits(1);
            } else {
                held.overdraft = Some(overdrawn);
            }
        }
    }

    /// Takes over all that `other` holds, which is of the same connection.
    pub fn absorb(&self, other: &Self) {
        assert!(Arc::ptr_eq(&self.account.0, &other.account.0));
        let moved = std::mem::take(&mut *other.held.lock());
        let held = &mut *self.held.lock();
        held.reserve += moved.reserve;
        held.pool += moved.pool;
        held.debt += moved.debt;
        held.overdraft = held.overdraft.or(moved.overdraft);
    }

    /// A new charge of the same connection.
    pub fn empty(&self) -> Self {
        self.account.charge()
    }

    /// Moves all that it holds to a new charge.
    pub fn take(&self) -> Self {
        let taken = self.empty();
        taken.absorb(self);
        taken
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let mut held = std::mem::take(self.held.get_mut());
        self.give_back(&mut held, usize::MAX);
        if held.overdraft.is_some() {
            self.sources().overdraft.add_permits(1);
        }
    }
}
