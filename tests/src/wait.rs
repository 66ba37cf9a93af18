//! Waiting for conditions instead of for time.

use std::time::{Duration, Instant};

/// How long the harness waits for anything. Generous, as only a failing test pays it.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `look` finds something, and panics with `what` after [`PATIENCE`].
pub async fn wait_for<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        match tokio::time::timeout(PATIENCE, look()).await {
            Ok(Some(found)) => return found,
            _ => assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}"),
        }
        tokio::time::sleep((started.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(250))).await;
    }
}

/// Polls until `holds`, and panics with `what` after [`PATIENCE`].
pub async fn wait_until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    wait_for(what, async || holds().await.then_some(())).await;
}
