//! The newest report of a region, and what follows from the reports before it.

use super::Urgency;
use rangebase_proto::Region;
use rangebase_proto::cluster::RegionReport;
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// How long after a split, a merge or a change of leader a region's reported rate is not yet its true one.
pub const RATE_WARMUP_PERIOD: Duration = Duration::from_secs(5);
/// The time constant with which rates are smoothed.
const SMOOTHING_PERIOD: Duration = Duration::from_secs(2);
/// A smoothed rate has arrived once it is within this share of the reported one, or this many requests a second.
const NEAR_SHARE: f64 = 0.01;
const NEAR_RATE: f64 = 0.05;

/// A region as its leader last reported it. The report holds for as long as its server's heartbeats do not replace it.
pub struct LeaderReport {
    pub server: u64,
    /// When the server said that it no longer leads the region.
    pub given_up_at: Option<Instant>,
    pub region: Region,
    /// The rest of the report: its `region` is taken out.
    pub report: RegionReport,
    pub requests_per_sec: f64,
    /// When the region's range or leader last changed.
    pub changed_at: Option<Instant>,
    /// Since when the region has kept its range and had no real traffic.
    pub quiet_since: Option<Instant>,
    pub lagging_since: HashMap<u64, Instant>,
}

impl LeaderReport {
    pub(super) fn new(server: u64, region: Region, report: RegionReport, now: Instant) -> Self {
        Self {
            server,
            given_up_at: None,
            region,
            requests_per_sec: measured_rate(&report),
            changed_at: None,
            quiet_since: Some(now),
            lagging_since: report.lagging_replicas.iter().map(|id| (*id, now)).collect(),
            report,
        }
    }

    /// Takes in a later report, and says how much it differs.
    pub(super) fn update(&mut self, Self { server, region, report, .. }: Self, now: Instant) -> Urgency {
        assert!((region.epoch, report.term) >= (self.region.epoch, self.report.term), "a stale report was not ignored");
        let is_same_state = (self.server, self.given_up_at, &self.region) == (server, None, &region)
            && state_of(&self.report) == state_of(&report);
        if is_same_state && self.report == report {
            return Urgency::None;
        }
        if self.region.range != region.range {
            (self.changed_at, self.quiet_since) = (Some(now), Some(now));
            let was_split = self.region.range().above(region.range()).is_some();
            self.requests_per_sec /= if was_split { 2.0 } else { 1.0 };
        } else if self.server != server {
            self.changed_at = Some(now);
        }
        let since = |id: &u64| self.lagging_since.get(id).copied().unwrap_or(now);
        self.lagging_since = report.lagging_replicas.iter().map(|id| (*id, since(id))).collect();
        (self.server, self.given_up_at, self.region, self.report) = (server, None, region, report);
        if is_same_state { Urgency::Low } else { Urgency::High }
    }

    /// Moves the smoothed rate towards the reported one, which has held for `elapsed`. Returns whether it has arrived.
    pub(super) fn smooth(&mut self, elapsed: Duration, quiet_rate: f64, now: Instant) -> bool {
        let measured = measured_rate(&self.report);
        if self.is_settled(now) {
            let weight = 1.0 - (-elapsed.div_duration_f64(SMOOTHING_PERIOD)).exp();
            self.requests_per_sec += weight * (measured - self.requests_per_sec);
        }
        let has_arrived = (measured - self.requests_per_sec).abs() <= NEAR_RATE.max(NEAR_SHARE * measured);
        if has_arrived {
            self.requests_per_sec = measured;
        }
        let is_quiet = self.requests_per_sec.max(measured) <= quiet_rate;
        self.quiet_since = is_quiet.then(|| self.quiet_since.unwrap_or(now));
        has_arrived
    }

    pub fn is_settled(&self, now: Instant) -> bool {
        self.changed_at.is_none_or(|at| now - at >= RATE_WARMUP_PERIOD)
    }

    pub fn bytes(&self) -> u64 {
        self.report.load.as_ref().map_or(0, |load| load.bytes)
    }
}

fn measured_rate(report: &RegionReport) -> f64 {
    report.load.as_ref().map_or(0.0, |load| load.reads_per_sec + load.writes_per_sec)
}

/// All of a report but its figures of load.
fn state_of(report: &RegionReport) -> impl PartialEq {
    let RegionReport { term, schema_version, lagging_replicas, lost_replicas, size_split_key, merging, .. } = report;
    (term, schema_version, lagging_replicas, lost_replicas, size_split_key, merging)
}
