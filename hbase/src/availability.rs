//! Sending clients to another gateway while this one cannot help them.
//!
//! Every gateway names itself as the master and the meta server, and its clients stay with it until it fails them. So
//! one that has lost the cluster must fail them at once, in the ways after which they look for another.

use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

/// How long a new caller waits for a server that may be just about to join.
const JOIN_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a call may take on an isolated server: enough for a timeline read to get round to the local replica.
const ISOLATED_CALL_TIMEOUT: Duration = Duration::from_secs(5);

pub const UNAVAILABLE: &str = "this server is starting, stopping or damaged, or reaches no leading master: try another";

/// What the server behind a gateway can do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Availability {
    #[default]
    Full,
    /// The server serves the regions that its clients know already, which needs no master.
    KnownRegions,
    /// The server reaches no master and no other server.
    Isolated,
}

/// The gateway's current [`Availability`]. The server sets it, and any task may wait on it.
#[derive(Default)]
pub struct AvailabilityWatch(watch::Sender<Availability>);

impl AvailabilityWatch {
    pub fn set(&self, availability: Availability) {
        self.0.send_if_modified(|old| std::mem::replace(old, availability) != availability);
    }

    async fn until(&self, holds: impl Fn(Availability) -> bool) {
        // The sender is `self`, so the channel cannot close.
        let _ = self.0.subscribe().wait_for(|&now| holds(now)).await;
    }

    /// Whether to take on work that needs a master.
    pub async fn is_available(&self) -> bool {
        timeout(JOIN_TIMEOUT, self.until(|now| now == Availability::Full)).await.is_ok()
    }

    /// Runs `work`, or gives `None` once availability is not full. So `work` must be safe to drop half done.
    pub async fn while_available<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        if !self.is_available().await {
            return None;
        }
        tokio::select! {
            biased;
            done = work => Some(done),
            () = self.until(|now| now != Availability::Full) => None,
        }
    }

    /// Ends when a call has waited too long on an isolated server.
    pub async fn isolation_timeout(&self) {
        loop {
            self.until(|now| now == Availability::Isolated).await;
            // Boxed to keep the future of a get or a put small.
            Box::pin(sleep(ISOLATED_CALL_TIMEOUT)).await;
            if *self.0.borrow() == Availability::Isolated {
                return;
            }
        }
    }
}
