//! The memory of all calls together: requests from their first byte, and results until their callers have taken them.
//!
//! It has three pools, so that no amount of large requests and results keeps a small one waiting.

use super::share::Portion;
use rangebase_proto::{Code, Error, limits};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::sync::{Mutex, Notify};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

/// A request or a result up to this size is handled first, and charged only if it then has to wait.
pub const TINY_BYTES: usize = 16 << 10;
/// A write has happened by the time that its result is known, so the result may pass the limit by this much.
const OVERDRAFT_BYTES: usize = limits::MUTATION_BYTES;
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq)]
enum Pool {
    /// Takes charges up to a third of its size, at once or not at all. Its last quarter is for tiny ones.
    Small,
    /// Takes all others in the order of their coming, and one that is larger than the pool alone.
    Large,
    /// Tiny answers, and what HTTP/2 has yet to send. It refuses nothing; past its size, streams slow down.
    Outgoing,
}

pub struct Budget {
    limit: usize,
    /// By pool.
    used: [AtomicUsize; 3],
    /// Held by the first of those that wait for the large pool.
    turn: Mutex<()>,
    waiting: AtomicUsize,
    /// What they hold of that pool already. It cannot come free before they go on.
    held_by_waiting: AtomicUsize,
    freed: Notify,
    has_refused: AtomicBool,
}

/// Memory that is counted until this is dropped.
pub struct Charge {
    budget: Arc<Budget>,
    pool: Pool,
    bytes: usize,
    portion: Option<Portion>,
}

/// A wait for room that goes on whether or not it is polled, and ends when it is dropped.
pub struct Claim(JoinHandle<Option<Charge>>);

impl Future for Claim {
    type Output = Option<Charge>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Charge>> {
        Pin::new(&mut self.0).poll(context).map(|ended| ended.ok().flatten())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            used: Default::default(),
            turn: Mutex::default(),
            waiting: 0.into(),
            held_by_waiting: 0.into(),
            freed: Notify::new(),
            has_refused: false.into(),
        })
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn used(&self) -> usize {
        self.used.iter().map(|used| used.load(Relaxed)).sum()
    }

    fn size(&self, pool: Pool) -> usize {
        let eighths = match pool {
            Pool::Small => 3,
            Pool::Large => 4,
            Pool::Outgoing => 1,
        };
        self.limit / 8 * eighths
    }

    /// Such a charge needs the large pool, where it could starve unless it waits for its turn.
    pub fn is_large(&self, bytes: usize) -> bool {
        bytes > self.size(Pool::Small) / 3
    }

    /// Whether callers have left more answers untaken than there is room for.
    pub fn is_backed_up(&self) -> bool {
        self.used[Pool::Outgoing as usize].load(Relaxed) > self.size(Pool::Outgoing)
    }

    /// Whether memory is short now, or anything was refused since this was last asked.
    pub fn has_been_short(&self) -> bool {
        self.has_refused.swap(false, Relaxed) || self.waiting.load(Relaxed) > 0 || self.is_backed_up()
    }

    /// Adds `bytes` to a pool, if `admits` what it holds now.
    fn add_if(&self, pool: Pool, bytes: usize, admits: impl Fn(usize) -> bool) -> bool {
        self.used[pool as usize].fetch_update(SeqCst, SeqCst, |used| admits(used).then_some(used + bytes)).is_ok()
    }

    fn take_if(self: &Arc<Self>, pool: Pool, bytes: usize, admits: impl Fn(usize) -> bool) -> Option<Charge> {
        self.add_if(pool, bytes, admits).then(|| Charge { budget: self.clone(), pool, bytes, portion: None })
    }

    /// Whether `bytes` may join `others` in the small pool.
    fn fits_small(&self, others: usize, bytes: usize) -> bool {
        let size = self.size(Pool::Small);
        !self.is_large(bytes) && others + bytes <= if bytes <= TINY_BYTES { size } else { size / 4 * 3 }
    }

    fn take_small(self: &Arc<Self>, bytes: usize) -> Option<Charge> {
        self.take_if(Pool::Small, bytes, |used| self.fits_small(used, bytes))
    }

    /// `stuck` is the part of the pool that waiting would not free.
    fn take_large(self: &Arc<Self>, bytes: usize, stuck: usize) -> Option<Charge> {
        self.take_if(Pool::Large, bytes, |used| used <= stuck || used + bytes <= self.size(Pool::Large))
    }

    pub fn try_charge(self: &Arc<Self>, bytes: usize) -> Option<Charge> {
        let overtakes_none = || self.waiting.load(SeqCst) == 0;
        let charge = self.take_small(bytes).or_else(|| overtakes_none().then(|| self.take_large(bytes, 0))?);
        if charge.is_none() {
            self.has_refused.store(true, Relaxed);
        }
        charge
    }

    /// Waits for room, but no longer than `patience`. `held` is the caller's [`Charge::large_bytes`].
    ///
    /// It is a task, as the first in line keeps all others waiting for as long as it is not polled.
    pub fn claim(self: &Arc<Self>, bytes: usize, held: usize, patience: Duration) -> Claim {
        Claim(tokio::spawn(self.clone().charge(bytes, held, patience)))
    }

    async fn charge(self: Arc<Self>, bytes: usize, held: usize, patience: Duration) -> Option<Charge> {
        if let Some(charge) = self.try_charge(bytes) {
            return Some(charge);
        }
        let in_turn = async {
            let _waiting = Waiting::new(&self, held);
            let _turn = self.turn.lock().await;
            loop {
                match self.take_large(bytes, self.held_by_waiting.load(SeqCst)) {
                    Some(charge) => return charge,
                    None => self.freed.notified().await,
                }
            }
        };
        // The small pool wakes nobody, as that would cost every put.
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
        timeout(patience, either).await.ok()
    }

    /// For what is on its way out, and too small to refuse.
    pub fn outgoing(self: &Arc<Self>, bytes: usize) -> Charge {
        self.used[Pool::Outgoing as usize].fetch_add(bytes, SeqCst);
        Charge { budget: self.clone(), pool: Pool::Outgoing, bytes, portion: None }
    }

    /// For the result of a write. `held` is its request's [`Charge::large_bytes`], which are about to come free.
    pub fn overdraw(self: &Arc<Self>, bytes: usize, held: usize) -> Option<Charge> {
        let ceiling = self.size(Pool::Large) + OVERDRAFT_BYTES + held;
        let fits = |used| used <= held || used + bytes <= ceiling;
        self.try_charge(bytes).or_else(|| self.take_if(Pool::Large, bytes, fits))
    }

    /// What is still free in the small pool.
    pub fn small_room(&self) -> usize {
        self.size(Pool::Small).saturating_sub(self.used[Pool::Small as usize].load(Relaxed))
    }

    pub fn refusal(&self) -> Error {
        overloaded(format!("the server's requests and replies are at their limit of {} bytes", self.limit))
    }
}

pub fn overloaded(message: String) -> Error {
    metrics::counter!("rangebase_overloaded_total").increment(1);
    Error::new(Code::Overloaded, message)
}

struct Waiting<'a> {
    budget: &'a Budget,
    held: usize,
}

impl<'a> Waiting<'a> {
    fn new(budget: &'a Budget, held: usize) -> Self {
        budget.waiting.fetch_add(1, SeqCst);
        budget.held_by_waiting.fetch_add(held, SeqCst);
        // The first in line may have been waiting for just this one's memory.
        budget.freed.notify_one();
        Self { budget, held }
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.budget.held_by_waiting.fetch_sub(self.held, SeqCst);
        self.budget.waiting.fetch_sub(1, SeqCst);
    }
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn large_bytes(&self) -> usize {
        if self.pool == Pool::Large { self.bytes } else { 0 }
    }

    pub fn small_bytes(&self) -> usize {
        if self.pool == Pool::Small { self.bytes } else { 0 }
    }

    /// Keeps a portion of the caller's share for as long as the memory.
    pub fn with(mut self, portion: Option<Portion>) -> Self {
        self.portion = portion;
        self
    }

    /// Tells whether it has grown to `bytes`. It may move to another pool.
    pub fn try_grow(&mut self, bytes: usize) -> bool {
        let (budget, own) = (&self.budget, self.bytes);
        let Some(more) = bytes.checked_sub(own) else { return true };
        let has_grown = budget.add_if(self.pool, more, |used| match self.pool {
            Pool::Small => budget.fits_small(used - own, bytes),
            Pool::Large => used == own || used + more <= budget.size(Pool::Large),
            Pool::Outgoing => false,
        });
        if has_grown {
            self.bytes = bytes;
        }
        has_grown || self.budget.try_charge(bytes).map(|moved| *self = moved).is_some()
    }

    /// For memory that is in use already.
    pub fn set(&mut self, bytes: usize) {
        let used = &self.budget.used[self.pool as usize];
        if bytes >= self.bytes {
            used.fetch_add(bytes - self.bytes, SeqCst);
        } else {
            used.fetch_sub(self.bytes - bytes, SeqCst);
            if self.pool == Pool::Large {
                self.budget.freed.notify_one();
            }
        }
        self.bytes = bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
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
        let budget = Budget::new(16 * MIB);
        let earlier = budget.try_charge(3 * MIB).unwrap();
        let mut huge = pin!(budget.clone().charge(64 * MIB, 0, LONG));
        assert!(huge.as_mut().now_or_never().is_none());
        assert!(budget.try_charge(3 * MIB).is_none());
        drop(earlier);
        let huge = huge.await.unwrap();
        assert!(budget.try_charge(3 * MIB).is_none());
        assert!(budget.try_charge(MIB).is_some());
        drop(huge);
        assert_eq!(budget.used(), 0);
    }

    #[tokio::test]
    async fn those_that_hold_memory_while_they_wait_for_more_do_not_block_each_other() {
        let budget = Budget::new(16 * MIB);
        let grow = async |held: Charge| budget.clone().charge(6 * MIB, held.large_bytes(), LONG).await.is_some();
        let [first, second] = [(); 2].map(|()| budget.try_charge(4 * MIB).unwrap());
        assert_eq!(tokio::join!(grow(first), grow(second)), (true, true));
    }

    #[tokio::test]
    async fn a_claim_that_is_not_polled_does_not_keep_the_turn() {
        let budget = Budget::new(16 * MIB);
        let earlier = budget.try_charge(8 * MIB).unwrap();
        let mut neglected = budget.claim(3 * MIB, 0, LONG);
        assert!((&mut neglected).now_or_never().is_none());
        drop(earlier);
        assert!(budget.claim(3 * MIB, 0, Duration::from_secs(10)).await.is_some());
    }

    #[test]
    fn tiny_charges_find_room_when_all_others_are_refused() {
        let budget = Budget::new(16 * MIB);
        let held: Vec<_> = std::iter::from_fn(|| budget.try_charge(TINY_BYTES + 1)).collect();
        assert!(!held.is_empty() && budget.used() <= budget.limit());
        assert!(budget.has_been_short() && !budget.has_been_short());
        assert!(std::iter::from_fn(|| budget.try_charge(1024)).collect::<Vec<_>>().len() > 1000);
    }

    #[test]
    fn a_growing_charge_moves_to_the_large_pool_and_passes_its_size_only_alone() {
        let budget = Budget::new(16 * MIB);
        let (mut growing, other) = (budget.try_charge(MIB).unwrap(), budget.try_charge(3 * MIB).unwrap());
        assert!(growing.try_grow(4 * MIB) && !growing.try_grow(20 * MIB));
        drop(other);
        assert!(growing.try_grow(20 * MIB));
        assert_eq!(budget.used(), 20 * MIB);
    }

    #[test]
    fn the_results_of_writes_overdraw_by_one_mutation() {
        let budget = Budget::new(16 * MIB);
        assert_eq!(std::iter::from_fn(|| budget.overdraw(10 * MIB, 0)).collect::<Vec<_>>().len(), 4);
    }
}
