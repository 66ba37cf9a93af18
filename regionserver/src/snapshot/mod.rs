//! Snapshots: brings a region's state and cells to a replica that the log cannot bring up to date.

mod export;
mod receive;
mod send;

pub use receive::{check_addressee, install, receive};
pub use send::SnapshotSender;
