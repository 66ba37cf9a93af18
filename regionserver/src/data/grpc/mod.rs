//! The `Data` service on gRPC.
//!
//! tonic's generated server buffers and decodes a whole message before anyone may object, and keeps a reply where
//! nobody can count or drop it. So this reads and writes gRPC's frames itself: a flag, a length and a message.

mod batch;
mod connection;
mod inbox;
mod outbox;
mod pace;
mod pipe;
mod rope;
mod skim;
mod starting;
mod stream_state;
mod streams;

pub use streams::Streams;

use super::DataService;
use crate::activity::Caller;
use pipe::Pipe;
use rangebase_proto::data_server::SERVICE_NAME;
use rangebase_proto::net::Rights;
use rangebase_proto::{Code, Error};
use std::convert::Infallible;
use std::future::{Ready, ready};
use std::task::{Context, Poll};
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::{Service, http};
use tonic::server::NamedService;

/// A byte that tells whether the message is compressed, and four of its length.
const HEADER_BYTES: usize = 5;

#[derive(Clone, Copy, PartialEq)]
enum Method {
    /// Any number of `RequestBatch`es and `ResponseBatch`es.
    Pipe,
    /// One `Request` and one `Response`.
    Call,
}

impl NamedService for DataService {
    const NAME: &'static str = SERVICE_NAME;
}

impl Service<http::Request<Body>> for DataService {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        ready(Ok(self.open(request).unwrap_or_else(Status::into_http)))
    }
}

impl DataService {
    fn open(&self, request: http::Request<Body>) -> Result<http::Response<Body>, Status> {
        let method = match request.uri().path().rsplit('/').next() {
            Some("Pipe") => Method::Pipe,
            Some("Call") => Method::Call,
            _ => return Err(Status::unimplemented("the service has no such method")),
        };
        if request.headers().get("grpc-encoding").is_some_and(|encoding| encoding != "identity") {
            let mut refusal = Status::unimplemented("the server takes no compressed messages");
            refusal.metadata_mut().insert("grpc-accept-encoding", "identity".parse().expect("it is ASCII"));
            return Err(refusal);
        }
        let rights = request.extensions().get().copied().unwrap_or(Rights::Admin);
        let body = match self.0.get() {
            Ok(serving) => {
                let connection = serving.streams.connections.find(request.extensions().get());
                // The port puts the peer's address there.
                let caller = Caller::over_grpc(request.extensions().get().copied());
                let pipe = Pipe::new(serving.clone(), caller, rights, method, connection, request.into_body());
                Body::new(serving.streams.watch(pipe))
            }
            Err(starting) if method == Method::Call => {
                starting::refuse(request.into_body(), Error::new(Code::WrongServer, starting.message))
            }
            Err(starting) => return Err(starting.into()),
        };
        let mut response = http::Response::new(body);
        response.headers_mut().insert(http::header::CONTENT_TYPE, tonic::metadata::GRPC_CONTENT_TYPE);
        Ok(response)
    }
}
