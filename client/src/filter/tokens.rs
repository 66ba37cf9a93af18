//! The words of the filter language.

use rangebase_proto::comparison::Op;
use rangebase_proto::{Error, Result, text};

/// How much of the text an error quotes, from its place onwards.
const QUOTED_BYTES: usize = 24;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token<'a> {
    Open,
    Close,
    Comma,
    Operator(Op),
    /// A name, keyword, number or boolean.
    Word(&'a str),
    /// What stands between the quotes, as written.
    Quoted(&'a [u8]),
    End,
}

pub(super) struct Tokens<'a> {
    text: &'a [u8],
    pub current: Token<'a>,
    /// Where `current` starts and ends.
    pub start: usize,
    end: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a [u8]) -> Result<Self> {
        let start = if text.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
        let mut tokens = Self { text, current: Token::End, start, end: start };
        tokens.advance()?;
        Ok(tokens)
    }

    pub fn advance(&mut self) -> Result<()> {
        let rest = self.text[self.end..].trim_ascii_start();
        self.start = self.text.len() - rest.len();
        let in_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"_.+-".contains(byte);
        let (token, length) = match rest {
            [] => (Token::End, 0),
            [b'(', ..] => (Token::Open, 1),
            [b')', ..] => (Token::Close, 1),
            [b',', ..] => (Token::Comma, 1),
            [b'<', b'=', ..] => (Token::Operator(Op::LessOrEqual), 2),
            [b'>', b'=', ..] => (Token::Operator(Op::GreaterOrEqual), 2),
            [b'!', b'=', ..] => (Token::Operator(Op::NotEqual), 2),
            [b'<', ..] => (Token::Operator(Op::Less), 1),
            [b'>', ..] => (Token::Operator(Op::Greater), 1),
            [b'=', ..] => (Token::Operator(Op::Equal), 1),
            [b'\'', inside @ ..] => {
                let length = quoted_length(inside).ok_or_else(|| self.error("this quote is never closed"))?;
                (Token::Quoted(&inside[..length]), length + 2)
            }
            [b'"', ..] | [0xe2, 0x80, 0x98 | 0x99 | 0x9c | 0x9d, ..] => {
                return Err(self.error("strings stand in plain single quotes, like 'this'"));
            }
            [first, ..] if in_word(first) => {
                let word = &rest[..rest.iter().take_while(|byte| in_word(byte)).count()];
                (Token::Word(str::from_utf8(word).unwrap_or_default()), word.len())
            }
            _ => return Err(self.error("this character has no meaning outside quotes")),
        };
        self.current = token;
        self.end = self.start + length;
        Ok(())
    }

    /// An error at the current token.
    pub fn error(&self, problem: &str) -> Error {
        self.error_at(self.start, problem)
    }

    pub fn error_at(&self, offset: usize, problem: &str) -> Error {
        let (before, after) = self.text.split_at(offset);
        let character = String::from_utf8_lossy(before).chars().count() + 1;
        let place = match after.len() {
            0 => "its end".to_owned(),
            1..=QUOTED_BYTES => format!("`{}`", text::escape(after)),
            _ => format!("`{}…`", text::escape(&after[..QUOTED_BYTES])),
        };
        Error::invalid(format!("in the filter at character {character}, {place}: {problem}"))
    }
}

/// The distance to the closing quote. A doubled quote is part of the string.
fn quoted_length(inside: &[u8]) -> Option<usize> {
    let mut length = 0;
    loop {
        match inside[length..] {
            [] => return None,
            [b'\'', b'\'', ..] => length += 2,
            [b'\'', ..] => return Some(length),
            _ => length += 1,
        }
    }
}
