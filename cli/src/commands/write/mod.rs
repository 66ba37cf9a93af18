//! The commands that change rows.

mod conditions;
mod mutate;

pub use mutate::Mutate;

use crate::context::{Consent, Context};
use anyhow::{Context as _, Result, ensure};
use bytes::Bytes;
use clap::Args;
use conditions::ConditionFlags;
use rangebase_proto::edit::Kind;
use rangebase_proto::{Cell, Edit, KeyRange, Mutation, WriteResult, limits, text, validate};
use rangebase_tools::query::Bounds;
use rangebase_tools::values::{self, Column, Columns, usage};
use serde_json::json;
use std::io::Read;
use std::path::{Path, PathBuf};

/// The row that a command changes.
#[derive(Args)]
struct RowTarget {
    table: String,
    #[arg(value_parser = values::bytes, allow_negative_numbers = true)]
    row: Bytes,
}

impl RowTarget {
    /// Returns the new cell of each increment and append. Fails if the condition does not hold.
    async fn apply(self, context: &Context, edits: Vec<Edit>, only_if: ConditionFlags) -> Result<Vec<Cell>> {
        self.apply_either(context, edits, Vec::new(), only_if).await.map(|result| result.cells)
    }

    /// With edits for `otherwise`, a condition that does not hold is no failure.
    async fn apply_either(
        self,
        context: &Context,
        edits: Vec<Edit>,
        otherwise: Vec<Edit>,
        only_if: ConditionFlags,
    ) -> Result<WriteResult> {
        let has_else = !otherwise.is_empty();
        let mutation = Mutation { row: self.row, edits, condition: only_if.condition(context, otherwise)? };
        validate::mutation(&mutation)?;
        validate::given_timestamps(mutation.possible_edits())?;
        let result = context.table(&self.table).await?.mutate(mutation, None, None).await?;
        only_if.report(context, &result, has_else).map(|()| result)
    }
}

fn edit(kind: Kind, Column { family, qualifier }: Column, value: Bytes) -> Edit {
    Edit { kind: kind.into(), family, qualifier, value, ..Default::default() }
}

fn integer(typed: &str) -> Result<i64> {
    typed.parse().map_err(|_| usage(format!("'{typed}' is not a whole number that fits 64 bits")))
}

fn total(counter: &Cell) -> Result<i64> {
    Ok(i64::from_be_bytes(counter.value[..].try_into().context("the server's counter is not 8 bytes long")?))
}

#[derive(Args)]
pub struct Put {
    #[command(flatten)]
    target: RowTarget,
    #[arg(value_name = "FAMILY:QUALIFIER", value_parser = values::column)]
    column: Column,
    /// The value, perhaps followed by further columns and their values
    #[arg(value_name = "VALUE", allow_negative_numbers = true, required_unless_present = "value_file")]
    values: Vec<String>,
    /// Take the value from this file as it is; `-` is standard input
    #[arg(long, value_name = "PATH", conflicts_with_all = ["values", "i64"])]
    value_file: Option<PathBuf>,
    /// Store the value as a counter, which `increment` can add to
    #[arg(long)]
    i64: bool,
    /// The version's time, in ms since 1970 or as a UTC date [default: now]
    #[arg(long, value_name = "MS", value_parser = values::timestamp)]
    timestamp: Option<i64>,
    /// The cell's own time to live, such as 30d
    #[arg(long, value_name = "DURATION", value_parser = values::ttl_ms)]
    ttl: Option<u64>,
    #[command(flatten)]
    only_if: ConditionFlags,
}

impl Put {
    pub async fn run(self, context: &Context) -> Result<()> {
        let value = |typed: &str| match self.i64 {
            true => Ok(Bytes::copy_from_slice(&integer(typed)?.to_be_bytes())),
            false => values::bytes(typed).map_err(usage),
        };
        let first = match &self.value_file {
            Some(path) => read_value(path)?,
            None => value(&self.values[0])?,
        };
        let mut cells = vec![(self.column, first)];
        for pair in self.values.get(1..).unwrap_or_default().chunks(2) {
            let [column, typed] = pair else {
                return Err(usage(format!("'{}' has no value: put quotes around a value with spaces", pair[0])));
            };
            cells.push((values::column(column).map_err(usage)?, value(typed)?));
        }
        let put =
            |(column, value)| Edit { timestamp: self.timestamp, ttl_ms: self.ttl, ..edit(Kind::Put, column, value) };
        self.target.apply(context, cells.into_iter().map(put).collect(), self.only_if).await.map(drop)
    }
}

fn read_value(path: &Path) -> Result<Bytes> {
    let read = || {
        let source: Box<dyn Read> =
            if path == Path::new("-") { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
        let mut value = Vec::new();
        source.take(limits::VALUE_BYTES as u64 + 1).read_to_end(&mut value).map(|_| value)
    };
    let value = read().with_context(|| format!("cannot read {}", path.display()))?;
    let limit = limits::VALUE_BYTES;
    ensure!(value.len() <= limit, "the value in {} is too large; the limit is {limit} bytes (10 MiB)", path.display());
    Ok(value.into())
}

#[derive(Args)]
pub struct Delete {
    #[command(flatten)]
    target: RowTarget,
    /// FAMILY or FAMILY:QUALIFIER [default: the whole row]
    #[arg(value_name = "COLUMN", value_parser = values::columns)]
    columns: Vec<Columns>,
    /// Only the version with exactly this timestamp
    #[arg(long, value_name = "MS", value_parser = values::timestamp)]
    timestamp: Option<i64>,
    /// Only the versions before this time
    #[arg(long, value_name = "MS", value_parser = values::timestamp, conflicts_with = "timestamp")]
    until: Option<i64>,
    /// Only the newest version of each column named
    #[arg(long, requires = "columns", conflicts_with_all = ["timestamp", "until"])]
    newest: bool,
    #[command(flatten)]
    only_if: ConditionFlags,
}

impl Delete {
    pub async fn run(self, context: &Context) -> Result<()> {
        if self.until == Some(0) {
            return Err(usage("no version is older than --until 0"));
        }
        if self.newest && self.columns.iter().any(|columns| columns.qualifier.is_none()) {
            return Err(usage("--newest takes single columns: write FAMILY:QUALIFIER"));
        }
        let whole_row = self.columns.is_empty().then(|| Columns { family: Bytes::new(), qualifier: None });
        let timestamp = self.timestamp.or(self.until.map(|until| until - 1));
        let one_version = self.timestamp.is_some() || self.newest;
        let edits = self.columns.into_iter().chain(whole_row).map(|columns| delete(columns, one_version, timestamp));
        self.target.apply(context, edits.collect(), self.only_if).await.map(drop)
    }
}

/// An empty family stands for the whole row.
fn delete(Columns { family, qualifier }: Columns, one_version: bool, timestamp: Option<i64>) -> Edit {
    let kind = match (&qualifier, one_version) {
        (Some(_), true) => Kind::DeleteVersion,
        (Some(_), false) => Kind::DeleteColumn,
        (None, true) => Kind::DeleteFamilyVersion,
        (None, false) if family.is_empty() => Kind::DeleteRow,
        (None, false) => Kind::DeleteFamily,
    };
    Edit { timestamp, ..edit(kind, Column { family, qualifier: qualifier.unwrap_or_default() }, Bytes::new()) }
}

#[derive(Args)]
pub struct DeleteRange {
    table: String,
    #[command(flatten)]
    bounds: Bounds,
    #[command(flatten)]
    consent: Consent,
}

impl DeleteRange {
    pub async fn run(self, context: &Context) -> Result<()> {
        let rows = self.bounds.rows(false).ok_or_else(|| usage("no key lies within these bounds"))?;
        // An unset shell variable makes an empty bound.
        if rows == KeyRange::default() {
            return Err(usage("give --start, --stop or --prefix, or use `truncate` to delete every row"));
        }
        let table = context.table(&self.table).await?;
        let ranges = self.bounds.ranges(&table.schema(), false)?;
        let bound = |key: &[u8], open: &str| match key {
            [] => open.to_owned(),
            key => format!("'{}'", text::excerpt(key)),
        };
        let (start, end) = (bound(&rows.start, "the start"), bound(&rows.end, "the end"));
        self.consent.obtain(&format!("delete the rows of {} from {start} up to {end}", self.table))?;
        for range in ranges {
            table.delete_range(range).await?;
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Increment {
    #[command(flatten)]
    target: RowTarget,
    #[arg(value_parser = values::column)]
    column: Column,
    /// May be negative
    #[arg(default_value_t = 1, allow_negative_numbers = true)]
    amount: i64,
    #[command(flatten)]
    only_if: ConditionFlags,
}

impl Increment {
    pub async fn run(self, context: &Context) -> Result<()> {
        let increment = Edit { amount: self.amount, ..edit(Kind::Increment, self.column, Bytes::new()) };
        let cells = self.target.apply(context, vec![increment], self.only_if).await?;
        let total = total(cells.first().context("the server sent no counter")?)?;
        context.format.report(total, json!({ "value": total }))
    }
}

#[derive(Args)]
pub struct Append {
    #[command(flatten)]
    target: RowTarget,
    #[arg(value_parser = values::column)]
    column: Column,
    #[arg(value_parser = values::bytes, allow_negative_numbers = true)]
    value: Bytes,
    #[command(flatten)]
    only_if: ConditionFlags,
}

impl Append {
    pub async fn run(self, context: &Context) -> Result<()> {
        let cells = self.target.apply(context, vec![edit(Kind::Append, self.column, self.value)], self.only_if).await?;
        let value = text::escape(&cells.first().context("the server sent no cell")?.value);
        context.format.report(&value, json!({ "value": value }))
    }
}
