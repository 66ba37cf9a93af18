//! `get`, `scan` and `count`.

use crate::context::Context;
use crate::output::rows::{RowPrinter, Spelling};
use crate::output::{self, Format};
use anyhow::{Result, bail};
use bytes::Bytes;
use clap::Args;
use futures::{StreamExt, TryStreamExt, stream};
use rangebase_client::ReadStats;
use rangebase_client::internal::{add_stats, ranges_after};
use rangebase_proto::{self as proto, Row, validate};
use rangebase_tools::query::{Bounds, Consistency, Criteria, without_values};
use rangebase_tools::scanner::{PARALLEL_REGIONS, RowScanner};
use rangebase_tools::values::{self, Columns};
use serde_json::json;
use std::io::Write;

const STALE_NOTE: &str = "note: this came from a replica that may be behind";

#[derive(Args)]
struct StatsFlag {
    /// Afterwards, say on standard error what the read cost the servers
    #[arg(long = "stats")]
    is_set: bool,
}

impl StatsFlag {
    fn report(&self, context: &Context, stats: &ReadStats) {
        match context.format {
            _ if !self.is_set => {}
            Format::Table => output::note(stats),
            Format::Json => output::note(json!({
                "regions": stats.regions(),
                "requests": stats.requests(),
                "rows_examined": stats.rows_examined(),
                "cells_examined": stats.cells_examined(),
                "waiting_seconds": stats.waiting().as_secs_f64(),
                "working_seconds": stats.working().as_secs_f64(),
                "complete": stats.is_complete(),
            })),
        }
    }
}

#[derive(Args)]
pub struct Get {
    table: String,
    #[arg(value_parser = values::bytes, allow_negative_numbers = true)]
    row: Bytes,
    /// FAMILY or FAMILY:QUALIFIER [default: all]
    #[arg(value_name = "COLUMN", value_parser = values::columns)]
    columns: Vec<Columns>,
    /// Versions of each column, newest first, or `all`
    #[arg(long, value_name = "N", default_value = "1", value_parser = values::versions)]
    versions: u32,
    #[command(flatten)]
    criteria: Criteria,
    /// Write the one cell's value as it is, with no escapes and no newline
    #[arg(long, conflicts_with_all = ["i64", "bytes"])]
    raw: bool,
    #[command(flatten)]
    spelling: Spelling,
    /// Only print whether there is such a cell
    #[arg(long, conflicts_with_all = ["raw", "i64", "bytes"])]
    exists: bool,
    #[command(flatten)]
    consistency: Consistency,
    #[command(flatten)]
    stats: StatsFlag,
}

impl Get {
    pub async fn run(self, context: &Context) -> Result<()> {
        let mut printer = RowPrinter::new(context.format, false, self.spelling)?;
        let table = self.consistency.table(context, &self.table).await?;
        let get = proto::Get {
            row: self.row.clone(),
            selection: Some(self.criteria.selection(context, &table.schema(), &self.columns, self.versions)?),
            existence_only: self.exists,
            wants_stats: self.stats.is_set,
            max_staleness_ms: self.consistency.max_staleness_ms(),
            ..Default::default()
        };
        let found = table.get(get).await?;
        if found.stale && context.format == Format::Table {
            output::note(STALE_NOTE);
        }
        let mut stats = ReadStats::default();
        add_stats(&mut stats, found.stats);
        let printed = match &found.cells[..] {
            _ if self.exists => context.format.report(found.exists, json!({ "exists": found.exists })),
            [] => Ok(()),
            [cell] if self.raw => {
                let mut out = std::io::stdout();
                Ok(out.write_all(&cell.value).and_then(|()| out.flush())?)
            }
            cells if self.raw => bail!("--raw writes one value, but {} cells match: name one column", cells.len()),
            _ => {
                let row = Row { key: self.row, cells: found.cells, partial: false };
                printer.print(vec![row], found.stale)
            }
        };
        self.stats.report(context, &stats);
        printed
    }
}

#[derive(Args)]
pub struct Scan {
    table: String,
    #[command(flatten)]
    bounds: Bounds,
    /// From the high keys to the low ones
    #[arg(long)]
    reverse: bool,
    /// Go on after this row, in the scan's own order: also in reverse, and in a hashed table. Type it as it is
    /// printed without --bytes
    #[arg(long, value_name = "ROW", value_parser = values::bytes, allow_negative_numbers = true)]
    after: Option<Bytes>,
    /// Stop after this many rows
    #[arg(long, value_name = "ROWS")]
    limit: Option<u64>,
    /// FAMILY or FAMILY:QUALIFIER; may be repeated [default: all]
    #[arg(long = "column", value_name = "COLUMN", value_parser = values::columns)]
    columns: Vec<Columns>,
    /// Versions of each column, newest first, or `all`
    #[arg(long, value_name = "N", default_value = "1", value_parser = values::versions)]
    versions: u32,
    #[command(flatten)]
    criteria: Criteria,
    /// Print the row keys alone
    #[arg(long)]
    keys_only: bool,
    #[command(flatten)]
    spelling: Spelling,
    #[command(flatten)]
    consistency: Consistency,
    #[command(flatten)]
    stats: StatsFlag,
}

impl Scan {
    pub async fn run(self, context: &Context) -> Result<()> {
        let mut printer = RowPrinter::new(context.format, self.keys_only, self.spelling)?;
        self.after.iter().filter(|row| !row.is_empty()).try_for_each(|row| validate::row_key(row))?;
        let table = self.consistency.table(context, &self.table).await?;
        let ranges = self.bounds.ranges(&table.schema(), self.reverse)?;
        let selection = self.criteria.selection(context, &table.schema(), &self.columns, self.versions)?;
        let scan = proto::Scan {
            ranges: ranges_after(&table.schema(), ranges, &self.after.unwrap_or_default(), self.reverse),
            reverse: self.reverse,
            selection: Some(if self.keys_only { without_values(selection, true) } else { selection }),
            max_staleness_ms: self.consistency.max_staleness_ms(),
            ..Default::default()
        };
        let mut scanner = RowScanner::new(table, scan, self.limit);
        let mut stale = false;
        while let Some(rows) = scanner.next().await? {
            stale |= scanner.is_stale();
            printer.print(rows, scanner.is_stale())?;
        }
        if stale && context.format == Format::Table {
            output::note(STALE_NOTE);
        }
        self.stats.report(context, &scanner.stats);
        Ok(())
    }
}

#[derive(Args)]
pub struct Count {
    table: String,
    #[command(flatten)]
    bounds: Bounds,
    /// Read --start as the high key and --stop as the low one, as `scan --reverse` does
    #[arg(long)]
    reverse: bool,
    /// Only rows with a cell in this FAMILY or FAMILY:QUALIFIER; may be repeated
    #[arg(long = "column", value_name = "COLUMN", value_parser = values::columns)]
    columns: Vec<Columns>,
    #[command(flatten)]
    criteria: Criteria,
    #[command(flatten)]
    consistency: Consistency,
    #[command(flatten)]
    stats: StatsFlag,
}

impl Count {
    pub async fn run(self, context: &Context) -> Result<()> {
        let table = self.consistency.table(context, &self.table).await?;
        let ranges = self.criteria.pieces(&table, self.bounds.ranges(&table.schema(), self.reverse)?).await?;
        let scan = proto::Scan {
            reverse: self.reverse,
            selection: Some(self.criteria.selection(context, &table.schema(), &self.columns, 1)?),
            max_staleness_ms: self.consistency.max_staleness_ms(),
            ..Default::default()
        };
        let stats = Default::default();
        let rows = stream::iter(ranges)
            .map(|range| table.count_with_stats(proto::Scan { ranges: vec![range], ..scan.clone() }, u64::MAX, &stats))
            .buffer_unordered(PARALLEL_REGIONS)
            .try_fold(0, async |sum, rows| Ok(sum + rows))
            .await?;
        context.format.report(rows, json!({ "rows": rows }))?;
        self.stats.report(context, &stats.lock());
        Ok(())
    }
}
