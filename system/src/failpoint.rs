//! Named places at which tests pause, fail or crash a debug build. In a release build each is a constant.

use crate::simulation::{self, Wait};
use std::str::FromStr;

/// Runs the failpoint on this thread, and tells whether its action is `return`.
pub fn hit(name: &str) -> bool {
    match simulation::current() {
        Some(simulator) => simulator.failpoint(name),
        None => cfg!(debug_assertions) && fail::eval(name, |_| ()).is_some(),
    }
}

/// Runs the failpoint on this thread, and gives the argument of its action `return(ARGUMENT)`.
pub fn argument<T: FromStr>(name: &str) -> Option<T> {
    cfg!(debug_assertions).then(|| fail::eval(name, |argument| argument?.parse().ok())?)?
}

pub fn is_armed(name: &str) -> bool {
    cfg!(debug_assertions) && fail::list().iter().any(|(known, actions)| known == name && actions != "off")
}

/// As [`hit`] for async code, which a pause must not block. A metric counts the visits, so that tests can wait for one.
pub async fn visit(name: &'static str) -> bool {
    if cfg!(debug_assertions) {
        metrics::counter!("rangebase_failpoint_reached_total", "name" => name).increment(1);
    }
    simulation::wait(Wait::Failpoint(name)).await;
    is_armed(name) && tokio::task::spawn_blocking(move || hit(name)).await.unwrap_or(false)
}
