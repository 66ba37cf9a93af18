//! Carries a merge from its beginning to its end, on whichever server leads the left region. It runs on Tokio, and
//! polls the replicas of both regions.
//!
//! `docs/design/split-and-merge.md` has the steps and why they are safe.
//!
//! The merge is committed only when every replica of the right region is frozen, so each server then holds the right
//! region's final cells and the left one need only widen its range. Every step can be repeated by a later leader.

use super::DriverHandle;
use crate::node::Node;
use crate::wire::change::Kind;
use crate::wire::command::Admin;
use crate::wire::region_peer_client::RegionPeerClient;
use crate::wire::{Change, MergeStep, RegionState};
use futures::future::join_all;
use rangebase_proto::cluster::region_control_client::RegionControlClient;
use rangebase_proto::cluster::{InspectRequest, ReplicaState};
use rangebase_proto::net::within;
use rangebase_proto::{Code, Empty, Region, Result};
use rangebase_system::failpoint;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::time::sleep;

/// The right region serves nothing while it is frozen, so a merge that takes longer is abandoned.
const MERGE_TIMEOUT: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(1);
const BACKOFF: std::ops::Range<Duration> = Duration::from_millis(2)..Duration::from_millis(200);

/// What to log next, and in which region.
#[derive(Debug, PartialEq)]
enum MergeAction {
    Wait,
    InRight(Kind),
    InLeft(Kind),
}

/// A Tokio task. It ends with the merge, or when this server no longer leads the left region.
pub async fn run(node: Arc<Node>, driver: DriverHandle, left_id: u64) {
    let (mut epoch, mut started, mut is_abandoning) = (0, Instant::now(), false);
    while let Ok(left) = driver.ask(move |driver| Ok(driver.leader(left_id)?.summary.state.clone())).await
        && let Some(right) = &left.absorbing
    {
        // The next merge may have begun during the pause, and has its own time.
        if std::mem::replace(&mut epoch, left.region.epoch) != epoch {
            (started, is_abandoning) = (Instant::now(), false);
        }
        let (lefts, rights) = tokio::join!(inspect_all(&node, &left.region), inspect_all(&node, right));
        let is_overdue = started.elapsed() > MERGE_TIMEOUT;
        match next_action(&left, right, &lefts, &rights, is_overdue) {
            MergeAction::Wait => {}
            MergeAction::InRight(kind) => tell_right(&node, right, kind).await,
            // Tests hold the merge here, with every right replica frozen.
            MergeAction::InLeft(Kind::CommitMerge(_)) if failpoint::visit("merge_frozen").await => {}
            MergeAction::InLeft(kind) => {
                if matches!(kind, Kind::AbandonMerge(_)) && !std::mem::replace(&mut is_abandoning, true) {
                    let reason =
                        if is_overdue { "not every replica was ready in time" } else { "the right region has changed" };
                    let unanswered = lefts.iter().chain(&rights).filter(|answer| answer.is_err()).count();
                    tracing::info!(region = left_id, right = right.id, unanswered, reason, "abandoning a merge");
                }
                let change = Change { epoch: left.region.epoch, kind: Some(kind) };
                let _ = driver.propose(left_id, move |_| Ok(Admin::Change(change))).await;
            }
        }
        sleep((started.elapsed() / 4).clamp(BACKOFF.start, BACKOFF.end)).await;
    }
}

/// Decides from the left region's state and from what each replica of both regions has just reported. No I/O.
fn next_action(
    left: &RegionState,
    right: &Region,
    lefts: &[Result<ReplicaState>],
    rights: &[Result<ReplicaState>],
    is_overdue: bool,
) -> MergeAction {
    let epoch = |state: &ReplicaState| state.region.as_ref().map_or(0, |region| region.epoch);
    // Frozen for this merge, and not for a later one.
    let is_frozen = |state: &ReplicaState| state.frozen && epoch(state) == right.epoch + 1;
    let is_absorbing = |state: &ReplicaState| state.absorbing == right.id && epoch(state) == left.region.epoch;
    let absent = rights.iter().filter(|answer| answer.as_ref().is_err_and(|error| error.code() == Code::WrongServer));
    // The right region can never be frozen for this merge once it is past that epoch, or a majority of it is gone.
    let cannot_freeze = rights.iter().flatten().any(|state| epoch(state) > right.epoch && !is_frozen(state))
        || absent.count() * 2 > rights.len();
    // A left replica that has begun keeps its server from destroying the right one.
    let all_left_have_begun = lefts.iter().all(|answer| answer.as_ref().is_ok_and(is_absorbing));
    if left.abandoned {
        if cannot_freeze {
            MergeAction::InLeft(Kind::EndMerge(Empty {}))
        } else {
            MergeAction::InRight(Kind::Thaw(Empty {}))
        }
    } else if all_left_have_begun && rights.iter().all(|answer| answer.as_ref().is_ok_and(is_frozen)) {
        MergeAction::InLeft(Kind::CommitMerge(Empty {}))
    } else if is_overdue || cannot_freeze {
        MergeAction::InLeft(Kind::AbandonMerge(Empty {}))
    } else if all_left_have_begun && rights.iter().all(Result::is_ok) && !rights.iter().flatten().any(is_frozen) {
        MergeAction::InRight(Kind::Freeze(left.schema.version))
    } else {
        MergeAction::Wait
    }
}

async fn inspect_all(node: &Node, region: &Region) -> Vec<Result<ReplicaState>> {
    let inspect = async |server_id| {
        let mut server = RegionControlClient::new(node.addresses.connect(server_id)?);
        within(CALL_TIMEOUT, server.inspect(InspectRequest { region_id: region.id, ..Default::default() })).await
    };
    join_all(region.replicas.iter().map(|replica| inspect(replica.server_id))).await
}

/// Sends a step to every replica of the right region, as its leader is not known here. Only the leader logs it.
async fn tell_right(node: &Node, right: &Region, kind: Kind) {
    let change = Change { epoch: right.epoch, kind: Some(kind) };
    let step = MergeStep { cluster_id: node.identity.cluster_id, region_id: right.id, change };
    let tell = async |server_id| {
        within(CALL_TIMEOUT, RegionPeerClient::new(node.addresses.connect(server_id)?).propose(step.clone())).await
    };
    join_all(right.replicas.iter().map(|replica| tell(replica.server_id))).await;
}

#[cfg(test)]
mod tests {
    use super::*;
    use rangebase_proto::Error;

    fn replica(epoch: u64, absorbing: u64, frozen: bool) -> Result<ReplicaState> {
        Ok(ReplicaState {
            region: Some(Region { epoch, ..Region::default() }),
            absorbing,
            frozen,
            ..Default::default()
        })
    }

    #[test]
    fn a_merge_is_committed_only_when_every_replica_is_frozen_and_ended_only_when_none_can_be() {
        let right = Region { id: 2, epoch: 7, ..Region::default() };
        let step = |abandoned, rights: &[_], is_overdue| {
            let left = RegionState { abandoned, ..RegionState::default() };
            next_action(&left, &right, &[replica(0, 2, false), replica(0, 2, false)], rights, is_overdue)
        };
        let (open, frozen, thawed) = (replica(7, 0, false), replica(8, 0, true), replica(9, 0, false));
        let half = [frozen.clone(), Err(Error::unavailable("silent"))];
        assert_eq!(step(false, &[open.clone(), open.clone()], false), MergeAction::InRight(Kind::Freeze(0)));
        assert_eq!(step(false, &half, false), MergeAction::Wait);
        assert_eq!(step(false, &half, true), MergeAction::InLeft(Kind::AbandonMerge(Empty {})));
        assert_eq!(
            step(false, &[frozen.clone(), frozen.clone()], true),
            MergeAction::InLeft(Kind::CommitMerge(Empty {}))
        );
        assert_eq!(step(true, &[open.clone(), open], true), MergeAction::InRight(Kind::Thaw(Empty {})));
        assert_eq!(step(true, &[frozen, thawed], true), MergeAction::InLeft(Kind::EndMerge(Empty {})));
    }
}
