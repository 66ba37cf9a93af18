//! What other tasks ask of the driver, and the changes to replicas that must be stored before anything acts on them.
//!
//! The driver has such a change stored by another thread, one at a time. Raft and apply go on meanwhile, but no question
//! is answered, so none sees a change that is half made or not yet stored.

use super::{Action, Command, Driver};
use crate::failpoints;
use crate::node::Node;
use rangebase_proto::Result;
use std::collections::{HashSet, VecDeque};

type Needs = Box<dyn Fn(&Driver) -> Vec<u64> + Send>;

pub struct Question {
    /// The regions whose appliers must be with the driver when it runs.
    needs: Option<Needs>,
    action: Action,
}

impl Question {
    pub fn plain(action: Action) -> Self {
        Self { needs: None, action }
    }

    /// It waits for the turns that these regions have begun, and other questions may overtake it.
    pub fn needing(needs: impl Fn(&Driver) -> Vec<u64> + Send + 'static, action: Action) -> Self {
        Self { needs: Some(Box::new(needs)), action }
    }
}

#[derive(Default)]
pub(super) struct Questions {
    waiting: VecDeque<Question>,
    /// Something has happened that may let one of them run.
    has_news: bool,
    /// The regions that they need. These are not lent.
    recalled: HashSet<u64>,
    is_storing: bool,
    after_storing: Vec<Box<dyn FnOnce() + Send>>,
}

impl Questions {
    pub(super) fn push(&mut self, question: Question) {
        self.waiting.push_back(question);
        self.has_news = true;
    }

    pub(super) fn are_due(&self) -> bool {
        self.has_news && !self.is_storing
    }

    pub(super) fn has_recalled(&self, id: u64) -> bool {
        !self.recalled.is_empty() && self.recalled.contains(&id)
    }

    pub(super) fn note_return(&mut self, id: u64) {
        self.has_news |= self.has_recalled(id);
    }
}

impl Driver {
    pub(super) fn answer_questions(&mut self) -> Result<()> {
        if !self.questions.are_due() {
            return Ok(());
        }
        let (mut unready, mut recalled) = (VecDeque::new(), HashSet::new());
        while !self.questions.is_storing
            && let Some(question) = self.questions.waiting.pop_front()
        {
            let needed = question.needs.as_ref().map(|needs| needs(self)).unwrap_or_default();
            if needed.iter().any(|id| self.replicas.get(id).is_some_and(|replica| replica.applier.is_none())) {
                recalled.extend(needed);
                unready.push_back(question);
            } else {
                (question.action)(self)?;
            }
        }
        let questions = &mut self.questions;
        questions.has_news = questions.is_storing;
        unready.into_iter().rev().for_each(|question| questions.waiting.push_front(question));
        let earlier = std::mem::replace(&mut questions.recalled, recalled);
        earlier.into_iter().for_each(|id| self.wake(id));
        Ok(())
    }

    /// Runs `job` on another thread, and `then` here. A failure of either stops the server. For questions only.
    pub(super) fn store<T: Send + 'static>(
        &mut self,
        job: impl FnOnce(&Node) -> Result<T> + Send + 'static,
        then: impl FnOnce(&mut Self, T) -> Result<()> + Send + 'static,
    ) {
        assert!(!std::mem::replace(&mut self.questions.is_storing, true), "one change is stored at a time");
        let node = self.node.clone();
        tokio::spawn(async move {
            failpoints::visit("store_change").await;
            let stored = node.blocking(job).await;
            node.driver.send(Command::Stored(Box::new(move |driver| then(driver, stored?))));
        });
    }

    pub(super) fn end_storing(&mut self, then: Action) -> Result<()> {
        self.questions.is_storing = false;
        then(self)?;
        if !self.questions.is_storing {
            self.questions.after_storing.drain(..).for_each(|answer| answer());
        }
        Ok(())
    }

    /// Holds a question's answer back until what the question has changed is stored.
    pub fn once_stored(&mut self, answer: impl FnOnce() + Send + 'static) {
        if self.questions.is_storing { self.questions.after_storing.push(Box::new(answer)) } else { answer() }
    }
}
