//! Tells from the start of a file which delimiter it uses and where its header is.
//!
//! A wrong guess is worse than a refusal. So a line is passed over as a title only if it cannot be the header, and
//! two delimiters that both fit are an error.

use super::options::{ImportOptions, Switch};
use super::records::{CsvDialect, CsvReader, CsvRecord, is_blank, is_number};
use crate::file_format::FileFormat;
use anyhow::{Result, bail, ensure};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// How far down the header is looked for.
const TITLE_LINES: u64 = 30;
const SAMPLE_RECORDS: usize = 50;

/// The start of the file.
#[derive(Clone, Copy)]
pub struct FileSample<'a> {
    pub bytes: &'a [u8],
    pub is_whole: bool,
}

#[derive(Debug, PartialEq)]
pub struct FileLayout {
    pub dialect: CsvDialect,
    /// The line of the header, or of the first row if the file has none.
    pub first_line: u64,
    /// What was guessed, where the user may not expect it.
    pub notes: Vec<String>,
}

/// The file as it reads with one delimiter.
struct TrialParse {
    dialect: CsvDialect,
    header: CsvRecord,
    rows: Vec<CsvRecord>,
}

impl TrialParse {
    /// Most rows are as wide as the header.
    fn fits(&self) -> bool {
        let rows = self.rows.iter().filter(|row| row.fields.len() > 1);
        let alike = rows.clone().filter(|row| row.fields.len() == self.header.fields.len()).count();
        self.rows.is_empty() || (alike > 0 && 2 * alike >= rows.count() && 4 * alike >= self.rows.len())
    }

    /// Whether the first row may be the real header. An error if all signs say so.
    fn doubt_of_header(&self) -> Result<Option<String>> {
        let [first, second, ..] = &self.rows[..] else { return Ok(None) };
        let is_set_apart = first.line > self.header.line + 1 && second.line == first.line + 1;
        let names_numbers = first.fields.iter().enumerate().any(|(at, name)| {
            let has_number = |row: &CsvRecord| row.fields.get(at).is_some_and(|field| is_number(field));
            !is_blank(name) && !is_number(name) && self.rows[1..].iter().all(has_number)
        });
        let looks_like_names = names_numbers && !first.fields.iter().any(|field| is_number(field));
        let (taken, other) = (self.header.line, first.line);
        ensure!(
            !(is_set_apart && looks_like_names),
            "both line {taken} and line {other} could be the header: pass --header-line"
        );
        Ok((is_set_apart || looks_like_names)
            .then(|| format!("line {taken} is taken as the header, and line {other} as a row; --header-line chooses")))
    }

    /// Every line has a space or a quote after each delimiter, as in `id, name`.
    fn is_padded(&self) -> bool {
        let padded = |record: &CsvRecord| !record.is_tight && has_space(record);
        // A quoted field with a delimiter in it falls apart until the padding is known.
        let whole_rows = || self.rows.iter().filter(|row| row.fields.len() == self.header.fields.len());
        padded(&self.header) && whole_rows().all(|row| !row.is_tight) && self.rows.iter().any(padded)
    }
}

fn has_space(record: &CsvRecord) -> bool {
    record.fields.iter().skip(1).any(|field| field.starts_with(b" "))
}

impl FileSample<'_> {
    pub fn layout(self, format: Option<FileFormat>, options: &ImportOptions) -> Result<FileLayout> {
        ensure!(!is_blank(self.bytes), "it is empty, and a header is needed");
        let usual = format.unwrap_or(FileFormat::Csv).delimiter();
        let delimiters = match options.delimiter.or(self.declared_delimiter()) {
            Some(given) => vec![given],
            None => [usual].into_iter().chain(DELIMITERS.into_iter().filter(|&other| other != usual)).collect(),
        };
        let mut trials: Vec<_> = delimiters.iter().filter_map(|&each| self.trial(each, format, options)).collect();
        // Stable, so the usual delimiter wins among equals.
        trials.sort_by_key(|trial| (!trial.fits(), trial.header.line));
        let Some((best, others)) = trials.split_first() else {
            // Reading on from here gives the real cause, such as an open quote or a header of one field.
            let dialect =
                CsvDialect { delimiter: delimiters[0], quotes: options.quotes != Some(Switch::Off), trim: false };
            return Ok(FileLayout { dialect, first_line: options.header_line.unwrap_or(1), notes: Vec::new() });
        };
        let rivals = |other: &&TrialParse| {
            other.fits()
                && other.header.line == best.header.line
                && other.header.fields.len() >= best.header.fields.len()
        };
        if let Some(rival) = others.iter().find(rivals).filter(|_| best.dialect.delimiter != b'\t') {
            let [one, other] = [best, rival].map(|trial| char::from(trial.dialect.delimiter));
            bail!("line {}: both {one:?} and {other:?} could separate the fields: pass --delimiter", best.header.line);
        }
        let mut notes = Vec::new();
        let is_title = |line: &[u8]| line.iter().any(u8::is_ascii_alphanumeric) && !line.starts_with(b"sep=");
        if options.header_line.is_none() && self.lines().take(best.header.line as usize - 1).any(is_title) {
            notes.push(format!("the header is on line {}, and the lines above it are passed over", best.header.line));
        }
        if options.header_line.is_none() && options.fields.is_empty() {
            notes.extend(best.doubt_of_header()?);
        }
        if best.dialect.trim && options.trim.is_none() {
            notes.push("a space follows each delimiter, so fields are trimmed; --trim off keeps them".to_owned());
        } else if options.trim.is_none() && has_space(&best.header) && best.rows.iter().any(has_space) {
            notes.push("a space follows only some delimiters, so fields keep theirs; --trim drops them".to_owned());
        }
        Ok(FileLayout { dialect: best.dialect, first_line: best.header.line, notes })
    }

    fn lines(&self) -> impl Iterator<Item = &[u8]> {
        let ending = if self.bytes.contains(&b'\n') { b'\n' } else { b'\r' };
        self.bytes.split(move |&byte| byte == ending).map(|line| line.strip_suffix(b"\r").unwrap_or(line))
    }

    /// Excel's `sep=;` on the first line.
    fn declared_delimiter(&self) -> Option<u8> {
        match self.lines().next()? {
            [b's', b'e', b'p', b'=', delimiter] | [b'"', b's', b'e', b'p', b'=', delimiter, b'"'] => Some(*delimiter),
            _ => None,
        }
    }

    /// The records from `line` on, as far as they can be read.
    fn records(self, line: u64, dialect: CsvDialect) -> Vec<CsvRecord> {
        let mut reader = CsvReader::new(self.bytes, dialect);
        let _ = reader.skip_to(line);
        let mut records: Vec<_> = std::iter::from_fn(|| reader.next().ok()?).take(SAMPLE_RECORDS).collect();
        if !self.is_whole && (2..SAMPLE_RECORDS).contains(&records.len()) {
            records.pop();
        }
        records
    }

    fn trial(self, delimiter: u8, format: Option<FileFormat>, options: &ImportOptions) -> Option<TrialParse> {
        let is_tsv = delimiter == b'\t' && (format != Some(FileFormat::Csv) || options.delimiter.is_some());
        let at = |line| self.trial_at(line, delimiter, is_tsv, options);
        if options.header_line.is_some() || !options.fields.is_empty() {
            return at(options.header_line.unwrap_or(1)).filter(|trial| trial.header.fields.len() > 1);
        }
        let mut candidates = (1..=TITLE_LINES).filter_map(|line| at(line).filter(|found| found.header.line == line));
        candidates.find(|trial| !is_title(trial))
    }

    fn trial_at(self, line: u64, delimiter: u8, is_tsv: bool, options: &ImportOptions) -> Option<TrialParse> {
        let read = |dialect| {
            let mut records = self.records(line, dialect).into_iter();
            Some(TrialParse { dialect, header: records.next()?, rows: records.collect() })
        };
        let bare = read(CsvDialect { delimiter, quotes: false, trim: false })?;
        // TSV has no quoting, unless its header shows that the program which wrote it quotes.
        let is_quoted = |field: &bytes::Bytes| matches!(field[..], [] | [b'"', .., b'"']);
        let quotes = options.quotes.map_or(!is_tsv || bare.header.fields.iter().all(is_quoted), Switch::is_on);
        let plain = read(CsvDialect { delimiter, quotes, trim: false })?;
        let trim = options.trim.map_or(delimiter != b'\t' && plain.is_padded(), Switch::is_on);
        if trim { read(CsvDialect { delimiter, quotes, trim }) } else { Some(plain) }
    }
}

fn is_title(TrialParse { header, rows, .. }: &TrialParse) -> bool {
    // `,name` is a header whose key has no name, as pandas writes it.
    let names_one_column = header.fields.len() == 2 && is_blank(&header.fields[0]);
    if header.fields.iter().filter(|field| !is_blank(field)).count() < 2 {
        return !names_one_column;
    }
    let Some(next) = rows.first() else { return false };
    let is_comment = header.fields[0].starts_with(b"# ");
    let is_set_apart = next.line > header.line + 1;
    let width = |record: &CsvRecord| record.fields.iter().rposition(|field| !is_blank(field));
    (is_comment && next.fields.len() != header.fields.len()) || (is_set_apart && width(next) > width(header))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(file: &str, format: FileFormat) -> Result<FileLayout> {
        FileSample { bytes: file.as_bytes(), is_whole: true }.layout(Some(format), &ImportOptions::default())
    }

    #[test]
    fn the_delimiter_and_the_header_are_found() {
        for (file, delimiter, line) in [
            ("id,price\n1,2\n", b',', 1),
            ("id;price\n1;2,5\n2;3,5\n", b';', 1),
            ("id,tags\n1,a;b\n2,c;d\n", b',', 1),
            ("sep=;\r\nid;a,b\r\n1;2,5\r\n", b';', 2),
            ("\"Best\" prices\n\nid|price\n1|2\n", b'|', 3),
            ("Prices,,\n,,\nid,a,b\n1,2,3\n", b',', 3),
            ("Prices, 2024\n\nid,a,b\n1,2,3\n", b',', 3),
            ("Prices, 2024\nid;a;b\n1;2;3\n", b';', 2),
            (",price\n0,2\n", b',', 1),
            ("id,price\n\n1,2\n", b',', 1),
            // Too narrow for its rows, but that is for the reader to report: the next line may well be data.
            ("id,price\n1,2,3\n4,5,6\n", b',', 1),
        ] {
            let found = layout(file, FileFormat::Csv).unwrap();
            assert_eq!((found.dialect.delimiter, found.first_line), (delimiter, line), "{file}");
        }
    }

    #[test]
    fn a_title_as_wide_as_the_table_is_not_taken_in_silence() {
        let error = layout("Prices, January\n\nsku,price\nx1,2\nx2,3\n", FileFormat::Csv).unwrap_err();
        assert!(error.to_string().contains("--header-line"), "{error}");
        for file in ["Report:,Sales\nsku,price\nx1,2\n", "Names, January\n\nid,name\na,Ann\n"] {
            assert!(layout(file, FileFormat::Csv).unwrap().notes[0].contains("--header-line"), "{file}");
        }
        assert!(layout("sku,price\nx1,2\nx2,3\n", FileFormat::Csv).unwrap().notes.is_empty());
    }

    #[test]
    fn two_delimiters_that_fit_are_refused() {
        let error = layout("id;name, first;age\n1;Doe, J;3\n", FileFormat::Csv).unwrap_err();
        assert!(error.to_string().contains("--delimiter"), "{error}");
    }

    #[test]
    fn tsv_has_quoting_only_if_its_header_does() {
        assert!(!layout("id\tv\n1\t\"a\"\n", FileFormat::Tsv).unwrap().dialect.quotes);
        assert!(layout("\"id\"\t\"v\"\n1\t\"a\"\n", FileFormat::Tsv).unwrap().dialect.quotes);
    }

    #[test]
    fn fields_are_trimmed_only_if_every_line_is_padded() {
        assert!(layout("id, v\n1, a\n2, \"b,c\"\n", FileFormat::Csv).unwrap().dialect.trim);
        assert!(layout("id, v, w\n1, a,\"b,c\"\n", FileFormat::Csv).unwrap().dialect.trim);
        let mixed = layout("id, v\n1,a\n2, b\n", FileFormat::Csv).unwrap();
        assert!(!mixed.dialect.trim && mixed.notes[0].contains("--trim"));
        assert!(!layout("id,v\n1, a\n", FileFormat::Csv).unwrap().dialect.trim);
    }
}
