//! What servers and clients run on: time, machines, processes, disks and a network. It knows nothing of regions.
//!
//! All of it belongs to one thread, and lives until the program ends.

pub mod agenda;
pub mod dice;
pub mod disk;
#[cfg(target_os = "linux")]
mod libc;
pub mod machine;
pub mod network;
pub mod process;
pub mod rocksdb;
pub mod socket;
pub mod trace;
