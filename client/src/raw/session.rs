//! What the clones of one client share.

use super::link::{Links, Local};
use super::locator::{Locator, ROUTES_PER_MISS};
use super::masters::Masters;
use super::write_ids::WriteIds;
use super::{RawAdmin, RawTable};
use parking_lot::RwLock;
use rangebase_proto::net::{Dialer, LocalServer, Rights};
use rangebase_proto::{Code, Error, LocateRequest, LocateResponse, Result, TableSchema, validate};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub(crate) struct Session {
    pub(super) settings: Settings,
    pub(super) rights: Rights,
    pub(super) masters: Masters,
    pub(super) links: Links,
    pub(super) write_ids: WriteIds,
    /// Makes clients differ in their choice among equally near replicas.
    pub(super) salt: usize,
    tables: RwLock<HashMap<String, Arc<Locator>>>,
}

#[derive(Clone)]
pub(super) struct Settings {
    masters: Vec<String>,
    dialer: Dialer,
    pub zone: Option<String>,
}

impl Session {
    pub fn new(masters: Vec<String>, dialer: Dialer, zone: Option<String>) -> Result<Arc<Self>> {
        if masters.is_empty() {
            return Err(Error::invalid("no master is named: write HOST:PORT, with commas between several"));
        }
        Ok(Self::start(Settings { masters, dialer, zone }, None, Rights::Admin))
    }

    /// A new session with the same settings, which calls `address` without the network.
    pub fn with_local(&self, address: &str, server: Arc<dyn LocalServer>, rights: Rights) -> Arc<Self> {
        Self::start(self.settings.clone(), Some(Local { address: address.to_owned(), server, rights }), rights)
    }

    /// A new session with the same settings, which refuses what is beyond `rights`.
    pub fn with_rights(&self, rights: Rights) -> Arc<Self> {
        Self::start(self.settings.clone(), self.links.local.clone(), rights.min(self.rights))
    }

    fn start(settings: Settings, local: Option<Local>, rights: Rights) -> Arc<Self> {
        Arc::new(Self {
            rights,
            masters: Masters::new(&settings.masters, settings.dialer.clone()),
            links: Links::new(settings.dialer.clone(), local),
            write_ids: WriteIds::new(),
            salt: rand::random::<u32>() as usize,
            tables: RwLock::default(),
            settings,
        })
    }

    pub fn master_addresses(&self) -> &[String] {
        &self.settings.masters
    }

    pub async fn table(self: &Arc<Self>, name: &str, timeout: Duration) -> Result<RawTable> {
        let cached = self.tables.read().get(name.strip_prefix("default:").unwrap_or(name)).cloned();
        let locator = match cached {
            Some(locator) if !name.starts_with("default:") || validate::table_name(name).is_ok() => locator,
            _ => Box::pin(self.open_table(validate::table_name(name)?, timeout)).await?,
        };
        Ok(RawTable { session: self.clone(), locator, timeout, pinned: None })
    }

    async fn open_table(self: &Arc<Self>, name: &str, timeout: Duration) -> Result<Arc<Locator>> {
        let question = LocateRequest { table: name.to_owned(), limit: ROUTES_PER_MISS, ..LocateRequest::default() };
        let answer = RawAdmin::new(self.clone(), timeout).locate(question).await?;
        let schema = answer.schema.clone().ok_or_else(|| Error::new(Code::Internal, "the master sent no schema"))?;
        let locator = self.tables.write().entry(name.to_owned()).or_insert_with(|| Locator::new(schema).into()).clone();
        locator.learn_table(self, answer);
        Ok(locator)
    }

    /// Updates the table's cached schema, if it has one.
    pub(super) fn learn_schema(&self, schema: &TableSchema) {
        let cached = self.tables.read().get(&schema.name).cloned();
        if let Some(locator) = cached {
            locator.learn_table(self, LocateResponse { schema: Some(schema.clone()), routes: Vec::new() });
        }
    }

    /// Drops a name that no longer stands for the cached table. Handles that are still held ask the master again.
    pub(super) fn forget_table(&self, name: &str) {
        let cached = self.tables.write().remove(name.strip_prefix("default:").unwrap_or(name));
        cached.iter().for_each(|locator| locator.forget_routes());
    }
}
