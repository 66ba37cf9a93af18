//! Calls to the leading master, whichever that is.
//!
//! An attempt that gets no answer stays open while the other masters are asked, so neither a frozen master nor a slow
//! change costs the call. Every attempt of a change carries one request id, so it takes effect once.

mod findings;

use super::backoff::Backoff;
use super::connector::{Connector, Diagnosis, Role, all_rejected};
use super::roll_call::{self, Presence, Roll};
use super::telemetry::{RequestKind, RequestTrace, Telemetry};
use super::{AttemptError, ErrorSource, SILENCE_TIMEOUT, deadline_after};
use findings::Findings;
use futures::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use rangebase_proto::admin_client::AdminClient;
use rangebase_proto::net::{Connection, MasterList};
use rangebase_proto::{Code, Error, LocateRequest, LocateResponse, Result, limits};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep_until};
use tonic::{Response, Status};
use tracing::{Instrument, Span};

pub(super) type Stub = AdminClient<Connection>;

/// A connection that lasted this long has answered pings, so its master was at work and not frozen.
const LIVE_CONNECTION_PERIOD: Duration = Duration::from_secs(15);

/// How a call treats its timeout and a lost answer.
#[derive(Clone, Copy, Default)]
pub(super) struct CallOptions {
    /// The call changes something, so an attempt without an answer leaves the outcome unknown.
    pub changes: bool,
    /// The timeout covers only the search for a master, and not its work.
    pub long: bool,
    /// The master is expected to stay silent, so no other is asked meanwhile. Pings show if it has frozen.
    pub waits: bool,
    pub extra_time: Duration,
    /// The part of the timeout that has gone already.
    pub time_spent: Duration,
}

/// The client's way to the masters. All its calls share it.
pub(super) struct MasterClient {
    pub list: MasterList,
    connector: Connector,
    telemetry: Option<Arc<Telemetry>>,
    last_error: Mutex<Option<Error>>,
    /// The master that has last served a call.
    last_leader: Mutex<Option<String>>,
    presences: Mutex<HashMap<String, Presence>>,
}

impl MasterClient {
    pub fn new(addresses: &[String], connector: Connector, telemetry: Option<Arc<Telemetry>>) -> Self {
        let list = MasterList::new(addresses, connector.dialer.clone());
        let (last_error, last_leader, presences) = Default::default();
        Self { list, connector, telemetry, last_error, last_leader, presences }
    }

    /// The caller's current span, unless telemetry is off.
    pub fn caller_span(&self) -> Span {
        if self.telemetry.is_some() { Span::current() } else { Span::none() }
    }

    /// Finds out which masters are within reach. With only one, a call's own attempts tell.
    pub fn call_roll(&self) {
        let mut search = self.list.search();
        let known = search.addresses();
        let mut presences = self.presences.lock();
        presences.retain(|address, _| known.contains(address));
        for address in known.iter().filter(|_| known.len() > 1) {
            presences.entry(address.clone()).or_default().check(&self.connector, Role::Master, address);
        }
    }

    /// What [`Self::call_roll`] has found for a call with this timeout, and how many masters are known.
    fn roll(&self, timeout: Duration) -> (Roll, usize) {
        let (mut search, presences) = (self.list.search(), self.presences.lock());
        let known = search.addresses();
        let standing = |address| presences.get(address)?.standing(roll_call::patience(timeout));
        (Roll(known.iter().filter_map(|address| Some((address.clone(), standing(address)?))).collect()), known.len())
    }

    /// Names the masters that are out of reach, if they are the majority.
    pub fn outage(&self, timeout: Duration) -> Option<String> {
        let (roll, known) = self.roll(timeout);
        roll.masters_outage(known)
    }

    /// Whether it is an application's client that no master has served yet.
    pub fn is_untried(&self) -> bool {
        self.connector.is_for_application() && self.last_leader.lock().is_none()
    }

    /// Why the latest attempt failed, unless one has succeeded since.
    pub fn last_error(&self) -> Option<Error> {
        self.last_error.lock().clone()
    }

    pub async fn locate(&self, request: LocateRequest, timeout: Duration) -> Result<LocateResponse> {
        let locate = |mut stub: Stub, request| async move { stub.locate(request).await };
        let trace = self.begin(RequestKind::Locate, Some(&request.table));
        self.traced(trace, CallOptions::default(), timeout, request, locate).await
    }

    pub async fn call<Q: Clone, A, F>(
        &self,
        options: CallOptions,
        timeout: Duration,
        request: Q,
        send: impl Fn(Stub, Q) -> F,
    ) -> Result<A>
    where
        F: Future<Output = Result<Response<A>, Status>>,
    {
        let trace = self.begin(if options.changes { RequestKind::Change } else { RequestKind::Admin }, None);
        self.traced(trace, options, timeout, request, send).await
    }

    fn begin(&self, kind: RequestKind, table: Option<&str>) -> Option<RequestTrace> {
        self.telemetry.as_ref().map(|telemetry| telemetry.begin(kind, table, Instant::now()))
    }

    async fn traced<Q: Clone, A, F>(
        &self,
        mut trace: Option<RequestTrace>,
        options: CallOptions,
        timeout: Duration,
        request: Q,
        send: impl Fn(Stub, Q) -> F,
    ) -> Result<A>
    where
        F: Future<Output = Result<Response<A>, Status>>,
    {
        let span = trace.as_ref().and_then(RequestTrace::span).unwrap_or_else(Span::none);
        let result =
            self.search(&mut trace, options, timeout, move |stub| send(stub, request.clone())).instrument(span).await;
        if let Some(trace) = trace {
            trace.end(result.as_ref().err());
        }
        result
    }

    async fn search<A, F>(
        &self,
        trace: &mut Option<RequestTrace>,
        options: CallOptions,
        timeout: Duration,
        send: impl Fn(Stub) -> F,
    ) -> Result<A>
    where
        F: Future<Output = Result<Response<A>, Status>>,
    {
        let connections = &self.list.connections;
        // Dialling does no I/O. Doing it for all reports a malformed address even while another one works.
        self.list.configured().iter().try_for_each(|address| connections.to(address).map(drop))?;
        let timeout = timeout.saturating_add(options.extra_time);
        let mut deadline = deadline_after(Instant::now(), timeout.saturating_sub(options.time_spent));
        let mut attempts = FuturesUnordered::new();
        let mut busy = Vec::new();
        let mut search = self.list.search();
        let mut next_attempt = Instant::now();
        let mut backoff = Backoff::default();
        let mut findings = Findings::default();
        // The latest failure and the pause after it, until the next attempt makes it a retry.
        let mut retried: Option<(String, AttemptError, Duration)> = None;
        loop {
            let now = Instant::now();
            if now >= deadline && (!options.long || busy.is_empty()) {
                break;
            }
            let roll_call_at = deadline - roll_call::notice(timeout);
            if (roll_call_at..deadline).contains(&now) {
                self.call_roll();
            }
            if now >= next_attempt {
                next_attempt = now + SILENCE_TIMEOUT.min(timeout / 2).max(Duration::from_millis(10));
                // Past the deadline, a long call only waits for the attempts that are open.
                if let Some(master) = search.next(&busy).filter(|_| now < deadline) {
                    let stub = Stub::new(connections.to(&master)?).max_decoding_message_size(limits::MESSAGE_BYTES);
                    let answer = send(stub);
                    if let Some(trace) = trace {
                        retried.take().inspect(|(master, failure, pause)| trace.retry(master, failure, *pause));
                        trace.attempt(None, &master);
                    }
                    busy.push(master.clone());
                    attempts.push(async move {
                        let answer = match answer.await {
                            Ok(answer) => Ok(answer.into_inner()),
                            Err(status) => {
                                let is_known = self.last_leader.lock().is_some();
                                Err(self.connector.diagnose(Role::Master, &master, is_known, status).await)
                            }
                        };
                        (master, now, answer)
                    });
                    if options.waits {
                        next_attempt = deadline;
                    }
                }
            }
            let wake = [roll_call_at, deadline].into_iter().filter(|&at| at > now).fold(next_attempt, Instant::min);
            let (master, began, answer) = tokio::select! {
                biased;
                Some(ended) = attempts.next() => ended,
                () = sleep_until(wake) => continue,
            };
            busy.retain(|other| *other != master);
            let Diagnosis { mut failure, is_in_doubt } = match answer {
                Ok(answer) => {
                    trace.iter_mut().for_each(|trace| trace.answered_by(&master));
                    self.note_leader(master);
                    return Ok(answer);
                }
                Err(diagnosis) => diagnosis,
            };
            match failure.source {
                ErrorSource::Rejected => findings.may_have_taken_effect |= is_in_doubt,
                // A refusal of the caller says nothing of the other attempts.
                _ if is_about_caller(&failure.error) => {
                    return Err(in_doubt_if(
                        options.changes && (findings.may_have_taken_effect || !busy.is_empty()),
                        failure.error,
                    ));
                }
                _ if !failure.error.is_retryable() => return Err(failure.error),
                ErrorSource::Unsent | ErrorSource::Lost => {
                    failure.error.message = format!("cannot reach the master at {master}: {}", failure.error);
                }
                ErrorSource::Server => {}
            }
            findings.add(&master, &failure);
            if failure.source == ErrorSource::Rejected {
                failure.error = all_rejected(Role::Master, [(master.as_str(), &failure.error)]);
            }
            *self.last_error.lock() = Some(failure.error.clone());
            // After a failure of the connection itself, the next attempt opens another.
            connections.retain(|address| address != master || failure.source == ErrorSource::Server);
            self.list.follow_hint(&mut search, &failure.error.leader_address);
            let deposed = failure.source == ErrorSource::Lost || failure.error.code() == Code::NotLeader;
            if options.long && deposed && began.elapsed() >= LIVE_CONNECTION_PERIOD {
                deadline = deadline_after(Instant::now(), timeout);
            }
            if let Some(error) = findings.rejection_by_all(search.addresses()).filter(|_| busy.is_empty()) {
                return Err(in_doubt_if(options.changes && findings.may_have_taken_effect, error));
            }
            let pause = backoff.next_pause();
            next_attempt = Instant::now() + pause;
            retried = Some((master, failure, pause));
        }

        let (roll, known) = self.roll(timeout);
        let cause = findings.explain_timeout(busy.first().map(String::as_str), roll, known);
        Err(if options.changes && (findings.may_have_taken_effect || !busy.is_empty()) {
            let message = format!("the change was not confirmed within {timeout:?} and may still take effect: {cause}");
            Error::new(Code::OutcomeUnknown, message)
        } else {
            Error::new(cause.code(), format!("the cluster did not answer within {timeout:?}: {cause}"))
        })
    }

    fn note_leader(&self, master: String) {
        self.list.note_leader(&master);
        *self.last_error.lock() = None;
        let former = self.last_leader.lock().replace(master.clone()).filter(|former| *former != master);
        if let Some((telemetry, former)) = self.telemetry.as_ref().zip(former) {
            telemetry.failover(None, &former, &master);
        }
    }
}

fn is_about_caller(error: &Error) -> bool {
    matches!(error.code(), Code::Unauthenticated | Code::PermissionDenied)
}

fn in_doubt_if(may_have_taken_effect: bool, error: Error) -> Error {
    if !may_have_taken_effect {
        return error;
    }
    Error::new(Code::OutcomeUnknown, format!("the change was not confirmed and may still take effect: {error}"))
}
