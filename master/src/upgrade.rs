//! Raises the feature level once every master and region server supports a higher one, and none holds it.
//!
//! Each attempt asks them all anew, because any of them may have gone back to an older release. A process that does
//! not answer therefore holds the level too. A process that joins or goes back after the attempt has asked is refused.
//! The catalog never refuses a rise: an older master could not read the command that would stay in its log.

use crate::leader::LeaderState;
use crate::wire::command::Kind;
use futures::future::join_all;
use rangebase_proto::cluster::Support;
use rangebase_proto::{Error, LevelHolder, Result, level};
use std::time::Duration;
use tokio::time::sleep;

const ATTEMPT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(PartialEq)]
struct Process {
    is_master: bool,
    id: u64,
    address: String,
}

/// Returns once the catalog has the highest level of this release.
pub async fn run(master: &LeaderState) {
    while master.catalog().level() < level::SUPPORTED {
        if let Err(error) = attempt(master).await {
            tracing::debug!(%error, "the feature level was not raised");
        }
        sleep(ATTEMPT_INTERVAL).await;
    }
}

async fn attempt(master: &LeaderState) -> Result<()> {
    let (recorded, in_use) = (master.catalog().level(), master.context.level.in_force());
    if in_use > recorded {
        return raise(master, in_use, "it was in force before the masters were recovered").await;
    }
    let asked = members(master);
    let answers = join_all(asked.iter().map(|member| ask(master, member))).await;
    let (possible, holders) = judge(asked.iter().map(|member| &member.address).zip(answers));
    publish(master, holders);
    if possible > recorded && members(master) == asked {
        raise(master, possible, "every master and region server supports it").await?;
    }
    Ok(())
}

async fn raise(master: &LeaderState, level: u32, reason: &str) -> Result<()> {
    master.propose(0, Kind::RaiseLevel(level)).await?;
    publish(master, Vec::new());
    master.context.events.of_cluster("upgrade", format!("the feature level rose to {level}"), reason);
    // Any call carries the level, so this tells them all at once.
    join_all(members(master).iter().map(|member| ask(master, member))).await;
    Ok(())
}

/// Who keeps the level from rising. Empty once the highest is in force, which can be before the next attempt.
pub fn holders(master: &LeaderState) -> Vec<LevelHolder> {
    if master.context.level.in_force() < level::SUPPORTED { master.level_holders.lock().clone() } else { Vec::new() }
}

fn publish(master: &LeaderState, holders: Vec<LevelHolder>) {
    metrics::gauge!("rangebase_feature_level_holders").set(holders.len() as f64);
    *master.level_holders.lock() = holders;
}

fn members(master: &LeaderState) -> Vec<Process> {
    let masters = master.replica.members().into_iter();
    let mut members: Vec<Process> =
        masters.map(|peer| Process { is_master: true, id: peer.node_id, address: peer.address }).collect();
    let catalog = master.catalog();
    let servers = catalog.present_servers();
    members.extend(servers.map(|server| Process { is_master: false, id: server.id, address: server.address.clone() }));
    members
}

async fn ask(master: &LeaderState, member: &Process) -> Result<Support> {
    let support = match member.is_master {
        true if member.id == master.replica.identity.node_id => Some(master.context.own_support()),
        true => master.context.rpc.probe(&member.address).await?.support,
        false => master.context.rpc.server_support(&member.address).await?,
    };
    match support {
        None => Ok(Support { supported_level: level::FIRST, ..Support::default() }),
        Some(support) if (support.cluster_id, support.node_id) == (master.replica.identity.cluster_id, member.id) => {
            Ok(support)
        }
        Some(_) => Err(Error::unavailable("another node has its address")),
    }
}

/// The highest level that all allow, and those who allow less than this release supports.
fn judge<'a>(answers: impl Iterator<Item = (&'a String, Result<Support>)>) -> (u32, Vec<LevelHolder>) {
    let (mut possible, mut holders) = (level::SUPPORTED, Vec::new());
    for (address, answer) in answers {
        let (allowed, reason) = match answer {
            Err(_) => (level::FIRST, "does not answer: start it, or remove it from the cluster".to_owned()),
            Ok(Support { hold_level: Some(held), supported_level, .. }) if held <= supported_level => {
                (held, format!("has hold_feature_level = {held}"))
            }
            Ok(Support { supported_level, .. }) => {
                (supported_level, format!("runs a release that supports only level {supported_level}"))
            }
        };
        possible = possible.min(allowed);
        let holder = LevelHolder { address: address.clone(), reason };
        // In `standalone`, the master and the region server are one process.
        if allowed < level::SUPPORTED && !holders.contains(&holder) {
            holders.push(holder);
        }
    }
    (possible, holders)
}
