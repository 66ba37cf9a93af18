//! The balancer's switch and the cluster's others. Setting one answers with what it was.

use crate::directory::RegionCache;
use crate::exception::Result;
use crate::wire::{self, known};
use rangebase_proto::change_request::Kind;
use rangebase_proto::{SetSwitch, Switch, limits};

/// The most switches in one request. Only two exist, but a request may repeat them.
const MOST_SWITCHES: usize = 16;

pub async fn balancer_is_on(directory: &RegionCache) -> Result<bool> {
    Ok(!directory.admin.status().await?.balancer_paused)
}

pub async fn set_balancer(directory: &RegionCache, on: bool) -> Result<bool> {
    let was_on = balancer_is_on(directory).await?;
    directory.change(Kind::PauseBalancer(!on)).await?;
    Ok(was_on)
}

pub async fn is_on(directory: &RegionCache, switch: Switch) -> Result<bool> {
    Ok(!directory.admin.status().await?.switched_off.contains(&switch.into()))
}

pub async fn set(directory: &RegionCache, switch: Switch, on: bool) -> Result<bool> {
    let was_on = is_on(directory, switch).await?;
    if was_on != on {
        directory.change(Kind::SetSwitch(SetSwitch { switch: switch.into(), on })).await?;
    }
    Ok(was_on)
}

pub fn split_or_merge(number: i32) -> Result<Switch> {
    Ok(match known(number, "switch")? {
        wire::Resizing::Split => Switch::Split,
        wire::Resizing::Merge => Switch::Merge,
    })
}

pub async fn set_split_or_merge(directory: &RegionCache, request: wire::SetResizing) -> Result<wire::Flags> {
    limits::check("the request", request.switches.len(), "switches", MOST_SWITCHES)?;
    let mut values = Vec::new();
    for switch in request.switches.into_iter().map(split_or_merge).collect::<Result<Vec<_>>>()? {
        values.push(set(directory, switch, request.on).await?);
    }
    Ok(wire::Flags { values })
}
