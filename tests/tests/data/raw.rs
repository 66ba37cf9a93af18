//! A caller that speaks the data service's protocol by hand, as badly as a test wants.

use bytes::{BufMut, Bytes};
use http_body::{Body, Frame};
use prost::Message;
use rangebase_proto::net::{Connection, Dialer};
use rangebase_proto::{Error, Get, Request, RequestBatch, Response, ResponseBatch, request, response};
use rangebase_tests::Node;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};
use tokio::sync::mpsc;
use tonic::Streaming;
use tonic::codec::Codec;
use tonic::codegen::{Service, http};

/// A `Pipe` stream.
pub struct RawPipe {
    _connection: Connection,
    sender: mpsc::UnboundedSender<Bytes>,
    answers: Streaming<ResponseBatch>,
    unread: VecDeque<Response>,
}

struct Outgoing(mpsc::UnboundedReceiver<Bytes>);

impl Body for Outgoing {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.0.poll_recv(context).map(|bytes| bytes.map(Frame::data).map(Ok))
    }
}

impl RawPipe {
    /// On a connection of its own.
    pub async fn open(server: &Node) -> Self {
        Self::open_on(Dialer::default().dial(&server.address()).unwrap()).await
    }

    pub async fn open_on(mut connection: Connection) -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        let request = http::Request::post("/rangebase.v1.Data/Pipe").header("content-type", "application/grpc");
        let request = request.body(tonic::body::Body::new(Outgoing(receiver))).unwrap();
        std::future::poll_fn(|context| connection.poll_ready(context)).await.unwrap();
        let (head, body) = connection.call(request).await.unwrap().into_parts();
        let decoder = tonic_prost::ProstCodec::<RequestBatch, ResponseBatch>::default().decoder();
        let answers = Streaming::new_response(decoder, body, head.status, None, Some(usize::MAX));
        Self { _connection: connection, sender, answers, unread: VecDeque::new() }
    }

    /// Sends any part of a message.
    pub fn send_bytes(&self, bytes: impl Into<Bytes>) {
        self.sender.send(bytes.into()).unwrap();
    }

    /// The requests get the ids from 1 on.
    pub fn send(&self, table_id: u64, requests: impl IntoIterator<Item = request::Kind>) {
        self.send_bytes(framed(&batch(table_id, requests)));
    }

    /// The next response's id and content, or what has ended the stream.
    pub async fn answer(&mut self) -> Result<(u64, Result<response::Kind, Error>), Error> {
        while self.unread.is_empty() {
            self.unread = self.answers.message().await?.expect("the stream has ended").responses.into();
        }
        Ok(match self.unread.pop_front().unwrap() {
            Response { id, kind: Some(response::Kind::Error(error)) } => (id, Err(error)),
            Response { id, kind } => (id, Ok(kind.unwrap())),
        })
    }
}

pub fn batch(table_id: u64, requests: impl IntoIterator<Item = request::Kind>) -> Vec<u8> {
    let requests = (1..).zip(requests).map(|(id, kind)| Request { id, table_id, kind: Some(kind) }).collect();
    RequestBatch { requests, ..Default::default() }.encode_to_vec()
}

pub fn header(length: usize) -> Vec<u8> {
    [&[0][..], &(length as u32).to_be_bytes()].concat()
}

pub fn framed(message: &[u8]) -> Vec<u8> {
    [&header(message.len()), message].concat()
}

/// `content` inside fields with these numbers, the outermost first.
pub fn nested(numbers: &[u32], content: Vec<u8>) -> Vec<u8> {
    numbers.iter().rev().fold(content, |content, number| {
        let mut field = Vec::new();
        prost::encoding::encode_varint((number << 3 | 2).into(), &mut field);
        prost::encoding::encode_varint(content.len() as u64, &mut field);
        field.put_slice(&content);
        field
    })
}

pub fn get_of(row: &'static str) -> request::Kind {
    request::Kind::Get(Get { row: row.into(), ..Default::default() })
}
