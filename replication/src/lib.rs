//! Runs many Raft groups on one node. Knows nothing of cells or tables.
//!
//! One thread at a time runs a [`Host`]. In each round it takes commands from [`Host::begin_round`], proposes, and has
//! the entries that [`Host::advance`] reports applied. The host leaves the disk to two other threads: one writes the
//! log, with one sync for all groups, and one reads it for followers that are behind. [`state_machine`] is the smallest
//! complete owner, and runs the masters' catalog.
//!
//! The log, votes and commits are those of TiKV's `raft` crate. Ours are the timing of elections, the lease
//! (`docs/design/lease.md`) and snapshots, which travel outside Raft.

mod folder;
mod group;
mod host;
mod identity;
mod lease;
mod level;
mod log;
mod peers;
mod senders;
pub mod state_machine;
mod support;
mod transport;
mod wire;

pub use folder::DataFolder;
pub use group::{Group, GroupEvent, GroupSpec, Member, Proposal};
pub use host::{Handle, Host, HostConfig, StandIn};
pub use identity::Identity;
pub use lease::{LEASE, Lease};
pub use level::FeatureLevel;
pub use log::{
    CommittedEntry, LoadedLog, LogLoan, LogPosition, LogReader, LogScrub, check_log, give_up_damaged_log,
    logged_replicas,
};
pub use transport::{RaftReceiver, RaftService};
pub use wire::{Health, LogEntry};

/// The encoded descriptors of the Raft service.
pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
