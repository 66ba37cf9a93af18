//! Tells silent servers where the leading master is.
//!
//! A server learns of new masters from the answers to its heartbeats. One that has missed a change of masters may know
//! only those that are gone, and would never find the cluster again.

use crate::scene::Scene;
use crate::scheduler::Health;
use crate::term::Term;
use futures::future::join_all;
use rangebase_proto::cluster::Summons;
use rangebase_proto::cluster::region_control_client::RegionControlClient;
use std::time::Duration;
use tokio::time::sleep;

/// Longer than a server takes to find a master that it knows of.
const INTERVAL: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(1);

pub async fn run(term: &Term) {
    let (cluster_id, generation) = (term.seat.identity.cluster_id, term.seat.catalog.read().generation);
    let summons = Summons { cluster_id, master: term.shared.config.address.clone(), generation };
    let send = async |link| RegionControlClient::new(link).summon(summons.clone()).await;
    loop {
        sleep(INTERVAL).await;
        let silent = term.look(|scene| silent_servers(scene));
        // Most fail, as most silent servers are down.
        join_all(silent.iter().map(|address| term.shared.links.call(address, PATIENCE, send))).await;
    }
}

fn silent_servers(scene: &Scene) -> Vec<String> {
    let silent = scene.catalog.present_servers().filter(|server| scene.health(server.id) != Health::Live);
    silent.map(|server| server.address.clone()).collect()
}
