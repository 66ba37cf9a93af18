//! One `Pipe` stream: many callers' requests travel in shared batches and are matched to answers by id.
//!
//! Requests stay in the queue until the server has accepted the stream, so a failure to connect is known to have had
//! no effect. A pipe that broke stays broken; its [`ServerLink`](super::link::ServerLink) opens another.

use super::connector::{Connector, Role, all_rejected};
use super::liveness::Liveness;
use super::{AttemptError, ErrorSource};
use futures::Stream;
use parking_lot::Mutex;
use prost::Message;
use rangebase_proto::data_client::DataClient;
use rangebase_proto::{Error, Request, RequestBatch, Response, Result, limits};
use std::collections::{HashMap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout};

/// A batch ends once it holds this much. With one more request of the largest size it still fits in a message.
const BATCH_BYTES: usize = 256 * 1024;
const BATCH_REQUESTS: usize = 512;
const OPEN_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a failure to connect answers further calls, so that many callers cause few connection attempts.
const REOPEN_BACKOFF: Duration = Duration::from_millis(20);

/// Owns the stream: dropping this closes it.
pub(super) struct Pipe {
    state: Arc<Mutex<PipeState>>,
    task: AbortHandle,
}

#[derive(Default)]
struct PipeState {
    phase: PipePhase,
    last_id: u64,
    /// Ids up to this one have left the queue.
    sent_through: u64,
    /// In id order, each with its table's name and the size of both.
    queue: VecDeque<(Request, String, usize)>,
    waiting: HashMap<u64, oneshot::Sender<Response>>,
    /// Requests that have left and are no longer awaited, until the server is told.
    abandoned: Vec<u64>,
    sender: Option<Waker>,
}

#[derive(Default)]
enum PipePhase {
    #[default]
    Opening,
    Open,
    Broken {
        error: Error,
        is_rejected: bool,
        reopen_at: Instant,
    },
}

impl Pipe {
    pub fn open(connector: Connector, address: String, liveness: Arc<Liveness>) -> Self {
        let state = Arc::<Mutex<PipeState>>::default();
        let error = Error::unavailable(format!("the connection to {address} was closed"));
        let mut close_guard = CloseGuard { state: state.clone(), error, is_rejected: false };
        let task = tokio::spawn(async move {
            let AttemptError { error, source } = exchange(&connector, &address, &close_guard.state, &liveness).await;
            liveness.mark_silent();
            (close_guard.error, close_guard.is_rejected) = (error, source == ErrorSource::Rejected);
            drop(close_guard);
        });
        Self { state, task: task.abort_handle() }
    }

    pub fn needs_reopening(&self) -> bool {
        matches!(self.state.lock().phase, PipePhase::Broken { reopen_at, .. } if Instant::now() >= reopen_at)
    }

    pub fn send(&self, mut request: Request, table_name: String) -> Pending {
        let bytes = request.encoded_len() + table_name.len();
        let (reply, answer) = oneshot::channel();
        let mut state = self.state.lock();
        state.last_id += 1;
        let id = state.last_id;
        if !matches!(state.phase, PipePhase::Broken { .. }) {
            request.id = id;
            state.queue.push_back((request, table_name, bytes));
            state.waiting.insert(id, reply);
        }
        let sender = state.sender.take();
        drop(state);
        if let Some(sender) = sender {
            sender.wake();
        }
        Pending { state: self.state.clone(), id, answer, settled: false }
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Runs the stream until it breaks, and returns the reason.
async fn exchange(
    connector: &Connector,
    address: &str,
    state: &Arc<Mutex<PipeState>>,
    liveness: &Liveness,
) -> AttemptError {
    let unsent = |error| AttemptError { error, source: ErrorSource::Unsent };
    let mut client = match connector.dialer.dial(address) {
        Ok(connection) => DataClient::new(connection).max_decoding_message_size(limits::MESSAGE_BYTES),
        Err(error) => return unsent(error),
    };
    let mut answers = match timeout(OPEN_TIMEOUT, client.pipe(Batches { state: state.clone(), gathered: false })).await
    {
        Ok(Ok(answers)) => answers.into_inner(),
        Ok(Err(status)) => {
            let AttemptError { error, source } =
                connector.diagnose(Role::RegionServer, address, true, status).await.failure;
            return match source {
                ErrorSource::Rejected => {
                    AttemptError { error: all_rejected(Role::RegionServer, [(address, &error)]), source }
                }
                _ if !error.is_retryable() => unsent(error),
                _ => unsent(Error::unavailable(format!("cannot reach the region server at {address}: {error}"))),
            };
        }
        Err(_) => return unsent(Error::unavailable(format!("the region server at {address} does not answer"))),
    };
    liveness.mark_heard();
    state.lock().enter(PipePhase::Open);

    let mut deliveries = Vec::new();
    let cause = loop {
        match answers.message().await {
            Ok(Some(batch)) => {
                liveness.mark_heard();
                let mut state = state.lock();
                let claim = |response: Response| Some((state.waiting.remove(&response.id)?, response));
                deliveries.extend(batch.responses.into_iter().filter_map(claim));
            }
            Ok(None) => break "the server closed it".to_owned(),
            Err(status) => break Error::from(status).message,
        }
        for (reply, response) in deliveries.drain(..) {
            // Fails only if the caller has just stopped waiting.
            let _ = reply.send(response);
        }
    };
    // Whatever broke the stream is no verdict on the requests that shared it.
    let error = Error::unavailable(format!("the connection to the region server at {address} broke: {cause}"));
    AttemptError { error, source: ErrorSource::Lost }
}

impl PipeState {
    fn enter(&mut self, phase: PipePhase) {
        self.phase = phase;
        self.wake_sender();
    }

    fn wake_sender(&mut self) {
        if let Some(sender) = self.sender.take() {
            sender.wake();
        }
    }

    fn take_batch(&mut self) -> RequestBatch {
        let mut requests = Vec::with_capacity(self.queue.len().min(BATCH_REQUESTS));
        let (mut table_names, mut bytes) = (Vec::with_capacity(requests.capacity()), 0);
        while bytes < BATCH_BYTES
            && requests.len() < BATCH_REQUESTS
            && let Some((request, table_name, size)) = self.queue.pop_front()
        {
            bytes += size;
            self.sent_through = request.id;
            requests.push(request);
            table_names.push(table_name);
        }
        let abandoned = self.abandoned.split_off(self.abandoned.len().saturating_sub(BATCH_REQUESTS));
        RequestBatch { requests, table_names, abandoned }
    }
}

/// Fails every waiting call when the stream's task ends, also by an abort or by its runtime's shutdown.
struct CloseGuard {
    state: Arc<Mutex<PipeState>>,
    error: Error,
    is_rejected: bool,
}

impl Drop for CloseGuard {
    fn drop(&mut self) {
        let mut state = self.state.lock();
        let pause = if matches!(state.phase, PipePhase::Open) { Duration::ZERO } else { REOPEN_BACKOFF };
        let (error, is_rejected) = (self.error.clone(), self.is_rejected);
        state.enter(PipePhase::Broken { error, is_rejected, reopen_at: Instant::now() + pause });
        state.queue.clear();
        state.waiting.clear();
    }
}

/// The outgoing half of the stream.
struct Batches {
    state: Arc<Mutex<PipeState>>,
    gathered: bool,
}

impl Stream for Batches {
    type Item = RequestBatch;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<RequestBatch>> {
        let Self { state, gathered } = self.get_mut();
        let mut state = state.lock();
        match state.phase {
            PipePhase::Broken { .. } => return Poll::Ready(None),
            PipePhase::Open if !state.queue.is_empty() || !state.abandoned.is_empty() => {
                if std::mem::take(gathered) {
                    return Poll::Ready(Some(state.take_batch()));
                }
                // Tokio runs a woken task next, which would make batches of one. Going to the back of its queue
                // once lets every caller that is ready add its request.
                *gathered = true;
                context.waker().wake_by_ref();
            }
            PipePhase::Open | PipePhase::Opening => state.sender = Some(context.waker().clone()),
        }
        Poll::Pending
    }
}

/// The answer to one request. Dropping it withdraws the request, and touches no other.
pub(super) struct Pending {
    state: Arc<Mutex<PipeState>>,
    id: u64,
    answer: oneshot::Receiver<Response>,
    settled: bool,
}

impl Pending {
    /// Stops waiting, and tells whether the request had left. If so, the server is told, so that it can stop a read.
    pub fn withdraw(&mut self) -> ErrorSource {
        self.settled = true;
        let mut state = self.state.lock();
        let was_unanswered = state.waiting.remove(&self.id).is_some();
        if let Ok(place) = state.queue.binary_search_by_key(&self.id, |(request, ..)| request.id) {
            state.queue.remove(place);
        }
        if self.id > state.sent_through {
            return ErrorSource::Unsent;
        }
        if was_unanswered {
            state.abandoned.push(self.id);
            state.wake_sender();
        }
        ErrorSource::Lost
    }
}

impl Future for Pending {
    type Output = Result<Response, AttemptError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if let Ok(response) = ready!(Pin::new(&mut self.answer).poll(context)) {
            self.settled = true;
            return Poll::Ready(Ok(response));
        }
        let source = self.withdraw();
        let (error, source) = match &self.state.lock().phase {
            PipePhase::Broken { error, is_rejected: true, .. } => (error.clone(), ErrorSource::Rejected),
            PipePhase::Broken { error, .. } => (error.clone(), source),
            PipePhase::Opening | PipePhase::Open => (Error::unavailable("the connection was closed"), source),
        };
        Poll::Ready(Err(AttemptError { error, source }))
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if !self.settled {
            self.withdraw();
        }
    }
}
