//! The faults. Each lasts a few seconds and is then undone; some strike together.

use crate::{Counts, note};
use anyhow::{Result, ensure};
use clap::ValueEnum;
use futures::future::join_all;
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use rangebase_tests::{Cluster, Node, cut_power};
use std::ops::Range;
use std::time::Duration;
use tokio::time::sleep;

/// From less than it takes to notice a silent server, to more than it takes to replace one.
const FAULT_MS: Range<u64> = 1_000..7_000;
const CALM_MS: Range<u64> = 500..2_000;
const CLOCK_STEPS_MS: [i64; 6] = [-3_600_000, -4_000, -300, 300, 4_000, 3_600_000];

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Fault {
    /// kill -9
    Kill,
    /// SIGSTOP
    Freeze,
    Partition,
    OneWayPartition,
    ClockStep,
    /// kill -9, and the loss of unsynced writes
    PowerCut,
    HungDisk,
    /// Writes take effect, and their callers are told to try again
    LostReplies,
}

impl Fault {
    fn is_partition(self) -> bool {
        matches!(self, Self::Partition | Self::OneWayPartition)
    }

    /// Whether it can start while `other` lasts, and be undone without undoing that.
    fn can_join(self, other: Self) -> bool {
        self.is_partition() && !other.is_partition() || self == Self::ClockStep && other != self
    }
}

pub struct Nemesis<'a> {
    cluster: &'a Cluster,
    rng: SmallRng,
    pub counts: Counts,
}

pub fn require_all_running(cluster: &Cluster) -> Result<()> {
    for node in cluster.nodes() {
        ensure!(node.is_running(), "{} has ended by itself: {}", node.name(), node.log().lines().last().unwrap_or(""));
    }
    Ok(())
}

impl<'a> Nemesis<'a> {
    pub fn new(cluster: &'a Cluster, seed: u64) -> Self {
        Self { cluster, rng: SmallRng::seed_from_u64(seed), counts: Counts::default() }
    }

    /// Injects each fault once. Every node is running, and every fault undone, on return.
    pub async fn strike(&mut self, faults: &[Fault]) -> Result<()> {
        let mut waiting = faults.to_vec();
        waiting.shuffle(&mut self.rng);
        while let Some(fault) = waiting.pop() {
            self.wait(CALM_MS).await;
            require_all_running(self.cluster)?;
            let joiner = waiting.iter().position(|other| other.can_join(fault)).filter(|_| self.rng.random_bool(0.6));
            let joiner = joiner.map(|index| waiting.remove(index));
            let mut second = Self::new(self.cluster, self.rng.random());
            tokio::join!(self.inject(fault), async {
                if let Some(fault) = joiner {
                    second.inject(fault).await;
                }
            });
            self.counts.absorb(second.counts);
        }
        self.wait(CALM_MS).await;
        require_all_running(self.cluster)
    }

    async fn wait(&mut self, milliseconds: Range<u64>) {
        sleep(Duration::from_millis(self.rng.random_range(milliseconds))).await;
    }

    /// One region server and often a master; now and then a second server, which costs some regions their majority.
    fn victims(&mut self) -> Vec<&'a Node> {
        let (servers, masters) = (1 + usize::from(self.rng.random_bool(0.2)), self.rng.random_bool(0.5).into());
        let mut victims: Vec<_> = self.cluster.servers.choose_multiple(&mut self.rng, servers).collect();
        victims.extend(self.cluster.masters.choose_multiple(&mut self.rng, masters));
        victims
    }

    async fn inject(&mut self, fault: Fault) {
        let cluster = self.cluster;
        let victims = match fault {
            Fault::PowerCut if self.rng.random_bool(0.6) => cluster.nodes().collect(),
            Fault::LostReplies => cluster.servers.iter().collect(),
            _ => self.victims(),
        };
        let name = fault.to_possible_value().expect("no fault is hidden").get_name().to_owned();
        note(format_args!("{name}: {}", victims.iter().map(|node| node.name()).collect::<Vec<_>>().join(", ")));
        self.counts.add(format!("faults: {name}"), 1);
        match fault {
            Fault::Kill => {
                victims.iter().for_each(|node| node.kill());
                self.wait(0..FAULT_MS.end).await;
                join_all(victims.iter().map(|node| node.start())).await;
            }
            Fault::Freeze => {
                victims.iter().for_each(|node| node.freeze());
                self.wait(FAULT_MS).await;
                victims.iter().for_each(|node| node.thaw());
            }
            Fault::Partition | Fault::OneWayPartition => {
                self.cut_links(&victims, fault == Fault::OneWayPartition);
                self.wait(FAULT_MS).await;
                cluster.heal_network();
            }
            Fault::ClockStep => {
                for _ in 0..2 {
                    victims.iter().for_each(|node| node.offset_clock(*CLOCK_STEPS_MS.choose(&mut self.rng).unwrap()));
                    self.wait(FAULT_MS.start / 2..FAULT_MS.end / 2).await;
                }
                victims.iter().for_each(|node| node.offset_clock(0));
            }
            Fault::PowerCut => {
                // A slow disk has more to lose.
                victims.iter().for_each(|node| node.delay_syncs(Duration::from_millis(self.rng.random_range(0..100))));
                self.wait(300..600).await;
                // The loss depends on timing, and must not shift the faults that the seed gives next.
                let lost = cut_power(&victims, &mut SmallRng::from_rng(&mut self.rng));
                self.counts.add("unsynced bytes lost", lost);
                victims.iter().for_each(|node| node.delay_syncs(Duration::ZERO));
                self.wait(0..FAULT_MS.start).await;
                join_all(victims.iter().map(|node| node.start())).await;
                self.wait(CALM_MS).await;
            }
            Fault::HungDisk => {
                victims.iter().for_each(|node| node.delay_syncs(Duration::from_secs(3600)));
                self.wait(FAULT_MS).await;
                victims.iter().for_each(|node| node.delay_syncs(Duration::ZERO));
            }
            Fault::LostReplies => {
                join_all(victims.iter().map(|node| node.failpoint("lose_write_reply", "50%return"))).await;
                self.wait(FAULT_MS.start..FAULT_MS.end / 2).await;
                join_all(victims.iter().map(|node| node.failpoint("lose_write_reply", "off"))).await;
            }
        }
        note(format_args!("{name} is over"));
    }

    /// Cuts the victims off from all the others, or now and then from only some.
    fn cut_links(&mut self, victims: &[&Node], one_way: bool) {
        let (outwards, share) = (self.rng.random(), if self.rng.random_bool(0.3) { 0.5 } else { 1.0 });
        for other in self.cluster.nodes().filter(|node| !victims.contains(node) && self.rng.random_bool(share)) {
            for victim in victims {
                match (one_way, outwards) {
                    (false, _) => victim.cut_link(other),
                    (true, true) => victim.cut_towards(other),
                    (true, false) => other.cut_towards(victim),
                }
            }
        }
    }
}
