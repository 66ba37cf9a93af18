//! Which ports a server opens, whether it may, and the addresses under which others know them.

use crate::Options;
use crate::config::Config;
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::str::FromStr;
use tokio::net::{TcpListener, TcpSocket};

/// Connections that the system may hold until we accept them.
const BACKLOG: u32 = 4096;

/// `HOST:PORT`, where the host is a name, an IPv4 address, or an IPv6 address in brackets.
#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn with_port(&self, port: u16) -> Self {
        Self { host: self.host.clone(), port }
    }

    fn is_wildcard(&self) -> bool {
        self.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
    }

    fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (host, port) = text.trim().rsplit_once(':')?;
            let host = match host.strip_prefix('[') {
                Some(rest) => rest.strip_suffix(']').filter(|ip| ip.parse::<Ipv6Addr>().is_ok())?,
                None => {
                    Some(host).filter(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)))?
                }
            };
            Some(Self { host: host.to_owned(), port: port.parse().ok()? }).filter(|_| !host.is_empty())
        };
        parse().ok_or_else(|| format!("'{}' is not an address: write HOST:PORT", text.escape_debug()))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(formatter, "[{host}]:{port}") } else { write!(formatter, "{host}:{port}") }
    }
}

/// An open port.
pub struct Port {
    pub listener: TcpListener,
    pub advertised: Address,
}

/// Every port of a server, bound but not yet served. The main thread opens them, and hands each to a task of its own.
pub struct Ports {
    pub grpc: Port,
    pub http: Option<Port>,
    pub gateways: GatewayPorts,
}

pub struct GatewayPorts {
    pub hbase: Option<Port>,
    pub zookeeper: Option<Port>,
    pub thrift: Option<Port>,
}

impl Ports {
    pub async fn open(listen: &Address, masters: &[Address], options: &Options, config: &Config) -> Result<Self> {
        ensure!(
            options.zookeeper_listen.is_none() || options.hbase_listen.is_some(),
            "--zookeeper-listen needs --hbase-listen, to which it sends clients"
        );
        let gateways = [
            ("--hbase-listen", &options.hbase_listen, "hbase_rights", config.gateway.hbase_rights),
            ("--thrift-listen", &options.thrift_listen, "thrift_rights", config.gateway.thrift_rights),
        ];
        for (flag, address, key, rights) in gateways {
            ensure!(
                address.is_none() || rights.is_some() || !config.is_secured(),
                "{flag} cannot authenticate its clients, so it stays shut on a secured cluster: to open it, set \
                 {key} to \"read\", \"write\" or \"admin\" under [gateway]"
            );
        }

        let may_leave_loopback = options.insecure || config.authenticates();
        let listener = bind("--listen", listen, may_leave_loopback).await?;
        let bound = listen.with_port(listener.local_addr()?.port());
        let grpc = Port { listener, advertised: advertised(&bound, options.advertise.as_deref(), masters)? };
        let further = async |flag: &str, address: &Option<Address>, may_leave_loopback: bool| -> Result<_> {
            let Some(address) = address else { return Ok(None) };
            let listener = bind(flag, address, may_leave_loopback).await?;
            let known_as =
                if address.is_wildcard() || address.host == listen.host { &grpc.advertised } else { address };
            Ok(Some(Port { advertised: known_as.with_port(listener.local_addr()?.port()), listener }))
        };
        Ok(Self {
            http: further("--http-listen", &options.http_listen, may_leave_loopback).await?,
            gateways: GatewayPorts {
                hbase: further("--hbase-listen", &options.hbase_listen, options.insecure).await?,
                zookeeper: further("--zookeeper-listen", &options.zookeeper_listen, options.insecure).await?,
                thrift: further("--thrift-listen", &options.thrift_listen, options.insecure).await?,
            },
            grpc,
        })
    }

    /// The advertised addresses of the ports beside the main one, by name.
    pub fn further(&self) -> BTreeMap<String, String> {
        let GatewayPorts { hbase, zookeeper, thrift } = &self.gateways;
        [("http", &self.http), ("hbase", hbase), ("zookeeper", zookeeper), ("thrift", thrift)]
            .into_iter()
            .filter_map(|(name, port)| Some((name.to_owned(), port.as_ref()?.advertised.to_string())))
            .collect()
    }
}

async fn bind(flag: &str, address: &Address, may_leave_loopback: bool) -> Result<TcpListener> {
    let failure = || format!("cannot listen on {address} ({flag})");
    let resolved = tokio::net::lookup_host((address.host.as_str(), address.port)).await.with_context(failure)?;
    // `localhost` may also name ::1, which many clients never try.
    let target = resolved.min_by_key(SocketAddr::is_ipv6).with_context(failure)?;
    ensure!(
        may_leave_loopback || target.ip().is_loopback(),
        "{flag} {address} lets other machines in without authentication: {}",
        match flag {
            "--listen" | "--http-listen" => "set up tokens with --config, or pass --insecure",
            _ => "if the network is trusted, pass --insecure",
        }
    );
    let listen = || {
        let socket = if target.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(target)?;
        socket.listen(BACKLOG)
    };
    listen().with_context(failure)
}

fn advertised(bound: &Address, given: Option<&str>, masters: &[Address]) -> Result<Address> {
    let Some(given) = given else {
        if !bound.is_wildcard() {
            return Ok(bound.clone());
        }
        ensure!(
            masters.iter().all(Address::is_loopback),
            "--listen {bound} names no host that others can reach: add --advertise HOST"
        );
        tracing::warn!("without --advertise, only clients on this machine can reach this server");
        return Ok(Address { host: "127.0.0.1".to_owned(), port: bound.port });
    };
    match given.parse().or_else(|_| format!("{given}:{}", bound.port).parse::<Address>()) {
        Ok(address) if !address.is_wildcard() && address.port != 0 => Ok(address),
        _ => {
            bail!("--advertise '{}' is no address that others can reach: write HOST or HOST:PORT", given.escape_debug())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_print_as_they_are_typed() {
        for text in ["127.0.0.1:7460", "db-1.example.com:1", "[::1]:65535"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
        for text in ["", "7460", ":7460", "host", "host:", "host:65536", "::1:7460", "[host]:1", "http://host:1"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_wildcard_is_never_advertised() {
        let address = |text: &str| text.parse::<Address>().unwrap();
        let (any, remote) = (address("0.0.0.0:7"), [address("db2:7")]);
        assert_eq!(advertised(&any, Some("db1"), &remote).unwrap(), address("db1:7"));
        assert_eq!(advertised(&any, Some("[::1]:8"), &remote).unwrap(), address("[::1]:8"));
        assert_eq!(advertised(&any, None, &[]).unwrap(), address("127.0.0.1:7"));
        assert!(advertised(&any, None, &remote).unwrap_err().to_string().contains("--advertise"));
        assert!(advertised(&any, Some("0.0.0.0"), &[]).is_err());
    }
}
