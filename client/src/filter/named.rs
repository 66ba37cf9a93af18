//! The filters that have a string form, and their arguments.

use super::tokens::{Token, Tokens};
use bytes::Bytes;
use rangebase_proto::comparison::{Comparator, Op};
use rangebase_proto::filter::Kind;
use rangebase_proto::{
    ByteStrings, ColumnPaginationFilter, ColumnRangeFilter, ColumnValueFilter, Comparison, DependentColumnFilter,
    Empty, Error, KeyOnlyFilter, RandomRowFilter, Regex, Result, SingleColumnValueFilter, TimestampsFilter,
};
use std::str::FromStr;

/// Bits of `java.util.regex.Pattern`. HBase's comparator sets `DOTALL` unless told otherwise.
pub(super) const CASE_INSENSITIVE: u32 = 2;
pub(super) const DOTALL: u32 = 32;

pub(super) struct Form {
    name: &'static str,
    example: &'static str,
    pub read: fn(&mut Arguments<'_, '_>) -> Result<Kind>,
}

impl Form {
    pub fn usage(&self) -> String {
        format!("{}({})", self.name, self.example)
    }
}

const COMPARISON: &str = "=, 'binary:abc'";
const COLUMN_TEST: &str = "'family', 'qualifier', =, 'binary:abc'[, filterIfMissing, latestVersionOnly]";

static FORMS: &[Form] = &[
    Form { name: "RowFilter", example: COMPARISON, read: |given| Ok(Kind::Row(given.comparison()?)) },
    Form { name: "FamilyFilter", example: COMPARISON, read: |given| Ok(Kind::Family(given.comparison()?)) },
    Form { name: "QualifierFilter", example: COMPARISON, read: |given| Ok(Kind::Qualifier(given.comparison()?)) },
    Form { name: "ValueFilter", example: COMPARISON, read: |given| Ok(Kind::Value(given.comparison()?)) },
    Form { name: "SingleColumnValueFilter", example: COLUMN_TEST, read: |given| single_column_value(given, false) },
    Form {
        name: "SingleColumnValueExcludeFilter",
        example: COLUMN_TEST,
        read: |given| single_column_value(given, true),
    },
    Form { name: "ColumnValueFilter", example: "'family', 'qualifier', =, 'binary:abc'", read: column_value },
    Form {
        name: "DependentColumnFilter",
        example: "'family', 'qualifier'[, dropDependentColumn[, =, 'binary:abc']]",
        read: dependent_column,
    },
    Form { name: "PrefixFilter", example: "'abc'", read: |given| Ok(Kind::Prefix(given.string()?)) },
    Form { name: "InclusiveStopFilter", example: "'abc'", read: |given| Ok(Kind::InclusiveStop(given.string()?)) },
    Form { name: "PageFilter", example: "10", read: |given| Ok(Kind::Page(given.number()?)) },
    Form {
        name: "ColumnPrefixFilter",
        example: "'abc'",
        read: |given| Ok(Kind::ColumnPrefixes(ByteStrings { values: vec![given.string()?] })),
    },
    Form {
        name: "MultipleColumnPrefixFilter",
        example: "'abc', 'xyz'",
        read: |given| Ok(Kind::ColumnPrefixes(ByteStrings { values: given.rest(Arguments::string)? })),
    },
    Form { name: "ColumnRangeFilter", example: "'min', true, 'max', false", read: column_range },
    Form { name: "ColumnPaginationFilter", example: "limit, offset", read: column_pagination },
    Form { name: "ColumnCountGetFilter", example: "10", read: |given| Ok(Kind::ColumnCount(given.number()?)) },
    Form {
        name: "KeyOnlyFilter",
        example: "[lengthAsValue]",
        read: |given| Ok(Kind::KeyOnly(KeyOnlyFilter { length_as_value: given.has_more() && given.boolean()? })),
    },
    Form { name: "FirstKeyOnlyFilter", example: "", read: |_| Ok(Kind::FirstKeyOnly(Empty {})) },
    Form {
        name: "FirstKeyValueMatchingQualifiersFilter",
        example: "'abc', 'xyz'",
        read: |given| Ok(Kind::FirstKeyMatchingQualifiers(ByteStrings { values: given.rest(Arguments::string)? })),
    },
    Form {
        name: "TimestampsFilter",
        example: "1000, 2000",
        read: |given| Ok(Kind::Timestamps(TimestampsFilter { timestamps: given.rest(Arguments::number)? })),
    },
    Form {
        name: "RandomRowFilter",
        example: "0.5",
        read: |given| Ok(Kind::RandomRow(RandomRowFilter { chance: given.number()? })),
    },
];

/// Fails with a hint for the user.
pub(super) fn find(name: &str) -> Result<&'static Form, String> {
    if let Some(form) = FORMS.iter().find(|form| form.name.eq_ignore_ascii_case(name)) {
        return Ok(form);
    }
    let shared =
        |form: &&Form| form.name.bytes().zip(name.bytes()).take_while(|(a, b)| a.eq_ignore_ascii_case(b)).count();
    Err(match FORMS.iter().max_by_key(shared).filter(|form| shared(form) >= 3) {
        Some(nearest) => format!("no filter has this name; the nearest is {}", nearest.usage()),
        None => "expected a filter, such as PrefixFilter('abc')".to_owned(),
    })
}

fn single_column_value(given: &mut Arguments<'_, '_>, exclude_column: bool) -> Result<Kind> {
    let (family, qualifier, comparison) = (given.string()?, given.string()?, Some(given.comparison()?));
    let (filter_if_missing, latest_version_only) =
        if given.has_more() { (given.boolean()?, given.boolean()?) } else { (false, true) };
    Ok(Kind::SingleColumnValue(SingleColumnValueFilter {
        family,
        qualifier,
        comparison,
        filter_if_missing,
        latest_version_only,
        exclude_column,
    }))
}

fn column_value(given: &mut Arguments<'_, '_>) -> Result<Kind> {
    let (family, qualifier, comparison) = (given.string()?, given.string()?, Some(given.comparison()?));
    Ok(Kind::ColumnValue(ColumnValueFilter { family, qualifier, comparison }))
}

fn dependent_column(given: &mut Arguments<'_, '_>) -> Result<Kind> {
    let (family, qualifier) = (given.string()?, given.string()?);
    let drop_dependent_column = given.has_more() && given.boolean()?;
    let comparison = given.has_more().then(|| given.comparison()).transpose()?;
    Ok(Kind::DependentColumn(DependentColumnFilter { family, qualifier, drop_dependent_column, comparison }))
}

fn column_range(given: &mut Arguments<'_, '_>) -> Result<Kind> {
    let (min, min_inclusive, max, max_inclusive) =
        (given.string()?, given.boolean()?, given.string()?, given.boolean()?);
    Ok(Kind::ColumnRange(ColumnRangeFilter { min, min_inclusive, max, max_inclusive }))
}

fn column_pagination(given: &mut Arguments<'_, '_>) -> Result<Kind> {
    let (limit, offset) = (given.number()?, given.number()?);
    Ok(Kind::ColumnPagination(ColumnPaginationFilter { limit, offset, from_qualifier: None }))
}

/// Reads one filter's arguments, in order, up to its closing parenthesis.
pub(super) struct Arguments<'t, 'a> {
    tokens: &'t mut Tokens<'a>,
    form: &'static Form,
    escapes: bool,
    first: bool,
}

impl<'t, 'a> Arguments<'t, 'a> {
    pub fn new(tokens: &'t mut Tokens<'a>, form: &'static Form, escapes: bool) -> Self {
        Self { tokens, form, escapes, first: true }
    }

    fn has_more(&self) -> bool {
        if self.first {
            !matches!(self.tokens.current, Token::Close | Token::End)
        } else {
            self.tokens.current == Token::Comma
        }
    }

    fn rest<T>(&mut self, read: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        std::iter::from_fn(|| self.has_more().then(|| read(self))).collect()
    }

    /// Takes the next argument if `accept` does, and returns it with its offset in the text.
    fn take<T>(&mut self, wanted: &str, accept: impl FnOnce(&Token<'a>) -> Option<T>) -> Result<(T, usize)> {
        if !std::mem::take(&mut self.first) {
            if self.tokens.current != Token::Comma {
                return Err(self.expected(&format!("a comma and {wanted}")));
            }
            self.tokens.advance()?;
        }
        let taken = (accept(&self.tokens.current).ok_or_else(|| self.expected(wanted))?, self.tokens.start);
        self.tokens.advance()?;
        Ok(taken)
    }

    fn expected(&self, wanted: &str) -> Error {
        self.tokens.error(&format!("expected {wanted}, as in {}", self.form.usage()))
    }

    fn word<T>(&mut self, wanted: &str, read: impl FnOnce(&str) -> Option<T>) -> Result<T> {
        Ok(self.take(wanted, |token| if let Token::Word(word) = token { read(word) } else { None })?.0)
    }

    fn number<T: FromStr>(&mut self) -> Result<T> {
        let starts_well = |word: &&str| word.starts_with(|first: char| first.is_ascii_digit() || first == '.');
        self.word("a number from 0 that is not too large", |word| Some(word).filter(starts_well)?.parse().ok())
    }

    fn boolean(&mut self) -> Result<bool> {
        self.word("true or false", |word| word.to_ascii_lowercase().parse().ok())
    }

    /// The text between the quotes, and its offset.
    fn quoted(&mut self, wanted: &str) -> Result<(&'a [u8], usize)> {
        let (written, quote) =
            self.take(wanted, |token| if let Token::Quoted(text) = token { Some(*text) } else { None })?;
        Ok((written, quote + 1))
    }

    fn string(&mut self) -> Result<Bytes> {
        let (written, offset) = self.quoted("a string in single quotes")?;
        Ok(self.unquote(written, offset, false)?.into())
    }

    fn comparison(&mut self) -> Result<Comparison> {
        let operator = |token: &Token<'_>| if let Token::Operator(op) = token { Some(*op) } else { None };
        let (op, op_offset) = self.take("one of < <= = != >= >", operator)?;
        let (written, offset) = self.quoted("a comparator in single quotes")?;
        let colon = written.iter().position(|&byte| byte == b':');
        let (kind, operand) = colon.map_or((&[][..], written), |colon| (&written[..colon], &written[colon + 1..]));
        let operand_offset = offset + kind.len() + 1;
        let bytes = || self.unquote(operand, operand_offset, false);
        let comparator = match &kind.to_ascii_lowercase()[..] {
            b"binary" => Comparator::Binary(bytes()?.into()),
            b"binaryprefix" => Comparator::BinaryPrefix(bytes()?.into()),
            b"substring" => Comparator::Substring(
                String::from_utf8(bytes()?).map_err(|_| self.tokens.error_at(offset, "a substring must be UTF-8"))?,
            ),
            b"regexstring" => self.regex(operand, operand_offset, DOTALL)?,
            b"regexstringnocase" => self.regex(operand, operand_offset, DOTALL | CASE_INSENSITIVE)?,
            _ => {
                let kinds = "binary:, binaryprefix:, substring:, regexstring: or regexstringnocase:";
                return Err(self.tokens.error_at(offset, &format!("a comparator starts with {kinds}")));
            }
        };
        if matches!(comparator, Comparator::Substring(_) | Comparator::Regex(_))
            && !matches!(op, Op::Equal | Op::NotEqual)
        {
            return Err(self.tokens.error_at(op_offset, "substrings and regular expressions take only = and !="));
        }
        Ok(Comparison { op: op.into(), comparator: Some(comparator) })
    }

    /// A pattern that holds bytes and not text is matched against bytes, one character each.
    fn regex(&self, written: &[u8], offset: usize, flags: u32) -> Result<Comparator> {
        let bytes = self.unquote(written, offset, true)?;
        let high_bytes = |bytes: &[u8]| bytes.iter().filter(|byte| !byte.is_ascii()).count();
        let text = str::from_utf8(&bytes).ok().filter(|_| high_bytes(&bytes) == high_bytes(written));
        let pattern = text.map_or_else(|| bytes.iter().copied().map(char::from).collect(), str::to_owned);
        Ok(Comparator::Regex(Regex { pattern, flags, latin1: text.is_none() }))
    }

    /// In a `regex`, a backslash that does not start `\xNN` belongs to the pattern.
    fn unquote(&self, written: &[u8], offset: usize, regex: bool) -> Result<Vec<u8>> {
        let digit = |byte: &u8| char::from(*byte).to_digit(16);
        let mut bytes = Vec::with_capacity(written.len());
        let (mut rest, mut is_literal) = (written, !regex);
        loop {
            let (byte, length) = match rest {
                [] => return Ok(bytes),
                [b'\'', b'\'', ..] => (b'\'', 2),
                [b'\\', b'\\', ..] if regex => {
                    bytes.push(b'\\');
                    (b'\\', 2)
                }
                [b'\\', mark @ (b'Q' | b'E'), ..] if regex => {
                    is_literal = *mark == b'Q';
                    (b'\\', 1)
                }
                [b'\\', after @ ..] if self.escapes => {
                    match (after.first(), after.get(1).and_then(digit), after.get(2).and_then(digit)) {
                        // As a byte it could be an operator of the pattern.
                        (Some(b'x'), Some(2..8), Some(_)) if !is_literal => (b'\\', 1),
                        (Some(b'x'), Some(high), Some(low)) => ((high * 16 + low) as u8, 4),
                        _ if regex => (b'\\', 1),
                        _ => {
                            let place = offset + written.len() - rest.len();
                            return Err(self.tokens.error_at(place, "write a byte as \\xNN and a backslash as \\x5c"));
                        }
                    }
                }
                [byte, ..] => (*byte, 1),
            };
            bytes.push(byte);
            rest = &rest[length..];
        }
    }
}
