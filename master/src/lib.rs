//! Rangebase's master: the catalog, the region map and the scheduler.
//!
//! The masters are one Raft group (`group`) that replicates the `catalog`. The leading one also keeps what the region
//! servers report (`observed`) and totals over it (`census`), answers clients (`admin`) and servers (`coordinator`), and
//! carries out the `scheduler`'s plans (`driver`). All but the catalog lasts for one `term`; the next leader learns it
//! anew.

mod admin;
mod catalog;
mod census;
mod config;
mod coordinator;
mod damage;
mod driver;
mod duplicates;
mod events;
mod gauges;
mod group;
mod journal;
mod links;
mod master;
mod observed;
mod scene;
mod scheduler;
mod term;
mod upgrade;

#[allow(clippy::large_enum_variant, clippy::enum_variant_names, reason = "generated")]
mod wire {
    tonic::include_proto!("rangebase.master.v1");
}

pub use config::{Config, Tuning};
pub use group::{recover, recover_map};
pub use master::Master;
