//! Admission of the data service's calls: requests from their first byte, and results until their callers take them.
//!
//! It has three pools, so that no amount of large requests and results keeps a small one waiting. These calls know
//! their size before they need it, and share a stream, so they cannot use the gateways' rule of one overdraft.

use super::stream_quota::QuotaPermit;
use futures::future::{BoxFuture, FutureExt};
use rangebase_proto::{Code, Error, limits};
use rangebase_system::memory::{ByteBudget, Counted, Reservation};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::time::Duration;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

/// A request or a result up to this size is handled first, and charged only if it then has to wait.
pub const TINY_BYTES: usize = 16 << 10;
/// A write has happened by the time that its result is known, so the result may pass the limit by this much.
const OVERDRAFT_BYTES: usize = limits::MUTATION_BYTES;
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Any thread may use it. Only [`Self::charge_later`] waits, and that in a task.
pub struct CallPools {
    limit: usize,
    /// Takes charges up to a third of its size, at once or not at all. Its last quarter is for tiny ones.
    small: Arc<ByteBudget>,
    /// Takes all others in the order of their coming, and one that is larger than the pool alone.
    large: Arc<ByteBudget>,
    /// Tiny answers, and what HTTP/2 has yet to send. It refuses nothing; past its size, streams slow down.
    outgoing: Arc<ByteBudget>,
    /// What those that wait for the large pool hold of it already. It cannot come free before they go on.
    held_by_waiting: AtomicUsize,
    has_refused: AtomicBool,
}

#[derive(Clone, Copy, PartialEq)]
enum Pool {
    Small,
    Large,
    Outgoing,
}

/// Memory that is counted until this is dropped.
pub struct Charge {
    pool: Pool,
    reservation: Reservation,
    permit: Option<QuotaPermit>,
}

/// A wait for room that goes on whether or not it is polled, and ends when it is dropped.
pub type PendingCharge = BoxFuture<'static, Option<Charge>>;

impl CallPools {
    pub fn new(limit: usize) -> Arc<Self> {
        let [small, large, outgoing] = [3, 4, 1].map(|eighths| ByteBudget::new(limit / 8 * eighths).into());
        Arc::new(Self { limit, small, large, outgoing, held_by_waiting: 0.into(), has_refused: false.into() })
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn used(&self) -> usize {
        self.small.used() + self.large.used() + self.outgoing.used()
    }

    /// Such a charge needs the large pool, where it could starve unless it waits for its turn.
    pub fn is_large(&self, bytes: usize) -> bool {
        bytes > self.small.limit() / 3
    }

    /// Whether callers have left more answers untaken than there is room for.
    pub fn is_backed_up(&self) -> bool {
        self.outgoing.used() > self.outgoing.limit()
    }

    /// Whether memory is short now, or anything was refused since this was last asked.
    pub fn has_been_short(&self) -> bool {
        self.has_refused.swap(false, Relaxed) || self.large.has_waiters() || self.is_backed_up()
    }

    /// Whether `bytes` may join `others` in the small pool.
    fn fits_small(&self, others: usize, bytes: usize) -> bool {
        let size = self.small.limit();
        !self.is_large(bytes) && others + bytes <= if bytes <= TINY_BYTES { size } else { size / 4 * 3 }
    }

    /// The same for the large pool. `stuck` is the part of `others` that waiting would not free.
    fn fits_large(&self, others: usize, bytes: usize, stuck: usize) -> bool {
        others <= stuck || others + bytes <= self.large.limit()
    }

    fn take_small(&self, bytes: usize) -> Option<Charge> {
        self.small.reserve_if(bytes, |used| self.fits_small(used, bytes)).map(|held| Charge::new(Pool::Small, held))
    }

    fn take_large_if(&self, bytes: usize, admits: impl Fn(usize) -> bool) -> Option<Charge> {
        self.large.reserve_if(bytes, admits).map(|held| Charge::new(Pool::Large, held))
    }

    pub fn try_charge(&self, bytes: usize) -> Option<Charge> {
        let fits_large = |used| !self.large.has_waiters() && self.fits_large(used, bytes, 0);
        let charge = self.take_small(bytes).or_else(|| self.take_large_if(bytes, fits_large));
        if charge.is_none() {
            self.has_refused.store(true, Relaxed);
        }
        charge
    }

    /// Tells whether `charge` has grown to `bytes`. It may move to another pool.
    pub fn try_grow(&self, charge: &mut Charge, bytes: usize) -> bool {
        let fits = |others| match charge.pool {
            Pool::Small => self.fits_small(others, bytes),
            Pool::Large => self.fits_large(others, bytes, 0),
            Pool::Outgoing => false,
        };
        bytes < charge.reservation.bytes()
            || charge.reservation.grow_if(bytes, fits)
            || self.try_charge(bytes).map(|moved| *charge = moved).is_some()
    }

    /// Waits for room, but no longer than `longest`. `held` is the caller's [`Charge::large_bytes`].
    ///
    /// It is a task, as the first in line keeps all others waiting for as long as it is not polled.
    pub fn charge_later(self: &Arc<Self>, bytes: usize, held: usize, longest: Duration) -> PendingCharge {
        AbortOnDropHandle::new(tokio::spawn(self.clone().charge(bytes, held, longest))).map(|ended| ended.ok()?).boxed()
    }

    async fn charge(self: Arc<Self>, bytes: usize, held: usize, longest: Duration) -> Option<Charge> {
        if let Some(charge) = self.try_charge(bytes) {
            return Some(charge);
        }
        let in_turn = async {
            let _held = Counted::new(&self.held_by_waiting, held);
            let fits = |used| self.fits_large(used, bytes, self.held_by_waiting.load(SeqCst));
            Charge::new(Pool::Large, self.large.reserve_when(bytes, fits).await)
        };
        // The small pool is polled: a queue for it would make every put wake a waiter.
        let out_of_turn = async {
            let mut pause = FIRST_PAUSE;
            loop {
                sleep(pause).await;
                match self.take_small(bytes) {
                    Some(charge) => return charge,
                    None => pause = LONGEST_PAUSE.min(2 * pause),
                }
            }
        };
        let either = async {
            tokio::select! {
                charge = in_turn => charge,
                charge = out_of_turn, if !self.is_large(bytes) => charge,
            }
        };
        timeout(longest, either).await.ok()
    }

    /// For what is on its way out, and too small to refuse.
    pub fn outgoing(&self, bytes: usize) -> Charge {
        Charge::new(Pool::Outgoing, self.outgoing.reserve(bytes))
    }

    /// For the result of a write. `held` is its request's [`Charge::large_bytes`], which are about to come free.
    pub fn overdraw(&self, bytes: usize, held: usize) -> Option<Charge> {
        let ceiling = self.large.limit() + OVERDRAFT_BYTES + held;
        self.try_charge(bytes).or_else(|| self.take_large_if(bytes, |used| used <= held || used + bytes <= ceiling))
    }

    /// What is still free in the small pool.
    pub fn small_room(&self) -> usize {
        self.small.free()
    }

    pub fn refusal(&self) -> Error {
        overloaded(format!("the server's requests and replies are at their limit of {} bytes", self.limit))
    }
}

pub fn overloaded(message: String) -> Error {
    metrics::counter!("rangebase_overloaded_total").increment(1);
    Error::new(Code::Overloaded, message)
}

impl Charge {
    fn new(pool: Pool, reservation: Reservation) -> Self {
        Self { pool, reservation, permit: None }
    }

    pub fn bytes(&self) -> usize {
        self.reservation.bytes()
    }

    pub fn large_bytes(&self) -> usize {
        if self.pool == Pool::Large { self.bytes() } else { 0 }
    }

    pub fn small_bytes(&self) -> usize {
        if self.pool == Pool::Small { self.bytes() } else { 0 }
    }

    /// Keeps a permit of the stream's quota for as long as the memory.
    pub fn with(mut self, permit: Option<QuotaPermit>) -> Self {
        self.permit = permit;
        self
    }

    /// For memory that is in use already.
    pub fn set(&mut self, bytes: usize) {
        self.reservation.resize(bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::FutureExt;
    use std::pin::pin;

    const MIB: usize = 1 << 20;
    const LONG: Duration = Duration::from_secs(600);

    #[tokio::test]
    async fn a_charge_larger_than_the_budget_is_admitted_alone_and_is_not_overtaken() {
        let pools = CallPools::new(16 * MIB);
        let earlier = pools.try_charge(3 * MIB).unwrap();
        let mut huge = pin!(pools.clone().charge(64 * MIB, 0, LONG));
        assert!(huge.as_mut().now_or_never().is_none());
        assert!(pools.try_charge(3 * MIB).is_none());
        drop(earlier);
        let huge = huge.await.unwrap();
        assert!(pools.try_charge(3 * MIB).is_none());
        assert!(pools.try_charge(MIB).is_some());
        drop(huge);
        assert_eq!(pools.used(), 0);
    }

    #[tokio::test]
    async fn those_that_hold_memory_while_they_wait_for_more_do_not_block_each_other() {
        let pools = CallPools::new(16 * MIB);
        let grow = async |held: Charge| pools.clone().charge(6 * MIB, held.large_bytes(), LONG).await.is_some();
        let [first, second] = [(); 2].map(|()| pools.try_charge(4 * MIB).unwrap());
        assert_eq!(tokio::join!(grow(first), grow(second)), (true, true));
    }

    #[tokio::test]
    async fn a_claim_that_is_not_polled_does_not_keep_the_turn() {
        let pools = CallPools::new(16 * MIB);
        let earlier = pools.try_charge(8 * MIB).unwrap();
        let mut neglected = pools.charge_later(3 * MIB, 0, LONG);
        assert!((&mut neglected).now_or_never().is_none());
        drop(earlier);
        assert!(pools.charge_later(3 * MIB, 0, Duration::from_secs(10)).await.is_some());
    }

    #[test]
    fn tiny_charges_find_room_when_all_others_are_refused() {
        let pools = CallPools::new(16 * MIB);
        let held: Vec<_> = std::iter::from_fn(|| pools.try_charge(TINY_BYTES + 1)).collect();
        assert!(!held.is_empty() && pools.used() <= pools.limit());
        assert!(pools.has_been_short() && !pools.has_been_short());
        assert!(std::iter::from_fn(|| pools.try_charge(1024)).collect::<Vec<_>>().len() > 1000);
    }

    #[test]
    fn a_growing_charge_moves_to_the_large_pool_and_passes_its_size_only_alone() {
        let pools = CallPools::new(16 * MIB);
        let (mut growing, other) = (pools.try_charge(MIB).unwrap(), pools.try_charge(3 * MIB).unwrap());
        assert!(pools.try_grow(&mut growing, 4 * MIB) && !pools.try_grow(&mut growing, 20 * MIB));
        drop(other);
        assert!(pools.try_grow(&mut growing, 20 * MIB));
        assert_eq!(pools.used(), 20 * MIB);
    }

    #[test]
    fn the_results_of_writes_overdraw_by_one_mutation() {
        let pools = CallPools::new(16 * MIB);
        assert_eq!(std::iter::from_fn(|| pools.overdraw(10 * MIB, 0)).collect::<Vec<_>>().len(), 4);
    }
}
