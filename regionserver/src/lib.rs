//! A region server: regions as replicated state machines, and the services around them.
//!
//! One thread, the [`driver`], owns every replica. It runs Raft and decides on splits and merges, and never touches the
//! disk: a pool does the work of [`apply`]. Everything else asks it questions, except reads: they find a region in the
//! [`directory`] and go straight to the store.

mod addresses;
#[allow(clippy::vec_box, reason = "an applier is large, and changes hands twice in each turn")]
mod apply;
mod boot;
mod checksum;
mod config;
mod contact;
mod control;
mod data;
mod directory;
mod disk;
#[allow(clippy::vec_box, reason = "as above")]
mod driver;
mod failpoints;
mod folder;
mod heartbeat;
mod identity;
mod masters;
mod memory;
mod merge;
mod node;
mod peer;
mod pin;
mod recover;
mod region;
mod repair;
mod server;
mod snapshot;
mod traffic;
mod upkeep;

#[allow(clippy::large_enum_variant, reason = "generated")]
mod wire {
    tonic::include_proto!("rangebase.raft.region.v1");
}

pub use config::{Config, Tuning};
pub use memory::MemoryShares;
pub use recover::{RegionMap, recover};
pub use server::{Exit, RegionServer};
