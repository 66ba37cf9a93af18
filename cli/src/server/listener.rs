//! Accepts connections, with TLS if it is set up, and serves HTTP on them.

use axum::Router;
use axum::response::IntoResponse;
use futures::{Stream, StreamExt, future, stream};
use http::StatusCode;
use rangebase_proto::net::{CONNECTION_WINDOW_BYTES, FRAME_BYTES, STREAM_WINDOW_BYTES};
use rangebase_proto::{Code, Error};
use std::convert::Infallible;
use std::io;
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;
use tonic::service::Routes;
use tonic::transport::Server;

/// The first byte of every TLS connection.
const TLS_HANDSHAKE_RECORD: u8 = 22;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Further connections wait in the system's backlog.
const CONCURRENT_HANDSHAKES: usize = 4096;
const CALLS_PER_CONNECTION: u32 = 4096;
/// A vanished client's streams are freed after about two of these.
const PING_INTERVAL: Duration = Duration::from_secs(30);
/// Lets a server that has run out of file descriptors close some, instead of spinning.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Grpc,
    Http,
}

/// Serves `router` for as long as the process lives.
pub fn spawn(listener: TcpListener, protocol: Protocol, tls: Option<TlsAcceptor>, router: Router) {
    let server = Server::builder()
        .accept_http1(protocol == Protocol::Http)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
        .max_concurrent_streams(CALLS_PER_CONNECTION)
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_INTERVAL));
    let routes = Routes::from(router).prepare();
    let plain = connections(listener);
    let Some(tls) = tls else {
        tokio::spawn(server.serve_with_incoming(routes, plain.map(Ok::<_, Infallible>)));
        return;
    };
    let (strays, turned_away) = mpsc::channel(1);
    let turned_away = ReceiverStream::new(turned_away).map(Ok::<_, Infallible>);
    tokio::spawn(server.clone().serve_with_incoming(demand_tls(protocol), turned_away));
    tokio::spawn(server.serve_with_incoming(routes, encrypt(plain, tls, strays).map(Ok::<_, Infallible>)));
}

fn connections(listener: TcpListener) -> impl Stream<Item = TcpStream> {
    stream::unfold(listener, |listener| async {
        loop {
            match listener.accept().await {
                Ok((connection, _)) => {
                    // Fails only on a connection that is already gone.
                    let _ = connection.set_nodelay(true);
                    return Some((connection, listener));
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    })
}

/// The connections that complete a handshake. Those that begin in plain text go to `strays`.
fn encrypt(
    connections: impl Stream<Item = TcpStream>,
    tls: TlsAcceptor,
    strays: mpsc::Sender<TcpStream>,
) -> impl Stream<Item = TlsStream<TcpStream>> {
    connections
        .map(move |connection| tokio::spawn(handshake(connection, tls.clone(), strays.clone())))
        .buffer_unordered(CONCURRENT_HANDSHAKES)
        .filter_map(|finished| future::ready(finished.ok().flatten()))
}

async fn handshake(
    connection: TcpStream,
    tls: TlsAcceptor,
    strays: mpsc::Sender<TcpStream>,
) -> Option<TlsStream<TcpStream>> {
    let peer = connection.peer_addr().ok()?;
    let shake = async {
        let mut first = [0];
        if connection.peek(&mut first).await? == 1 && first != [TLS_HANDSHAKE_RECORD] {
            let _ = strays.send(connection).await;
            return Err(io::Error::other("the caller speaks plain text"));
        }
        tls.accept(connection).await
    };
    let outcome = tokio::time::timeout(HANDSHAKE_TIMEOUT, shake).await.unwrap_or_else(|late| Err(late.into()));
    if let Err(error) = &outcome {
        metrics::counter!("rangebase_access_refused_total", "reason" => "tls_handshake").increment(1);
        tracing::debug!(%peer, %error, "TLS handshake failed");
    }
    outcome.ok()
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
