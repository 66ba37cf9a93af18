//! Reads. Under a lease and from memory they are answered on the spot; the rest get a task, and then a thread.

use super::budget::Charge;
use super::expiry::{self, ReadClock};
use super::fair_queue::Rank;
use super::lanes::Kind;
use super::room::Room;
use super::share::Share;
use super::{Reply, damage, key_filter, name, wrong_server};
use crate::directory::{LARGE_GET_BYTES, View};
use crate::failpoints;
use crate::node::Node;
use bytes::Bytes;
use rangebase_proto::response::Kind as Answer;
use rangebase_proto::{BuildKeyFilter, Cell, Code, Error, Get, Position, Result, Scan, ScanPage, validate};
use rangebase_replication::failpoint;
use rangebase_storage::{Allowance, Caller, Pace, Scanned, Snapshot, is_simple};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

/// How long a read waits for an election to end, and for its replica to prove that it is current.
const ELECTION_WAIT: Duration = Duration::from_millis(300);
const CONFIRM_WAIT: Duration = Duration::from_secs(3);
/// A read starts again when its region changes under it, and once when its time must be logged, so many times in all.
const ATTEMPTS: usize = 4;

pub enum Read {
    Get(Get),
    Scan(Scan),
    KeyFilter(BuildKeyFilter),
}

/// An answer with its memory, unless it is tiny.
type Charged = (Answer, Option<Charge>);

/// Why a replica may answer.
#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Current,
    RecentEnough,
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
    fn locate(&self, node: &Node, table_id: u64) -> Result<(Arc<View>, Bytes)> {
        let at = |position| {
            let (Position::At(key) | Position::Before(key)) = position;
            node.directory.find(table_id, position).map(|view| (view, Bytes::copy_from_slice(key)))
        };
        let found = match self {
            Self::Get(get) => node.directory.find_row(table_id, &get.row),
            Self::Scan(scan) => at(scan.position()),
            Self::KeyFilter(order) => at(Position::At(order.range.as_ref().map_or(&[], |range| &range.start))),
        };
        found.ok_or_else(|| wrong_server(node))
    }

    fn standing(&self, node: &Node, view: &View) -> Option<Standing> {
        let lease = &view.live.lease;
        if view.frozen {
            None
        } else if node.driver.holds_lease(view.region.id, lease)
            || (failpoint("bug_stale_leader_read") && view.live.has_led.load(Relaxed))
        {
            Some(Standing::Current)
        } else {
            (lease.staleness()? <= self.allowed_staleness()?).then_some(Standing::RecentEnough)
        }
    }

    async fn earn_standing(&self, node: &Node, view: &View) -> Result<Standing> {
        if let Some(standing) = self.standing(node, view) {
            return Ok(standing);
        }
        let (mut leadership, leader_only) = (view.live.leadership.subscribe(), self.allowed_staleness().is_none());
        let _ = timeout(ELECTION_WAIT, leadership.wait_for(|known| known.server_id != 0)).await.is_ok();
        let may_ask = !view.frozen && (!leader_only || leadership.borrow().server_id == node.id());
        if may_ask && timeout(CONFIRM_WAIT, node.driver.confirm(view.region.id, leader_only)).await == Ok(true) {
            return Ok(Standing::Current);
        }
        Err(node.addresses.not_leader(&view.region, *view.live.leadership.borrow()))
    }

    /// `None` if the read must wait for something.
    pub fn serve_if_quick(
        &self,
        node: &Node,
        table_id: u64,
        table_name: &str,
        share: Option<&Arc<Share>>,
    ) -> Result<Option<Charged>> {
        let (view, key) = self.locate(node, table_id)?;
        let Some(standing) = self.standing(node, &view).filter(|_| !failpoints::is_armed("read_admitted")) else {
            return Ok(None);
        };
        let clock = ReadClock::wall(node, &view, self.allowed_staleness().is_none());
        let room = Room::new(share);
        let read = match check_table(&view, table_name) {
            Err(refusal) => Some(Err(refusal)),
            Ok(()) => {
                let caller = room.lend(&node.serving.budget, None);
                self.read(node, &view, &clock, Allowance { pace: Pace::Quick, caller: &caller })
            }
        };
        read.filter(|_| view.is_current() && clock.time_to_log().is_none())
            .map(|read| Ok((conclude(self, node, &view, &key, standing, read)?, room.into_charge())))
            .transpose()
    }

    /// Ends early once `gone` is cancelled.
    pub async fn serve(self, node: Arc<Node>, mut reply: Reply, share: Option<Arc<Share>>, gone: CancellationToken) {
        let attempts = Arc::new(self).attempt_all(&node, &reply, share.as_ref(), &gone);
        match gone.run_until_cancelled(attempts).await.unwrap_or_else(|| Err(called_off())) {
            Ok((answer, charge)) => reply.send_charged(answer, charge),
            Err(error) => reply.refuse(error),
        }
    }

    async fn attempt_all(
        self: Arc<Self>,
        node: &Arc<Node>,
        reply: &Reply,
        share: Option<&Arc<Share>>,
        gone: &CancellationToken,
    ) -> Result<Charged> {
        let mut time_to_log = None;
        for _ in 0..ATTEMPTS {
            let (view, key) = self.locate(node, reply.table_id())?;
            let standing = self.earn_standing(node, &view).await?;
            failpoints::visit("read_admitted").await;
            if let Err(refusal) = check_table(&view, reply.table_name()) {
                if view.is_current() {
                    return Err(refusal);
                }
                continue;
            }
            let clock = match time_to_log {
                None => ReadClock::wall(node, &view, self.allowed_staleness().is_none()),
                Some(goal_ms) => expiry::log_time(node, &view, goal_ms).await.map(|()| ReadClock::logged(&view))?,
            };
            let (read, clock, room) = self.read_in_lanes(node, &view, clock, reply, share, gone).await?;
            if let Some(goal_ms) = clock.time_to_log() {
                time_to_log = Some(goal_ms);
            } else if view.is_current() {
                return Ok((conclude(&self, node, &view, &key, standing, read)?, room.into_charge()));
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

    fn lane(&self, view: &View, pace: Pace) -> Kind {
        let is_filtered = self.is_filtered();
        match self {
            _ if pace == Pace::LONG => Kind::Costly,
            _ if is_filtered && view.live.has_costly_filters.load(Relaxed) => Kind::Heavy,
            Self::Get(_) if view.live.has_large_gets.load(Relaxed) => Kind::Heavy,
            Self::Get(_) if !is_filtered => Kind::Gets,
            _ => Kind::Scans,
        }
    }

    /// After a brief attempt.
    fn note_weight(&self, view: &View, room: &Room, has_ended: bool) {
        if let Self::Get(_) = self {
            view.live.has_large_gets.store(room.needed_bytes() >= LARGE_GET_BYTES, Relaxed);
        }
        if self.is_filtered() && !room.is_too_small() {
            view.live.has_costly_filters.store(!has_ended, Relaxed);
        }
    }

    /// Starts again with more memory, or in the lane for costly reads, if it gives up for want of either.
    async fn read_in_lanes(
        self: &Arc<Self>,
        node: &Arc<Node>,
        view: &Arc<View>,
        mut clock: ReadClock,
        reply: &Reply,
        share: Option<&Arc<Share>>,
        gone: &CancellationToken,
    ) -> Result<(Result<Answer>, ReadClock, Room)> {
        let (lanes, mut room, mut pace) = (&node.serving.lanes, Room::new(share), Pace::Brief);
        let mut is_misplaced = false;
        loop {
            let lane = if is_misplaced { Kind::Heavy } else { self.lane(view, pace) };
            let (this, own_node, view, own_gone) = (self.clone(), node.clone(), view.clone(), gone.clone());
            let rank = if room.is_set_aside() { Rank::Urgent } else { Rank::Usual };
            let work = move || {
                // Those ahead of it in the queue may have shown that it belongs elsewhere.
                let is_misplaced = lane != Kind::Heavy && this.lane(&view, pace) == Kind::Heavy;
                let caller = room.lend(&own_node.serving.budget, Some(&own_gone));
                let allowance = Allowance { pace, caller: &caller };
                let begins = !is_misplaced && caller.is_waiting() && room.may_begin();
                let read = begins.then(|| this.read(&own_node, &view, &clock, allowance)).flatten();
                if begins && caller.is_waiting() && pace == Pace::Brief {
                    this.note_weight(&view, &room, read.is_some());
                }
                drop(caller);
                (read, clock, room, is_misplaced)
            };
            let read;
            (read, clock, room, is_misplaced) = lanes.of(lane).run(reply.table_id(), rank, gone, work).await?;
            match read {
                Some(read) => return Ok((read, clock, room)),
                None if is_misplaced => {}
                None if gone.is_cancelled() => return Err(called_off()),
                None if room.is_too_small() => room = room.enlarge(&node.serving.budget, reply.large_bytes()).await?,
                None => {
                    assert!(pace == Pace::Brief, "a long read gives up only for its caller");
                    // It may wait long for its turn, and must not keep memory from others meanwhile.
                    (pace, room) = (Pace::LONG, Room::new(share));
                }
            }
        }
    }

    /// Every read comes here, and picks its snapshot here. `None` if it gave up.
    fn read(
        &self,
        node: &Node,
        view: &Arc<View>,
        clock: &ReadClock,
        allowance: Allowance<'_>,
    ) -> Option<Result<Answer>> {
        let pin = &view.live.pin;
        let get_at =
            |snapshot, get| Some(view.table.get_within(snapshot, get, clock.time(), allowance)?.map(Answer::Get));
        // A get of the latest cells takes a snapshot of its own, if it needs one.
        if let Self::Get(get) = self
            && let Some(read) = pin.unless_set(|| get_at(None, get))
        {
            return read;
        }
        let snapshot = match pin.snapshot(&node.store) {
            Ok(snapshot) => snapshot,
            Err(refusal) => return Some(Err(refusal)),
        };
        Some(match self {
            Self::Get(get) => get_at(Some(&snapshot), get)?,
            Self::Scan(scan) => page(node, view, snapshot, scan, clock, allowance)?.map(Answer::Scan),
            Self::KeyFilter(_) if allowance.pace == Pace::Quick => return None,
            Self::KeyFilter(order) => {
                key_filter::build(view, &snapshot, order, clock.time(), allowance.caller)?.map(Answer::KeyFilter)
            }
        })
    }
}

fn called_off() -> Error {
    Error::unavailable("the read was called off: its caller has left, or the server is stopping")
}

fn check_table(view: &View, table_name: &str) -> Result<()> {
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
    node: &Node,
    view: &Arc<View>,
    snapshot: Snapshot,
    scan: &Scan,
    clock: &ReadClock,
    allowance: Allowance<'_>,
) -> Option<Result<ScanPage>> {
    let leases = &node.serving.leases;
    let lease = scan.cursor.as_ref().map_or(0, |cursor| cursor.lease);
    if lease != 0 && allowance.pace == Pace::Quick {
        return None;
    }
    let leased = (lease != 0).then(|| leases.take(lease, view)).flatten();
    let is_leased = leased.is_some();
    let snapshot = leased.unwrap_or(snapshot);
    let mut read = view.table.scan_within(&snapshot, view.range(), scan, is_leased, clock.time(), allowance);
    if read.is_none() || clock.time_to_log().is_some() {
        // This page is read again, and must find the snapshot of its row.
        if is_leased {
            leases.keep(lease, snapshot, view);
        }
    } else if let Some(Ok(Scanned { page: ScanPage { next: Some(cursor), .. }, inside_row: true })) = &mut read {
        cursor.lease = leases.grant(snapshot, view);
    }
    Some(read?.map(|scanned| scanned.page))
}

/// For a read under a view that was still current when it ended.
fn conclude(
    asked: &Read,
    node: &Node,
    view: &View,
    key: &[u8],
    standing: Standing,
    read: Result<Answer>,
) -> Result<Answer> {
    let read = read.and_then(|answer| damage::check_deferred(asked, view, key).map(|()| answer));
    let mut answer = read.map_err(|error| damage::redirect(node, view, error))?;
    let weight = |cells: &[Cell]| cells.iter().map(|cell| cell.qualifier.len() + cell.value.len()).sum::<usize>();
    let stale = standing == Standing::RecentEnough;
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
    view.live.traffic.note_read(key, bytes);
    Ok(answer)
}
