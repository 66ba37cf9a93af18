//! Answers a `Call` to a server that does not serve yet, and so has no memory to keep the request in.

use super::inbox::length_in;
use super::rope::Rope;
use super::skim::Skimmer;
use super::{HEADER_BYTES, Method};
use crate::calls::refusal;
use futures::{FutureExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use rangebase_proto::Error;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::HeaderMap;

pub fn refuse(request: Body, error: Error) -> Body {
    let frames = id_of(request).map(|id| {
        let message = id.map(|id| Rope::framing(&refusal(id, error)).into_vec());
        let (data, status) = match message {
            Ok(message) => (Some(Ok(Frame::data(message.into()))), Status::ok("")),
            Err(status) => (None, status),
        };
        let mut trailers = HeaderMap::new();
        stream::iter(data.into_iter().chain([status.add_header(&mut trailers).map(|()| Frame::trailers(trailers))]))
    });
    Body::new(StreamBody::new(frames.flatten_stream()))
}

async fn id_of(mut request: Body) -> Result<u64, Status> {
    let (mut header, mut skimmer) = (Vec::new(), None);
    while let Some(frame) = request.frame().await {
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
