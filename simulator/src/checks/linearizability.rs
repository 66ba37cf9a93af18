//! Decides whether the calls on one cell could have happened one at a time, each between its beginning and its end.
//!
//! It is Wing and Gong's search, which remembers where it has been. Calls with an unknown outcome would double the
//! search each, so they are settled first. That needs every value but 0 to be written at most once. No I/O.

use anyhow::{Result, bail};
use std::collections::HashSet;

/// Stands for any value that no read has seen.
const UNSEEN: i64 = -1;

/// A missing cell has the value 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Read(i64),
    Write(i64),
    Swap {
        expected: i64,
        value: i64,
        swapped: bool,
    },
    /// Adds 1, and gives this sum.
    Increment(i64),
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub began: u64,
    /// `None` if its outcome is unknown.
    pub ended: Option<u64>,
    pub operation: Operation,
}

impl Operation {
    /// The value after it, if it can give its result on `state`.
    fn after(self, state: i64) -> Option<i64> {
        match self {
            Self::Read(seen) => (seen == state).then_some(state),
            Self::Write(value) => Some(value),
            Self::Swap { expected, value, swapped: true } => (state == expected).then_some(value),
            Self::Swap { expected, swapped: false, .. } => (state != expected).then_some(state),
            Self::Increment(sum) => (sum == state + 1).then_some(sum),
        }
    }

    fn changes_nothing(self) -> bool {
        matches!(self, Self::Read(_) | Self::Swap { swapped: false, .. })
    }
}

/// Some calls, put in an order.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Order {
    /// All known calls before this one are in it, and these later ones, sorted.
    first_left: usize,
    later: Vec<usize>,
    /// How many of each list of optional calls.
    optional_calls: [usize; 2],
    state: i64,
}

impl Order {
    fn with(mut self, index: usize, state: i64) -> Self {
        self.later.insert(self.later.partition_point(|&other| other < index), index);
        let run = self.later.iter().zip(self.first_left..).take_while(|(one, other)| *one == other).count();
        self.later.drain(..run);
        Self { first_left: self.first_left + run, state, ..self }
    }
}

pub fn check(calls: &[Call]) -> Result<()> {
    let (known, optional) = settle(calls);
    let start = Order { first_left: 0, later: Vec::new(), optional_calls: [0, 0], state: 0 };
    let (mut stack, mut seen, mut furthest) = (vec![start], HashSet::new(), (0, None));
    while let Some(order) = stack.pop() {
        // A call may come next unless another has ended before it began.
        let (mut next, mut deadline) = (Vec::new(), u64::MAX);
        for (index, call) in known.iter().enumerate().skip(order.first_left) {
            if call.began > deadline {
                break;
            }
            if order.later.binary_search(&index).is_err() {
                deadline = deadline.min(call.ended.expect("it is known"));
                next.push((index, call));
            }
        }
        let Some(due) = next.iter().find(|(_, call)| call.ended == Some(deadline)) else { return Ok(()) };
        if deadline >= furthest.0 {
            furthest = (deadline, Some((*due.1, order.state)));
        }
        let fitting = next.iter().filter_map(|(index, call)| Some((*index, call, call.operation.after(order.state)?)));
        let mut steps = Vec::new();
        // Taking a call that changes nothing never spoils an order.
        if let Some((index, _, state)) = fitting.clone().find(|(_, call, _)| call.operation.changes_nothing()) {
            steps.push(order.clone().with(index, state));
        } else {
            for (kind, calls) in optional.iter().enumerate() {
                if let Some(call) = calls.get(order.optional_calls[kind]).filter(|call| call.began < deadline) {
                    let state = if let Operation::Write(value) = call.operation { value } else { order.state + 1 };
                    let mut step = Order { state, ..order.clone() };
                    step.optional_calls[kind] += 1;
                    steps.push(step);
                }
            }
            steps.extend(fitting.rev().map(|(index, _, state)| order.clone().with(index, state)));
        }
        stack.extend(steps.into_iter().filter(|step| seen.insert(step.clone())));
    }
    let (call, state) = furthest.1.expect("the search has looked at a call");
    bail!("no order has a place for {call:?}; the value was {state} in the last that was tried")
}

/// Returns the calls that have taken effect, and two lists of those that may have, all by their beginnings. One list
/// has the deletes or the increments, as no cell has both, and the other the writes that no read has seen. The calls of
/// a list are alike, so the search takes them in that order.
fn settle(calls: &[Call]) -> (Vec<Call>, [Vec<Call>; 2]) {
    let (mut known, mut optional, mut unseen) = (Vec::new(), Vec::new(), Vec::new());
    let first_read = |value| {
        calls.iter().filter(|call| call.operation == Operation::Read(value)).filter_map(|call| call.ended).min()
    };
    for &call in calls {
        match call.operation {
            _ if call.ended.is_some() => known.push(call),
            Operation::Write(0) | Operation::Increment(_) => optional.push(call),
            // It took effect before a read saw its value. If none did, it shows only in swaps that it made fail.
            Operation::Write(value) | Operation::Swap { value, .. } => match first_read(value) {
                None => unseen.push(Call { operation: Operation::Write(UNSEEN), ..call }),
                ended => known.push(Call { ended, ..call }),
            },
            Operation::Read(_) => {}
        }
    }
    [&mut known, &mut optional, &mut unseen].into_iter().for_each(|calls| calls.sort_by_key(|call| call.began));
    (known, [optional, unseen])
}

#[cfg(test)]
mod tests {
    use super::Operation::{Increment, Read, Swap, Write};
    use super::*;

    /// An end of 0 stands for an unknown outcome.
    fn holds(calls: &[(u64, u64, Operation)]) -> bool {
        let call =
            |&(began, ended, operation): &(u64, u64, _)| Call { began, ended: (ended > 0).then_some(ended), operation };
        check(&calls.iter().map(call).collect::<Vec<_>>()).is_ok()
    }

    #[test]
    fn a_read_sees_the_latest_write_or_one_under_way() {
        assert!(holds(&[(1, 9, Write(5)), (2, 3, Read(0)), (4, 5, Read(5))]));
        assert!(!holds(&[(1, 9, Write(5)), (2, 3, Read(5)), (4, 5, Read(0))]));
        assert!(!holds(&[(1, 2, Write(5)), (3, 4, Write(6)), (5, 6, Read(5))]));
        assert!(holds(&[(1, 4, Write(5)), (2, 3, Write(6)), (5, 6, Read(5))]));
    }

    #[test]
    fn an_unknown_write_takes_effect_once_after_it_began_or_never() {
        assert!(holds(&[(1, 0, Write(5)), (2, 3, Read(0))]));
        assert!(holds(&[(1, 0, Write(5)), (2, 3, Write(6)), (4, 5, Read(5))]));
        assert!(!holds(&[(1, 2, Read(5)), (3, 0, Write(5))]));
        assert!(!holds(&[(1, 0, Write(5)), (2, 3, Read(5)), (4, 5, Write(6)), (6, 7, Read(5))]));
        assert!(holds(&[(1, 0, Write(0)), (2, 3, Write(6)), (4, 5, Read(0))]));
        assert!(!holds(&[(1, 0, Write(0)), (2, 3, Write(6)), (4, 5, Read(0)), (6, 7, Write(7)), (8, 9, Read(0))]));
    }

    #[test]
    fn an_increment_counts_once() {
        assert!(holds(&[(1, 0, Increment(0)), (2, 3, Increment(1)), (4, 5, Read(2))]));
        assert!(!holds(&[(1, 0, Increment(0)), (2, 3, Increment(1)), (4, 5, Read(3))]));
        assert!(!holds(&[(1, 2, Increment(2))]) && !holds(&[(1, 4, Increment(1)), (2, 3, Increment(1))]));
    }

    #[test]
    fn a_swap_fails_only_if_the_value_may_differ() {
        let swap = |value, swapped| Swap { expected: 0, value, swapped };
        assert!(!holds(&[(1, 4, swap(5, true)), (2, 3, swap(6, true))]));
        assert!(!holds(&[(1, 2, swap(5, false)), (3, 0, Write(6))]));
        assert!(holds(&[(1, 0, Write(6)), (2, 3, swap(5, false))]));
        assert!(!holds(&[(1, 0, Write(6)), (2, 3, swap(5, false)), (4, 5, Read(0))]));
    }
}
