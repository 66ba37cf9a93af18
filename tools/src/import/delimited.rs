//! Turns the records of a CSV or TSV file into rows.

use super::columns::Mapping;
use super::layout::FileSample;
use super::options::ImportOptions;
use super::records::{CsvReader, CsvRecord, is_blank, is_number};
use super::{Line, Lines};
use crate::file_format::FileFormat;
use crate::values::Column;
use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use rangebase_proto::{Edit, TableSchema, text};
use std::io::BufRead;

const DEFAULT_KEY_SEPARATOR: &[u8] = b"#";
const NOT_UTF8: &str = "it is not UTF-8: name the file's --encoding, such as windows-1252";
const TOTAL_KEYS: [&str; 4] = ["total", "totals", "grand total", "sum"];

pub struct Delimited {
    records: CsvReader<Box<dyn BufRead>>,
    /// Absent if `--fields` stands in for it.
    header: Option<CsvRecord>,
    /// Where the fields' names come from, for messages.
    named_by: String,
    mapping: Mapping,
    /// The number of the header's fields, without the nameless fields at its end.
    width: usize,
    key_separator: Bytes,
    short_lines: bool,
    binary: bool,
    /// The latest line, if it looks like a spreadsheet's row of sums.
    total_line: Option<u64>,
    /// The first row that starts as the header does.
    header_like_line: Option<u64>,
}

impl Delimited {
    /// Reads the header. Also returns notes on what was guessed.
    pub fn open(
        input: Box<dyn BufRead>,
        sample: FileSample,
        format: Option<FileFormat>,
        options: &ImportOptions,
        schema: &TableSchema,
        known: &[Column],
    ) -> Result<(Self, Vec<String>)> {
        let layout = sample.layout(format, options)?;
        let mut records = CsvReader::new(input, layout.dialect);
        records.skip_to(layout.first_line)?;
        let header = match options.fields.is_empty() {
            true => Some(records.next()?.context("it ends before its header")?),
            false => None,
        };
        let mut mapping = match &header {
            Some(header) => {
                read_header(header, options, schema, known).with_context(|| format!("line {}", header.line))?
            }
            None => {
                let names: Vec<_> = options.fields.iter().map(|name| name.trim()).collect();
                Mapping::new(&names, options, schema, known)?
            }
        };
        ensure!(
            mapping.columns.iter().any(Option::is_some) || records.next()?.is_none(),
            "line {}: the header has no field but the key, and a row needs a cell; is --delimiter right?",
            layout.first_line
        );
        let notes = layout.notes.into_iter().chain(mapping.notes.drain(..)).collect();
        let last_used = mapping.columns.iter().rposition(Option::is_some).max(mapping.key.iter().max().copied());
        let delimited = Self {
            records,
            named_by: header.as_ref().map_or("--fields".to_owned(), |at| format!("the header on line {}", at.line)),
            header,
            width: last_used.map_or(0, |last| last + 1),
            mapping,
            key_separator: options.key_separator.clone().unwrap_or(DEFAULT_KEY_SEPARATOR.into()),
            short_lines: options.short_lines,
            binary: options.binary,
            total_line: None,
            header_like_line: None,
        };
        Ok((delimited, notes))
    }

    fn row(&self, fields: Vec<Bytes>) -> Result<Line, String> {
        if let Some(verdict) = self.header.as_ref().and_then(|header| as_further_header(&header.fields, &fields)) {
            return Ok(verdict);
        }
        if let [only] = &fields[..] {
            return Ok(Line::Skipped(format!("it has only one field, '{}'", text::excerpt(only))));
        }
        self.check_shape(&fields)?;
        if !self.binary && fields.iter().any(|field| str::from_utf8(field).is_err()) {
            return Err(format!("{NOT_UTF8}, or pass --binary to store the bytes as they are"));
        }
        let Some(key) = self.key(&fields)? else { return Ok(Line::Skipped("its key is empty".to_owned())) };
        let mut edits = Vec::with_capacity(fields.len());
        for (value, column) in fields.into_iter().zip(&self.mapping.columns) {
            if let Some(Column { family, qualifier }) = column.as_ref().filter(|_| !value.is_empty()) {
                edits.push(Edit { family: family.clone(), qualifier: qualifier.clone(), value, ..Default::default() });
            }
        }
        if edits.is_empty() {
            return Ok(Line::Skipped(format!("key '{}' has no values", text::excerpt(&key))));
        }
        Ok(Line::Row { key, edits, continued: false })
    }

    fn check_shape(&self, fields: &[Bytes]) -> Result<(), String> {
        let (count, width, header) = (fields.len(), self.width, &self.named_by);
        if count < width && !self.short_lines {
            return Err(format!(
                "it has {count} fields, and {header} has {width}; --short-lines takes the rest as empty"
            ));
        }
        let is_named = |at| self.mapping.columns.get(at).is_some_and(Option::is_some) || self.mapping.key.contains(&at);
        match (0..count).find(|&at| !is_named(at) && !is_blank(&fields[at])) {
            None => Ok(()),
            Some(at) if at < width => Err(format!("field {} has a value, but no name in {header}", at + 1)),
            Some(_) => Err(format!(
                "it has {count} fields, and {header} has {width}: quote a value that holds the delimiter, \
                 or pass --header-line if that is a title"
            )),
        }
    }

    /// The row key, or `None` if it is blank.
    fn key(&self, fields: &[Bytes]) -> Result<Option<Bytes>, String> {
        let part = |&at: &usize| fields.get(at).cloned().unwrap_or_default();
        if let [only] = &self.mapping.key[..] {
            return Ok(Some(part(only)).filter(|key| !is_blank(key)));
        }
        let (parts, separator): (Vec<_>, _) = (self.mapping.key.iter().map(part).collect(), &self.key_separator[..]);
        // Otherwise ("a#b", "c") and ("a", "b#c") would be one row.
        let holds_separator =
            |part: &&Bytes| !separator.is_empty() && part.windows(separator.len()).any(|w| w == separator);
        if let Some(part) = parts[..parts.len() - 1].iter().find(holds_separator) {
            let (part, separator) = (text::excerpt(part), text::escape(separator));
            return Err(format!("the key field '{part}' holds '{separator}': choose another --key-separator"));
        }
        Ok((!parts.iter().all(|part| is_blank(part))).then(|| parts.join(separator).into()))
    }
}

fn read_header(header: &CsvRecord, options: &ImportOptions, schema: &TableSchema, known: &[Column]) -> Result<Mapping> {
    let name = |field| str::from_utf8(field).ok().filter(|name| !name.contains('\0')).map(trim_name);
    let names: Vec<_> =
        header.fields.iter().map(|field| name(field).ok_or(anyhow!(NOT_UTF8))).collect::<Result<_>>()?;
    ensure!(
        options.header_line.is_some() || !is_number(names[0].as_bytes()),
        "it starts with the number {}, like a row and not a header: name the fields with --fields, or pass --header-line {}",
        names[0],
        header.line
    );
    Mapping::new(&names, options, schema, known)
}

fn trim_name(name: &str) -> &str {
    name.trim_matches(|character: char| character.is_whitespace() || character == '\u{feff}')
}

/// Files that were joined each bring their header, and perhaps their byte-order mark.
/// Returns what to do with such a line, or `None` if `fields` are not the header.
fn as_further_header(header: &[Bytes], fields: &[Bytes]) -> Option<Line> {
    let is_name = |field: &Bytes, name: &Bytes| {
        let field = field.strip_prefix("\u{feff}".as_bytes()).unwrap_or(field);
        field.trim_ascii().eq_ignore_ascii_case(name.trim_ascii())
    };
    if header.len() != fields.len() {
        None
    } else if fields.iter().zip(header).all(|(field, name)| is_name(field, name)) {
        Some(Line::Skipped("it repeats the header".to_owned()))
    } else {
        let is_present = |name| fields.iter().any(|field| is_name(field, name));
        let cause = "it is the header in another order: import each part of the file on its own";
        header.iter().all(|name| !is_blank(name) && is_present(name)).then(|| Line::Bad(cause.to_owned()))
    }
}

impl Lines for Delimited {
    fn next(&mut self) -> Result<Option<(u64, Line)>> {
        let Some(CsvRecord { line, fields, .. }) = self.records.next()? else { return Ok(None) };
        let is_total = TOTAL_KEYS.iter().any(|word| fields[0].trim_ascii().eq_ignore_ascii_case(word.as_bytes()));
        let starts_as_header = self.header.as_ref().is_some_and(|header| header.fields[0] == fields[0]);
        let row = self.row(fields).unwrap_or_else(Line::Bad);
        if starts_as_header && matches!(row, Line::Row { .. }) {
            self.header_like_line.get_or_insert(line);
        }
        self.total_line = (is_total && matches!(row, Line::Row { .. })).then_some(line);
        Ok(Some((line, row)))
    }

    fn last_notes(&self) -> Vec<String> {
        let note = |(line, kind)| format!("line {line} looks like {kind}, and is taken as a row like the others");
        let doubtful = [self.header_like_line.zip(Some("another header")), self.total_line.zip(Some("a total"))];
        doubtful.into_iter().flatten().map(note).collect()
    }
}
