//! Finds out, on a connection of its own, why a peer hung up.
//!
//! A server that is stopping hangs up. So does a port for another protocol, and a server that refuses the client's
//! certificate: in TLS 1.3 its alert comes after the client has begun to write, and is often lost to a broken pipe.

use super::rejection::Rejection;
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsConnector;

const INSPECTION_TIMEOUT: Duration = Duration::from_secs(1);
/// How long an address at which nothing was found is left alone. Its server may be short of connections.
const REST: Duration = Duration::from_secs(1);
const REPLY_BYTES: u64 = 1024;

/// ZooKeeper answers nothing but a request to connect. This one resumes session 1 with a blank password, so it opens
/// no session. The HBase and Thrift ports refuse it, and name their protocols.
const GREETING: [u8; 48] = {
    let mut greeting = [0; 48];
    // The lowest bytes of the length, the session's id and the password's length.
    (greeting[3], greeting[27], greeting[31]) = (44, 1, 16);
    greeting
};

pub(super) struct Inspector {
    tls: Option<TlsConnector>,
    /// By address: the inspection under way, which calls that fail together share, or a recent one that found nothing.
    latest: Mutex<HashMap<String, Arc<Inspection>>>,
}

/// What was found, and when.
type Inspection = OnceCell<(Option<Rejection>, Instant)>;

impl Inspector {
    pub fn new(tls: Option<Arc<ClientConfig>>) -> Self {
        Self { tls: tls.map(TlsConnector::from), latest: Mutex::default() }
    }

    pub async fn inspect(&self, address: &str) -> Option<Rejection> {
        let inspection = {
            let mut latest = self.latest.lock();
            latest.retain(|_, inspection| match inspection.get() {
                Some((found, ended)) => found.is_none() && ended.elapsed() < REST,
                None => Arc::strong_count(inspection) > 1,
            });
            latest.entry(address.to_owned()).or_default().clone()
        };
        let look = || async { (timeout(INSPECTION_TIMEOUT, self.look(address)).await.ok().flatten(), Instant::now()) };
        inspection.get_or_init(look).await.0.clone()
    }

    async fn look(&self, address: &str) -> Option<Rejection> {
        let mut rejection = None;
        if let Some(tls) = &self.tls {
            rejection = Rejection::of_connection(&shake_hands(tls, address).await.err()?.to_string());
        }
        if rejection.as_ref().is_none_or(Rejection::is_vague) {
            rejection = gateway_at(address).await.map(Rejection::Gateway).or(rejection);
        }
        rejection
    }
}

/// Writes nothing after the handshake, and waits for the server's first byte or its alert.
async fn shake_hands(tls: &TlsConnector, address: &str) -> io::Result<()> {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    tls.connect(name, TcpStream::connect(address).await?).await?.read_u8().await.map(drop)
}

async fn gateway_at(address: &str) -> Option<&'static str> {
    let mut socket = TcpStream::connect(address).await.ok()?;
    socket.write_all(&GREETING).await.ok()?;
    let (mut socket, mut reply) = (socket.take(REPLY_BYTES), Vec::new());
    while socket.read_buf(&mut reply).await.ok()? > 0 {
        if let Some(name) = gateway_of(&reply) {
            return Some(name);
        }
    }
    None
}

fn gateway_of(reply: &[u8]) -> Option<&'static str> {
    // The length of ZooKeeper's answer, with or without its last flag, and version 0.
    if matches!(reply, [0, 0, 0, 36 | 37, 0, 0, 0, 0, ..]) {
        return Some("ZooKeeper");
    }
    let reply = String::from_utf8_lossy(reply);
    ["HBase", "Thrift"].into_iter().find(|name| reply.contains(&format!("this port speaks {name}")))
}
