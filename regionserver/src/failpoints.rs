//! Places at which tests hold a debug build. Release builds have none.

use rangebase_replication::failpoint;

pub fn is_armed(name: &str) -> bool {
    cfg!(debug_assertions) && fail::list().iter().any(|(known, actions)| known == name && actions != "off")
}

/// Counts the visit, runs the failpoint off the async threads, and tells whether its action is `return`.
pub async fn visit(name: &'static str) -> bool {
    if cfg!(debug_assertions) {
        metrics::counter!("rangebase_failpoint_reached_total", "name" => name).increment(1);
    }
    is_armed(name) && tokio::task::spawn_blocking(move || failpoint(name)).await.unwrap_or(false)
}
