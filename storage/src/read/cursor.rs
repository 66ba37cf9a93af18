//! What a scan carries from one page to the next.

use super::row::Bookmark;
use crate::filter::NodeState;
use bytes::Bytes;
use prost::Message;
use rangebase_proto::fields::{Value, take_field};
use rangebase_proto::limits;

/// The opaque part of a cursor.
#[derive(Clone, PartialEq, Message)]
pub struct CursorState {
    /// The filter's state before the next row, or before the partial row.
    #[prost(message, repeated, tag = "1")]
    pub filter: Vec<NodeState>,
    #[prost(message, optional, tag = "2")]
    pub row: Option<PartialRow>,
}

/// A row of which a page has returned only the start.
#[derive(Clone, PartialEq, Message)]
pub struct PartialRow {
    #[prost(bytes = "bytes", tag = "1")]
    pub family: Bytes,
    #[prost(message, required, tag = "2")]
    pub bookmark: Bookmark,
    #[prost(message, repeated, tag = "3")]
    pub filter: Vec<NodeState>,
    /// The time of the row's first page. Expiry is tested at this one time for the whole row.
    #[prost(int64, tag = "4")]
    pub now: i64,
    #[prost(int64, optional, tag = "5")]
    pub found: Option<i64>,
}

impl CursorState {
    /// Decodes a cursor's state, with `None` if it is malformed. It comes from the caller, so its lists are counted
    /// first.
    pub fn read(encoded: &[u8]) -> Option<Self> {
        count_fields(encoded, true, &mut (2 * limits::FILTER_NODES + 16))?;
        Self::decode(encoded).ok()
    }
}

/// Counts the fields of a `CursorState`, with its `PartialRow`, off `left`. `None` if there are more, or they are
/// malformed.
fn count_fields(mut rest: &[u8], is_state: bool, left: &mut usize) -> Option<()> {
    while !rest.is_empty() {
        *left = left.checked_sub(1)?;
        if let (2, Value::Delimited(row)) = take_field(&mut rest)?
            && is_state
        {
            count_fields(row, false, left)?;
        }
    }
    Some(())
}
