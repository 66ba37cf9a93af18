//! What the clones of one client share.

use super::Connector;
use super::link::{Local, ServerLinks};
use super::locator::RouteCache;
use super::masters::MasterClient;
use super::telemetry::Telemetry;
use super::write_ids::WriteIds;
use rangebase_proto::net::{Dialer, LocalServer, Rights};
use rangebase_proto::{Error, Result};
use std::sync::Arc;

/// A client's connections, route cache and write ids. Any thread may use it.
pub(crate) struct Session {
    pub(super) settings: SessionSettings,
    pub(super) rights: Rights,
    pub(super) cache: Arc<RouteCache>,
    pub(super) write_ids: WriteIds,
    pub(super) telemetry: Option<Arc<Telemetry>>,
    /// Makes clients differ in their choice among equally near replicas.
    pub(super) salt: usize,
}

#[derive(Clone)]
pub(super) struct SessionSettings {
    masters: Vec<String>,
    connector: Connector,
    pub zone: Option<String>,
    has_telemetry: bool,
}

impl Session {
    /// A server's own session. It emits no telemetry, which would mix with the server's.
    pub fn new(masters: Vec<String>, dialer: Dialer, zone: Option<String>) -> Result<Arc<Self>> {
        Self::open(masters, Connector::for_server(dialer), zone, false)
    }

    pub fn open(
        masters: Vec<String>,
        connector: Connector,
        zone: Option<String>,
        has_telemetry: bool,
    ) -> Result<Arc<Self>> {
        if masters.is_empty() {
            return Err(Error::invalid("no master is named: write HOST:PORT, with commas between several"));
        }
        Ok(Self::start(SessionSettings { masters, connector, zone, has_telemetry }, None, Rights::Admin))
    }

    /// A new session with the same settings, which calls `address` without the network.
    pub fn with_local(&self, address: &str, server: Arc<dyn LocalServer>, rights: Rights) -> Arc<Self> {
        Self::start(self.gateway_settings(), Some(Local { address: address.to_owned(), server, rights }), rights)
    }

    /// A new session with the same settings, which refuses what is beyond `rights`.
    pub fn with_rights(&self, rights: Rights) -> Arc<Self> {
        Self::start(self.gateway_settings(), self.cache.links.local.clone(), rights.min(self.rights))
    }

    /// A new session with the same settings, whose stale reads prefer the replicas in `zone`.
    pub fn in_zone(&self, zone: &str) -> Arc<Self> {
        let settings = SessionSettings { zone: Some(zone.to_owned()), ..self.settings.clone() };
        Self::start(settings, self.cache.links.local.clone(), self.rights)
    }

    fn gateway_settings(&self) -> SessionSettings {
        SessionSettings { has_telemetry: false, ..self.settings.clone() }
    }

    fn start(settings: SessionSettings, local: Option<Local>, rights: Rights) -> Arc<Self> {
        let telemetry = settings.has_telemetry.then(|| Arc::new(Telemetry::new()));
        let masters = MasterClient::new(&settings.masters, settings.connector.clone(), telemetry.clone());
        let cache = RouteCache::new(masters, ServerLinks::new(settings.connector.clone(), local));
        let salt = rand::random::<u32>() as usize;
        Arc::new(Self { rights, cache, write_ids: WriteIds::new(), telemetry, salt, settings })
    }

    pub fn master_addresses(&self) -> &[String] {
        &self.settings.masters
    }
}
