//! Wakes one thread of [`super::spawn`], or keeps it from going to sleep.

use crate::simulation;
use parking_lot::{Condvar, Mutex};
use std::time::Instant;
use tokio::sync::Notify;

/// Any number of rings before the thread next waits count as one.
#[derive(Default)]
pub struct Bell {
    is_rung: Mutex<bool>,
    real: Condvar,
    simulated: Notify,
}

impl Bell {
    pub fn ring(&self) {
        if std::mem::replace(&mut *self.is_rung.lock(), true) {
            return;
        }
        match simulation::current() {
            Some(_) => self.simulated.notify_one(),
            None => _ = self.real.notify_one(),
        }
    }

    /// Whether the thread has yet to hear a ring.
    pub fn is_rung(&self) -> bool {
        *self.is_rung.lock()
    }

    /// Blocks the thread until a ring or the deadline.
    pub async fn wait_until(&self, deadline: Instant) {
        if simulation::current().is_some() {
            while !self.is_rung() && Instant::now() < deadline {
                let _ = tokio::time::timeout_at(deadline.into(), self.simulated.notified()).await;
            }
        }
        let mut is_rung = self.is_rung.lock();
        while !*is_rung && Instant::now() < deadline {
            self.real.wait_until(&mut is_rung, deadline);
        }
        *is_rung = false;
    }
}
