//! Which region a name stands for, and which gateway its clients should use.
//!
//! A name is served for the range that it had when it was given out, even after a split or a move, so a stale
//! name costs a hop and never a wrong answer. Names are dropped in the background as their regions change, and
//! their clients are then sent back to `hbase:meta`.

mod follow;

use crate::availability::Gate;
use crate::exception::{Class, Exception, Result};
use crate::regions::{MetaKey, RegionName, refuse_hashed, server_name};
use crate::{Config, wire};
use bytes::Bytes;
use parking_lot::RwLock;
use rangebase_client::Client;
use rangebase_client::internal::proto::{
    Code, Error, KeyRange, LocateRequest, RegionLoad, Route, Server, TableSchema, text,
};
use rangebase_client::internal::{self, RawAdmin, RawTable};
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use tokio::sync::{Notify, OnceCell};

pub struct Directory {
    client: Client,
    pub admin: RawAdmin,
    pub own_address: String,
    pub gate: Gate,
    standalone: bool,
    served: RwLock<HashMap<Bytes, Arc<Served>>>,
    /// How often the served names were held against changes. It rises only under their lock.
    notices: AtomicU64,
    name_added: Notify,
    doubt_raised: Notify,
    cluster_id: OnceCell<u64>,
}

/// A region as a client sees it.
pub struct Served {
    pub table: RawTable,
    pub range: KeyRange,
    table_id: u64,
    used: AtomicBool,
    /// The region may have changed, so the master is to be asked about it.
    in_doubt: AtomicBool,
}

/// A region as the master sees it now.
pub struct Located {
    pub schema: Arc<TableSchema>,
    pub route: Route,
    pub name: RegionName,
    pub load: RegionLoad,
}

impl Located {
    pub fn new(schema: &Arc<TableSchema>, route: Route, load: RegionLoad) -> Self {
        let name = RegionName::of(schema, route.region.as_ref().unwrap_or(&Default::default()));
        Self { schema: schema.clone(), route, name, load }
    }

    pub fn region_id(&self) -> u64 {
        self.route.region.as_ref().map_or(0, |region| region.id)
    }
}

impl Directory {
    pub fn new(Config { client, rpc_address, standalone, .. }: Config) -> Self {
        Self {
            admin: internal::admin(&client),
            client,
            own_address: rpc_address.unwrap_or_default(),
            gate: Gate::default(),
            standalone,
            served: RwLock::default(),
            notices: AtomicU64::new(0),
            name_added: Notify::new(),
            doubt_raised: Notify::new(),
            cluster_id: OnceCell::new(),
        }
    }

    pub fn own_name(&self) -> wire::ServerName {
        server_name(&self.own_address)
    }

    /// In the shape of a UUID, as HBase's is.
    pub async fn cluster_id(&self) -> Result<String> {
        let ask = || async { self.admin.status().await.map(|status| status.cluster_id) };
        let id = self.gate.while_open(self.cluster_id.get_or_try_init(ask)).await;
        let id = *id.ok_or_else(Exception::try_another_server)??;
        Ok(format!("00000000-0000-0000-{:04x}-{:012x}", id >> 48, id & 0xffff_ffff_ffff))
    }

    /// Where `server` takes HBase's RPC, if it does.
    pub fn gateway_of<'a>(&'a self, server: &'a Server) -> Option<&'a str> {
        if self.standalone { Some(&self.own_address) } else { server.ports.get("hbase").map(String::as_str) }
    }

    /// The leader's gateway or, when it has none or nobody leads, this one.
    pub fn host_of<'a>(&'a self, route: &'a Route) -> &'a str {
        route.leader().and_then(|leader| self.gateway_of(leader)).unwrap_or(&self.own_address)
    }

    pub async fn schema(&self, table: &str) -> Result<TableSchema> {
        let question = LocateRequest { table: table.to_owned(), ..LocateRequest::default() };
        Ok(self.admin.locate(question).await?.schema.unwrap_or_default())
    }

    pub async fn serve(&self, region: &wire::RegionRef) -> Result<Arc<Served>> {
        let known = self.served.read().get(&region.name).cloned();
        let served = match known {
            Some(served) => served,
            None => Box::pin(self.open(region)).await?,
        };
        if !served.used.load(Relaxed) {
            served.used.store(true, Relaxed);
        }
        Ok(served)
    }

    async fn open(&self, region: &wire::RegionRef) -> Result<Arc<Served>> {
        let not_here = |why: &str| {
            Exception::new(Class::NotServingRegion, format!("region {} {why}", text::excerpt(&region.name)))
        };
        let notices = self.notices.load(Relaxed);
        let found = self.find(region).await?.ok_or_else(|| not_here("no longer exists"))?;
        let host = self.host_of(&found.route);
        if host != self.own_address {
            return Err(not_here(&format!("is served at {host}")));
        }
        let table = self.table_of(&found.schema).await.map_err(Exception::in_region)?;
        let mut names = self.served.write();
        // A change since the look-up may have been held against the names without this one.
        let in_doubt = AtomicBool::new(self.notices.load(Relaxed) != notices);
        let (range, table_id) = (found.name.range, found.schema.id);
        let served = Arc::new(Served { table, range, table_id, used: AtomicBool::new(true), in_doubt });
        names.insert(found.name.name, served.clone());
        self.name_added.notify_one();
        if served.in_doubt.load(Relaxed) {
            self.doubt_raised.notify_one();
        }
        Ok(served)
    }

    /// A handle that is not left over from an earlier table of this name.
    pub async fn table_of(&self, schema: &TableSchema) -> Result<RawTable, Error> {
        let table = internal::table(&self.client, &schema.name).await?;
        if table.schema().id != schema.id {
            table.refresh().await?;
        }
        Ok(table)
    }

    /// Asks the master. An encoded name tells nothing of its table, so it takes a search.
    pub async fn find(&self, wanted: &wire::RegionRef) -> Result<Option<Located>> {
        let MetaKey { table, start: Some(key), .. } = MetaKey::parse(&wanted.name) else {
            return Ok(self.all_regions().await?.into_iter().find(|region| region.name.is(wanted)));
        };
        let table = String::from_utf8_lossy(&table).into_owned();
        let answer = match self.admin.locate(LocateRequest { table, key, before: false, limit: 1 }).await {
            Err(error) if error.code() == Code::TableNotFound => return Ok(None),
            answer => answer?,
        };
        let schema = Arc::new(answer.schema.unwrap_or_default());
        refuse_hashed(&schema)?;
        let mut found = answer.routes.into_iter().map(|route| Located::new(&schema, route, RegionLoad::default()));
        Ok(found.find(|region| region.name.is(wanted)))
    }

    /// None for a table that has gone or is hashed.
    pub async fn regions_of(&self, schema: TableSchema) -> Result<Vec<Located>> {
        let regions = match self.admin.list_regions(&schema.name).await {
            Err(error) if error.code() == Code::TableNotFound => Vec::new(),
            _ if schema.hash.is_some() => Vec::new(),
            regions => regions?,
        };
        let schema = Arc::new(schema);
        let located = regions.into_iter().filter_map(|region| Some((region.route?, region.load.unwrap_or_default())));
        Ok(located.map(|(route, load)| Located::new(&schema, route, load)).collect())
    }

    pub async fn all_regions(&self) -> Result<Vec<Located>> {
        let mut regions = Vec::new();
        for schema in self.admin.list_tables().await? {
            regions.extend(self.regions_of(schema).await?);
        }
        Ok(regions)
    }

    /// Makes the next call to each of the table's regions ask the master.
    pub fn forget(&self, table: &str) {
        self.served.write().retain(|_, served| served.table.name() != table);
    }
}
