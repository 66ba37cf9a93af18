//! The data service: checks each request, and answers it at once, hands it to the driver, or gives it a task.

mod budget;
mod damage;
mod expiry;
mod fair_queue;
mod grpc;
mod key_filter;
mod lanes;
mod leases;
mod local;
mod name;
mod quota;
mod read;
mod reply;
mod room;
mod share;

pub use name::{answer_if_misnamed, is_misnamed};
pub use reply::Reply;

use crate::Config;
use crate::directory::View;
use crate::driver::{Command, Submission};
use crate::node::{Node, Slot};
use budget::{Budget, Charge};
use bytes::Bytes;
use fair_queue::Rank;
use grpc::Streams;
use lanes::Lanes;
use leases::Leases;
use prost::Message;
use quota::Quotas;
use rangebase_proto::edit::Kind as Edit;
use rangebase_proto::net::Rights;
use rangebase_proto::{
    Code, Condition, Error, Position, Request, Result, Write, limits, request, response, validate, write,
};
use rangebase_storage::{check_condition, is_costly_to_prepare};
use read::Read;
use reply::{Funds, Meters, Outgoing, Outlet, Ticket};
use share::Share;
use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use tokio_util::sync::CancellationToken;

#[derive(Clone)]
pub struct DataService(pub Slot);

pub struct Serving {
    pub requests: AtomicU64,
    pub leases: Leases,
    meters: Meters,
    budget: Arc<Budget>,
    waiting_writes: Quotas,
    waiting_reads: Quotas,
    streams: Streams,
    lanes: Lanes,
}

impl Serving {
    pub fn new(config: &Config) -> Self {
        let memory = config.memory().calls as usize;
        Self {
            requests: 0.into(),
            leases: Leases::new(config.tuning.scan_lease),
            meters: Meters::new(),
            budget: Budget::new(memory),
            waiting_writes: Quotas::new(),
            waiting_reads: Quotas::new(),
            streams: Streams::new(memory),
            lanes: Lanes::new(),
        }
    }

    /// Cuts off stalled callers, and keeps the gauges current.
    pub async fn watch(&self) -> ! {
        metrics::gauge!("rangebase_memory_limit_bytes", "use" => "calls").set(self.budget.limit() as f64);
        let used = metrics::gauge!("rangebase_memory_bytes", "use" => "calls");
        loop {
            self.streams.cut_off_stalled(self.budget.has_been_short());
            used.set(self.budget.used() as f64);
            self.lanes.publish();
            tokio::time::sleep(Streams::TICK).await;
        }
    }

    /// Blocks until no read uses the store.
    pub fn stop_reads(&self) {
        self.lanes.stop();
    }
}

/// What is left to do for a request that has passed its checks.
enum Work {
    Done(response::Kind, Option<Charge>),
    Write(Arc<View>, Write, usize),
    Read(Read),
}

/// Takes requests from one caller. Its writes reach the driver together, when it is dropped.
struct Intake<'a> {
    node: &'a Arc<Node>,
    rights: Rights,
    share: Option<&'a Arc<Share>>,
    writes: Vec<Submission>,
}

impl<'a> Intake<'a> {
    fn new(node: &'a Arc<Node>, rights: Rights, share: Option<&'a Arc<Share>>) -> Self {
        Self { node, rights, share, writes: Vec::new() }
    }

    /// Returns the response, unless it will come through the outlet. `gone` gives a token that calls off a read.
    fn take(
        &mut self,
        request: Request,
        table_name: Cow<'_, str>,
        funds: Funds,
        outlet: impl FnOnce() -> Outlet,
        gone: impl FnOnce() -> CancellationToken,
    ) -> Option<Outgoing> {
        let node = self.node;
        node.serving.requests.fetch_add(1, Relaxed);
        let ticket = Ticket::new(&request);
        let reply = |table_name: Cow<'_, str>, bytes| Reply::new(node, ticket, table_name.into(), bytes, funds, outlet);
        let started = match self.check(request, &table_name) {
            Err(error) => Err(error),
            Ok(Work::Done(answer, charge)) => return Some((ticket.close(node, answer), charge)),
            Ok(Work::Write(view, write, bytes)) => {
                reply(table_name, bytes).map(|reply| self.submit(&view, write, reply))
            }
            Ok(Work::Read(read)) => reply(table_name, 0)
                .map(|reply| drop(tokio::spawn(read.serve(node.clone(), reply, self.share.cloned(), gone())))),
        };
        started.err().map(|error| (ticket.close(node, response::Kind::Error(error)), None))
    }

    fn submit(&mut self, view: &View, write: Write, mut reply: Reply) {
        reply.is_repeatable = write.id.is_some();
        let costly = match &write.kind {
            Some(write::Kind::Mutation(mutation)) => mutation.condition.as_ref().filter(|it| is_costly_to_prepare(it)),
            _ => None,
        };
        let (region_id, range_epoch, costly) = (view.region.id, view.region.range_epoch, costly.cloned());
        let submission = Submission { region_id, range_epoch, write, reply };
        match costly {
            Some(condition) => drop(tokio::spawn(submit_if_sound(self.node.clone(), condition, submission))),
            None => self.writes.push(submission),
        }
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
        let quick = read.serve_if_quick(self.node, request.table_id, table_name, self.share)?;
        Ok(quick.map_or(Work::Read(read), |(answer, charge)| Work::Done(answer, charge)))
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
        if let Some(refusal) = takes_space.then(|| self.node.disk.refusal_for(&view.region)).flatten() {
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

/// Compiles a condition before its write is logged, so that a bad one costs one thread here and no replica anything.
async fn submit_if_sound(node: Arc<Node>, condition: Box<Condition>, mut submission: Submission) {
    let (table_id, never) = (submission.reply.table_id(), CancellationToken::new());
    match node
        .serving
        .lanes
        .of(lanes::Kind::Scans)
        .run(table_id, Rank::Usual, &never, move || check_condition(&condition))
        .await
        .flatten()
    {
        Ok(()) => node.driver.send(Command::Writes(vec![submission])),
        Err(refusal) => submission.reply.refuse(refusal),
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
