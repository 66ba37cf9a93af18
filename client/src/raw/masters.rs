//! Calls to the leading master, whichever that is.
//!
//! An attempt that gets no answer stays open while the other masters are asked, so neither a frozen master nor a slow
//! change costs the call. Every attempt of a change carries one request id, so it takes effect once.

use super::backoff::Backoff;
use super::{AttemptError, ErrorSource, SILENCE_TIMEOUT, deadline_after};
use futures::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use rangebase_proto::admin_client::AdminClient;
use rangebase_proto::net::{Connection, Dialer, MasterList};
use rangebase_proto::{Code, Error, LocateRequest, LocateResponse, Result, limits};
use std::time::Duration;
use tokio::time::{Instant, sleep_until};
use tonic::{Response, Status};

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
}

/// The client's way to the masters. All its calls share it.
pub(super) struct MasterClient {
    pub list: MasterList,
    last_error: Mutex<Option<Error>>,
}

impl MasterClient {
    pub fn new(addresses: &[String], dialer: Dialer) -> Self {
        Self { list: MasterList::new(addresses, dialer), last_error: Mutex::default() }
    }

    /// Why the latest attempt failed, unless one has succeeded since.
    pub fn last_error(&self) -> Option<Error> {
        self.last_error.lock().clone()
    }

    pub async fn locate(&self, request: LocateRequest, timeout: Duration) -> Result<LocateResponse> {
        let locate = |mut stub: Stub, request| async move { stub.locate(request).await };
        self.call(CallOptions::default(), timeout, request, locate).await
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
        let connections = &self.list.connections;
        // Dialling does no I/O. Doing it for all reports a malformed address even while another one works.
        self.list.configured().iter().try_for_each(|address| connections.to(address).map(drop))?;
        let timeout = timeout.saturating_add(options.extra_time);
        let mut deadline = deadline_after(Instant::now(), timeout);
        let mut attempts = FuturesUnordered::new();
        let mut busy = Vec::new();
        let mut search = self.list.search();
        let mut next_attempt = Instant::now();
        let mut backoff = Backoff::default();
        let mut may_have_taken_effect = false;
        let mut cause = None;
        loop {
            let now = Instant::now();
            if now >= deadline && (!options.long || busy.is_empty()) {
                break;
            }
            if now >= next_attempt {
                next_attempt = now + SILENCE_TIMEOUT.min(timeout / 2).max(Duration::from_millis(10));
                // Past the deadline, a long call only waits for the attempts that are open.
                if let Some(master) = search.next(&busy).filter(|_| now < deadline) {
                    let stub = Stub::new(connections.to(&master)?).max_decoding_message_size(limits::MESSAGE_BYTES);
                    let answer = send(stub, request.clone());
                    busy.push(master.clone());
                    attempts.push(async move { (master, now, answer.await) });
                    if options.waits {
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
            busy.retain(|other| *other != master);
            let failure = match answer {
                Ok(answer) => {
                    self.list.note_leader(&master);
                    *self.last_error.lock() = None;
                    return Ok(answer.into_inner());
                }
                Err(status) => classify(&master, status),
            };
            if !failure.error.is_retryable() {
                return Err(failure.error);
            }
            may_have_taken_effect |= failure.may_have_taken_effect();
            *self.last_error.lock() = Some(failure.error.clone());
            // After a failure of the connection itself, the next attempt opens another.
            connections.retain(|address| address != master || failure.source == ErrorSource::Server);
            self.list.follow_hint(&mut search, &failure.error.leader_address);
            let deposed = failure.source == ErrorSource::Lost || failure.error.code() == Code::NotLeader;
            if options.long && deposed && began.elapsed() >= LIVE_CONNECTION_PERIOD {
                deadline = deadline_after(Instant::now(), timeout);
            }
            next_attempt = Instant::now() + backoff.next_pause();
            // What the leader itself said explains more than that the others are not it.
            if cause.is_none() || failure.source == ErrorSource::Server && failure.error.code() != Code::NotLeader {
                cause = Some(failure.error.message);
            }
        }

        let silence = busy.first().map(|master| format!("the master at {master} did not answer"));
        // The deadline may fall just after an attempt began, so silence must not hide what the earlier ones found.
        let cause = match (silence, cause) {
            (Some(silence), Some(cause)) => format!("{silence}; before that: {cause}"),
            (silence, cause) => silence.or(cause).unwrap_or_else(|| "no master was asked".to_owned()),
        };
        Err(if options.changes && (may_have_taken_effect || !busy.is_empty()) {
            let message = format!("the change was not confirmed within {timeout:?} and may still take effect: {cause}");
            Error::new(Code::OutcomeUnknown, message)
        } else {
            Error::unavailable(format!("the cluster did not answer within {timeout:?}: {cause}"))
        })
    }
}

fn classify(master: &str, status: Status) -> AttemptError {
    let mut causes = std::iter::successors(std::error::Error::source(&status), |cause| cause.source());
    let source = if causes.any(|cause| cause.is::<tonic::ConnectError>()) {
        ErrorSource::Unsent
    } else if status.details().is_empty() {
        ErrorSource::Lost
    } else {
        ErrorSource::Server
    };
    let mut error = Error::from(status);
    if source != ErrorSource::Server && error.is_retryable() {
        error.message = format!("cannot reach the master at {master}: {error}");
    }
    AttemptError { error, source }
}
