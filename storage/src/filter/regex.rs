//! A regular expression, compiled within limits and ready to search stored bytes.

use super::automaton::{Automaton, Dfa};
use super::java_regex;
use crate::read::{Cause, Meter, Rules};
use parking_lot::Mutex;
use rangebase_proto::{Code, Error, Regex, Result};
use regex_automata::meta;
use regex_automata::nfa::thompson::{self, WhichCaptures};
use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

const COMPILED_BYTES: usize = 8 << 20;
/// Parsing cannot be stopped halfway, so no expression may take more steps than this, in a read or a condition.
const PARSING: u64 = 250_000_000;
/// Each page of a scan brings its expressions again, so the latest are kept.
const CACHED: usize = 32;
const CACHED_BYTES: usize = 16 << 20;

// Prices in steps.
const SPELLING_A_BYTE: u64 = 200;
const COMPILING: u64 = 10_000;
const COMPILING_A_BYTE: u64 = 12;
const CONVERTING_A_BYTE: u64 = 8;

struct Compiled {
    source: Regex,
    parsing_steps: u64,
    engine: Engine,
}

enum Engine {
    Counting(Box<Automaton>),
    /// For [`Rules::FirstLevel`]. Its size decides whether such a condition is refused.
    FirstLevel(meta::Regex),
}

pub struct Search {
    compiled: Arc<Compiled>,
    dfa: RefCell<Dfa>,
}

impl Search {
    /// It keeps up to `dfa_bytes` of what it learns from one text for the next.
    pub fn new(source: &Regex, dfa_bytes: usize, meter: &Meter<'_>) -> Result<Self> {
        static RECENT: Mutex<VecDeque<Arc<Compiled>>> = Mutex::new(VecDeque::new());
        let is_first_level = meter.rules == Rules::FirstLevel;
        let fits = |known: &&Arc<Compiled>| {
            known.source == *source && matches!(known.engine, Engine::FirstLevel(_)) == is_first_level
        };
        let known = RECENT.lock().iter().find(fits).cloned();
        let compiled = match known {
            // Another replica may have to compile it, so a condition pays as if this one did.
            Some(known) if meter.rules == Rules::Condition => {
                pay(meter, spelling_steps(source))?;
                pay(meter, known.parsing_steps)?;
                pay(meter, compiling_steps(known.memory()))?;
                known
            }
            Some(known) => pay(meter, known.memory() as u64 / 64).map(|()| known)?,
            None => {
                let compiled = Arc::new(Compiled::new(source, meter)?);
                let mut recent = RECENT.lock();
                recent.push_front(compiled.clone());
                while recent.len() > CACHED || recent.iter().map(|kept| kept.memory()).sum::<usize>() > CACHED_BYTES {
                    recent.pop_back();
                }
                drop(recent);
                // Only now is the size known. It is kept first, for a read that gives up and starts again.
                pay(meter, compiling_steps(compiled.memory()))?;
                compiled
            }
        };
        Ok(Self { compiled, dfa: Dfa::new(dfa_bytes).into() })
    }

    pub fn memory(&self) -> usize {
        self.compiled.memory()
    }

    /// False if the meter stops it.
    pub fn is_found_in(&self, stored: &[u8], meter: &Meter<'_>) -> bool {
        let (length, is_latin1) = (stored.len() as u64, self.compiled.source.latin1);
        if !meter.charge(length / 2, Cause::Regex) {
            return false;
        }
        let text = match str::from_utf8(stored) {
            Ok(text) if !is_latin1 || text.is_ascii() => Cow::Borrowed(text),
            _ if !meter.charge(CONVERTING_A_BYTE * length, Cause::Regex) => return false,
            _ if is_latin1 => Cow::Owned(stored.iter().copied().map(char::from).collect()),
            _ => String::from_utf8_lossy(stored),
        };
        match &self.compiled.engine {
            Engine::Counting(automaton) => automaton.is_found_in(&text, &mut self.dfa.borrow_mut(), meter),
            Engine::FirstLevel(regex) => regex.is_match(&*text),
        }
    }
}

impl Compiled {
    fn new(source: &Regex, meter: &Meter<'_>) -> Result<Self> {
        pay(meter, spelling_steps(source))?;
        let (spelled, parsing_steps) = java_regex::respell(source)?;
        let engine = if meter.rules == Rules::FirstLevel {
            let limits = meta::Config::new().nfa_size_limit(Some(COMPILED_BYTES)).hybrid_cache_capacity(1 << 20);
            let built = meta::Builder::new().configure(limits).build(&spelled);
            Engine::FirstLevel(built.map_err(|failure| failure.syntax_error().map_or_else(too_large, not_valid))?)
        } else {
            if parsing_steps > PARSING {
                let message = "the regular expression passes the limit on the work of compiling it: it has too many \
                               large character classes, or Unicode classes that ignore case";
                return Err(Error::new(Code::LimitExceeded, message));
            }
            pay(meter, parsing_steps)?;
            let limits = thompson::Config::new().nfa_size_limit(Some(COMPILED_BYTES));
            let built = thompson::Compiler::new().configure(limits.which_captures(WhichCaptures::None)).build(&spelled);
            let nfa = built.map_err(|failure| match std::error::Error::source(&failure) {
                Some(syntax) if failure.size_limit().is_none() => not_valid(syntax),
                _ => pay(meter, compiling_steps(COMPILED_BYTES)).err().unwrap_or_else(too_large),
            })?;
            Engine::Counting(Automaton::new(nfa).into())
        };
        Ok(Self { source: source.clone(), parsing_steps, engine })
    }

    fn memory(&self) -> usize {
        match &self.engine {
            Engine::Counting(automaton) => automaton.memory(),
            Engine::FirstLevel(regex) => regex.memory_usage(),
        }
    }
}

fn spelling_steps(source: &Regex) -> u64 {
    SPELLING_A_BYTE * source.pattern.len() as u64
}

fn compiling_steps(compiled_bytes: usize) -> u64 {
    COMPILING + COMPILING_A_BYTE * compiled_bytes as u64
}

fn pay(meter: &Meter<'_>, steps: u64) -> Result<()> {
    if meter.charge(steps, Cause::Compiling) { Ok(()) } else { Err(meter.refusal("the filter")) }
}

fn too_large() -> Error {
    let message = format!("the regular expression passes the limit of {COMPILED_BYTES} bytes once compiled");
    Error::new(Code::LimitExceeded, message)
}

fn not_valid(syntax: &(impl ToString + ?Sized)) -> Error {
    // The lines before the last show the respelled pattern.
    let syntax = syntax.to_string();
    let cause = syntax.lines().last().unwrap_or_default().trim_start_matches("error: ");
    Error::invalid(format!("the regular expression is not valid: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn pattern() -> impl Strategy<Value = String> {
        let atoms = ["a", "b", "é", ".", "[^a]", r"\w", r"\s", r"\b", r"\B", "^", "$", r"\z", r"\R", "", "😀"];
        prop::sample::select(atoms.to_vec()).prop_map(String::from).prop_recursive(4, 16, 3, |inner| {
            let repeats = prop::sample::select(vec!["*", "+", "?", "{2}", "{0,3}"]);
            prop_oneof![
                prop::collection::vec(inner.clone(), 2..4).prop_map(|parts| parts.concat()),
                (inner.clone(), inner.clone()).prop_map(|(left, right)| format!("({left}|{right})")),
                (inner, repeats).prop_map(|(inner, repeat)| format!("({inner}){repeat}")),
            ]
        })
    }

    fn text() -> impl Strategy<Value = Vec<u8>> {
        let pieces = ["a", "b", "A", " ", "\n", "\r", "é", "×", "😀"].map(str::as_bytes);
        let pieces = prop::sample::select([&pieces[..], &[b"\xff"]].concat());
        prop::collection::vec(pieces, 0..8).prop_map(|pieces| pieces.concat())
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_counting_engine_finds_what_the_crates_own_does(
            pattern in pattern(),
            flags in prop::sample::select(vec![0, 2, 8, 9, 32, 256, 264]),
            latin1: bool,
            dfa_bytes in prop::sample::select(vec![0, 1 << 20]),
            texts in prop::collection::vec(text(), 20),
        ) {
            let (source, meter) = (Regex { pattern, flags, latin1 }, Meter::new(Rules::Condition, u64::MAX));
            let ours = Search::new(&source, dfa_bytes, &meter).unwrap();
            // Its simplest engine, asked at each character, is the plainest statement of the meaning.
            let theirs = thompson::pikevm::PikeVM::new(&java_regex::respell(&source).unwrap().0).unwrap();
            let mut cache = theirs.create_cache();
            for stored in texts {
                let text = match latin1 {
                    true => stored.iter().copied().map(char::from).collect(),
                    false => String::from_utf8_lossy(&stored).into_owned(),
                };
                let expected = (0..=text.len()).filter(|&at| text.is_char_boundary(at)).any(|at| {
                    let input = regex_automata::Input::new(&text).range(at..).anchored(regex_automata::Anchored::Yes);
                    theirs.is_match(&mut cache, input)
                });
                prop_assert_eq!(ours.is_found_in(&stored, &meter), expected, "in {:?}", text);
            }
        }
    }

    #[test]
    fn a_match_is_found_wherever_it_lies_in_a_long_text() {
        let meter = Meter::new(Rules::Condition, u64::MAX);
        for pattern in ["needle", "needle$", r"(?U)\bneedle\b"] {
            let search = Search::new(&Regex { pattern: pattern.into(), ..Regex::default() }, 1 << 20, &meter).unwrap();
            for before in (16 << 10) - 8..(16 << 10) + 2 {
                assert!(search.is_found_in((" ".repeat(before) + "needle").as_bytes(), &meter));
                assert!(!search.is_found_in((" ".repeat(before) + "needl").as_bytes(), &meter));
            }
        }
    }
}
