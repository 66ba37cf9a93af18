//! The Raft logs of all groups, in one RocksDB.

mod replica;
mod store;
mod writer;

pub(crate) use replica::ReplicaLog;
pub(crate) use store::{LogBatch, LogStore, corrupt};
pub(crate) use writer::LogWriter;
