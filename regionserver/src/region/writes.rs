//! Applies the writes of one log entry.

use super::Machine;
use super::receipts::Precedent;
use super::steps::Unfinished;
use crate::wire::Remainder;
use rangebase_proto::edit::Kind as Edit;
use rangebase_proto::write::Kind;
use rangebase_proto::{Code, Error, Mutation, REGION_TIME, Result, TableSchema, Write, WriteId, WriteResult};
use rangebase_replication::failpoint;
use rangebase_storage::Batch;

/// What the caller is told. It is the same on every replica.
pub type Outcome = Result<WriteResult>;

fn is_frozen(region_id: u64) -> Error {
    Error::new(Code::NotLeader, format!("region {region_id} is being merged into its neighbour"))
}

impl Machine {
    /// What this write gave, if it has been applied and its result is kept.
    pub fn first_result(&mut self, id: &WriteId) -> Result<Option<WriteResult>> {
        Ok(if let Precedent::Applied(result) = self.receipts.look_up(id)? { Some(result) } else { None })
    }

    /// The region may have changed between a write's proposal and its turn.
    pub fn check(&self, write: &Write) -> Result<()> {
        let schema = &self.state.schema;
        let is_inside = match &write.kind {
            Some(Kind::Mutation(mutation)) if schema.hash.is_none() => self.range().contains(&mutation.row),
            Some(Kind::Mutation(mutation)) => self.range().contains(&schema.placement_key(&mutation.row)),
            Some(Kind::DeleteRange(range)) => self.range().contains(&range.start),
            None => false,
        };
        if self.state.frozen {
            Err(is_frozen(self.id()))
        } else if !is_inside {
            Err(Error::new(Code::WrongServer, format!("region {} no longer holds the row", self.id())))
        } else if schema.disabled {
            Err(Error::new(Code::TableDisabled, format!("table {} is disabled", schema.name)))
        } else {
            Ok(())
        }
    }

    pub(super) fn check_rules(&self, batch: &Batch<'_>, write: &Write) -> Result<()> {
        self.table.write_rules(batch.entry().0).check(&self.state.schema, mutation_of(write))
    }

    /// An error is a failure of the store. If the write is left unfinished, its outcome is final all the same.
    pub fn apply_once(&mut self, batch: &mut Batch<'_>, write: &Write) -> Result<Outcome> {
        if let Err(refusal) = self.check(write) {
            return Ok(Err(refusal));
        }
        let id = write.id.filter(|_| !failpoint("bug_retry_twice"));
        match id.map_or(Ok(Precedent::None), |id| self.receipts.look_up(&id))? {
            Precedent::None => {}
            Precedent::Applied(result) => return Ok(Ok(result)),
            Precedent::ResultDropped => {
                let message = "the write's first attempt took effect, but its result is no longer kept";
                return Ok(Err(Error::new(Code::OutcomeUnknown, message)));
            }
            Precedent::Forgotten => {
                let message = "the write's first attempt is too long ago to tell whether it took effect";
                return Ok(Err(Error::new(Code::OutcomeUnknown, message)));
            }
        }
        // Only now, as a write that has taken effect keeps its result.
        if let Err(refusal) = self.check_rules(batch, write) {
            return Ok(Err(refusal));
        }
        let outcome = self.apply_write(batch, write, self.progress.time_ms)?;
        if let (Some(id), Ok(result)) = (id, &outcome) {
            self.receipts.record(&id, result)?;
        }
        Ok(outcome)
    }

    pub(super) fn apply_write(&mut self, batch: &mut Batch<'_>, write: &Write, now: i64) -> Result<Outcome> {
        match &write.kind {
            Some(Kind::Mutation(mutation)) => {
                let mutated = batch.mutate(&self.table, mutation, now)?;
                self.progress.bytes += mutated.bytes_added;
                if let Some(expiry) = first_expiry(&self.state.schema, mutation, now) {
                    self.expect_expiry(expiry);
                }
                if let Some(place) = mutated.remainder {
                    let remainder = Remainder { time_ms: now, level: batch.entry().0, place };
                    self.begin_steps(batch, Unfinished { mutation: mutation.clone(), remainder });
                }
                Ok(mutated.result)
            }
            Some(Kind::DeleteRange(range)) => {
                if let Some(own) = range.intersect(self.range()) {
                    batch.delete_range(&self.table, &own)?;
                    self.doubt_size();
                }
                Ok(Ok(WriteResult { remaining: range.above(self.range()), ..WriteResult::default() }))
            }
            None => Ok(Ok(WriteResult::default())),
        }
    }
}

pub fn mutation_of(write: &Write) -> Option<&Mutation> {
    match &write.kind {
        Some(Kind::Mutation(mutation)) => Some(mutation),
        _ => None,
    }
}

/// No cell that `mutation` writes dies of age before this time.
fn first_expiry(schema: &TableSchema, mutation: &Mutation, now: i64) -> Option<i64> {
    let written =
        mutation.edits.iter().filter(|edit| matches!(edit.kind(), Edit::Put | Edit::Increment | Edit::Append));
    let expiries = written.filter_map(|edit| {
        let mut mortal = schema.families.iter().filter(|family| family.ttl_ms.is_some());
        let family_ttl = mortal.find(|family| family.name.as_bytes() == edit.family).and_then(|family| family.ttl_ms);
        let ttl = family_ttl.into_iter().chain(edit.ttl_ms).min()?;
        Some(edit.timestamp.filter(|&timestamp| timestamp != REGION_TIME).unwrap_or(now).saturating_add_unsigned(ttl))
    });
    expiries.min()
}
