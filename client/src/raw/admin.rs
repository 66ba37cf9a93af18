//! The `Admin` service in wire types.

use super::masters::{CallOptions, Stub};
use super::{Session, no_schema};
use rangebase_proto::change_request::Kind;
use rangebase_proto::listing::{Listing, PAGE_REGIONS};
use rangebase_proto::net::Rights;
use rangebase_proto::{
    ChangeRequest, ChangeResponse, CheckReport, ClusterStatus, DescribeRequest, Empty, ListRegionsRequest,
    LocateRequest, LocateResponse, Namespace, RegionStatus, Result, RouteChanges, TableDescription, TableSchema,
    TopReport, TopRequest, Version, WatchRequest,
};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;
use tonic::{Response, Status};

/// What a new table's timeout grows by for each of its regions.
const EXTRA_TIME_PER_REGION: Duration = Duration::from_millis(100);
/// Covers the master's wait for a server that does not answer `top`.
const TOP_WAIT: Duration = Duration::from_secs(3);

/// The masters' `Admin` service. Each call finds the leading master and retries until the timeout.
#[derive(Clone)]
pub struct RawAdmin {
    session: Arc<Session>,
    timeout: Duration,
}

impl RawAdmin {
    pub(crate) fn new(session: Arc<Session>, timeout: Duration) -> Self {
        Self { session, timeout }
    }

    pub async fn locate(&self, request: LocateRequest) -> Result<LocateResponse> {
        self.session.cache.masters.locate(request, self.timeout).await
    }

    pub async fn list_tables(&self) -> Result<Vec<TableSchema>> {
        let list = |mut stub: Stub, request| async move { stub.list_tables(request).await };
        Ok(self.call(CallOptions::default(), Empty {}, list).await?.tables)
    }

    pub async fn describe(&self, table: &str, with_stats: bool) -> Result<TableDescription> {
        let request = DescribeRequest { table: table.to_owned(), with_stats };
        let describe = |mut stub: Stub, request| async move { stub.describe_table(request).await };
        let description = self.call(CallOptions::default(), request, describe).await?;
        description.schema.iter().for_each(|schema| self.session.cache.learn_schema(schema));
        Ok(description)
    }

    pub async fn schema(&self, table: &str) -> Result<TableSchema> {
        self.describe(table, false).await?.schema.ok_or_else(no_schema)
    }

    /// Every region of the table, in key order. They are fetched in pages, each of which has the whole timeout.
    pub async fn list_regions(&self, table: &str) -> Result<Vec<RegionStatus>> {
        let list = |mut stub: Stub, request| async move { stub.list_regions(request).await };
        let mut listing = Listing::default();
        while let Some(start) = listing.next_start() {
            let request = ListRegionsRequest { table: table.to_owned(), start, limit: PAGE_REGIONS };
            listing.add(self.call(CallOptions::default(), request, list).await?.regions)?;
        }
        Ok(listing.into_regions())
    }

    /// Waits up to `wait` for routes to change after `since`. `None` from a master of release 42b44ae.
    pub async fn watch_routes(&self, since: Option<Version>, wait: Duration) -> Result<Option<RouteChanges>> {
        let request = WatchRequest { since, wait_ms: wait.as_millis().try_into().unwrap_or(u32::MAX) };
        let watch = |mut stub: Stub, request| async move {
            match stub.watch_routes(request).await {
                Err(status) if status.code() == tonic::Code::Unimplemented => Ok(Response::new(None)),
                answer => answer.map(|answer| answer.map(Some)),
            }
        };
        self.call(CallOptions { waits: true, extra_time: wait, ..CallOptions::default() }, request, watch).await
    }

    pub async fn list_namespaces(&self) -> Result<Vec<Namespace>> {
        let list = |mut stub: Stub, request| async move { stub.list_namespaces(request).await };
        Ok(self.call(CallOptions::default(), Empty {}, list).await?.namespaces)
    }

    pub async fn status(&self) -> Result<ClusterStatus> {
        self.call(CallOptions::default(), Empty {}, |mut stub, request| async move { stub.status(request).await }).await
    }

    pub async fn check(&self) -> Result<CheckReport> {
        self.session.rights.require(Rights::Admin)?;
        let options = CallOptions { long: true, ..CallOptions::default() };
        self.call(options, Empty {}, |mut stub, request| async move { stub.check(request).await }).await
    }

    /// What the region servers are busy with. `None` from a master of release 42b44ae.
    pub async fn top(&self, request: TopRequest) -> Result<Option<TopReport>> {
        self.session.rights.require(Rights::Admin)?;
        let top = |mut stub: Stub, request| async move {
            match stub.top(request).await {
                // A region server answers so too, and an old master that does not lead. Neither gives the status.
                Err(status) if status.code() == tonic::Code::Unimplemented => {
                    stub.status(Empty {}).await.map(|answer| answer.map(|_| None))
                }
                answer => answer.map(|answer| answer.map(Some)),
            }
        };
        self.call(CallOptions { extra_time: TOP_WAIT, ..CallOptions::default() }, request, top).await
    }

    pub async fn change(&self, kind: Kind) -> Result<ChangeResponse> {
        self.session.rights.require(Rights::Admin)?;
        let mut options = CallOptions { changes: true, ..CallOptions::default() };
        let mut stale_names = Vec::new();
        match &kind {
            Kind::FlushTable(_)
            | Kind::CompactTable(_)
            | Kind::MergeRegions(_)
            | Kind::MoveRegion(_)
            | Kind::DrainServer(_)
            | Kind::DecommissionServer(_)
            | Kind::Recover(_) => options.long = true,
            Kind::CreateTable(create) => options.extra_time = EXTRA_TIME_PER_REGION * create.split_at.len() as u32,
            Kind::DropTable(table) => stale_names.push(table.clone()),
            Kind::RenameTable(rename) => stale_names.extend([rename.table.clone(), rename.new_name.clone()]),
            _ => {}
        }
        let request = ChangeRequest { request_id: rand::random_range(1..=u64::MAX), kind: Some(kind) };
        // A wrong certificate or port may show only as a broken connection, which would leave a change in doubt.
        let started = Instant::now();
        if self.session.cache.masters.is_untried() {
            self.list_namespaces().await?;
            options.time_spent = started.elapsed();
        }
        let response =
            self.call(options, request, |mut stub, request| async move { stub.change(request).await }).await?;
        stale_names.iter().for_each(|name| self.session.cache.forget_table(name));
        response.schema.iter().for_each(|schema| self.session.cache.learn_schema(schema));
        Ok(response)
    }

    async fn call<Q: Clone, A, F>(&self, options: CallOptions, request: Q, send: impl Fn(Stub, Q) -> F) -> Result<A>
    where
        F: Future<Output = Result<Response<A>, Status>>,
    {
        self.session.cache.masters.call(options, self.timeout, request, send).await
    }
}
