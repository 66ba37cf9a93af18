//! Parses what matches one character: brackets and escapes.

use super::reader::{CASE_INSENSITIVE, PatternChar, PatternReader, UNICODE_CASE, UNICODE_CLASSES};
use super::{case, property};
use rangebase_proto::{Result, text};
use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};

// Prices in steps.
/// Looking up a Unicode table, and joining it with others of the same class.
const TABLE: u64 = 100_000;
/// Sorting a range into a class.
const RANGE: u64 = 60;
const CASES_OF_A_LITERAL: u64 = 200;
const CASES_OF_A_RANGE: u64 = 10_000;
/// Ample for the few ranges of most brackets, so that one number bounds how many ignore Unicode's case.
const BRACKETS_IGNORING_CASE: u64 = 50_000;

pub const VERTICAL_SPACE: &[(char, char)] = &[('\n', '\r'), ('\u{85}', '\u{85}'), ('\u{2028}', '\u{2029}')];
const HORIZONTAL_SPACE: &[(char, char)] = &[
    ('\t', '\t'),
    (' ', ' '),
    ('\u{a0}', '\u{a0}'),
    ('\u{1680}', '\u{1680}'),
    ('\u{180e}', '\u{180e}'),
    ('\u{2000}', '\u{200a}'),
    ('\u{202f}', '\u{202f}'),
    ('\u{205f}', '\u{205f}'),
    ('\u{3000}', '\u{3000}'),
];

/// What a backslash introduces.
pub enum Escaped {
    Character(char),
    Class(ClassUnicode),
}

pub fn class_of(ranges: &[(char, char)]) -> ClassUnicode {
    ClassUnicode::new(ranges.iter().map(|&(low, high)| ClassUnicodeRange::new(low, high)))
}

pub fn negated(mut class: ClassUnicode) -> ClassUnicode {
    // The crate takes the surrogates between these two for a gap, and would put both into the result.
    if class.ranges().windows(2).any(|pair| (pair[0].end(), pair[1].start()) == ('\u{d7ff}', '\u{e000}')) {
        class.push(ClassUnicodeRange::new('\u{d7ff}', '\u{e000}'));
    }
    class.negate();
    class
}

type Ranges = Vec<(char, char)>;

fn ranges_of(class: &ClassUnicode) -> impl Iterator<Item = (char, char)> {
    class.iter().map(|range| (range.start(), range.end()))
}

impl PatternReader<'_> {
    /// What a literal matches, in its other cases too if case is ignored.
    pub fn cases(&mut self, literal: char, is_alone: bool) -> Result<Ranges> {
        let mut ranges = vec![(literal, literal)];
        if self.has(CASE_INSENSITIVE) && self.has(UNICODE_CASE) {
            self.pay(CASES_OF_A_LITERAL)?;
            ranges.extend(case::of_literal(literal, is_alone).map(|other| (other, other)));
        } else if self.has(CASE_INSENSITIVE) {
            ranges.extend(case::of_ascii_range(literal..=literal));
        }
        Ok(ranges)
    }

    /// After an opening bracket.
    pub fn brackets(&mut self, depth: usize) -> Result<ClassUnicode> {
        self.refuse_if_canonical()?;
        if self.has(CASE_INSENSITIVE) && self.has(UNICODE_CASE) {
            self.pay(BRACKETS_IGNORING_CASE)?;
        }
        let is_negated = self.peek_raw().is_some_and(|next| next.character == '^') && self.eat('^');
        let class = self.members(depth)?;
        self.at += 1;
        Ok(if is_negated { negated(class) } else { class })
    }

    /// Up to the closing bracket, which it leaves.
    fn members(&mut self, depth: usize) -> Result<ClassUnicode> {
        self.check_depth(depth, "brackets")?;
        let (mut ranges, mut is_first) = (Ranges::new(), true);
        while is_first || self.operator() != Some(']') {
            if self.eat_intersection() {
                let mut right = self.right_side(depth)?;
                if !is_first {
                    right.intersect(&self.united(&ranges)?);
                }
                ranges = ranges_of(&right).collect();
            } else if self.eat('[') {
                ranges.extend(ranges_of(&self.brackets(depth + 1)?));
            } else {
                self.member(&mut ranges)?;
            }
            is_first = false;
        }
        self.united(&ranges)
    }

    fn eat_intersection(&mut self) -> bool {
        let start = self.at;
        let is_next = self.eat('&') && self.eat('&');
        if !is_next {
            self.at = start;
        }
        is_next
    }

    fn right_side(&mut self, depth: usize) -> Result<ClassUnicode> {
        // In both cases Java's answer follows from no rule that it states.
        if matches!(self.operator(), Some(']' | '&')) {
            return Err(self.unsupported("an intersection with nothing on its right"));
        }
        let mut ranges = Ranges::new();
        while !matches!(self.operator(), Some(']' | '&')) {
            let class = if self.eat('[') { self.brackets(depth + 1)? } else { self.members(depth + 1)? };
            ranges.extend(ranges_of(&class));
        }
        let end = self.at;
        if self.operator() == Some('&') && !self.eat_intersection() {
            return Err(self.unsupported("a single & after an intersection"));
        }
        self.at = end;
        self.united(&ranges)
    }

    fn united(&mut self, ranges: &[(char, char)]) -> Result<ClassUnicode> {
        self.pay(RANGE * ranges.len() as u64).map(|()| class_of(ranges))
    }

    fn member(&mut self, ranges: &mut Ranges) -> Result<()> {
        let low = match self.end_of_range(false)? {
            Escaped::Character(low) => low,
            Escaped::Class(class) => {
                ranges.extend(ranges_of(&class));
                return Ok(());
            }
        };
        self.peek();
        let hyphen = self.at;
        let is_bracket = |next: PatternChar| !next.is_quoted && matches!(next.character, '[' | ']');
        if !self.eat('-') || self.peek_raw().is_some_and(is_bracket) {
            self.at = hyphen;
            ranges.extend(self.cases(low, true)?);
            return Ok(());
        }
        let high = match self.end_of_range(true)? {
            Escaped::Character(high) if high >= low => high,
            Escaped::Character(_) => return Err(self.has_wrong("an invalid character class range")),
            Escaped::Class(_) => return Err(self.has_wrong("a range that ends in a class")),
        };
        ranges.push((low, high));
        if self.has(CASE_INSENSITIVE) && self.has(UNICODE_CASE) {
            self.pay(CASES_OF_A_RANGE)?;
            ranges.extend(case::of_range(low..=high).map(|other| (other, other)));
        } else if self.has(CASE_INSENSITIVE) {
            ranges.extend(case::of_ascii_range(low..=high));
        }
        Ok(())
    }

    fn end_of_range(&mut self, is_high: bool) -> Result<Escaped> {
        match self.take() {
            None => Err(self.has_wrong("a bracket that is not closed")),
            Some(PatternChar { character: '\\', is_quoted: false, .. }) => {
                let is_v = self.peek_raw().is_some_and(|next| next.character == 'v');
                let escaped = self.escaped()?;
                let starts_range = self.peek_raw().is_some_and(|next| next.character == '-' && !next.is_quoted);
                // In a range, Java takes `\v` for the vertical tab.
                Ok(if is_v && (is_high || starts_range) { Escaped::Character('\x0b') } else { escaped })
            }
            Some(token) => Ok(Escaped::Character(token.character)),
        }
    }

    /// After a backslash, what may stand both in brackets and outside.
    pub fn escaped(&mut self) -> Result<Escaped> {
        let letter = self.take_raw().ok_or_else(|| self.has_wrong("a backslash at its end"))?;
        let class = match letter.to_ascii_lowercase() {
            lower @ ('d' | 's' | 'w') if self.has(UNICODE_CLASSES) => self.table(&format!(r"\{lower}"), "")?,
            'd' => class_of(&[('0', '9')]),
            's' => class_of(&[('\t', '\r'), (' ', ' ')]),
            'w' => class_of(&[('0', '9'), ('A', 'Z'), ('_', '_'), ('a', 'z')]),
            'h' => class_of(HORIZONTAL_SPACE),
            'v' => class_of(VERTICAL_SPACE),
            'p' => self.property()?,
            _ => return self.character(letter).map(Escaped::Character),
        };
        Ok(Escaped::Class(if letter.is_ascii_uppercase() { negated(class) } else { class }))
    }

    fn character(&mut self, letter: char) -> Result<char> {
        let code = match letter {
            '1'..='9' | 'k' => return Err(self.unsupported("a back-reference")),
            'N' => return Err(self.unsupported(r"a character's name in \N")),
            'X' => return Err(self.unsupported(r"a grapheme cluster in \X")),
            't' => Some(9),
            'n' => Some(10),
            'f' => Some(12),
            'r' => Some(13),
            'a' => Some(7),
            'e' => Some(27),
            'c' => self.take().map(|token| u32::from(token.character) ^ 64),
            '0' => {
                let most = if matches!(self.operator(), Some('0'..='3')) { 3 } else { 2 };
                Some(self.digits(8, most)).filter(|&(count, _)| count > 0).map(|(_, code)| code)
            }
            'x' if self.eat('{') => {
                Some(self.digits(16, usize::MAX)).filter(|&(count, _)| count > 0 && self.eat('}')).map(|(_, code)| code)
            }
            'x' => self.hex(2),
            'u' => match self.hex(4) {
                Some(high @ 0xd800..0xdc00) if self.eat('\\') && self.eat('u') => self.hex(4).map(|low| match low {
                    0xdc00..0xe000 => 0x10000 + ((high & 0x3ff) << 10) + (low & 0x3ff),
                    _ => high,
                }),
                code => code,
            },
            _ if letter.is_ascii_alphabetic() => return Err(self.has_wrong("an unknown escape")),
            _ => Some(letter.into()),
        };
        if matches!(code, Some(0xd800..0xe000)) {
            return Err(self.unsupported("half of a surrogate pair"));
        }
        code.and_then(char::from_u32).ok_or_else(|| self.has_wrong("an escape that names no character"))
    }

    fn hex(&mut self, digits: usize) -> Option<u32> {
        Some(self.digits(16, digits)).filter(|&(count, _)| count == digits).map(|(_, code)| code)
    }

    fn property(&mut self) -> Result<ClassUnicode> {
        self.refuse_if_canonical()?;
        let name = if self.eat('{') { self.until('}')? } else { self.take().iter().map(|it| it.character).collect() };
        // Telling whether a name is a script's takes a look-up of its own.
        self.pay(TABLE / 10)?;
        let members = property::members(&name, self.has(CASE_INSENSITIVE), self.has(UNICODE_CLASSES));
        self.table(&members.unwrap_or_default(), &name)
    }

    fn table(&mut self, members: &str, name: &str) -> Result<ClassUnicode> {
        let tables: usize = [r"\p", r"\w", r"\d", r"\s"].iter().map(|table| members.matches(table).count()).sum();
        self.pay(TABLE * tables as u64)?;
        property::table(members).ok_or_else(|| {
            self.has_wrong(&format!("the unknown or unsupported property '{}'", text::excerpt(name.as_bytes())))
        })
    }
}
