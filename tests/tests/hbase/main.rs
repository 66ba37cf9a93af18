//! HBase's protocols at the level of frames. `tests/compat` drives them with released clients.

mod client;
mod fuzz;
mod rpc;
mod thrift;
