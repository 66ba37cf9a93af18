//! Searches for a regular expression with a lazy DFA that counts its own work.
//!
//! `regex-automata` compiles the NFA. Its own engines cannot be stopped in the middle of a text, and what they do
//! depends on their caches. Here a byte costs one look-up in a table, and a missing entry costs what it takes to follow
//! the NFA. Every request starts with an empty table, so the count depends on nothing but the request and the cells.
//!
//! Where an anchor or a word boundary holds, the DFA first takes a step for those facts, and then one for the byte.

use super::assertion::{Facts, LINE_END_BYTES, WordClass};
use crate::meter::{Cause, Meter};
use regex_automata::nfa::thompson::{NFA, State};
use regex_automata::util::look::Look;
use regex_automata::util::primitives::StateID;
use std::collections::HashMap;
use std::rc::Rc;

/// Bytes are paid for so many at a time.
const STRETCH: usize = 16 << 10;
// Prices in steps.
const SEARCH: u64 = 20;
const BYTE: u64 = 3;
/// Where facts are asked for at each place, for any byte, and more for one outside ASCII.
const BYTE_WITH_FACTS: u64 = 6;
const HIGH_BYTE_WITH_FACTS: u64 = 20;
/// The facts of the first place and the last ones.
const ENDS_WITH_FACTS: u64 = 100;
const MISS: u64 = 200;
const VISIT: u64 = 6;
const THREAD: u64 = 20;

// Entries of the table, beside the offsets of its rows.
const UNKNOWN: u32 = u32::MAX;
const FOUND: u32 = u32::MAX - 1;
const HOPELESS: u32 = u32::MAX - 2;

/// Beside the facts of a state: it is that of the start of the text.
const AT_START: u32 = 1 << 31;

pub struct Automaton {
    nfa: NFA,
    /// Bytes that the expression treats alike share a column of the table.
    columns: [u8; 256],
    /// The column after those stands for the end of the text, and each further one for a set of facts.
    end_column: usize,
    facts: Facts,
}

impl Automaton {
    pub fn new(nfa: NFA) -> Self {
        let mut columns = [0; 256];
        for byte in 1..=u8::MAX {
            let kind = |byte| (nfa.byte_classes().get(byte), continues_character(byte));
            columns[usize::from(byte)] = columns[usize::from(byte - 1)] + u8::from(kind(byte) != kind(byte - 1));
        }
        Self { columns, end_column: usize::from(columns[255]) + 1, facts: Facts::new(nfa.look_set_any()), nfa }
    }

    pub fn memory(&self) -> usize {
        self.nfa.memory_usage()
    }

    fn row_length(&self) -> usize {
        self.end_column + self.facts.sets()
    }

    /// Whether the expression matches anywhere in `text`. False if the meter stops the search.
    pub fn is_found_in(&self, text: &str, dfa: &mut Dfa, meter: &Meter<'_>) -> bool {
        if dfa.states.is_empty() {
            dfa.reset(self);
        }
        let (whole, text, mut row, mut at) = (text, text.as_bytes(), 0, 0);
        let (is_plain, mut last) = (self.facts.are_of_the_end(), WordClass::default());
        let (plain_end, ends_price) = match self.facts.sets() {
            1 => (text.len(), 0),
            _ => (text.len().saturating_sub(LINE_END_BYTES - 1), ENDS_WITH_FACTS),
        };
        loop {
            let end = text.len().min(at + STRETCH);
            let (bytes, high_bytes) = ((end - at) as u64, text[at..end].iter().filter(|byte| !byte.is_ascii()));
            let price = match is_plain {
                true => BYTE * bytes,
                false => BYTE_WITH_FACTS * bytes + HIGH_BYTE_WITH_FACTS * high_bytes.count() as u64,
            };
            if !meter.charge(SEARCH + ends_price + price, Cause::Regex) {
                return false;
            }
            while at < end || at == text.len() {
                if is_plain {
                    (row, at) = self.follow_known(&dfa.table, &text[..end.min(plain_end)], row, at);
                }
                if let facts @ 1.. = self.facts.at(whole, at, &mut last) {
                    row = match dfa.table[row as usize + self.end_column + usize::from(facts)] {
                        UNKNOWN => dfa.learn_facts(self, row, facts, meter),
                        known => known,
                    };
                    if row == HOPELESS {
                        return false;
                    }
                }
                row = match dfa.table[row as usize + self.column(text, at)] {
                    UNKNOWN => dfa.learn(self, row, text, at, meter),
                    known => known,
                };
                if row >= HOPELESS {
                    return row == FOUND;
                }
                at += 1;
            }
        }
    }

    /// Goes on for as long as the table leads to another row, and stops before the last byte.
    #[inline]
    fn follow_known(&self, table: &[u32], text: &[u8], mut row: u32, mut at: usize) -> (u32, usize) {
        let idle = self.row_length() as u32;
        let next = |row: u32, byte: u8| table[row as usize + usize::from(self.columns[usize::from(byte)])];
        let last = text.len().saturating_sub(1);
        while at < last {
            if row == idle {
                // Most of a text starts no match. These look-ups do not wait for each other.
                at += text[at..last].iter().take_while(|&&byte| next(idle, byte) == idle).count();
            }
            match next(row, text[at]) {
                known if known < HOPELESS && at < last => (row, at) = (known, at + 1),
                _ => break,
            }
        }
        (row, at)
    }

    #[inline]
    fn column(&self, text: &[u8], at: usize) -> usize {
        text.get(at).map_or(self.end_column, |&byte| self.columns[usize::from(byte)].into())
    }
}

fn continues_character(byte: u8) -> bool {
    byte & 0xc0 == 0x80
}

/// The DFA states that one request has built so far.
#[derive(Default)]
pub struct Dfa {
    /// Past so many bytes all states are dropped, and building them is paid for again.
    capacity: usize,
    bytes: usize,
    /// A row for each state. The first is for the start of the text, and the second for no match under way.
    table: Vec<u32>,
    /// Each is a set of facts, and then the sorted NFA states that the last byte has led to.
    states: Vec<Rc<[u32]>>,
    rows: HashMap<Rc<[u32]>, u32>,
    /// By NFA state, the last of the `passes` that came to it.
    visited: Vec<u64>,
    passes: u64,
    stack: Vec<StateID>,
    next: Vec<u32>,
}

impl Dfa {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    fn reset(&mut self, automaton: &Automaton) {
        self.bytes = 0;
        self.table.clear();
        self.states.clear();
        self.rows.clear();
        self.visited.resize(automaton.nfa.states().len(), 0);
        for facts in [AT_START, 0] {
            self.add(automaton, Rc::new([facts]));
        }
    }

    fn add(&mut self, automaton: &Automaton, state: Rc<[u32]>) -> u32 {
        const STATE_OVERHEAD: usize = 80;
        *self.rows.entry(state.clone()).or_insert_with(|| {
            let row = self.table.len();
            self.table.resize(row + automaton.row_length(), UNKNOWN);
            self.bytes += 4 * (automaton.row_length() + state.len()) + STATE_OVERHEAD;
            self.states.push(state);
            row as u32
        })
    }

    /// Finds the row for the same NFA states, at a place where `facts` hold.
    #[cold]
    fn learn_facts(&mut self, automaton: &Automaton, row: u32, facts: u16, meter: &Meter<'_>) -> u32 {
        let state = &self.states[row as usize / automaton.row_length()];
        if !meter.charge(MISS + VISIT * state.len() as u64 + automaton.row_length() as u64, Cause::Regex) {
            return HOPELESS;
        }
        let state = [state[0] | u32::from(facts)].into_iter().chain(state[1..].iter().copied()).collect();
        // The step for the byte, which follows, sees to the capacity.
        let entry = self.add(automaton, state);
        self.table[row as usize + automaton.end_column + usize::from(facts)] = entry;
        entry
    }

    /// Finds the entry of `row` for this place in the text. One pass over the NFA is all that it does unpaid.
    #[cold]
    fn learn(&mut self, automaton: &Automaton, row: u32, text: &[u8], at: usize, meter: &Meter<'_>) -> u32 {
        let (is_found, visits) = self.advance(automaton, row, text, at);
        let steps = MISS + VISIT * visits + THREAD * self.next.len() as u64 + automaton.row_length() as u64;
        if !meter.charge(steps, Cause::Regex) {
            return HOPELESS;
        }
        let entry = match text.get(at) {
            _ if is_found => FOUND,
            None => HOPELESS,
            Some(_) if self.next.is_empty() && automaton.nfa.is_always_start_anchored() => HOPELESS,
            Some(_) => {
                self.next.sort_unstable();
                self.next.dedup();
                self.next.insert(0, 0);
                let state = Rc::from(&self.next[..]);
                if self.bytes > self.capacity {
                    self.reset(automaton);
                    return self.add(automaton, state);
                }
                self.add(automaton, state)
            }
        };
        self.table[row as usize + automaton.column(text, at)] = entry;
        entry
    }

    /// Leaves in `next` where the byte at `at` leads. Returns whether a match ends before it, and the edges followed.
    fn advance(&mut self, automaton: &Automaton, row: u32, text: &[u8], at: usize) -> (bool, u64) {
        let (nfa, byte) = (&automaton.nfa, text.get(at).copied());
        let state = &self.states[row as usize / automaton.row_length()];
        self.stack.clear();
        self.stack.extend(state[1..].iter().map(|&id| StateID::must(id as usize)));
        // A match may start at any character, and not inside one.
        self.stack.extend((!byte.is_some_and(continues_character)).then(|| nfa.start_anchored()));
        self.next.clear();
        self.passes += 1;
        let mut visits = 0;
        while let Some(id) = self.stack.pop() {
            visits += 1;
            if std::mem::replace(&mut self.visited[id.as_usize()], self.passes) == self.passes {
                continue;
            }
            let mut led_to = None;
            match nfa.state(id) {
                State::ByteRange { trans } => {
                    led_to = byte.filter(|&byte| trans.matches_byte(byte)).map(|_| trans.next)
                }
                State::Sparse(sparse) => {
                    visits += sparse.transitions.len() as u64 / 8;
                    led_to = byte.and_then(|byte| sparse.matches_byte(byte));
                }
                State::Dense(dense) => led_to = byte.and_then(|byte| dense.matches_byte(byte)),
                State::Look { look, next } => {
                    visits += 6;
                    let holds = match look {
                        Look::Start => state[0] & AT_START != 0,
                        Look::End => byte.is_none(),
                        _ => automaton.facts.satisfy(state[0], *look),
                    };
                    self.stack.extend(holds.then_some(*next));
                }
                State::Union { alternates } => self.stack.extend_from_slice(alternates),
                State::BinaryUnion { alt1, alt2 } => self.stack.extend([*alt1, *alt2]),
                State::Capture { next, .. } => self.stack.push(*next),
                State::Fail => {}
                State::Match { .. } => return (true, visits + self.stack.len() as u64),
            }
            self.next.extend(led_to.map(|id| id.as_u32()));
        }
        (false, visits)
    }
}
