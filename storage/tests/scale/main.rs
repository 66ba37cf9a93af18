//! The store under many families, heavy writes and little memory.

#[cfg(target_os = "linux")]
mod families;
#[allow(dead_code, reason = "shared with the other test program")]
#[path = "../storage/support.rs"]
mod support;
mod throttle;
