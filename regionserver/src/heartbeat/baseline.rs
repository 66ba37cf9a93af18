//! What the leading master knows of this server's replicas, and so what a heartbeat can leave out. No I/O.
//!
//! It moves on only with the master's answer. If a heartbeat or its answer is lost, the next one names the same base
//! again, and the master either still has that base or asks for a full heartbeat.

use rangebase_proto::RegionLoad;
use rangebase_proto::cluster::{HeartbeatRequest, HeldReplica, RegionReport};
use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

/// A rate has changed notably if by this share and this many requests a second, and a size if by this share.
const NOTABLE_RATE_SHARE: f64 = 0.05;
const NOTABLE_RATE: f64 = 0.5;
const NOTABLE_BYTES_SHARE: f64 = 0.01;
/// Any other change of a figure waits this long after the region's last report.
const DRIFT_DELAY: Duration = Duration::from_secs(30);
/// The key that divides a region's traffic comes from samples, and so differs nearly every time.
const SPLIT_KEY_DELAY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Baseline {
    /// The master's name for it, or 0 if the next heartbeat must be full.
    report_id: u64,
    replicas: HashMap<u64, Reported>,
    totals: Totals,
}

/// Of all the replicas of a server.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub replicas: usize,
    pub leaders: usize,
    pub led_bytes: u64,
}

enum Reported {
    Led(Box<RegionReport>, Instant),
    Held(HeldReplica),
}

impl Baseline {
    pub fn is_known(&self) -> bool {
        self.report_id != 0
    }

    /// The totals, if the replicas that a report leaves out `are_unchanged`, or else gone.
    pub fn totals(&self, report: &HeartbeatRequest, are_unchanged: bool) -> Totals {
        let mut totals = Totals::default();
        if are_unchanged {
            totals = self.totals;
            regions_in(report).iter().filter_map(|id| self.replicas.get(id)).for_each(|known| totals.remove(known));
        }
        report.led.iter().for_each(|led| totals.add(Some(led)));
        Totals { replicas: totals.replicas + report.held.len(), ..totals }
    }

    /// Takes out of a report what the master knows well enough. Unless it `is_full`, it leaves out replicas that are
    /// unchanged.
    pub fn difference(&self, mut report: HeartbeatRequest, is_full: bool, now: Instant) -> HeartbeatRequest {
        if self.report_id == 0 {
            return report;
        }
        if is_full {
            let present = regions_in(&report);
            report.removed_regions = self.replicas.keys().copied().filter(|id| !present.contains(id)).collect();
        }
        report.led.retain(|new| match self.replicas.get(&region_id(new)) {
            Some(Reported::Led(old, at)) => is_due(old, new, now - *at),
            _ => true,
        });
        report.held.retain(|new| !matches!(self.replicas.get(&new.region_id), Some(Reported::Held(old)) if old == new));
        HeartbeatRequest { base_report_id: self.report_id, ..report }
    }

    /// The master has taken in `sent`, and answered with `report_id`.
    pub fn advance(&mut self, sent: HeartbeatRequest, report_id: u64, now: Instant) {
        self.report_id = report_id;
        if sent.base_report_id == 0 || report_id == 0 {
            self.replicas.clear();
            self.totals = Totals::default();
        }
        if report_id == 0 {
            return;
        }
        sent.removed_regions
            .iter()
            .filter_map(|id| self.replicas.remove(id))
            .for_each(|gone| self.totals.remove(&gone));
        let held = sent.held.into_iter().map(|held| (held.region_id, Reported::Held(held)));
        for (id, reported) in
            held.chain(sent.led.into_iter().map(|led| (region_id(&led), Reported::Led(led.into(), now))))
        {
            self.totals.add(reported.as_led());
            self.replicas.insert(id, reported).iter().for_each(|earlier| self.totals.remove(earlier));
        }
    }
}

impl Reported {
    fn as_led(&self) -> Option<&RegionReport> {
        if let Self::Led(led, _) = self { Some(led) } else { None }
    }
}

impl Totals {
    fn add(&mut self, led: Option<&RegionReport>) {
        self.replicas += 1;
        self.leaders += usize::from(led.is_some());
        self.led_bytes += bytes_of(led);
    }

    fn remove(&mut self, reported: &Reported) {
        self.replicas -= 1;
        self.leaders -= usize::from(reported.as_led().is_some());
        self.led_bytes -= bytes_of(reported.as_led());
    }
}

fn bytes_of(led: Option<&RegionReport>) -> u64 {
    led.and_then(|led| led.load.as_ref()).map_or(0, |load| load.bytes)
}

fn regions_in(report: &HeartbeatRequest) -> BTreeSet<u64> {
    report.led.iter().map(region_id).chain(report.held.iter().map(|held| held.region_id)).collect()
}

fn region_id(report: &RegionReport) -> u64 {
    report.region.as_ref().map_or(0, |region| region.id)
}

/// `age` is that of `old`.
fn is_due(old: &RegionReport, new: &RegionReport, age: Duration) -> bool {
    if old == new {
        return false;
    }
    // Compared whole, so that a field that is added later travels with every change.
    let state = |report: &RegionReport| {
        let (load, load_split_key) = (report.load.clone().unwrap_or_default(), Default::default());
        let load = RegionLoad { bytes: 0, reads_per_sec: 0.0, writes_per_sec: 0.0, bytes_per_sec: 0.0, ..load };
        (RegionReport { load: Some(load), load_split_key, ..report.clone() }, report.load_split_key.is_empty())
    };
    age >= DRIFT_DELAY
        || age >= SPLIT_KEY_DELAY && old.load_split_key != new.load_split_key
        || old.load.as_ref().zip(new.load.as_ref()).is_some_and(|(old, new)| has_changed_notably(old, new))
        || state(old) != state(new)
}

fn has_changed_notably(old: &RegionLoad, new: &RegionLoad) -> bool {
    let differs = |old: f64, new: f64, share: f64, least: f64| {
        (old == 0.0) != (new == 0.0) || (new - old).abs() > least.max(share * old.max(new))
    };
    differs(old.bytes as f64, new.bytes as f64, NOTABLE_BYTES_SHARE, 0.0)
        || differs(old.reads_per_sec, new.reads_per_sec, NOTABLE_RATE_SHARE, NOTABLE_RATE)
        || differs(old.writes_per_sec, new.writes_per_sec, NOTABLE_RATE_SHARE, NOTABLE_RATE)
}

#[cfg(test)]
mod tests {
    use super::*;
    use rangebase_proto::Region;

    fn led(id: u64, reads_per_sec: f64) -> RegionReport {
        let load = Some(RegionLoad { bytes: 1000, reads_per_sec, ..RegionLoad::default() });
        RegionReport { region: Some(Region { id, ..Region::default() }), load, ..RegionReport::default() }
    }

    fn report(led: &[RegionReport], held: &[(u64, u64)]) -> HeartbeatRequest {
        let held = held.iter().map(|&(region_id, epoch)| HeldReplica { region_id, epoch, ..Default::default() });
        HeartbeatRequest { led: led.to_vec(), held: held.collect(), ..HeartbeatRequest::default() }
    }

    #[test]
    fn only_changes_travel_and_they_travel_until_they_are_answered() {
        let (mut baseline, now) = (Baseline::default(), Instant::now());
        let first = report(&[led(1, 0.0), led(2, 0.0)], &[(3, 1), (4, 1), (5, 1), (6, 1)]);
        assert_eq!(baseline.difference(first.clone(), true, now), first);
        baseline.advance(first.clone(), 7, now);
        assert_eq!(baseline.difference(first, true, now), HeartbeatRequest { base_report_id: 7, ..Default::default() });

        let second = report(&[led(1, 0.0), led(3, 0.0)], &[(2, 0), (4, 2), (5, 1)]);
        let changes = report(&[led(3, 0.0)], &[(2, 0), (4, 2)]);
        let changes = HeartbeatRequest { base_report_id: 7, removed_regions: vec![6], ..changes };
        assert_eq!(baseline.difference(second.clone(), true, now), changes);
        baseline.advance(changes.clone(), 8, now);
        let nothing = HeartbeatRequest { base_report_id: 8, ..Default::default() };
        assert_eq!(baseline.difference(second.clone(), true, now), nothing);

        let awake = report(&[led(5, 0.0)], &[(7, 1)]);
        assert_eq!(
            baseline.difference(awake.clone(), false, now),
            HeartbeatRequest { base_report_id: 8, ..awake.clone() }
        );
        assert_eq!(baseline.totals(&awake, true), Totals { replicas: 6, leaders: 3, led_bytes: 3000 });
        assert_eq!(baseline.totals(&awake, false), Totals { replicas: 2, leaders: 1, led_bytes: 1000 });

        baseline.advance(nothing, 0, now);
        assert_eq!(baseline.difference(second.clone(), true, now), second);
    }

    #[test]
    fn a_figure_waits_unless_it_has_changed_notably_and_nothing_else_waits() {
        let (old, at_once) = (led(1, 100.0), Duration::ZERO);
        assert!(!is_due(&old, &old, DRIFT_DELAY));
        assert!(!is_due(&old, &led(1, 103.0), at_once) && is_due(&old, &led(1, 103.0), DRIFT_DELAY));
        assert!(is_due(&old, &led(1, 110.0), at_once) && is_due(&led(1, 0.1), &led(1, 0.0), at_once));

        let divided = |key: &'static str| RegionReport { load_split_key: key.into(), ..old.clone() };
        assert!(
            !is_due(&divided("a"), &divided("b"), at_once) && is_due(&divided("a"), &divided("b"), SPLIT_KEY_DELAY)
        );
        let changes: [fn(&mut RegionReport); 7] = [
            |report| report.term += 1,
            |report| report.lagging_replicas.push(9),
            |report| report.lost_replicas.push(9),
            |report| report.size_split_key = "m".into(),
            |report| report.load_split_key = "m".into(),
            |report| report.load.as_mut().unwrap().bytes += 20,
            |report| report.load.as_mut().unwrap().hot_row = Some("m".into()),
        ];
        for change in changes {
            let mut new = old.clone();
            change(&mut new);
            assert!(is_due(&old, &new, at_once), "{new:?}");
        }
    }
}
