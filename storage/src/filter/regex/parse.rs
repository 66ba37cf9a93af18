//! Parses Java's syntax into the tree that `regex-automata` compiles.
//!
//! Where Java's versions differ, this is Java 17. What it cannot match as Java does, it refuses by name.

use super::assertion::{Fact, assert};
use super::class::{Escaped, VERTICAL_SPACE, class_of, negated};
use super::reader::*;
use super::repeat::repeat;
use crate::meter::Meter;
use rangebase_proto::Result;
use regex_syntax::hir::{Class, ClassUnicode, Dot, Hir, HirKind, Look};

/// Compiling takes stack for each level, and a group may make three.
const TREE_DEPTH: usize = 190;

// Prices in steps.
const NODE: u64 = 500;
/// A group takes over the nodes inside it.
const MOVING_A_NODE: u64 = 40;
const MERGING_A_RANGE: u64 = 10;

/// The tree, and the steps that were paid for it.
pub fn parse(pattern: &str, flags: u32, meter: &Meter<'_>) -> Result<(Hir, u64)> {
    let mut parser = PatternParser { reader: PatternReader::new(pattern, flags, meter), stacked: 0 };
    let whole = parser.alternatives(0)?;
    match parser.reader.take() {
        Some(_) => Err(parser.reader.has_wrong("a closing parenthesis too many")),
        None => parser.check_depth(&whole.tree).map(|()| (whole.tree, parser.reader.steps)),
    }
}

struct PatternParser<'a> {
    reader: PatternReader<'a>,
    /// Repetitions of repetitions, as in `a**`. Each deepens the tree.
    stacked: usize,
}

struct Subexpr {
    tree: Hir,
    /// It has no alternatives and no counts that vary. Java never goes back into a repetition of such a piece.
    is_fixed: bool,
    ends_in_line_break: bool,
}

impl From<Hir> for Subexpr {
    fn from(tree: Hir) -> Self {
        Self { tree, is_fixed: true, ends_in_line_break: false }
    }
}

enum Atom {
    Literal(char),
    Other(Subexpr),
    Group(Subexpr),
    /// Only flags.
    Nothing,
}

fn one_of(class: ClassUnicode) -> Hir {
    Hir::class(Class::Unicode(class))
}

fn nodes(tree: &Hir) -> u64 {
    tree.kind().subs().len() as u64 + 1
}

fn is_deeper(tree: &Hir, levels: usize) -> bool {
    tree.kind().subs().iter().any(|inner| levels == 0 || is_deeper(inner, levels - 1))
}

impl PatternParser<'_> {
    fn check_depth(&self, tree: &Hir) -> Result<()> {
        if !is_deeper(tree, TREE_DEPTH) {
            return Ok(());
        }
        Err(self.reader.has_wrong(&format!("more than the limit of {TREE_DEPTH} levels of lists and repetitions")))
    }

    fn alternatives(&mut self, depth: usize) -> Result<Subexpr> {
        let first = self.sequence(depth)?;
        if self.reader.operator() != Some('|') {
            return Ok(first);
        }
        let mut trees = vec![first.tree];
        while self.reader.eat('|') {
            trees.push(self.sequence(depth)?.tree);
        }
        // The crate merges leading classes into one, each with all before it, after it has opened inner lists.
        let members = || {
            trees.iter().flat_map(|tree| match tree.kind() {
                HirKind::Alternation(inner) => &inner[..],
                _ => std::slice::from_ref(tree),
            })
        };
        let (mut ranges, mut steps) = (0, MOVING_A_NODE * members().map(nodes).sum::<u64>());
        for member in members() {
            let HirKind::Class(class) = member.kind() else { break };
            ranges += if let Class::Unicode(class) = class { class.ranges().len() as u64 } else { 0 };
            steps += MERGING_A_RANGE * ranges;
        }
        self.reader.pay(steps)?;
        Ok(Subexpr { is_fixed: false, ..Hir::alternation(trees).into() })
    }

    fn sequence(&mut self, depth: usize) -> Result<Subexpr> {
        let (mut pieces, mut run) = (Vec::<Subexpr>::new(), Vec::new());
        self.reader.pay(NODE)?;
        while self.reader.peek().is_some() && !matches!(self.reader.operator(), Some('|' | ')')) {
            self.reader.pay(NODE)?;
            // A group may change the flags under which the literals before it stand.
            if self.reader.operator() == Some('(') {
                self.end_run(&mut run, &mut pieces)?;
            }
            let atom = self.atom(depth)?;
            let is_repeated = matches!(self.reader.operator(), Some('*' | '+' | '?' | '{'));
            let (piece, is_group) = match atom {
                Atom::Nothing => continue,
                Atom::Literal(literal) if !is_repeated => {
                    run.push(literal);
                    continue;
                }
                Atom::Literal(literal) => (self.literal(literal, true)?, false),
                Atom::Other(piece) => (piece, false),
                Atom::Group(piece) => (piece, true),
            };
            self.end_run(&mut run, &mut pieces)?;
            pieces.push(if is_repeated { self.repeated(piece, is_group)? } else { piece });
        }
        self.end_run(&mut run, &mut pieces)?;
        self.reader.pay(MOVING_A_NODE * pieces.iter().map(|piece| nodes(&piece.tree)).sum::<u64>())?;
        Ok(Subexpr {
            is_fixed: pieces.iter().all(|piece| piece.is_fixed),
            ends_in_line_break: pieces.last().is_some_and(|piece| piece.ends_in_line_break),
            tree: Hir::concat(pieces.into_iter().map(|piece| piece.tree).collect()),
        })
    }

    fn end_run(&mut self, run: &mut Vec<char>, pieces: &mut Vec<Subexpr>) -> Result<()> {
        let is_alone = run.len() == 1;
        run.drain(..).try_for_each(|literal| self.literal(literal, is_alone).map(|piece| pieces.push(piece)))
    }

    fn literal(&mut self, literal: char, is_alone: bool) -> Result<Subexpr> {
        if !literal.is_ascii() {
            self.reader.refuse_if_canonical()?;
        }
        Ok(one_of(class_of(&self.reader.cases(literal, is_alone)?)).into())
    }

    fn atom(&mut self, depth: usize) -> Result<Atom> {
        let reader = &mut self.reader;
        // Java takes a count that follows nothing, or another count, for a repetition of nothing.
        let Some(token) = reader.operator().is_none_or(|next| next != '{').then(|| reader.take()).flatten() else {
            return Ok(Atom::Other(Hir::empty().into()));
        };
        let (is_multiline, is_unix) = (reader.has(MULTILINE), reader.has(UNIX_LINES));
        let tree = match token.character {
            literal if token.is_quoted => return Ok(Atom::Literal(literal)),
            '(' => return self.group(depth),
            '\\' => return self.escape(),
            '*' | '+' | '?' => return Err(reader.has_wrong("a repetition of nothing")),
            '[' => one_of(reader.brackets(0)?),
            '.' if reader.has(DOTALL) => Hir::dot(Dot::AnyChar),
            '.' if is_unix => Hir::dot(Dot::AnyCharExceptLF),
            '.' => one_of(negated(class_of(&[('\n', '\n'), ('\r', '\r'), VERTICAL_SPACE[1], VERTICAL_SPACE[2]]))),
            '^' if is_multiline => assert(if is_unix { Fact::UnixLineStart } else { Fact::LineStart }, true),
            '^' => Hir::look(Look::Start),
            '$' if is_multiline => assert(if is_unix { Fact::UnixLineEnd } else { Fact::LineEnd }, true),
            '$' => self.end_of_last_line(),
            literal => return Ok(Atom::Literal(literal)),
        };
        Ok(Atom::Other(tree.into()))
    }

    fn end_of_last_line(&self) -> Hir {
        assert(if self.reader.has(UNIX_LINES) { Fact::UnixLastLineEnd } else { Fact::LastLineEnd }, true)
    }

    /// After a backslash outside brackets.
    fn escape(&mut self) -> Result<Atom> {
        let start = self.reader.at;
        let boundary = if self.reader.has(UNICODE_CLASSES) { Fact::UnicodeBoundary } else { Fact::Boundary };
        let tree = match self.reader.take_raw() {
            Some('A' | 'G') => Hir::look(Look::Start),
            Some('z') => Hir::look(Look::End),
            Some('Z') => self.end_of_last_line(),
            Some('B') => assert(boundary, false),
            Some('b') => {
                if self.reader.eat('{') && self.reader.eat('g') {
                    return Err(self.reader.unsupported(r"a grapheme boundary in \b{g}"));
                }
                self.reader.at = start + 1;
                assert(boundary, true)
            }
            Some('R') => {
                self.reader.pay(3 * NODE)?;
                let tree = Hir::alternation(vec![Hir::literal(*b"\r\n"), one_of(class_of(VERTICAL_SPACE))]);
                return Ok(Atom::Other(Subexpr { ends_in_line_break: true, ..tree.into() }));
            }
            _ => {
                self.reader.at = start;
                match self.reader.escaped()? {
                    Escaped::Character(literal) => return Ok(Atom::Literal(literal)),
                    Escaped::Class(class) => one_of(class),
                }
            }
        };
        Ok(Atom::Other(tree.into()))
    }

    /// After a parenthesis.
    fn group(&mut self, depth: usize) -> Result<Atom> {
        self.reader.check_depth(depth, "groups")?;
        let outer_flags = self.reader.flags;
        if self.reader.eat('?') {
            let is_named = self.reader.eat('<');
            if matches!(self.reader.operator(), Some('=' | '!')) || !is_named && self.reader.operator() == Some('>') {
                return Err(self.reader.unsupported("a look-around or an atomic group"));
            }
            if is_named {
                self.reader.until('>')?;
            } else if !self.flags()? {
                return Ok(Atom::Nothing);
            }
        }
        let inner = self.alternatives(depth + 1)?;
        if !self.reader.eat(')') {
            return Err(self.reader.has_wrong("a group that is not closed"));
        }
        self.reader.flags = outer_flags;
        Ok(Atom::Group(inner))
    }

    /// Tells whether a group follows them.
    fn flags(&mut self) -> Result<bool> {
        let (reader, mut is_setting) = (&mut self.reader, true);
        loop {
            let flags = match reader.take().ok_or_else(|| reader.has_wrong("a group that is not closed"))?.character {
                ':' => return Ok(true),
                ')' => return Ok(false),
                '-' => {
                    is_setting = false;
                    continue;
                }
                'c' => CANONICAL,
                'd' => UNIX_LINES,
                'i' => CASE_INSENSITIVE,
                'm' => MULTILINE,
                's' => DOTALL,
                'u' => UNICODE_CASE,
                'U' => UNICODE_CLASSES | UNICODE_CASE,
                'x' => COMMENTS,
                _ => return Err(reader.has_wrong("an unknown flag")),
            };
            reader.flags = if is_setting { reader.flags | flags } else { reader.flags & !flags };
        }
    }

    fn repeated(&mut self, mut piece: Subexpr, is_group: bool) -> Result<Subexpr> {
        loop {
            let (min, max) = match self.reader.take().map(|token| token.character) {
                Some('*') => (0, None),
                Some('+') => (1, None),
                Some('?') => (0, Some(1)),
                _ => self.counts()?,
            };
            if self.reader.eat('+') {
                return Err(self.reader.unsupported("a possessive repetition"));
            }
            // Whether there is a match does not depend on reluctance.
            self.reader.eat('?');
            self.reader.pay(NODE + MOVING_A_NODE * nodes(&piece.tree))?;
            // So a repeated `\R` keeps both characters of a CR LF. An optional group is an alternative to Java.
            if piece.ends_in_line_break && piece.is_fixed && !(is_group && (min, max) == (0, Some(1))) {
                piece.tree = Hir::concat(vec![piece.tree, assert(Fact::InsideCrLf, false)]);
            }
            if min > 1 && !piece.tree.properties().look_set().is_empty() {
                // `repeat` may walk all of it.
                self.check_depth(&piece.tree)?;
            }
            let tree = repeat(piece.tree, min, max, &mut self.reader)?;
            piece = Subexpr { is_fixed: piece.is_fixed && max == Some(min), ..tree.into() };
            if !matches!(self.reader.operator(), Some('*' | '+' | '?')) {
                return Ok(piece);
            }
            self.reader.check_depth(self.stacked, "repetitions of repetitions")?;
            self.stacked += 1;
        }
    }

    /// After an opening brace.
    fn counts(&mut self) -> Result<(u32, Option<u32>)> {
        let reader = &mut self.reader;
        let count = |reader: &mut PatternReader<'_>| {
            while reader.eat(' ') {}
            let (digits, count) = reader.digits(10, usize::MAX);
            while reader.eat(' ') {}
            (digits > 0).then_some(count)
        };
        let min = count(reader).ok_or_else(|| reader.has_wrong("a repetition without a count"))?;
        let max = if reader.eat(',') { count(reader) } else { Some(min) };
        if !reader.eat('}') {
            return Err(reader.has_wrong("a count that is not closed"));
        }
        if max.is_some_and(|max| max < min) {
            return Err(reader.has_wrong("a repetition whose counts run backwards"));
        }
        // Java's largest count stands for no limit.
        Ok((min, max.filter(|&max| max < i32::MAX.cast_unsigned())))
    }
}
