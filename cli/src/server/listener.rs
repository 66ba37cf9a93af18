//! Accepts connections, with TLS if it is set up, and serves HTTP on them.

use axum::Router;
use futures::{Stream, StreamExt, future, stream};
use rangebase_proto::net::{CONNECTION_WINDOW_BYTES, STREAM_WINDOW_BYTES};
use std::convert::Infallible;
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tonic::service::Routes;
use tonic::transport::Server;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Further connections wait in the system's backlog.
const CONCURRENT_HANDSHAKES: usize = 4096;
const CALLS_PER_CONNECTION: u32 = 4096;
/// A vanished client's streams are freed after about two of these.
const PING_INTERVAL: Duration = Duration::from_secs(30);
/// Lets a server that has run out of file descriptors close some, instead of spinning.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(PartialEq)]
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
        .max_concurrent_streams(CALLS_PER_CONNECTION)
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_INTERVAL));
    let routes = Routes::from(router).prepare();
    let plain = connections(listener);
    match tls {
        None => tokio::spawn(server.serve_with_incoming(routes, plain.map(Ok::<_, Infallible>))),
        Some(tls) => tokio::spawn(server.serve_with_incoming(routes, encrypt(plain, tls).map(Ok::<_, Infallible>))),
    };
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

fn encrypt(connections: impl Stream<Item = TcpStream>, tls: TlsAcceptor) -> impl Stream<Item = TlsStream<TcpStream>> {
    connections
        .map(move |connection| tokio::spawn(handshake(connection, tls.clone())))
        .buffer_unordered(CONCURRENT_HANDSHAKES)
        .filter_map(|finished| future::ready(finished.ok().flatten()))
}

async fn handshake(connection: TcpStream, tls: TlsAcceptor) -> Option<TlsStream<TcpStream>> {
    let peer = connection.peer_addr().ok()?;
    let outcome = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(connection)).await;
    let outcome = outcome.unwrap_or_else(|late| Err(late.into()));
    if let Err(error) = &outcome {
        metrics::counter!("rangebase_access_refused_total", "reason" => "tls_handshake").increment(1);
        tracing::debug!(%peer, %error, "TLS handshake failed");
    }
    outcome.ok()
}
