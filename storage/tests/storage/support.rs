//! A store with one table, and short ways to write requests.

use bytes::Bytes;
use rangebase_proto::edit::Kind;
use rangebase_proto::*;
use rangebase_storage::{Allowance, Options, ReadEffort, Retention, Store, Table};
use tempfile::TempDir;

pub const EVERYTHING: KeyRange = KeyRange { start: Bytes::new(), end: Bytes::new() };
/// Limits on a packed row's cells, under which rows are all wide or all packed.
pub const WIDE: usize = 0;
pub const PACKED: usize = 1_000;

pub struct Replica {
    pub table: Table,
    pub store: Store,
    packed_cells: usize,
    pub dir: TempDir,
}

pub fn family(id: u64, name: &str, max_versions: u32) -> FamilySchema {
    FamilySchema { id, name: name.into(), max_versions, ..Default::default() }
}

pub fn schema(families: Vec<FamilySchema>) -> TableSchema {
    TableSchema { id: 1, name: "t".into(), version: 1, families, ..Default::default() }
}

impl Replica {
    pub fn new(schema: TableSchema, packed_cells: usize) -> Self {
        Self::open(TempDir::new().unwrap(), schema, Retention::default(), packed_cells)
    }

    pub fn open(dir: TempDir, schema: TableSchema, retention: Retention, packed_cells: usize) -> Self {
        let store =
            Store::open(dir.path(), Options { packed_row_cells: packed_cells, ..Options::new(128 << 20) }).unwrap();
        Self { table: store.table(schema, retention).unwrap(), store, packed_cells, dir }
    }

    pub fn close(self) -> TempDir {
        self.store.sync_wal().unwrap();
        self.dir
    }

    pub fn restart(self) -> Self {
        let (schema, retention, packed_cells) = (self.schema(), self.table.retention().clone(), self.packed_cells);
        Self::open(self.close(), schema, retention, packed_cells)
    }

    pub fn schema(&self) -> TableSchema {
        (**self.table.schema()).clone()
    }

    pub fn alter(&mut self, now: i64, change: impl FnOnce(&mut TableSchema)) {
        let mut new = self.schema();
        new.version += 1;
        change(&mut new);
        let retention = self.table.retention().after_change(self.table.schema(), &new, now);
        self.table = self.store.table(new, retention).unwrap();
    }

    pub fn try_write(&self, mutation: &Mutation, now: i64) -> Result<WriteResult> {
        let mut batch = self.store.batch();
        let result = batch.mutate(&self.table, mutation, now).unwrap().result;
        batch.commit().unwrap();
        result
    }

    pub fn write(&self, row: impl AsRef<[u8]>, edits: impl IntoIterator<Item = Edit>, now: i64) -> WriteResult {
        self.try_write(&mutation(row, edits), now).unwrap()
    }

    /// All live versions of the row, as `family:qualifier@timestamp=value`.
    pub fn row(&self, row: impl AsRef<[u8]>, now: i64) -> String {
        let get = Get { row: bytes(row), selection: Some(all_versions()), ..Default::default() };
        spell(&self.table.get(&get, now).unwrap().cells)
    }

    /// `None` if the get needs the disk or much work.
    pub fn get_if_quick(&self, get: &Get, now: i64) -> Option<Result<GetResult>> {
        self.table.get_within(None, get, now.into(), Allowance::patient(ReadEffort::Quick))
    }

    /// A small page that ends between rows, or `None` if it needs the disk or much work.
    pub fn scan_if_quick(&self, region: &KeyRange, scan: &Scan, now: i64) -> Option<Result<ScanPage>> {
        let quick = Allowance::patient(ReadEffort::Quick);
        let read = self.table.scan_within(&self.store.snapshot().unwrap(), region, scan, false, now.into(), quick)?;
        Some(read.map(|scanned| scanned.page))
    }

    pub fn compact(&self) {
        self.store.compact_table(1).unwrap();
    }

    /// Returns the bytes added.
    pub fn sweep(&self, now: i64) -> i64 {
        let (mut resume, mut bytes_added) = (None, 0);
        loop {
            let found = self.table.find_expired(&EVERYTHING, resume, now).unwrap();
            if let Some(sweep) = found.sweep {
                let mut batch = self.store.batch();
                bytes_added += batch.sweep(&self.table, &EVERYTHING, &sweep, now).unwrap();
                batch.commit().unwrap();
            }
            resume = found.resume;
            if resume.is_none() {
                return bytes_added;
            }
        }
    }

    pub fn checksum(&self, now: i64) -> u64 {
        self.table.checksum(&self.store.snapshot().unwrap(), &EVERYTHING, now).unwrap()
    }

    pub fn survey(&self, now: i64) -> rangebase_storage::Survey {
        self.table.survey(&self.store.snapshot().unwrap(), &EVERYTHING, now).unwrap()
    }

    /// Follows the cursor over `regions`, as a client does. The snapshot is lost wherever `lose` says so.
    pub fn pages(&self, scan: &Scan, regions: &[KeyRange], now: i64, mut lose: impl FnMut() -> bool) -> Vec<ScanPage> {
        let (mut scan, mut pages, mut lease) = (scan.clone(), Vec::new(), None);
        loop {
            let region = regions.iter().find(|region| region.holds(scan.position())).unwrap();
            let kept = lease.take().filter(|_| !lose());
            let snapshot = kept.clone().unwrap_or_else(|| self.store.snapshot().unwrap());
            let scanned = self.table.scan(&snapshot, region, &scan, kept.is_some(), now).unwrap();
            lease = scanned.inside_row.then_some(snapshot);
            scan.cursor = scanned.page.next.clone();
            pages.push(scanned.page.unpack().unwrap());
            assert!(pages.len() < 100_000, "the scan does not end");
            if scan.cursor.is_none() {
                return pages;
            }
        }
    }

    pub fn scan(&self, scan: &Scan, now: i64) -> Vec<Row> {
        assemble(self.pages(scan, &[EVERYTHING], now, || false))
    }

    pub fn disk_bytes(&self) -> u64 {
        let files = std::fs::read_dir(self.dir.path()).unwrap();
        files.filter_map(|entry| entry.ok()?.metadata().ok()).map(|file| file.len()).sum()
    }
}

pub fn assemble(pages: Vec<ScanPage>) -> Vec<Row> {
    let mut rows: Vec<Row> = Vec::new();
    for page in pages {
        if page.row_restarted || page.row_withdrawn {
            assert!(rows.pop().unwrap().partial);
        }
        for piece in page.rows {
            match rows.last_mut().filter(|open| open.partial) {
                Some(open) => {
                    assert_eq!(open.key, piece.key);
                    open.cells.extend(piece.cells);
                    open.partial = piece.partial;
                }
                None => rows.push(piece),
            }
        }
    }
    assert!(rows.iter().all(|row| !row.partial && !row.cells.is_empty()));
    rows
}

pub fn bytes(text: impl AsRef<[u8]>) -> Bytes {
    Bytes::copy_from_slice(text.as_ref())
}

pub fn spell(cells: &[Cell]) -> String {
    let spell = |cell: &Cell| {
        let [family, qualifier, value] = [&cell.family, &cell.qualifier, &cell.value].map(|part| text::escape(part));
        format!("{family}:{qualifier}@{}={value}", cell.timestamp)
    };
    cells.iter().map(spell).collect::<Vec<_>>().join(" ")
}

pub fn mutation(row: impl AsRef<[u8]>, edits: impl IntoIterator<Item = Edit>) -> Mutation {
    Mutation { row: bytes(row), edits: edits.into_iter().collect(), condition: None }
}

/// `column` is `family:qualifier`, or a family alone.
pub fn edit(kind: Kind, column: &str, timestamp: Option<i64>) -> Edit {
    let (family, qualifier) = column.split_once(':').unwrap_or((column, ""));
    Edit { kind: kind.into(), family: bytes(family), qualifier: bytes(qualifier), timestamp, ..Default::default() }
}

pub fn put(column: &str, timestamp: i64, value: impl AsRef<[u8]>) -> Edit {
    Edit { value: bytes(value), ..edit(Kind::Put, column, Some(timestamp)) }
}

pub fn increment(column: &str, amount: i64) -> Edit {
    Edit { amount, ..edit(Kind::Increment, column, None) }
}

pub fn all_versions() -> Selection {
    Selection { max_versions: u32::MAX, ..Default::default() }
}

pub fn whole_table(selection: Selection) -> Scan {
    Scan { ranges: vec![EVERYTHING], selection: Some(selection), ..Default::default() }
}

pub fn filter(kind: filter::Kind) -> Filter {
    Filter { kind: Some(kind) }
}

pub fn filtered(kind: filter::Kind) -> Selection {
    Selection { filter: Some(Box::new(filter(kind))), ..Default::default() }
}

pub fn compare(op: comparison::Op, comparator: comparison::Comparator) -> Comparison {
    Comparison { op: op.into(), comparator: Some(comparator) }
}

pub fn binary(op: comparison::Op, value: impl AsRef<[u8]>) -> Comparison {
    compare(op, comparison::Comparator::Binary(bytes(value)))
}

/// Bytes that no compression shrinks.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
    let mut bytes = Vec::with_capacity(length + 8);
    while bytes.len() < length {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        bytes.extend_from_slice(&state.to_le_bytes());
    }
    bytes.truncate(length);
    bytes
}
