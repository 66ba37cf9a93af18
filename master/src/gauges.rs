//! The cluster's health as metrics.

use crate::scene::Scene;
use crate::scheduler::Health;

/// A master that does not lead has no scene, and publishes zeros, so that sums over the masters are right.
pub fn publish(scene: Option<&Scene>) {
    for (label, health) in [("live", Health::Live), ("suspect", Health::Suspect), ("dead", Health::Dead)] {
        let count = |scene: &Scene| scene.catalog.present_servers().filter(|s| scene.health(s.id) == health).count();
        metrics::gauge!("rangebase_servers", "state" => label).set(scene.map_or(0, count) as f64);
    }
    let (mut regions, mut leaderless, mut short, mut moving) = (0, 0, 0, 0);
    if let Some(scene) = scene {
        for table in scene.catalog.tables().filter(|table| !table.creating) {
            for region in table.regions() {
                let serving = region.voters().filter(|voter| scene.is_serving(voter.server_id)).count();
                regions += 1;
                leaderless += u32::from(scene.sighting(region.id).is_none());
                short += u32::from(serving < scene.possible_replicas(table));
            }
        }
        moving = scene.observed.claims.len();
    }
    metrics::gauge!("rangebase_master_regions").set(regions);
    metrics::gauge!("rangebase_regions_without_leader").set(leaderless);
    metrics::gauge!("rangebase_regions_under_replicated").set(short);
    metrics::gauge!("rangebase_master_running_steps").set(moving as f64);
}
