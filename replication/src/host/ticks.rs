//! What a host does ten times a second. It looks only at the groups that are awake, so idle ones cost nothing here.

use super::Host;
use crate::Group;
use crate::peers::TICK;
use rangebase_proto::level;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

/// While it asks for support, a host sends a frame in every tick.
const TICKS_PER_FRAME: u64 = 3;
/// A log that takes this many ticks over one write has stalled.
const STALL_TICKS: u32 = 25;
/// An entry's payload stays in memory for once or twice so many ticks.
const TICKS_PER_SPILL: u64 = 5;

/// Rests end together, so that their messages share frames.
const TICKS_PER_ALARM: u64 = 10;

/// By tick: the groups whose rest ends. A group's own `alarm` says which of its entries counts.
#[derive(Default)]
pub(super) struct Alarms(BTreeMap<u64, Vec<u64>>);

impl Alarms {
    pub(super) fn set(&mut self, group: &mut Group, tick: u64, now: Instant) {
        if let Some(rest) = group.longest_rest(now) {
            let latest = tick + 1 + rest.div_duration_f32(TICK) as u64;
            group.alarm = (latest - latest % TICKS_PER_ALARM).max(tick + 1);
            self.0.entry(group.alarm).or_default().push(group.id);
        }
    }
}

impl<C: Send + 'static> Host<C> {
    pub(super) fn tick(&mut self, now: Instant) {
        self.next_tick = now + TICK;
        self.ticks += 1;
        let before = (self.is_unfit(), self.peers.asks_support);
        let has_news = self.peers.tick(now);
        self.peers.asks_support = self.applies_elsewhere && self.receiver.level().in_force() >= level::SERVER_LEASE;
        self.judge_own_fitness();
        if has_news || before != (self.is_unfit(), self.peers.asks_support) {
            self.wake_all();
        }
        self.ring_alarms(now);
        self.tick_groups(now);
        if self.ticks.is_multiple_of(TICKS_PER_SPILL) {
            self.spill(false);
        }
        if self.peers.asks_support || self.ticks.is_multiple_of(TICKS_PER_FRAME) {
            // A node that is about to get envelopes needs no frame besides.
            let served: BTreeSet<u64> = self.output.envelopes.iter().map(|(node, _)| *node).collect();
            for node in self.network.nodes().into_iter().filter(|node| !served.contains(node)) {
                self.network.send_frame(node, Vec::new(), &self.peers);
            }
        }
    }

    fn judge_own_fitness(&mut self) {
        self.ticks_since_written =
            if self.in_flight.is_empty() { 0 } else { self.ticks_since_written.saturating_add(1) };
        self.network.is_stalled = self.ticks_since_written >= STALL_TICKS;
        let bad_clock = self.clock().is_none().then_some("its clock is far from its peers'");
        let trouble = self.network.is_stalled.then_some("its disk has stalled").or(bad_clock);
        if let Some(cause) = trouble.filter(|_| !self.is_unfit() && !self.sheds_leaderships) {
            tracing::warn!("this node gives up its leaderships: {cause}");
        }
        self.peers.local_unfit = trouble.or(self.sheds_leaderships.then_some("its server is stopping"));
    }

    pub(super) fn wake_all(&mut self) {
        self.upheavals += 1;
        let resting = self.groups.values_mut().filter(|group| !group.is_awake);
        self.awake.extend(resting.map(|group| {
            group.is_awake = true;
            group.id
        }));
    }

    fn ring_alarms(&mut self, now: Instant) {
        for id in self.alarms.0.remove(&self.ticks).unwrap_or_default() {
            let is_due = |group: &&mut Group| group.alarm == self.ticks && !group.is_awake;
            let Some(group) = self.groups.get_mut(&id).filter(is_due) else { continue };
            if group.ask_at_rest(now, &mut self.output) {
                self.alarms.set(group, self.ticks, now);
            } else {
                group.is_awake = true;
                self.awake.push(id);
            }
        }
    }

    /// Callers wait for elections, so the first that is due after a tick does not wait for the next.
    pub(super) fn begin_elections(&mut self, now: Instant) {
        let due: Vec<u64> = self.awake_groups().filter(|group| group.is_due(now)).map(|group| group.id).collect();
        due.into_iter().for_each(|id| _ = self.mark_dirty(id));
    }

    fn tick_groups(&mut self, now: Instant) {
        self.next_turn = None;
        self.awake.retain(|&id| {
            let Some(group) = self.groups.get_mut(&id) else { return false };
            group.tick(&self.peers, now);
            if !group.is_dirty && group.is_due(now) {
                group.is_dirty = true;
                self.dirty.push(id);
            }
            group.is_awake = group.is_dirty || !group.may_rest(&self.peers);
            self.next_turn = self.next_turn.into_iter().chain(group.next_turn(now)).min();
            if !group.is_awake && group.alarm <= self.ticks {
                self.alarms.set(group, self.ticks, now);
            }
            group.is_awake
        });
    }
}
