//! A queue without a limit, from any thread to one of [`super::spawn`].
//!
//! It is the standard library's. Others yield before they wait, which on busy cores puts the receiver last.

use crate::simulation;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

pub struct Sender<T>(End<mpsc::Sender<T>, UnboundedSender<T>>);
pub struct Receiver<T>(End<mpsc::Receiver<T>, UnboundedReceiver<T>>);

#[derive(Clone)]
enum End<R, S> {
    Real(R),
    Simulated(S),
}

pub fn channel<T>() -> (Sender<T>, Receiver<T>) {
    if simulation::current().is_some() {
        let (sender, receiver) = unbounded_channel();
        (Sender(End::Simulated(sender)), Receiver(End::Simulated(receiver)))
    } else {
        let (sender, receiver) = mpsc::channel();
        (Sender(End::Real(sender)), Receiver(End::Real(receiver)))
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Sender<T> {
    /// False if the receiver is gone, and the item is then dropped.
    pub fn send(&self, item: T) -> bool {
        match &self.0 {
            End::Real(sender) => sender.send(item).is_ok(),
            End::Simulated(sender) => sender.send(item).is_ok(),
        }
    }
}

impl<T> Receiver<T> {
    pub fn try_recv(&mut self) -> Option<T> {
        match &mut self.0 {
            End::Real(receiver) => receiver.try_recv().ok(),
            End::Simulated(receiver) => receiver.try_recv().ok(),
        }
    }

    /// Blocks the thread. `None` once every sender is gone.
    pub async fn recv(&mut self) -> Option<T> {
        match &mut self.0 {
            End::Real(receiver) => receiver.recv().ok(),
            End::Simulated(receiver) => receiver.recv().await,
        }
    }

    /// Blocks the thread.
    pub async fn recv_timeout(&mut self, timeout: Duration) -> Result<T, RecvTimeoutError> {
        match &mut self.0 {
            End::Real(receiver) => receiver.recv_timeout(timeout),
            End::Simulated(receiver) => match tokio::time::timeout(timeout, receiver.recv()).await {
                Ok(item) => item.ok_or(RecvTimeoutError::Disconnected),
                Err(_) => Err(RecvTimeoutError::Timeout),
            },
        }
    }
}
