//! The balancer's switch and the cluster's others. Setting one answers with what it was.

use crate::exception::Result;
use crate::region_cache::RegionCache;
use crate::wire::{self, known};
use rangebase_proto::change_request::Kind;
use rangebase_proto::{SetSwitch, Switch, limits};

/// The most switches in one request. Only two exist, but a request may repeat them.
const MOST_SWITCHES: usize = 16;

pub async fn balancer_is_on(cache: &RegionCache) -> Result<bool> {
    Ok(!cache.admin.status().await?.balancer_paused)
}

pub async fn set_balancer(cache: &RegionCache, on: bool) -> Result<bool> {
    let was_on = balancer_is_on(cache).await?;
    cache.change(Kind::PauseBalancer(!on)).await?;
    Ok(was_on)
}

pub async fn is_on(cache: &RegionCache, switch: Switch) -> Result<bool> {
    Ok(!cache.admin.status().await?.switched_off.contains(&switch.into()))
}

pub async fn set(cache: &RegionCache, switch: Switch, on: bool) -> Result<bool> {
    let was_on = is_on(cache, switch).await?;
    if was_on != on {
        cache.change(Kind::SetSwitch(SetSwitch { switch: switch.into(), on })).await?;
    }
    Ok(was_on)
}

pub fn split_or_merge(number: i32) -> Result<Switch> {
    Ok(match known(number, "switch")? {
        wire::Resizing::Split => Switch::Split,
        wire::Resizing::Merge => Switch::Merge,
    })
}

pub async fn set_split_or_merge(cache: &RegionCache, request: wire::SetResizing) -> Result<wire::Flags> {
    limits::check("the request", request.switches.len(), "switches", MOST_SWITCHES)?;
    let mut values = Vec::new();
    for switch in request.switches.into_iter().map(split_or_merge).collect::<Result<Vec<_>>>()? {
        values.push(set(cache, switch, request.on).await?);
    }
    Ok(wire::Flags { values })
}
