//! Accepting connections, up to a limit.

use std::io;
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

const CONNECTIONS: usize = 4096;
/// Accepting fails when the process is out of file descriptors, which takes a moment to mend.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// Runs `serve` on each connection. Dropping the future ends them all.
pub async fn accept<F>(listener: TcpListener, port: &'static str, serve: impl Fn(TcpStream) -> F)
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let mut connections = JoinSet::new();
    let open = metrics::gauge!("rangebase_gateway_connections", "port" => port);
    loop {
        open.set(connections.len() as f64);
        let accepted = tokio::select! {
            biased;
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((_, peer)) if connections.len() >= CONNECTIONS => {
                tracing::warn!(port, %peer, "refused a connection: {CONNECTIONS} are open, which is the limit");
            }
            Ok((socket, peer)) => {
                let _ = socket.set_nodelay(true);
                let serving = serve(socket);
                connections.spawn(async move {
                    if let Err(error) = serving.await {
                        tracing::debug!(port, %peer, %error, "a connection ended");
                    }
                });
            }
            Err(error) => {
                tracing::warn!(port, %error, "cannot accept a connection");
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}
