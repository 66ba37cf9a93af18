//! HBase's filter string language.
//!
//! ```text
//! any   = all { "OR" all }
//! all   = unary { "AND" unary }
//! unary = "SKIP" unary | "WHILE" unary | "(" any ")" | NAME "(" { argument | "," } ")"
//! ```

use super::named::{self, ArgumentReader};
use super::tokens::{Token, Tokens};
use rangebase_proto::filter::Kind;
use rangebase_proto::{Code, Error, Filter, FilterList, Result, limits, validate};

/// Reads a filter. With `escapes`, `\xNN` in a quoted string stands for that byte.
pub fn parse_filter(text: &[u8], escapes: bool) -> Result<Filter> {
    parse_with_caveat(text, escapes).map(|(filter, _)| filter)
}

/// Also tells how the filter differs from what HBase makes of the text, if it does.
pub(super) fn parse_with_caveat(text: &[u8], escapes: bool) -> Result<(Filter, Option<String>)> {
    limits::check("the filter", text.len(), "bytes", limits::FILTER_BYTES)?;
    let mut parser = FilterParser { tokens: Tokens::new(text)?, escapes, parts: 0, caveat: None };
    let filter = parser.any(1)?;
    if parser.tokens.current != Token::End {
        return Err(parser.tokens.error("expected AND, OR or the end"));
    }
    validate::filter(&filter)?;
    Ok((filter, parser.caveat))
}

struct FilterParser<'a> {
    tokens: Tokens<'a>,
    escapes: bool,
    parts: usize,
    caveat: Option<String>,
}

impl FilterParser<'_> {
    fn any(&mut self, depth: usize) -> Result<Filter> {
        self.list("OR", Kind::Any, |parser| parser.list("AND", Kind::All, |parser| parser.unary(depth)))
    }

    fn list(
        &mut self,
        keyword: &str,
        join: fn(FilterList) -> Kind,
        member: impl Fn(&mut Self) -> Result<Filter>,
    ) -> Result<Filter> {
        let mut filters = vec![member(self)?];
        while self.take_keyword(keyword)? {
            filters.push(member(self)?);
        }
        Ok(if filters.len() == 1 { filters.remove(0) } else { Filter { kind: Some(join(FilterList { filters })) } })
    }

    fn unary(&mut self, depth: usize) -> Result<Filter> {
        self.check_limit(depth, "levels of nesting", limits::FILTER_DEPTH)?;
        let kind = if self.take_keyword("SKIP")? {
            Kind::Skip(self.unary(depth + 1)?.into())
        } else if self.take_keyword("WHILE")? {
            Kind::WhileMatch(self.unary(depth + 1)?.into())
        } else if self.take(&Token::Open)? {
            let inner = self.any(depth + 1)?;
            self.expect(&Token::Close, "expected AND, OR or ')'")?;
            return Ok(inner);
        } else {
            self.named()?
        };
        Ok(Filter { kind: Some(kind) })
    }

    fn named(&mut self) -> Result<Kind> {
        self.parts += 1;
        self.check_limit(self.parts, "parts", limits::FILTER_NODES)?;
        let Token::Word(name) = self.tokens.current else {
            return Err(self.tokens.error("expected a filter, such as PrefixFilter('abc')"));
        };
        let form = named::find(name).map_err(|problem| self.tokens.error(&problem))?;
        self.tokens.advance()?;
        self.expect(&Token::Open, &format!("expected '(', as in {}", form.usage()))?;
        let mut arguments = ArgumentReader::new(&mut self.tokens, form, self.escapes)?;
        let kind = (form.read)(&mut arguments)?;
        self.caveat = self.caveat.take().or(arguments.caveat);
        self.expect(&Token::Close, &format!("expected ')', as in {}", form.usage()))?;
        Ok(kind)
    }

    fn check_limit(&self, amount: usize, unit: &str, limit: usize) -> Result<()> {
        if amount <= limit {
            return Ok(());
        }
        let error = self.tokens.error(&format!("too many {unit}; the limit is {limit}"));
        Err(Error::new(Code::LimitExceeded, error.message))
    }

    fn take(&mut self, token: &Token<'_>) -> Result<bool> {
        let found = self.tokens.current == *token;
        if found {
            self.tokens.advance()?;
        }
        Ok(found)
    }

    fn take_keyword(&mut self, keyword: &str) -> Result<bool> {
        match self.tokens.current {
            Token::Word(word) if word.eq_ignore_ascii_case(keyword) => self.take(&Token::Word(word)),
            _ => Ok(false),
        }
    }

    fn expect(&mut self, token: &Token<'_>, problem: &str) -> Result<()> {
        if self.take(token)? { Ok(()) } else { Err(self.tokens.error(problem)) }
    }
}
