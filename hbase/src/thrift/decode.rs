//! Reads calls from a socket.
//!
//! The `thrift` crate decodes from a blocking reader and allocates whatever a length claims. So it sees only the
//! bytes that have arrived, one token at a time, and strings never pass through it. Memory follows the bytes
//! received, never a claimed size alone.

use super::calls::batch_field;
use super::value::{Fields, Packer, Value};
use super::{BATCH_BYTES, BATCH_ROWS, Dialect, Header, MESSAGE_BYTES, MESSAGE_VALUES, NESTING_DEPTH};
use crate::memory::{Charge, StallDetector, TICK_INTERVAL, compute};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use rangebase_proto::limits::check;
use rangebase_proto::{Error, Result};
use std::io;
use std::sync::Arc;
use thrift::TransportErrorKind::EndOfFile;
use thrift::protocol::{TBinaryInputProtocol, TCompactInputProtocol, TInputProtocol, TMessageType, TType};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, timeout_at};

const BINARY_MARK: u8 = 0x80;
const COMPACT_MARK: u8 = 0x82;
const METHOD_NAME_BYTES: usize = 256;
/// Far above HBase's field ids, and far below where the `thrift` crate's field counter overflows.
const LARGEST_FIELD_ID: i16 = 10_000;
const READ_BYTES: usize = 16 * 1024;
/// The memory of a decoded value: twice its size, as a growing list may be half empty.
const VALUE_BYTES: usize = 2 * size_of::<(i16, Value)>();
/// Values are charged so many at a time, ahead of their decoding. The first charge also covers a short reply.
const VALUES_PER_CHARGE: usize = 64;

/// The bytes that have arrived and are not yet decoded.
#[derive(Default)]
struct ReadBuffer {
    bytes: BytesMut,
    /// How far the token being decoded has read.
    position: usize,
}

#[derive(Clone, Default)]
struct SharedBuffer(Arc<Mutex<ReadBuffer>>);

impl io::Read for SharedBuffer {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let mut arrived = self.0.lock();
        let read = io::Read::read(&mut &arrived.bytes[arrived.position..], into);
        arrived.position += read.as_ref().map_or(0, |count| *count);
        read
    }
}

/// How far the current call has been read.
#[derive(Default)]
struct CallProgress {
    bytes_read: usize,
    values_read: usize,
    frame_bytes: Option<usize>,
    /// The argument that lists the method's rows, until it comes.
    batch_field: Option<i16>,
    /// The part of `bytes_read` that was rows of that list.
    batch_bytes: usize,
    stall: StallDetector,
    next_tick: Option<Instant>,
}

/// Decodes the calls of one connection, whose task owns it. It waits for bytes and for memory, and blocks no thread.
pub struct Decoder<'a, R> {
    socket: R,
    buffer: SharedBuffer,
    protocol: Box<dyn TInputProtocol + Send>,
    /// How the latest call was written, as far as it was read.
    pub dialect: Dialect,
    call: CallProgress,
    charge: &'a Charge,
}

impl<'a, R: AsyncRead + Unpin + Send> Decoder<'a, R> {
    pub fn new(socket: R, charge: &'a Charge) -> Self {
        let buffer = SharedBuffer::default();
        let protocol = Box::new(TBinaryInputProtocol::new(buffer.clone(), true));
        Self { socket, buffer, protocol, dialect: Dialect::default(), call: CallProgress::default(), charge }
    }

    /// Waits for another call. False once the peer has gone.
    pub async fn has_call(&mut self) -> bool {
        self.buffered() > 0 || self.receive().await.is_ok()
    }

    pub async fn header(&mut self) -> Result<Header> {
        self.call = CallProgress::default();
        self.charge.add(VALUES_PER_CHARGE * VALUE_BYTES).await?;
        // A frame's length is positive, and both protocols start with a high bit.
        self.dialect.framed = self.peek(0).await? < BINARY_MARK;
        if self.dialect.framed {
            self.call.frame_bytes = Some(self.take(4).await?.get_u32() as usize);
            self.call.bytes_read = 0;
        }
        self.dialect.compact = match self.peek(0).await? {
            BINARY_MARK => false,
            COMPACT_MARK => true,
            _ => {
                return Err(Error::invalid("this port speaks Thrift's strict binary and compact protocols only"));
            }
        };
        check("the Thrift frame", self.call.frame_bytes.unwrap_or(0), "bytes", BATCH_BYTES)?;
        self.protocol = match self.dialect.compact {
            true => Box::new(TCompactInputProtocol::new(self.buffer.clone())),
            false => Box::new(TBinaryInputProtocol::new(self.buffer.clone(), true)),
        };
        let name_at = if self.dialect.compact { 2 + self.peek_varint(2).await?.1 } else { 4 };
        check("the method's name", self.peek_length(name_at).await?.0, "bytes", METHOD_NAME_BYTES)?;
        let message = self.token(|protocol| protocol.read_message_begin()).await?;
        if message.message_type != TMessageType::Call {
            return Err(Error::invalid(format!("expected a Thrift call, not a {} message", message.message_type)));
        }
        self.call.batch_field = batch_field(&message.name);
        if self.call.batch_field.is_none() {
            check("the Thrift frame", self.call.frame_bytes.unwrap_or(0), "bytes", MESSAGE_BYTES)?;
        }
        Ok(Header { method: message.name, sequence: message.sequence_number })
    }

    pub async fn arguments(&mut self) -> Result<Fields> {
        let arguments = self.fields(1).await?;
        match self.call.frame_bytes {
            Some(frame) if frame != self.call.bytes_read => {
                Err(Error::invalid("the Thrift frame is longer than its call"))
            }
            _ => Ok(arguments),
        }
    }

    async fn fields(&mut self, depth: usize) -> Result<Fields> {
        self.token(|protocol| protocol.read_struct_begin()).await?;
        let mut fields = Vec::new();
        loop {
            let field = self.token(|protocol| protocol.read_field_begin()).await?;
            if field.field_type == TType::Stop {
                self.token(|protocol| protocol.read_struct_end()).await?;
                if fields.len() == 1 {
                    // A list starts with room for four, which is more than its one value has paid for.
                    fields.shrink_to_fit();
                }
                return Ok(Fields(fields));
            }
            let id = field.id.filter(|id| (0..=LARGEST_FIELD_ID).contains(id));
            let id = id.ok_or_else(|| Error::invalid("a Thrift field's number is out of range"))?;
            let is_list = depth == 1 && matches!(field.field_type, TType::List | TType::Set);
            let value = match self.call.batch_field.take_if(|batch| is_list && *batch == id) {
                Some(_) => self.batch().await?,
                None => self.value(field.field_type, depth).await?,
            };
            fields.push((id, value));
        }
    }

    /// Packs each row as soon as it is whole, so that only one at a time is a tree.
    fn batch(&mut self) -> BoxFuture<'_, Result<Value>> {
        Box::pin(async move {
            let list = self.token(|protocol| protocol.read_list_begin()).await?;
            check("the call", list.size.cast_unsigned() as usize, "rows", BATCH_ROWS)?;
            let (values_before, held_before) = (self.call.values_read, self.charge.bytes());
            let (mut packer, mut most_values) = (Packer::default(), 0);
            for _ in 0..list.size {
                let start = self.call.bytes_read;
                let row = self.value(list.element_type, 2).await?;
                let values = std::mem::replace(&mut self.call.values_read, values_before) - values_before;
                compute(self.call.bytes_read - start + values * VALUE_BYTES, || packer.push(row));
                self.call.batch_bytes += self.call.bytes_read - start;
                // Only the compact protocol can be denser.
                check("the call", packer.bytes(), "bytes or more in memory", BATCH_BYTES)?;
                // Each row will be a tree once more.
                most_values = values.max(most_values);
                let (held, needed) = (self.charge.bytes(), held_before + packer.bytes() + most_values * VALUE_BYTES);
                self.charge.add(needed.saturating_sub(held)).await?;
                self.charge.release(held.saturating_sub(needed));
                consume_budget().await;
            }
            Ok(Value::Packed(packer.finish().into()))
        })
    }

    async fn value(&mut self, kind: TType, depth: usize) -> Result<Value> {
        self.call.values_read += 1;
        check("the call", self.call.values_read, "values or more", MESSAGE_VALUES)?;
        if self.call.values_read.is_multiple_of(VALUES_PER_CHARGE) {
            self.charge.add(VALUES_PER_CHARGE * VALUE_BYTES).await?;
            consume_budget().await;
        }
        Ok(match kind {
            TType::Bool => Value::Bool(self.token(|protocol| protocol.read_bool()).await?),
            TType::I08 => Value::I8(self.token(|protocol| protocol.read_i8()).await?),
            TType::I16 => Value::I16(self.token(|protocol| protocol.read_i16()).await?),
            TType::I32 => Value::I32(self.token(|protocol| protocol.read_i32()).await?),
            TType::I64 => Value::I64(self.token(|protocol| protocol.read_i64()).await?),
            TType::Double => Value::Double(self.token(|protocol| protocol.read_double()).await?),
            TType::String => {
                let (length, prefix) = self.peek_length(0).await?;
                let mut string = self.take(prefix + length).await?;
                string.advance(prefix);
                Value::Binary(string)
            }
            _ => self.container(kind, depth + 1).await?,
        })
    }

    fn container(&mut self, kind: TType, depth: usize) -> BoxFuture<'_, Result<Value>> {
        let count = |size: i32| {
            let size = size.cast_unsigned() as usize;
            check("a Thrift list or map", size, "items", MESSAGE_VALUES).map(|()| size)
        };
        Box::pin(async move {
            check("the call", depth, "levels of nesting or more", NESTING_DEPTH)?;
            match kind {
                TType::Struct => Ok(Value::Struct(self.fields(depth).await?)),
                // Both protocols write a set as they write a list.
                TType::List | TType::Set => {
                    let list = self.token(|protocol| protocol.read_list_begin()).await?;
                    let mut items = Vec::new();
                    for _ in 0..count(list.size)? {
                        items.push(self.value(list.element_type, depth).await?);
                    }
                    Ok(Value::List(list.element_type, items))
                }
                TType::Map => {
                    let map = self.token(|protocol| protocol.read_map_begin()).await?;
                    let [key, value] = [map.key_type, map.value_type].map(|kind| kind.unwrap_or(TType::String));
                    let mut entries = Vec::new();
                    for _ in 0..count(map.size)? {
                        entries.push((self.value(key, depth).await?, self.value(value, depth).await?));
                    }
                    Ok(Value::Map(key, value, entries))
                }
                _ => Err(Error::invalid(format!("a Thrift value cannot have the type {kind}"))),
            }
        })
    }

    /// Decodes one token, again from its start if its end had not arrived.
    async fn token<T>(&mut self, read: impl Fn(&mut dyn TInputProtocol) -> thrift::Result<T>) -> Result<T> {
        loop {
            let token = read(self.protocol.as_mut());
            let length = std::mem::take(&mut self.buffer.0.lock().position);
            match token {
                Ok(token) => {
                    self.expect(length)?;
                    self.buffer.0.lock().bytes.advance(length);
                    self.call.bytes_read += length;
                    return Ok(token);
                }
                Err(thrift::Error::Transport(error)) if error.kind == EndOfFile && length == self.buffered() => {
                    self.fill(length + 1).await?;
                }
                Err(thrift::Error::Protocol(error)) => return Err(garbled(&error.message)),
                Err(error) => return Err(garbled(&error.to_string())),
            }
        }
    }

    async fn take(&mut self, length: usize) -> Result<Bytes> {
        self.expect(length)?;
        // A long string takes all of its memory at once, but only when its bytes have begun to come.
        self.fill(length.min(READ_BYTES)).await?;
        self.charge.add(length).await?;
        let mut taken = Vec::with_capacity(length);
        while taken.len() < length {
            self.fill(1).await?;
            let mut arrived = self.buffer.0.lock();
            let piece = arrived.bytes.len().min(length - taken.len());
            taken.put((&mut arrived.bytes).take(piece));
        }
        self.call.bytes_read += length;
        Ok(taken.into())
    }

    /// The length of the string that starts at `at`, and the size of that prefix.
    async fn peek_length(&mut self, at: usize) -> Result<(usize, usize)> {
        if self.dialect.compact {
            return self.peek_varint(at).await;
        }
        self.fill(at + 4).await?;
        Ok(((&self.buffer.0.lock().bytes[at..]).get_u32() as usize, 4))
    }

    async fn peek_varint(&mut self, at: usize) -> Result<(usize, usize)> {
        for size in 1..=5 {
            if self.peek(at + size - 1).await? < 0x80 {
                let value = prost::decode_length_delimiter(&self.buffer.0.lock().bytes[at..at + size]);
                return Ok((value.map_err(|error| garbled(&error.to_string()))?, size));
            }
        }
        Err(garbled("a 32-bit number has over five bytes"))
    }

    async fn peek(&mut self, at: usize) -> Result<u8> {
        self.fill(at + 1).await?;
        Ok(self.buffer.0.lock().bytes[at])
    }

    /// Refuses to go `length` bytes further if that leaves the frame or passes the limit.
    fn expect(&self, length: usize) -> Result<()> {
        if self.call.frame_bytes.is_some_and(|frame| self.call.bytes_read + length > frame) {
            return Err(Error::invalid("the Thrift frame ends inside its call"));
        }
        let subject = if self.call.batch_bytes > 0 { "the call, without its earlier rows," } else { "the call" };
        check(subject, self.call.bytes_read + length - self.call.batch_bytes, "bytes or more", MESSAGE_BYTES)?;
        check("the call", self.call.bytes_read + length, "bytes or more", BATCH_BYTES)
    }

    async fn fill(&mut self, length: usize) -> Result<()> {
        self.expect(length)?;
        while self.buffered() < length {
            let next_tick = *self.call.next_tick.get_or_insert_with(|| Instant::now() + TICK_INTERVAL);
            if let Ok(received) = timeout_at(next_tick, self.receive()).await {
                self.call.stall.record_progress(received?);
            } else if self.call.stall.is_stalled(self.charge.is_in_the_way()) {
                return Err(Error::invalid("the rest of the call did not come in time"));
            } else {
                self.call.next_tick = None;
            }
        }
        Ok(())
    }

    fn buffered(&self) -> usize {
        self.buffer.0.lock().bytes.len()
    }

    /// Reads from the socket into the buffer. Cancelling it loses no bytes.
    async fn receive(&mut self) -> Result<usize> {
        let mut taken = TakenBuffer { bytes: std::mem::take(&mut self.buffer.0.lock().bytes), buffer: &self.buffer };
        taken.bytes.reserve(READ_BYTES);
        match self.socket.read_buf(&mut taken.bytes).await {
            Ok(count @ 1..) => Ok(count),
            _ => Err(Error::invalid("the connection closed inside a call")),
        }
    }
}

/// The buffer's bytes, outside its lock while the socket is read into them.
struct TakenBuffer<'a> {
    bytes: BytesMut,
    buffer: &'a SharedBuffer,
}

impl Drop for TakenBuffer<'_> {
    fn drop(&mut self) {
        self.buffer.0.lock().bytes = std::mem::take(&mut self.bytes);
    }
}

fn garbled(cause: &str) -> Error {
    Error::invalid(format!("the Thrift call is garbled: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::super::value::Packed;
    use super::super::value::encode::encode;
    use super::*;
    use crate::memory::CallMemory;
    use tokio::io::AsyncWriteExt;

    const DIALECTS: [Dialect; 4] = [
        Dialect { framed: false, compact: false },
        Dialect { framed: false, compact: true },
        Dialect { framed: true, compact: false },
        Dialect { framed: true, compact: true },
    ];

    fn call(dialect: Dialect, arguments: &Fields) -> Vec<u8> {
        let header = Header { method: "getRow".into(), sequence: 70_000 };
        encode(dialect, &header, TMessageType::Call, arguments.clone()).unwrap().concat()
    }

    async fn refusal(bytes: &[u8]) -> String {
        let charge = CallMemory::new(1 << 20).account().charge();
        let mut decoder = Decoder::new(bytes, &charge);
        match decoder.header().await {
            Ok(_) => decoder.arguments().await.unwrap_err().message,
            Err(error) => error.message,
        }
    }

    #[tokio::test]
    async fn calls_that_arrive_a_byte_at_a_time_decode_in_every_dialect() {
        let inner = Value::structure([(1, Value::Bool(true)), (300, Value::Bool(false)), (301, Value::I16(-300))]);
        let arguments = Fields(vec![
            (1, Value::binary(vec![0xff; 300])),
            (2, Value::structs([inner.clone(), inner])),
            (3, Value::Map(TType::String, TType::I64, vec![(Value::binary(""), Value::I64(i64::MIN))])),
            (40, Value::List(TType::I32, (0..200).map(|number| Value::I32(number << 20)).collect())),
        ]);
        let stream = DIALECTS.map(|dialect| call(dialect, &arguments)).concat();
        let (mut writer, reader) = tokio::io::duplex(1);
        tokio::spawn(async move { writer.write_all(&stream).await });
        let charge = CallMemory::new(1 << 20).account().charge();
        let mut decoder = Decoder::new(reader, &charge);
        for dialect in DIALECTS {
            assert!(decoder.has_call().await);
            let header = decoder.header().await.unwrap();
            assert_eq!((header.method.as_str(), header.sequence, decoder.dialect), ("getRow", 70_000, dialect));
            assert_eq!(decoder.arguments().await.unwrap(), arguments);
        }
        assert!(!decoder.has_call().await);
    }

    #[tokio::test]
    async fn claimed_sizes_are_refused_before_their_bytes_arrive() {
        let start = b"\x80\x01\0\x01\0\0\0\x01x\0\0\0\0";
        for (bytes, cause) in [
            (b"\x7f\xff\xff\xff\x80".to_vec(), "the Thrift frame has"),
            (b"\x80\x01\0\x01\xff\xff\xff\xff".to_vec(), "the method's name has"),
            (b"\x82\x21\0\xff\xff\xff\xff\x0f".to_vec(), "the method's name has"),
            ([&start[..], b"\x0b\0\x01\xff\xff\xff\xff"].concat(), "the call has"),
            ([&start[..], b"\x0f\0\x01\x0b\x7f\xff\xff\xff"].concat(), "list or map has"),
            ([&start[..], &b"\x0c\0\x01".repeat(100)].concat(), "levels of nesting"),
            ([&b"\x82\x21\0\x01x"[..], &[0xf1; 5000]].concat(), "out of range"),
            ([&b"\0\0\0\x0d"[..], start, b"\0"].concat(), "ends inside"),
            ([&b"\0\0\0\x0f"[..], start, b"\0\0"].concat(), "longer than"),
            (b"GET / HTTP/1.1\r\n".to_vec(), "this port speaks"),
        ] {
            let message = refusal(&bytes).await;
            assert!(message.contains(cause), "{message}");
        }
    }

    #[tokio::test]
    async fn a_batch_holds_less_than_its_own_bytes() {
        let put = Value::structure([(1, Value::Bool(false)), (2, Value::binary("f:q")), (3, Value::binary("v"))]);
        let row = Value::structure([(1, Value::binary("row")), (2, Value::structs([put]))]);
        let arguments = Fields(vec![(2, Value::structs(vec![row.clone(); 10_000]))]);
        let header = Header { method: "mutateRows".into(), sequence: 1 };
        let bytes = encode(DIALECTS[0], &header, TMessageType::Call, arguments).unwrap().concat();
        let charge = CallMemory::new(1 << 20).account().charge();
        let mut decoder = Decoder::new(&bytes[..], &charge);
        decoder.header().await.unwrap();
        let rows: Box<Packed> = decoder.arguments().await.unwrap().required(2, "rows").unwrap();
        assert_eq!(rows.items().filter(|(_, item)| *item == row).count(), 10_000);
        assert!((rows.bytes..bytes.len()).contains(&charge.bytes()), "{}", charge.bytes());
    }

    #[tokio::test]
    async fn many_small_values_count_against_the_budget() {
        let arguments = Fields(vec![(1, Value::List(TType::I08, vec![Value::I8(0); 10_000]))]);
        let (bytes, budget) = (call(DIALECTS[1], &arguments), CallMemory::new(100_000));
        let (overdraft, charge) = (budget.account().charge(), budget.account().charge());
        assert!(overdraft.try_add(1 << 20));
        let mut decoder = Decoder::new(&bytes[..], &charge);
        decoder.header().await.unwrap();
        let mut decoding = std::pin::pin!(decoder.arguments());
        while !budget.is_pressed() {
            assert!(futures::poll!(&mut decoding).is_pending());
            tokio::task::yield_now().await;
        }
        drop(overdraft);
        assert_eq!(decoding.await.unwrap(), arguments);
        assert!(charge.bytes() > 10_000 * size_of::<Value>());
    }
}
