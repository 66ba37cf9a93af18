//! The replicas that readers may use, by table and key. The driver publishes and withdraws them, and a fault on any
//! thread withdraws all.

use crate::pin::ReadPin;
use crate::traffic::Traffic;
use crate::wire::RegionState;
use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use rangebase_proto::{Code, Error, KeyRange, Position, Region, Result, TableSchema};
use rangebase_replication::Lease;
use rangebase_storage::Table;
use rangebase_system::Fault;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64};
use tokio::sync::watch;

/// Reading and checking so much takes milliseconds.
pub const LARGE_GET_BYTES: usize = 1 << 20;

/// The part of a replica that every thread sees: its lease, its leader, its time and its traffic. None of it blocks.
#[derive(Default)]
pub struct SharedState {
    pub lease: Arc<Lease>,
    /// The region's time: that of the latest entry applied. It is raised before that entry's batch is written.
    pub time_ms: AtomicI64,
    /// Follows `time_ms`, once the store shows every entry up to that time.
    pub applied_time_ms: AtomicI64,
    /// Held by the one read that has the region's time logged, for all that wait behind it.
    pub logging_time: tokio::sync::Mutex<()>,
    /// No cell expires before this time. A sweep raises it, on the leader alone.
    pub next_expiry: AtomicI64,
    pub leadership: watch::Sender<Leadership>,
    /// Only for the planted bug with which tests prove that they would catch a stale read.
    pub has_led: AtomicBool,
    /// Damage that a reader has met, until the driver collects it.
    pub found_damage: Mutex<Option<Fault>>,
    /// The placement keys of the rows with a deferred write. They answer nothing.
    pub deferred_rows: RwLock<Vec<Bytes>>,
    pub pin: ReadPin,
    /// Whether the latest get in a lane, or a write since, was large, and the latest filtered read costly. That is the
    /// best guess for the next, whose own size and cost show only as it runs.
    pub has_large_gets: AtomicBool,
    pub has_costly_filters: AtomicBool,
    pub traffic: Traffic,
    /// The driver does not look at its traffic. The reader that clears this must rouse it.
    pub is_resting: AtomicBool,
    /// The latest checksums, each with its id.
    pub checksums: watch::Sender<VecDeque<(u64, u64)>>,
}

#[derive(Clone, Copy, Default)]
pub struct Leadership {
    /// 0 if no leader is known.
    pub server_id: u64,
    pub term: u64,
}

/// A replica as a reader sees it. It is immutable, and the driver publishes a new one when the region changes or
/// the replica stops leading. A read must check [`ReadView::is_current`] when it has finished, as its cells may have
/// been removed meanwhile.
pub struct ReadView {
    pub region: Region,
    pub table: Table,
    pub frozen: bool,
    pub shared: Arc<SharedState>,
    generation: u64,
}

impl ReadView {
    pub fn range(&self) -> &KeyRange {
        self.region.range()
    }

    pub fn is_current(&self) -> bool {
        self.shared.lease.generation() == self.generation
    }

    /// Whether a store snapshot taken under `earlier` still shows this replica's cells.
    pub fn continues(&self, earlier: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &earlier.shared) && self.generation == earlier.generation
    }

    /// Passes on the outcome of a read, if the view is still current. The cells under an outdated one may have been
    /// half removed, so neither what was read nor an error counts.
    pub fn validate<T>(&self, read: Result<T, impl Into<Error>>) -> Result<T> {
        match self.is_current() {
            true => read.map_err(Into::into).inspect_err(|error| self.note_failure(error)),
            false => Err(Error::unavailable(format!("region {} has changed", self.region.id))),
        }
    }

    /// Keeps damage that a read of this replica has met, for the driver.
    pub fn note_failure(&self, error: &Error) {
        if error.code() == Code::Corruption {
            self.shared.found_damage.lock().get_or_insert_with(|| Fault::corruption(&error.message));
        }
    }
}

/// By table id and then by start key. Any thread may look a replica up, under a brief lock.
#[derive(Default)]
pub struct Directory(RwLock<BTreeMap<u64, BTreeMap<Bytes, Arc<ReadView>>>>);

impl Directory {
    pub fn find(&self, table_id: u64, position: Position<'_>) -> Option<Arc<ReadView>> {
        Self::find_in(self.0.read().get(&table_id)?, position)
    }

    /// Also gives the row's placement key.
    pub fn find_row(&self, table_id: u64, row: &Bytes) -> Option<(Arc<ReadView>, Bytes)> {
        let tables = self.0.read();
        let views = tables.get(&table_id)?;
        let key = views.values().next()?.table.schema().placement_key(row);
        Some((Self::find_in(views, Position::At(&key))?, key))
    }

    fn find_in(views: &BTreeMap<Bytes, Arc<ReadView>>, position: Position<'_>) -> Option<Arc<ReadView>> {
        let limit = match position {
            Position::At(key) => Included(key),
            Position::Before([]) => Unbounded,
            Position::Before(key) => Excluded(key),
        };
        let (_, view) = views.range::<[u8], _>((Unbounded, limit)).next_back()?;
        view.range().holds(position).then(|| view.clone())
    }

    pub fn visit(&self, visit: impl FnMut(&Arc<ReadView>)) {
        self.0.read().values().flat_map(BTreeMap::values).for_each(visit);
    }

    pub fn schema(&self, table_id: u64) -> Option<Arc<TableSchema>> {
        Some(self.0.read().get(&table_id)?.values().next()?.table.schema().clone())
    }

    /// Reads in progress start again, unless only the members have changed.
    pub fn publish(&self, state: &RegionState, table: &Table, shared: &Arc<SharedState>) -> Arc<ReadView> {
        let mut tables = self.0.write();
        let views = tables.entry(state.region.table_id).or_default();
        let start = &state.region.range().start;
        let is_alike = |old: &Arc<ReadView>| {
            (old.range(), old.table.schema().version, old.frozen)
                == (state.region.range(), state.schema.version, state.frozen)
        };
        if !views.get(start).is_some_and(is_alike) {
            shared.lease.invalidate_reads();
        }
        let (region, generation) = (state.region.clone(), shared.lease.generation());
        let view = Arc::new(ReadView {
            region,
            table: table.clone(),
            frozen: state.frozen,
            shared: shared.clone(),
            generation,
        });
        views.insert(start.clone(), view.clone());
        view
    }

    /// Must come before anything disturbs the replica's cells.
    pub fn withdraw(&self, region: &Region) {
        let mut tables = self.0.write();
        let Some(views) = tables.get_mut(&region.table_id) else { return };
        if let Some(view) = views.remove(&region.range().start) {
            view.shared.lease.invalidate_reads();
        }
        if views.is_empty() {
            tables.remove(&region.table_id);
        }
    }

    pub fn withdraw_all(&self) {
        for view in std::mem::take(&mut *self.0.write()).into_values().flat_map(BTreeMap::into_values) {
            view.shared.lease.invalidate_reads();
        }
    }
}
