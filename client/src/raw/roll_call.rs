//! Which of a group's servers are within reach, for the error of a call that runs out of time.
//!
//! A call's own attempts cannot tell. It may not have tried every server, and a live leader without a majority holds
//! a request as silently as a frozen one. So shortly before its deadline, the call has each server dialled anew.

use super::connector::{Connector, Role};
use super::{AttemptError, ErrorSource};
use parking_lot::Mutex;
use rangebase_proto::data_client::DataClient;
use rangebase_proto::{Error, RequestBatch};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, timeout};

/// How long before a deadline the roll is called, at most.
const LONGEST_NOTICE: Duration = Duration::from_secs(1);
/// No server is called silent after less than this.
const LEAST_PATIENCE: Duration = Duration::from_millis(100);
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);
/// The pause between two checks of a server that is up, and of any other. All calls of a client share the checks.
const PAUSE_WHILE_UP: Duration = Duration::from_secs(1);
const PAUSE_WHILE_ABSENT: Duration = Duration::from_millis(100);
/// What a check has found is not reported after this long.
const FINDING_LIFETIME: Duration = Duration::from_secs(2);

/// How long before its deadline a call with this timeout calls the roll.
pub(super) fn notice(timeout: Duration) -> Duration {
    (timeout / 2).min(LONGEST_NOTICE)
}

/// How long a check must have waited for that call to name its server as silent.
pub(super) fn patience(timeout: Duration) -> Duration {
    (notice(timeout) / 2).max(LEAST_PATIENCE)
}

/// What a check has found.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Standing {
    Up,
    /// With the reason why the connection failed.
    Unreachable(String),
    Silent,
    /// It is up, and will not serve this client.
    Rejects(Error),
}

/// The checks of one server. Any task may use it, and no method waits.
#[derive(Clone, Default)]
pub(super) struct Presence(Arc<Mutex<Checks>>);

#[derive(Default)]
struct Checks {
    running_since: Option<Instant>,
    last: Option<(Instant, Standing)>,
}

impl Presence {
    /// Begins a check if one is due, and tells whether it did.
    pub fn check(&self, connector: &Connector, role: Role, address: &str) -> bool {
        let mut checks = self.0.lock();
        // A check that is overdue has ended with its runtime.
        let is_running = checks.running_since.is_some_and(|since| since.elapsed() < 2 * CHECK_TIMEOUT);
        let is_fresh = checks.last.as_ref().is_some_and(|(ended, standing)| {
            ended.elapsed() < if *standing == Standing::Up { PAUSE_WHILE_UP } else { PAUSE_WHILE_ABSENT }
        });
        if is_running || is_fresh {
            return false;
        }
        checks.running_since = Some(Instant::now());
        drop(checks);
        let (checks, connector, address) = (self.0.clone(), connector.clone(), address.to_owned());
        tokio::spawn(async move {
            let standing = timeout(CHECK_TIMEOUT, knock(&connector, role, &address)).await.unwrap_or(Standing::Silent);
            *checks.lock() = Checks { running_since: None, last: Some((Instant::now(), standing)) };
        });
        true
    }

    /// `None` if no recent check has found anything.
    pub fn standing(&self, patience: Duration) -> Option<Standing> {
        let checks = self.0.lock();
        let last = checks.last.clone().filter(|(ended, _)| ended.elapsed() < FINDING_LIFETIME);
        match last.map(|(_, standing)| standing) {
            // A slow handshake does not undo what the last one has shown.
            rejects @ Some(Standing::Rejects(_)) => rejects,
            _ if checks.running_since.is_some_and(|since| since.elapsed() >= patience) => Some(Standing::Silent),
            last => last,
        }
    }
}

/// Opens an empty stream of requests. A region server accepts that, and a master refuses it, without asking a peer.
async fn knock(connector: &Connector, role: Role, address: &str) -> Standing {
    let mut client = match connector.dialer.dial(address) {
        Ok(connection) => DataClient::new(connection),
        Err(error) => return Standing::Unreachable(error.message),
    };
    let Err(status) = client.pipe(futures::stream::empty::<RequestBatch>()).await else { return Standing::Up };
    if role == Role::Master && status.code() == tonic::Code::Unimplemented {
        return Standing::Up;
    }
    let AttemptError { error, source } = connector.diagnose(role, address, true, status).await.failure;
    match source {
        ErrorSource::Server => Standing::Up,
        ErrorSource::Rejected => Standing::Rejects(error),
        ErrorSource::Unsent | ErrorSource::Lost => Standing::Unreachable(error.message),
    }
}

/// The standings of a group's servers, by address. Those of which nothing is known are left out.
pub(super) struct Roll(pub Vec<(String, Standing)>);

impl Roll {
    /// How many are out of reach.
    pub fn absent(&self) -> usize {
        self.0.iter().filter(|(_, standing)| matches!(standing, Standing::Unreachable(_) | Standing::Silent)).count()
    }

    /// Names each server that is not simply up, and why. `None` if there is none.
    fn complaints(&self) -> Option<String> {
        let complaint = |(address, standing): &(String, Standing)| match standing {
            Standing::Up => None,
            Standing::Unreachable(reason) if reason.starts_with("Connection refused") => {
                Some(format!("{address} is down (connection refused)"))
            }
            Standing::Unreachable(reason) => Some(format!("{address} cannot be reached ({reason})")),
            Standing::Silent => Some(format!("{address} does not answer")),
            Standing::Rejects(reason) => Some(format!("{address} cannot be used ({reason})")),
        };
        let complaints: Vec<_> = self.0.iter().filter_map(complaint).collect();
        Some(match complaints.split_last()? {
            (only, []) => only.clone(),
            (last, others) => format!("{} and {last}", others.join(", ")),
        })
    }

    /// Adds to `cause` the complaints about those servers of `group` that it does not make already.
    pub fn add_to(mut self, cause: String, group: &str) -> String {
        self.0.retain(|(address, standing)| match standing {
            // An attempt that the deadline cut short names the server, but not its reason.
            Standing::Rejects(reason) => !cause.contains(address) || !cause.contains(&reason.message),
            _ => !cause.contains(address),
        });
        match self.complaints() {
            Some(complaints) => format!("{cause}; of {group}, {complaints}"),
            None => cause,
        }
    }

    /// Why a region with so many voters, whose roll this is, can serve nobody. `None` if a majority may be up.
    pub fn region_outage(&self, region_id: u64, voters: usize) -> Option<String> {
        let complaints = self.complaints().filter(|_| self.absent() > 0 && 2 * self.absent() >= voters)?;
        Some(match voters {
            1 => format!("region {region_id} has only one server, and {complaints}"),
            _ => format!("region {region_id} has no majority within reach: of its {voters} servers, {complaints}"),
        })
    }

    /// The same for the masters. The client may know only some of them, so half of those prove nothing.
    pub fn masters_outage(&self, known: usize) -> Option<String> {
        let complaints = self.complaints().filter(|_| known > 1 && 2 * self.absent() > known)?;
        Some(format!("the masters have no majority within reach: of the {known} that are known, {complaints}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rejection_is_named_once_also_if_the_last_attempt_was_cut_short() {
        let told = |cause: &str| {
            Roll(vec![("a:1".into(), Standing::Rejects(Error::invalid("bad certificate")))])
                .add_to(cause.into(), "them")
        };
        assert_eq!(told("a:1 is silent"), "a:1 is silent; of them, a:1 cannot be used (bad certificate)");
        assert_eq!(told("a:1: bad certificate"), "a:1: bad certificate");
    }

    #[test]
    fn only_servers_out_of_reach_count_against_a_majority() {
        let roll = |standings: &[Standing]| {
            Roll(["a", "b", "c"].map(String::from).into_iter().zip(standings.to_vec()).collect())
        };
        let rejects = Standing::Rejects(Error::invalid("no"));
        assert_eq!(roll(&[Standing::Up, Standing::Silent, rejects]).region_outage(7, 3), None);
        let one_silent = roll(&[Standing::Silent]);
        assert!(one_silent.region_outage(7, 2).is_some() && one_silent.masters_outage(2).is_none());

        let two = roll(&[Standing::Silent, Standing::Up, Standing::Unreachable("no route".into())]);
        let expected = "of its 3 servers, a does not answer and c cannot be reached (no route)";
        assert!(two.region_outage(7, 3).unwrap().ends_with(expected));
        assert_eq!(two.region_outage(7, 5), None);
    }
}
