//! The cluster's switches.

use super::servers::wait_for_running_steps;
use crate::driver::ASKED;
use crate::scene::Scene;
use crate::term::Term;
use crate::wire::command::Kind as Command;
use rangebase_proto::{Error, Result, SetSwitch, Switch, level};

pub async fn set(term: &Term, request_id: u64, wish: SetSwitch) -> Result<()> {
    let switch =
        Switch::try_from(wish.switch).map_err(|_| Error::invalid(format!("there is no switch {}", wish.switch)))?;
    if term.seat.catalog.read().level() < level::SWITCHES {
        let message =
            format!("the switch {} needs feature level {}: finish the upgrade", name(switch), level::SWITCHES);
        return if wish.on { Ok(()) } else { Err(Error::precondition(message)) };
    }
    term.propose(request_id, Command::SetSwitch(wish)).await?;
    let state = if wish.on { "on" } else { "off" };
    let effect = if effect_when_off(switch).is_none() { ", which has no effect" } else { "" };
    term.shared.events.of_cluster("switch", format!("{} is {state}{effect}", name(switch)), ASKED);
    if !wish.on && effect_when_off(switch).is_some() {
        wait_for_running_steps(term).await;
    }
    Ok(())
}

pub fn notes(scene: &Scene) -> Vec<String> {
    let note = |&switch| Some(format!("the switch {} is off: {}", name(switch), effect_when_off(switch)?));
    scene.catalog.switched_off.iter().filter_map(note).collect()
}

fn name(switch: Switch) -> &'static str {
    switch.as_str_name()
}

fn effect_when_off(switch: Switch) -> Option<&'static str> {
    match switch {
        Switch::Split => Some("no region is split, however large or hot"),
        Switch::Merge => Some("no regions are merged"),
        Switch::Normalizer => Some("small regions are merged only when asked"),
        Switch::CatalogJanitor | Switch::Cleaner => None,
    }
}
