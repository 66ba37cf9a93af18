//! Cuts off the callers that hold memory and do not move: those that stop inside a request, or take no replies.

use super::Method;
use super::connection::ConnectionStates;
use super::pace::Stall;
use super::pipe::Pipe;
use super::stream_state::{StreamState, WINDOW_BYTES, WindowPermit};
use bytes::Bytes;
use futures::task::AtomicWaker;
use http_body::Frame;
use parking_lot::Mutex;
use rangebase_proto::{Code, Error};
use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::sync::Semaphore;
use tonic::Status;
use tonic::codegen::http::HeaderMap;

/// The open streams of the data service.
pub struct Streams {
    /// A stream's state outlasts it while HTTP/2 holds its last pieces.
    open: Mutex<Vec<(Weak<StreamState>, Weak<Stream>)>>,
    pub(super) connections: ConnectionStates,
    /// HTTP/2 buffers up to a window for each stream that is not read. Those may add up to this.
    window_bytes: usize,
    windows: Arc<Semaphore>,
}

struct Stream {
    /// hyper does not poll a stream whose caller takes nothing, so cutting it off must be done from outside.
    pipe: Mutex<Option<Box<Pipe>>>,
    /// Woken by a cut.
    task: AtomicWaker,
}

impl Streams {
    pub const TICK: Duration = Duration::from_millis(250);

    /// `limit` is that of the memory for calls.
    pub fn new(limit: usize) -> Self {
        let windows = Arc::new(Semaphore::new(limit));
        Self { open: Mutex::default(), connections: ConnectionStates::new(limit), window_bytes: limit, windows }
    }

    pub(super) fn watch(&self, pipe: Pipe) -> Replies {
        let state = Arc::downgrade(pipe.state());
        let stream = Arc::new(Stream { pipe: Some(Box::new(pipe)).into(), task: AtomicWaker::new() });
        self.open.lock().push((state, Arc::downgrade(&stream)));
        Replies(Some(stream))
    }

    /// For a stream that is to wait before a message of this length. `None` if too many do.
    pub(super) fn spare_window(&self, state: &StreamState, method: Method, length: usize) -> Option<WindowPermit> {
        let bytes = if method == Method::Call { length.min(WINDOW_BYTES) } else { WINDOW_BYTES };
        let take = |windows: &Arc<Semaphore>| windows.clone().try_acquire_many_owned(bytes as u32).ok();
        Some([take(&state.connection.windows)?, take(&self.windows)?])
    }

    /// To be called every [`Self::TICK`].
    pub fn cut_off_stalled(&self, is_memory_short: bool) {
        self.connections.tick();
        let mut waited_for = Vec::new();
        self.open
            .lock()
            .retain(|(state, stream)| state.upgrade().map(|state| waited_for.push((state, stream.clone()))).is_some());
        waited_for.retain(|(state, _)| !state.outstanding.lock().is_clear());
        let (mut sharers_by_connection, mut unread) = (HashMap::new(), 0);
        for (state, _) in &waited_for {
            *sharers_by_connection.entry(Arc::as_ptr(&state.connection)).or_insert(0) += 1;
            // A stream that takes no replies is not read either, so its window may be full.
            let outstanding = state.outstanding.lock();
            unread += usize::from(outstanding.untaken_bytes() > 0 && outstanding.rate.is_late());
        }
        let is_short = is_memory_short || unread * WINDOW_BYTES > self.window_bytes;
        for (state, stream) in waited_for {
            let connection = *state.connection.rate.lock();
            let mut outstanding = state.outstanding.lock();
            if outstanding.is_clear() {
                continue;
            }
            outstanding.rate.tick(sharers_by_connection[&Arc::as_ptr(&state.connection)]);
            let Some(stall) = outstanding.rate.stall(&connection, is_short) else { continue };
            outstanding.is_inside_request = false;
            // On a connection that moves, the pieces stay charged, and are judged again.
            let must_hang_up = stall == Stall::Connection && outstanding.untaken_bytes() > 0;
            if must_hang_up {
                outstanding.untaken = None;
            }
            drop(outstanding);
            let was_open = stream.upgrade().is_some_and(|stream| stream.cut_off());
            if was_open || must_hang_up {
                metrics::counter!("rangebase_calls_cut_off_total").increment(1);
            }
            if must_hang_up {
                state.connection.hang_up();
            }
        }
    }
}

impl Stream {
    /// Tells whether it was still open.
    fn cut_off(&self) -> bool {
        let pipe = self.pipe.lock().take();
        self.task.wake();
        pipe.is_some()
    }
}

/// The body of a response: messages, and then the status. `None` after that.
pub struct Replies(Option<Arc<Stream>>);

impl http_body::Body for Replies {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Some(stream) = &self.0 else { return Poll::Ready(None) };
        stream.task.register(context.waker());
        let next = match &mut *stream.pipe.lock() {
            Some(pipe) => ready!(pipe.poll_piece(context)),
            // Not `Overloaded`, which would say that none of its writes has taken effect.
            None => Err(Error::new(Code::Unavailable, CUT_OFF).into()),
        };
        let status = match next {
            Ok(Some(piece)) => return Poll::Ready(Some(Ok(Frame::data(piece)))),
            Ok(None) => Status::ok(""),
            Err(status) => status,
        };
        self.0 = None;
        let mut trailers = HeaderMap::new();
        Poll::Ready(Some(status.add_header(&mut trailers).map(|()| Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_none()
    }
}

const CUT_OFF: &str = "the caller held the server's memory for too long, sending its request or taking its replies";
