//! TCP between machines. A connection's bytes arrive late or not at all, but never out of order.
//!
//! What meets a cut link or a machine without power is sent again until it gets through. A machine that no longer has
//! the connection answers with a reset.

use super::agenda::{self, Time, now};
use super::machine::Machine;
use super::process::Process;
use super::{dice, trace};
use bytes::Bytes;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::task::Waker;
use std::time::Duration;

const RETRANSMISSION_DELAY: Duration = Duration::from_millis(200);

/// The state of the way from one machine to another.
#[derive(Clone, Copy, Default)]
pub struct Link {
    pub cut_until: Time,
    pub congested_until: Time,
}

pub(super) enum Segment {
    Data(Bytes),
    Finish,
    Reset,
}

/// One end of a connection. The other end's number differs in the lowest bit.
pub(super) struct End {
    pub process: &'static Process,
    /// Its process has not closed it.
    pub is_open: bool,
    pub is_reset: bool,
    /// The other end sends no more.
    pub is_finished: bool,
    pub received: VecDeque<Bytes>,
    pub reader: Option<Waker>,
    /// On their way to this end, each with the earliest time at which it arrives.
    coming: VecDeque<(Time, Segment)>,
}

thread_local! {
    static ENDS: RefCell<Vec<End>> = const { RefCell::new(Vec::new()) };
    static LINKS: RefCell<BTreeMap<(&'static str, &'static str), Link>> = const { RefCell::new(BTreeMap::new()) };
    static LATENCY: Cell<(Duration, Duration)> = const { Cell::new((Duration::ZERO, Duration::ZERO)) };
}

pub fn set_latency(shortest: Duration, longest: Duration) {
    LATENCY.set((shortest, longest));
}

pub fn with_link<T>(from: &'static Machine, to: &'static Machine, act: impl FnOnce(&mut Link) -> T) -> T {
    LINKS.with_borrow_mut(|links| act(links.entry((&from.name, &to.name)).or_default()))
}

pub(super) fn gets_through(from: &'static Machine, to: &'static Machine) -> bool {
    to.has_power.get() && with_link(from, to, |link| link.cut_until <= now())
}

pub(super) fn latency(from: &'static Machine, to: &'static Machine) -> Duration {
    let (shortest, longest) = LATENCY.get();
    let is_congested = with_link(from, to, |link| link.congested_until > now());
    dice::duration(shortest, if is_congested { Duration::from_millis(1500) } else { longest })
}

pub(super) fn with_end<T>(end: usize, act: impl FnOnce(&mut End) -> T) -> T {
    ENDS.with_borrow_mut(|ends| act(&mut ends[end]))
}

/// Returns the two ends of a new connection.
pub(super) fn join(processes: [&'static Process; 2]) -> [usize; 2] {
    processes.map(|process| {
        let (is_reset, is_finished, received, reader, coming) = Default::default();
        ENDS.with_borrow_mut(|ends| {
            ends.push(End { process, is_open: true, is_reset, is_finished, received, reader, coming });
            ends.len() - 1
        })
    })
}

fn machine_of(end: usize) -> &'static Machine {
    with_end(end, |end| end.process.machine)
}

pub(super) fn send(from: usize, segment: Segment) {
    let (to, latency) = (from ^ 1, latency(machine_of(from), machine_of(from ^ 1)));
    let is_first = with_end(to, |end| {
        end.coming.push_back((now() + latency, segment));
        end.coming.len() == 1
    });
    if is_first {
        agenda::after(latency, move || arrive(to));
    }
}

/// Hands an end the segments that are due. One such event is on the agenda for as long as any are coming.
fn arrive(to: usize) {
    if !gets_through(machine_of(to ^ 1), machine_of(to)) {
        if with_end(to ^ 1, |sender| sender.process.is_alive() && !sender.is_reset) {
            return agenda::after(RETRANSMISSION_DELAY, move || arrive(to));
        }
        return with_end(to, |end| end.coming.clear());
    }
    let (is_refused, next) = with_end(to, |end| {
        let mut is_refused = false;
        while let Some((_, segment)) = end.coming.pop_front_if(|(due, _)| *due <= now()) {
            match segment {
                Segment::Data(_) if !end.is_open || end.is_reset => is_refused = true,
                Segment::Data(bytes) => {
                    trace::digest_numbers(&[now().as_nanos() as u64, to as u64, bytes.len() as u64]);
                    end.received.push_back(bytes);
                }
                Segment::Finish => end.is_finished = true,
                Segment::Reset => end.is_reset = true,
            }
        }
        end.wake_reader();
        (is_refused, end.coming.front().map(|(due, _)| *due))
    });
    if is_refused {
        send(to, Segment::Reset);
    }
    if let Some(due) = next {
        agenda::after(due - now(), move || arrive(to));
    }
}

impl End {
    fn wake_reader(&mut self) {
        self.reader.take().into_iter().for_each(Waker::wake);
        self.process.wake();
    }
}

pub(super) fn close(end: usize) {
    if with_end(end, |end| std::mem::take(&mut end.is_open) && !end.is_reset) {
        send(end, Segment::Finish);
    }
}

fn open_ends(process: &Process) -> Vec<usize> {
    let is_its = |end: &End| end.is_open && std::ptr::eq(end.process, process);
    ENDS.with_borrow(|ends| (0..ends.len()).filter(|&end| is_its(&ends[end])).collect())
}

/// Closes the connections of a process that has died. If its machine has lost power, the other ends are not told.
pub fn close_all(process: &Process) {
    for end in open_ends(process) {
        if process.machine.has_power.get() { close(end) } else { with_end(end, |end| end.is_open = false) }
    }
}

/// Breaks a share of a process's connections, as a firewall might. Unless it `tells_both_ends`, what is on its way to
/// the other ends still arrives, and they find out only when they next send.
pub fn reset(process: &Process, share: f64, tells_both_ends: bool) {
    let ends = open_ends(process).into_iter().filter(|_| dice::chance(share));
    for end in ends.flat_map(|end| [end].into_iter().chain(tells_both_ends.then_some(end ^ 1))) {
        with_end(end, |end| {
            end.is_reset = true;
            end.wake_reader();
        });
    }
}
