//! Java's anchors and word boundaries.
//!
//! They differ from those of `regex-automata`, whose [`Look`]s serve only as their labels in the NFA.

use super::property;
use regex_automata::util::look::{Look, LookSet};
use regex_syntax::hir::{self, Hir};
use std::sync::LazyLock;

/// What may be true of a place inside a text.
#[derive(Clone, Copy, PartialEq)]
pub enum Fact {
    LineStart,
    UnixLineStart,
    LineEnd,
    UnixLineEnd,
    LastLineEnd,
    UnixLastLineEnd,
    InsideCrLf,
    Boundary,
    UnicodeBoundary,
}

/// Each fact, whether it must hold, and the label of that.
const LABELS: [(Fact, bool, Look); 11] = [
    (Fact::LineStart, true, Look::StartCRLF),
    (Fact::UnixLineStart, true, Look::StartLF),
    (Fact::LineEnd, true, Look::EndCRLF),
    (Fact::UnixLineEnd, true, Look::EndLF),
    (Fact::LastLineEnd, true, Look::WordEndAscii),
    (Fact::UnixLastLineEnd, true, Look::WordEndUnicode),
    (Fact::InsideCrLf, false, Look::WordStartAscii),
    (Fact::Boundary, true, Look::WordAscii),
    (Fact::Boundary, false, Look::WordAsciiNegate),
    (Fact::UnicodeBoundary, true, Look::WordUnicode),
    (Fact::UnicodeBoundary, false, Look::WordUnicodeNegate),
];

/// The longest line end, so the last line ends no earlier than so many bytes before the text does.
pub const LINE_END_BYTES: usize = 3;

pub fn assert(fact: Fact, holds: bool) -> Hir {
    let label = LABELS.iter().find(|label| (label.0, label.1) == (fact, holds));
    Hir::look(label.and_then(|label| hir::Look::from_repr(label.2.as_repr())).expect("the parser asserts no other"))
}

/// The facts that one expression asks about. A set of them is a number with a bit for each.
pub struct Facts {
    asked: Vec<Fact>,
    /// Those that hold between two ASCII characters far from the end, by the kinds of both.
    in_ascii: [[u16; 4]; 4],
}

impl Facts {
    pub fn new(looks: LookSet) -> Self {
        let mut asked: Vec<_> = LABELS.iter().filter(|label| looks.contains(label.2)).map(|label| label.0).collect();
        asked.dedup();
        let mut facts = Self { asked, in_ascii: Default::default() };
        let between = |before, after| facts.work_out(&format!("{before}{after}    "), 1, &mut WordClass::default());
        facts.in_ascii = ASCII_KINDS.map(|before| ASCII_KINDS.map(|after| between(before, after)));
        facts
    }

    pub fn sets(&self) -> usize {
        1 << self.asked.len()
    }

    /// Whether none can hold before the last [`LINE_END_BYTES`].
    pub fn are_of_the_end(&self) -> bool {
        self.asked.iter().all(|fact| matches!(fact, Fact::LastLineEnd | Fact::UnixLastLineEnd))
    }

    pub fn satisfy(&self, set: u32, look: Look) -> bool {
        LABELS.iter().find(|label| label.2 == look).is_some_and(|&(fact, holds, _)| {
            self.asked.iter().position(|&asked| asked == fact).is_some_and(|bit| (set >> bit & 1 == 1) == holds)
        })
    }

    /// The set of facts that hold at `at`. Unless [`Self::are_of_the_end`], it must be called at each place in turn,
    /// with the same `last`.
    #[inline]
    pub fn at(&self, text: &str, at: usize, last: &mut WordClass) -> u16 {
        match text.as_bytes().get(at.wrapping_sub(1)..at + LINE_END_BYTES + 1) {
            Some(&[before @ ..0x80, after @ ..0x80, ..]) => self.in_ascii[ascii_kind(before)][ascii_kind(after)],
            _ if self.asked.is_empty() || !text.is_char_boundary(at) => 0,
            _ => self.work_out(text, at, last),
        }
    }

    fn work_out(&self, text: &str, at: usize, last: &mut WordClass) -> u16 {
        let (before, rest) = (text[..at].chars().next_back(), &text[at..]);
        let after = rest.chars().next();
        let is_inside_crlf = (before, after) == (Some('\r'), Some('\n'));
        let (mut left, mut right) = Default::default();
        if matches!(self.asked.last(), Some(Fact::Boundary | Fact::UnicodeBoundary)) {
            left =
                if before.is_some_and(|before| !before.is_ascii()) { *last } else { WordClass::default().then(before) };
            *last = left.then(after);
            right = *last;
            // Java looks for a mark's base by halves of characters, and finds none behind a mark that has two.
            if after.is_some_and(|after| after.len_utf16() == 2 && kind(after) == MARK | UNICODE_WORD) {
                right.is_word = left.is_base;
            }
        }
        let holds = |fact: &Fact| match fact {
            Fact::LineStart => after.is_some() && before.is_none_or(ends_line) && !is_inside_crlf,
            Fact::UnixLineStart => after.is_some() && matches!(before, None | Some('\n')),
            Fact::LineEnd => after.is_none_or(ends_line) && !is_inside_crlf,
            Fact::UnixLineEnd => matches!(after, None | Some('\n')),
            Fact::LastLineEnd => {
                rest == "\r\n" || !is_inside_crlf && after.is_none_or(|it| ends_line(it) && it.len_utf8() == rest.len())
            }
            Fact::UnixLastLineEnd => matches!(rest, "" | "\n"),
            Fact::InsideCrLf => is_inside_crlf,
            Fact::Boundary => left.is_word != right.is_word,
            Fact::UnicodeBoundary => left.is_unicode_word != right.is_unicode_word,
        };
        self.asked.iter().rev().fold(0, |set, fact| set << 1 | u16::from(holds(fact)))
    }
}

pub fn ends_line(character: char) -> bool {
    matches!(character, '\n' | '\r' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

const ASCII_KINDS: [char; 4] = [' ', 'a', '\n', '\r'];

#[inline]
fn ascii_kind(byte: u8) -> usize {
    match byte {
        b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' | b'_' => 1,
        b'\n' => 2,
        b'\r' => 3,
        _ => 0,
    }
}

/// What a character is to word boundaries. Up to Java 18, `\b` knows the letters of all scripts, though `\w` does not.
#[derive(Clone, Copy, Default)]
pub struct WordClass {
    is_word: bool,
    is_unicode_word: bool,
    /// A mark that follows it belongs to a word.
    is_base: bool,
}

impl WordClass {
    fn then(self, next: Option<char>) -> Self {
        let Some(next) = next else { return Self::default() };
        let (kind, is_short) = (kind(next), next.len_utf16() == 1);
        let is_letter = kind & LETTER_OR_DIGIT != 0 || kind & MARK != 0 && self.is_base && is_short;
        let is_unicode_word = kind & UNICODE_WORD != 0;
        Self { is_word: is_letter || next == '_', is_unicode_word, is_base: is_letter && is_short }
    }
}

const LETTER_OR_DIGIT: u8 = 1;
const MARK: u8 = 2;
const UNICODE_WORD: u8 = 4;

fn kind(character: char) -> u8 {
    static KINDS: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut kinds = vec![0; char::MAX as usize + 1];
        for (bit, members) in [(LETTER_OR_DIGIT, r"\pL\p{Nd}"), (MARK, r"\p{Mn}"), (UNICODE_WORD, r"\w")] {
            for range in property::table(members).expect("the tables are built in").iter() {
                kinds[range.start() as usize..=range.end() as usize].iter_mut().for_each(|kind| *kind |= bit);
            }
        }
        kinds
    });
    KINDS[character as usize]
}
