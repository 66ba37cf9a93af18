//! Pages of a table's regions, and the changes to routes that gateways wait for.

use super::{REPORT_WAIT, not_yet, with_open_table};
use crate::scene::Scene;
use crate::term::Term;
use prost::Message;
use rangebase_proto::listing::{Listing, PAGE_REGIONS};
use rangebase_proto::{
    ListRegionsRequest, Position, Region, RegionList, RegionStatus, Result, RouteChanges, Version, WatchRequest,
};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::task::yield_now;
use tokio::time::timeout;

/// A page ends with the region that takes it past this.
const PAGE_BYTES: usize = 2 << 20;
const CHANGES_BYTES: usize = 1 << 20;
const LONGEST_WATCH: Duration = Duration::from_secs(60);

pub async fn list_regions(term: Arc<Term>, request: ListRegionsRequest) -> Result<RegionList> {
    let ListRegionsRequest { table, start, limit } = request;
    with_open_table(&term, &table, |_, _| ()).await?;
    let deadline = Instant::now() + REPORT_WAIT;
    if limit > 0 {
        return Ok(RegionList { regions: page(&term, &table, &start, limit.min(PAGE_REGIONS), deadline).await? });
    }
    let mut listing = Listing::default();
    while let Some(next) = listing.next_start() {
        listing.add(page(&term, &table, &next, PAGE_REGIONS, deadline).await?)?;
        yield_now().await;
    }
    let mut regions = listing.into_regions();
    regions.retain(|status| region_of(status).is_some_and(|region| region.range().ends_after(&start)));
    Ok(RegionList { regions })
}

/// It waits for the reports of a handover, or those to a new master, so that neither shows as a lack of leaders.
async fn page(term: &Term, name: &str, start: &[u8], limit: u32, deadline: Instant) -> Result<Vec<RegionStatus>> {
    let is_at_rest = |scene: &Scene| {
        let table = scene.catalog.table_named(name).into_iter();
        let mut regions = table.flat_map(|table| table.regions_from(Position::At(start))).take(limit as usize);
        scene.is_informed() && !regions.any(|region| scene.is_changing_hands(region))
    };
    let look = |scene: &Scene| read_page(scene, name, start, limit);
    let patience = deadline.saturating_duration_since(Instant::now());
    let found = term.expect(patience, |scene| is_at_rest(scene).then(|| look(scene))).await;
    let regions = found.unwrap_or_else(|| term.look(|scene| look(scene)))?;
    metrics::counter!("rangebase_master_listed_regions_total").increment(regions.len() as u64);
    Ok(regions)
}

fn read_page(scene: &Scene, name: &str, start: &[u8], limit: u32) -> Result<Vec<RegionStatus>> {
    let table = scene.catalog.table_named(name)?;
    if table.creating {
        return Err(not_yet(format!("table {name} is still being created")));
    }
    let status = |region: &Region| {
        let load = scene.observed.regions.get(&region.id).and_then(|sighting| sighting.report.load.clone());
        RegionStatus { route: Some(scene.route(region)), load: Some(load.unwrap_or_default()) }
    };
    let mut bytes = 0;
    let has_room = |status: &RegionStatus| {
        let before = bytes;
        bytes += status.encoded_len();
        before < PAGE_BYTES
    };
    Ok(table.regions_from(Position::At(start)).take(limit as usize).map(status).take_while(has_room).collect())
}

fn region_of(status: &RegionStatus) -> Option<&Region> {
    status.route.as_ref()?.region.as_ref()
}

pub async fn watch_routes(term: Arc<Term>, request: WatchRequest) -> Result<RouteChanges> {
    // Until then, every region is about to change from having no leader to having one.
    term.until(|scene| scene.is_informed().then_some(())).await;
    let since = request.since.filter(|since| since.origin == term.origin).map(|since| since.count);
    if let Some(since) = since {
        let wait = Duration::from_millis(request.wait_ms.into()).min(LONGEST_WATCH);
        _ = timeout(wait, term.route_changes_after(since)).await;
    }
    let answer = term.survey(|scene| {
        let journal = &scene.observed.route_changes;
        let mut bytes = 0;
        let ranges = since.and_then(|since| journal.since(since)).and_then(|changes| {
            let fitting = changes.map(|change| {
                bytes += change.encoded_len();
                (bytes <= CHANGES_BYTES).then(|| change.clone())
            });
            fitting.collect::<Option<Vec<_>>>()
        });
        let version = Some(Version { origin: term.origin, count: journal.count() });
        RouteChanges { version, unknown: ranges.is_none(), ranges: ranges.unwrap_or_default() }
    });
    Ok(answer.await)
}
