//! Charges a reply's bytes until the connection has written them.

use super::{TRANSFER_TIMEOUT, no_room};
use crate::connections::ConnectionInfo;
use crate::listener::Protocol;
use axum::body::Body;
use bytes::Bytes;
use http::HeaderMap;
use http_body::{Frame, SizeHint};
use rangebase_system::memory::calls::{Charge, SMALL_BYTES};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tonic::Status;

/// A reply's body, which charges each piece as it is sent. The task that sends the reply owns it, and it never blocks.
pub struct ChargedReply {
    /// Empty once a piece has found no room.
    body: Body,
    caller: ConnectionInfo,
    /// The call's own bytes. They last as long as any piece does.
    call: Arc<Charge>,
    protocol: Protocol,
}

/// Bytes of a reply with their charge. hyper takes a piece at once, and drops it when the last byte is written.
struct Piece {
    bytes: Bytes,
    _charges: (Charge, Arc<Charge>),
    /// Dropping it stops the timer that would disconnect the caller.
    _taken: Option<oneshot::Sender<()>>,
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl ChargedReply {
    pub fn wrap(body: Body, caller: ConnectionInfo, call: Charge, protocol: Protocol) -> Body {
        Body::new(Self { body, caller, call: call.into(), protocol })
    }

    /// Ties a charge to a piece of the reply. `None` if there is no room. A caller who is slow to take a large piece
    /// is disconnected.
    fn charge(&self, bytes: Bytes) -> Option<Bytes> {
        let charge = self.call.empty();
        // A short piece is within its call's own bytes.
        let length = bytes.len().saturating_sub(super::CALL_BYTES / 2);
        let is_large = length > SMALL_BYTES;
        if !(if is_large { charge.try_add(length) } else { charge.try_add_within_budget(length) }) {
            return None;
        }
        let taken = is_large.then(|| {
            let ((taken, dropped), caller) = (oneshot::channel(), self.caller.clone());
            tokio::spawn(async move {
                if timeout(TRANSFER_TIMEOUT, dropped).await.is_err() {
                    metrics::counter!("rangebase_stalled_callers_total").increment(1);
                    caller.hang_up();
                }
            });
            taken
        });
        Some(Bytes::from_owner(Piece { bytes, _charges: (charge, self.call.clone()), _taken: taken }))
    }

    /// gRPC gives its status last, so it can still refuse. HTTP has sent its own, and can only break off.
    fn refusal(&self) -> Result<Frame<Bytes>, axum::Error> {
        if self.protocol == Protocol::Http {
            return Err(axum::Error::new(no_room()));
        }
        let mut trailers = HeaderMap::new();
        Status::from(no_room()).add_header(&mut trailers).map_err(axum::Error::new)?;
        Ok(Frame::trailers(trailers))
    }
}

impl http_body::Body for ChargedReply {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let this = self.get_mut();
        let Some(frame) = ready!(Pin::new(&mut this.body).poll_frame(context)?) else { return Poll::Ready(None) };
        Poll::Ready(Some(match frame.into_data().map(|bytes| this.charge(bytes)) {
            Ok(Some(bytes)) => Ok(Frame::data(bytes)),
            Ok(None) => {
                this.body = Body::empty();
                this.refusal()
            }
            Err(trailers) => Ok(trailers),
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
