//! When a request gives up, and the cause that it names.

use super::{AttemptTarget, DataCall};
use crate::raw::SILENCE_TIMEOUT;
use crate::raw::connector::{Role, all_rejected};
use crate::raw::roll_call::{self, Standing};
use crate::raw::routes::RegionRoute;
use rangebase_proto::{Code, Error, Result};
use std::time::Duration;
use tokio::time::Instant;

impl DataCall<'_> {
    pub(super) fn call_roll_if_due(&self, region: &RegionRoute) {
        if Instant::now() >= self.roll_call_at {
            region.call_roll();
        }
    }

    /// One replica has rejected this client. Fails if the others do too.
    pub(super) async fn require_a_usable_replica(&mut self, target: &AttemptTarget) -> Result<()> {
        target.region.call_roll();
        if rejection_by_all(&target.region).is_none() {
            return Ok(());
        }
        // The region may have moved, and other programs have taken its old ports.
        let cache = &self.table.session.cache;
        self.lookup = Some(self.table.locator.look_up(cache, target.place.position(), Some(target.region.id)));
        self.await_refresh(self.within(SILENCE_TIMEOUT)).await?;
        self.choose_target().ok().and_then(|now| rejection_by_all(&now.region)).map_or(Ok(()), Err)
    }

    /// The error of a request that has had no route by its deadline.
    pub(super) fn timed_out_without_route(&self) -> Error {
        let masters = &self.table.session.cache.masters;
        match masters.outage(self.table.timeout) {
            Some(outage) => self.timeout_error(Code::Unavailable, &outage),
            None => {
                let cause = masters.last_error().unwrap_or_else(|| Error::unavailable("no master gave a route"));
                self.timeout_error(self.timeout_code(&cause), &self.history(&cause))
            }
        }
    }

    /// The error of a request whose last attempt, in `region`, failed with `cause`.
    pub(super) fn timed_out(&self, cause: &Error, region: &RegionRoute) -> Error {
        let roll = region.roll(roll_call::patience(self.table.timeout));
        // The last attempt may have gone to the one server that is not to blame.
        let outage = roll.region_outage(region.id, region.voters);
        let explanation = outage.unwrap_or_else(|| roll.add_to(self.history(cause), "the region's servers"));
        self.timeout_error(self.timeout_code(cause), &explanation)
    }

    fn timeout_code(&self, cause: &Error) -> Code {
        let telling = self.earlier.as_ref().map_or(cause, |earlier| &earlier.error);
        if telling.code() == Code::Overloaded { Code::Overloaded } else { Code::Unavailable }
    }

    fn history(&self, cause: &Error) -> String {
        match self.earlier.as_ref().filter(|earlier| earlier.error.message != cause.message) {
            Some(earlier) => format!("{cause}; before that: {}", earlier.error),
            None => cause.to_string(),
        }
    }

    fn timeout_error(&self, code: Code, explanation: &str) -> Error {
        let (table, timeout) = (&self.table.locator.name, self.table.timeout);
        Error::new(code, format!("table {table} did not serve the request within {timeout:?}: {explanation}"))
    }
}

/// `None` unless most of the replicas reject this client, and the others cannot be reached.
fn rejection_by_all(region: &RegionRoute) -> Option<Error> {
    let mut rejections = Vec::new();
    for replica in &region.replicas {
        match replica.link.standing(Duration::MAX)? {
            Standing::Rejects(reason) => rejections.push((replica.link.address.as_str(), reason)),
            Standing::Unreachable(_) => {}
            Standing::Up | Standing::Silent => return None,
        }
    }
    if 2 * rejections.len() <= region.replicas.len() {
        return None;
    }
    Some(all_rejected(Role::RegionServer, rejections.iter().map(|(address, reason)| (*address, reason))))
}
