//! A server inside another program, which brings its connections. The simulator runs its servers this way.

use crate::connections::{ConnectionLimit, PortRules, ServedConnection};
use crate::listener::{Protocol, http_server};
use crate::roles::Roles;
use crate::{calls, grpc, process};
use anyhow::Result;
use futures::{Stream, StreamExt};
use rangebase_regionserver::Exit;
use std::convert::Infallible;
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::service::Routes;

/// Runs the roles to their end, behind the gRPC port's guards, without TLS or tokens.
pub async fn run_embedded<S>(
    roles: Roles,
    memory_bytes: u64,
    sockets: impl Stream<Item = S> + Send + 'static,
) -> Result<Exit>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let stores_cells = roles.regions.is_some();
    let limit = ConnectionLimit::new(process::file_limit()?, stores_cells);
    let rules = PortRules { memory: calls::memory(memory_bytes, stores_cells), unanswered_bytes: usize::MAX };
    let connections = sockets.filter_map(move |socket| {
        let (limit, rules) = (limit.clone(), rules.clone());
        async move {
            Some(Ok::<_, Infallible>(ServedConnection::new(socket, None, limit.admit_pending().await?, false, &rules)))
        }
    });
    let routes = Routes::from(grpc::router(&roles, Default::default()).await?).prepare();
    tokio::spawn(http_server(Protocol::Grpc).serve_with_incoming(routes, connections));
    roles.run().await
}
