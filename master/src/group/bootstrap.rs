//! How a master bootstraps a new cluster or joins an existing one.

use crate::catalog::Catalog;
use crate::context::{CatalogReplica, MasterContext};
use crate::wire::ProbeResponse;
use crate::wire::command::Kind;
use futures::future::join_all;
use rangebase_proto::{Code, Empty, Error, Result};
use rangebase_replication::Identity;
use rangebase_replication::state_machine::{self, Start};
use rangebase_system::{Fault, files};
use std::fs;
use std::time::Duration;
use tokio::time::sleep;

/// A file that says how to start the catalog. It exists from before the identity is stored until this master votes.
const START_MARKER_FILE: &str = "newcomer";
const BOOTSTRAP_MARKER: &str = "founds\n";
const JOIN_MARKER: &str = "joins\n";
const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Debug, PartialEq)]
enum Bootstrap {
    Create,
    Join(u64),
    WaitFor(String),
}

/// Opens the catalog if the folder has an identity. A lone master with an empty folder bootstraps a cluster at once.
pub fn resume(context: &MasterContext) -> Result<()> {
    let identity = context.folder.lock().identity();
    match identity {
        Some(identity) => open(context, identity),
        None if context.config.catalog_dir().exists() => Err(incomplete(context, "identity file")),
        None if context.config.all_masters().len() == 1 => create_identity(context, new_id(), BOOTSTRAP_MARKER),
        None => Ok(()),
    }
}

/// Waits until this master belongs to a cluster.
pub async fn join_cluster(context: &MasterContext) -> Result<&CatalogReplica> {
    let masters = context.config.all_masters();
    loop {
        if let Some(replica) = context.replica.get() {
            return Ok(replica);
        }
        let others = masters.iter().filter(|address| **address != context.config.address);
        let probes = join_all(others.map(async |address| (address.clone(), context.rpc.probe(address).await))).await;
        match choose(&context.config.address, &masters, probes) {
            Bootstrap::Create => create_identity(context, new_id(), BOOTSTRAP_MARKER)?,
            Bootstrap::Join(cluster_id) => create_identity(context, cluster_id, JOIN_MARKER)?,
            Bootstrap::WaitFor(cause) => {
                wait_for(context, cause);
                sleep(POLL_INTERVAL).await;
            }
        }
    }
}

/// Waits until every master of the first start votes, so that no change rests on the first master's disk alone.
pub async fn complete_bootstrap(context: &MasterContext, replica: &CatalogReplica) {
    while !replica.catalog.read().bootstrapped {
        let members = replica.members();
        let votes = |address: &String| members.iter().any(|member| member.address == *address && !member.learner);
        let masters = context.config.all_masters();
        match masters.iter().find(|address| **address != context.config.address && !votes(address)) {
            Some(absent) => wait_for(context, format!("the master at {absent} to join the new cluster")),
            None if replica.propose(0, Kind::Bootstrapped(Empty {})).await.is_ok() => break,
            None => {}
        }
        sleep(POLL_INTERVAL).await;
    }
    *context.waiting_for.lock() = "an election, which needs a majority of the masters".to_owned();
}

fn choose(own_address: &str, masters: &[String], others: Vec<(String, Result<ProbeResponse>)>) -> Bootstrap {
    let mut joined = others.iter().filter_map(|(_, probe)| probe.as_ref().ok()).filter(|probe| probe.cluster_id != 0);
    if let Some(first) = joined.next() {
        return match joined.all(|other| other.cluster_id == first.cluster_id) {
            true => Bootstrap::Join(first.cluster_id),
            false => Bootstrap::WaitFor("its peers to agree: they belong to different clusters".to_owned()),
        };
    }
    for (address, probe) in others {
        match probe {
            Err(error) => {
                return Bootstrap::WaitFor(format!("every peer, as a new cluster needs them all ({error})"));
            }
            Ok(probe) if probe.peers != masters => {
                let theirs = probe.peers.join(",");
                return Bootstrap::WaitFor(format!("all masters to have the same --peers: {address} has {theirs}"));
            }
            Ok(_) => {}
        }
    }
    if masters[0] == own_address {
        Bootstrap::Create
    } else {
        Bootstrap::WaitFor(format!("{} to found the cluster", masters[0]))
    }
}

fn create_identity(context: &MasterContext, cluster_id: u64, marker: &str) -> Result<()> {
    let identity = Identity { cluster_id, node_id: new_id() };
    files::write_durably(&context.config.data_dir.join(START_MARKER_FILE), marker.as_bytes())?;
    context.folder.lock().set_identity(identity)?;
    tracing::info!("this master {} cluster {cluster_id:016x}", marker.trim_end());
    open(context, identity)
}

fn open(context: &MasterContext, identity: Identity) -> Result<()> {
    let marker = context.config.data_dir.join(START_MARKER_FILE);
    let start = match fs::read(&marker) {
        Ok(text) if text == BOOTSTRAP_MARKER.as_bytes() => Start::Found,
        Ok(text) if text == JOIN_MARKER.as_bytes() => Start::Join,
        // Once the catalog is saved, the two start alike.
        Ok(_) if state_machine::peek::<Catalog>(&context.config.catalog_dir())?.is_some() => Start::Join,
        Ok(_) => {
            let message = format!("{} is damaged: empty its folder, which holds no catalog yet", marker.display());
            return Err(Error::new(Code::Corruption, message));
        }
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => return Err(Fault::of_file(&marker, error).into()),
        Err(_) if context.config.catalog_dir().exists() => Start::Join,
        Err(_) => return Err(incomplete(context, "catalog")),
    };
    _ = context.replica.set(CatalogReplica::open(&context.config, identity, context.raft_receiver.clone(), start)?);
    *context.waiting_for.lock() = "an election, which needs a majority of the masters".to_owned();
    Ok(())
}

/// Once the marker is gone, a missing catalog is damage and not a first start.
pub(super) fn remove_start_marker(context: &MasterContext) {
    _ = fs::remove_file(context.config.data_dir.join(START_MARKER_FILE));
}

fn incomplete(context: &MasterContext, part: &str) -> Error {
    let folder = context.config.data_dir.display();
    Error::new(Code::Corruption, format!("{folder} has lost its {part}: empty the folder, and this master joins anew"))
}

fn wait_for(context: &MasterContext, cause: String) {
    let mut waiting_for = context.waiting_for.lock();
    if *waiting_for != cause {
        tracing::info!("waiting for {cause}");
        *waiting_for = cause;
    }
}

fn new_id() -> u64 {
    rand::random_range(1..=u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choice(own: &str, others: [Option<(u64, &str)>; 2]) -> Bootstrap {
        let list = |text: &str| text.split(',').map(String::from).collect::<Vec<_>>();
        let probe = |(cluster_id, peers)| ProbeResponse { cluster_id, peers: list(peers), ..ProbeResponse::default() };
        let answers = others.map(|other| ("peer".to_owned(), other.map(probe).ok_or(Error::unavailable("down"))));
        choose(own, &list("a,b,c"), answers.to_vec())
    }

    #[test]
    fn only_the_first_master_founds_and_only_when_all_are_empty_and_agree() {
        let empty = Some((0, "a,b,c"));
        assert_eq!(choice("a", [empty, empty]), Bootstrap::Create);
        for (own, others) in [("b", [empty, empty]), ("a", [empty, None]), ("a", [empty, Some((0, "b,c"))])] {
            assert!(matches!(choice(own, others), Bootstrap::WaitFor(_)));
        }
    }

    #[test]
    fn an_emptied_master_joins_the_cluster_that_any_peer_has() {
        assert_eq!(choice("a", [None, Some((7, "b,c,d"))]), Bootstrap::Join(7));
        assert!(matches!(choice("a", [Some((8, "a,b,c")), Some((7, "a,b,c"))]), Bootstrap::WaitFor(_)));
    }
}
