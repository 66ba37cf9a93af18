//! A connection as the HTTP server gets it: one that breaks if it is evicted, or if its caller never begins.

use super::Slot;
use rangebase_system::memory::calls::Account;
use std::io::{self, ErrorKind, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};
use tokio_util::sync::WaitForCancellationFutureOwned;
use tonic::transport::server::Connected;

/// The length of HTTP/2's preface. hyper waits for so much without a timeout; then its pings, or its timeout on
/// HTTP/1's headers, take over.
const PREFACE_BYTES: usize = 24;
const PREFACE_TIMEOUT: Duration = Duration::from_secs(10);

/// What each request's extensions say about its connection.
#[derive(Clone)]
pub struct ConnectionInfo {
    /// Weak, as a call may outlast its connection.
    pub slot: Weak<Slot>,
    pub peer: Option<SocketAddr>,
    /// The connection has TLS, and the caller showed no certificate.
    pub lacks_certificate: bool,
    /// The memory of the connection's calls is charged here.
    pub account: Account,
}

impl ConnectionInfo {
    pub fn of<B>(request: &http::Request<B>) -> &Self {
        request.extensions().get().expect("every connection comes from the listener")
    }

    pub fn hang_up(&self) {
        if let Some(slot) = self.slot.upgrade() {
            (slot.hangup.0)();
        }
    }
}

/// What holds for all connections of one port.
#[derive(Clone)]
pub struct PortRules {
    pub memory: rangebase_system::memory::calls::CallMemory,
    /// How much a caller may send before it is next written to. This bounds what hyper buffers of HTTP/1 headers.
    pub unanswered_bytes: usize,
}

/// A socket, with or without TLS, that holds its slot and enforces the [`PortRules`].
///
/// The task that hyper runs for the connection owns it. It never blocks.
pub struct ServedConnection<S> {
    stream: S,
    /// After `stream`, so that the descriptor is closed before another connection gets the slot.
    slot: Arc<Slot>,
    peer: Option<SocketAddr>,
    lacks_certificate: bool,
    rules: PortRules,
    unanswered_bytes: usize,
    evicted: Pin<Box<WaitForCancellationFutureOwned>>,
    preface_bytes_left: usize,
    preface_deadline: Pin<Box<Sleep>>,
}

impl<S> ServedConnection<S> {
    pub fn new(
        stream: S,
        peer: Option<SocketAddr>,
        slot: Arc<Slot>,
        lacks_certificate: bool,
        rules: &PortRules,
    ) -> Self {
        let (evicted, preface_deadline) = (Box::pin(slot.evicted()), Box::pin(sleep(PREFACE_TIMEOUT)));
        Self {
            stream,
            slot,
            peer,
            lacks_certificate,
            rules: rules.clone(),
            unanswered_bytes: 0,
            evicted,
            preface_bytes_left: PREFACE_BYTES,
            preface_deadline,
        }
    }

    fn answered(&mut self, count: usize) -> usize {
        self.unanswered_bytes = 0;
        count
    }

    /// The stream, or an error once it is evicted. Every operation goes through this, so an eviction wakes the task
    /// whichever one it waits for.
    fn stream(&mut self, context: &mut Context<'_>) -> io::Result<Pin<&mut S>>
    where
        S: Unpin,
    {
        match self.evicted.as_mut().poll(context) {
            Poll::Ready(()) => {
                Err(io::Error::new(ErrorKind::ConnectionAborted, "the server has closed the connection"))
            }
            Poll::Pending => Ok(Pin::new(&mut self.stream)),
        }
    }
}

impl<S> Connected for ServedConnection<S> {
    type ConnectInfo = ConnectionInfo;

    fn connect_info(&self) -> ConnectionInfo {
        ConnectionInfo {
            slot: Arc::downgrade(&self.slot),
            peer: self.peer,
            lacks_certificate: self.lacks_certificate,
            account: self.rules.memory.account(),
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for ServedConnection<S> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let (this, before) = (self.get_mut(), buffer.filled().len());
        let read = this.stream(context)?.poll_read(context, buffer);
        let count = buffer.filled().len() - before;
        this.preface_bytes_left = this.preface_bytes_left.saturating_sub(count);
        this.unanswered_bytes = this.unanswered_bytes.saturating_add(count);
        if this.unanswered_bytes > this.rules.unanswered_bytes {
            buffer.set_filled(before);
            return Poll::Ready(Err(io::Error::new(ErrorKind::InvalidData, "the request is too long")));
        }
        if read.is_pending() && this.preface_bytes_left > 0 {
            ready!(this.preface_deadline.as_mut().poll(context));
            return Poll::Ready(Err(io::Error::new(ErrorKind::TimedOut, "the caller sent no request")));
        }
        read
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for ServedConnection<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        this.stream(context)?.poll_write(context, bytes).map_ok(|count| this.answered(count))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        this.stream(context)?.poll_write_vectored(context, slices).map_ok(|count| this.answered(count))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().stream(context)?.poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().stream(context)?.poll_shutdown(context)
    }
}
