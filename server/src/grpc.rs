//! The main port: the roles' services, health and reflection, behind one guard.
//!
//! The guard passes a call on only with the caller's [`Rights`] in its extensions. Services for clients check those
//! per request. Any other path, known today or not, is for servers alone.

use crate::access::{Access, is_for_clients};
use crate::connections::{self, ConnectionInfo, Slot};
use crate::roles::Roles;
use crate::{calls, versions};
use anyhow::Result;
use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use rangebase_proto::net::Rights;
use rangebase_proto::{Code, Error, FILE_DESCRIPTOR_SET, admin_server, data_server};
use std::sync::Arc;
use std::time::Duration;
use tonic::Status;
use tonic::service::RoutesBuilder;
use tonic_health::ServingStatus;
use tonic_health::pb::health_server;
use tonic_health::server::HealthReporter;

const HEALTH_INTERVAL: Duration = Duration::from_millis(250);

pub async fn router(roles: &Roles, access: Arc<Access>) -> Result<Router> {
    let mut routes = RoutesBuilder::default();
    let mut services = Vec::new();
    if let Some(master) = &roles.master {
        master.add_routes(&mut routes);
        services.push(admin_server::SERVICE_NAME);
    }
    if let Some(regions) = &roles.regions {
        regions.add_routes(&mut routes);
        services.push(data_server::SERVICE_NAME);
    }

    let reflection = || {
        let builder = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .with_service_name(health_server::SERVICE_NAME);
        services.iter().fold(builder, |builder, &name| builder.with_service_name(name))
    };
    routes.add_service(reflection().build_v1()?).add_service(reflection().build_v1alpha()?);

    let (reporter, health) = tonic_health::server::health_reporter();
    routes.add_service(health);
    report_health(&reporter, &services, false).await;
    tokio::spawn(follow_health(reporter, services, roles.clone()));

    let router = routes.routes().into_axum_router().layer(middleware::from_fn(calls::guard_grpc));
    Ok(router.layer(middleware::from_fn_with_state((access, roles.clone()), guard)))
}

async fn follow_health(reporter: HealthReporter, services: Vec<&str>, roles: Roles) {
    let mut ready = false;
    loop {
        tokio::time::sleep(HEALTH_INTERVAL).await;
        if ready != roles.is_ready() {
            ready = !ready;
            report_health(&reporter, &services, ready).await;
        }
    }
}

async fn report_health(reporter: &HealthReporter, services: &[&str], ready: bool) {
    let status = if ready { ServingStatus::Serving } else { ServingStatus::NotServing };
    for name in services.iter().chain(&[""]) {
        reporter.set_service_status(name, status).await;
    }
}

async fn guard(State((access, roles)): State<(Arc<Access>, Roles)>, mut request: Request, next: Next) -> Response {
    match admit(&access, &roles, &mut request).await {
        Ok(()) => next.run(request).await,
        Err(error) => {
            tracing::debug!(path = request.uri().path(), %error, "call refused");
            Status::from(error).into_http()
        }
    }
}

/// Checks the caller's token, its connection and its release, and adds what the services need to the extensions.
async fn admit(access: &Access, roles: &Roles, request: &mut Request) -> Result<(), Error> {
    let rights = authenticate(access, request)?;
    if let Some(slot) = ConnectionInfo::of(request).slot.upgrade() {
        keep_connection(&slot, request.uri().path())?;
        request.extensions_mut().insert(slot.hangup.clone());
    }
    if let Some(peer) = ConnectionInfo::of(request).peer {
        request.extensions_mut().insert(peer);
    }
    request.extensions_mut().insert(rights);
    versions::admit(roles, request.headers(), request.uri().path()).await
}

/// Counts the connection of an admitted call as a server's or a client's. Probes are answered on any connection.
fn keep_connection(slot: &Slot, path: &str) -> Result<(), Error> {
    if !is_for_clients(path) {
        slot.keep_for_server();
    } else if !path.starts_with("/grpc.health.") && !slot.keep_for_client() {
        connections::count_refusal("grpc");
        return Err(Error::new(
            Code::Overloaded,
            "the server has as many connections as its limit on open files allows",
        ));
    }
    Ok(())
}

fn authenticate(access: &Access, request: &Request) -> Result<Rights, Error> {
    let path = request.uri().path();
    if access.open_probes && path.starts_with("/grpc.health.") {
        return Ok(Rights::Read);
    }
    let for_clients = is_for_clients(path);
    let rights = access.admit(request.headers(), if for_clients { Rights::Read } else { Rights::Admin })?;
    if !for_clients && ConnectionInfo::of(request).lacks_certificate {
        metrics::counter!("rangebase_access_refused_total", "reason" => "no_certificate").increment(1);
        return Err(Error::new(Code::Unauthenticated, "this service is for servers, which show a TLS certificate"));
    }
    Ok(rights)
}
