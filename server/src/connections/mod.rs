//! Accepting connections on every port, within one budget of file descriptors.

mod limit;
mod served;

pub use limit::{ConnectionLimit, Slot};
pub use served::{ConnectionInfo, PortRules, ServedConnection};

use socket2::{SockRef, TcpKeepalive};
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep};

/// A peer that acknowledges nothing for this long has vanished, and its connection is closed.
const PEER_TIMEOUT: Duration = Duration::from_secs(60);
const PROBE_INTERVAL: Duration = Duration::from_secs(10);
/// Lets a server that has run out of file descriptors close some, instead of spinning.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// A port whose connections count against the [`ConnectionLimit`]. The port's task owns it, and it never blocks.
pub struct Acceptor {
    listener: TcpListener,
    port: &'static str,
    limit: Arc<ConnectionLimit>,
    next_warning: Instant,
}

impl Acceptor {
    pub fn new(listener: TcpListener, port: &'static str, limit: &Arc<ConnectionLimit>) -> Self {
        Self { listener, port, limit: limit.clone(), next_warning: Instant::now() }
    }

    /// The next connection to the gRPC or HTTP port that the budget has room for.
    pub async fn next_pending(&mut self) -> (TcpStream, Arc<Slot>) {
        self.next(ConnectionLimit::admit_pending).await
    }

    /// The next connection that `admit` has a slot for. It closes the others, and no failure ends the port.
    async fn next<F>(&mut self, admit: impl Fn(Arc<ConnectionLimit>) -> F) -> (TcpStream, Arc<Slot>)
    where
        F: Future<Output = Option<Arc<Slot>>>,
    {
        let port = self.port;
        loop {
            match self.listener.accept().await {
                Ok((socket, peer)) => {
                    if let Some(slot) = admit(self.limit.clone()).await {
                        // Fails only on a connection that is already gone.
                        let _ = configure(&socket);
                        return (socket, slot);
                    }
                    count_refusal(port);
                    if self.is_time_to_warn() {
                        tracing::warn!(port, %peer, "refusing connections: the limit on open files allows no more");
                    }
                }
                // The caller left before its turn came.
                Err(error) if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset) => {}
                Err(error) => {
                    if self.is_time_to_warn() {
                        tracing::warn!(port, %error, "cannot accept a connection");
                    }
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    fn is_time_to_warn(&mut self) -> bool {
        let now = Instant::now();
        let is_due = now >= self.next_warning;
        if is_due {
            self.next_warning = now + WARNING_INTERVAL;
        }
        is_due
    }
}

impl rangebase_hbase::Listener for Acceptor {
    type Slot = Arc<Slot>;

    async fn accept(&mut self) -> (TcpStream, Arc<Slot>) {
        self.next(ConnectionLimit::admit_to_gateway).await
    }
}

pub fn count_refusal(port: &'static str) {
    metrics::counter!("rangebase_connections_refused_total", "port" => port).increment(1);
}

fn configure(socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let probes = (PEER_TIMEOUT.as_secs() / PROBE_INTERVAL.as_secs()) as u32 - 1;
    let keepalive = TcpKeepalive::new().with_time(PROBE_INTERVAL).with_interval(PROBE_INTERVAL).with_retries(probes);
    let socket = SockRef::from(socket);
    socket.set_tcp_keepalive(&keepalive)?;
    // The system sends no probes while data is unacknowledged, and would retransmit that for a quarter of an hour.
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(PEER_TIMEOUT))?;
    Ok(())
}
