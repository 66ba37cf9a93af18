//! The service that clients call. Every answer is as of a moment at which this master was confirmed to lead.

mod check;
mod dropping;
mod listing;
mod recover;
mod regions;
mod salvage;
mod servers;
mod status;
mod switches;
mod tables;

use crate::catalog::Table;
use crate::group::remove_master;
use crate::master::Shared;
use crate::scene::Scene;
use crate::term::Term;
use crate::wire::StoredNamespace;
use crate::wire::command::Kind as Command;
use prost::Message;
use rangebase_proto::admin_server::Admin;
use rangebase_proto::change_request::Kind;
use rangebase_proto::cluster::order::Kind as Order;
use rangebase_proto::net::Rights;
use rangebase_proto::{
    ChangeRequest, ChangeResponse, CheckReport, ClusterStatus, Code, DescribeRequest, Empty, Error, KnownFields,
    ListRegionsRequest, LocateRequest, LocateResponse, Namespace, NamespaceList, Position, RegionList, Result,
    RouteChanges, TableDescription, TableList, WatchRequest, caller, validate,
};
use std::sync::Arc;
use std::time::Duration;
use tonic::{Request, Response, Status};

const ROUTES_PER_LOCATE: u32 = 10_000;
const LOCATE_BYTES: usize = 2 << 20;
/// How long a call waits for the cluster before it tells its caller what holds it up. The caller then asks again.
const WAIT: Duration = Duration::from_secs(3);

const REPORT_WAIT: Duration = Duration::from_millis(500);

pub struct AdminService(pub Arc<Shared>);

impl AdminService {
    async fn serve<Q, A, F>(
        &self,
        call: &'static str,
        request: Request<Q>,
        needed: Rights,
        work: impl FnOnce(Arc<Term>, Q) -> F,
    ) -> Result<Response<A>, Status>
    where
        F: Future<Output = Result<A>>,
    {
        request.extensions().get::<Rights>().map_or(Ok(()), |rights| rights.require(needed))?;
        metrics::counter!("rangebase_master_calls_total", "call" => call).increment(1);
        let term = self.0.term().await?;
        term.seat.catalog.confirm().await.map_err(|_| self.0.not_leader())?;
        Ok(Response::new(term.within(work(term.clone(), request.into_inner())).await?))
    }
}

#[tonic::async_trait]
impl Admin for AdminService {
    async fn locate(&self, request: Request<LocateRequest>) -> Result<Response<LocateResponse>, Status> {
        self.serve("locate", request, Rights::Read, locate).await
    }

    async fn list_tables(&self, request: Request<Empty>) -> Result<Response<TableList>, Status> {
        let list = |scene: &mut Scene| scene.catalog.tables().map(|table| table.schema.clone()).collect();
        self.serve("list_tables", request, Rights::Read, async |term, _| Ok(TableList { tables: term.look(list) }))
            .await
    }

    async fn describe_table(&self, request: Request<DescribeRequest>) -> Result<Response<TableDescription>, Status> {
        self.serve("describe_table", request, Rights::Read, tables::describe).await
    }

    async fn list_regions(&self, request: Request<ListRegionsRequest>) -> Result<Response<RegionList>, Status> {
        self.serve("list_regions", request, Rights::Read, listing::list_regions).await
    }

    async fn watch_routes(&self, request: Request<WatchRequest>) -> Result<Response<RouteChanges>, Status> {
        self.serve("watch_routes", request, Rights::Read, listing::watch_routes).await
    }

    async fn list_namespaces(&self, request: Request<Empty>) -> Result<Response<NamespaceList>, Status> {
        let list = |scene: &mut Scene| NamespaceList { namespaces: scene.catalog.namespaces() };
        self.serve("list_namespaces", request, Rights::Read, async |term, _| Ok(term.look(list))).await
    }

    async fn status(&self, request: Request<Empty>) -> Result<Response<ClusterStatus>, Status> {
        self.serve("status", request, Rights::Read, async |term, _| Ok(status::status(&term).await)).await
    }

    async fn check(&self, request: Request<Empty>) -> Result<Response<CheckReport>, Status> {
        self.serve("check", request, Rights::Admin, async |term, _| {
            Ok(CheckReport { problems: check::check(&term).await })
        })
        .await
    }

    async fn change(&self, request: Request<ChangeRequest>) -> Result<Response<ChangeResponse>, Status> {
        let known = caller::known_fields(request.metadata().as_ref())?;
        self.serve("change", request, Rights::Admin, |term, request| change(term, request, known)).await
    }
}

async fn locate(term: Arc<Term>, request: LocateRequest) -> Result<LocateResponse> {
    if request.limit == 0 {
        let schema = term.seat.catalog.read().table_named(&request.table)?.schema.clone();
        return Ok(LocateResponse { schema: Some(schema), routes: Vec::new() });
    }
    let position = if request.before { Position::Before(&request.key) } else { Position::At(&request.key) };
    with_open_table(&term, &request.table, |scene, table| {
        let regions = table.regions_from(position).take(request.limit.min(ROUTES_PER_LOCATE) as usize);
        let mut bytes = 0;
        let routes = regions.map(|region| scene.route(region)).take_while(|route| {
            bytes += route.encoded_len();
            bytes <= LOCATE_BYTES
        });
        let routes: Vec<_> = routes.collect();
        metrics::counter!("rangebase_master_listed_regions_total").increment(routes.len() as u64);
        LocateResponse { schema: Some(table.schema.clone()), routes }
    })
    .await
}

/// Looks at a table once its regions have started.
async fn with_open_table<T>(term: &Term, name: &str, look: impl Fn(&Scene, &Table) -> T) -> Result<T> {
    let open = |scene: &mut Scene| match scene.catalog.table_named(name) {
        Ok(table) if table.creating => None,
        found => Some(found.map(|table| look(scene, table))),
    };
    term.expect(WAIT, open).await.unwrap_or_else(|| Err(not_yet(format!("table {name} is still being created"))))
}

async fn change(
    term: Arc<Term>,
    ChangeRequest { request_id, kind }: ChangeRequest,
    known: KnownFields,
) -> Result<ChangeResponse> {
    let term = &term;
    let record = async |command| term.propose(request_id, command).await.map(|_| ());
    let mut response = ChangeResponse::default();
    match kind.ok_or_else(|| Error::invalid("the change is of no known kind"))? {
        Kind::CreateTable(create) => response.schema = tables::create(term, request_id, create).await?,
        Kind::AlterTable(alter) => response.schema = tables::alter(term, request_id, alter, known).await?,
        Kind::TruncateTable(truncate) => response.schema = tables::truncate(term, request_id, truncate).await?,
        Kind::RenameTable(rename) => response.schema = tables::rename(term, request_id, rename).await?,
        Kind::DropTable(name) => tables::drop(term, request_id, name).await?,
        Kind::FlushTable(name) => tables::on_every_server(term, &name, Order::FlushTable).await?,
        Kind::CompactTable(name) => tables::compact(term, &name).await?,
        Kind::CreateNamespace(namespace) => record(Command::CreateNamespace(stored(namespace)?)).await?,
        Kind::AlterNamespace(namespace) => record(Command::AlterNamespace(stored(namespace)?)).await?,
        Kind::DropNamespace(name) => {
            validate::namespace_name(&name)?;
            record(Command::DropNamespace(name)).await?;
        }
        Kind::SplitRegion(split) => regions::split(term, request_id, split).await?,
        Kind::MergeRegions(merge) => regions::merge(term, merge).await?,
        Kind::MoveRegion(order) => regions::relocate(term, order).await?,
        Kind::PauseBalancer(paused) => servers::pause_balancer(term, request_id, paused).await?,
        Kind::SetSwitch(wish) => switches::set(term, request_id, wish).await?,
        Kind::DrainServer(address) => servers::drain(term, request_id, &address).await?,
        Kind::UndrainServer(address) => servers::undrain(term, request_id, &address).await?,
        Kind::DecommissionServer(address) => servers::decommission(term, request_id, &address).await?,
        Kind::RemoveMaster(address) => remove_master(term, request_id, &address).await?,
        Kind::Recover(request) => response.notes = recover::recover(term, request).await?,
    }
    Ok(response)
}

fn stored(Namespace { name, attributes }: Namespace) -> Result<StoredNamespace> {
    validate::namespace_name(&name)?;
    validate::attributes(&attributes)?;
    Ok(StoredNamespace { name, attributes })
}

/// Worth a retry, and unlike UNAVAILABLE it says that this attempt had no effect.
fn not_yet(message: impl Into<String>) -> Error {
    Error::new(Code::Overloaded, message)
}
