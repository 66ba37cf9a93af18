//! The cluster's health as metrics.

use crate::observed::RegionFlag;
use crate::scheduler::ServerHealth::{Dead, Live, Suspect};
use crate::view::ClusterView;

/// A master that does not lead has no view, and publishes zeros, so that sums over the masters are right.
pub fn publish(view: Option<&ClusterView>) {
    for (label, health) in [("live", Live), ("suspect", Suspect), ("dead", Dead)] {
        let count = |view: &ClusterView| view.catalog.present_servers().filter(|s| view.health(s.id) == health).count();
        metrics::gauge!("rangebase_servers", "state" => label).set(view.map_or(0, count) as f64);
    }
    let set =
        |name: &'static str, count: fn(&ClusterView) -> usize| metrics::gauge!(name).set(view.map_or(0, count) as f64);
    set("rangebase_master_regions", |view| view.observed.stats.open_regions as usize);
    set("rangebase_regions_without_leader", |view| view.observed.stats.flagged(RegionFlag::Leaderless).len());
    set("rangebase_regions_under_replicated", |view| view.observed.stats.flagged(RegionFlag::UnderReplicated).len());
    set("rangebase_master_running_steps", |view| view.observed.locks().len());
    set("rangebase_master_gone_regions", |view| view.catalog.gone_region_count());
}
