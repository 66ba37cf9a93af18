//! Serves HTTP on a port's connections, with TLS if it is set up.

use crate::connections::{Acceptor, PortRules, ServedConnection, Slot};
use axum::Router;
use axum::response::IntoResponse;
use futures::{Stream, StreamExt};
use http::StatusCode;
use rangebase_proto::net::{CONNECTION_WINDOW_BYTES, FRAME_BYTES, STREAM_WINDOW_BYTES};
use rangebase_proto::{Code, Error};
use rangebase_system::memory::calls::CallMemory;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;
use tonic::service::Routes;
use tonic::transport::Server;

/// The first byte of every TLS connection.
const TLS_HANDSHAKE_RECORD: u8 = 22;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const CALLS_PER_CONNECTION: u32 = 4096;
/// The HTTP port takes no bodies to speak of, so its headers, windows and frames are all small.
const HTTP_REQUEST_BYTES: u32 = 64 << 10;
const HTTP_FRAME_BYTES: u32 = 16 << 10;
const HTTP_CALLS_PER_CONNECTION: u32 = 32;
/// A vanished client's streams are freed after about two of these.
const PING_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Grpc,
    Http,
}

pub fn http_server(protocol: Protocol) -> Server {
    let server = match protocol {
        Protocol::Grpc => Server::builder()
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES)
            .max_concurrent_streams(CALLS_PER_CONNECTION),
        Protocol::Http => Server::builder()
            .accept_http1(true)
            .initial_stream_window_size(HTTP_REQUEST_BYTES)
            .initial_connection_window_size(HTTP_REQUEST_BYTES)
            .max_frame_size(HTTP_FRAME_BYTES)
            .max_concurrent_streams(HTTP_CALLS_PER_CONNECTION),
    };
    server.http2_keepalive_interval(Some(PING_INTERVAL)).http2_keepalive_timeout(Some(PING_INTERVAL))
}

/// Serves `router` for as long as the process lives.
pub fn spawn(mut port: Acceptor, protocol: Protocol, tls: Option<TlsAcceptor>, router: Router, memory: CallMemory) {
    let unanswered_bytes = if protocol == Protocol::Http { HTTP_REQUEST_BYTES as usize } else { usize::MAX };
    let rules = PortRules { memory, unanswered_bytes };
    let server = http_server(protocol);
    let routes = Routes::from(router).prepare();
    let (plain, plain_connections) = queue();
    let Some(tls) = tls else {
        tokio::spawn(server.serve_with_incoming(routes, plain_connections));
        tokio::spawn(async move {
            loop {
                let (socket, slot) = port.next_pending().await;
                let peer = socket.peer_addr().ok();
                let _ = plain.send(ServedConnection::new(socket, peer, slot, false, &rules));
            }
        });
        return;
    };
    let (encrypted, encrypted_connections) = queue();
    tokio::spawn(server.clone().serve_with_incoming(demand_tls(protocol), plain_connections));
    tokio::spawn(server.serve_with_incoming(routes, encrypted_connections));
    tokio::spawn(async move {
        loop {
            let (socket, slot) = port.next_pending().await;
            tokio::spawn(handshake(socket, slot, tls.clone(), rules.clone(), plain.clone(), encrypted.clone()));
        }
    });
}

/// Connections on their way to a server. The budget bounds their number.
type Queue<S> = mpsc::UnboundedSender<ServedConnection<S>>;

fn queue<S>() -> (Queue<S>, impl Stream<Item = Result<ServedConnection<S>, Infallible>>) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (sender, UnboundedReceiverStream::new(receiver).map(Ok))
}

/// Passes the connection to `encrypted` once it has completed its handshake, or to `plain` if it begins without one.
async fn handshake(
    socket: TcpStream,
    slot: Arc<Slot>,
    tls: TlsAcceptor,
    rules: PortRules,
    plain: Queue<TcpStream>,
    encrypted: Queue<TlsStream<TcpStream>>,
) {
    let Ok(peer) = socket.peer_addr() else { return };
    let shake = async {
        let mut first = [0];
        if socket.peek(&mut first).await? == 1 && first != [TLS_HANDSHAKE_RECORD] {
            let _ = plain.send(ServedConnection::new(socket, Some(peer), slot.clone(), true, &rules));
            return Err(io::Error::other("the caller speaks plain text"));
        }
        let stream = tls.accept(socket).await?;
        let lacks_certificate = stream.get_ref().1.peer_certificates().is_none();
        let _ = encrypted.send(ServedConnection::new(stream, Some(peer), slot.clone(), lacks_certificate, &rules));
        Ok(())
    };
    let outcome = tokio::select! {
        outcome = timeout(HANDSHAKE_TIMEOUT, shake) => outcome.unwrap_or_else(|late| Err(late.into())),
        () = slot.evicted() => return,
    };
    if let Err(error) = outcome {
        metrics::counter!("rangebase_access_refused_total", "reason" => "tls_handshake").increment(1);
        tracing::debug!(%peer, %error, "TLS handshake failed");
    }
}

/// All that a caller without TLS is served. A closed connection would look like a server that is down, and be retried.
fn demand_tls(protocol: Protocol) -> Routes {
    let refusal = async move || match protocol {
        Protocol::Grpc => {
            let message = "this cluster needs TLS: name its authority, as with --tls-ca";
            Status::from(Error::new(Code::Unauthenticated, message)).into_http()
        }
        Protocol::Http => (StatusCode::BAD_REQUEST, "this port needs TLS: use https://\n").into_response(),
    };
    Routes::from(Router::new().fallback(refusal))
}
