//! The master's orders about a region's members and its leader.

use super::Driver;
use super::records::Records;
use crate::wire::change::Kind;
use crate::wire::command::Admin;
use crate::wire::{Change, Members};
use rangebase_proto::{Error, Replica, Result};

/// One change of members. Raft is safe only if they are made one at a time.
pub enum MemberChange {
    AddLearner(Replica),
    Promote(u64),
    Remove(u64),
}

impl Driver {
    pub fn plan_members(&self, id: u64, epoch: u64, change: MemberChange) -> Result<Admin> {
        let summary = &self.leader(id)?.summary;
        let mut replicas = summary.state.region.replicas.clone();
        let refuse = |cause: String| Err(Error::precondition(format!("region {id} {cause}")));
        match change {
            MemberChange::AddLearner(new) if summary.state.region.replica_on(new.server_id).is_some() => {
                return refuse(format!("has a replica on server {} already", new.server_id));
            }
            MemberChange::AddLearner(new) => {
                self.leader(id)?.require_sound()?;
                replicas.push(Replica { learner: true, ..new });
            }
            MemberChange::Promote(learner) if !self.host.is_caught_up(id, learner) => {
                return Err(Error::unavailable(format!("the new replica of region {id} has not caught up")));
            }
            MemberChange::Promote(learner) => {
                replicas.iter_mut().filter(|member| member.id == learner).for_each(|member| member.learner = false)
            }
            MemberChange::Remove(member) if member == summary.replica_id => {
                return refuse("cannot remove its leader".to_owned());
            }
            MemberChange::Remove(removed) => replicas.retain(|member| member.id != removed),
        }
        Ok(Admin::Change(Change { epoch, kind: Some(Kind::Members(Members { replicas })) }))
    }

    pub fn transfer_leadership(&mut self, id: u64, epoch: u64, transferee: u64) -> Result<()> {
        let summary = &self.leader(id)?.summary;
        if summary.state.region.epoch != epoch {
            return Err(Error::precondition(format!("region {id} is no longer at epoch {epoch}")));
        }
        if summary.replica_id == transferee || self.host.transfer(id, Some(transferee), "the master has ordered it") {
            return Ok(());
        }
        Err(Error::unavailable(format!("replica {transferee} of region {id} is not fit to lead now")))
    }

    /// Makes this replica the only member, outside the log. That is only for a region whose majority is gone for good.
    /// It needs the region's applier.
    pub fn force_sole_member(&mut self, id: u64, epoch: u64) -> Result<()> {
        let summary = &self.replica(id)?.summary;
        if summary.is_emptied {
            return Err(Error::precondition(format!("this replica of region {id} has no cells")));
        }
        let member = Replica { id: summary.replica_id, server_id: self.node.id(), learner: false };
        if summary.state.region.epoch == epoch && summary.state.region.replicas == [member] {
            return Ok(());
        }
        if summary.state.region.epoch >= epoch {
            return Err(Error::precondition(format!("region {id} is past epoch {epoch}")));
        }
        let former = &summary.state.region.replicas;
        tracing::warn!(
            region = id,
            epoch,
            ?former,
            reason = "an operator is recovering the region",
            "this replica becomes the only member"
        );
        let (mut applier, mut records) =
            (self.replicas.get_mut(&id).expect("it is here").take_applier(), Records::synced());
        applier.machine.state = applier.machine.state.with_sole_member(member, epoch);
        records.saved.push(applier);
        self.persist_records(records, move |driver| {
            let replica = driver.replicas.get_mut(&id).expect("its applier has just returned");
            driver.host.set_members(id, replica.summary.members(), epoch)?;
            replica.publish(&driver.node.directory);
            driver.node.wake.heartbeat.notify_one();
            Ok(())
        });
        Ok(())
    }

    /// Sends a heartbeat as soon as a learner has caught up, as the master waits for that.
    pub(super) fn watch_learners(&mut self, id: u64) {
        let Some(replica) = self.replicas.get_mut(&id) else { return };
        let learners = replica.summary.state.region.replicas.iter().filter(|member| member.learner);
        let caught_up = learners.filter(|learner| self.host.is_caught_up(id, learner.id)).count();
        if std::mem::replace(&mut replica.learners_caught_up, caught_up) < caught_up {
            self.node.wake.heartbeat.notify_one();
        }
    }
}
