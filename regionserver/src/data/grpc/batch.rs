//! The requests of one message, measured and decoded one at a time.

use super::Method;
use super::inbox::Message;
use crate::calls::{Charge, REQUEST_OVERHEAD_BYTES};
use bytes::Bytes;
use prost::Message as _;
use rangebase_proto::fields::{Value, malformed, next_field, take_field, take_varint};
use rangebase_proto::{Error, Request, Result, guard, limits};
use std::ops::Range;

// The fields of a `RequestBatch`, and of a `Request`.
const REQUESTS: u64 = 1;
const TABLE_NAMES: u64 = 2;
const ABANDONED: u64 = 3;
const ID: u64 = 1;

pub struct RequestCursor {
    message: Message,
    /// Where the next request and its table's name are in the message.
    request: Range<usize>,
    table_name: Option<Range<usize>>,
    /// With the next one.
    requests_left: usize,
}

impl RequestCursor {
    /// `None` if the message has no request. `abandon` is given the ids that the caller no longer waits for.
    pub fn open(method: Method, message: Message, mut abandon: impl FnMut(u64)) -> Result<Option<Self>> {
        if method == Method::Call {
            return Ok(Some(Self { request: 0..message.bytes.len(), table_name: None, requests_left: 1, message }));
        }
        let (mut rest, mut requests, mut names, mut others) = (&message.bytes[..], 0, 0, 0);
        while let Some(field) = next_field(&mut rest)? {
            match field {
                (REQUESTS, Value::Delimited(_)) => requests += 1,
                (TABLE_NAMES, Value::Delimited(_)) => names += 1,
                (ABANDONED, Value::Delimited(mut ids)) => {
                    others += 1;
                    while !ids.is_empty() && others <= limits::BATCH_ITEMS {
                        abandon(take_varint(&mut ids).ok_or_else(malformed)?);
                        others += 1;
                    }
                }
                (ABANDONED, Value::Varint(id)) => {
                    abandon(id);
                    others += 1;
                }
                (REQUESTS | TABLE_NAMES, _) => return Err(malformed()),
                _ => others += 1,
            }
            limits::check("the batch", others.max(requests).max(names), "items or more", limits::BATCH_ITEMS)?;
        }
        if names != 0 && names != requests {
            return Err(Error::invalid("a batch needs one table name for each request, or none"));
        }
        let (request, table_name) = (find(&message.bytes, 0, REQUESTS), find(&message.bytes, 0, TABLE_NAMES));
        Ok(request.map(|request| Self { message, request, table_name, requests_left: requests }))
    }

    /// Goes on to the next request, if there is one.
    pub fn advance(mut self) -> Option<Self> {
        self.requests_left = Some(self.requests_left - 1).filter(|&left| left > 0)?;
        self.request = find(&self.message.bytes, self.request.end, REQUESTS)?;
        self.table_name = self.table_name.and_then(|name| find(&self.message.bytes, name.end, TABLE_NAMES));
        Some(self)
    }

    fn encoded(&self) -> &[u8] {
        &self.message.bytes[self.request.clone()]
    }

    /// For refusing a request that is not decoded.
    pub fn id(&self) -> u64 {
        const MOST_FIELDS: usize = 16;
        let mut rest = self.encoded();
        let mut fields = std::iter::from_fn(|| take_field(&mut rest)).take(MOST_FIELDS);
        fields.find_map(|field| if let (ID, Value::Varint(id)) = field { Some(id) } else { None }).unwrap_or(0)
    }

    pub fn table_name(&self) -> Result<&str> {
        let name = self.table_name.clone().map_or(&[][..], |name| &self.message.bytes[name]);
        str::from_utf8(name).map_err(|_| Error::invalid("the table's name is not UTF-8"))
    }

    /// A request gets a copy of its bytes, or one that waits would keep the whole message. The last request of a
    /// batch is often nearly all of it, and then takes over the message and its charge.
    fn inherits_message(&self) -> bool {
        self.message.has_own_buffer && self.requests_left == 1 && self.request.len() >= self.message.bytes.len() / 4 * 3
    }

    /// Checks the request against the limits, and tells the further memory that it will take.
    pub fn measure(&self) -> Result<usize> {
        let copied = if self.inherits_message() { 0 } else { self.request.len() };
        Ok(guard::REQUEST.measure(self.encoded())? + copied + REQUEST_OVERHEAD_BYTES)
    }

    pub fn large_bytes(&self) -> usize {
        self.message.charge.as_ref().map_or(0, Charge::large_bytes)
    }

    /// With the message's charge, if the request has inherited it.
    pub fn decode(&mut self) -> Result<(Request, Option<Charge>)> {
        let (bytes, inherited) = match self.inherits_message() {
            true => (self.message.bytes.slice(self.request.clone()), self.message.charge.take()),
            false => (Bytes::copy_from_slice(self.encoded()), None),
        };
        let request = Request::decode(bytes).map_err(|cause| Error::invalid(format!("the request is bad: {cause}")))?;
        Ok((request, inherited))
    }
}

/// The content of the first field with this number, from the offset `from` on.
fn find(message: &[u8], from: usize, wanted: u64) -> Option<Range<usize>> {
    let mut rest = &message[from..];
    loop {
        if let (number, Value::Delimited(content)) = take_field(&mut rest)?
            && number == wanted
        {
            let end = message.len() - rest.len();
            return Some(end - content.len()..end);
        }
    }
}
