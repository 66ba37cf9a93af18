//! Reads. Under a lease and from memory they are answered on the spot; the rest get a task, and then a thread.

mod damage;
mod expiry;
mod key_filter;
mod result_memory;

use super::Serving;
use super::fair_queue::Rank;
use super::lanes::Kind;
use crate::calls::{Charge, Reply, StreamQuota};
use crate::directory::{LARGE_GET_BYTES, ReadView};
use crate::region::name;
use bytes::Bytes;
use expiry::ReadClock;
use rangebase_proto::response::Kind as Answer;
use rangebase_proto::{BuildKeyFilter, Cell, Code, Error, Get, Position, Result, Scan, ScanPage, validate};
use rangebase_storage::{Allowance, ReadCaller, ReadEffort, Scanned, StoreSnapshot, is_simple};
use rangebase_system::failpoint;
use result_memory::ResultMemory;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

/// How long a read waits for an election to end, and for its replica to prove that it is current.
const ELECTION_WAIT: Duration = Duration::from_millis(300);
const READ_ROUND_WAIT: Duration = Duration::from_secs(3);
/// A read starts again when its region changes under it, and once when its time must be logged, so many times in all.
const ATTEMPTS: usize = 4;

/// A read request. It starts on a Tokio thread, and goes on in a lane if it would block.
pub enum Read {
    Get(Get),
    Scan(Scan),
    KeyFilter(BuildKeyFilter),
}

/// An answer and its charge. A tiny answer has none.
type Charged = (Answer, Option<Charge>);

/// By what right a replica answers a read.
#[derive(Clone, Copy, PartialEq)]
enum ReadAuthority {
    /// By the lease or a read round, it has every write that was acknowledged before the read began. On the leader that
    /// is linearizable. A follower may also show a write that the leader has yet to apply, so only a read that allows
    /// staleness goes there.
    Current,
    /// It is within the staleness that the read allows.
    Stale,
}

impl Read {
    pub fn validate(&self) -> Result<()> {
        match self {
            Self::Get(get) => validate::get(get),
            Self::Scan(scan) => validate::scan(scan),
            Self::KeyFilter(order) => key_filter::validate(order),
        }
    }

    fn allowed_staleness(&self) -> Option<Duration> {
        match self {
            Self::Get(Get { max_staleness_ms, .. }) | Self::Scan(Scan { max_staleness_ms, .. }) => {
                max_staleness_ms.map(Duration::from_millis)
            }
            Self::KeyFilter(_) => None,
        }
    }

    /// The replica for this read, and the placement key at which it starts.
    fn locate(&self, serving: &Serving, table_id: u64) -> Result<(Arc<ReadView>, Bytes)> {
        let at = |position| {
            let (Position::At(key) | Position::Before(key)) = position;
            serving.node.directory.find(table_id, position).map(|view| (view, Bytes::copy_from_slice(key)))
        };
        let found = match self {
            Self::Get(get) => serving.node.directory.find_row(table_id, &get.row),
            Self::Scan(scan) => at(scan.position()),
            Self::KeyFilter(order) => at(Position::At(order.range.as_ref().map_or(&[], |range| &range.start))),
        };
        found.ok_or_else(|| serving.node.wrong_server())
    }

    /// `None` unless the replica may answer without asking anybody.
    fn authority(&self, serving: &Serving, view: &ReadView) -> Option<ReadAuthority> {
        let lease = &view.shared.lease;
        if view.frozen {
            None
        } else if serving.driver.holds_lease(view.region.id, lease)
            || (failpoint::hit("bug_stale_leader_read") && view.shared.has_led.load(Relaxed))
        {
            Some(ReadAuthority::Current)
        } else {
            (lease.staleness()? <= self.allowed_staleness()?).then_some(ReadAuthority::Stale)
        }
    }

    /// Waits for a leader and a read round if need be, or sends the caller elsewhere.
    async fn obtain_authority(&self, serving: &Serving, view: &ReadView) -> Result<ReadAuthority> {
        if let Some(authority) = self.authority(serving, view) {
            return Ok(authority);
        }
        let (mut leadership, leader_only) = (view.shared.leadership.subscribe(), self.allowed_staleness().is_none());
        let _ = timeout(ELECTION_WAIT, leadership.wait_for(|known| known.server_id != 0)).await.is_ok();
        let may_ask = !view.frozen && (!leader_only || leadership.borrow().server_id == serving.node.id());
        if may_ask && timeout(READ_ROUND_WAIT, serving.driver.read_index(view.region.id, leader_only)).await == Ok(true)
        {
            return Ok(ReadAuthority::Current);
        }
        Err(serving.node.addresses.not_leader(&view.region, *view.shared.leadership.borrow()))
    }

    /// `None` if the read must wait for something.
    pub fn serve_if_quick(
        &self,
        serving: &Serving,
        table_id: u64,
        table_name: &str,
        quota: Option<&Arc<StreamQuota>>,
    ) -> Result<Option<Charged>> {
        let (view, key) = self.locate(serving, table_id)?;
        let Some(authority) = self.authority(serving, &view).filter(|_| !failpoint::is_armed("read_admitted")) else {
            return Ok(None);
        };
        let clock = ReadClock::wall(&serving.node, &view, self.allowed_staleness().is_none());
        let memory = ResultMemory::new(quota);
        let read = match check_table(&view, table_name) {
            Err(refusal) => Some(Err(refusal)),
            Ok(()) => {
                let caller = memory.as_caller(&serving.calls.pools, None);
                self.read(serving, &view, &clock, Allowance { effort: ReadEffort::Quick, caller: &caller })
            }
        };
        read.filter(|_| view.is_current() && clock.time_to_log().is_none())
            .map(|read| Ok((conclude(self, serving, &view, &key, authority, read)?, memory.into_charge())))
            .transpose()
    }

    /// Ends early once `gone` is cancelled.
    pub async fn serve(
        self,
        serving: Arc<Serving>,
        mut reply: Reply,
        quota: Option<Arc<StreamQuota>>,
        gone: CancellationToken,
    ) {
        let attempts = Arc::new(self).attempt_all(&serving, &reply, quota.as_ref(), &gone);
        match gone.run_until_cancelled(attempts).await.unwrap_or_else(|| Err(called_off())) {
            Ok((answer, charge)) => reply.send_charged(answer, charge),
            Err(error) => reply.refuse(error),
        }
    }

    async fn attempt_all(
        self: Arc<Self>,
        serving: &Arc<Serving>,
        reply: &Reply,
        quota: Option<&Arc<StreamQuota>>,
        gone: &CancellationToken,
    ) -> Result<Charged> {
        let mut time_to_log = None;
        for _ in 0..ATTEMPTS {
            let (view, key) = self.locate(serving, reply.table_id())?;
            let authority = self.obtain_authority(serving, &view).await?;
            failpoint::visit("read_admitted").await;
            if let Err(refusal) = check_table(&view, &reply.table_name) {
                if view.is_current() {
                    return Err(refusal);
                }
                continue;
            }
            let clock = match time_to_log {
                None => ReadClock::wall(&serving.node, &view, self.allowed_staleness().is_none()),
                Some(goal_ms) => {
                    expiry::log_time(&serving.driver, &view, goal_ms).await.map(|()| ReadClock::logged(&view))?
                }
            };
            let (read, clock, memory) = self.read_in_lanes(serving, &view, clock, reply, quota, gone).await?;
            if let Some(goal_ms) = clock.time_to_log() {
                time_to_log = Some(goal_ms);
            } else if view.is_current() {
                return Ok((conclude(&self, serving, &view, &key, authority, read)?, memory.into_charge()));
            }
        }
        Err(Error::new(Code::NotLeader, "the region keeps changing"))
    }

    fn is_filtered(&self) -> bool {
        match self {
            Self::Get(Get { selection, .. }) | Self::Scan(Scan { selection, .. }) => !is_simple(selection.as_ref()),
            Self::KeyFilter(_) => false,
        }
    }

    fn lane(&self, view: &ReadView, effort: ReadEffort) -> Kind {
        let is_filtered = self.is_filtered();
        match self {
            _ if effort == ReadEffort::LONG => Kind::Costly,
            _ if is_filtered && view.shared.has_costly_filters.load(Relaxed) => Kind::Heavy,
            Self::Get(_) if view.shared.has_large_gets.load(Relaxed) => Kind::Heavy,
            Self::Get(_) if !is_filtered => Kind::Gets,
            _ => Kind::Scans,
        }
    }

    /// Notes how large or costly a brief attempt was, which chooses the lane of the region's next read.
    fn note_weight(&self, view: &ReadView, memory: &ResultMemory, has_ended: bool) {
        if let Self::Get(_) = self {
            view.shared.has_large_gets.store(memory.needed_bytes() >= LARGE_GET_BYTES, Relaxed);
        }
        if self.is_filtered() && !memory.is_too_small() {
            view.shared.has_costly_filters.store(!has_ended, Relaxed);
        }
    }

    /// Starts again with more memory, or in the lane for costly reads, if it gives up for want of either.
    async fn read_in_lanes(
        self: &Arc<Self>,
        serving: &Arc<Serving>,
        view: &Arc<ReadView>,
        mut clock: ReadClock,
        reply: &Reply,
        quota: Option<&Arc<StreamQuota>>,
        gone: &CancellationToken,
    ) -> Result<(Result<Answer>, ReadClock, ResultMemory)> {
        let (lanes, mut memory, mut effort) = (&serving.lanes, ResultMemory::new(quota), ReadEffort::Brief);
        let mut is_misplaced = false;
        loop {
            let lane = if is_misplaced { Kind::Heavy } else { self.lane(view, effort) };
            let (this, own_serving, view, own_gone) = (self.clone(), serving.clone(), view.clone(), gone.clone());
            let rank = if memory.is_set_aside() { Rank::Urgent } else { Rank::Usual };
            let work = move || {
                // Those ahead of it in the queue may have shown that it belongs elsewhere.
                let is_misplaced = lane != Kind::Heavy && this.lane(&view, effort) == Kind::Heavy;
                let caller = memory.as_caller(&own_serving.calls.pools, Some(&own_gone));
                let allowance = Allowance { effort, caller: &caller };
                let begins = !is_misplaced && caller.is_waiting() && memory.may_begin();
                let read = begins.then(|| this.read(&own_serving, &view, &clock, allowance)).flatten();
                if begins && caller.is_waiting() && effort == ReadEffort::Brief {
                    this.note_weight(&view, &memory, read.is_some());
                }
                drop(caller);
                (read, clock, memory, is_misplaced)
            };
            let read;
            (read, clock, memory, is_misplaced) = lanes.of(lane).run(reply.table_id(), rank, gone, work).await?;
            match read {
                Some(read) => return Ok((read, clock, memory)),
                None if is_misplaced => {}
                None if gone.is_cancelled() => return Err(called_off()),
                None if memory.is_too_small() => {
                    memory = memory.enlarge(&serving.calls.pools, reply.large_bytes()).await?
                }
                None => {
                    assert!(effort == ReadEffort::Brief, "a long read gives up only for its caller");
                    // It may wait long for its turn, and must not keep memory from others meanwhile.
                    (effort, memory) = (ReadEffort::LONG, ResultMemory::new(quota));
                }
            }
        }
    }

    /// Every read comes here, and picks its store snapshot here. `None` if it gave up.
    fn read(
        &self,
        serving: &Serving,
        view: &Arc<ReadView>,
        clock: &ReadClock,
        allowance: Allowance<'_>,
    ) -> Option<Result<Answer>> {
        let pin = &view.shared.pin;
        let get_at =
            |snapshot, get| Some(view.table.get_within(snapshot, get, clock.time(), allowance)?.map(Answer::Get));
        // A get of the latest cells takes a snapshot of its own, if it needs one.
        if let Self::Get(get) = self
            && let Some(read) = pin.unless_set(|| get_at(None, get))
        {
            return read;
        }
        let snapshot = match pin.snapshot(&view.table, allowance.effort)? {
            Ok(snapshot) => snapshot,
            Err(refusal) => return Some(Err(refusal)),
        };
        Some(match self {
            Self::Get(get) => get_at(Some(&snapshot), get)?,
            Self::Scan(scan) => page(serving, view, snapshot, scan, clock, allowance)?.map(Answer::Scan),
            Self::KeyFilter(_) if allowance.effort == ReadEffort::Quick => return None,
            Self::KeyFilter(order) => {
                key_filter::build(view, &snapshot, order, clock.time(), allowance.caller)?.map(Answer::KeyFilter)
            }
        })
    }
}

fn called_off() -> Error {
    Error::unavailable("the read was called off: its caller has left, or the server is stopping")
}

fn check_table(view: &ReadView, table_name: &str) -> Result<()> {
    let schema = view.table.schema();
    name::check(schema, table_name)?;
    if schema.disabled {
        Err(Error::new(Code::TableDisabled, format!("table {} is disabled", schema.name)))
    } else {
        Ok(())
    }
}

/// `snapshot` is for a page that does not go on with a row from the page before.
fn page(
    serving: &Serving,
    view: &Arc<ReadView>,
    snapshot: StoreSnapshot,
    scan: &Scan,
    clock: &ReadClock,
    allowance: Allowance<'_>,
) -> Option<Result<ScanPage>> {
    let paused_scans = &serving.paused_scans;
    let lease = scan.cursor.as_ref().map_or(0, |cursor| cursor.lease);
    if lease != 0 && allowance.effort == ReadEffort::Quick {
        return None;
    }
    let leased = (lease != 0).then(|| paused_scans.take(lease, view)).flatten();
    let is_leased = leased.is_some();
    let snapshot = leased.unwrap_or(snapshot);
    let mut read = view.table.scan_within(&snapshot, view.range(), scan, is_leased, clock.time(), allowance);
    if read.is_none() || clock.time_to_log().is_some() {
        // This page is read again, and must find the snapshot of its row.
        if is_leased {
            paused_scans.keep(lease, snapshot, view);
        }
    } else if let Some(Ok(Scanned { page: ScanPage { next: Some(cursor), .. }, inside_row: true })) = &mut read {
        cursor.lease = paused_scans.grant(snapshot, view);
    }
    Some(read?.map(|scanned| scanned.page))
}

/// Finishes the answer of a read whose view was still current when it ended.
fn conclude(
    asked: &Read,
    serving: &Serving,
    view: &ReadView,
    key: &[u8],
    authority: ReadAuthority,
    read: Result<Answer>,
) -> Result<Answer> {
    let read = read.and_then(|answer| damage::check_deferred(asked, view, key).map(|()| answer));
    let mut answer = read.map_err(|error| damage::redirect(&serving.driver, view, error))?;
    let weight = |cells: &[Cell]| cells.iter().map(|cell| cell.qualifier.len() + cell.value.len()).sum::<usize>();
    let stale = authority == ReadAuthority::Stale;
    let bytes = match &mut answer {
        Answer::Get(got) => {
            got.stale = stale;
            got.packed_cells.len() + weight(&got.cells)
        }
        Answer::Scan(page) => {
            page.stale = stale;
            page.packed_rows.len() + page.rows.iter().map(|row| weight(&row.cells)).sum::<usize>()
        }
        _ => 0,
    };
    view.shared.traffic.note_read(key, bytes);
    if view.shared.is_resting.load(Relaxed) && view.shared.is_resting.swap(false, Relaxed) {
        let id = view.region.id;
        serving.driver.tell(move |driver| driver.rouse(id));
    }
    Ok(answer)
}
