//! One stream, from the bytes of its requests to those of its responses.
//!
//! Requests are read only while responses are asked for, so a caller that takes none is not served further.

use super::Method;
use super::batch::RequestCursor;
use super::connection::ConnectionState;
use super::inbox::{Arrival, Inbox};
use super::outbox::{ResponseBuffer, Unsent};
use super::stream_state::{StreamState, WindowPermit};
use crate::activity::Caller;
use crate::calls::{
    Outgoing, PendingCharge, REQUEST_MEMORY_TIMEOUT, ReplyChannel, RequestCharge, StreamQuota, TINY_BYTES, refusal,
};
use crate::data::{Admission, Serving, Source};
use bytes::Bytes;
use rangebase_proto::Error;
use rangebase_proto::net::Rights;
use std::collections::HashMap;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::body::Body;

/// A busy stream lets the other tasks of its thread run after this long.
const TIME_SLICE: Duration = Duration::from_millis(1);

/// The server's end of one stream. A Tokio task polls it, and it never blocks. Other threads reply through `answers`.
pub struct Pipe {
    serving: Arc<Serving>,
    source: Source,
    /// What the source's presence points to.
    _open: Arc<()>,
    method: Method,
    state: Arc<StreamState>,
    quota: Arc<StreamQuota>,
    /// `None` once the caller has sent its last request.
    incoming: Option<Incoming>,
    reads: Reads,
    answers: mpsc::UnboundedReceiver<Outgoing>,
    unsent: Option<Unsent>,
    slice_ends: Option<Instant>,
}

struct Incoming {
    inbox: Inbox,
    batch: Option<RequestCursor>,
    /// The room that the batch's next request waits for.
    room: Option<(PendingCharge, WindowPermit)>,
    sender: mpsc::UnboundedSender<Outgoing>,
    has_had_request: bool,
}

/// The reads that wait or run. They are called off when this is dropped.
#[derive(Default)]
struct Reads {
    all: CancellationToken,
    by_id: HashMap<u64, CancellationToken>,
}

impl Drop for Reads {
    fn drop(&mut self) {
        self.all.cancel();
    }
}

impl Pipe {
    pub fn new(
        serving: Arc<Serving>,
        caller: Caller,
        rights: Rights,
        method: Method,
        connection: Arc<ConnectionState>,
        body: Body,
    ) -> Self {
        let (sender, answers) = mpsc::unbounded_channel();
        let inbox = Inbox::new(method, body);
        let incoming = Some(Incoming { inbox, batch: None, room: None, sender, has_had_request: false });
        let quota = StreamQuota::new(serving.calls.pools.limit(), connection.results.clone());
        let (state, reads) = (StreamState::new(&serving.calls.pools, connection), Reads::default());
        let _open = Arc::new(());
        // With `Call` each page has a stream of its own, whose end says nothing about the scan.
        let source = Source { caller, presence: (method == Method::Pipe).then(|| Arc::downgrade(&_open)), rights };
        Self { serving, source, _open, method, state, quota, incoming, reads, answers, unsent: None, slice_ends: None }
    }

    pub fn state(&self) -> &Arc<StreamState> {
        &self.state
    }

    /// The next bytes for the caller, or `None` once all is answered.
    pub fn poll_piece(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Status>> {
        let now = Instant::now();
        let slice_ends = *self.slice_ends.get_or_insert(now + TIME_SLICE);
        let piece = if now < slice_ends { self.poll_in_slice(context, slice_ends) } else { yield_thread(context) };
        if piece.is_pending() {
            self.slice_ends = None;
        }
        piece
    }

    fn poll_in_slice(&mut self, context: &mut Context<'_>, slice_ends: Instant) -> Poll<Result<Option<Bytes>, Status>> {
        if self.serving.calls.pools.is_backed_up() && !self.state.is_all_taken(context.waker()) {
            return Poll::Pending;
        }
        let unsent = match self.unsent.take() {
            Some(unsent) => unsent,
            None => match ready!(self.poll_responses(context, slice_ends))? {
                Some(gathered) => gathered.encode(self.method),
                None => return Poll::Ready(Ok(None)),
            },
        };
        let piece;
        (piece, self.unsent) = unsent.next_piece(&self.serving.calls.pools, &self.state);
        Poll::Ready(Ok(Some(piece)))
    }

    fn poll_responses(
        &mut self,
        context: &mut Context<'_>,
        slice_ends: Instant,
    ) -> Poll<Result<Option<ResponseBuffer>, Status>> {
        let mut gathered = ResponseBuffer::new(&self.serving.calls.pools);
        while gathered.has_room()
            && let Ok(answer) = self.answers.try_recv()
        {
            gathered.add(self.reads.end(answer));
        }
        let has_more_to_do = self.take_requests(context, &mut gathered, slice_ends)?;
        if gathered.is_empty() {
            if has_more_to_do {
                return yield_thread(context);
            }
            let Some(answer) = ready!(self.answers.poll_recv(context)) else { return Poll::Ready(Ok(None)) };
            gathered.add(self.reads.end(answer));
        }
        Poll::Ready(Ok(Some(gathered)))
    }

    /// Tells whether it stopped with work at hand, of which nothing will remind the task.
    fn take_requests(
        &mut self,
        context: &mut Context<'_>,
        gathered: &mut ResponseBuffer,
        slice_ends: Instant,
    ) -> Result<bool, Status> {
        let (serving, mut admission) = (&*self.serving, Admission::new(&self.serving, &self.source, Some(&self.quota)));
        while let Some(incoming) = &mut self.incoming {
            if !gathered.has_room() {
                return Ok(true);
            }
            if incoming.batch.is_some() {
                let Poll::Ready(answer) = incoming.poll_request(context, &mut admission, &self.state, &mut self.reads)
                else {
                    break;
                };
                answer.into_iter().for_each(|answer| gathered.add(answer));
            } else {
                let Poll::Ready(arrival) = incoming.inbox.poll_next(context, serving, &self.state)? else { break };
                let is_request = matches!(arrival, Arrival::Message(_) | Arrival::Refused(_));
                let has_had_request = incoming.has_had_request;
                incoming.has_had_request |= is_request;
                match arrival {
                    _ if self.method == Method::Call && is_request && has_had_request => return Err(not_one_request()),
                    Arrival::End if self.method == Method::Call && !has_had_request => return Err(not_one_request()),
                    Arrival::End => self.incoming = None,
                    Arrival::Message(message) => {
                        incoming.batch = RequestCursor::open(self.method, message, |id| self.reads.abandon(id))?;
                    }
                    Arrival::Refused(id) => gathered.add((refusal(id, serving.calls.pools.refusal()), None)),
                    Arrival::Nothing => {}
                }
            }
            if Instant::now() >= slice_ends {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Incoming {
    /// Starts the batch's next request. Gives its answer, unless that will come through the sender.
    fn poll_request(
        &mut self,
        context: &mut Context<'_>,
        admission: &mut Admission<'_>,
        state: &StreamState,
        reads: &mut Reads,
    ) -> Poll<Option<Outgoing>> {
        let request_charge = ready!(self.poll_charge(context, admission.serving, state));
        let mut batch = self.batch.take().expect("there is a request to start");
        let started = request_charge.and_then(|request_charge| {
            let (request, inherited) = batch.decode()?;
            let request_charge = request_charge.with(inherited, &admission.serving.calls.pools)?;
            let (id, channel) = (request.id, || ReplyChannel::Pipe(self.sender.clone()));
            Ok(admission.take(request, batch.table_name()?.into(), request_charge, channel, || reads.begin(id)))
        });
        let answer = started.unwrap_or_else(|error| Some((refusal(batch.id(), error), None)));
        self.batch = batch.advance();
        Poll::Ready(answer)
    }

    /// Finds the memory for decoding the batch's next request.
    fn poll_charge(
        &mut self,
        context: &mut Context<'_>,
        serving: &Serving,
        state: &StreamState,
    ) -> Poll<Result<RequestCharge, Error>> {
        let (pools, batch) = (&serving.calls.pools, self.batch.as_ref().expect("there is a request to start"));
        let paid =
            |charge: Option<_>| charge.map(|charge| RequestCharge::Paid(charge, None)).ok_or_else(|| pools.refusal());
        let (room, _) = match &mut self.room {
            Some(room) => room,
            None => {
                let bytes = batch.measure()?;
                if bytes <= TINY_BYTES {
                    return Poll::Ready(Ok(RequestCharge::Due(bytes)));
                }
                // Only a large request is worth holding up the rest of the stream.
                let charge = pools.try_charge(bytes);
                let must_wait = charge.is_none() && pools.is_large(bytes);
                let window = must_wait.then(|| serving.streams.spare_window(state, Method::Pipe, bytes)).flatten();
                let Some(window) = window else { return Poll::Ready(paid(charge)) };
                self.room.insert((pools.charge_later(bytes, batch.large_bytes(), REQUEST_MEMORY_TIMEOUT), window))
            }
        };
        let charge = ready!(Pin::new(room).poll(context));
        self.room = None;
        Poll::Ready(paid(charge))
    }
}

impl Reads {
    fn begin(&mut self, id: u64) -> CancellationToken {
        let gone = self.all.child_token();
        self.by_id.insert(id, gone.clone());
        gone
    }

    fn abandon(&mut self, id: u64) {
        if let Some(gone) = self.by_id.remove(&id) {
            gone.cancel();
        }
    }

    fn end(&mut self, answer: Outgoing) -> Outgoing {
        if !self.by_id.is_empty() {
            self.by_id.remove(&answer.0.id);
        }
        answer
    }
}

/// Has the task run again once its thread has looked for other work, and at the sockets.
fn yield_thread<T>(context: &mut Context<'_>) -> Poll<T> {
    if pin!(tokio::task::yield_now()).poll(context).is_ready() {
        context.waker().wake_by_ref();
    }
    Poll::Pending
}

fn not_one_request() -> Status {
    Error::invalid("a call takes exactly one request").into()
}
