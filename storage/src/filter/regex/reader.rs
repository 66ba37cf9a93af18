//! The characters of a pattern, under the flags in force, and the count of the work of parsing it.

use super::assertion::ends_line;
use super::pay;
use crate::meter::Meter;
use rangebase_proto::{Code, Error, Result};

/// No expression may take more steps than this to parse, in a read or a condition.
const PARSING: u64 = 250_000_000;
const NESTING: usize = 100;

// The flags of java.util.regex.Pattern.
pub const UNIX_LINES: u32 = 1;
pub const CASE_INSENSITIVE: u32 = 2;
pub const COMMENTS: u32 = 4;
pub const MULTILINE: u32 = 8;
pub const LITERAL: u32 = 16;
pub const DOTALL: u32 = 32;
pub const UNICODE_CASE: u32 = 64;
pub const CANONICAL: u32 = 128;
pub const UNICODE_CLASSES: u32 = 256;

#[derive(Clone, Copy)]
pub struct PatternChar {
    pub character: char,
    /// It stands between `\Q` and `\E`.
    pub is_quoted: bool,
    /// The characters of the pattern up to its end.
    place: u32,
}

pub struct PatternReader<'a> {
    tokens: Vec<PatternChar>,
    pub at: usize,
    pub flags: u32,
    pub steps: u64,
    meter: &'a Meter<'a>,
}

impl<'a> PatternReader<'a> {
    /// As in Java, quoting is resolved before all else, so it holds in brackets and comments too.
    pub fn new(pattern: &str, flags: u32, meter: &'a Meter<'a>) -> Self {
        let (mut tokens, mut is_quoted) = (Vec::new(), flags & LITERAL != 0);
        let mut characters = pattern.chars().zip(1..).peekable();
        while let Some((character, place)) = characters.next() {
            let is_escape = character == '\\' && flags & LITERAL == 0;
            if is_escape && characters.next_if(|next| next.0 == if is_quoted { 'E' } else { 'Q' }).is_some() {
                is_quoted = !is_quoted;
                continue;
            }
            let escaped = characters.next_if(|_| is_escape && !is_quoted);
            let both = [(character, place)].into_iter().chain(escaped);
            tokens.extend(both.map(|(character, place)| PatternChar { character, is_quoted, place }));
        }
        let implied = if flags & UNICODE_CLASSES != 0 { UNICODE_CASE } else { 0 };
        Self { tokens, at: 0, flags: flags | implied, steps: 0, meter }
    }

    pub fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    /// The very next character, even if it is blank.
    pub fn peek_raw(&self) -> Option<PatternChar> {
        self.tokens.get(self.at).copied()
    }

    pub fn take_raw(&mut self) -> Option<char> {
        self.peek_raw().map(|token| token.character).inspect(|_| self.at += 1)
    }

    /// The next character that counts.
    pub fn peek(&mut self) -> Option<PatternChar> {
        let mut is_comment = false;
        while let Some(PatternChar { character, is_quoted, .. }) = self.peek_raw().filter(|_| self.has(COMMENTS)) {
            is_comment &= !if self.has(UNIX_LINES) { character == '\n' } else { ends_line(character) };
            is_comment |= character == '#' && !is_quoted;
            if !is_comment && (is_quoted || !matches!(character, ' ' | '\t'..='\r')) {
                break;
            }
            self.at += 1;
        }
        self.peek_raw()
    }

    pub fn take(&mut self) -> Option<PatternChar> {
        self.peek().inspect(|_| self.at += 1)
    }

    /// The next character, if it is not quoted.
    pub fn operator(&mut self) -> Option<char> {
        self.peek().filter(|token| !token.is_quoted).map(|token| token.character)
    }

    pub fn eat(&mut self, operator: char) -> bool {
        let is_next = self.operator() == Some(operator);
        self.at += usize::from(is_next);
        is_next
    }

    /// Up to `most` digits: how many there were, and their value, which stops growing at the largest.
    pub fn digits(&mut self, radix: u32, most: usize) -> (usize, u32) {
        let (mut count, mut value) = (0, 0_u32);
        while count < most
            && let Some(digit) = self.operator().and_then(|digit| digit.to_digit(radix))
        {
            (self.at, count, value) = (self.at + 1, count + 1, value.saturating_mul(radix).saturating_add(digit));
        }
        (count, value)
    }

    pub fn until(&mut self, end: char) -> Result<String> {
        let mut taken = String::new();
        self.peek();
        loop {
            match self.take_raw() {
                None => return Err(self.has_wrong("a bracket that is not closed")),
                Some(next) if next == end => return Ok(taken),
                Some(next) => taken.push(next),
            }
        }
    }

    pub fn check_depth(&self, depth: usize, what: &str) -> Result<()> {
        if depth < NESTING {
            return Ok(());
        }
        Err(self.has_wrong(&format!("more than the limit of {NESTING} levels of {what}")))
    }

    /// Counts steps of parsing, before they are taken.
    pub fn pay(&mut self, steps: u64) -> Result<()> {
        self.steps += steps;
        if self.steps > PARSING {
            let message = "the regular expression passes the limit on the work of compiling it: it has too many \
                           nested counts, alternatives, large character classes, or Unicode classes that ignore case";
            return Err(Error::new(Code::LimitExceeded, message));
        }
        pay(self.meter, steps)
    }

    pub fn has_wrong(&self, cause: &str) -> Error {
        let place = self.at.checked_sub(1).map_or(0, |last| self.tokens[last].place);
        Error::invalid(format!("the regular expression has {cause}, at character {place}"))
    }

    pub fn unsupported(&self, what: &str) -> Error {
        self.has_wrong(&format!("{what}, which is not supported"))
    }

    /// Canonical equivalence changes nothing in an expression of plain ASCII characters.
    pub fn refuse_if_canonical(&self) -> Result<()> {
        if self.has(CANONICAL) { Err(self.unsupported("the flag CANON_EQ")) } else { Ok(()) }
    }
}
