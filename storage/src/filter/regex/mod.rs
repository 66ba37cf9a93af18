//! A regular expression, compiled within limits and ready to search stored bytes.

mod assertion;
mod automaton;
mod case;
mod charset;
mod class;
mod first_level;
mod parse;
mod property;
mod reader;
mod repeat;
#[cfg(test)]
mod tests;

use crate::meter::{Cause, Meter, Rules};
use automaton::{Automaton, Dfa};
use charset::Charset;
use parking_lot::Mutex;
use rangebase_proto::{Code, Error, Regex, Result};
use regex_automata::meta;
use regex_automata::nfa::thompson::{self, WhichCaptures};
use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

const COMPILED_BYTES: usize = 8 << 20;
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
    engine: RegexEngine,
}

enum RegexEngine {
    Counting(Box<Automaton>, Charset),
    /// For [`Rules::FirstLevel`]. Its size decides whether such a condition is refused.
    FirstLevel(meta::Regex),
}

pub struct RegexSearch {
    compiled: Arc<Compiled>,
    dfa: RefCell<Dfa>,
}

impl RegexSearch {
    /// Compiles `source`, or finds it in the cache. Up to `dfa_bytes` of DFA states are kept from one text for the
    /// next.
    pub fn new(source: &Regex, dfa_bytes: usize, meter: &Meter<'_>) -> Result<Self> {
        static RECENT: Mutex<VecDeque<Arc<Compiled>>> = Mutex::new(VecDeque::new());
        let is_first_level = meter.rules == Rules::FirstLevel;
        let fits = |known: &&Arc<Compiled>| {
            known.source == *source && matches!(known.engine, RegexEngine::FirstLevel(_)) == is_first_level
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

    /// Whether the expression matches anywhere in `stored`. False if the meter stops the search.
    pub fn is_found_in(&self, stored: &[u8], meter: &Meter<'_>) -> bool {
        let length = stored.len() as u64;
        if !meter.charge(length / 2, Cause::Regex) {
            return false;
        }
        let may_convert = || meter.charge(CONVERTING_A_BYTE * length, Cause::Regex);
        match &self.compiled.engine {
            RegexEngine::Counting(automaton, charset) => {
                let text = match charset.unchanged(stored) {
                    Some(text) => Cow::Borrowed(text),
                    None if may_convert() => Cow::Owned(charset.decode(stored)),
                    None => return false,
                };
                automaton.is_found_in(&text, &mut self.dfa.borrow_mut(), meter)
            }
            RegexEngine::FirstLevel(regex) if self.compiled.source.latin1 => {
                regex.is_match(&stored.iter().copied().map(char::from).collect::<String>())
            }
            RegexEngine::FirstLevel(regex) => regex.is_match(&*String::from_utf8_lossy(stored)),
        }
    }
}

impl Compiled {
    fn new(source: &Regex, meter: &Meter<'_>) -> Result<Self> {
        pay(meter, spelling_steps(source))?;
        let (engine, parsing_steps) = if meter.rules == Rules::FirstLevel {
            let limits = meta::Config::new().nfa_size_limit(Some(COMPILED_BYTES)).hybrid_cache_capacity(1 << 20);
            let built = meta::Builder::new().configure(limits).build(&first_level::respell(source)?);
            let regex = built.map_err(|failure| failure.syntax_error().map_or_else(too_large, not_valid))?;
            (RegexEngine::FirstLevel(regex), 0)
        } else {
            let (charset, pattern) = Charset::of(source)?;
            let (tree, parsing_steps) = parse::parse(pattern, source.flags, meter)?;
            let limits = thompson::Config::new().nfa_size_limit(Some(COMPILED_BYTES));
            let built =
                thompson::Compiler::new().configure(limits.which_captures(WhichCaptures::None)).build_from_hir(&tree);
            let nfa = built.map_err(|_| pay(meter, compiling_steps(COMPILED_BYTES)).err().unwrap_or_else(too_large))?;
            (RegexEngine::Counting(Automaton::new(nfa).into(), charset), parsing_steps)
        };
        Ok(Self { source: source.clone(), parsing_steps, engine })
    }

    fn memory(&self) -> usize {
        match &self.engine {
            RegexEngine::Counting(automaton, _) => automaton.memory(),
            RegexEngine::FirstLevel(regex) => regex.memory_usage(),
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
