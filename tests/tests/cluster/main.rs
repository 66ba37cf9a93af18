//! What the master does for a cluster of real processes: growth, balance, repair and the operator's commands.

mod absent_rows;
mod catalog;
mod gateways;
mod growth;
mod heartbeats;
mod identities;
mod levels;
mod listings;
mod masters;
mod regions;
mod repair;
mod servers;
mod support;
mod switches;
mod tables;
mod traffic;
