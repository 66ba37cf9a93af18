//! The scans that are between two pages. No request says that a scan is over, so this also decides when one is.

use super::slow_log::Outcome;
use super::{Caller, Kind, Presence, Subject, Tally};
use parking_lot::Mutex;
use rangebase_proto::RunningRequest;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

const SHARDS: usize = 16;
/// Past this, the scan that has taken the least time goes.
const SCANS_PER_SHARD: usize = 256;
/// How long a scan that looks over may yet go on, here or on a server that has still to say so.
pub const GRACE: Duration = Duration::from_secs(2);

/// What the parts of one scan have in common.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Likeness {
    pub caller: Caller,
    pub table_id: u64,
    pub kind: Kind,
    reverse: bool,
}

impl Likeness {
    pub fn of(subject: &Subject<'_>) -> Self {
        Self { caller: subject.caller, table_id: subject.table_id, kind: subject.kind(), reverse: subject.is_reverse() }
    }
}

/// A scan with all that its line in the log needs.
pub struct KnownScan {
    pub likeness: Likeness,
    /// Without its region and its work, which the tally has.
    pub request: RunningRequest,
    pub tally: Tally,
    /// A hash of the key at which it began.
    pub origin: u64,
}

impl KnownScan {
    pub fn describe(&self) -> RunningRequest {
        let Tally { region_id, scan_id, work, .. } = self.tally;
        RunningRequest { region_id, scan_id, work: Some(work), ..self.request.clone() }
    }
}

/// What is known of the wait for a scan's next page.
pub struct Pause {
    pub since: Instant,
    pub presence: Presence,
    /// The page had all the rows that were asked for, and that number is probably the scan's limit.
    pub is_at_limit: bool,
}

impl Pause {
    /// Why no further page is likely to be asked for.
    pub fn likely_end(&self) -> Option<Outcome> {
        let has_left = self.presence.as_ref().is_some_and(|presence| presence.strong_count() == 0);
        if self.is_at_limit { Some(Outcome::Limit) } else { has_left.then_some(Outcome::Left) }
    }

    fn end(&self, now: Instant, lease: Duration) -> Option<Outcome> {
        let idle = now.saturating_duration_since(self.since);
        self.likely_end().filter(|_| idle >= GRACE).or((idle >= lease.max(GRACE)).then_some(Outcome::Idle))
    }
}

/// By the id in each scan's tally. Any thread may use it.
#[derive(Default)]
pub struct OpenScans([Mutex<BTreeMap<u64, (KnownScan, Pause)>>; SHARDS]);

impl OpenScans {
    fn shard(&self, scan_id: u64) -> &Mutex<BTreeMap<u64, (KnownScan, Pause)>> {
        &self.0[scan_id as usize % SHARDS]
    }

    /// Notes the end of a page. Returns the scan that had to make room.
    pub fn pause(&self, tally: Tally, pause: Pause, describe: impl FnOnce() -> KnownScan) -> Option<KnownScan> {
        let mut shard = self.shard(tally.scan_id).lock();
        if let Some((scan, earlier)) = shard.get_mut(&tally.scan_id) {
            (scan.tally, *earlier) = (tally, pause);
            return None;
        }
        shard.insert(tally.scan_id, (describe(), pause));
        if shard.len() <= SCANS_PER_SHARD {
            return None;
        }
        let (&least, _) = shard.iter().min_by_key(|(_, (scan, _))| scan.tally.time())?;
        shard.remove(&least).map(|(scan, _)| scan)
    }

    /// Forgets a scan, unless it has had more than so many pages.
    pub fn forget(&self, scan_id: u64, pages: u64) {
        let mut shard = self.shard(scan_id).lock();
        if shard.get(&scan_id).is_some_and(|(scan, _)| scan.tally.work.pages <= pages) {
            shard.remove(&scan_id);
        }
    }

    /// Takes out the scans that are over by `now`. One whose next page `is_running` is not.
    pub fn take_ended(
        &self,
        now: Instant,
        lease: Duration,
        is_running: impl Fn(u64) -> bool,
    ) -> Vec<(KnownScan, Outcome)> {
        let mut ended = Vec::new();
        for shard in &self.0 {
            let mut shard = shard.lock();
            let ends = shard.iter().filter_map(|(&id, (_, pause))| Some((id, pause.end(now, lease)?)));
            for (id, outcome) in ends.filter(|&(id, _)| !is_running(id)).collect::<Vec<_>>() {
                ended.extend(shard.remove(&id).map(|(scan, _)| (scan, outcome)));
            }
        }
        ended
    }

    pub fn visit(&self, mut visit: impl FnMut(&KnownScan, &Pause)) {
        self.0.iter().for_each(|shard| shard.lock().values().for_each(|(scan, pause)| visit(scan, pause)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::activity::Asked;
    use rangebase_proto::{ReadWork, Scan};
    use std::sync::Arc;

    const LEASE: Duration = Duration::from_secs(60);

    #[test]
    fn a_pause_ends_soon_after_a_limit_or_its_caller_and_else_with_its_lease() {
        let (since, stream) = (Instant::now(), Arc::new(()));
        let pause = |is_at_limit| Pause { since, presence: Some(Arc::downgrade(&stream)), is_at_limit };
        let ends = |pause: &Pause| [GRACE / 2, GRACE, LEASE].map(|idle| pause.end(since + idle, LEASE));
        assert_eq!(ends(&pause(true)), [None, Some(Outcome::Limit), Some(Outcome::Limit)]);
        let waiting = pause(false);
        assert_eq!(ends(&waiting), [None, None, Some(Outcome::Idle)]);
        drop(stream);
        assert_eq!(ends(&waiting), [None, Some(Outcome::Left), Some(Outcome::Left)]);
    }

    #[test]
    fn a_flood_of_short_scans_is_bounded_and_leaves_the_long_one() {
        let (scans, since) = (OpenScans::default(), Instant::now());
        let subject = Subject { caller: Caller::over_grpc(None), table_id: 1, asked: Asked::Scan(&Scan::default()) };
        for scan_id in 1..10_000 {
            let work = ReadWork { work_us: if scan_id == 1 { 900 } else { 1 }, ..ReadWork::default() };
            let tally = Tally { scan_id, work, ..Tally::default() };
            let known =
                || KnownScan { likeness: Likeness::of(&subject), request: Default::default(), tally, origin: 0 };
            scans.pause(tally, Pause { since, presence: None, is_at_limit: false }, known);
        }
        let ended = scans.take_ended(since + LEASE, LEASE, |_| false);
        assert_eq!(ended.len(), SHARDS * SCANS_PER_SHARD);
        assert!(ended.iter().any(|(scan, _)| scan.tally.scan_id == 1));
    }
}
