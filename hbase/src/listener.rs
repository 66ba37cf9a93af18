//! Serving a port's connections, up to a limit, and noticing their end.

use crate::Origin;
use futures::FutureExt;
use std::io;
use std::time::Duration;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::Instant;

const CONNECTIONS: usize = 4096;
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// Ticks until a caller that has closed its end counts as gone. It may still read, and nothing shows whether it does.
const HALF_CLOSED_TICKS: u32 = 4;

/// Where a port's connections come from.
pub trait Listener: Send {
    /// Held for as long as the connection is open.
    type Slot: Send + 'static;

    /// The next connection. The listener deals with its own failures.
    fn accept(&mut self) -> impl Future<Output = (TcpStream, Self::Slot)> + Send;
}

/// Runs `serve` on each connection. Dropping the future ends them all.
pub async fn accept<F>(mut listener: impl Listener, port: &'static str, serve: impl Fn(TcpStream) -> F)
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let mut connections = JoinSet::new();
    let open = metrics::gauge!("rangebase_gateway_connections", "port" => port);
    let mut next_warning = Instant::now();
    loop {
        let (socket, slot) = listener.accept().await;
        while connections.try_join_next().is_some() {}
        if connections.len() >= CONNECTIONS {
            metrics::counter!("rangebase_connections_refused_total", "port" => port).increment(1);
            if Instant::now() >= next_warning {
                next_warning = Instant::now() + WARNING_INTERVAL;
                tracing::warn!(port, "refusing connections: {CONNECTIONS} are open, which is the limit");
            }
            // The descriptor is closed before another connection gets the slot.
            drop(socket);
            continue;
        }
        let peer = socket.peer_addr().ok();
        let (serving, open) = (Origin { address: peer, protocol: port }.serve(serve(socket)), open.clone());
        open.increment(1);
        connections.spawn(async move {
            if let Err(error) = serving.await {
                tracing::debug!(port, ?peer, %error, "a connection ended");
            }
            drop(slot);
            open.decrement(1);
        });
    }
}

/// Notices that a caller has gone while its calls are under way.
#[derive(Default)]
pub struct DisconnectDetector {
    ticks_closed: u32,
}

impl DisconnectDetector {
    /// Call it once for each tick. It reads nothing, so it works behind unread requests too.
    pub fn has_disconnected(&mut self, socket: &TcpStream, has_read_the_end: bool) -> bool {
        let readiness = socket.ready(Interest::READABLE).now_or_never();
        if has_read_the_end || readiness.is_some_and(|ready| ready.map_or(true, |ready| ready.is_read_closed())) {
            self.ticks_closed = self.ticks_closed.saturating_add(1);
        }
        self.ticks_closed >= HALF_CLOSED_TICKS
    }
}
