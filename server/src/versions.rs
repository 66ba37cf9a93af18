//! Keeps out callers of the wrong release, and lets every call between servers carry the feature level.
//!
//! - A client may name any protocol version of this release or an earlier one, at every level.
//! - A server must support the level in force.
//! - A server of this cluster that names a higher level has heard of a rise. That is stored before its call is handled.

use crate::roles::Roles;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use rangebase_proto::Result;
use rangebase_proto::caller::Caller;
use tonic::Status;

/// An older master must still learn that this one runs: it would otherwise recover the cluster without it.
const OPEN_TO_OLD_SERVERS: &str = "/rangebase.master.v1.Masters/Probe";

pub async fn guard(State(roles): State<Roles>, request: Request, next: Next) -> Response {
    let path = request.uri().path();
    let admitted = match Caller::read(request.headers()) {
        Ok(_) if crate::access::is_for_clients(path) => Ok(()),
        Ok(caller) => admit_server(&roles, caller, path).await,
        Err(error) => Err(error),
    };
    match admitted {
        Ok(()) => next.run(request).await,
        Err(error) => {
            tracing::debug!(path, %error, "call refused");
            Status::from(error).into_http()
        }
    }
}

async fn admit_server(roles: &Roles, caller: Caller, path: &str) -> Result<()> {
    let levels = [roles.master.as_ref().map(|role| role.level()), roles.regions.as_ref().map(|role| role.level())];
    for level in levels.into_iter().flatten() {
        if path != OPEN_TO_OLD_SERVERS {
            caller.require_level(level.in_force())?;
        }
        if caller.cluster_id != 0 && caller.cluster_id == level.cluster_id() {
            level.adopt(caller.version).await?;
        }
    }
    Ok(())
}
