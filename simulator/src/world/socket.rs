//! The network as a process sees it: listening, connecting, reading and writing. An address is `MACHINE:PORT`.

use super::network::{self, Segment, gets_through, latency, with_end};
use super::process::{Process, running};
use bytes::{Buf, Bytes};
use hyper_util::rt::TokioIo;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::{Channel, Endpoint, Uri};

/// As Linux waits before it sends a second SYN.
const HANDSHAKE_RETRY_DELAY: Duration = Duration::from_secs(1);

pub struct Socket(usize);

type Listener = (&'static Process, UnboundedSender<Socket>);

thread_local! {
    /// By machine: the last process that listened there.
    static LISTENERS: RefCell<BTreeMap<String, Listener>> = const { RefCell::new(BTreeMap::new()) };
}

fn caller() -> &'static Process {
    running().expect("only a process uses the network")
}

pub fn listen() -> UnboundedReceiverStream<Socket> {
    let (accepted, sockets) = unbounded_channel();
    let _earlier = LISTENERS.with_borrow_mut(|all| all.insert(caller().machine.name.clone(), (caller(), accepted)));
    sockets.into()
}

/// For [`rangebase_proto::net::Dialer::with_network`].
pub fn channel(endpoint: &Endpoint) -> Channel {
    endpoint.connect_with_connector_lazy(tower::service_fn(|uri: Uri| async move {
        let machine = uri.host().unwrap_or_default();
        loop {
            let trip = caller().delay(round_trip(machine));
            trip.await;
            if let Some(outcome) = shake_hands(machine) {
                return outcome.map(TokioIo::new);
            }
            tokio::time::sleep(HANDSHAKE_RETRY_DELAY).await;
        }
    }))
}

fn listener(machine: &str) -> Option<Listener> {
    LISTENERS.with_borrow(|listeners| listeners.get(machine).cloned())
}

fn round_trip(machine: &str) -> Duration {
    listener(machine).map_or(Duration::from_millis(1), |(server, _)| 2 * latency(caller().machine, server.machine))
}

/// `None` if no answer comes.
fn shake_hands(machine: &str) -> Option<io::Result<Socket>> {
    let refused = || Some(Err(ErrorKind::ConnectionRefused.into()));
    let (client, Some((server, accepted))) = (caller(), listener(machine)) else { return refused() };
    let is_answered = gets_through(client.machine, server.machine) && gets_through(server.machine, client.machine);
    if !is_answered || !client.is_alive() {
        return None;
    }
    if !server.is_alive() {
        return refused();
    }
    let [own, other] = network::join([client, server]).map(Socket);
    let _ = accepted.send(other);
    server.wake();
    Some(Ok(own))
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        with_end(self.0, |end| {
            let Some(bytes) = end.received.front_mut() else {
                if end.is_reset {
                    return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
                }
                end.reader = Some(context.waker().clone());
                return if end.is_finished { Poll::Ready(Ok(())) } else { Poll::Pending };
            };
            let count = bytes.len().min(buffer.remaining());
            buffer.put_slice(&bytes[..count]);
            bytes.advance(count);
            end.received.pop_front_if(|bytes| bytes.is_empty());
            Poll::Ready(Ok(()))
        })
    }
}

/// A write never waits. HTTP/2's windows bound what is under way.
impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if with_end(self.0, |end| end.is_reset || !end.is_open) {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        network::send(self.0, Segment::Data(Bytes::copy_from_slice(bytes)));
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        network::close(self.0);
    }
}
