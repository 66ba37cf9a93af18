//! Tells a server that has restarted at a new address from a second process with its id, as from a copied folder.

use crate::context::MasterContext;
use crate::leader::LeaderState;
use crate::observed::SUSPECT_TIMEOUT;
use rangebase_proto::{Error, Result, Server};
use rangebase_replication::state_machine::Peer;

/// Passes once the region server at `earlier`, where the catalog has this id, is known to have stopped.
pub async fn check_server(master: &LeaderState, server: &Server, earlier: &str) -> Result<()> {
    // A standalone master's own region server cannot run twice: the two lock one folder.
    if earlier == server.address || server.address == master.context.config.address {
        return Ok(());
    }
    if let Ok(Some(found)) = master.context.rpc.server_support(earlier).await {
        // A server that advertises the new address is the caller, under another name for its host.
        let is_same_id = (found.cluster_id, found.node_id) == (master.replica.identity.cluster_id, server.id);
        return if is_same_id && found.address != server.address { Err(refusal(server.id, earlier)) } else { Ok(()) };
    }
    // Only the earlier server's heartbeats can tell now, and a new leader may not have had one yet.
    let may_run = master.view(|view| match view.heartbeat(server.id) {
        Some(heartbeat) => view.now - heartbeat.at < SUSPECT_TIMEOUT / 2,
        None => view.now - view.observed.listening_since < SUSPECT_TIMEOUT,
    });
    if may_run {
        let id = server.id;
        return Err(Error::unavailable(format!("the server at {earlier} has the id {id}, and may be running")));
    }
    Ok(())
}

/// Refuses a master that asks to join at `address` with the id of `member`, if that member still runs elsewhere.
pub async fn check_master(context: &MasterContext, member: &Peer, address: &str) -> Result<()> {
    if member.address == address || !member.is_reachable {
        return Ok(());
    }
    let found = context.rpc.probe(&member.address).await.map_err(|error| Error::unavailable(error.message))?;
    if found.node_id == member.node_id && found.support.is_none_or(|support| support.address != address) {
        return Err(refusal(member.node_id, &member.address));
    }
    Ok(())
}

fn refusal(id: u64, holder: &str) -> Error {
    Error::precondition(format!(
        "the running server at {holder} has the id {id}: this data folder is a copy, or its identity file is damaged"
    ))
}
