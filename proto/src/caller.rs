//! What a caller says of its release in a call's headers, and which callers a server refuses for it.

use crate::level::{self, InForce};
use crate::{Code, Error, KnownFields, PROTOCOL_VERSION, Result, text};
use std::str::FromStr;
use tonic::GrpcMethod;
use tonic::codegen::http::HeaderMap;

/// The header in which a caller names its protocol version.
pub const VERSION_HEADER: &str = "rangebase-protocol";
/// In calls to the services for servers: the highest feature level that the caller supports, and its cluster's id.
const SUPPORT_HEADER: &str = "rangebase-supported-level";
const CLUSTER_HEADER: &str = "rangebase-cluster";
/// In `Admin.Change`: the caller's [`KnownFields`], as `TABLE,FAMILY`.
pub const FIELDS_HEADER: &str = "rangebase-schema-fields";

/// How every release starts its refusal of a protocol version.
const VERSION_REFUSAL: &str = "the caller speaks protocol version";

/// Sets the headers of a call. `server` is absent in a client.
pub(crate) fn introduce(request: &mut tonic::Request<()>, server: Option<&InForce>) {
    let method = request.extensions().get::<GrpcMethod>();
    let is_for_servers = method.is_some_and(|method| !method.service().starts_with("rangebase.v1."));
    let is_change = method.is_some_and(|method| method.method() == "Change");
    let headers = request.metadata_mut();
    headers.insert(VERSION_HEADER, server.map_or(PROTOCOL_VERSION, InForce::level).into());
    if is_for_servers {
        headers.insert(SUPPORT_HEADER, level::SUPPORTED.into());
        headers.insert(CLUSTER_HEADER, server.map_or(0, InForce::cluster_id).into());
    }
    if is_change {
        let KnownFields { table, family } = KnownFields::ALL;
        headers.insert(FIELDS_HEADER, format!("{table},{family}").parse().expect("digits are ASCII"));
    }
}

/// The release of whoever made a gRPC call, as its headers state it.
#[derive(Clone, Copy, Debug)]
pub struct Caller {
    /// For a server, this is the feature level that it knows to be in force.
    pub version: u32,
    /// 0 unless the caller is a server that belongs to a cluster, and knows of feature levels.
    pub cluster_id: u64,
    supported_level: u32,
}

impl Caller {
    /// Refuses a protocol version that this release does not speak.
    pub fn read(headers: &HeaderMap) -> Result<Self> {
        let Some(named) = headers.get(VERSION_HEADER) else {
            // Tools such as grpcurl name no version.
            return Ok(Self { version: PROTOCOL_VERSION, cluster_id: 0, supported_level: level::SUPPORTED });
        };
        let spoken = PROTOCOL_VERSION..=level::SUPPORTED;
        let version = number(headers, VERSION_HEADER).filter(|version| spoken.contains(version)).ok_or_else(|| {
            let (named, (oldest, newest)) = (text::excerpt(named.as_bytes()), spoken.into_inner());
            Error::precondition(format!("{VERSION_REFUSAL} {named}, and this server versions {oldest} to {newest}"))
        })?;
        let supported_level = number(headers, SUPPORT_HEADER).unwrap_or(level::FIRST);
        Ok(Self { version, cluster_id: number(headers, CLUSTER_HEADER).unwrap_or(0), supported_level })
    }

    /// Refuses a calling server that does not support the level in force. A server that supports it, but has not heard
    /// of it yet, passes.
    pub fn require_level(&self, in_force: u32) -> Result<()> {
        if self.supported_level >= in_force {
            return Ok(());
        }
        Err(Error::precondition(format!(
            "the cluster is at feature level {in_force}, and the calling server's release supports only level {}: \
             upgrade it",
            self.supported_level
        )))
    }
}

fn number<T: FromStr>(headers: &HeaderMap, name: &str) -> Option<T> {
    headers.get(name)?.to_str().ok()?.parse().ok()
}

/// Whether the server that was called runs a release too old for this cluster. The caller is then not to blame.
pub fn is_version_refusal(error: &Error) -> bool {
    // Release 42b44ae gives it no code of its own.
    error.code() == Code::FailedPrecondition && error.message.contains(VERSION_REFUSAL)
}

/// The fields of a schema that the caller of `Admin.Change` knows.
pub fn known_fields(headers: &HeaderMap) -> Result<KnownFields> {
    let Some(named) = headers.get(FIELDS_HEADER) else { return Ok(KnownFields::FIRST) };
    let parse = || {
        let (table, family) = named.to_str().ok()?.split_once(',')?;
        Some(KnownFields { table: table.trim().parse().ok()?, family: family.trim().parse().ok()? })
    };
    parse().ok_or_else(|| Error::invalid(format!("the header {FIELDS_HEADER} takes two field numbers, such as 10,8")))
}
