//! Opens connections, and works out why a call on one failed.
//!
//! An application is told at once of a [`Rejection`]. A server's own client goes on retrying, as its peers'
//! certificates are replaced while it runs.

mod inspect;
mod rejection;

use super::{AttemptError, ErrorSource};
use inspect::Inspector;
use rangebase_proto::net::Dialer;
use rangebase_proto::{Code, Error};
use rejection::Rejection;
use std::sync::Arc;
use tonic::Status;

/// What a call expects at an address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    Master,
    RegionServer,
}

/// Any task may use it.
#[derive(Clone, Default)]
pub(crate) struct Connector {
    pub(super) dialer: Dialer,
    /// Absent in a server's own client.
    inspector: Option<Arc<Inspector>>,
}

/// A failed gRPC call. The message of its error is the bare reason, without the address.
pub(super) struct Diagnosis {
    pub failure: AttemptError,
    /// The reason was found on a second connection, so it proves nothing about the call itself.
    pub is_inferred: bool,
}

impl Connector {
    pub fn for_server(dialer: Dialer) -> Self {
        Self { dialer, inspector: None }
    }

    /// `tls` must hold the same settings as `dialer`.
    pub fn for_application(dialer: Dialer, tls: Option<Arc<rustls::ClientConfig>>) -> Self {
        Self { dialer, inspector: Some(Arc::new(Inspector::new(tls))) }
    }

    /// Takes up to a second if the peer hung up without a word.
    pub(super) async fn diagnose(&self, role: Role, address: &str, status: Status) -> Diagnosis {
        let source = if causes(&status).any(|cause| cause.is::<tonic::ConnectError>()) {
            ErrorSource::Unsent
        } else if status.details().is_empty() {
            ErrorSource::Lost
        } else {
            ErrorSource::Server
        };
        let rejected = |error, is_inferred| Diagnosis {
            failure: AttemptError { error, source: ErrorSource::Rejected },
            is_inferred,
        };
        if let Some(inspector) = self.inspector.as_ref().filter(|_| source != ErrorSource::Server) {
            let shown = Rejection::of_status(role, &status);
            let is_vague = shown.as_ref().map_or_else(|| rejection::is_hangup(&status), Rejection::is_vague);
            let found = if is_vague { inspector.inspect(address).await } else { None };
            let is_inferred = shown.is_none();
            if let Some(rejection) = found.or(shown) {
                return rejected(rejection.into(), is_inferred);
            }
        }
        let error = Error::from(status);
        if self.inspector.is_some() && error.code() == Code::Unauthenticated {
            return rejected(error, false);
        }
        Diagnosis { failure: AttemptError { error, source }, is_inferred: false }
    }
}

fn causes(status: &Status) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(std::error::Error::source(status), |cause| cause.source())
}

/// The error of a call that every one of its candidates has rejected. Those with the same reason are named together.
pub(super) fn all_rejected<'a>(role: Role, rejections: impl IntoIterator<Item = (&'a str, &'a Error)>) -> Error {
    let mut by_reason: Vec<(&Error, Vec<&str>)> = Vec::new();
    for (address, error) in rejections {
        match by_reason.iter_mut().find(|(reason, _)| *reason == error) {
            Some((_, addresses)) => addresses.push(address),
            None => by_reason.push((error, vec![address])),
        }
    }
    let is_about_credentials = by_reason.iter().any(|(reason, _)| reason.code() == Code::Unauthenticated);
    let role = if role == Role::Master { "master" } else { "region server" };
    let clauses = by_reason.iter().map(|(reason, addresses)| match addresses[..] {
        [address] => format!("cannot use {address} as a {role}: {reason}"),
        _ => format!("cannot use {} as {role}s: {reason}", addresses.join(", ")),
    });
    let code = if is_about_credentials { Code::Unauthenticated } else { Code::InvalidArgument };
    Error::new(code, clauses.collect::<Vec<_>>().join("; "))
}

/// Whether a call to the masters ended with [`all_rejected`]. The region servers may serve all the same.
pub(super) fn is_rejection(error: &Error) -> bool {
    matches!(error.code(), Code::Unauthenticated | Code::InvalidArgument)
}
