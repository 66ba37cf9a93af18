//! Splits CSV or TSV into records.
//!
//! The `csv` crate never fails: past a quote that does not close, it glues lines together in silence. This reader
//! refuses, and names the line.

use crate::file_format::{FIELDS, LINE_BYTES};
use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use std::io::BufRead;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CsvDialect {
    pub delimiter: u8,
    /// A field may be wrapped in double quotes. Otherwise they are data.
    pub quotes: bool,
    /// Spaces around a field are not part of it.
    pub trim: bool,
}

#[derive(Clone, Debug)]
pub struct CsvRecord {
    /// Where it starts, from 1.
    pub line: u64,
    pub fields: Vec<Bytes>,
    /// Text follows one of its delimiters directly, with no space or quote between.
    pub is_tight: bool,
}

pub fn is_blank(field: &[u8]) -> bool {
    field.trim_ascii().is_empty()
}

pub fn is_number(field: &[u8]) -> bool {
    str::from_utf8(field).is_ok_and(|text| text.trim().parse::<f64>().is_ok_and(f64::is_finite))
}

pub struct CsvReader<R> {
    input: R,
    dialect: CsvDialect,
    /// The line of the next byte.
    line: u64,
    /// The fields of the record in progress, end to end, and where each ends.
    text: Vec<u8>,
    ends: Vec<usize>,
}

impl<R: BufRead> CsvReader<R> {
    pub fn new(input: R, dialect: CsvDialect) -> Self {
        Self { input, dialect, line: 1, text: Vec::new(), ends: Vec::new() }
    }

    /// Passes over the lines before `line` without parsing them: a title may hold any quotes.
    pub fn skip_to(&mut self, line: u64) -> Result<()> {
        while self.line < line {
            self.text.clear();
            if self.copy_until(|byte| byte == b'\n' || byte == b'\r')?.is_none() {
                break;
            }
        }
        Ok(())
    }

    /// The next record that is not blank.
    pub fn next(&mut self) -> Result<Option<CsvRecord>> {
        while self.peek()?.is_some() {
            let line = self.line;
            self.text.clear();
            self.ends.clear();
            let mut is_tight = false;
            loop {
                let is_set_off = |byte| byte == self.dialect.delimiter || b" \"\r\n".contains(&byte);
                is_tight = is_tight
                    || !(self.ends.is_empty() || self.input.fill_buf()?.first().copied().is_none_or(is_set_off));
                let more = self.field()?;
                self.ends.push(self.text.len());
                ensure!(self.ends.len() <= FIELDS, "line {line}: the limit for a record is {FIELDS} fields");
                if !more {
                    break;
                }
            }
            // Ctrl-Z ends the files of some old programs.
            if !is_blank(&self.text) && (self.text != b"\x1a" || self.ends.len() > 1) {
                let (text, mut start) = (Bytes::copy_from_slice(&self.text), 0);
                let fields = self.ends.iter().map(|&end| text.slice(std::mem::replace(&mut start, end)..end)).collect();
                return Ok(Some(CsvRecord { line, fields, is_tight }));
            }
        }
        Ok(None)
    }

    /// Reads one field into `text`, and returns whether the record has another.
    fn field(&mut self) -> Result<bool> {
        let CsvDialect { delimiter, quotes, trim } = self.dialect;
        let start = self.text.len();
        while trim && delimiter != b' ' && self.peek()? == Some(b' ') {
            self.input.consume(1);
        }
        let opened = self.line;
        let quoted = quotes && self.peek()? == Some(b'"');
        if quoted {
            self.quoted_part()?;
        }
        let rest = self.text.len();
        let end = self.copy_until(|byte| byte == delimiter || byte == b'\n' || byte == b'\r')?;
        if quoted {
            if !is_blank(&self.text[rest..]) {
                let end_line = self.line - u64::from(end.is_some_and(|byte| byte != delimiter));
                ensure!(
                    end_line == opened,
                    "line {opened}: a quote opens here, and does not close before line {end_line}"
                );
                bail!(
                    "line {opened}: text follows a field's closing quote: \
                     write a quote inside quotes as \"\", or pass --quotes off if quotes are data"
                );
            }
            self.text.truncate(rest);
        } else if trim {
            self.text.truncate(start + self.text[start..].trim_ascii_end().len());
        }
        Ok(end == Some(delimiter))
    }

    fn quoted_part(&mut self) -> Result<()> {
        let opened = self.line;
        self.input.consume(1);
        loop {
            match self.copy_raw_until(|byte| matches!(byte, b'"' | b'\n' | b'\r'), opened)? {
                None => bail!("line {opened}: a quote opens here and never closes"),
                Some(b'"') if self.peek()? != Some(b'"') => return Ok(()),
                Some(b'"') => {
                    self.input.consume(1);
                    self.text.push(b'"');
                }
                Some(line_break) => {
                    self.line += u64::from(line_break == b'\n' || self.peek()? != Some(b'\n'));
                    self.text.push(line_break);
                }
            }
        }
    }

    /// As [`Self::copy_raw_until`], outside quotes: LF, CRLF and CR each end a line.
    fn copy_until(&mut self, stops: impl Fn(u8) -> bool) -> Result<Option<u8>> {
        let end = self.copy_raw_until(stops, self.line)?;
        if end == Some(b'\r') && self.peek()? == Some(b'\n') {
            self.input.consume(1);
        }
        self.line += u64::from(matches!(end, Some(b'\n' | b'\r')));
        Ok(end)
    }

    /// Copies into `text` up to a byte that `stops`, which it consumes and returns.
    fn copy_raw_until(&mut self, stops: impl Fn(u8) -> bool, line: u64) -> Result<Option<u8>> {
        loop {
            let buffer = self.input.fill_buf()?;
            let length = buffer.iter().position(|&byte| stops(byte)).unwrap_or(buffer.len());
            let stop = buffer.get(length).copied();
            self.text.extend_from_slice(&buffer[..length]);
            self.input.consume(length + usize::from(stop.is_some()));
            ensure!(
                self.text.len() <= LINE_BYTES,
                "line {line}: the limit for a record is {LINE_BYTES} bytes; does a quote open here and never close?"
            );
            if stop.is_some() || length == 0 {
                return Ok(stop);
            }
        }
    }

    fn peek(&mut self) -> Result<Option<u8>> {
        Ok(self.input.fill_buf()?.first().copied())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
    use std::io::BufReader;

    const CSV: CsvDialect = CsvDialect { delimiter: b',', quotes: true, trim: false };

    /// Reads a byte at a time, so that every state meets the end of a buffer.
    fn read(file: &[u8], dialect: CsvDialect) -> Result<Vec<CsvRecord>> {
        let mut records = CsvReader::new(BufReader::with_capacity(1, file), dialect);
        std::iter::from_fn(|| records.next().transpose()).collect()
    }

    #[test]
    fn lines_are_counted_through_quotes_and_every_line_ending() {
        let records = read(b"a,\"x\r\ny\rz\"\r\n\r\n , \rb,5\" disk\nc,\"\"\"\"", CSV).unwrap();
        assert_eq!(records.iter().map(|record| record.line).collect::<Vec<_>>(), [1, 6, 7]);
        assert_eq!(records.iter().map(|record| &record.fields[1]).collect::<Vec<_>>(), ["x\r\ny\rz", "5\" disk", "\""]);
    }

    #[test]
    fn an_open_quote_is_blamed_on_its_own_line() {
        for file in ["k,v\n1,\"open\n2,b\n", "k,v\n1,\"open\n2,b\n3,\"c\"\n", "k,v\n1,\"a\"b\n"] {
            let error = read(file.as_bytes(), CSV).unwrap_err().to_string();
            assert!(error.starts_with("line 2: ") && error.contains("quote"), "{error}");
        }
    }

    #[test]
    fn trimming_spares_what_is_quoted() {
        let records = read(b" a , \" b, \" ,c", CsvDialect { trim: true, ..CSV }).unwrap();
        assert_eq!(records[0].fields, ["a", " b, ", "c"]);
    }

    #[test]
    fn what_the_csv_crate_writes_reads_back() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..500 {
            let mut field =
                || (0..random.random_range(0..5)).map(|_| *b"a, \"\r\n\0\xff".choose(&mut random).unwrap()).collect();
            let rows: Vec<[Vec<u8>; 3]> = (0..3).map(|_| [b"key".to_vec(), field(), field()]).collect();
            let mut writer = csv::Writer::from_writer(Vec::new());
            rows.iter().for_each(|row| writer.write_record(row).unwrap());
            let records = read(&writer.into_inner().unwrap(), CSV).unwrap();
            assert_eq!(records.into_iter().map(|record| record.fields).collect::<Vec<_>>(), rows);
        }
    }
}
