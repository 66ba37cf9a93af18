//! The store under many families, heavy writes and little memory.

#[allow(dead_code, reason = "shared with the other test program")]
#[path = "../storage/support.rs"]
mod support;
mod throttle;
