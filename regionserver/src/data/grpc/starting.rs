//! Answers a `Call` to a server that does not serve yet, and so has no memory to keep the request in.

use super::inbox::length_in;
use super::rope::Rope;
use super::skim::Skimmer;
use super::{HEADER_BYTES, Method};
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use http_body::{Body as _, Frame};
use rangebase_proto::{Error, Response, response};
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::HeaderMap;

pub fn refuse(request: Body, error: Error) -> Body {
    let frames = id_of(request).map(|id| {
        let message = id.map(|id| Rope::framing(&Response { id, kind: Some(response::Kind::Error(error)) }).into_vec());
        let (data, status) = match message {
            Ok(message) => (Some(Ok(Frame::data(message.into()))), Status::ok("")),
            Err(status) => (None, status),
        };
        let mut trailers = HeaderMap::new();
        stream::iter(data.into_iter().chain([status.add_header(&mut trailers).map(|()| Frame::trailers(trailers))]))
    });
    Body::new(Frames(frames.flatten_stream().boxed()))
}

async fn id_of(mut request: Body) -> Result<u64, Status> {
    let (mut header, mut skimmer) = (Vec::new(), None);
    while let Some(frame) = poll_fn(|context| Pin::new(&mut request).poll_frame(context)).await {
        let frame = frame?.into_data().unwrap_or_default();
        let (start, mut rest) = frame.split_at(frame.len().min(HEADER_BYTES - header.len()));
        header.extend_from_slice(start);
        let Ok(header) = header[..].try_into() else { continue };
        let length = length_in(header)?;
        if let Some(id) = skimmer.get_or_insert_with(|| Skimmer::new(Method::Call, length)).skim(&mut rest)? {
            return Ok(id);
        }
    }
    Err(Error::invalid("the call ends before its request does").into())
}

struct Frames(BoxStream<'static, Result<Frame<Bytes>, Status>>);

impl http_body::Body for Frames {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        self.0.poll_next_unpin(context)
    }
}
