//! Counting bytes against a limit. Every bound on a server's memory, or on the disk space that it sets aside, is a
//! [`ByteBudget`]; its users differ only in what they admit. [`calls`] has the rules for calls of unknown size.

pub mod calls;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use tokio::sync::{Mutex, Notify};

/// Bytes in use, and the tasks that wait for room. Any thread may use it, and only [`Self::add_when`] waits.
///
/// It enforces nothing by itself: each addition brings its own test of what is in use.
#[derive(Default)]
pub struct ByteBudget {
    limit: usize,
    used: AtomicUsize,
    waiters: AtomicUsize,
    /// Held by the first waiter. The others queue for it in order of arrival.
    first_in_line: Mutex<()>,
    changed: Notify,
}

impl ByteBudget {
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn used(&self) -> usize {
        self.used.load(SeqCst)
    }

    pub fn free(&self) -> usize {
        self.limit.saturating_sub(self.used())
    }

    pub fn has_waiters(&self) -> bool {
        self.waiters.load(SeqCst) > 0
    }

    /// For bytes that exist already, and so cannot be refused.
    pub fn add(&self, bytes: usize) {
        self.used.fetch_add(bytes, SeqCst);
    }

    /// Adds `bytes` if `admits` accepts what is in use without them. It overtakes any waiter.
    pub fn add_if(&self, bytes: usize, admits: impl Fn(usize) -> bool) -> bool {
        self.used.fetch_update(SeqCst, SeqCst, |used| admits(used).then_some(used + bytes)).is_ok()
    }

    /// Waits behind earlier waiters, and then until [`Self::add_if`] succeeds. Dropping the future adds nothing; one
    /// that is kept and not polled holds up those behind it.
    pub async fn add_when(&self, bytes: usize, admits: impl Fn(usize) -> bool) {
        let _waiter = Counted::new(&self.waiters, 1);
        // The first waiter's test may depend on who else waits.
        self.changed.notify_one();
        let _first = self.first_in_line.lock().await;
        while !self.add_if(bytes, &admits) {
            self.changed.notified().await;
        }
    }

    pub fn release(&self, bytes: usize) {
        let before = self.used.fetch_sub(bytes, SeqCst);
        assert!(before >= bytes, "only bytes that were added are released");
        if self.has_waiters() {
            self.changed.notify_one();
        }
    }

    /// As [`Self::add`], until the result is dropped.
    pub fn reserve(self: &Arc<Self>, bytes: usize) -> Reservation {
        self.add(bytes);
        Reservation { budget: self.clone(), bytes }
    }

    /// As [`Self::add_if`], until the result is dropped.
    pub fn reserve_if(self: &Arc<Self>, bytes: usize, admits: impl Fn(usize) -> bool) -> Option<Reservation> {
        self.add_if(bytes, admits).then(|| Reservation { budget: self.clone(), bytes })
    }

    /// As [`Self::add_when`], until the result is dropped.
    pub async fn reserve_when(self: &Arc<Self>, bytes: usize, admits: impl Fn(usize) -> bool) -> Reservation {
        self.add_when(bytes, admits).await;
        Reservation { budget: self.clone(), bytes }
    }

    /// Waits in line until `bytes` fit. More than the whole limit is admitted alone.
    pub async fn reserve_in_line(self: &Arc<Self>, bytes: usize) -> Reservation {
        let fits = |used| used == 0 || used + bytes <= self.limit;
        match self.reserve_if(bytes, |used| !self.has_waiters() && fits(used)) {
            Some(reservation) => reservation,
            None => self.reserve_when(bytes, fits).await,
        }
    }
}

/// Bytes of a [`ByteBudget`], which go back to it when this is dropped.
pub struct Reservation {
    budget: Arc<ByteBudget>,
    bytes: usize,
}

impl Reservation {
    pub fn budget(&self) -> &ByteBudget {
        &self.budget
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether or not there is room.
    pub fn resize(&mut self, bytes: usize) {
        match std::mem::replace(&mut self.bytes, bytes) {
            before if before < bytes => self.budget.add(bytes - before),
            before if before > bytes => self.budget.release(before - bytes),
            _ => {}
        }
    }

    /// Grows to `bytes` if `admits` accepts what the other holders use.
    pub fn grow_if(&mut self, bytes: usize, admits: impl Fn(usize) -> bool) -> bool {
        let has_grown = self.budget.add_if(bytes - self.bytes, |used| admits(used - self.bytes));
        self.bytes = if has_grown { bytes } else { self.bytes };
        has_grown
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}

/// Adds to a counter for as long as it lives, so that a cancelled future is no longer counted.
pub struct Counted<'a>(&'a AtomicUsize, usize);

impl<'a> Counted<'a> {
    pub fn new(counter: &'a AtomicUsize, amount: usize) -> Self {
        counter.fetch_add(amount, SeqCst);
        Self(counter, amount)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, SeqCst);
    }
}

/// Sets the gauges of one use of a server's memory.
pub fn publish(name: &'static str, used: usize, limit: usize) {
    metrics::gauge!("rangebase_memory_bytes", "use" => name).set(used as f64);
    metrics::gauge!("rangebase_memory_limit_bytes", "use" => name).set(limit as f64);
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::FutureExt;

    #[test]
    fn waiters_are_served_in_order_and_one_that_leaves_holds_up_nobody() {
        let budget = Arc::new(ByteBudget::new(10));
        let held = budget.reserve(6);
        let [mut huge, mut leaving, mut small] = [50, 5, 1].map(|bytes| Box::pin(budget.reserve_in_line(bytes)));
        assert!([&mut huge, &mut leaving, &mut small].into_iter().all(|waiter| waiter.now_or_never().is_none()));
        drop((held, leaving));
        let huge = huge.now_or_never().expect("it is alone");
        assert!((&mut small).now_or_never().is_none());
        drop(huge);
        assert_eq!(small.now_or_never().map(|held| held.budget().used()), Some(1));
        assert!(budget.used() == 0 && !budget.has_waiters());
    }
}
