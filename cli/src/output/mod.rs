//! What commands print: results to standard output, and errors, notes and progress to standard error.

pub mod rows;

pub use rangebase_tools::values::counted;

use anyhow::Result;
use bytesize::ByteSize;
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rangebase_proto::text;
use rangebase_tools::values::UsageError;
use serde_json::Value;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum Format {
    #[default]
    #[value(alias = "text")]
    Table,
    Json,
}

impl Format {
    /// Prints a command's one result.
    pub fn report(self, for_people: impl Display, for_programs: Value) -> Result<()> {
        match self {
            Self::Table => print(for_people),
            Self::Json => print(for_programs),
        }
    }

    /// Prints a list, as a table under `header` or as one object for each item.
    pub fn list<T, const N: usize>(
        self,
        items: &[T],
        header: [&str; N],
        cells: impl Fn(&T) -> [String; N],
        object: impl Fn(&T) -> Value,
    ) -> Result<()> {
        match self {
            Self::Table if items.is_empty() => Ok(()),
            Self::Table => print(table(header, items.iter().map(cells))),
            Self::Json => items.iter().try_for_each(|item| print(object(item))),
        }
    }
}

pub fn print(line: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{line}")?)
}

/// Writes to standard error. Control characters are escaped, as the text may quote a file or a server.
pub fn note(message: impl Display) {
    let lines: Vec<_> = message.to_string().lines().map(printable).collect();
    let _ = writeln!(io::stderr(), "{}", lines.join("\n"));
}

/// Text that may already hold `\xNN` escapes, with no control character left.
pub fn printable(message: &str) -> String {
    message.split('\\').map(|piece| text::escape(piece.as_bytes())).collect::<Vec<_>>().join("\\")
}

/// The reader of our output has seen enough, as in `scan | head`.
pub fn reader_has_left(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Reports how a command ended, and returns its exit code.
pub fn conclude(result: Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    if reader_has_left(&error) {
        return ExitCode::SUCCESS;
    }
    // Many libraries repeat their cause in their own message.
    let message = error
        .chain()
        .map(ToString::to_string)
        .reduce(|so_far, cause| if so_far.contains(&cause) { so_far } else { format!("{so_far}: {cause}") });
    note(format_args!("error: {}", message.unwrap_or_default()));
    ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_preset(comfy_table::presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// Bytes for a table, where a space at either end would be lost in the padding.
pub fn visible(bytes: &[u8]) -> String {
    let mut shown = text::escape(bytes);
    if shown.ends_with(' ') {
        shown.replace_range(shown.len() - 1.., "\\x20");
    }
    if shown.starts_with(' ') {
        shown.replace_range(..1, "\\x20");
    }
    shown
}

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}

/// A time in UTC, to the second.
pub fn time(ms: i64) -> String {
    const END_OF_9999_MS: i64 = 253_402_300_799_000;
    let since_1970 = Duration::from_millis(ms.clamp(0, END_OF_9999_MS).unsigned_abs());
    humantime::format_rfc3339_seconds(UNIX_EPOCH + since_1970).to_string()
}

/// Counts bytes on standard error if that is a terminal, and vanishes when dropped.
pub fn progress(total_bytes: Option<u64>) -> ProgressBar {
    let (bar, template) = match total_bytes {
        Some(total) => (ProgressBar::new(total), "{wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left"),
        None => (ProgressBar::no_length(), "{spinner} {bytes}, {bytes_per_sec}"),
    };
    let style = ProgressStyle::with_template(template).expect("the template is a constant");
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}
