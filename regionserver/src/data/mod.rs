//! The data service: checks each request, and answers it at once, hands it to the driver, or gives it a task.

mod damage;
mod expiry;
mod key_filter;
mod leases;
mod name;
mod pipe;
mod read;
mod reply;

pub use name::{answer_if_misnamed, is_misnamed};
pub use pipe::DataService;
pub use reply::Reply;

use crate::Config;
use crate::directory::View;
use crate::driver::{Command, Submission};
use crate::node::Node;
use bytes::Bytes;
use leases::Leases;
use prost::Message;
use rangebase_proto::edit::Kind as Edit;
use rangebase_proto::net::Rights;
use rangebase_proto::{
    Code, Error, Position, Request, Response, Result, Write, limits, request, response, validate, write,
};
use read::Read;
use reply::{Budget, Meters, Outlet, Ticket};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use tokio::sync::Semaphore;

/// Reads that may block a thread at once. More would only queue at the disk.
const READ_THREADS: usize = 16;

pub struct Serving {
    pub requests: AtomicU64,
    pub leases: Leases,
    meters: Meters,
    waiting_writes: Budget,
    waiting_reads: Budget,
    read_threads: Arc<Semaphore>,
}

impl Serving {
    pub fn new(config: &Config) -> Self {
        Self {
            requests: 0.into(),
            leases: Leases::new(config.tuning.scan_lease),
            meters: Meters::new(),
            waiting_writes: Budget::new("writes", config.memory().calls as usize / 2),
            waiting_reads: Budget::new("reads", config.memory().calls as usize / 2),
            read_threads: Arc::new(Semaphore::new(READ_THREADS)),
        }
    }
}

/// What is left to do for a request that has passed its checks.
enum Work {
    Done(response::Kind),
    Write(Arc<View>, Write, usize),
    Read(Read),
}

/// Takes requests from one caller. Its writes reach the driver together, when it is dropped.
struct Intake<'a> {
    node: &'a Arc<Node>,
    rights: Rights,
    writes: Vec<Submission>,
}

impl<'a> Intake<'a> {
    fn new(node: &'a Arc<Node>, rights: Rights) -> Self {
        Self { node, rights, writes: Vec::new() }
    }

    /// Returns the response, unless it will come through the outlet.
    fn take(&mut self, request: Request, table_name: String, outlet: impl FnOnce() -> Outlet) -> Option<Response> {
        let node = self.node;
        node.serving.requests.fetch_add(1, Relaxed);
        let ticket = Ticket::new(&request);
        let refused = |error| Some(ticket.close(node, response::Kind::Error(error)));
        match self.check(request, &table_name) {
            Err(error) => return refused(error),
            Ok(Work::Done(answer)) => return Some(ticket.close(node, answer)),
            Ok(Work::Write(view, write, bytes)) => match Reply::new(node, ticket, table_name, bytes, outlet) {
                Err(error) => return refused(error),
                Ok(reply) => {
                    let (region_id, range_epoch) = (view.region.id, view.region.range_epoch);
                    self.writes.push(Submission { region_id, range_epoch, write, reply });
                }
            },
            Ok(Work::Read(read)) => match Reply::new(node, ticket, table_name, read.bytes(), outlet) {
                Err(error) => return refused(error),
                Ok(reply) => drop(tokio::spawn(read.serve(node.clone(), reply))),
            },
        }
        None
    }

    fn check(&self, request: Request, table_name: &str) -> Result<Work> {
        name::validate(table_name)?;
        let read = match request.kind {
            Some(request::Kind::Write(write)) => return self.check_write(request.table_id, table_name, write),
            Some(request::Kind::Get(get)) => Read::Get(get),
            Some(request::Kind::Scan(scan)) => Read::Scan(scan),
            Some(request::Kind::KeyFilter(order)) => Read::KeyFilter(order),
            None => return Err(Error::invalid("the request is of no known kind")),
        };
        read.validate()?;
        Ok(read.serve_if_quick(self.node, request.table_id, table_name)?.map_or(Work::Read(read), Work::Done))
    }

    fn check_write(&self, table_id: u64, table_name: &str, write: Write) -> Result<Work> {
        self.rights.require(Rights::Write)?;
        let adds = |kind| matches!(kind, Edit::Put | Edit::Increment | Edit::Append);
        let bytes = write.encoded_len();
        let takes_space = match &write.kind {
            Some(write::Kind::Mutation(mutation)) => {
                validate::mutation(mutation)?;
                mutation.edits.iter().any(|edit| adds(edit.kind()))
            }
            _ => limits::check("the range", bytes, "bytes", limits::FILTER_BYTES).map(|()| false)?,
        };
        let (view, key) = locate_write(self.node, table_id, &write)?;
        let stalled = || Error::new(Code::Overloaded, "the server's compactions are behind its writes");
        let full = takes_space.then(|| self.node.disk.refusal_for(&view.region)).flatten();
        if let Some(refusal) = full.or_else(|| self.node.is_stalled.load(Relaxed).then(stalled)) {
            // The state of a table that has lost the name is nothing to the caller.
            name::check(view.table.schema(), table_name)?;
            let leadership = *view.live.leadership.borrow();
            let leads = leadership.server_id == self.node.id();
            return Err(if leads { refusal } else { self.node.addresses.not_leader(&view.region, leadership) });
        }
        view.live.traffic.note_write(&key, bytes);
        Ok(Work::Write(view, write, bytes))
    }
}

impl Drop for Intake<'_> {
    fn drop(&mut self) {
        if !self.writes.is_empty() {
            self.node.driver.send(Command::Writes(std::mem::take(&mut self.writes)));
        }
    }
}

/// The replica that holds the write's place, and that place.
pub fn locate_write(node: &Node, table_id: u64, write: &Write) -> Result<(Arc<View>, Bytes)> {
    let found = match &write.kind {
        Some(write::Kind::Mutation(mutation)) => node.directory.find_row(table_id, &mutation.row),
        Some(write::Kind::DeleteRange(range)) => {
            node.directory.find(table_id, Position::At(&range.start)).map(|view| (view, range.start.clone()))
        }
        None => return Err(Error::invalid("the write is of no known kind")),
    };
    found.ok_or_else(|| wrong_server(node))
}

fn wrong_server(node: &Node) -> Error {
    let message = match &*node.fault.borrow() {
        Some(fault) => format!("the server has stopped serving: {fault}"),
        None => "the server has no region for this key".to_owned(),
    };
    Error::new(Code::WrongServer, message)
}
