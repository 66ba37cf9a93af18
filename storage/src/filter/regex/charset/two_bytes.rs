//! The East Asian charsets in which a byte from 0x80 on is a character or starts a pair.
//!
//! `encoding_rs` has the web's tables, which are later and larger editions of Java's.

use super::decode_one;
use encoding_rs::Encoding;
use std::char::REPLACEMENT_CHARACTER as BAD;
use std::sync::LazyLock;

pub struct TwoBytes {
    alone: [char; 256],
    /// By both bytes, big-endian.
    pairs: Vec<char>,
    leads: [bool; 256],
}

impl TwoBytes {
    /// `mend` turns the web's character for a pair into Java's.
    fn new(encoding: &'static Encoding, mend: fn(u16, char) -> char) -> Self {
        let alone = std::array::from_fn(|byte| if byte == 0x80 { BAD } else { decode_one(encoding, &[byte as u8]) });
        let pair = |code: u16| if code < 0x8100 { BAD } else { mend(code, decode_one(encoding, &code.to_be_bytes())) };
        let pairs: Vec<_> = (0..=u16::MAX).map(pair).collect();
        let leads = std::array::from_fn(|byte| pairs[byte << 8..][..256].iter().any(|&character| character != BAD));
        Self { alone, pairs, leads }
    }

    pub fn decode(&self, stored: &[u8]) -> String {
        let mut text = String::with_capacity(stored.len());
        let mut bytes = stored.iter().map(|&byte| usize::from(byte)).peekable();
        while let Some(first) = bytes.next() {
            // The second byte of a bad pair is read again if it can start a character.
            let belongs = |&second: &usize| {
                self.leads[first]
                    && (self.pairs[first << 8 | second] != BAD || !self.leads[second] && self.alone[second] == BAD)
            };
            text.push(bytes.next_if(belongs).map_or(self.alone[first], |second| self.pairs[first << 8 | second]));
        }
        text
    }
}

fn is_euc(code: u16) -> bool {
    code.to_be_bytes().iter().all(|&byte| byte > 0xa0)
}

pub static GBK: LazyLock<TwoBytes> = LazyLock::new(|| {
    TwoBytes::new(encoding_rs::GBK, |code, character| {
        // Java keeps these in the private use area, from which GB 18030 has moved them.
        let private = |first: u16, start: u32| char::from_u32(start + u32::from(code - first)).unwrap_or(BAD);
        match code {
            0xa3a0 => '\u{e5e5}',
            0xa6d9..=0xa6df => private(0xa6d9, 0xe78d),
            0xa6ec..=0xa6ed => private(0xa6ec, 0xe794),
            0xa6f3 => '\u{e796}',
            0xa892 => '\u{2641}',
            0xa8bc => '\u{e7c7}',
            0xa8bf => '\u{e7c8}',
            0xa989..=0xa995 => private(0xa989, 0xe7e7),
            0xfe50..=0xfe7e => private(0xfe50, 0xe815),
            0xfe80..=0xfea0 => private(0xfe80, 0xe844),
            _ => character,
        }
    })
});

pub static GB2312: LazyLock<TwoBytes> = LazyLock::new(|| {
    TwoBytes::new(encoding_rs::GBK, |code, character| match code {
        0xa1a4 => '\u{30fb}',
        0xa1aa => '\u{2015}',
        0xa2a1..=0xa2aa | 0xa2e3 | 0xa6d9..=0xa6f5 | 0xa8bb..=0xa8c0 => BAD,
        _ if !is_euc(code) || ('\u{e000}'..'\u{f900}').contains(&character) => BAD,
        _ => character,
    })
});

pub static EUC_KR: LazyLock<TwoBytes> = LazyLock::new(|| {
    TwoBytes::new(encoding_rs::EUC_KR, |code, character| match code {
        0xa2e8 => '\u{327e}',
        _ if is_euc(code) => character,
        _ => BAD,
    })
});

pub static SHIFT_JIS: LazyLock<TwoBytes> = LazyLock::new(|| {
    TwoBytes::new(encoding_rs::SHIFT_JIS, |code, character| match code {
        0x815c => '\u{2014}',
        0x8160 => '\u{301c}',
        0x8161 => '\u{2016}',
        0x817c => '\u{2212}',
        0x8191 => '\u{a2}',
        0x8192 => '\u{a3}',
        0x81ca => '\u{ac}',
        0x8700..0x8800 | 0xeb00.. => BAD,
        _ => character,
    })
});

pub static WINDOWS_31J: LazyLock<TwoBytes> =
    LazyLock::new(|| TwoBytes::new(encoding_rs::SHIFT_JIS, |_, character| character));
