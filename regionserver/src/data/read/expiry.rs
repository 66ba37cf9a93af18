//! Keeps a cell that a linearizable read has found expired from returning.
//!
//! Reads judge expiry by the wall clock, as an idle region's logged time stands still. But a clock can step back, the
//! next leader's may be behind, and writes go by the logged time alone. So a read that passed over a cell which expired
//! after the logged time gives no answer. It has the leader log its clock, and reads again at the logged time, which
//! never falls. Reading again also shows the writes that were on their way, and still found the cell alive.

use crate::directory::ReadView;
use crate::driver::DriverHandle;
use crate::node::Node;
use rangebase_proto::{Error, Result};
use rangebase_storage::ReadTime;
use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use tokio::time::timeout;

const LOG_TIMEOUT: Duration = Duration::from_secs(3);

/// The time of one attempt at a read.
pub struct ReadClock {
    now: i64,
    /// The read may hide the cells that expired up to this time.
    final_until: i64,
    latest_expiry: Cell<i64>,
}

impl ReadClock {
    /// A read that allows staleness promises nothing about later ones, and a follower could not log for it.
    pub fn wall(node: &Node, view: &ReadView, is_linearizable: bool) -> Self {
        let final_until = if is_linearizable { view.shared.applied_time_ms.load(SeqCst) } else { i64::MAX };
        Self { now: node.now(view), final_until, latest_expiry: i64::MIN.into() }
    }

    pub fn logged(view: &ReadView) -> Self {
        let now = view.shared.applied_time_ms.load(SeqCst);
        Self { now, final_until: now, latest_expiry: i64::MIN.into() }
    }

    pub fn time(&self) -> ReadTime<'_> {
        ReadTime { now: self.now, latest_expiry: Some(&self.latest_expiry) }
    }

    /// The time to log before reading again, if what was read must not be answered.
    pub fn time_to_log(&self) -> Option<i64> {
        (self.latest_expiry.get() > self.final_until).then_some(self.now)
    }
}

/// Brings the region's logged time up to `goal_ms`, or as near as the leader's clock now allows. One entry serves all
/// the reads that wait when it is proposed.
pub async fn log_time(driver: &DriverHandle, view: &ReadView, goal_ms: i64) -> Result<()> {
    let (id, shared) = (view.region.id, &view.shared);
    let slow = || Error::unavailable(format!("region {id} is slow to commit"));
    let log = async {
        let _turn = shared.logging_time.lock().await;
        if shared.applied_time_ms.load(SeqCst) >= goal_ms {
            return Ok(());
        }
        if let Some(applied) = driver.ask(move |driver| driver.propose_time(id, goal_ms)).await? {
            applied.await.map_err(|_| slow())??;
        }
        Ok(())
    };
    timeout(LOG_TIMEOUT, log).await.map_err(|_| slow())?
}
