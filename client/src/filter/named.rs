//! The filters that have a string form, and their arguments.

use super::strings;
use super::tokens::{Token, Tokens};
use bytes::Bytes;
use rangebase_proto::comparison::{Comparator, Op};
use rangebase_proto::filter::Kind;
use rangebase_proto::{
    ByteStrings, ColumnPaginationFilter, ColumnRangeFilter, ColumnValueFilter, Comparison, DependentColumnFilter,
    Empty, Error, KeyOnlyFilter, RandomRowFilter, Result, SingleColumnValueFilter, TimestampsFilter,
};
use std::str::FromStr;

/// Bits of `java.util.regex.Pattern`. HBase's comparator sets `DOTALL` unless told otherwise.
pub(super) const CASE_INSENSITIVE: u32 = 2;
pub(super) const DOTALL: u32 = 32;

/// One filter's string form: its name, and how its arguments are read.
pub(super) struct Form {
    name: &'static str,
    example: &'static str,
    pub read: fn(&mut ArgumentReader<'_, '_>) -> Result<Kind>,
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
        read: |given| Ok(Kind::ColumnPrefixes(ByteStrings { values: given.rest(ArgumentReader::string)? })),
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
        read: |given| Ok(Kind::FirstKeyMatchingQualifiers(ByteStrings { values: given.rest(ArgumentReader::string)? })),
    },
    Form {
        name: "TimestampsFilter",
        example: "1000, 2000",
        read: |given| Ok(Kind::Timestamps(TimestampsFilter { timestamps: given.rest(ArgumentReader::number)? })),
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

fn single_column_value(given: &mut ArgumentReader<'_, '_>, exclude_column: bool) -> Result<Kind> {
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

fn column_value(given: &mut ArgumentReader<'_, '_>) -> Result<Kind> {
    let (family, qualifier, comparison) = (given.string()?, given.string()?, Some(given.comparison()?));
    Ok(Kind::ColumnValue(ColumnValueFilter { family, qualifier, comparison }))
}

fn dependent_column(given: &mut ArgumentReader<'_, '_>) -> Result<Kind> {
    let (family, qualifier) = (given.string()?, given.string()?);
    let drop_dependent_column = given.has_more() && given.boolean()?;
    let comparison = given.has_more().then(|| given.comparison()).transpose()?;
    Ok(Kind::DependentColumn(DependentColumnFilter { family, qualifier, drop_dependent_column, comparison }))
}

fn column_range(given: &mut ArgumentReader<'_, '_>) -> Result<Kind> {
    let (min, min_inclusive, max, max_inclusive) =
        (given.string()?, given.boolean()?, given.string()?, given.boolean()?);
    Ok(Kind::ColumnRange(ColumnRangeFilter { min, min_inclusive, max, max_inclusive }))
}

fn column_pagination(given: &mut ArgumentReader<'_, '_>) -> Result<Kind> {
    let (limit, offset) = (given.number()?, given.number()?);
    Ok(Kind::ColumnPagination(ColumnPaginationFilter { limit, offset, from_qualifier: None }))
}

/// Reads one filter's arguments, in order, up to its closing parenthesis.
pub(super) struct ArgumentReader<'t, 'a> {
    tokens: &'t mut Tokens<'a>,
    form: &'static Form,
    escapes: bool,
    /// About the first argument that HBase reads otherwise.
    pub caveat: Option<String>,
}

impl<'t, 'a> ArgumentReader<'t, 'a> {
    pub fn new(tokens: &'t mut Tokens<'a>, form: &'static Form, escapes: bool) -> Result<Self> {
        let mut arguments = Self { tokens, form, escapes, caveat: None };
        arguments.skip_commas().map(|()| arguments)
    }

    /// To HBase they are no more than spaces.
    fn skip_commas(&mut self) -> Result<()> {
        while self.tokens.current == Token::Comma {
            self.tokens.advance()?;
        }
        Ok(())
    }

    fn has_more(&self) -> bool {
        !matches!(self.tokens.current, Token::Close | Token::End)
    }

    fn rest<T>(&mut self, read: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        std::iter::from_fn(|| self.has_more().then(|| read(self))).collect()
    }

    /// Takes the next argument if `accept` does, and returns it with its offset in the text.
    fn take<T>(&mut self, wanted: &str, accept: impl FnOnce(&Token<'a>) -> Option<T>) -> Result<(T, usize)> {
        let taken = (accept(&self.tokens.current).ok_or_else(|| self.expected(wanted))?, self.tokens.start);
        self.tokens.advance()?;
        self.skip_commas().map(|()| taken)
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
        let (written, _) = self.quoted("a string in single quotes")?;
        Ok(self.bytes(written).into())
    }

    fn comparison(&mut self) -> Result<Comparison> {
        let operator = |token: &Token<'_>| if let Token::Operator(op) = token { Some(*op) } else { None };
        let (op, op_offset) = self.take("one of < <= = != >= >", operator)?;
        let (written, offset) = self.quoted("a comparator in single quotes")?;
        let colon = written.iter().position(|&byte| byte == b':');
        let (kind, operand) = colon.map_or((&[][..], written), |colon| (&written[..colon], &written[colon + 1..]));
        let comparator = match &kind.to_ascii_lowercase()[..] {
            b"binary" => Comparator::Binary(self.bytes(operand).into()),
            b"binaryprefix" => Comparator::BinaryPrefix(self.bytes(operand).into()),
            b"substring" => Comparator::Substring(
                String::from_utf8(self.bytes(operand))
                    .map_err(|_| self.tokens.error_at(offset, "a substring must be UTF-8"))?,
            ),
            b"regexstring" => self.regex(operand, DOTALL),
            b"regexstringnocase" => self.regex(operand, DOTALL | CASE_INSENSITIVE),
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

    fn bytes(&mut self, written: &[u8]) -> Vec<u8> {
        self.note(written, strings::caveat_of_bytes);
        strings::bytes(written, self.escapes)
    }

    fn regex(&mut self, written: &[u8], flags: u32) -> Comparator {
        self.note(written, strings::caveat_of_regex);
        Comparator::Regex(strings::regex(written, self.escapes, flags))
    }

    fn note(&mut self, written: &[u8], caveat: fn(&[u8]) -> Option<String>) {
        if self.escapes && self.caveat.is_none() && written.contains(&b'\\') {
            self.caveat = caveat(written).map(|caveat| format!("in {}, {caveat}", self.form.name));
        }
    }
}
