//! Cuts off the callers that hold memory and do not move: those that stop inside a request, or take no replies.

use super::Method;
use super::link::{Link, Links};
use super::pace::{Pace, Stall};
use super::pipe::Pipe;
use crate::data::budget::{Budget, Charge};
use bytes::Bytes;
use futures::task::AtomicWaker;
use http_body::Frame;
use parking_lot::Mutex;
use rangebase_proto::net::STREAM_WINDOW_BYTES;
use rangebase_proto::{Code, Error};
use std::collections::HashMap;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;
use tonic::codegen::http::HeaderMap;

const WINDOW_BYTES: usize = STREAM_WINDOW_BYTES as usize;

/// What the server waits for from one stream's caller.
pub struct Account {
    debts: Mutex<Debts>,
    waker: AtomicWaker,
    link: Arc<Link>,
}

struct Debts {
    /// For the pieces that HTTP/2 holds. `None` once the connection is closed.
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
    pub fn new(budget: &Arc<Budget>, link: Arc<Link>) -> Arc<Self> {
        let debts = Debts { untaken: Some(budget.outgoing(0)), is_inside_request: false, pace: Pace::default() };
        Arc::new(Self { debts: debts.into(), waker: AtomicWaker::new(), link })
    }

    pub fn note_received(&self, bytes: usize, is_inside_request: bool) {
        self.link.pace.lock().moved(bytes);
        let mut debts = self.debts.lock();
        debts.is_inside_request = is_inside_request;
        debts.moved(bytes);
    }

    /// The bytes are charged until HTTP/2 drops them, which it does once it has written them to the socket.
    pub fn hand_over(self: &Arc<Self>, bytes: Vec<u8>) -> Bytes {
        if let Some(untaken) = &mut self.debts.lock().untaken {
            untaken.set(untaken.bytes() + bytes.len());
        }
        self.link.untaken.fetch_add(bytes.len(), Relaxed);
        Bytes::from_owner(Piece { bytes, account: self.clone() })
    }

    /// HTTP/2 sends the pieces of many streams by turns. If all were large, none would be seen to move for long.
    pub fn is_connection_crowded(&self) -> bool {
        self.link.untaken.load(Relaxed) > WINDOW_BYTES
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
        self.account.link.untaken.fetch_sub(self.bytes.len(), Relaxed);
        self.account.link.pace.lock().moved(self.bytes.len());
        let mut debts = self.account.debts.lock();
        if let Some(untaken) = &mut debts.untaken {
            untaken.set(untaken.bytes() - self.bytes.len());
        }
        debts.moved(self.bytes.len());
        drop(debts);
        self.account.waker.wake();
    }
}

/// Room for what a caller may send while its stream is not read: on the server, and on its connection.
pub type Window = [OwnedSemaphorePermit; 2];

/// The open streams of the data service.
pub struct Streams {
    /// An account outlasts its stream while HTTP/2 holds its last pieces.
    open: Mutex<Vec<(Weak<Account>, Weak<Stream>)>>,
    pub(super) links: Links,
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
        Self { open: Mutex::default(), links: Links::new(limit), window_bytes: limit, windows }
    }

    pub(super) fn watch(&self, pipe: Pipe) -> Replies {
        let account = Arc::downgrade(pipe.account());
        let stream = Arc::new(Stream { pipe: Some(Box::new(pipe)).into(), task: AtomicWaker::new() });
        self.open.lock().push((account, Arc::downgrade(&stream)));
        Replies(Some(stream))
    }

    /// For a stream that is to wait before a message of this length. `None` if too many do.
    pub(super) fn spare_window(&self, account: &Account, method: Method, length: usize) -> Option<Window> {
        let bytes = if method == Method::Call { length.min(WINDOW_BYTES) } else { WINDOW_BYTES };
        let take = |windows: &Arc<Semaphore>| windows.clone().try_acquire_many_owned(bytes as u32).ok();
        Some([take(&account.link.windows)?, take(&self.windows)?])
    }

    /// To be called every [`Self::TICK`].
    pub fn cut_off_stalled(&self, is_memory_short: bool) {
        self.links.tick();
        let mut owing = Vec::new();
        self.open.lock().retain(|(account, stream)| {
            account.upgrade().map(|account| owing.push((account, stream.clone()))).is_some()
        });
        owing.retain(|(account, _)| !account.debts.lock().is_settled());
        let (mut crowds, mut unread) = (HashMap::new(), 0);
        for (account, _) in &owing {
            *crowds.entry(Arc::as_ptr(&account.link)).or_insert(0) += 1;
            // A stream that takes no replies is not read either, so its window may be full.
            let debts = account.debts.lock();
            unread += usize::from(debts.untaken_bytes() > 0 && debts.pace.is_late());
        }
        let is_short = is_memory_short || unread * WINDOW_BYTES > self.window_bytes;
        for (account, stream) in owing {
            let connection = *account.link.pace.lock();
            let mut debts = account.debts.lock();
            if debts.is_settled() {
                continue;
            }
            debts.pace.tick(crowds[&Arc::as_ptr(&account.link)]);
            let Some(stall) = debts.pace.stall(&connection, is_short) else { continue };
            debts.is_inside_request = false;
            // On a connection that moves, the pieces stay charged, and are judged again.
            let must_hang_up = stall == Stall::Connection && debts.untaken_bytes() > 0;
            if must_hang_up {
                debts.untaken = None;
            }
            drop(debts);
            let was_open = stream.upgrade().is_some_and(|stream| stream.cut_off());
            if was_open || must_hang_up {
                metrics::counter!("rangebase_calls_cut_off_total").increment(1);
            }
            if must_hang_up {
                account.link.hang_up();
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
