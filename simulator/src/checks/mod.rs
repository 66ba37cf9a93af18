//! What must hold. A check's error says what was broken, and by whom.

pub mod history;
pub mod leases;
pub mod linearizability;
pub mod raft;
