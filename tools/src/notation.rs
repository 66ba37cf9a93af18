//! How keys, columns and values are printed.

use anyhow::{Result, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::ValueEnum;
use rangebase_proto::{Cell, text};

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum Notation {
    /// UTF-8 text, with \xNN for anything else and for the backslash; it pastes back
    #[default]
    Escaped,
    /// As they are; fails on bytes that are not UTF-8
    #[value(alias = "utf-8")]
    Utf8,
    /// Standard base64, with padding; a column is encoded whole, as FAMILY:QUALIFIER
    Base64,
}

impl Notation {
    /// Refuses a row that this notation would change.
    pub fn check(self, key: &[u8], cells: &[Cell]) -> Result<()> {
        let is_wrong = |bytes: &[u8]| self == Self::Utf8 && str::from_utf8(bytes).is_err();
        let place = match cells.iter().find(|cell| is_wrong(&cell.qualifier) || is_wrong(&cell.value)) {
            _ if is_wrong(key) => "the key".to_owned(),
            Some(cell) if is_wrong(&cell.qualifier) => format!("the name of column {}", text::excerpt(&column(cell))),
            Some(cell) => format!("the value of {}", text::excerpt(&column(cell))),
            None => return Ok(()),
        };
        bail!("in row '{}', {place} is not UTF-8: use --bytes base64, or --i64 for counters", text::excerpt(key))
    }

    /// For bytes that have passed [`Self::check`].
    pub fn text(self, bytes: &[u8]) -> String {
        match self {
            Self::Escaped => text::escape(bytes),
            Self::Utf8 => String::from_utf8_lossy(bytes).into_owned(),
            Self::Base64 => STANDARD.encode(bytes),
        }
    }

    pub fn column(self, cell: &Cell) -> String {
        self.text(&column(cell))
    }
}

fn column(cell: &Cell) -> Vec<u8> {
    [&cell.family, &b":"[..], &cell.qualifier].concat()
}
