//! What the failed attempts of one call to the masters have shown, and the error that follows from it. No I/O.

use crate::raw::connector::{Role, all_rejected};
use crate::raw::roll_call::Roll;
use crate::raw::{AttemptError, ErrorSource};
use rangebase_proto::{Code, Error};
use std::collections::BTreeMap;

#[derive(Default)]
pub(super) struct Findings {
    pub may_have_taken_effect: bool,
    /// By address: the reasons of those whose latest attempt was rejected.
    rejections: BTreeMap<String, Error>,
    /// Whether a master has accepted this client, if only to turn the call away.
    was_admitted: bool,
    /// The most telling of the other failures.
    cause: Option<(Weight, String)>,
}

/// How much a failure explains, from least to most.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Weight {
    AnotherLeads,
    Unreachable,
    NobodyLeads,
    LeaderRefused,
}

impl Findings {
    pub fn add(&mut self, master: &str, failure: &AttemptError) {
        let AttemptError { error, source } = failure;
        self.may_have_taken_effect |= failure.may_have_taken_effect();
        self.was_admitted |= *source == ErrorSource::Server;
        self.rejections.remove(master);
        let weight = match source {
            ErrorSource::Rejected => return drop(self.rejections.insert(master.to_owned(), error.clone())),
            ErrorSource::Unsent | ErrorSource::Lost => Weight::Unreachable,
            ErrorSource::Server if error.code() != Code::NotLeader => Weight::LeaderRefused,
            ErrorSource::Server if error.leader_address.is_empty() => Weight::NobodyLeads,
            ErrorSource::Server => Weight::AnotherLeads,
        };
        if self.cause.as_ref().is_none_or(|(known, _)| weight >= *known) {
            self.cause = Some((weight, error.message.clone()));
        }
    }

    /// The call's error, if every one of `masters` has rejected this client.
    pub fn rejection_by_all(&self, masters: &[String]) -> Option<Error> {
        self.rejection().filter(|_| masters.iter().all(|master| self.rejections.contains_key(master)))
    }

    fn rejection(&self) -> Option<Error> {
        let rejections = self.rejections.iter().map(|(address, reason)| (address.as_str(), reason));
        (!self.rejections.is_empty()).then(|| all_rejected(Role::Master, rejections))
    }

    /// Why the time ran out. `silent` has an attempt open, and `roll` is that of the `known` masters.
    pub fn explain_timeout(&self, silent: Option<&str>, mut roll: Roll, known: usize) -> Error {
        let rejection = self.rejection();
        roll.0.retain(|(address, _)| !self.rejections.contains_key(address));
        let leader_answered = self.cause.as_ref().is_some_and(|(weight, _)| *weight == Weight::LeaderRefused);
        let rest = roll.masters_outage(known).filter(|_| !leader_answered).or_else(|| {
            let silent = silent.filter(|master| !self.rejections.contains_key(*master));
            let silence = silent.map(|master| format!("the master at {master} did not answer"));
            // The deadline may fall just after an attempt began, so silence must not hide what the earlier ones found.
            let history = match (silence, self.cause.clone().map(|(_, cause)| cause)) {
                (Some(silence), Some(cause)) => format!("{silence}; before that: {cause}"),
                (silence, cause) => silence.or(cause)?,
            };
            Some(roll.add_to(history, "the masters"))
        });
        // Credentials that every master within reach refuses are wrong, whatever keeps the others away.
        let code =
            rejection.as_ref().map(Error::code).filter(|&code| code == Code::Unauthenticated && !self.was_admitted);
        let clauses: Vec<_> = rejection.map(|rejection| rejection.message).into_iter().chain(rest).collect();
        let message = if clauses.is_empty() { "no master was asked".to_owned() } else { clauses.join("; ") };
        Error::new(code.unwrap_or(Code::Unavailable), message)
    }
}
