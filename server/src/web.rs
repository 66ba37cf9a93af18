//! The HTTP port: the console, metrics and probes, behind one guard.

use crate::access::Access;
use crate::calls;
use crate::roles::Roles;
use crate::telemetry::Metrics;
use axum::Router;
use axum::extract::{Path, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, put};
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use http::{Method, StatusCode};
use rangebase_proto::Code;
use rangebase_proto::net::Rights;
use std::sync::Arc;

/// The page runs its own script and loads nothing from elsewhere, whatever a key or a name holds.
const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'";

pub fn router(roles: &Roles, access: Arc<Access>, metrics: Metrics, console: Router) -> Router {
    let mut router = Router::new().route("/health", get(async || "ok\n")).route("/ready", get(ready)).route(
        "/metrics",
        get(async move |State(roles): State<Roles>| {
            ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], metrics.render(roles.is_ready()))
        }),
    );
    if cfg!(debug_assertions) {
        router = router.route("/failpoints/{name}", put(set_failpoint));
    }
    router
        .with_state(roles.clone())
        .merge(console)
        .layer(middleware::from_fn(calls::guard_http))
        .layer(middleware::from_fn_with_state(access, guard))
}

async fn ready(State(roles): State<Roles>) -> (StatusCode, &'static str) {
    if roles.is_ready() { (StatusCode::OK, "ready\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n") }
}

async fn set_failpoint(Path(name): Path<String>, action: String) -> Result<(), (StatusCode, String)> {
    fail::cfg(name, action.trim()).map_err(|cause| (StatusCode::BAD_REQUEST, cause))
}

async fn guard(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    let is_open = access.open_probes && matches!(request.uri().path(), "/health" | "/ready");
    let needed = if matches!(*request.method(), Method::GET | Method::HEAD) { Rights::Read } else { Rights::Admin };
    if !is_open && let Err(error) = access.admit(request.headers(), needed) {
        let text = format!("{error}\n");
        return match error.code() {
            Code::PermissionDenied => (StatusCode::FORBIDDEN, text).into_response(),
            // Makes a browser ask for the token, as the password of any user.
            _ => (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Basic realm=\"Rangebase\"")], text).into_response(),
        };
    }
    let headers = [(CONTENT_SECURITY_POLICY, POLICY), (X_CONTENT_TYPE_OPTIONS, "nosniff"), (CACHE_CONTROL, "no-store")];
    (headers, next.run(request).await).into_response()
}
