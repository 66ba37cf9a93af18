//! The connections to one region server.

use super::connector::{Connector, Role};
use super::liveness::Liveness;
use super::pipe::{Pending, Pipe};
use super::roll_call::{Presence, Standing};
use super::{AttemptError, ErrorSource};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use rangebase_proto::net::{LocalServer, Rights};
use rangebase_proto::{Code, Error, Request, Response, request, response};
use std::collections::HashMap;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

/// A region server in this process.
#[derive(Clone)]
pub(super) struct Local {
    pub address: String,
    pub server: Arc<dyn LocalServer>,
    pub rights: Rights,
}

/// One link per address. A link, and with it its connections, lives as long as a route or a call holds it.
pub(super) struct ServerLinks {
    pub local: Option<Local>,
    connector: Connector,
    by_address: Mutex<HashMap<String, Weak<ServerLink>>>,
}

impl ServerLinks {
    pub fn new(connector: Connector, local: Option<Local>) -> Self {
        Self { connector, local, by_address: Mutex::default() }
    }

    pub fn to(&self, address: &str) -> Arc<ServerLink> {
        let mut links = self.by_address.lock();
        if let Some(link) = links.get(address).and_then(Weak::upgrade) {
            return link;
        }
        links.retain(|_, link| link.strong_count() > 0);
        let link = Arc::new(ServerLink {
            address: address.to_owned(),
            connector: self.connector.clone(),
            local: self.local.clone().filter(|local| local.address == address),
            pipes: Default::default(),
            liveness: Arc::default(),
            presence: Presence::default(),
            heard_before_check: AtomicU64::new(0),
        });
        links.insert(address.to_owned(), Arc::downgrade(&link));
        link
    }
}

/// Each class of request has its own connection, so that neither large pages nor held-back writes delay a get.
#[derive(Clone, Copy)]
enum RequestClass {
    Gets,
    Writes,
    Pages,
}

/// The pipes to one region server, opened on demand. Any task may send on them, and sending never waits.
pub(super) struct ServerLink {
    pub address: String,
    pub liveness: Arc<Liveness>,
    presence: Presence,
    /// The count of messages when the latest check of its presence began.
    heard_before_check: AtomicU64,
    connector: Connector,
    local: Option<Local>,
    pipes: [Mutex<Option<Pipe>>; 3],
}

impl ServerLink {
    pub fn is_local(&self) -> bool {
        self.local.is_some()
    }

    pub fn send(&self, table_id: u64, table_name: &str, kind: request::Kind) -> Attempt {
        let class = match kind {
            request::Kind::Get(_) => RequestClass::Gets,
            request::Kind::Write(_) => RequestClass::Writes,
            request::Kind::Scan(_) | request::Kind::KeyFilter(_) => RequestClass::Pages,
        };
        let request = Request { id: 0, table_id, kind: Some(kind) };
        match &self.local {
            Some(local) => Attempt::Local(local.server.call(request, table_name.to_owned(), local.rights)),
            None => Attempt::Remote(self.with_pipe(class, |pipe| pipe.send(request, table_name.to_owned()))),
        }
    }

    /// Whether to prefer other servers. It keeps dialling a silent one, so that it is used again once it answers.
    pub fn is_best_avoided(&self) -> bool {
        let silent = self.liveness.is_silent() && !self.is_local();
        if silent {
            self.with_pipe(RequestClass::Gets, |_| ());
        }
        silent
    }

    pub fn check_presence(&self) {
        if !self.is_local() && self.presence.check(&self.connector, Role::RegionServer, &self.address) {
            self.heard_before_check.store(self.liveness.messages_heard(), Relaxed);
        }
    }

    /// What the checks have found. A server that answers on its open connections is up, even if it takes no new one.
    pub fn standing(&self, patience: Duration) -> Option<Standing> {
        let was_heard = self.liveness.messages_heard() > self.heard_before_check.load(Relaxed);
        self.presence.standing(patience).map(|standing| match standing {
            Standing::Silent | Standing::Unreachable(_) if was_heard => Standing::Up,
            found => found,
        })
    }

    fn with_pipe<T>(&self, class: RequestClass, act: impl FnOnce(&Pipe) -> T) -> T {
        let mut slot = self.pipes[class as usize].lock();
        slot.take_if(|pipe| pipe.needs_reopening());
        act(slot.get_or_insert_with(|| Pipe::open(self.connector.clone(), self.address.clone(), self.liveness.clone())))
    }
}

/// One request on its way to one server.
pub(super) enum Attempt {
    Local(BoxFuture<'static, Response>),
    Remote(Pending),
}

impl Attempt {
    /// Stops waiting, and tells whether the request had left.
    pub fn abandon(self) -> ErrorSource {
        match self {
            Self::Local(_) => ErrorSource::Lost,
            Self::Remote(mut pending) => pending.withdraw(),
        }
    }
}

impl Future for Attempt {
    /// Never `response::Kind::Error`.
    type Output = Result<response::Kind, AttemptError>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let response = match self.get_mut() {
            Self::Local(call) => ready!(call.as_mut().poll(context)),
            Self::Remote(pending) => ready!(Pin::new(pending).poll(context))?,
        };
        let error = match response.kind {
            Some(response::Kind::Error(error)) => error,
            Some(answer) => return Poll::Ready(Ok(answer)),
            None => Error::new(Code::Internal, "the server's answer is of no known kind"),
        };
        Poll::Ready(Err(AttemptError { error, source: ErrorSource::Server }))
    }
}
