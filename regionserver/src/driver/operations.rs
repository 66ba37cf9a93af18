//! *Operations*: all that the driver does beside writes and Raft, such as answering a task, applying a split or
//! installing a snapshot.
//!
//! An operation that changes replicas has another thread persist the change. Raft and apply go on meanwhile, but no
//! other operation runs, so none sees a change that is half made or not yet stored.

use super::{Action, Driver, DriverMessage};
use crate::node::Node;
use rangebase_system::failpoint;
use rangebase_system::fault::{Fault, Kind, Result};
use std::collections::{HashSet, VecDeque};

type Needs = Box<dyn Fn(&Driver) -> Vec<u64> + Send>;

pub struct Operation {
    /// The regions whose appliers must be with the driver when it runs.
    needs: Needs,
    action: Action,
}

impl Operation {
    /// It waits for the turns that these regions have begun, and other operations may overtake it.
    pub fn new(needs: impl Fn(&Driver) -> Vec<u64> + Send + 'static, action: Action) -> Self {
        Self { needs: Box::new(needs), action }
    }
}

#[derive(Default)]
pub(super) struct OperationQueue {
    waiting: VecDeque<Operation>,
    /// Something has happened that may let one of them run.
    may_run: bool,
    /// The regions that they need. These get no further turn meanwhile.
    recalled: HashSet<u64>,
    is_persisting: bool,
    held_answers: Vec<Box<dyn FnOnce() + Send>>,
}

impl OperationQueue {
    pub(super) fn push(&mut self, operation: Operation) {
        self.waiting.push_back(operation);
        self.may_run = true;
    }

    pub(super) fn are_due(&self) -> bool {
        self.may_run && !self.is_persisting
    }

    pub(super) fn has_recalled(&self, id: u64) -> bool {
        !self.recalled.is_empty() && self.recalled.contains(&id)
    }

    pub(super) fn note_return(&mut self, id: u64) {
        self.may_run |= self.has_recalled(id);
    }
}

impl Driver {
    pub(super) fn run_operations(&mut self) -> Result<()> {
        if !self.operations.are_due() {
            return Ok(());
        }
        let (mut unready, mut recalled) = (VecDeque::new(), HashSet::new());
        while !self.operations.is_persisting
            && let Some(operation) = self.operations.waiting.pop_front()
        {
            let needed = (operation.needs)(self);
            if needed.iter().any(|id| self.replicas.get(id).is_some_and(|replica| replica.applier.is_none())) {
                recalled.extend(needed);
                unready.push_back(operation);
            } else {
                (operation.action)(self)?;
            }
        }
        let operations = &mut self.operations;
        operations.may_run = operations.is_persisting;
        unready.into_iter().rev().for_each(|operation| operations.waiting.push_front(operation));
        let earlier = std::mem::replace(&mut operations.recalled, recalled);
        earlier.into_iter().for_each(|id| self.wake(id));
        Ok(())
    }

    /// Runs `job` on another thread, and `then` here. A failure of either stops the server. Only an operation may call
    /// it.
    pub(super) fn persist<T: Send + 'static>(
        &mut self,
        job: impl FnOnce(&Node) -> Result<T> + Send + 'static,
        then: impl FnOnce(&mut Self, T) -> Result<()> + Send + 'static,
    ) {
        assert!(!std::mem::replace(&mut self.operations.is_persisting, true), "one change is stored at a time");
        self.roster.stored_in = self.tick;
        let (node, driver) = (self.node.clone(), self.handle());
        tokio::spawn(async move {
            failpoint::visit("store_change").await;
            let stored = node.blocking(job).await.unwrap_or_else(|died| Err(Fault::new(Kind::Other, died.message)));
            driver.send(DriverMessage::Persisted(Box::new(move |driver| then(driver, stored?))));
        });
    }

    pub(super) fn end_persisting(&mut self, then: Action) -> Result<()> {
        self.operations.is_persisting = false;
        then(self)?;
        if !self.operations.is_persisting {
            self.operations.held_answers.drain(..).for_each(|answer| answer());
        }
        Ok(())
    }

    /// Holds an operation's answer back until what the operation has changed is stored.
    pub(super) fn once_persisted(&mut self, answer: impl FnOnce() + Send + 'static) {
        if self.operations.is_persisting { self.operations.held_answers.push(Box::new(answer)) } else { answer() }
    }
}
