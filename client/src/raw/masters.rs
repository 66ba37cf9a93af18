//! Calls to the leading master, whichever that is.
//!
//! An attempt that gets no answer stays open while the other masters are asked, so neither a frozen master nor a slow
//! change costs the call. Every attempt of a change carries one request id, so it takes effect once.

use super::backoff::Backoff;
use super::{Failure, PATIENCE, Session, Source, deadline_after};
use futures::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use rangebase_proto::admin_client::AdminClient;
use rangebase_proto::change_request::Kind;
use rangebase_proto::listing::{Listing, PAGE_REGIONS};
use rangebase_proto::net::{Connection, Dialer, Rights};
use rangebase_proto::{
    ChangeRequest, ChangeResponse, CheckReport, ClusterStatus, Code, DescribeRequest, Empty, Error, ListRegionsRequest,
    LocateRequest, LocateResponse, Namespace, RegionStatus, Result, RouteChanges, TableDescription, TableSchema,
    Version, WatchRequest, limits,
};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep_until};
use tonic::{Response, Status};

type Stub = AdminClient<Connection>;

/// What a new table's timeout grows by for each of its regions.
const TIME_PER_NEW_REGION: Duration = Duration::from_millis(100);
/// A connection that lasted this long has answered pings, so its master was at work and not frozen.
const PROOF_OF_LIFE: Duration = Duration::from_secs(15);

/// The masters that were named or heard of. The list only grows.
pub(super) struct Masters {
    dialer: Dialer,
    state: Mutex<State>,
}

struct State {
    known: Vec<(String, Option<Stub>)>,
    leader: usize,
    last_trouble: Option<Error>,
}

impl Masters {
    pub fn new(addresses: &[String], dialer: Dialer) -> Self {
        let known = addresses.iter().map(|address| (address.clone(), None)).collect();
        Self { dialer, state: Mutex::new(State { known, leader: 0, last_trouble: None }) }
    }

    /// Why the latest attempt failed, unless one has succeeded since.
    pub fn last_trouble(&self) -> Option<Error> {
        self.state.lock().last_trouble.clone()
    }

    fn address(&self, master: usize) -> String {
        self.state.lock().known[master].0.clone()
    }

    /// The first master from `wanted` onwards that is not `busy`.
    fn pick(&self, wanted: usize, busy: &[usize]) -> Result<Option<(usize, Stub)>> {
        let mut state = self.state.lock();
        // Dialling does no I/O. Doing it for all reports a malformed address even while another one works.
        for (address, stub) in state.known.iter_mut().filter(|(_, stub)| stub.is_none()) {
            *stub = Some(AdminClient::new(self.dialer.dial(address)?).max_decoding_message_size(limits::MESSAGE_BYTES));
        }
        let count = state.known.len();
        let free = (wanted..wanted + count).map(|master| master % count).find(|master| !busy.contains(master));
        Ok(free.and_then(|master| Some((master, state.known[master].1.clone()?))))
    }

    fn note_leader(&self, master: usize) {
        let mut state = self.state.lock();
        state.leader = master;
        state.last_trouble = None;
    }

    /// Returns the leader that the failure points to.
    fn note_failure(&self, master: usize, failure: &Failure) -> Option<usize> {
        let mut state = self.state.lock();
        state.last_trouble = Some(failure.error.clone());
        if failure.source != Source::Server {
            state.known[master].1 = None;
        }
        let hint = &failure.error.leader_address;
        if hint.is_empty() || self.dialer.dial(hint).is_err() {
            return None;
        }
        Some(state.known.iter().position(|(address, _)| address == hint).unwrap_or_else(|| {
            state.known.push((hint.clone(), None));
            state.known.len() - 1
        }))
    }

    fn classify(&self, master: usize, status: Status) -> Failure {
        let mut causes = std::iter::successors(std::error::Error::source(&status), |cause| cause.source());
        let source = if causes.any(|cause| cause.is::<tonic::ConnectError>()) {
            Source::Unsent
        } else if status.details().is_empty() {
            Source::Lost
        } else {
            Source::Server
        };
        let mut error = Error::from(status);
        if source != Source::Server && error.is_retryable() {
            error.message = format!("cannot reach the master at {}: {error}", self.address(master));
        }
        Failure { error, source }
    }
}

/// How a call treats time and doubt.
#[derive(Clone, Copy, Default)]
struct Manner {
    /// It changes something, so an attempt without an answer leaves the outcome unknown.
    changes: bool,
    /// The timeout covers only the search for a master, and not its work.
    long: bool,
    /// The master is expected to stay silent, so no other is asked meanwhile. Pings show if it has frozen.
    waits: bool,
    extra_time: Duration,
}

/// The `Admin` service. Each call finds the leading master and retries until the timeout.
#[derive(Clone)]
pub struct RawAdmin {
    session: Arc<Session>,
    timeout: Duration,
}

impl RawAdmin {
    pub(crate) fn new(session: Arc<Session>, timeout: Duration) -> Self {
        Self { session, timeout }
    }

    pub async fn locate(&self, request: LocateRequest) -> Result<LocateResponse> {
        self.call(Manner::default(), request, |mut stub, request| async move { stub.locate(request).await }).await
    }

    pub async fn list_tables(&self) -> Result<Vec<TableSchema>> {
        let list = |mut stub: Stub, request| async move { stub.list_tables(request).await };
        Ok(self.call(Manner::default(), Empty {}, list).await?.tables)
    }

    pub async fn describe(&self, table: &str, with_stats: bool) -> Result<TableDescription> {
        let request = DescribeRequest { table: table.to_owned(), with_stats };
        let describe = |mut stub: Stub, request| async move { stub.describe_table(request).await };
        let description = self.call(Manner::default(), request, describe).await?;
        description.schema.iter().for_each(|schema| self.session.learn_schema(schema));
        Ok(description)
    }

    /// All of them, in key order. They are fetched in pages, each of which has the whole timeout.
    pub async fn list_regions(&self, table: &str) -> Result<Vec<RegionStatus>> {
        let list = |mut stub: Stub, request| async move { stub.list_regions(request).await };
        let mut listing = Listing::default();
        while let Some(start) = listing.next_start() {
            let request = ListRegionsRequest { table: table.to_owned(), start, limit: PAGE_REGIONS };
            listing.add(self.call(Manner::default(), request, list).await?.regions)?;
        }
        Ok(listing.into_regions())
    }

    /// Waits up to `wait` for routes to change after `since`. `None` from a master of release 42b44ae.
    pub async fn watch_routes(&self, since: Option<Version>, wait: Duration) -> Result<Option<RouteChanges>> {
        let request = WatchRequest { since, wait_ms: wait.as_millis().try_into().unwrap_or(u32::MAX) };
        let watch = |mut stub: Stub, request| async move {
            match stub.watch_routes(request).await {
                Err(status) if status.code() == tonic::Code::Unimplemented => Ok(Response::new(None)),
                answer => answer.map(|answer| answer.map(Some)),
            }
        };
        self.call(Manner { waits: true, extra_time: wait, ..Manner::default() }, request, watch).await
    }

    pub async fn list_namespaces(&self) -> Result<Vec<Namespace>> {
        let list = |mut stub: Stub, request| async move { stub.list_namespaces(request).await };
        Ok(self.call(Manner::default(), Empty {}, list).await?.namespaces)
    }

    pub async fn status(&self) -> Result<ClusterStatus> {
        self.call(Manner::default(), Empty {}, |mut stub, request| async move { stub.status(request).await }).await
    }

    pub async fn check(&self) -> Result<CheckReport> {
        self.session.rights.require(Rights::Admin)?;
        let manner = Manner { long: true, ..Manner::default() };
        self.call(manner, Empty {}, |mut stub, request| async move { stub.check(request).await }).await
    }

    pub async fn change(&self, kind: Kind) -> Result<ChangeResponse> {
        self.session.rights.require(Rights::Admin)?;
        let mut manner = Manner { changes: true, ..Manner::default() };
        let mut stale_names = Vec::new();
        match &kind {
            Kind::FlushTable(_)
            | Kind::CompactTable(_)
            | Kind::MergeRegions(_)
            | Kind::MoveRegion(_)
            | Kind::DrainServer(_)
            | Kind::DecommissionServer(_)
            | Kind::Recover(_) => manner.long = true,
            Kind::CreateTable(create) => manner.extra_time = TIME_PER_NEW_REGION * create.split_at.len() as u32,
            Kind::DropTable(table) => stale_names.push(table.clone()),
            Kind::RenameTable(rename) => stale_names.extend([rename.table.clone(), rename.new_name.clone()]),
            _ => {}
        }
        let request = ChangeRequest { request_id: rand::random_range(1..=u64::MAX), kind: Some(kind) };
        let response =
            self.call(manner, request, |mut stub, request| async move { stub.change(request).await }).await?;
        stale_names.iter().for_each(|name| self.session.forget_table(name));
        response.schema.iter().for_each(|schema| self.session.learn_schema(schema));
        Ok(response)
    }

    async fn call<Q: Clone, A, F>(&self, manner: Manner, request: Q, send: impl Fn(Stub, Q) -> F) -> Result<A>
    where
        F: Future<Output = Result<Response<A>, Status>>,
    {
        let masters = &self.session.masters;
        let timeout = self.timeout.saturating_add(manner.extra_time);
        let mut deadline = deadline_after(Instant::now(), timeout);
        let mut attempts = FuturesUnordered::new();
        let mut busy = Vec::new();
        let mut wanted = masters.state.lock().leader;
        let mut next_attempt = Instant::now();
        let mut backoff = Backoff::default();
        let mut may_have_taken_effect = false;
        let mut cause = None;
        loop {
            let now = Instant::now();
            if now >= deadline && (!manner.long || busy.is_empty()) {
                break;
            }
            if now >= next_attempt {
                next_attempt = now + PATIENCE.min(timeout / 2).max(Duration::from_millis(10));
                // Past the deadline, a long call only waits for the attempts that are open.
                if let Some((master, stub)) = masters.pick(wanted, &busy)?.filter(|_| now < deadline) {
                    let answer = send(stub, request.clone());
                    attempts.push(async move { (master, now, answer.await) });
                    busy.push(master);
                    wanted = master + 1;
                    if manner.waits {
                        next_attempt = deadline;
                    }
                }
            }
            let wake = if now < deadline { next_attempt.min(deadline) } else { next_attempt };
            let (master, began, answer) = tokio::select! {
                biased;
                Some(ended) = attempts.next() => ended,
                () = sleep_until(wake) => continue,
            };
            busy.retain(|&other| other != master);
            let failure = match answer {
                Ok(answer) => {
                    masters.note_leader(master);
                    return Ok(answer.into_inner());
                }
                Err(status) => masters.classify(master, status),
            };
            if !failure.error.is_retryable() {
                return Err(failure.error);
            }
            may_have_taken_effect |= failure.may_have_taken_effect();
            if let Some(leader) = masters.note_failure(master, &failure).filter(|leader| !busy.contains(leader)) {
                wanted = leader;
            }
            let deposed = failure.source == Source::Lost || failure.error.code() == Code::NotLeader;
            if manner.long && deposed && began.elapsed() >= PROOF_OF_LIFE {
                deadline = deadline_after(Instant::now(), timeout);
            }
            next_attempt = Instant::now() + backoff.next_pause();
            // What the leader itself said explains more than that the others are not it.
            if cause.is_none() || failure.source == Source::Server && failure.error.code() != Code::NotLeader {
                cause = Some(failure.error.message);
            }
        }

        let silence = busy.first().map(|&master| format!("the master at {} did not answer", masters.address(master)));
        // The deadline may fall just after an attempt began, so silence must not hide what the earlier ones found.
        let cause = match (silence, cause) {
            (Some(silence), Some(cause)) => format!("{silence}; before that: {cause}"),
            (silence, cause) => silence.or(cause).unwrap_or_else(|| "no master was asked".to_owned()),
        };
        Err(if manner.changes && (may_have_taken_effect || !busy.is_empty()) {
            let message = format!("the change was not confirmed within {timeout:?} and may still take effect: {cause}");
            Error::new(Code::OutcomeUnknown, message)
        } else {
            Error::unavailable(format!("the cluster did not answer within {timeout:?}: {cause}"))
        })
    }
}
