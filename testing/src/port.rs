//! Loopback ports that no other test can take, even while their server is down.

use std::net::{Ipv4Addr, UdpSocket};
use tokio::net::TcpSocket;

/// Below the range from which systems pick the ports of outgoing connections.
const CANDIDATES: std::ops::Range<u16> = 17_000..32_000;

/// A TCP port that is ours until dropped.
///
/// The UDP port of the same number is the lock: it works across processes, and dies with its holder.
#[derive(Debug)]
pub struct Port {
    number: u16,
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        let attempt = |number| {
            let lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            // Bound but never listening, so a copy that lives on in a child being spawned blocks no server.
            let probe = TcpSocket::new_v4().ok()?;
            probe.set_reuseaddr(true).ok()?;
            probe.bind((Ipv4Addr::LOCALHOST, number).into()).ok()?;
            Some(Self { number, _lock: lock })
        };
        CANDIDATES.map(|_| rand::random_range(CANDIDATES)).find_map(attempt).expect("no loopback port is free")
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.number)
    }
}
