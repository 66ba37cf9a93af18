//! Applies the entries that change a region itself: a split, a step of a merge, new members or a new schema.
//!
//! 1. [`Driver::apply_change`] waits until it holds the appliers involved, and all that the change needs is there.
//! 2. Another thread stores the new state in one batch, and syncs it ([`PendingChange::store`]).
//! 3. Only then does [`Driver::finish_change`] tell Raft and the readers.

use super::Driver;
use super::records::Records;
use super::replica::{Families, LocalReplica};
use crate::apply::{Applier, Waiter};
use crate::node::Node;
use crate::region::{Record, RegionStateMachine};
use crate::wire::change::Kind;
use crate::wire::{Change, RegionState};
use rangebase_proto::cluster::Split;
use rangebase_proto::text;
use rangebase_replication::{LoadedLog, LogReader};
use rangebase_storage::Table;
use rangebase_system::fault::Result;
use tokio::sync::OwnedRwLockReadGuard;

/// A change that the driver has decided on, with all that another thread needs to store it.
struct PendingChange {
    change: Change,
    applier: Box<Applier>,
    next: RegionState,
    effect: Effect,
    records: Records,
    log: LogReader,
}

enum Effect {
    None,
    /// The right half, with the id of its replica here. Without one its cells become an orphan range.
    Split(Box<RegionState>, Option<u64>),
    Schema(Table, OwnedRwLockReadGuard<()>),
    Merge(Box<Applier>),
}

/// A change that is durable, on its way back to the driver.
struct StoredChange {
    change: Change,
    applier: Box<Applier>,
    right_half: Option<(RegionStateMachine, LoadedLog)>,
    absorbed: Option<u64>,
    waiter: Option<Waiter>,
    /// Keeps a new schema's families from being dropped before the driver knows that they are wanted.
    _families: Option<OwnedRwLockReadGuard<()>>,
}

impl Driver {
    /// The regions that [`Self::apply_change`] may touch.
    pub(super) fn regions_of_change(&self, id: u64) -> Vec<u64> {
        let right = self.replicas.get(&id).and_then(|replica| replica.summary.state.absorbing.as_ref());
        [id].into_iter().chain(right.map(|right| right.id)).collect()
    }

    /// Begins the change that is the region's next entry. If that must wait, what it waits for wakes the region again.
    pub(super) fn apply_change(&mut self, id: u64) -> Result<()> {
        let Some(replica) = self.replicas.get_mut(&id) else { return Ok(()) };
        replica.has_queued_change = false;
        let replica = &self.replicas[&id];
        let applier = replica.applier.as_ref().filter(|_| replica.applies());
        let Some((change, next)) = applier.and_then(|applier| applier.next_change()) else {
            self.wake(id);
            return Ok(());
        };
        let change = change.clone();
        match (&change.kind, &replica.families, &replica.summary.state.absorbing) {
            (Some(Kind::Schema(_)), Families::Coming(version), _) if *version == next.schema.version => {}
            (Some(Kind::Schema(_)), Families::Ready(table, _), _) if table.schema().version == next.schema.version => {
                self.store_change(id, change, next);
            }
            (Some(Kind::Schema(_)), ..) => self.prepare_families(id, next),
            (Some(Kind::CommitMerge(_)), _, Some(right)) => match self.replicas.get(&right.id) {
                // Wait: the right replica is installing a snapshot.
                Some(local) if local.summary.is_installing => {}
                // A snapshot of the merged region takes the place of both.
                Some(local) if local.summary.is_emptied => self.empty_now(id),
                Some(local) if local.summary.state.is_frozen_as(right) => self.store_change(id, change, next),
                _ => {
                    tracing::warn!(region = id, "a replica lacks the neighbour that it must absorb, and is destroyed");
                    self.destroy(id, "it lacks the neighbour that it must absorb");
                }
            },
            _ => self.store_change(id, change, next),
        }
        Ok(())
    }

    fn prepare_families(&mut self, id: u64, next: RegionState) {
        let (node, driver, version) = (self.node.clone(), self.handle(), next.schema.version);
        self.replicas.entry(id).and_modify(|replica| replica.families = Families::Coming(version));
        tokio::spawn(async move {
            let guard = node.families.clone().read_owned().await;
            let table = node.blocking(|node| node.store.table(next.schema, next.retention)).await?;
            let deliver = move |driver: &mut Self| {
                let waits = |replica: &&mut LocalReplica| matches!(replica.families, Families::Coming(wanted) if wanted == version);
                if let Some(replica) = driver.replicas.get_mut(&id).filter(waits) {
                    replica.families = Families::Ready(table?, guard);
                    driver.wake(id);
                }
                Ok(())
            };
            driver.run(deliver).await
        });
    }

    /// The driver goes on with the region as it was, until the change is stored.
    fn store_change(&mut self, id: u64, change: Change, next: RegionState) {
        let mut records = Records::synced();
        let replica = self.replicas.get_mut(&id).expect("it has a change");
        let (applier, families) = (replica.take_applier(), std::mem::take(&mut replica.families));
        let effect = match (&change.kind, families, &applier.machine.state.absorbing) {
            (Some(Kind::Split(split)), ..) => self.plan_split(&applier.machine, split, &mut records),
            (Some(Kind::Schema(_)), Families::Ready(table, guard), _) => Effect::Schema(table, guard),
            (Some(Kind::CommitMerge(_)), _, Some(right)) => {
                let right = self.replicas.get_mut(&right.id).expect("it is frozen here");
                records.put(Record::Tombstone, right.summary.id(), &right.summary.replica_id);
                Effect::Merge(right.take_applier())
            }
            _ => Effect::None,
        };
        let pending = PendingChange { change, applier, next, effect, records, log: self.host.log_reader() };
        self.persist(|node| pending.store(node), Self::finish_change);
    }

    /// The right half gets no replica here if a snapshot has brought one already, or one was destroyed.
    fn plan_split(&mut self, whole: &RegionStateMachine, split: &Split, records: &mut Records) -> Effect {
        let place = whole.state.region.replicas.iter().position(|member| member.id == whole.replica_id);
        let (right, id) = (whole.state.split_off(split), split.new_region_id);
        let is_wanted = |replica_id: &u64| !self.is_tombstoned(id, *replica_id) && !self.replicas.contains_key(&id);
        let replica_id = place.map(|place| split.new_replica_ids[place]).filter(is_wanted);
        if replica_id.is_none() {
            self.add_orphan_range(&right.schema, right.region.range().clone(), records);
        }
        Effect::Split(Box::new(right), replica_id)
    }

    fn finish_change(&mut self, stored: StoredChange) -> Result<()> {
        let StoredChange { change, applier, right_half, absorbed, waiter, _families } = stored;
        let (id, directory, mut queue) = (applier.machine.id(), &self.node.clone().directory, Vec::new());
        let (before, after) = (&self.replicas[&id].summary.state, &applier.machine.state);
        assert!(after.region.epoch >= before.region.epoch, "a region's epoch never falls");
        assert_eq!(after.region.range().start, before.region.range().start, "a region's start never moves");
        log_change(&change, before, after);
        let range_before = before.region.range().clone();
        let mut absorbed = absorbed.and_then(|right| self.replicas.remove(&right));
        self.take_changed(applier);
        let replica = self.replicas.get_mut(&id).expect("its applier has just returned");
        self.host.set_members(id, replica.summary.members(), replica.summary.state.region.epoch)?;
        if let Some(right) = &mut absorbed {
            right.withdraw(directory);
            self.tombstones.insert(right.summary.id(), right.summary.replica_id);
            self.host.remove_group(right.summary.id());
            queue.extend(right.take_queue());
            replica.damage = replica.damage.take().or(right.damage.take());
            replica.written_at = replica.written_at.max(right.written_at);
        }
        if *replica.summary.range() != range_before {
            replica.survey = None;
            replica.shared.traffic.forget_keys();
            queue.extend(replica.take_queue());
        }
        // The right half comes first, so that no row is without a region for a moment.
        if let Some((child, log)) = right_half.map(|(machine, log)| (LocalReplica::new(machine), log)) {
            let child_id = child.summary.id();
            child.shared.lease.inherit_staleness(&replica.shared.lease);
            replica.shared.lease.invalidate_reads();
            self.replicas.insert(child_id, child);
            self.start(child_id, self.host.group(id).is_some_and(|group| group.leads()), Some(log))?;
        }
        let replica = self.replicas.get_mut(&id).expect("its applier has just returned");
        replica.publish(directory);
        self.host.applied(id, replica.summary.applied.index);
        self.announce_health(id);
        self.requeue(queue);
        self.resume_merge(id);
        let _ = waiter.map(|waiter| waiter.send(Ok(())));
        self.node.wake.garbage.notify_one();
        Ok(())
    }
}

/// Every replica logs each change. The master logs why it gave the order.
fn log_change(change: &Change, before: &RegionState, after: &RegionState) {
    let (region, epoch, right) = (after.region.id, after.region.epoch, before.absorbing.as_ref().map(|right| right.id));
    let members = |state: &RegionState| {
        let name = |member: &rangebase_proto::Replica| {
            format!("{}@{}{}", member.id, member.server_id, if member.learner { "(learner)" } else { "" })
        };
        state.region.replicas.iter().map(name).collect::<Vec<_>>().join(",")
    };
    match &change.kind {
        Some(Kind::Split(split)) => tracing::info!(
            region,
            epoch,
            right = split.new_region_id,
            key = text::excerpt(&split.key),
            reason = split.origin().as_str_name(),
            "region split"
        ),
        Some(Kind::Members(_)) => {
            tracing::info!(region, epoch, before = members(before), after = members(after), "members changed")
        }
        Some(Kind::BeginMerge(right)) => tracing::info!(region, epoch, right = right.id, "merge begun"),
        Some(Kind::Freeze(_)) => tracing::info!(region, epoch, "frozen for a merge into the region before it"),
        Some(Kind::CommitMerge(_)) => tracing::info!(region, epoch, right, "merge committed"),
        Some(Kind::AbandonMerge(_)) => tracing::info!(region, epoch, right, "merge abandoned"),
        Some(Kind::Thaw(_)) => tracing::info!(region, epoch, "thawed, as the merge was abandoned"),
        Some(Kind::EndMerge(_)) => tracing::info!(region, epoch, right, "abandoned merge ended"),
        Some(Kind::Schema(_)) | None => tracing::debug!(region, version = after.schema.version, "schema changed"),
    }
}

impl PendingChange {
    /// Blocks.
    fn store(self, node: &Node) -> Result<StoredChange> {
        let Self { change, mut applier, next, effect, records, log } = self;
        let mut batch = node.store.batch();
        let waiter = applier.enter_change(&mut batch)?;
        let machine = &mut applier.machine;
        let before = std::mem::replace(&mut machine.state, next);
        let (mut right_half, mut absorbed, mut _families) = (None, None, None);
        match effect {
            Effect::None => {}
            Effect::Split(state, replica_id) => {
                let mut right = machine.split_off(replica_id.unwrap_or(0), *state)?;
                if let Some(replica_id) = replica_id {
                    right.save(&mut batch);
                    let log = log.load(replica_id, right.applied.index)?;
                    right_half = Some((right, log));
                }
            }
            Effect::Schema(table, guard) => {
                (machine.table, _families) = (table, Some(guard));
                machine.note_new_schema(&before.schema);
            }
            Effect::Merge(mut right) => {
                right.machine.erase(&mut batch)?;
                absorbed = Some(right.machine.id());
                machine.absorb(right.machine)?;
            }
        }
        machine.save(&mut batch);
        records.commit(batch, &node.store)?;
        Ok(StoredChange { change, applier, right_half, absorbed, waiter, _families })
    }
}
