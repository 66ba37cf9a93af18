//! A bare client of the gRPC port, which checks nothing that it sends.

use bytes::{Buf, BufMut, Bytes};
use rangebase_proto::Error;
use rangebase_proto::net::{Connection, Dialer};
use rangebase_tests::Node;
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

pub struct Grpc(tonic::client::Grpc<Connection>);

impl Grpc {
    pub fn to(node: &Node) -> Self {
        let connection = Dialer::default().dial(&node.address()).unwrap();
        Self(tonic::client::Grpc::new(connection).max_decoding_message_size(usize::MAX))
    }

    /// Sends one encoded message, and returns the first that comes. An error is as from [`describe`].
    pub async fn call(&mut self, path: &'static str, message: Vec<u8>) -> Result<Bytes, String> {
        self.0.ready().await.map_err(|error| describe(Error::unavailable(error.to_string())))?;
        let request = tonic::Request::new(futures::stream::iter([message]));
        let answer =
            async { self.0.streaming(request, path.parse().unwrap(), Verbatim).await?.get_mut().message().await };
        let answer = answer.await.map_err(|status| describe(status.into()))?;
        answer.ok_or_else(|| "the stream ended without an answer".to_owned())
    }
}

/// The code and the message.
pub fn describe(error: Error) -> String {
    format!("{:?}: {error}", error.code())
}

struct Verbatim;

impl Codec for Verbatim {
    type Encode = Vec<u8>;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Verbatim {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Verbatim {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(message.copy_to_bytes(message.remaining())))
    }
}

/// All that an HTTP/2 client says to make so many calls with a short `message`. It never opens its window further, so
/// the server can send it only 64 KiB of answers.
pub fn unread_calls(path: &str, message: &[u8], count: u32) -> Vec<u8> {
    const DATA: u8 = 0;
    const HEADERS: u8 = 1;
    const SETTINGS: u8 = 4;
    const END_STREAM: u8 = 1;
    const END_HEADERS: u8 = 4;
    let frame = |kind: u8, flags: u8, stream: u32, payload: &[u8]| {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
    };
    let literal = |(name, value): (&str, &str)| {
        [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
    };
    let headers = [(":method", "POST"), (":scheme", "http"), (":path", path), ("content-type", "application/grpc")];
    let headers = headers.map(literal).concat();
    let body = [&[0][..], &crate::client::counted(message)].concat();
    let mut bytes = [&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &frame(SETTINGS, 0, 0, &[])].concat();
    for stream in (0..count).map(|call| 2 * call + 1) {
        bytes.extend(frame(HEADERS, END_HEADERS, stream, &headers));
        bytes.extend(frame(DATA, END_STREAM, stream, &body));
    }
    bytes
}
