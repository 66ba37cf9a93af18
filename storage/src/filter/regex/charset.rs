//! Reads stored bytes as text, as Java's `new String(bytes, charset)` does, with what it makes of malformed ones.

mod two_bytes;

use encoding_rs::Encoding;
use rangebase_proto::{Error, Regex, Result, text};
use std::borrow::Cow;
use std::char::REPLACEMENT_CHARACTER as BAD;
use two_bytes::{EUC_KR, GB2312, GBK, SHIFT_JIS, TwoBytes, WINDOWS_31J};

/// A pattern names its charset by starting so. A field for it would be skipped by older servers, which refuse this.
const PREFIX: &str = "(?charset=";

pub enum Charset {
    Utf8,
    /// With no order given, a mark at the start tells it.
    Utf16 {
        is_little_endian: Option<bool>,
    },
    /// The characters of the bytes from 0x80 on.
    OneByte(Box<[char; 128]>),
    TwoBytes(&'static TwoBytes),
}

impl Charset {
    /// The charset that `source` asks for, and its pattern without that prefix.
    pub fn of(source: &Regex) -> Result<(Self, &str)> {
        let is_literal = source.flags & super::reader::LITERAL != 0;
        let named = source.pattern.strip_prefix(PREFIX).filter(|_| !is_literal).and_then(|rest| rest.split_once(')'));
        let (name, pattern) = named.unwrap_or((if source.latin1 { "ISO-8859-1" } else { "UTF-8" }, &source.pattern));
        let charset = Self::named(name).ok_or_else(|| {
            let name = text::excerpt(name.as_bytes());
            Error::invalid(format!("Rangebase does not offer regular expressions over the charset {name}"))
        })?;
        Ok((charset, pattern))
    }

    fn named(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase().replace(['-', '_'], "");
        let one_byte = |character: &dyn Fn(u8) -> char| {
            Some(Self::OneByte(Box::new(std::array::from_fn(|low| character(0x80 | low as u8)))))
        };
        let iso = |part: &str| match part {
            "1" => one_byte(&char::from),
            // The web's standard puts the Windows code page in its place, which differs in the control characters.
            "9" => {
                one_byte(&|byte| if byte < 0xa0 { byte.into() } else { decode_one(encoding_rs::WINDOWS_1254, &[byte]) })
            }
            "2" | "3" | "4" | "5" | "6" | "7" | "8" | "13" | "15" | "16" => {
                let encoding = Encoding::for_label(format!("iso-8859-{part}").as_bytes())?;
                one_byte(&|byte| decode_one(encoding, &[byte]))
            }
            _ => None,
        };
        let after = |prefixes: &[&str]| prefixes.iter().find_map(|prefix| name.strip_prefix(prefix));
        match &name[..] {
            "utf8" | "unicode11utf8" => Some(Self::Utf8),
            "utf16" | "unicode" | "unicodebig" => Some(Self::Utf16 { is_little_endian: None }),
            "utf16be" | "xutf16be" | "unicodebigunmarked" => Some(Self::Utf16 { is_little_endian: Some(false) }),
            "utf16le" | "xutf16le" | "unicodelittleunmarked" => Some(Self::Utf16 { is_little_endian: Some(true) }),
            "usascii" | "ascii" | "ascii7" | "us" | "646" | "iso646us" | "ansix3.41968" | "ansix3.41986" | "cp367"
            | "ibm367" | "csascii" | "isoir6" | "iso646.irv:1991" | "iso646.irv:1983" => one_byte(&|_| BAD),
            "latin1" | "l1" | "819" | "cp819" | "ibm819" | "csisolatin1" | "isoir100" | "iso88591:1987" => iso("1"),
            "latin2" | "l2" => iso("2"),
            "latin5" | "l5" => iso("9"),
            "latin9" | "latin0" | "l9" => iso("15"),
            "koi8r" | "koi8" => one_byte(&|byte| decode_one(encoding_rs::KOI8_R, &[byte])),
            "ibm866" | "cp866" => one_byte(&|byte| decode_one(encoding_rs::IBM866, &[byte])),
            "gbk" | "cp936" | "windows936" => Some(Self::TwoBytes(&GBK)),
            "gb2312" | "euccn" | "gb231280" => Some(Self::TwoBytes(&GB2312)),
            "euckr" | "ksc5601" | "ksc56011987" => Some(Self::TwoBytes(&EUC_KR)),
            "shiftjis" | "sjis" => Some(Self::TwoBytes(&SHIFT_JIS)),
            "windows31j" | "ms932" | "windows932" => Some(Self::TwoBytes(&WINDOWS_31J)),
            _ if let Some(page) = after(&["windows125", "cp125"]) => {
                let encoding = Encoding::for_label(format!("windows-125{page}").as_bytes())?;
                // The web's standard fills a code page's gaps, which Java leaves.
                one_byte(&|byte| match decode_one(encoding, &[byte]) {
                    '\u{80}'..='\u{9f}' | '\u{5ba}' => BAD,
                    character => character,
                })
            }
            _ => iso(after(&["iso8859", "8859"])?),
        }
    }

    /// The bytes themselves, if they are the text.
    pub fn unchanged<'a>(&self, stored: &'a [u8]) -> Option<&'a str> {
        str::from_utf8(stored).ok().filter(|text| match self {
            Self::Utf8 => true,
            Self::Utf16 { .. } => false,
            Self::OneByte(_) | Self::TwoBytes(_) => text.is_ascii(),
        })
    }

    pub fn decode(&self, stored: &[u8]) -> String {
        match self {
            Self::Utf8 => utf8(stored),
            Self::Utf16 { is_little_endian } => utf16(stored, *is_little_endian),
            Self::OneByte(high) => stored
                .iter()
                .map(|&byte| if byte < 0x80 { byte.into() } else { high[usize::from(byte & 0x7f)] })
                .collect(),
            Self::TwoBytes(table) => table.decode(stored),
        }
    }
}

fn decode_one(encoding: &'static Encoding, bytes: &[u8]) -> char {
    let text = encoding.decode_without_bom_handling_and_without_replacement(bytes).unwrap_or(Cow::Borrowed(""));
    text.parse().unwrap_or(BAD)
}

/// Java differs from the standard library in taking an encoded surrogate for one bad character, not three.
fn utf8(mut rest: &[u8]) -> String {
    let mut text = String::with_capacity(rest.len());
    while let Some(chunk) = rest.utf8_chunks().next() {
        text += chunk.valid();
        rest = &rest[chunk.valid().len()..];
        let bad_bytes = match rest {
            [] => break,
            [0xed, 0xa0..=0xbf, 0x80..=0xbf, ..] => 3,
            [0xed, 0xa0..=0xbf, ..] => 2,
            _ => chunk.invalid().len(),
        };
        text.push(BAD);
        rest = &rest[bad_bytes..];
    }
    text
}

fn utf16(stored: &[u8], is_little_endian: Option<bool>) -> String {
    let (is_little_endian, stored) = match (is_little_endian, stored) {
        (None, [0xff, 0xfe, rest @ ..]) => (true, rest),
        (None, [0xfe, 0xff, rest @ ..]) => (false, rest),
        (given, _) => (given == Some(true), stored),
    };
    let (pairs, odd) = stored.as_chunks();
    let mut units =
        pairs.iter().map(|&pair| if is_little_endian { u16::from_le_bytes(pair) } else { u16::from_be_bytes(pair) });
    let mut text = String::with_capacity(stored.len());
    while let Some(unit) = units.next() {
        // A first half takes the next unit with it, whatever that is, or else the odd byte.
        let second = match (0xd800..0xdc00).contains(&unit).then(|| units.next()) {
            Some(None) => return text + "\u{fffd}",
            second => second.flatten(),
        };
        text.push(char::decode_utf16([unit].into_iter().chain(second)).next().and_then(Result::ok).unwrap_or(BAD));
    }
    text.extend(odd.first().map(|_| BAD));
    text
}
