//! Paging tokens. No I/O.
//!
//! A token is URL-safe base64, without padding, of: the format (1 byte), the table's id (8), a hash of the scan's ranges
//! and direction (8), the last row's key, and a hash of all that (8). Hashes are XXH3, and numbers big-endian. Programs
//! store tokens, so a change takes another format.

use crate::{Error, Result, Scan};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::{Buf, Bytes};
use rangebase_proto::{KeyRange, limits};
use std::fmt;
use std::str::FromStr;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

const FORMAT: u8 = 1;
/// All but the row key.
const FIXED_BYTES: usize = 1 + 3 * size_of::<u64>();
const MOST_CHARACTERS: usize = ((FIXED_BYTES + limits::ROW_KEY_BYTES) * 4).div_ceil(3);

/// The place after one row of a scan. [`Scan::after`] goes on from there, in any process and at any later time.
///
/// It prints as text that is safe in a URL, and `parse` reads that back. It is neither secret nor signed: its holder can
/// learn the row's key, and can make up a token for another place, but never for one outside the scan's ranges.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PageToken {
    pub(super) table_id: u64,
    pub(super) scan_hash: u64,
    pub(super) row: Bytes,
}

/// Stands for the scan's ranges and direction. Columns, filters and limits may change from page to page.
pub(super) fn hash_of(scan: &Scan) -> u64 {
    let mut hasher = Xxh3::new();
    hasher.update(&[scan.reverse.into()]);
    for key in KeyRange::unite(scan.ranges.clone()).iter().flat_map(|range| [&range.start, &range.end]) {
        hasher.update(&(key.len() as u64).to_be_bytes());
        hasher.update(key);
    }
    hasher.digest()
}

impl PageToken {
    pub(super) fn check_scan(&self, scan: &Scan) -> Result<()> {
        if self.scan_hash == hash_of(scan) && scan.ranges.iter().any(|range| range.contains(&self.row)) {
            return Ok(());
        }
        Err(Error::invalid("the paging token belongs to a scan of other ranges, or in the other direction"))
    }

    pub(super) fn check_table(&self, table_id: u64, name: &str) -> Result<()> {
        if self.table_id == table_id {
            return Ok(());
        }
        let message = format!("the paging token belongs to another table, or {name} was truncated or replaced since");
        Err(Error::invalid(message))
    }
}

impl fmt::Display for PageToken {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes =
            [&[FORMAT][..], &self.table_id.to_be_bytes(), &self.scan_hash.to_be_bytes(), &self.row].concat();
        bytes.extend(xxh3_64(&bytes).to_be_bytes());
        formatter.write_str(&URL_SAFE_NO_PAD.encode(bytes))
    }
}

/// White space around the token is ignored.
impl FromStr for PageToken {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.is_empty() {
            return Err(Error::invalid("the paging token is empty"));
        }
        limits::check("the paging token", text.len(), "bytes", MOST_CHARACTERS)?;
        let damaged = || Error::invalid("this is not a paging token, or it was cut short or changed");
        let bytes = URL_SAFE_NO_PAD.decode(text).map_err(|_| damaged())?;
        let is_sound = |(body, hash): &(&[u8], &[u8; 8])| xxh3_64(body) == u64::from_be_bytes(**hash);
        let (mut body, _) = bytes.split_last_chunk().filter(is_sound).ok_or_else(damaged)?;
        match body.try_get_u8() {
            Ok(FORMAT) if bytes.len() > FIXED_BYTES => {
                Ok(Self { table_id: body.get_u64(), scan_hash: body.get_u64(), row: Bytes::copy_from_slice(body) })
            }
            Ok(FORMAT) | Err(_) => Err(damaged()),
            Ok(format) => Err(Error::invalid(format!("the paging token has format {format}, of a later release"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    fn token(scan: &Scan, row: impl Into<Bytes>) -> PageToken {
        PageToken { table_id: 7, scan_hash: hash_of(scan), row: row.into() }
    }

    #[test]
    fn the_format_is_pinned() {
        assert_eq!(token(&Scan::prefix("a").reverse(), "ab").to_string(), "AQAAAAAAAAAHNvVUAJ6UrWZhYv56Cqr7Zt7o");
    }

    #[test]
    fn the_longest_key_fits_and_nothing_longer() {
        let longest = token(&Scan::all(), vec![0xff; limits::ROW_KEY_BYTES]);
        assert_eq!(format!("\u{feff} {longest}\r\n").parse(), Ok(longest));
        let longer = token(&Scan::all(), vec![0xff; limits::ROW_KEY_BYTES + 1]).to_string();
        assert_eq!(longer.parse::<PageToken>().unwrap_err().kind(), ErrorKind::LimitExceeded);
    }

    #[test]
    fn every_cut_and_every_changed_character_is_refused() {
        let text = token(&Scan::all(), "row").to_string();
        let mut wrong = vec![token(&Scan::all(), "").to_string(), format!("{text}A"), "é".into()];
        for (at, old) in text.char_indices() {
            wrong.extend([text[..at].to_owned(), text[at + 1..].to_owned()]);
            let others = ('A'..='Z').chain(['_', '+', '=']).filter(|new| *new != old);
            wrong.extend(others.map(|new| format!("{}{new}{}", &text[..at], &text[at + 1..])));
        }
        for text in wrong {
            assert_eq!(text.parse::<PageToken>().unwrap_err().kind(), ErrorKind::InvalidArgument, "{text}");
        }
    }

    #[test]
    fn a_token_is_for_its_own_ranges_and_direction() {
        let scan = Scan::ranges(["a".."c", "x".."z"]);
        assert!(token(&scan, "b").check_scan(&Scan::ranges(["x".."z", "a".."c"]).limit(1).family("f")).is_ok());
        assert!(token(&scan, "b").check_scan(&scan.clone().reverse()).is_err());
        assert!(token(&scan, "b").check_scan(&Scan::all()).is_err());
        assert!(token(&scan, "m").check_scan(&scan).is_err(), "made up for a row outside");
    }
}
