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
    /// The call was lost, and the rejection that a second connection has met does not prove that it had no effect.
    pub is_in_doubt: bool,
}

impl Connector {
    pub fn for_server(dialer: Dialer) -> Self {
        Self { dialer, inspector: None }
    }

    /// `tls` must hold the same settings as `dialer`.
    pub fn for_application(dialer: Dialer, tls: Option<Arc<rustls::ClientConfig>>) -> Self {
        Self { dialer, inspector: Some(Arc::new(Inspector::new(tls))) }
    }

    pub(super) fn is_for_application(&self) -> bool {
        self.inspector.is_some()
    }

    /// Takes up to a second if the peer hung up without a word. `is_known` says that the address is no typing error: a
    /// master has given it, or the cluster has served this client before.
    pub(super) async fn diagnose(&self, role: Role, address: &str, is_known: bool, status: Status) -> Diagnosis {
        let source = if causes(&status).any(|cause| cause.is::<tonic::ConnectError>()) {
            ErrorSource::Unsent
        } else if status.details().is_empty() {
            ErrorSource::Lost
        } else {
            ErrorSource::Server
        };
        let diagnosis = |error, source, is_in_doubt| Diagnosis { failure: AttemptError { error, source }, is_in_doubt };
        if let Some(inspector) = self.inspector.as_ref().filter(|_| source != ErrorSource::Server) {
            let shown = Rejection::of_status(role, &status);
            let is_vague = shown.as_ref().map_or_else(|| rejection::is_hangup(&status), Rejection::is_vague);
            let found = if is_vague { inspector.inspect(address).await } else { None };
            let is_in_doubt = shown.is_none() && source == ErrorSource::Lost;
            match found.or(shown) {
                Some(rejection) if is_known && rejection.may_be_a_proxys() => {
                    return diagnosis(Error::unavailable(Error::from(rejection).message), source, false);
                }
                Some(rejection) => return diagnosis(rejection.into(), ErrorSource::Rejected, is_in_doubt),
                None => {}
            }
        }
        diagnosis(Error::from(status), source, false)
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
    let mut codes = by_reason.iter().map(|(reason, _)| reason.code());
    let code = codes.find(|code| *code != Code::InvalidArgument).unwrap_or(Code::InvalidArgument);
    let role = if role == Role::Master { "master" } else { "region server" };
    let clauses = by_reason.iter().map(|(reason, addresses)| match addresses[..] {
        [address] => format!("cannot use {address} as a {role}: {reason}"),
        _ => format!("cannot use {} as {role}s: {reason}", addresses.join(", ")),
    });
    Error::new(code, clauses.collect::<Vec<_>>().join("; "))
}

/// Whether a call to the masters ended with [`all_rejected`]. The region servers may serve all the same.
pub(super) fn is_rejection(error: &Error) -> bool {
    matches!(error.code(), Code::Unauthenticated | Code::PermissionDenied | Code::InvalidArgument)
}
