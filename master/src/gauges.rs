//! The cluster's health as metrics.

use crate::census::Mark;
use crate::scene::Scene;
use crate::scheduler::Health;

/// A master that does not lead has no scene, and publishes zeros, so that sums over the masters are right.
pub fn publish(scene: Option<&Scene>) {
    for (label, health) in [("live", Health::Live), ("suspect", Health::Suspect), ("dead", Health::Dead)] {
        let count = |scene: &Scene| scene.catalog.present_servers().filter(|s| scene.health(s.id) == health).count();
        metrics::gauge!("rangebase_servers", "state" => label).set(scene.map_or(0, count) as f64);
    }
    let set = |name: &'static str, count: fn(&Scene) -> usize| metrics::gauge!(name).set(scene.map_or(0, count) as f64);
    set("rangebase_master_regions", |scene| scene.observed.census.open_regions as usize);
    set("rangebase_regions_without_leader", |scene| scene.observed.census.marked(Mark::Leaderless).len());
    set("rangebase_regions_under_replicated", |scene| scene.observed.census.marked(Mark::UnderReplicated).len());
    set("rangebase_master_running_steps", |scene| scene.observed.claims().len());
    set("rangebase_master_gone_regions", |scene| scene.catalog.gone_region_count());
}
