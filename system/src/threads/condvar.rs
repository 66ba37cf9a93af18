//! A condition variable for the threads of [`super::spawn`].

use crate::simulation;
use parking_lot::Mutex;
use std::collections::VecDeque;
use tokio::sync::oneshot;

#[derive(Default)]
pub struct Condvar {
    real: parking_lot::Condvar,
    simulated: Mutex<VecDeque<oneshot::Sender<()>>>,
}

impl Condvar {
    /// Blocks the thread until `look` finds something in the state.
    pub async fn wait_for<S, T>(&self, state: &Mutex<S>, mut look: impl FnMut(&mut S) -> Option<T>) -> T {
        loop {
            let notified = {
                let mut state = state.lock();
                loop {
                    match look(&mut state) {
                        Some(found) => return found,
                        None if simulation::current().is_some() => break,
                        None => self.real.wait(&mut state),
                    }
                }
                let (waiter, notified) = oneshot::channel();
                self.simulated.lock().push_back(waiter);
                notified
            };
            let _ = notified.await;
        }
    }

    /// Returns whether a thread was waiting.
    pub fn notify_one(&self) -> bool {
        match simulation::current() {
            Some(_) => self.simulated.lock().pop_front().is_some(),
            None => self.real.notify_one(),
        }
    }

    pub fn notify_all(&self) {
        self.simulated.lock().clear();
        self.real.notify_all();
    }
}
