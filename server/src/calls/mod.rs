//! The memory of calls to `Admin`, health, reflection and the HTTP port. The data service bounds its own.
//!
//! These calls are few and mostly small, and never wait for memory: what HTTP/2 has buffered for a waiting call would
//! be outside the budget. One that finds no room is refused with `Overloaded`, which clients retry.

mod reply;
mod request;

use super::connections::ConnectionInfo;
use crate::listener::Protocol;
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use rangebase_proto::{Code, Error, Result};
use rangebase_system::memory::calls::{CallMemory, Charge};
use reply::ChargedReply;
use std::time::Duration;
use tonic::Status;

const MIB: u64 = 1 << 20;
/// A call's task, its stream and its buffers.
const CALL_BYTES: usize = 8 << 10;
/// Reflection answers a stream of requests, and HTTP/2 buffers 400 KB of the answers.
const REFLECTION_BYTES: usize = 512 << 10;
/// How long a request may take to arrive, and a large reply to be read.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(20);

/// The budget of these calls. A master gives a larger part, as it needs its memory for little else. On a region server
/// the budget comes on top of the shares of `--memory`.
pub fn memory(memory_bytes: u64, stores_cells: bool) -> CallMemory {
    CallMemory::new((memory_bytes / if stores_cells { 64 } else { 16 }).clamp(4 * MIB, 256 * MIB) as usize)
}

fn no_room() -> Error {
    metrics::counter!("rangebase_overloaded_total").increment(1);
    Error::new(Code::Overloaded, "the server has no memory left for this call")
}

/// Charges what a call takes beside its messages. A call may last long, so this must fit the budget: it may not use
/// the overdraft by which one large charge at a time can exceed it.
fn admit(request: &Request, bytes: usize) -> Result<(ConnectionInfo, Charge)> {
    let caller = ConnectionInfo::of(request).clone();
    let headers: usize = request.headers().iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    let charge = caller.account.charge();
    let fits = charge.try_add_within_budget(bytes + headers + request.uri().path().len());
    if fits { Ok((caller, charge)) } else { Err(no_room()) }
}

pub async fn guard_grpc(request: Request, next: Next) -> Response {
    let path = request.uri().path();
    let is_reflection = path.starts_with("/grpc.reflection.");
    if !path.starts_with("/grpc.") && !path.starts_with(request::ADMIN) {
        return next.run(request).await;
    }
    let answer = async {
        let (caller, charge) = admit(&request, if is_reflection { REFLECTION_BYTES } else { CALL_BYTES })?;
        let held = charge.bytes();
        let (head, body) = request.into_parts();
        let body = match is_reflection {
            true => request::read_ahead(body),
            false => request::read_whole(head.uri.path(), body, &charge).await?,
        };
        let response = next.run(Request::from_parts(head, body)).await;
        charge.settle(held);
        Result::<_>::Ok(response.map(|body| ChargedReply::wrap(body, caller, charge, Protocol::Grpc)))
    };
    answer.await.unwrap_or_else(|error| Status::from(error).into_http())
}

pub async fn guard_http(request: Request, next: Next) -> Response {
    match admit(&request, CALL_BYTES) {
        Ok((caller, charge)) => {
            next.run(request).await.map(|body| ChargedReply::wrap(body, caller, charge, Protocol::Http))
        }
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")).into_response(),
    }
}
