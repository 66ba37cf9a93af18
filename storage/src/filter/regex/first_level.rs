//! Regular expressions as release 42b44ae read them, respelled for `regex-automata`.
//!
//! Every replica must get the same result for a condition of the first feature level, so this file's bugs must stay.

use super::reader::{
    CASE_INSENSITIVE, COMMENTS, DOTALL, LITERAL, MULTILINE, UNICODE_CASE, UNICODE_CLASSES, UNIX_LINES,
};
use rangebase_proto::{Error, Regex, Result};
use std::fmt::Write;

const NESTING: usize = 100;

const LINE_ENDS: &str = r"\n\r\x{85}\x{2028}\x{2029}";
const HORIZONTAL_SPACE: &str = r" \t\x{a0}\x{1680}\x{180e}\x{2000}-\x{200a}\x{202f}\x{205f}\x{3000}";
const VERTICAL_SPACE: &str = r"\n-\r\x{85}\x{2028}\x{2029}";

/// The expression in the syntax of `regex-automata`.
pub fn respell(source: &Regex) -> Result<String> {
    let mut speller = Speller { rest: &source.pattern, flags: source.flags, ..Speller::default() };
    speller.pattern().map_err(|cause| {
        let place = source.pattern[..source.pattern.len() - speller.rest.len()].chars().count();
        Error::invalid(format!("the regular expression has {cause}, at character {place}"))
    })?;
    Ok(speller.out)
}

/// The error is what the expression has that is wrong.
type Spelled<T = ()> = std::result::Result<T, &'static str>;

/// What a backslash introduces.
enum Escape {
    Character(char),
    /// Spelled in brackets.
    Class(String),
}

#[derive(Default)]
struct Speller<'a> {
    rest: &'a str,
    flags: u32,
    /// Between `\Q` and `\E`.
    quoting: bool,
    out: String,
}

impl Speller<'_> {
    fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn take(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    fn take_until(&mut self, end: char) -> Spelled<String> {
        let (taken, rest) = self.rest.split_once(end).ok_or("a bracket that is not closed")?;
        self.rest = rest;
        Ok(taken.to_owned())
    }

    /// The next character that counts, and whether it is quoted.
    fn token(&mut self) -> Option<(char, bool)> {
        loop {
            if !self.has(LITERAL) && self.eat(if self.quoting { r"\E" } else { r"\Q" }) {
                self.quoting = !self.quoting;
                continue;
            }
            match self.take()? {
                next if self.quoting || self.has(LITERAL) => return Some((next, true)),
                '#' if self.has(COMMENTS) => self.rest = self.rest.split_once('\n').map_or("", |(_, rest)| rest),
                ' ' | '\t'..='\r' if self.has(COMMENTS) => {}
                next => return Some((next, false)),
            }
        }
    }

    fn pattern(&mut self) -> Spelled {
        // The flags to go back to at the end of each open group.
        let mut outer_flags = Vec::new();
        while let Some((next, quoted)) = self.token() {
            match next {
                _ if quoted => self.literal(next),
                '(' if outer_flags.len() >= NESTING => return Err("more than the limit of 100 levels of groups"),
                '(' => {
                    let flags = self.flags;
                    if self.group()? {
                        outer_flags.push(flags);
                        self.out.push_str("(?:");
                    }
                }
                ')' => {
                    self.flags = outer_flags.pop().ok_or("a closing parenthesis too many")?;
                    self.out.push(')');
                }
                '[' => {
                    let class = self.class(0)?;
                    self.folded(&class);
                }
                '*' | '+' | '?' | '{' => self.repetition(next)?,
                '|' => self.out.push('|'),
                '.' if self.has(DOTALL) => self.out.push_str("(?s:.)"),
                '.' if self.has(UNIX_LINES) => self.out.push_str(r"[^\n]"),
                '.' => _ = write!(self.out, "[^{LINE_ENDS}]"),
                '^' | '$' if self.has(MULTILINE) => {
                    let mode = if self.has(UNIX_LINES) { "m" } else { "mR" };
                    _ = write!(self.out, "(?{mode}:{next})");
                }
                '^' => self.out.push_str(r"\A"),
                '$' => self.end_of_last_line(),
                '\\' => self.escape()?,
                _ => self.literal(next),
            }
        }
        if outer_flags.is_empty() { Ok(()) } else { Err("a group that is not closed") }
    }

    /// Java's `$` also matches before a line end that ends the text.
    fn end_of_last_line(&mut self) {
        let ending = if self.has(UNIX_LINES) { r"\n".to_owned() } else { format!(r"\r\n|[{LINE_ENDS}]") };
        _ = write!(self.out, r"(?:(?:{ending})?\z)");
    }

    /// After a parenthesis. Tells whether a group begins, which it does not if there are only flags.
    fn group(&mut self) -> Spelled<bool> {
        if !self.eat("?") {
            return Ok(true);
        }
        if ["=", "!", "<=", "<!", ">"].iter().any(|kind| self.rest.starts_with(kind)) {
            return Err("a look-around or an atomic group, which is not supported");
        }
        if self.eat("<") {
            return self.take_until('>').map(|_| true);
        }
        let mut setting = true;
        loop {
            let flag = match self.take().ok_or("a group that is not closed")? {
                ':' => return Ok(true),
                ')' => return Ok(false),
                '-' => {
                    setting = false;
                    continue;
                }
                'd' => UNIX_LINES,
                'i' => CASE_INSENSITIVE,
                'x' => COMMENTS,
                'm' => MULTILINE,
                's' => DOTALL,
                'u' => UNICODE_CASE,
                'U' => UNICODE_CLASSES,
                _ => return Err("an unknown flag"),
            };
            self.flags = if setting { self.flags | flag } else { self.flags & !flag };
        }
    }

    fn repetition(&mut self, first: char) -> Spelled {
        self.out.push(first);
        if first == '{' {
            let counts = self.take_until('}')?;
            if !counts.starts_with(|first: char| first.is_ascii_digit()) {
                return Err("a repetition without a count");
            }
            _ = write!(self.out, "{counts}}}");
        }
        if self.eat("+") {
            return Err("a possessive repetition, which is not supported");
        }
        // Whether there is a match does not depend on reluctance.
        self.eat("?");
        Ok(())
    }

    fn literal(&mut self, character: char) {
        if self.has(CASE_INSENSITIVE) {
            let class = format!("[{}]", self.range(character, character));
            self.folded(&class);
        } else {
            _ = write!(self.out, r"\x{{{:x}}}", u32::from(character));
        }
    }

    fn folded(&mut self, class: &str) {
        let folds = self.has(CASE_INSENSITIVE) && self.has(UNICODE_CASE | UNICODE_CLASSES);
        _ = if folds { write!(self.out, "(?i:{class})") } else { write!(self.out, "{class}") };
    }

    /// As it stands in brackets. Unless asked for more, Java ignores the case of ASCII letters alone.
    fn range(&self, low: char, high: char) -> String {
        let spell = |low: u32, high: u32| format!(r"\x{{{low:x}}}-\x{{{high:x}}}");
        let mut spelled = spell(low.into(), high.into());
        for (first, last) in [('a', 'z'), ('A', 'Z')] {
            let (low, high) = (low.max(first), high.min(last));
            if self.has(CASE_INSENSITIVE) && low <= high {
                spelled += &spell(u32::from(low) ^ 0x20, u32::from(high) ^ 0x20);
            }
        }
        spelled
    }

    /// After an opening bracket.
    fn class(&mut self, depth: usize) -> Spelled<String> {
        if depth >= NESTING {
            return Err("more than the limit of 100 levels of brackets");
        }
        let mut class = String::from(if self.eat("^") { "[^" } else { "[" });
        let empty = class.len();
        loop {
            let low = match self.token().ok_or("a bracket that is not closed")? {
                (']', false) if class.len() > empty => return Ok(class + "]"),
                ('[', false) => Escape::Class(self.class(depth + 1)?),
                ('&', false) if self.eat("&") => Escape::Class("&&".to_owned()),
                ('\\', false) => self.escaped()?,
                (character, _) => Escape::Character(character),
            };
            class += &match low {
                Escape::Class(inner) => inner,
                Escape::Character(low) => {
                    let high = self.range_end()?.unwrap_or(low);
                    self.range(low, high)
                }
            };
        }
    }

    fn range_end(&mut self) -> Spelled<Option<char>> {
        if self.quoting && self.eat(r"\E") {
            self.quoting = false;
        }
        if self.quoting || self.rest.starts_with("-]") || self.rest.starts_with("-[") || !self.eat("-") {
            return Ok(None);
        }
        match self.token().ok_or("a bracket that is not closed")? {
            ('\\', false) => match self.escaped()? {
                Escape::Character(high) => Ok(Some(high)),
                Escape::Class(_) => Err("a range that ends in a class"),
            },
            (high, _) => Ok(Some(high)),
        }
    }

    /// After a backslash outside brackets.
    fn escape(&mut self) -> Spelled {
        let words = if self.has(UNICODE_CLASSES) { "u" } else { "-u" };
        match () {
            _ if self.eat("A") || self.eat("G") => self.out.push_str(r"\A"),
            _ if self.eat("z") => self.out.push_str(r"\z"),
            _ if self.eat("Z") => self.end_of_last_line(),
            _ if self.eat("b") => _ = write!(self.out, r"(?{words}:\b)"),
            _ if self.eat("B") => _ = write!(self.out, r"(?{words}:\B)"),
            _ if self.eat("R") => _ = write!(self.out, r"(?:\r\n|[{VERTICAL_SPACE}])"),
            _ => match self.escaped()? {
                Escape::Character(character) => self.literal(character),
                Escape::Class(class) => self.folded(&class),
            },
        }
        Ok(())
    }

    /// After a backslash, what may stand both in brackets and outside.
    fn escaped(&mut self) -> Spelled<Escape> {
        let letter = self.take().ok_or("a backslash at its end")?;
        let unicode = self.has(UNICODE_CLASSES);
        let class = |members: &str| {
            Ok(Escape::Class(format!("[{}{members}]", if letter.is_ascii_uppercase() { "^" } else { "" })))
        };
        let code = match letter {
            'd' | 'D' => return class(if unicode { r"\d" } else { "0-9" }),
            's' | 'S' => return class(if unicode { r"\s" } else { r" \t-\r" }),
            'w' | 'W' => return class(if unicode { r"\w" } else { "0-9A-Za-z_" }),
            'h' | 'H' => return class(HORIZONTAL_SPACE),
            'v' | 'V' => return class(VERTICAL_SPACE),
            'p' | 'P' => return class(&self.property()?),
            '1'..='9' | 'k' => return Err("a back-reference, which is not supported"),
            't' => 9,
            'n' => 10,
            'f' => 12,
            'r' => 13,
            'a' => 7,
            'e' => 27,
            'c' => u32::from(self.take().ok_or("a control escape without its letter")?) ^ 64,
            '0' => {
                let most = if self.rest.starts_with(['0', '1', '2', '3']) { 3 } else { 2 };
                let digits = self.rest.bytes().take(most).take_while(|digit| (b'0'..=b'7').contains(digit)).count();
                self.number(digits, 8)?
            }
            'x' if self.eat("{") => u32::from_str_radix(&self.take_until('}')?, 16).map_err(|_| BAD_NUMBER)?,
            'x' => self.number(2, 16)?,
            'u' => match self.number(4, 16)? {
                high @ 0xd800..0xdc00 if self.eat(r"\u") => {
                    0x10000 + ((high & 0x3ff) << 10) + (self.number(4, 16)? & 0x3ff)
                }
                code => code,
            },
            _ if letter.is_ascii_alphabetic() => return Err("an unknown escape"),
            _ => letter.into(),
        };
        char::from_u32(code).map(Escape::Character).ok_or(BAD_NUMBER)
    }

    fn number(&mut self, digits: usize, radix: u32) -> Spelled<u32> {
        let (digits, rest) = self.rest.split_at_checked(digits).ok_or(BAD_NUMBER)?;
        self.rest = rest;
        u32::from_str_radix(digits, radix).map_err(|_| BAD_NUMBER)
    }

    fn property(&mut self) -> Spelled<String> {
        let name =
            if self.eat("{") { self.take_until('}')? } else { self.take().map(String::from).unwrap_or_default() };
        Ok(match &name[..] {
            "Lower" | "Upper" if self.has(CASE_INSENSITIVE) && !self.has(UNICODE_CLASSES) => "[:alpha:]".to_owned(),
            "Lower" | "Upper" | "Alpha" | "Digit" | "Punct" | "Space" | "Cntrl" if self.has(UNICODE_CLASSES) => {
                format!(r"\p{{{name}}}")
            }
            "Alnum" if self.has(UNICODE_CLASSES) => r"\p{Alpha}\d".to_owned(),
            "Lower" | "Upper" | "ASCII" | "Alpha" | "Digit" | "Alnum" | "Punct" | "Graph" | "Print" | "Blank"
            | "Cntrl" | "XDigit" | "Space" => format!("[:{}:]", name.to_lowercase()),
            _ => format!(r"\p{{{}}}", name.trim_start_matches("Is").trim_start_matches("java")),
        })
    }
}

const BAD_NUMBER: &str = "an escape that names no character";
