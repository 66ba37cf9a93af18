//! The part of `recover` for regions whose every replica is damaged: one of them goes on without its unreadable rows.

use crate::catalog::RECOVERY_GAP;
use crate::leader::LeaderState;
use crate::view::ClusterView;
use rangebase_proto::cluster::InspectRequest;
use rangebase_proto::cluster::order::Kind;
use rangebase_proto::{Empty, Recover, Region, Result};
use std::time::Duration;

const SALVAGE_TIMEOUT: Duration = Duration::from_secs(60);

/// Returns a note for each such region, with the region's id.
pub async fn salvage(master: &LeaderState, request: Recover) -> Result<Vec<(u64, String)>> {
    let regions: Vec<Region> = master.view(|view| {
        let regions = view.damaged_regions();
        let asked = regions.filter(|region| request.region_id == 0 || region.id == request.region_id);
        asked.filter(|region| view.is_beyond_repair(region)).cloned().collect()
    });
    let (mut notes, mut ordered) = (Vec::new(), Vec::new());
    for region in regions {
        let Some(server) = most_advanced(master, &region).await? else { continue };
        if request.confirmed {
            if region.replicas.len() > 1 {
                let alone = Region { epoch: region.epoch + RECOVERY_GAP, ..region.clone() };
                master.order(server, &alone, Kind::ForceSoleMember(Empty {})).await?;
            }
            master.order(server, &region, Kind::GiveUpUnreadable(Empty {})).await?;
            ordered.push((region.id, server));
        }
        let note = master.view(|view| describe(view, &region, server, request.confirmed));
        if request.confirmed {
            super::record(master, &region, Some(server), &note);
        }
        notes.push((region.id, note));
    }
    let is_done = |view: &ClusterView| ordered.iter().all(|&(id, server)| view.replica_damage(id, server).is_none());
    if !master.wait_until(SALVAGE_TIMEOUT, is_done).await {
        tracing::info!(?ordered, "not every damaged region was rewritten in time");
        notes.push((0, "not every damaged region is written anew yet: run `check`".to_owned()));
    }
    Ok(notes)
}

/// The server of the voter that still has cells and is furthest along. A voter that halted before a split or a merge
/// would claim the keys of another region.
async fn most_advanced(master: &LeaderState, region: &Region) -> Result<Option<u64>> {
    let mut best = None;
    for server in region.voters().map(|voter| voter.server_id) {
        let state =
            master.inspect(server, InspectRequest { region_id: region.id, ..InspectRequest::default() }).await?;
        let is_usable = !state.emptied && state.region.is_some_and(|held| held.range() == region.range());
        best = best.max(is_usable.then_some((state.last_term, state.last_index, state.applied_index, server)));
    }
    Ok(best.map(|(.., server)| server))
}

fn describe(view: &ClusterView, region: &Region, server: u64, confirmed: bool) -> String {
    format!(
        "{} has no sound replica, and {} from the one on {}; the rows that it cannot read are lost, and its log names them",
        view.region_name(region),
        if confirmed { "goes on" } else { "would go on" },
        view.catalog.server_name(server),
    )
}
