//! Sends a sealed checkpoint of any size in pieces, over messages that may be lost. No I/O.
//!
//! The receiver answers each piece with the length that it has, and the sender goes on from there.

use bytes::Bytes;
use prost::Message;
use std::time::{Duration, Instant};

/// The first byte of a message. A checkpoint that travels whole begins with its format, which is below these.
const PIECE: u8 = 0x80;
const ACK: u8 = 0x81;
const PIECE_BYTES: usize = 1 << 20;
const RESEND_TIMEOUT: Duration = Duration::from_secs(1);
/// Covers the receiver's loading and saving of the whole.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, PartialEq, Message)]
pub(super) struct Piece {
    #[prost(fixed64, tag = "1")]
    transfer_id: u64,
    #[prost(uint64, tag = "2")]
    pub sender: u64,
    #[prost(uint64, tag = "3")]
    total_bytes: u64,
    #[prost(uint64, tag = "4")]
    offset: u64,
    #[prost(bytes = "bytes", tag = "5")]
    data: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Ack {
    #[prost(fixed64, tag = "1")]
    transfer_id: u64,
    #[prost(uint64, tag = "2")]
    received_bytes: u64,
}

pub(super) enum StateMessage {
    Whole(Bytes),
    Piece(Piece),
    Ack(Ack),
}

impl StateMessage {
    pub fn decode(message: Bytes) -> Result<Self, prost::DecodeError> {
        match message.first() {
            Some(&PIECE) => Piece::decode(message.slice(1..)).map(Self::Piece),
            Some(&ACK) => Ack::decode(message.slice(1..)).map(Self::Ack),
            _ => Ok(Self::Whole(message)),
        }
    }
}

fn encode(kind: u8, body: &impl Message) -> Bytes {
    [&[kind][..], &body.encode_to_vec()].concat().into()
}

pub(super) struct Outgoing {
    id: u64,
    sender: u64,
    sealed: Bytes,
    acknowledged: usize,
    progressed_at: Instant,
    send_at: Instant,
}

#[derive(Debug, PartialEq)]
pub(super) enum Next {
    Send(Bytes),
    Wait,
    Done,
    GiveUp,
}

impl Outgoing {
    pub fn new(id: u64, sender: u64, sealed: Bytes, now: Instant) -> Self {
        Self { id, sender, sealed, acknowledged: 0, progressed_at: now, send_at: now }
    }

    /// The length falls if the receiver has restarted. A repeated one calls for nothing, or each piece that was sent
    /// twice would have all later ones sent twice.
    pub fn note_ack(&mut self, ack: &Ack, now: Instant) {
        let received = ack.received_bytes.min(self.sealed.len() as u64) as usize;
        if ack.transfer_id == self.id && received != self.acknowledged {
            (self.acknowledged, self.progressed_at, self.send_at) = (received, now, now);
        }
    }

    pub fn next(&mut self, now: Instant) -> Next {
        let (from, total) = (self.acknowledged, self.sealed.len());
        if from == total {
            return Next::Done;
        } else if now - self.progressed_at >= TRANSFER_TIMEOUT {
            return Next::GiveUp;
        } else if now < self.send_at {
            return Next::Wait;
        }
        self.send_at = now + RESEND_TIMEOUT;
        let piece = Piece {
            transfer_id: self.id,
            sender: self.sender,
            total_bytes: total as u64,
            offset: from as u64,
            data: self.sealed.slice(from..total.min(from + PIECE_BYTES)),
        };
        Next::Send(encode(PIECE, &piece))
    }
}

/// The latest transfer to this node.
#[derive(Default)]
pub(super) struct Incoming {
    id: u64,
    /// It outlasts `data`, so that a repeat of the last piece is answered again.
    received_bytes: u64,
    data: Vec<u8>,
}

impl Incoming {
    /// Returns the answer, and with the last piece the whole. That must be dealt with before the answer leaves.
    pub fn take(&mut self, piece: &Piece) -> (Bytes, Option<Bytes>) {
        if piece.transfer_id != self.id {
            *self = Self { id: piece.transfer_id, ..Self::default() };
        }
        let mut whole = None;
        if piece.offset == self.received_bytes && self.received_bytes < piece.total_bytes {
            self.data.extend_from_slice(&piece.data);
            self.received_bytes += piece.data.len() as u64;
            whole = (self.received_bytes >= piece.total_bytes).then(|| std::mem::take(&mut self.data).into());
        }
        (encode(ACK, &Ack { transfer_id: self.id, received_bytes: self.received_bytes }), whole)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_arrives_once_whichever_message_is_lost_or_if_the_receiver_restarts() {
        let sealed: Bytes = (0..3 * PIECE_BYTES + 5).map(|index| (index % 251) as u8).collect();
        for (fault, at) in ["piece", "ack", "restart"].into_iter().flat_map(|fault| (0..4).map(move |at| (fault, at))) {
            let mut now = Instant::now();
            let (mut outgoing, mut incoming) = (Outgoing::new(7, 1, sealed.clone(), now), Incoming::default());
            let (mut sent, mut arrived) = (0, Vec::new());
            loop {
                let message = match outgoing.next(now) {
                    Next::Send(message) => message,
                    Next::Wait => {
                        now += RESEND_TIMEOUT;
                        continue;
                    }
                    end => break assert_eq!(end, Next::Done),
                };
                let strikes = |kind| (fault, at) == (kind, sent);
                let Ok(StateMessage::Piece(piece)) = StateMessage::decode(message) else { panic!("not a piece") };
                if strikes("restart") {
                    incoming = Incoming::default();
                }
                if !strikes("piece") {
                    let (answer, whole) = incoming.take(&piece);
                    arrived.extend(whole);
                    let Ok(StateMessage::Ack(ack)) = StateMessage::decode(answer) else { panic!("not an ack") };
                    if !strikes("ack") {
                        outgoing.note_ack(&ack, now);
                    }
                }
                sent += 1;
            }
            assert!(arrived == [sealed.clone()] && sent <= 8, "{fault} {at}: {sent} pieces");
        }
    }

    #[test]
    fn a_silent_receiver_is_given_up_and_another_transfers_answer_is_ignored() {
        let now = Instant::now();
        let mut outgoing = Outgoing::new(7, 1, "state".into(), now);
        outgoing.note_ack(&Ack { transfer_id: 8, received_bytes: 5 }, now);
        assert_eq!(outgoing.next(now + TRANSFER_TIMEOUT), Next::GiveUp);
    }
}
