//! What the owner does to one group. A call for a group that is not here does nothing.

use super::Host;
use crate::{Group, GroupSpec, Health, LoadedLog, LogPosition, LogReader, LogScrub, Member, Proposal};
use bytes::Bytes;
use rangebase_system::fault::Result;
use std::time::Instant;

impl<C: Send + 'static> Host<C> {
    pub fn group(&self, id: u64) -> Option<&Group> {
        self.groups.get(&id)
    }

    /// Starts a replica, or resumes one that was suspended. Its state machine must be durable at `spec.applied`.
    /// It blocks on the disk unless it resumes.
    pub fn start_group(&mut self, spec: GroupSpec) -> Result<()> {
        let is_new = !self.runs(spec.id, spec.replica);
        let log = is_new.then(|| self.log_reader().load(spec.replica, spec.applied.index)).transpose()?;
        self.start_loaded(spec, log)
    }

    /// Whether this replica has been started, and not removed.
    pub fn runs(&self, id: u64, replica: u64) -> bool {
        self.group(id).is_some_and(|group| group.replica() == replica)
    }

    /// As [`Self::start_group`], and it never reads the disk. A replica needs its `log` unless it [runs](Self::runs).
    pub fn start_loaded(&mut self, spec: GroupSpec, log: Option<LoadedLog>) -> Result<()> {
        let (id, replica, now) = (spec.id, spec.replica, Instant::now());
        let group = match self.take_group(id) {
            Some(earlier) if earlier.replica() == replica => earlier.restarted(spec, now, &mut self.output)?,
            other => {
                other.into_iter().for_each(|mut replaced| replaced.withdraw_pledge(&mut self.peers, now));
                let LoadedLog(mut log) = log.expect("a replica that does not run brings its log");
                log.continue_from(spec.applied, &mut self.output.batch);
                Group::new(spec, log, now)?
            }
        };
        self.groups.insert(id, group);
        self.mark_dirty(id);
        if let Some(place) = self.early_vote_requests.iter().position(|(_, request)| request.to == replica)
            && let Some((node, request)) = self.early_vote_requests.remove(place)
        {
            self.deliver(node, request);
        }
        Ok(())
    }

    /// Stops a replica whose state machine is about to be replaced.
    pub fn suspend_group(&mut self, id: u64) {
        self.mark_dirty(id).map(Group::suspend);
    }

    /// Deletes a replica's log. The owner must know durably that this replica never starts again.
    pub fn remove_group(&mut self, id: u64) {
        if let Some(mut group) = self.take_group(id) {
            // The leader may not know that its table is dropped, and must not keep a lease on this replica's word.
            group.withdraw_pledge(&mut self.peers, Instant::now());
            self.output.batch.delete_log(group.replica());
        }
    }

    fn take_group(&mut self, id: u64) -> Option<Group> {
        self.groups.remove(&id).inspect(|group| {
            if group.is_awake {
                self.awake.retain(|&other| other != id)
            }
        })
    }

    /// Deletes the logs that a crash kept [`Self::remove_group`] from deleting.
    pub fn retain_logs(&mut self, is_wanted: impl Fn(u64) -> bool) -> Result<()> {
        for replica in self.store.replicas()?.into_iter().filter(|&replica| !is_wanted(replica)) {
            self.output.batch.delete_log(replica);
        }
        Ok(())
    }

    /// `None` unless the group [accepts proposals](Group::accepts_proposals), and for a change of members while another
    /// is under way.
    pub fn propose(&mut self, id: u64, payload: Bytes, kind: Proposal) -> Option<LogPosition> {
        self.mark_dirty(id)?.propose(payload, kind)
    }

    /// Readers can now see the entries up to `index`.
    pub fn applied(&mut self, id: u64, index: u64) {
        if let Some(group) = self.mark_dirty(id) {
            group.mark_applied(index);
        }
    }

    /// The state machine must hold these members durably.
    pub fn set_members(&mut self, id: u64, members: Vec<Member>, epoch: u64) -> Result<()> {
        self.mark_dirty(id).map_or(Ok(()), |group| group.set_members(members, epoch))
    }

    /// While a replica is `Halted` or `Emptied`, its owner applies nothing. [`Self::start_group`] makes it `Sound`
    /// again, and has it report its committed entries anew.
    pub fn set_health(&mut self, id: u64, health: Health) {
        self.mark_dirty(id);
        if let Some(group) = self.groups.get_mut(&id) {
            group.set_health(health, &self.peers, Instant::now());
        }
    }

    pub fn log_reader(&self) -> LogReader {
        LogReader { store: self.store.clone(), spills_unapplied: self.applies_elsewhere }
    }

    pub fn log_scrub(&self) -> LogScrub {
        LogScrub(self.store.clone())
    }

    /// On a leader: whether the replica is sound, and follows its log closely.
    pub fn is_caught_up(&self, id: u64, replica: u64) -> bool {
        self.group(id).is_some_and(|group| group.is_caught_up(replica, &self.peers))
    }

    /// Starts to transfer leadership to a fit, caught-up voter: `to`, or else the best. False if that cannot be now.
    pub fn transfer(&mut self, id: u64, to: Option<u64>, reason: &str) -> bool {
        self.mark_dirty(id);
        let Some(group) = self.groups.get_mut(&id) else { return false };
        let Some(to) = to else { return group.transfer_to_best(&self.peers, Instant::now(), reason) };
        group.member(to).is_some_and(|member| self.peers.may_lead(member.node))
            && group.is_caught_up(to, &self.peers)
            && group.transfer(to, Instant::now(), reason)
    }

    /// Deletes entries up to `durable`, which the state machine holds for good, but keeps some for slow replicas.
    pub fn truncate_log(&mut self, id: u64, durable: u64, retained_entries: u64) {
        if let Some(group) = self.groups.get_mut(&id).filter(|group| !group.is_suspended) {
            group.truncate_log(durable, retained_entries, Instant::now(), &mut self.output.batch);
        }
    }

    /// `reached` is the snapshot's index if the replica took it, or had no need of it.
    pub fn snapshot_ended(&mut self, id: u64, replica: u64, reached: Option<u64>) {
        if let Some(group) = self.mark_dirty(id) {
            group.end_snapshot_transfer(replica, reached, Instant::now());
        }
    }
}
