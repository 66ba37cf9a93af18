//! Turns away a caller that reached a table by a name which it no longer has.
//!
//! Clients cache the table that a name stands for, and ask no master while its servers answer. So each request
//! carries the name, and a region compares it with its own schema, which a rename changes through the region's log.
//! The comparison counts only where the replica is known to be current: for a read, once it may be served; for a
//! write, when a ready leader is about to propose it.

use crate::region::{RegionStateMachine, WriteOutcome};
use rangebase_proto::{Code, Error, Result, TableSchema, Write, limits, text};
use rangebase_system::Fault;

/// A namespace, a colon and a table.
const FULL_NAME_BYTES: usize = 2 * limits::NAME_BYTES + 1;

pub fn validate(name: &str) -> Result<()> {
    limits::check("the table's name", name.len(), "bytes", FULL_NAME_BYTES)
}

/// A request without a name means the table by its id.
pub fn check(schema: &TableSchema, name: &str) -> Result<()> {
    if name.is_empty() || name == schema.name {
        return Ok(());
    }
    let message = format!("the server knows this table as {}, not {}", schema.name, text::excerpt(name.as_bytes()));
    Err(Error::new(Code::WrongTable, message))
}

impl RegionStateMachine {
    /// The answer to a write that came by a name which the table does not have, and so must not be logged. A retry
    /// whose first attempt took effect before the rename still learns its result.
    pub fn answer_if_misnamed(&mut self, write: &Write, name: &str) -> Result<Option<WriteOutcome>, Fault> {
        let Err(refusal) = check(&self.state.schema, name) else { return Ok(None) };
        let first_result = write.id.map(|id| self.first_result(&id)).transpose()?.flatten();
        Ok(Some(first_result.ok_or(refusal)))
    }
}
