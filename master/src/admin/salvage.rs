//! The part of `recover` for regions whose every replica is damaged: one of them goes on without its unreadable rows.

use crate::catalog::RECOVERY_GAP;
use crate::driver::ASKED;
use crate::scene::Scene;
use crate::term::Term;
use rangebase_proto::cluster::InspectRequest;
use rangebase_proto::cluster::order::Kind;
use rangebase_proto::{Empty, Recover, Region, Result};
use std::time::Duration;

const SALVAGE_WAIT: Duration = Duration::from_secs(60);

/// Returns a note for each such region, with the region's id.
pub async fn salvage(term: &Term, request: Recover) -> Result<Vec<(u64, String)>> {
    let regions: Vec<Region> = term.look(|scene| {
        let regions = scene.damaged_regions();
        let asked = regions.filter(|region| request.region_id == 0 || region.id == request.region_id);
        asked.filter(|region| scene.is_beyond_repair(region)).cloned().collect()
    });
    let (mut notes, mut ordered) = (Vec::new(), Vec::new());
    for region in regions {
        let Some(server) = most_advanced(term, &region).await? else { continue };
        if request.confirmed {
            if region.replicas.len() > 1 {
                let alone = Region { epoch: region.epoch + RECOVERY_GAP, ..region.clone() };
                term.order(server, &alone, Kind::ForceSoleMember(Empty {})).await?;
            }
            term.order(server, &region, Kind::GiveUpUnreadable(Empty {})).await?;
            ordered.push((region.id, server));
        }
        let (table, note) = term.look(|scene| describe(scene, &region, server, request.confirmed));
        if request.confirmed {
            term.shared.events.of_region("recover", &table, region.id, note.clone(), ASKED);
        }
        notes.push((region.id, note));
    }
    let is_done = |scene: &mut Scene| ordered.iter().all(|&(id, server)| scene.replica_damage(id, server).is_none());
    if term.expect(SALVAGE_WAIT, |scene| is_done(scene).then_some(())).await.is_none() {
        notes.push((0, "not every damaged region is written anew yet: run `check`".to_owned()));
    }
    Ok(notes)
}

/// The server of the voter that still has cells and is furthest along. One that halted before a split or a merge would
/// claim the keys of another region.
async fn most_advanced(term: &Term, region: &Region) -> Result<Option<u64>> {
    let mut best = None;
    for server in region.voters().map(|voter| voter.server_id) {
        let state = term.inspect(server, InspectRequest { region_id: region.id, ..InspectRequest::default() }).await?;
        let is_usable = !state.emptied && state.region.is_some_and(|held| held.range() == region.range());
        best = best.max(is_usable.then_some((state.last_term, state.last_index, state.applied_index, server)));
    }
    Ok(best.map(|(.., server)| server))
}

fn describe(scene: &Scene, region: &Region, server: u64, confirmed: bool) -> (String, String) {
    let table = scene.catalog.table(region.table_id).map(|table| table.schema.name.clone());
    let note = format!(
        "{} has no sound replica, and {} from the one on {}; the rows that it cannot read are lost, and its log names them",
        scene.region_name(region),
        if confirmed { "goes on" } else { "would go on" },
        scene.catalog.server_name(server),
    );
    (table.unwrap_or_default(), note)
}
