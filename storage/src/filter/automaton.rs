//! Searches for a regular expression with a lazy DFA that counts its own work.
//!
//! `regex-automata` compiles the NFA. Its own engines cannot be stopped in the middle of a text, and what they do
//! depends on their caches. Here a byte costs one look-up in a table, and a missing entry costs what it takes to follow
//! the NFA. Every request starts with an empty table, so the count depends on nothing but the request and the cells.

use crate::read::{Cause, Meter};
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
const BYTE_WITH_UNICODE_WORDS: [u64; 2] = [6, 20];
const MISS: u64 = 200;
const VISIT: u64 = 6;
const THREAD: u64 = 20;

// Entries of the table, beside the offsets of its rows.
const UNKNOWN: u32 = u32::MAX;
const FOUND: u32 = u32::MAX - 1;
const HOPELESS: u32 = u32::MAX - 2;

/// What anchors and word boundaries need to know of the byte before.
#[derive(Clone, Copy)]
enum Behind {
    Nothing,
    Other,
    LineFeed,
    CarriageReturn,
    Word,
}

pub struct Automaton {
    nfa: NFA,
    /// Bytes that the expression treats alike share a column of the table.
    columns: [u8; 256],
    /// The column after those stands for the end of the text.
    end_column: usize,
    /// No single byte tells a Unicode word boundary, so a second set of columns serves the places that are one.
    has_unicode_words: bool,
    looks_behind: bool,
}

impl Automaton {
    pub fn new(nfa: NFA) -> Self {
        let mut columns = [0; 256];
        for byte in 1..=u8::MAX {
            let kind = |byte| (nfa.byte_classes().get(byte), continues_character(byte));
            columns[usize::from(byte)] = columns[usize::from(byte - 1)] + u8::from(kind(byte) != kind(byte - 1));
        }
        let looks = nfa.look_set_any();
        Self {
            columns,
            end_column: usize::from(columns[255]) + 1,
            has_unicode_words: looks.contains_word_unicode(),
            looks_behind: !looks.remove(Look::Start).remove(Look::End).is_empty(),
            nfa,
        }
    }

    pub fn memory(&self) -> usize {
        self.nfa.memory_usage()
    }

    fn row_length(&self) -> usize {
        (self.end_column + 1) * if self.has_unicode_words { 2 } else { 1 }
    }

    /// False if the meter stops it.
    pub fn is_found_in(&self, text: &str, dfa: &mut Dfa, meter: &Meter<'_>) -> bool {
        if dfa.states.is_empty() {
            dfa.reset(self);
        }
        let (text, mut row, mut at) = (text.as_bytes(), 0, 0);
        loop {
            let end = text.len().min(at + STRETCH);
            let price = match self.has_unicode_words {
                true => BYTE_WITH_UNICODE_WORDS[usize::from(!text[at..end].is_ascii())],
                false => BYTE,
            };
            if !meter.charge(SEARCH + price * (end - at) as u64, Cause::Regex) {
                return false;
            }
            while at < end || at == text.len() {
                if !self.has_unicode_words {
                    (row, at) = self.follow_known(&dfa.table, &text[..end], row, at);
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
        let column = text.get(at).map_or(self.end_column, |&byte| self.columns[usize::from(byte)].into());
        let is_boundary = self.has_unicode_words
            && !text.get(at).copied().is_some_and(continues_character)
            && match text[at.saturating_sub(1)..text.len().min(at + 1)].is_ascii() {
                true => self.nfa.look_matcher().is_word_ascii(text, at),
                false => self.nfa.look_matcher().matches(Look::WordUnicode, text, at),
            };
        if is_boundary { column + self.end_column + 1 } else { column }
    }

    fn behind(&self, byte: u8) -> Behind {
        match byte {
            _ if !self.looks_behind => Behind::Other,
            b'\n' => Behind::LineFeed,
            b'\r' => Behind::CarriageReturn,
            _ if byte.is_ascii_alphanumeric() || byte == b'_' => Behind::Word,
            _ => Behind::Other,
        }
    }
}

fn continues_character(byte: u8) -> bool {
    byte & 0xc0 == 0x80
}

/// What one request has learnt of an automaton.
#[derive(Default)]
pub struct Dfa {
    /// Past so many bytes it forgets all, and pays for learning again.
    capacity: usize,
    bytes: usize,
    /// A row for each state. The first is for the start of the text, and the second for no match under way.
    table: Vec<u32>,
    /// Each is a [`Behind`], and then the sorted NFA states that the last byte has led to.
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
        for behind in [Behind::Nothing, Behind::Other] {
            self.add(automaton, Rc::new([behind as u32]));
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
            Some(&byte) => {
                self.next.sort_unstable();
                self.next.dedup();
                self.next.insert(0, automaton.behind(byte) as u32);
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
                    visits += 4;
                    self.stack.extend(nfa.look_matcher().matches(*look, text, at).then_some(*next));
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
