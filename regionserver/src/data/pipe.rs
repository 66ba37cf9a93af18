//! The three ways in: a stream of requests, a single call, and a call from within the process.

use super::Intake;
use super::reply::{Outgoing, Outlet};
use crate::node::{Node, Slot, stopping};
use futures::future::BoxFuture;
use futures::{Stream, StreamExt};
use prost::Message;
use rangebase_proto::net::{LocalServer, Rights};
use rangebase_proto::{Code, Error, Request, RequestBatch, Response, ResponseBatch, data_server, response};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tonic::{Status, Streaming};

/// A batch of responses is sent once it has so many bytes or items.
const BATCH_BYTES: usize = 256 << 10;
const BATCH_ITEMS: usize = 512;
/// Results of slow reads that a caller may leave untaken.
const UNSENT_READS: usize = 8;

#[derive(Clone)]
pub struct DataService(pub Slot);

fn rights_of<T>(request: &tonic::Request<T>) -> Rights {
    request.extensions().get().copied().unwrap_or(Rights::Admin)
}

#[tonic::async_trait]
impl data_server::Data for DataService {
    type PipeStream = Pipe;

    async fn pipe(&self, request: tonic::Request<Streaming<RequestBatch>>) -> Result<tonic::Response<Pipe>, Status> {
        let (sender, answers) = mpsc::unbounded_channel();
        Ok(tonic::Response::new(Pipe {
            node: self.0.get()?.clone(),
            rights: rights_of(&request),
            incoming: Some((request.into_inner(), sender)),
            waiting: Vec::new().into_iter(),
            table_names: Vec::new().into_iter(),
            places: Arc::new(Semaphore::new(UNSENT_READS)),
            answers,
        }))
    }

    async fn call(&self, request: tonic::Request<Request>) -> Result<tonic::Response<Response>, Status> {
        let rights = rights_of(&request);
        Ok(tonic::Response::new(LocalServer::call(self, request.into_inner(), String::new(), rights).await))
    }
}

impl LocalServer for DataService {
    fn call(&self, request: Request, table_name: String, rights: Rights) -> BoxFuture<'static, Response> {
        let id = request.id;
        let refusal = move |error| Response { id, kind: Some(response::Kind::Error(error)) };
        let mut later = None;
        let outlet = || {
            let (sender, receiver) = oneshot::channel();
            later = Some(receiver);
            Outlet::Once(sender)
        };
        let now = match self.0.get() {
            Ok(node) => Intake::new(node, rights).take(request, table_name, outlet),
            Err(starting) => Some(refusal(Error::new(Code::WrongServer, starting.message))),
        };
        Box::pin(async move {
            let answer = match later {
                Some(later) => later.await.ok(),
                None => now,
            };
            answer.unwrap_or_else(|| refusal(stopping()))
        })
    }
}

/// Requests are read only while responses are asked for, so a caller that takes none is not served further.
pub struct Pipe {
    node: Arc<Node>,
    rights: Rights,
    /// `None` once the caller has sent its last request.
    incoming: Option<(Streaming<RequestBatch>, mpsc::UnboundedSender<Outgoing>)>,
    waiting: std::vec::IntoIter<Request>,
    /// Those of `waiting`, if the caller gave any.
    table_names: std::vec::IntoIter<String>,
    places: Arc<Semaphore>,
    answers: mpsc::UnboundedReceiver<Outgoing>,
}

#[derive(Default)]
struct Gathered {
    responses: Vec<Response>,
    bytes: usize,
}

impl Gathered {
    fn add(&mut self, response: Response) {
        self.bytes += response.encoded_len();
        self.responses.push(response);
    }

    fn has_room(&self) -> bool {
        self.bytes < BATCH_BYTES && self.responses.len() < BATCH_ITEMS
    }
}

impl Pipe {
    fn take_requests(&mut self, context: &mut Context<'_>, gathered: &mut Gathered) -> Result<(), Status> {
        let mut intake = Intake::new(&self.node, self.rights);
        while gathered.has_room()
            && let Some((requests, sender)) = &mut self.incoming
        {
            if let Some(request) = self.waiting.next() {
                let table_name = self.table_names.next().unwrap_or_default();
                let response = intake.take(request, table_name, || Outlet::Pipe(sender.clone(), self.places.clone()));
                response.into_iter().for_each(|response| gathered.add(response));
                continue;
            }
            match requests.poll_next_unpin(context) {
                Poll::Ready(Some(batch)) => {
                    let RequestBatch { requests, table_names, .. } = batch?;
                    if !table_names.is_empty() && table_names.len() != requests.len() {
                        return Err(Error::invalid("a batch needs one table name for each request, or none").into());
                    }
                    (self.waiting, self.table_names) = (requests.into_iter(), table_names.into_iter());
                }
                Poll::Ready(None) => self.incoming = None,
                Poll::Pending => break,
            }
        }
        Ok(())
    }
}

impl Stream for Pipe {
    type Item = Result<ResponseBatch, Status>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let mut gathered = Gathered::default();
        while gathered.has_room()
            && let Ok((response, _place)) = self.answers.try_recv()
        {
            gathered.add(response);
        }
        self.take_requests(context, &mut gathered)?;
        if gathered.responses.is_empty() {
            let Some((response, _place)) = std::task::ready!(self.answers.poll_recv(context)) else {
                return Poll::Ready(None);
            };
            gathered.add(response);
        }
        Poll::Ready(Some(Ok(ResponseBatch { responses: gathered.responses })))
    }
}
