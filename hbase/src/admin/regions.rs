//! Splitting, merging, moving and describing regions.

use super::tables;
use crate::exception::{Class, Exception, Result};
use crate::region_cache::{LocatedRegion, RegionCache};
use crate::regions::{check_boundary, is_meta, meta_info, server_name};
use crate::wire::region_details::Compaction;
use crate::{GatewayState, wire};
use bytes::Bytes;
use rand::seq::IteratorRandom;
use rangebase_proto::change_request::Kind;
use rangebase_proto::server_status::State;
use rangebase_proto::{MergeRegions, MoveRegion, Server, SplitRegion, text};

pub async fn find(cache: &RegionCache, region: &wire::RegionRef) -> Result<LocatedRegion> {
    cache.find(region).await?.ok_or_else(|| unknown(region))
}

fn unknown(region: &wire::RegionRef) -> Exception {
    Exception::new(Class::UnknownRegion, format!("there is no region {}", text::excerpt(&region.name)))
}

async fn find_by_info(cache: &RegionCache, region: &wire::RegionInfo) -> Result<LocatedRegion> {
    let schema = tables::changeable(cache, &region.table.spelled()).await?;
    let mut regions = cache.regions_of(schema).await?.into_iter();
    let found = regions.find(|known| (known.name.id, &known.name.range.start) == (region.id, &region.start));
    found.ok_or_else(|| Exception::new(Class::UnknownRegion, "the region has been split or merged"))
}

/// Deletes the region's rows. Unlike in HBase, the region stays open meanwhile.
pub async fn truncate(cache: &RegionCache, region: wire::RegionInfo) -> Result<()> {
    let LocatedRegion { schema, name, .. } = find_by_info(cache, &region).await?;
    Ok(cache.table_of(&schema).await?.pinned_to(schema).delete_range(name.range).await?)
}

pub async fn split(cache: &RegionCache, wire::SplitRegion { region, at }: wire::SplitRegion) -> Result<()> {
    split_at(cache, find_by_info(cache, &region).await?, at).await
}

/// With an empty `at`, the region's leader chooses the middle.
pub async fn split_at(cache: &RegionCache, found: LocatedRegion, at: Bytes) -> Result<()> {
    let table = found.schema.name.clone();
    check_boundary(&table, &at)?;
    if !at.is_empty() && (at == found.name.range.start || !found.name.range.contains(&at)) {
        return Err(Exception::refusal(format!("the split point '{}' is not inside the region", text::excerpt(&at))));
    }
    cache.change(Kind::SplitRegion(SplitRegion { table, at, region_id: found.region_id() })).await
}

pub async fn merge(cache: &RegionCache, request: wire::MergeRegions) -> Result<()> {
    let all = cache.all_regions().await?;
    let find = |wanted| all.iter().find(|known| known.name.is(wanted)).ok_or_else(|| unknown(wanted));
    let mut regions = request.regions.iter().map(find).collect::<Result<Vec<_>>>()?;
    regions.sort_by_key(|region| &region.name.range.start);
    let adjoin = |pair: &[&LocatedRegion]| {
        let (left, right) = (&pair[0].name.range, &pair[1].name.range);
        pair[0].schema.id == pair[1].schema.id && !left.end.is_empty() && left.end == right.start
    };
    if regions.len() < 2 || !regions.windows(2).all(adjoin) {
        return Err(Exception::new(Class::MergeRegion, "a merge takes two or more neighbouring regions of one table"));
    }
    for right in &regions[1..] {
        let merge = MergeRegions { left_region_id: regions[0].region_id(), right_region_id: right.region_id() };
        cache.change(Kind::MergeRegions(merge)).await?;
    }
    Ok(())
}

/// Without a destination, any other server will do.
pub async fn move_to(cache: &RegionCache, wire::MoveRegion { region, to }: wire::MoveRegion) -> Result<()> {
    let region = find(cache, &region).await?;
    let servers = cache.admin.status().await?.servers;
    let live = servers.into_iter().filter(|status| status.state() == State::Live).filter_map(|status| status.server);
    let suits = |server: &Server| match &to {
        Some(to) => {
            cache.gateway_of(server).map(server_name).is_some_and(|own| (&own.host, own.port) == (&to.host, to.port))
        }
        None => server.id != region.route.leader_server_id,
    };
    let chosen = live.filter(suits).choose(&mut rand::rng());
    match (chosen, to) {
        (Some(server), _) => {
            let order = MoveRegion { region_id: region.region_id(), to: server.address, from: String::new() };
            cache.change(Kind::MoveRegion(order)).await
        }
        (None, Some(to)) => {
            Err(Exception::refusal(format!("no live server has its HBase port at {}:{}", to.host, to.port)))
        }
        (None, None) => Ok(()),
    }
}

pub async fn details(gateway: &GatewayState, region: &wire::RegionRef) -> Result<wire::RegionDetails> {
    if is_meta(region) {
        return Ok(wire::RegionDetails { region: meta_info(), ..Default::default() });
    }
    let LocatedRegion { schema, name, .. } = find(&gateway.cache, region).await?;
    let compaction = if gateway.jobs.is_compacting(&schema.name) { Compaction::Major } else { Compaction::Idle };
    let (region, splittable) = (name.info(&schema.name), schema.ban_on_splits().is_none());
    Ok(wire::RegionDetails { region, compaction: compaction.into(), splittable, mergeable: true })
}

/// The regions whose clients come to this gateway: those of `table`, or all if it is empty.
pub async fn hosted_here(cache: &RegionCache, table: &str) -> Result<Vec<LocatedRegion>> {
    let mut regions = match table {
        "" => cache.all_regions().await?,
        _ => match cache.schema(table).await {
            Err(failure) if failure.class == Class::TableNotFound => Vec::new(),
            schema => cache.regions_of(schema?).await?,
        },
    };
    regions.retain(|region| !region.schema.disabled && cache.host_of(&region.route) == cache.own_address);
    Ok(regions)
}

/// Regions share their files, so both sizes are the uncompressed one. Schedulers skip a region of size 0, and the
/// master's figure may be seconds old, so none has that size.
pub fn load(region: &LocatedRegion) -> wire::RegionLoad {
    let mib = region.load.bytes.div_ceil(1 << 20).max(1) as u32;
    let families = region.schema.families.len() as u32;
    wire::RegionLoad {
        region: region.name.reference(),
        families,
        uncompressed_mib: mib,
        stored_mib: mib,
        locality: 1.0,
    }
}

pub async fn flush(cache: &RegionCache, region: &wire::RegionRef) -> Result<wire::RegionFlushed> {
    let table = find(cache, region).await?.schema.name.clone();
    cache.change(Kind::FlushTable(table)).await?;
    let time_ms = rangebase_system::wall_clock_ms() as u64;
    Ok(wire::RegionFlushed { time_ms, flushed: true })
}

pub async fn compact(gateway: &GatewayState, region: &wire::RegionRef) -> Result<()> {
    let region = find(&gateway.cache, region).await?;
    gateway.jobs.compact(&gateway.cache.admin, &region.schema.name).await
}
