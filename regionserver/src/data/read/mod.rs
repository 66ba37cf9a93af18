//! Reads. Under a lease and from memory they are answered on the spot; the rest get a task, and then a thread.

mod damage;
mod expiry;
mod key_filter;
mod progress;
mod result_memory;
mod task;

pub use progress::WaitingRead;

use super::Serving;
use super::lanes::Kind;
use crate::activity::{Asked, ReadCost};
use crate::calls::{Charge, StreamQuota};
use crate::directory::{LARGE_GET_BYTES, ReadView};
use crate::region::name;
use crate::traffic::Access;
use bytes::Bytes;
use expiry::ReadClock;
use rangebase_proto::response::Kind as Answer;
use rangebase_proto::{BuildKeyFilter, Cell, Code, Error, Get, Position, Result, Scan, ScanPage, validate};
use rangebase_storage::{Allowance, ReadEffort, Scanned, StoreSnapshot, is_simple};
use rangebase_system::failpoint;
use result_memory::ResultMemory;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio::time::timeout;

/// How long a read waits for an election to end, and for its replica to prove that it is current.
const ELECTION_WAIT: Duration = Duration::from_millis(300);
const READ_ROUND_WAIT: Duration = Duration::from_secs(3);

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

    pub fn asked(&self) -> Asked<'_> {
        match self {
            Self::Get(get) => Asked::Get(get),
            Self::Scan(scan) => Asked::Scan(scan),
            Self::KeyFilter(order) => Asked::KeyFilter(order),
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
        cost: &mut ReadCost,
    ) -> Result<Option<Charged>> {
        let (view, key) = self.locate(serving, table_id)?;
        cost.place(self.asked(), &view.region);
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
        cost.counts = memory.counts.get();
        read.filter(|_| view.is_current() && clock.time_to_log().is_none())
            .map(|read| Ok((conclude(self, serving, &view, &key, authority, read)?, memory.into_charge())))
            .transpose()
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
    view.shared.traffic.note(if let Read::Get(_) = asked { Access::Get } else { Access::RangeRead }, key, bytes);
    if view.shared.is_resting.load(Relaxed) && view.shared.is_resting.swap(false, Relaxed) {
        let id = view.region.id;
        serving.driver.tell(move |driver| driver.rouse(id));
    }
    Ok(answer)
}
