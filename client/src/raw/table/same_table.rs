//! Keeps the requests of one operation, such as the pages of a scan, to one table.
//!
//! The cached table may have lost its name before the operation began, and only a server can tell. So the operation
//! belongs to the table that gives its first answer.

use rangebase_proto::{Error, Result, TableSchema};
use std::sync::{Arc, OnceLock};

pub(super) struct SameTable {
    /// The schema by which the caller turned row keys into placement keys.
    pub schema: Arc<TableSchema>,
    table_id: OnceLock<u64>,
}

impl SameTable {
    pub fn new(schema: Arc<TableSchema>) -> Self {
        Self { schema, table_id: OnceLock::new() }
    }

    pub fn answered_by(&self) -> Option<u64> {
        self.table_id.get().copied()
    }

    /// Whether a request may go to this table.
    pub fn check(&self, table: &TableSchema) -> Result<()> {
        let is_same = self.table_id.get().is_none_or(|&id| id == table.id);
        if is_same && table.hash == self.schema.hash { Ok(()) } else { Err(replaced(&self.schema.name)) }
    }

    /// Whether this table's answer may be used. Requests that run at once all pass [`Self::check`] before the first.
    pub fn accept(&self, table_id: u64) -> Result<()> {
        if *self.table_id.get_or_init(|| table_id) == table_id { Ok(()) } else { Err(replaced(&self.schema.name)) }
    }
}

pub(super) fn replaced(name: &str) -> Error {
    Error::precondition(format!("table {name} was truncated or replaced meanwhile"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use rangebase_proto::HashPartitioning;

    #[test]
    fn the_first_answer_chooses_among_tables_of_one_partitioning() {
        let table = |id| TableSchema { id, ..TableSchema::default() };
        let pin = SameTable::new(table(1).into());
        assert!(pin.check(&TableSchema { hash: Some(HashPartitioning::default()), ..table(2) }).is_err());
        assert!(pin.check(&table(1)).is_ok() && pin.check(&table(2)).is_ok());
        assert!(pin.accept(2).is_ok());
        assert!(pin.check(&table(1)).is_err() && pin.accept(1).is_err());
        assert!(pin.check(&table(2)).is_ok() && pin.accept(2).is_ok());
    }
}
