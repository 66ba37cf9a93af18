//! Reads a call's request before its service does, and refuses one that decoding would blow up.

use super::{TRANSFER_TIMEOUT, no_room};
use axum::body::Body;
use futures::StreamExt;
use rangebase_proto::guard::Guard;
use rangebase_proto::{Error, Result, limits};
use rangebase_system::memory::calls::Charge;
use std::sync::LazyLock;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;

pub const ADMIN: &str = "/rangebase.v1.Admin/";
/// The only request of these services that holds lists.
const CHANGE: &str = "/rangebase.v1.Admin/Change";

/// gRPC's flag and length before each message.
const PREFIX_BYTES: usize = 5;
/// Above the largest table that can be created, with all its attributes and split points.
const CHANGE_BYTES: usize = 16 << 20;
const CHANGE_DECODED_BYTES: usize = 32 << 20;
/// Any other request holds at most a name and a key. This is also the sum of one reflection stream's requests.
const SMALL_REQUEST_BYTES: usize = 128 << 10;
/// A request is held here and in tonic's buffer, and its strings once more when it is decoded.
const COPIES: usize = 3;

static CHANGE_GUARD: LazyLock<Guard> = LazyLock::new(|| Guard::new("ChangeRequest", &[], CHANGE_DECODED_BYTES));

/// The body of a call that takes one message. Its memory is added to `charge`.
pub async fn read_whole(path: &str, body: Body, charge: &Charge) -> Result<Body> {
    let limit = if path == CHANGE { CHANGE_BYTES } else { SMALL_REQUEST_BYTES };
    let late = |_| Error::unavailable("the request did not arrive in time");
    let bytes = timeout(TRANSFER_TIMEOUT, collect(body, limit, charge)).await.map_err(late)??;
    if path == CHANGE && !charge.try_add(CHANGE_GUARD.measure(bytes.get(PREFIX_BYTES..).unwrap_or_default())?) {
        return Err(no_room());
    }
    Ok(bytes.into())
}

async fn collect(body: Body, limit: usize, charge: &Charge) -> Result<Vec<u8>> {
    let (mut pieces, mut bytes) = (body.into_data_stream(), Vec::new());
    while let Some(piece) = pieces.next().await {
        let piece = piece.map_err(|error| Error::unavailable(format!("the request broke off: {error}")))?;
        if !charge.try_add(COPIES * piece.len()) {
            return Err(no_room());
        }
        bytes.extend_from_slice(&piece);
        if let Some(&[_, length @ ..]) = bytes.first_chunk::<PREFIX_BYTES>() {
            let length = u32::from_be_bytes(length) as usize;
            limits::check("the request", length, "bytes", limit)?;
            // tonic would decode further messages, and drop them.
            if bytes.len() > PREFIX_BYTES + length {
                return Err(Error::invalid("this call takes one message"));
            }
        }
    }
    Ok(bytes)
}

/// The body of a stream of requests. It is read whether or not the answers are, so that nothing gathers in HTTP/2's
/// window, and it ends with an error past its limit.
pub fn read_ahead(body: Body) -> Body {
    let (sender, receiver) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let (mut pieces, mut total) = (body.into_data_stream().take_until(Box::pin(sender.closed())), 0);
        while let Some(Ok(piece)) = pieces.next().await {
            // A piece counts for its place in the queue too.
            total += piece.len() + size_of_val(&piece);
            let checked =
                limits::check("the stream", total, "bytes or more", SMALL_REQUEST_BYTES).map_err(Status::from);
            let is_last = checked.is_err();
            // A copy, as the piece would keep the connection's read buffer alive.
            if sender.send(checked.map(|()| piece.to_vec()).map_err(Box::new)).is_err() || is_last {
                break;
            }
        }
    });
    Body::from_stream(UnboundedReceiverStream::new(receiver))
}
