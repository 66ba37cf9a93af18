//! Puts a stream's messages together, each charged from the moment that its length is known.

use super::skim::Skimmer;
use super::stream_state::{StreamState, WindowPermit};
use super::{HEADER_BYTES, Method};
use crate::calls::{Charge, PendingCharge, REQUEST_MEMORY_TIMEOUT, TINY_BYTES};
use crate::data::Serving;
use bytes::{Buf, Bytes};
use http_body::Body as _;
use rangebase_proto::{Error, limits};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tonic::Status;
use tonic::body::Body;

pub struct Inbox {
    method: Method,
    body: Body,
    /// What is left of the last HTTP/2 frame.
    frame: Bytes,
    phase: Phase,
}

enum Phase {
    /// With the bytes so far.
    Header([u8; HEADER_BYTES], usize),
    /// The caller is slowed: its message waits in HTTP/2's window.
    Waiting {
        length: usize,
        charge: PendingCharge,
        _window: WindowPermit,
    },
    Gathering {
        length: usize,
        bytes: Vec<u8>,
        charge: Charge,
    },
    /// There was no room for the message.
    Skimming(Skimmer),
}

pub enum Arrival {
    Message(Message),
    /// The id of a request for which there was no room.
    Refused(u64),
    /// Work was done that has completed nothing.
    Nothing,
    End,
}

pub struct Message {
    pub bytes: Bytes,
    /// `None` if it is tiny.
    pub charge: Option<Charge>,
    /// Otherwise it lies in the connection's read buffer, among other messages.
    pub has_own_buffer: bool,
}

impl Inbox {
    pub fn new(method: Method, body: Body) -> Self {
        Self { method, body, frame: Bytes::new(), phase: Phase::start() }
    }

    /// Handles at most one frame.
    pub fn poll_next(
        &mut self,
        context: &mut Context<'_>,
        serving: &Serving,
        state: &StreamState,
    ) -> Poll<Result<Arrival, Status>> {
        if let Phase::Waiting { length, charge, .. } = &mut self.phase {
            let (length, charge) = (*length, ready!(Pin::new(charge).poll(context)));
            return Poll::Ready(Ok(self.begin(length, charge, state)));
        }
        while self.frame.is_empty() {
            match ready!(Pin::new(&mut self.body).poll_frame(context)).transpose()? {
                Some(frame) => self.frame = frame.into_data().unwrap_or_default(),
                None if matches!(self.phase, Phase::Header(_, 0)) => return Poll::Ready(Ok(Arrival::End)),
                None => return Poll::Ready(Err(Error::invalid("the stream ends inside a message").into())),
            }
        }
        let arrival = self.take_from_frame(serving, state);
        if self.frame.is_empty() {
            // Even an empty slice would keep the connection's read buffer.
            self.frame = Bytes::new();
        }
        Poll::Ready(arrival)
    }

    fn take_from_frame(&mut self, serving: &Serving, state: &StreamState) -> Result<Arrival, Status> {
        match &mut self.phase {
            Phase::Header(header, filled) => {
                let taken = self.frame.len().min(HEADER_BYTES - *filled);
                self.frame.copy_to_slice(&mut header[*filled..*filled + taken]);
                *filled += taken;
                if *filled < HEADER_BYTES {
                    return Ok(Arrival::Nothing);
                }
                let length = length_in(*header)?;
                Ok(self.admit(length, serving, state))
            }
            Phase::Gathering { length, bytes, .. } => {
                let taken = self.frame.len().min(*length - bytes.len());
                bytes.extend_from_slice(&self.frame.split_to(taken));
                state.note_received(taken, bytes.len() < *length);
                Ok(match std::mem::replace(&mut self.phase, Phase::start()) {
                    Phase::Gathering { length, bytes, charge } if bytes.len() == length => {
                        Arrival::Message(Message { bytes: bytes.into(), charge: Some(charge), has_own_buffer: true })
                    }
                    unfinished => {
                        self.phase = unfinished;
                        Arrival::Nothing
                    }
                })
            }
            Phase::Skimming(skimmer) => {
                let mut rest = &self.frame[..];
                let id = skimmer.skim(&mut rest)?;
                let taken = self.frame.len() - rest.len();
                self.frame.advance(taken);
                state.note_received(taken, false);
                if skimmer.is_done() {
                    self.phase = Phase::start();
                }
                Ok(id.map_or(Arrival::Nothing, Arrival::Refused))
            }
            Phase::Waiting { .. } => unreachable!("no frame is taken while the message waits for room"),
        }
    }

    fn admit(&mut self, length: usize, serving: &Serving, state: &StreamState) -> Arrival {
        if length <= TINY_BYTES.min(self.frame.len()) {
            return self.take_whole(length, None);
        }
        // Its caller may never send the rest, so it stays out of the room that is kept for tiny requests.
        let bytes = length.max(TINY_BYTES + 1);
        let charge = serving.calls.pools.try_charge(bytes);
        if charge.is_none()
            && let Some(window) = serving.streams.spare_window(state, self.method, bytes)
        {
            let charge = serving.calls.pools.charge_later(bytes, 0, REQUEST_MEMORY_TIMEOUT);
            self.phase = Phase::Waiting { length, charge, _window: window };
            return Arrival::Nothing;
        }
        self.begin(length, charge, state)
    }

    fn begin(&mut self, length: usize, charge: Option<Charge>, state: &StreamState) -> Arrival {
        self.phase = match charge {
            Some(charge) if length <= self.frame.len() => return self.take_whole(length, Some(charge)),
            Some(charge) => {
                state.note_received(0, true);
                Phase::Gathering { length, bytes: Vec::with_capacity(length), charge }
            }
            None => Phase::Skimming(Skimmer::new(self.method, length)),
        };
        Arrival::Nothing
    }

    fn take_whole(&mut self, length: usize, charge: Option<Charge>) -> Arrival {
        self.phase = Phase::start();
        Arrival::Message(Message { bytes: self.frame.split_to(length), charge, has_own_buffer: false })
    }
}

impl Phase {
    fn start() -> Self {
        Self::Header([0; HEADER_BYTES], 0)
    }
}

pub fn length_in([flag, length @ ..]: [u8; HEADER_BYTES]) -> Result<usize, Error> {
    if flag != 0 {
        return Err(Error::invalid("the server takes no compressed messages"));
    }
    let length = u32::from_be_bytes(length) as usize;
    limits::check("the message", length, "bytes", limits::MESSAGE_BYTES).map(|()| length)
}
