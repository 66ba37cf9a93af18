//! What this node believes about the others: who is reachable, who may lead, and what time it is.
//!
//! Groups rely on this in place of Raft heartbeats. It decides only when elections start: safety rests only on
//! its `supports`.
//! Silence is counted in this node's own ticks, so a node that was itself paused suspects nobody on waking.

use crate::support::Supports;
use crate::wire::Frame;
use std::collections::HashMap;
use std::time::{Duration, Instant};

pub(crate) const TICK: Duration = Duration::from_millis(100);
const SILENT_TICKS: u32 = 25;
/// A peer that sends a frame in every tick is replaced as a leader after so many without one. For all else it has the
/// longer time, as nobody waits for that.
const SUSPECT_TICKS: u32 = 10;
/// A node whose clock is further than this from the others' gives its time to no entry.
pub(crate) const CLOCK_TOLERANCE_MS: i64 = 5_000;
const CLOCK_SAMPLE_TTL: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Peer {
    boot_id: u64,
    ticks_since_frame: u32,
    ticks_since_reachable: u32,
    unfit: bool,
    disk_full: bool,
    sends_every_tick: bool,
    /// As of the last tick.
    standing: Standing,
}

/// All that groups go by.
#[derive(Clone, Copy, Default, PartialEq)]
struct Standing {
    is_reachable: bool,
    is_suspect: bool,
    unfit: bool,
}

impl Peer {
    fn standing(&self) -> Standing {
        let is_reachable = self.ticks_since_reachable < SILENT_TICKS;
        let is_suspect = !is_reachable || (self.sends_every_tick && self.ticks_since_frame >= SUSPECT_TICKS);
        Standing { is_reachable, is_suspect, unfit: self.unfit }
    }
}

/// The failure detector. The host owns it.
pub(crate) struct Peers {
    pub(crate) local_node: u64,
    /// Why this node should lead nothing that another can, if so.
    pub(crate) local_unfit: Option<&'static str>,
    /// This node's leaders ask for support, and take no lease from a read round alone.
    pub(crate) asks_support: bool,
    pub(crate) supports: Supports,
    nodes: HashMap<u64, Peer>,
    /// Other clocks, by node: when each was read, and what it said.
    clock_samples: HashMap<u64, (Instant, i64)>,
    /// The two middle readings among those, at an instant.
    median: Option<(Instant, i64, i64)>,
}

impl Peers {
    pub(crate) fn new(local_node: u64) -> Self {
        let supports = Supports::new(rand::random::<u64>().max(1));
        Self {
            local_node,
            local_unfit: None,
            asks_support: false,
            supports,
            nodes: HashMap::new(),
            clock_samples: HashMap::new(),
            median: None,
        }
    }

    pub(crate) fn add(&mut self, node: u64) {
        self.nodes.entry(node).or_default();
    }

    pub(crate) fn remove(&mut self, node: u64, now: Instant) {
        self.nodes.remove(&node);
        self.supports.forget(node, now);
    }

    /// Returns whether the sender has restarted since its last frame.
    pub(crate) fn heard(&mut self, frame: &Frame, at: Instant) -> bool {
        self.sample_clock(frame.from_node, frame.time_ms, at);
        self.supports.note_frame(frame, at);
        let peer = self.nodes.entry(frame.from_node).or_default();
        peer.ticks_since_frame = 0;
        if frame.in_touch {
            peer.ticks_since_reachable = 0;
        }
        (peer.unfit, peer.disk_full, peer.sends_every_tick) = (frame.unfit, frame.disk_full, frame.stamp != 0);
        let earlier_boot = std::mem::replace(&mut peer.boot_id, frame.boot_id);
        earlier_boot != 0 && earlier_boot != frame.boot_id
    }

    pub(crate) fn disconnected(&mut self, node: u64) {
        if let Some(peer) = self.nodes.get_mut(&node) {
            peer.ticks_since_reachable = SILENT_TICKS;
        }
    }

    /// Its silence is our own doing, so it gets the longer time until its next frame.
    pub(crate) fn held_back(&mut self, node: u64) {
        self.nodes.entry(node).and_modify(|peer| peer.sends_every_tick = false);
    }

    pub(crate) fn sample_clock(&mut self, node: u64, time_ms: i64, at: Instant) {
        if self.clock_samples.insert(node, (at, time_ms)).is_none() {
            self.find_median(at);
        }
    }

    /// Returns whether groups should now think differently of a peer.
    pub(crate) fn tick(&mut self, now: Instant) -> bool {
        let mut has_news = false;
        for peer in self.nodes.values_mut() {
            peer.ticks_since_frame = peer.ticks_since_frame.saturating_add(1);
            peer.ticks_since_reachable = peer.ticks_since_reachable.saturating_add(1);
            let standing = peer.standing();
            has_news |= std::mem::replace(&mut peer.standing, standing) != standing;
        }
        self.find_median(now);
        has_news
    }

    fn find_median(&mut self, now: Instant) {
        self.clock_samples.retain(|_, (at, _)| now - *at < CLOCK_SAMPLE_TTL);
        let mut times: Vec<i64> = self
            .clock_samples
            .values()
            .map(|(at, time_ms)| time_ms.saturating_add((now - *at).as_millis() as i64))
            .collect();
        times.sort_unstable();
        self.median = (!times.is_empty()).then(|| (now, times[(times.len() - 1) / 2], times[times.len() / 2]));
    }

    pub(crate) fn agrees_with_clock(&self, time_ms: i64, now: Instant) -> bool {
        self.median.is_none_or(|(at, low, high)| {
            let then = time_ms - (now - at).as_millis() as i64;
            then + CLOCK_TOLERANCE_MS >= low && then - CLOCK_TOLERANCE_MS <= high
        })
    }

    /// Its frames get through to us, whether or not ours get through to it.
    pub(crate) fn hears(&self, node: u64) -> bool {
        self.nodes.get(&node).is_some_and(|peer| peer.ticks_since_frame < SILENT_TICKS)
    }

    /// Messages get through both ways.
    pub(crate) fn is_reachable(&self, node: u64) -> bool {
        node == self.local_node || self.nodes.get(&node).is_some_and(|peer| peer.standing().is_reachable)
    }

    /// It is unreachable, or has been silent for long enough that its leaders are replaced.
    pub(crate) fn is_suspect(&self, node: u64) -> bool {
        node != self.local_node && self.nodes.get(&node).is_none_or(|peer| peer.standing().is_suspect)
    }

    pub(crate) fn with_full_disks(&self) -> Vec<u64> {
        self.nodes
            .iter()
            .filter(|&(&node, peer)| peer.disk_full && self.is_reachable(node))
            .map(|(&node, _)| node)
            .collect()
    }

    pub(crate) fn may_lead(&self, node: u64) -> bool {
        !self.is_suspect(node) && !self.nodes.get(&node).map_or(self.local_unfit.is_some(), |peer| peer.unfit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(from_node: u64, time_ms: i64, in_touch: bool) -> Frame {
        Frame { from_node, boot_id: 1, time_ms, in_touch, ..Frame::default() }
    }

    #[test]
    fn a_peer_that_cannot_hear_us_is_unreachable() {
        let (mut peers, now) = (Peers::new(1), Instant::now());
        for _ in 0..SILENT_TICKS {
            peers.heard(&frame(2, 0, false), now);
            peers.heard(&frame(3, 0, true), now);
            peers.tick(now);
        }
        assert!(peers.hears(2) && !peers.is_reachable(2) && peers.is_reachable(3));
        assert!(peers.heard(&Frame { boot_id: 2, ..frame(3, 0, true) }, now));
    }

    #[test]
    fn only_a_peer_that_sends_in_every_tick_is_suspected_early() {
        let (mut peers, now) = (Peers::new(1), Instant::now());
        peers.heard(&frame(2, 0, true), now);
        peers.heard(&Frame { stamp: 1, ..frame(3, 0, true) }, now);
        let news: Vec<u32> = (1..=SILENT_TICKS).filter(|_| peers.tick(now)).collect();
        assert_eq!(news, [1, SUSPECT_TICKS, SILENT_TICKS]);
        peers.heard(&frame(2, 0, true), now);
        peers.heard(&Frame { stamp: 1, ..frame(3, 0, true) }, now);
        (0..SUSPECT_TICKS).for_each(|_| _ = peers.tick(now));
        assert!(peers.may_lead(2) && peers.is_suspect(3) && peers.is_reachable(3));
        peers.held_back(3);
        assert!(!peers.is_suspect(3));
    }

    #[test]
    fn a_clock_must_agree_with_half_of_the_others() {
        let (mut peers, now) = (Peers::new(1), Instant::now());
        peers.heard(&frame(2, 100_000, true), now);
        peers.heard(&frame(3, 900_000, true), now);
        assert!(peers.agrees_with_clock(100_000, now));
        peers.heard(&frame(4, 100_010, true), now);
        assert!(peers.agrees_with_clock(104_000, now) && !peers.agrees_with_clock(900_000, now));
    }
}
