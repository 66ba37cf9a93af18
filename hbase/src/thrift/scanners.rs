//! `scannerOpen`, `scannerGet` and `scannerClose`, and their kin.

use super::arguments::{Arguments, COLUMNS, PREFIX, ROW, SCAN, STOP_ROW, TIMESTAMP};
use super::scanner::{GetListLimits, ScanOptions, ThriftScanner, row_range};
use super::value::{Fields, Value};
use super::{Dialect, Service, columns};
use crate::memory::{self, CallMemory, Charge, compute};
use crate::paging::PageReader;
use crate::scanners::{OPEN_SCANNERS, ScannerRegistry, hold_memory};
use bytes::Bytes;
use prost::Message;
use rangebase_client::internal::{RawTable, parse_filter, placement_range};
use rangebase_proto::{Code, Error, KeyRange, Result, Scan, Selection, limits, validate};
use std::time::Duration;

const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
const DEFAULT_OPTIONS: ScanOptions = ScanOptions { caching: 100, cells_per_result: usize::MAX, sorted_columns: false };
/// A decoded request takes up to this many times its encoded size.
const REQUEST_WEIGHT: usize = 16;
/// A filter string takes up to this many times its size while it is parsed.
const FILTER_WEIGHT: usize = 32;
/// Scanners fetch no more rows than they are asked for unless their budget has this much free.
const READ_AHEAD_BYTES: usize = 2 * limits::DEFAULT_PAGE_BYTES;

pub struct ThriftScanners {
    pub registry: ScannerRegistry<ThriftScanner>,
    memory: CallMemory,
}

impl ThriftScanners {
    pub fn new(memory: &CallMemory) -> Self {
        Self { registry: ScannerRegistry::new(IDLE_TIMEOUT, memory), memory: memory.clone() }
    }

    pub async fn next(&self, id: i32, count: i32, dialect: Dialect, most_bytes: usize, call: &Charge) -> Result<Value> {
        let count = count.try_into().map_err(|_| Error::invalid(format!("nbRows is {count}, which is negative")))?;
        let open = self.registry.find(id as u64).ok_or_else(|| unknown(id))?;
        // The call ahead may wait for memory, so this one keeps none from it.
        call.settle(call.bytes().min(memory::SMALL_BYTES));
        let mut slot = open.state.lock().await;
        let (mut scanner, charge) = slot.take().ok_or_else(|| unknown(id))?;
        let may_read_ahead = self.memory.free() >= READ_AHEAD_BYTES;
        let results =
            scanner.next(GetListLimits { count, most_bytes, is_compact: dialect.compact, may_read_ahead }, call).await;
        let can_go_on = results.as_ref().err().is_none_or(|error| error.code() != Code::LimitExceeded);
        // A scanner that is not put back keeps its id: clients close it after an error, which a second would hide.
        if can_go_on && hold_memory(&charge, compute(call.bytes(), || scanner.detach())).await {
            *slot = Some((scanner, charge));
        }
        results
    }

    pub fn close(&self, id: i32) -> Result<()> {
        self.registry.remove(id as u64).then_some(()).ok_or_else(|| unknown(id))
    }

    async fn insert(&self, mut scanner: ThriftScanner) -> Result<i32> {
        let charge = self.registry.charge();
        if !hold_memory(&charge, scanner.detach()).await {
            return Err(Error::new(Code::Overloaded, "the server has no memory left for another scanner"));
        }
        let id = self.registry.insert(scanner, charge, || rand::random_range(0..i32::MAX as u64));
        let too_many =
            || limits::exceeded("the Thrift port", OPEN_SCANNERS + 1, "open scanners with this one", OPEN_SCANNERS);
        id.map(|id| id as i32).ok_or_else(too_many)
    }
}

fn unknown(id: i32) -> Error {
    let minutes = IDLE_TIMEOUT.as_secs() / 60;
    Error::invalid(format!(
        "scanner ID is invalid: {id} was never opened, is closed, was idle for {minutes} minutes, or held memory that ran short"
    ))
}

struct OpenRequest {
    rows: KeyRange,
    reverse: bool,
    selection: Selection,
    options: ScanOptions,
}

impl OpenRequest {
    async fn from_arguments(arguments: &mut Arguments, charge: &Charge) -> Result<Self> {
        if let Some(scan) = arguments.declared(SCAN)? {
            return Self::from_scan(scan, charge).await;
        }
        let start = arguments.optional(ROW)?.unwrap_or_default();
        let stop = arguments.optional(STOP_ROW)?.unwrap_or_default();
        let prefix = arguments.declared::<Bytes>(PREFIX)?;
        let rows = prefix.map_or_else(|| row_range(start, stop, false), |prefix| KeyRange::prefix(&prefix));
        let named: Vec<Bytes> = arguments.optional(COLUMNS)?.unwrap_or_default();
        let before = arguments.declared(TIMESTAMP)?;
        let selection = compute(charge.bytes(), || columns::selection(&named, before));
        Ok(Self { rows, reverse: false, selection, options: DEFAULT_OPTIONS })
    }

    /// Takes a `TScan`.
    async fn from_scan(mut scan: Fields, charge: &Charge) -> Result<Self> {
        let reverse = scan.or_default(9, "reversed")?;
        let rows = row_range(scan.or_default(1, "startRow")?, scan.or_default(2, "stopRow")?, reverse);
        let named: Vec<Bytes> = scan.or_default(4, "columns")?;
        let before = scan.optional(3, "timestamp")?;
        let mut selection = compute(charge.bytes(), || columns::selection(&named, before));
        if let Some(filter) = scan.optional::<Bytes>(6, "filterString")? {
            let weight = FILTER_WEIGHT * filter.len().min(limits::FILTER_BYTES);
            charge.add(weight).await?;
            selection.filter = Some(compute(weight, || parse_filter(&filter, false))?.into());
        }
        let positive = |number: Option<i32>| number.filter(|&number| number > 0).map(|number| number as usize);
        let options = ScanOptions {
            caching: positive(scan.optional(5, "caching")?).unwrap_or(DEFAULT_OPTIONS.caching),
            cells_per_result: positive(scan.optional(7, "batchSize")?).unwrap_or(DEFAULT_OPTIONS.cells_per_result),
            sorted_columns: scan.or_default(8, "sortColumns")?,
        };
        scan.optional::<bool>(10, "cacheBlocks")?;
        scan.finish("a TScan")?;
        Ok(Self { rows, reverse, selection, options })
    }

    /// None if there is nothing between its keys.
    fn into_scan(self, table: &RawTable) -> Result<Option<Scan>> {
        if self.rows.is_empty() {
            return Ok(None);
        }
        let ranges = vec![placement_range(&table.schema(), &self.rows)?];
        let scan = Scan { ranges, reverse: self.reverse, selection: Some(self.selection), ..Scan::default() };
        validate::scan(&scan).map(|()| Some(scan))
    }
}

/// `scannerOpen` and its kin.
pub async fn open(service: &Service, mut arguments: Arguments, charge: &Charge) -> Result<Value> {
    let table = service.table(&mut arguments.fields).await?;
    let table = table.pinned_to(table.schema());
    let request = OpenRequest::from_arguments(&mut arguments, charge).await?;
    arguments.finish()?;
    let options = request.options;
    let scan = request.into_scan(&table)?;
    let request_bytes = REQUEST_WEIGHT * scan.as_ref().map_or(0, Message::encoded_len);
    let scanner = ThriftScanner::new(scan.map(|scan| PageReader::new(table, scan)), options, request_bytes);
    service.scanners.insert(scanner).await.map(Value::I32)
}
