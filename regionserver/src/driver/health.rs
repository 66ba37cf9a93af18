//! What the driver does with a replica whose cells cannot all be read. [`crate::repair`] makes it sound again.

use super::records::Records;
use super::replica::Families;
use super::{Driver, Halt, LocalReplica};
use crate::apply::Applier;
use crate::node::Node;
use rangebase_proto::{Error, Result, level};
use rangebase_replication::Health;
use rangebase_system::Fault;

impl LocalReplica {
    pub fn health(&self) -> Health {
        match (self.summary.is_emptied, &self.halt, &self.damage) {
            (true, ..) => Health::Emptied,
            (_, Some(_), _) => Health::Halted,
            (_, _, Some(_)) => Health::Damaged,
            _ => Health::Sound,
        }
    }

    pub(super) fn applies(&self) -> bool {
        self.health() < Health::Halted
    }

    /// A damaged replica that is the only voter cannot stop, so it defers the writes that meet the damage.
    pub(super) fn defers_writes(&self) -> bool {
        self.damage.is_some() && self.summary.is_sole_voter()
    }

    /// What an operator should know.
    pub fn trouble(&self) -> Option<String> {
        match (&self.halt, &self.damage) {
            (Some(Halt::UnknownEntry(what)), _) => Some(format!("it has stopped at a log entry that {what}")),
            (_, Some(damage)) => Some(damage.message.clone()),
            _ => self.summary.is_emptied.then(|| "its cells were given up, and it waits for a copy".to_owned()),
        }
    }

    /// Call it before anything that would copy this replica's cells to another.
    pub fn require_sound(&self) -> Result<&Self> {
        match self.health() {
            Health::Sound => Ok(self),
            _ => Err(Error::unavailable(format!("this replica of region {} is damaged", self.summary.id()))),
        }
    }
}

impl Driver {
    pub fn note_damage(&mut self, id: u64, damage: Fault) {
        assert!(damage.is_corruption(), "any other fault stops the whole server");
        let Some(replica) = self.replicas.get_mut(&id).filter(|replica| replica.damage.is_none()) else { return };
        tracing::error!(region = id, replica = replica.summary.replica_id, error = %damage, "a replica is damaged");
        metrics::counter!("rangebase_replica_damage_total").increment(1);
        replica.damage = Some(damage);
        self.announce_health(id);
        self.node.wake.repair.notify_one();
    }

    /// Takes over what readers have found.
    pub fn collect_damage(&mut self, id: u64) {
        let found = self.replicas.get(&id).and_then(|replica| replica.shared.found_damage.lock().take());
        found.into_iter().for_each(|damage| self.note_damage(id, damage));
    }

    /// All its cells have just been read. Its deferred writes can now be applied, unless another replica has them.
    /// It needs the region's applier.
    pub fn note_readable(&mut self, id: u64) {
        let Some(replica) = self.replicas.get_mut(&id).filter(|replica| replica.damage.is_some()) else { return };
        let machine = &replica.applier.as_ref().expect("the operation has named the region").machine;
        if machine.damage.deferred.is_empty() {
            return self.end_damage(id);
        }
        if machine.state.region.replicas.len() > 1 || machine.unfinished.is_some() {
            return;
        }
        let mut applier = replica.take_applier();
        let apply = move |node: &Node| {
            match applier.machine.apply_deferred(&node.store, node.level.in_force() >= level::BOUNDED_APPLY) {
                Err(error) if error.is_corruption() => applier.machine.reload(&node.store)?,
                applied => applied?,
            }
            Ok(applier)
        };
        self.persist(apply, move |driver, applier: Box<Applier>| {
            let is_done = applier.machine.damage.deferred.is_empty();
            // A read that began before the commit must not pass for one of a row with no deferred write.
            applier.shared.lease.invalidate_reads();
            driver.take_changed(applier);
            driver.replicas.entry(id).and_modify(|replica| replica.publish(&driver.node.directory));
            if is_done {
                driver.end_damage(id);
            }
            Ok(())
        });
    }

    fn end_damage(&mut self, id: u64) {
        tracing::info!(region = id, "a damaged replica is readable again");
        self.replicas.entry(id).and_modify(|replica| (replica.damage, replica.may_lose_rows) = (None, false));
        self.announce_health(id);
    }

    pub(super) fn announce_health(&mut self, id: u64) {
        self.rouse(id);
        if let Some(replica) = self.replicas.get(&id) {
            self.host.set_health(id, replica.health());
            self.node.wake.heartbeat.notify_one();
        }
    }

    pub(super) fn halt(&mut self, id: u64, why: Halt) {
        let Some(replica) = self.replicas.get_mut(&id) else { return };
        match &why {
            Halt::UnknownEntry(what) => {
                tracing::error!(region = id, "a replica has stopped at a log entry that {what}: upgrade this server")
            }
            // Repair resumes and halts an unreadable replica in each of its rounds.
            reason => tracing::debug!(region = id, ?reason, "a replica stops applying"),
        }
        (replica.halt, replica.families) = (Some(why), Families::Missing);
        replica.give_up_work(&mut self.to_propose);
        self.announce_health(id);
    }

    /// Does nothing unless the replica is halted for this reason.
    pub fn resume(&mut self, id: u64, why: &Halt) -> Result<(), Fault> {
        let Some(replica) = self.replicas.get_mut(&id).filter(|replica| !replica.summary.is_installing) else {
            return Ok(());
        };
        if replica.halt.take_if(|halt| halt == why).is_none() {
            return Ok(());
        }
        self.host.suspend_group(id);
        self.start(id, false, None)
    }

    /// Gives up a replica's cells, durably after the next WAL sync. It asks the others for a snapshot.
    pub(super) fn empty(&mut self, id: u64, records: &mut Records) {
        let Some(replica) = self.replicas.get_mut(&id) else { return };
        replica.withdraw(&self.node.directory);
        (replica.halt, replica.families, replica.summary.is_emptied) = (None, Families::Missing, true);
        replica.give_up_work(&mut self.to_propose);
        let mut applier = replica.take_applier();
        applier.machine.give_up_cells();
        records.saved.push(applier);
        self.announce_health(id);
    }

    pub(super) fn empty_now(&mut self, id: u64) {
        let mut records = Records::default();
        self.empty(id, &mut records);
        self.persist_records(records, |_| Ok(()));
    }

    /// An operator has accepted the loss of the rows that cannot be read.
    pub fn allow_loss(&mut self, id: u64) -> Result<()> {
        if self.replica(id)?.summary.state.region.replicas.len() > 1 {
            return Err(Error::precondition(format!("region {id} has other replicas")));
        }
        if let Some(replica) = self.replicas.get_mut(&id) {
            replica.may_lose_rows = replica.damage.is_some();
        }
        self.node.wake.repair.notify_one();
        Ok(())
    }
}
