//! Applies committed entries, on a pool of threads.
//!
//! The driver moves a region's [`Applier`] to the pool, with some entries, and gets it back after one *turn*. So a
//! region is applied by one thread at a time, and needs no lock. A turn is one batch of the store, bounded in memory
//! and time.
//!
//! Most turns are short, and those of many regions share a batch, in the *quick lane*. A turn that may be long runs
//! alone, in the *slow lane*, which has threads of its own. A turn that needs the disk waits without a thread while
//! [`fetch`] reads its rows. A few small turns that need only memory are made by the thread that has found them
//! committed, in the [`light`] lane.

mod applier;
mod entry;
mod fetch;
mod light;
mod pool;
mod stopwatch;
mod turn;

pub use applier::{Applier, Capture};
pub use entry::{Entry, Waiter};
pub use pool::{Lane, Pool};
