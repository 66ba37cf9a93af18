//! Keeps out callers of the wrong release, and lets every call between servers carry the feature level.
//!
//! - A client may name any protocol version of this release or an earlier one, at every level.
//! - A server must support the level in force.
//! - A server of this cluster that names a higher level has heard of a rise. That is stored before its call is handled.

use crate::access::is_for_clients;
use crate::roles::Roles;
use http::HeaderMap;
use rangebase_proto::Result;
use rangebase_proto::caller::Caller;

/// The one call that is open to servers of too old a release. An older master must still learn that this one runs: it
/// would otherwise recover the cluster without it.
const OPEN_TO_OLD_SERVERS: &str = "/rangebase.master.v1.Masters/Probe";

/// Checks the release that the caller of `path` names in its headers. It waits for the disk if the level rises.
pub async fn admit(roles: &Roles, headers: &HeaderMap, path: &str) -> Result<()> {
    let caller = Caller::read(headers)?;
    if is_for_clients(path) {
        return Ok(());
    }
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
