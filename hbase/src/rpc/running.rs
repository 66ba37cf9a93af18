//! The calls that a connection has in progress.

use futures::future::{Either, Pending, pending};
use futures::stream::{FuturesUnordered, StreamExt};

/// A `FuturesUnordered` wakes its own task whenever it has polled all of its futures, as it has after each burst of
/// writes. Tokio then wakes another thread to take that task. So this one has a further future, which is never polled
/// again.
pub struct RunningCalls<F: Future>(FuturesUnordered<Either<F, Pending<F::Output>>>);

impl<F: Future> RunningCalls<F> {
    pub fn new() -> Self {
        Self([Either::Right(pending())].into_iter().collect())
    }

    pub fn len(&self) -> usize {
        self.0.len() - 1
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn push(&self, call: F) {
        self.0.push(Either::Left(call));
    }

    /// Waits for a call to end. It is safe to cancel.
    pub async fn next(&mut self) -> F::Output {
        self.0.next().await.expect("one future never ends")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    use std::task::{Context, Wake};

    #[derive(Default)]
    struct Wakes(AtomicUsize);

    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, SeqCst);
        }
    }

    #[test]
    fn calls_that_all_wait_do_not_wake_their_task() {
        let (wakes, mut calls) = (Arc::<Wakes>::default(), RunningCalls::new());
        let waker = wakes.clone().into();
        let poll = |calls: &mut RunningCalls<_>| std::pin::pin!(calls.next()).poll(&mut Context::from_waker(&waker));
        assert!(poll(&mut calls).is_pending());
        let before = wakes.0.load(SeqCst);
        (0..3).for_each(|_| calls.push(pending::<()>()));
        assert!(poll(&mut calls).is_pending());
        assert_eq!((calls.len(), wakes.0.load(SeqCst)), (3, before));
    }
}
