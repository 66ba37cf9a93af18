//! The command line as people and scripts use it, against real processes.

mod admin;
mod backup;
mod bench;
mod data;
mod errors;
mod export;
mod import;
mod s3;
mod shell;
mod support;
