//! Cuts off the callers that hold memory and do not move: those that stop inside a request, or take no replies.

use super::Method;
use super::pipe::Pipe;
use crate::data::budget::{Budget, Charge};
use bytes::Bytes;
use futures::task::AtomicWaker;
use http_body::Frame;
use parking_lot::Mutex;
use rangebase_proto::net::{Hangup, STREAM_WINDOW_BYTES};
use rangebase_proto::{Code, Error};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;
use tonic::codegen::http::HeaderMap;

/// While memory is short, a caller must move a stride within so many ticks, or finish. At other times it need only
/// move at all. Time is counted in ticks, so that a pause of the server is not held against its callers.
const STRIDE_BYTES: usize = 512 << 10;
const TICKS_FOR_A_STRIDE: u32 = 8;
const TICKS_FOR_A_BYTE: u32 = 240;
const WINDOW_BYTES: usize = STREAM_WINDOW_BYTES as usize;

/// How a caller has moved since the server began to wait for it.
#[derive(Default)]
struct Pace {
    stride_bytes: usize,
    ticks_in_stride: u32,
    ticks_still: u32,
}

impl Pace {
    fn moved(&mut self, bytes: usize) {
        (self.stride_bytes, self.ticks_still) = (self.stride_bytes + bytes, 0);
        if self.stride_bytes >= STRIDE_BYTES {
            *self = Self::default();
        }
    }

    /// Tells whether the caller has had its time.
    fn tick(&mut self, is_memory_short: bool) -> bool {
        (self.ticks_in_stride, self.ticks_still) = (self.ticks_in_stride.saturating_add(1), self.ticks_still + 1);
        self.ticks_still > TICKS_FOR_A_BYTE || (is_memory_short && self.ticks_in_stride > TICKS_FOR_A_STRIDE)
    }
}

/// What the server waits for from one stream's caller.
pub struct Account {
    debts: Mutex<Debts>,
    waker: AtomicWaker,
}

struct Debts {
    /// For the pieces that HTTP/2 holds. `None` once the stream is cut off.
    untaken: Option<Charge>,
    is_inside_request: bool,
    pace: Pace,
}

impl Debts {
    fn untaken_bytes(&self) -> usize {
        self.untaken.as_ref().map_or(0, Charge::bytes)
    }

    fn is_settled(&self) -> bool {
        !self.is_inside_request && self.untaken_bytes() == 0
    }

    fn moved(&mut self, bytes: usize) {
        if self.is_settled() { self.pace = Pace::default() } else { self.pace.moved(bytes) }
    }
}

impl Account {
    pub fn new(budget: &Arc<Budget>) -> Arc<Self> {
        let debts = Debts { untaken: Some(budget.outgoing(0)), is_inside_request: false, pace: Pace::default() };
        Arc::new(Self { debts: debts.into(), waker: AtomicWaker::new() })
    }

    pub fn note_received(&self, bytes: usize, is_inside_request: bool) {
        let mut debts = self.debts.lock();
        debts.is_inside_request = is_inside_request;
        debts.moved(bytes);
    }

    /// The bytes are charged until HTTP/2 drops them, which it does once it has written them to the socket.
    pub fn hand_over(self: &Arc<Self>, bytes: Vec<u8>) -> Bytes {
        if let Some(untaken) = &mut self.debts.lock().untaken {
            untaken.set(untaken.bytes() + bytes.len());
        }
        Bytes::from_owner(Piece { bytes, account: self.clone() })
    }

    /// If the caller has not taken all, `waker` is woken when it takes more.
    pub fn is_all_taken(&self, waker: &Waker) -> bool {
        self.waker.register(waker);
        self.debts.lock().untaken_bytes() == 0
    }
}

struct Piece {
    bytes: Vec<u8>,
    account: Arc<Account>,
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        let mut debts = self.account.debts.lock();
        if let Some(untaken) = &mut debts.untaken {
            untaken.set(untaken.bytes() - self.bytes.len());
        }
        debts.moved(self.bytes.len());
        drop(debts);
        self.account.waker.wake();
    }
}

/// Room for what a caller may send while its stream is not read.
pub type Window = OwnedSemaphorePermit;

/// The open streams of the data service.
pub struct Streams {
    open: Mutex<Vec<Weak<Stream>>>,
    /// HTTP/2 buffers up to a window for each stream that is not read. Those may add up to this.
    window_bytes: usize,
    windows: Arc<Semaphore>,
}

struct Stream {
    /// hyper does not poll a stream whose caller takes nothing, so cutting it off must be done from outside.
    pipe: Mutex<Option<Box<Pipe>>>,
    account: Arc<Account>,
    /// Woken by a cut.
    task: AtomicWaker,
    hangup: Option<Hangup>,
}

impl Streams {
    pub const TICK: Duration = Duration::from_millis(250);

    pub fn new(window_bytes: usize) -> Self {
        Self { open: Mutex::default(), window_bytes, windows: Arc::new(Semaphore::new(window_bytes)) }
    }

    pub(super) fn watch(&self, pipe: Pipe, hangup: Option<Hangup>) -> Replies {
        let (account, pipe) = (pipe.account().clone(), Some(Box::new(pipe)).into());
        let stream = Arc::new(Stream { pipe, account, task: AtomicWaker::new(), hangup });
        self.open.lock().push(Arc::downgrade(&stream));
        Replies(Some(stream))
    }

    /// For a stream that is to wait before a message of this length. `None` if too many do.
    pub(super) fn spare_window(&self, method: Method, length: usize) -> Option<Window> {
        let bytes = if method == Method::Call { length.min(WINDOW_BYTES) } else { WINDOW_BYTES };
        self.windows.clone().try_acquire_many_owned(bytes as u32).ok()
    }

    /// To be called every [`Self::TICK`].
    pub fn cut_off_stalled(&self, is_memory_short: bool) {
        let mut streams = Vec::new();
        self.open.lock().retain(|stream| stream.upgrade().map(|stream| streams.push(stream)).is_some());
        // A stream that takes no replies is not read either, so its window may be full.
        let is_unread = |stream: &&Arc<Stream>| {
            let debts = stream.account.debts.lock();
            debts.untaken_bytes() > 0 && debts.pace.ticks_in_stride > TICKS_FOR_A_STRIDE
        };
        let is_short = is_memory_short || streams.iter().filter(is_unread).count() * WINDOW_BYTES > self.window_bytes;
        for stream in streams {
            let mut debts = stream.account.debts.lock();
            if !debts.is_settled() && debts.pace.tick(is_short) {
                let has_untaken = debts.untaken_bytes() > 0;
                (debts.untaken, debts.is_inside_request) = (None, false);
                drop(debts);
                stream.cut_off(has_untaken);
            }
        }
    }
}

impl Stream {
    fn cut_off(&self, has_untaken: bool) {
        metrics::counter!("rangebase_calls_cut_off_total").increment(1);
        self.pipe.lock().take();
        self.task.wake();
        if let Some(Hangup(hang_up)) = self.hangup.as_ref().filter(|_| has_untaken) {
            hang_up();
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The tick at which a caller that moves so many bytes in each is cut off, within an hour.
    fn cut_at(bytes: usize, is_memory_short: bool) -> Option<u32> {
        let mut pace = Pace::default();
        (1..14_400).find(|_| {
            (bytes > 0).then(|| pace.moved(bytes));
            pace.tick(is_memory_short)
        })
    }

    #[test]
    fn a_trickle_is_enough_only_while_memory_is_not_short() {
        assert_eq!([cut_at(0, false), cut_at(1, false)], [Some(241), None]);
        assert_eq!([cut_at(0, true), cut_at(1000, true), cut_at(100_000, true)], [Some(9), Some(9), None]);
    }
}
