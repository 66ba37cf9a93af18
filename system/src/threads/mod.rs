//! Threads that the simulator can run as tasks, all on its one thread.
//!
//! A thread's work is written as a future, which awaits wherever the thread waits for another. On a real machine those
//! waits block, and the future runs straight through. A thread that is started in any other way
//! escapes the simulator, so it must not affect what the server does.

mod bell;
mod channel;
mod condvar;

pub use bell::Bell;
pub use channel::{Receiver, Sender, channel};
pub use condvar::Condvar;

use crate::simulation::{self, Wait};
use std::{io, thread};
use tokio::task::JoinHandle;

pub struct Thread(Kind);

enum Kind {
    Real(thread::JoinHandle<()>),
    Simulated(JoinHandle<()>),
}

pub fn spawn(name: &str, work: impl Future<Output = ()> + Send + 'static) -> io::Result<Thread> {
    Ok(Thread(match simulation::current() {
        Some(_) => Kind::Simulated(tokio::spawn(work)),
        None => Kind::Real(thread::Builder::new().name(name.into()).spawn(|| futures::executor::block_on(work))?),
    }))
}

impl Thread {
    /// Blocks until a thread that was told to end has done so. A simulated one ends where it waits.
    pub fn join(self) -> thread::Result<()> {
        match self.0 {
            Kind::Real(thread) => return thread.join(),
            Kind::Simulated(task) => task.abort(),
        }
        Ok(())
    }

    pub fn is_finished(&self) -> bool {
        match &self.0 {
            Kind::Real(thread) => thread.is_finished(),
            Kind::Simulated(task) => task.is_finished(),
        }
    }
}

/// Runs work that may wait for the disk on Tokio's blocking pool. It must not wait for another thread.
pub fn spawn_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    if simulation::current().is_none() {
        return tokio::task::spawn_blocking(work);
    }
    tokio::spawn(async {
        simulation::wait(Wait::Disk).await;
        let done = work();
        simulation::wait(Wait::Core).await;
        done
    })
}

/// How many cores the calling thread may use.
pub fn cores() -> usize {
    simulation::current().map_or_else(|| thread::available_parallelism().map_or(1, usize::from), |sim| sim.cores())
}
