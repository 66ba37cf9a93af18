//! Judges each request when it ends: a read's statistics, and the slow log.
//!
//! A scan is judged as a whole. Its [`tally`] goes from page to page in the cursor, and the server of its last page
//! writes its line. In case there is no last page, each server keeps the [`open_scans`] whose latest page it served,
//! until they end there or another server has taken them ([`handovers`]). Scans that are [`parts`] of one are joined.

mod handovers;
mod open_scans;
mod parts;
mod slow_log;
mod subject;
mod tally;

pub use open_scans::Likeness;
pub use subject::{Asked, Caller, Kind, Presence, Subject, WaitingWrite, WriteSubject, shown_key};
pub use tally::Tally;

use crate::Tuning;
use crate::directory::Directory;
use handovers::Handovers;
use open_scans::{GRACE, KnownScan, OpenScans, Pause};
use parts::{LooseEnds, Parts};
use rangebase_proto::cluster::TakenScan;
use rangebase_proto::response::Kind as Answer;
use rangebase_proto::{ReadStats, ReadWork, Region, RunningRequest, Scan, ScanCursor};
use rangebase_storage::ReadCounts;
use rangebase_system::wall_clock_ms;
use slow_log::{Outcome, SlowLog};
use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use xxhash_rust::xxh3::xxh3_64;

/// Until a scan has taken this long, its pages that are answered on the spot leave no trace but in the cursor.
const NOTABLE: Duration = Duration::from_millis(1);

/// What one request for a row or a page has cost.
#[derive(Clone, Copy, Default)]
pub struct ReadCost {
    pub region_id: u64,
    /// Whether its ranges start where its region starts, and end where that ends, other than at the table's ends.
    edges: [bool; 2],
    /// Of the latest attempt.
    pub counts: ReadCounts,
    /// The time on threads of all attempts. `None` if it was answered on the spot, and so never waited.
    pub worked: Option<Duration>,
    pub is_called_off: bool,
}

impl ReadCost {
    pub fn place(&mut self, asked: Asked<'_>, region: &Region) {
        self.region_id = region.id;
        if let Asked::Scan(Scan { ranges, .. }) = asked
            && let Some((first, last)) = ranges.first().zip(ranges.last())
        {
            let bounds = [(&first.start, &region.range().start), (&last.end, &region.range().end)];
            self.edges = bounds.map(|(own, edge)| !edge.is_empty() && own == edge);
        }
    }

    /// `took` is the time since the request came.
    pub fn work(&self, took: Duration) -> ReadWork {
        let ReadCounts { rows_examined, cells_examined, rows_returned, cells_returned } = self.counts;
        let worked = self.worked.map_or(took, |worked| worked.min(took));
        ReadWork {
            pages: 1,
            regions: (self.region_id != 0).into(),
            rows_examined,
            cells_examined,
            rows_returned,
            cells_returned,
            wait_us: (took - worked).as_micros() as u64,
            work_us: worked.as_micros() as u64,
        }
    }
}

/// A read whose answer is ready.
pub struct EndedRead<'a> {
    pub subject: Subject<'a>,
    pub presence: &'a Presence,
    pub cost: ReadCost,
    pub started: Instant,
    pub took: Duration,
}

/// Any thread may use it. A request that is quick takes none of its locks.
pub struct Activity {
    server_id: u64,
    slow_request: Duration,
    scan_lease: Duration,
    directory: Arc<Directory>,
    log: SlowLog,
    open_scans: OpenScans,
    parts: Parts,
    scans_followed: AtomicU64,
    pub handovers: Handovers,
}

impl Activity {
    pub fn new(server_id: u64, tuning: &Tuning, directory: Arc<Directory>) -> Self {
        Self {
            server_id,
            slow_request: tuning.slow_request,
            scan_lease: tuning.scan_lease,
            directory,
            log: SlowLog::default(),
            open_scans: OpenScans::default(),
            parts: Parts::default(),
            scans_followed: 0.into(),
            handovers: Handovers::default(),
        }
    }

    pub fn describe(&self, subject: &Subject<'_>, region_id: u64) -> RunningRequest {
        subject.describe(self.directory.schema(subject.table_id).as_deref(), region_id)
    }

    pub fn end_write(&self, write: &WriteSubject, table_id: u64, took: Duration, answer: &Answer) {
        if took > self.slow_request {
            let describe = || self.describe(&write.subject(table_id), write.region_id);
            self.log.add(Kind::Write, took, outcome_of(answer), describe);
        }
    }

    /// Also puts the statistics into the answer, and the tally into its cursor.
    pub fn end_read(&self, read: &EndedRead<'_>, answer: &mut Answer) {
        let EndedRead { subject, cost, took, .. } = read;
        let is_slow = *took > self.slow_request;
        if matches!(subject.asked, Asked::Get(get) if !get.wants_stats && !is_slow) {
            return;
        }
        let mut work = cost.work(*took);
        let ReadWork { rows_examined, cells_examined, wait_us, work_us, .. } = work;
        let stats = Some(ReadStats { region_id: cost.region_id, rows_examined, cells_examined, wait_us, work_us });
        let outcome = if cost.is_called_off { Outcome::Left } else { outcome_of(answer) };
        let mut next = None;
        match (answer, subject.asked) {
            (Answer::Get(got), Asked::Get(get)) if get.wants_stats => got.stats = stats,
            (Answer::Scan(page), _) => (page.stats, next) = (stats, page.next.as_mut()),
            // The caller will try again, so its scan is not over.
            (Answer::Error(error), _) if error.is_retryable() && !is_slow && !cost.is_called_off => return,
            (Answer::Error(_), _) => (work.rows_returned, work.cells_returned) = (0, 0),
            _ => {}
        }
        match subject.asked {
            Asked::Scan(scan) => self.end_page(read, scan, &work, outcome, next),
            Asked::KeyFilter(_) => {
                let tally = Tally { work, region_id: cost.region_id, ..Tally::default() };
                self.end_scan(self.know(subject, tally), outcome, Some(LooseEnds::default()), read.started + *took);
            }
            _ if is_slow => {
                let describe = || RunningRequest { work: Some(work), ..self.describe(subject, cost.region_id) };
                self.log.add(Kind::Get, *took, outcome, describe);
            }
            _ => {}
        }
    }

    fn end_page(
        &self,
        read: &EndedRead<'_>,
        scan: &Scan,
        work: &ReadWork,
        outcome: Outcome,
        next: Option<&mut ScanCursor>,
    ) {
        let (mut tally, now) = (Tally::of(scan), read.started + read.took);
        let (holder, taken) = (tally.holder, TakenScan { scan_id: tally.scan_id, pages: tally.work.pages });
        let [first_edge, last_edge] = [scan.reverse, !scan.reverse].map(|high| read.cost.edges[usize::from(high)]);
        let is_full = scan.page_rows > 0 && work.rows_returned >= scan.page_rows.into();
        tally.add(work, read.cost.region_id);
        tally.full_pages = tally.full_pages.saturating_add(is_full.into());
        tally.began_at_edge |= scan.cursor.is_none() && first_edge;
        // Our clients ask for so many rows only to keep a limit. A caller that has gone on after such a page has shown
        // that it means a page's size, as a gateway does.
        let is_at_limit = is_full && tally.full_pages == 1 && !read.subject.caller.is_at_gateway();
        let is_slow = tally.time() > self.slow_request;
        let is_notable = read.cost.worked.is_some() || tally.scan_id != 0 || tally.time() >= NOTABLE;
        let is_followed = next.is_some() && (is_slow || (is_notable && !is_at_limit));

        if holder == self.server_id && !is_followed {
            self.open_scans.forget(taken.scan_id, u64::MAX);
        } else if holder != self.server_id && holder != 0 {
            self.handovers.add(holder, taken);
        }
        let Some(cursor) = next else {
            let is_part = tally.is_part(last_edge && outcome == Outcome::Done);
            if is_slow || (is_part && is_notable) {
                let ends = LooseEnds { first: !tally.began_at_edge, last: !last_edge };
                self.end_scan(self.know(&read.subject, tally), outcome, is_part.then_some(ends), now);
            }
            return;
        };
        tally.holder = if is_followed { self.server_id } else { 0 };
        if is_followed {
            self.name(&mut tally);
            let pause = Pause { since: now, presence: read.presence.clone(), is_at_limit };
            if let Some(pushed_out) = self.open_scans.pause(tally, pause, || self.know(&read.subject, tally)) {
                self.judge((pushed_out, Outcome::Idle));
            }
        }
        tally.put_into(cursor);
    }

    /// Gives a scan its id and its start, unless it has them.
    fn name(&self, tally: &mut Tally) {
        if tally.scan_id == 0 {
            tally.started_ms = wall_clock_ms().saturating_sub(tally.time().as_millis() as i64);
            let unique = [self.server_id, tally.started_ms as u64, self.scans_followed.fetch_add(1, Relaxed)];
            tally.scan_id = xxh3_64(unique.map(u64::to_le_bytes).as_flattened()).max(1);
        }
    }

    fn know(&self, subject: &Subject<'_>, tally: Tally) -> KnownScan {
        let ranges = subject.ranges();
        let origin = match subject.is_reverse() {
            false => ranges.first().map(|range| &range.start),
            true => ranges.last().map(|range| &range.end),
        };
        let origin = origin.map_or(0, |key| xxh3_64(key));
        KnownScan { likeness: Likeness::of(subject), request: self.describe(subject, 0), tally, origin }
    }

    fn end_scan(&self, scan: KnownScan, outcome: Outcome, as_part: Option<LooseEnds>, now: Instant) {
        let whole = match as_part {
            Some(ends) => self.parts.add(scan, ends, outcome, now),
            None => Some((scan, outcome)),
        };
        whole.into_iter().for_each(|whole| self.judge(whole));
    }

    fn judge(&self, (scan, outcome): (KnownScan, Outcome)) {
        if scan.tally.time() > self.slow_request {
            self.log.add(scan.likeness.kind, scan.tally.time(), outcome, || scan.describe());
        }
    }

    /// Another server has served a later page.
    pub fn give_up(&self, scan: &TakenScan) {
        self.open_scans.forget(scan.scan_id, scan.pages);
    }

    /// Judges the scans that are over by `now`, and writes the lines that were held back. `running` gives the likeness
    /// and the id of each scan of which a page is being served.
    pub fn sweep(&self, now: Instant, running: impl FnOnce() -> (BTreeSet<Likeness>, BTreeSet<u64>)) {
        let running = LazyCell::new(running);
        for (scan, outcome) in self.open_scans.take_ended(now, self.scan_lease, |id| running.1.contains(&id)) {
            let as_part =
                scan.tally.is_part(false).then_some(LooseEnds { first: false, last: outcome == Outcome::Limit });
            // It has had its grace.
            self.end_scan(scan, outcome, as_part, now.checked_sub(GRACE).unwrap_or(now));
        }
        let paused = LazyCell::new(|| {
            let mut paused = BTreeSet::new();
            self.open_scans.visit(|scan, _| paused.extend(scan.tally.is_part(false).then(|| scan.likeness.clone())));
            paused
        });
        let is_busy = |likeness: &Likeness| running.0.contains(likeness) || paused.contains(likeness);
        self.parts.take_ended(now, self.scan_lease, is_busy).into_iter().for_each(|whole| self.judge(whole));
        self.log.flush(now);
    }

    /// For a server that stops: writes the lines that would have come within moments.
    pub fn close(&self) {
        self.sweep(Instant::now() + GRACE, Default::default);
    }

    /// The scans that wait for their readers, of this table or with 0 of all.
    pub fn between_pages(&self, table_id: u64) -> Vec<RunningRequest> {
        let (mut requests, now_ms) = (Vec::new(), wall_clock_ms());
        self.open_scans.visit(|scan, pause| {
            if pause.likely_end().is_none() && [0, scan.likeness.table_id].contains(&table_id) {
                let age_us = scan.tally.age_us(now_ms);
                requests.push(RunningRequest {
                    state: RunningRequest::BETWEEN_PAGES.to_owned(),
                    age_us,
                    ..scan.describe()
                });
            }
        });
        requests
    }
}

fn outcome_of(answer: &Answer) -> Outcome {
    if let Answer::Error(error) = answer { Outcome::Failed(error.code()) } else { Outcome::Done }
}
