//! Tells silent servers where the leading master is.
//!
//! A server learns of new masters from the answers to its heartbeats. A server that has missed a change of masters may
//! know only those that are gone, and would never find the cluster again.

use crate::leader::LeaderState;
use crate::scheduler::ServerHealth;
use futures::future::join_all;
use rangebase_proto::cluster::Summons;
use rangebase_proto::cluster::region_control_client::RegionControlClient;
use std::time::Duration;
use tokio::time::sleep;

/// Longer than a server takes to find a master that it knows of.
const ANNOUNCE_INTERVAL: Duration = Duration::from_secs(2);
const CALL_TIMEOUT: Duration = Duration::from_secs(1);

pub async fn run(master: &LeaderState) {
    let (cluster_id, generation) = (master.replica.identity.cluster_id, master.catalog().generation);
    let summons = Summons { cluster_id, master: master.context.config.address.clone(), generation };
    let send = async |link| RegionControlClient::new(link).summon(summons.clone()).await;
    loop {
        sleep(ANNOUNCE_INTERVAL).await;
        let silent = master.view(|view| -> Vec<String> {
            let silent = view.catalog.present_servers().filter(|server| view.health(server.id) != ServerHealth::Live);
            silent.map(|server| server.address.clone()).collect()
        });
        // Most fail, as most silent servers are down.
        join_all(silent.iter().map(|address| master.context.rpc.call(address, CALL_TIMEOUT, send))).await;
    }
}
