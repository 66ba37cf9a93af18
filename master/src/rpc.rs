//! Calls to other masters and to region servers, by address.

use crate::wire::ProbeResponse;
use crate::wire::masters_client::MastersClient;
use rangebase_proto::cluster::Support;
use rangebase_proto::cluster::region_control_client::RegionControlClient;
use rangebase_proto::net::{Connection, Connections};
use rangebase_proto::{Empty, Error, Result};
use std::time::Duration;
use tonic::{Response, Status};

pub const MASTER_CALL_TIMEOUT: Duration = Duration::from_secs(2);
/// Shorter than the time that a region server waits for the answer to its heartbeat.
const SUPPORT_TIMEOUT: Duration = Duration::from_secs(1);

pub type Reply<A> = Result<Response<A>, Status>;

/// Any task may use it.
pub struct RpcClient(pub Connections);

impl RpcClient {
    /// Makes one call. A failure's message names the address.
    pub async fn call<A>(
        &self,
        to: &str,
        timeout: Duration,
        send: impl AsyncFnOnce(Connection) -> Reply<A>,
    ) -> Result<A> {
        let reply = tokio::time::timeout(timeout, send(self.0.to(to)?)).await;
        let reply = reply.map_err(|_| Error::unavailable(format!("{to} did not answer within {timeout:?}")))?;
        let name_address = |error: Error| Error { message: format!("{to}: {error}"), ..error };
        Ok(reply.map_err(|status| name_address(status.into()))?.into_inner())
    }

    /// Asks a master which cluster it belongs to.
    pub async fn probe(&self, address: &str) -> Result<ProbeResponse> {
        self.call(address, MASTER_CALL_TIMEOUT, async |link| MastersClient::new(link).probe(Empty {}).await).await
    }

    /// Asks a region server for its identity and feature levels. `None` from release 42b44ae, which lacks the call.
    pub async fn server_support(&self, address: &str) -> Result<Option<Support>> {
        let ask = async |link| match RegionControlClient::new(link).get_support(Empty {}).await {
            Err(status) if status.code() == tonic::Code::Unimplemented => Ok(Response::new(None)),
            answer => answer.map(|answer| answer.map(Some)),
        };
        self.call(address, SUPPORT_TIMEOUT, ask).await
    }
}
