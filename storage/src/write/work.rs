//! The work of a log entry, in units of about one cell looked at.
//!
//! Every replica must refuse the same mutations. So the count depends on requests, schemas and live cells alone, and
//! never on a row's form, on unswept dead cells, or on where batches and steps end.

use super::edit::{extends, spans_columns};
use crate::Table;
use crate::table::Family;
use rangebase_proto::{Code, Condition, Edit, Error, Mutation, TimeRange, limits};

/// Once an entry has done this much, its further mutations run only if they are cheap whatever the row holds.
const ALLOWANCE: u64 = 1 << 20;
/// Reading a column of up to so many versions is not counted.
const SHORT_HISTORY: u64 = 256;
/// The flat price of a walk whose length is not the same on all replicas, such as one across tombstones.
pub const WALK: u64 = 1_000;

pub fn of_reading(bytes: usize) -> u64 {
    bytes as u64 / 256
}

/// The work of a result. Results are held until the entry is answered, and the allowance is 32 MiB of them.
pub fn of_result(bytes: usize) -> u64 {
    bytes as u64 / 32
}

/// The work of an edit that may have read all of a column's live `versions`.
pub fn of_history(versions: u64) -> u64 {
    if versions > SHORT_HISTORY { versions } else { 0 }
}

/// The work of looking up a time range in one column. Where a version's life may depend on the newer ones, all are
/// read.
pub fn of_search(family: &Family) -> u64 {
    match (keeps_long_histories(family), family.policy.expires_singly(0)) {
        (false, _) => 0,
        (true, true) => WALK,
        (true, false) => u64::from(family.policy.rule.max_versions).clamp(WALK, ALLOWANCE / 16),
    }
}

/// The work for the cells that a condition may pass over and its meter does not count.
/// It refuses a condition whose parts together pass an entry's whole allowance.
pub fn of_condition(table: &Table, condition: &Condition) -> Result<u64, Error> {
    let of_test = |(test, time_range): (&Condition, Option<TimeRange>)| match test.column() {
        Some((family, _)) if time_range.is_some() => table.family(family).map_or(0, |family| of_search(family)),
        Some(_) => 0,
        None => WALK,
    };
    let work = condition.tests().map(of_test).sum();
    let unit = "units of work for its time ranges in families that keep many versions";
    limits::check("the condition", work as usize, unit, ALLOWANCE as usize).map(|()| work)
}

pub fn keeps_long_histories(family: &Family) -> bool {
    u64::from(family.policy.rule.max_versions) > SHORT_HISTORY
}

/// Why the mutation must wait for another entry, if it must.
pub fn refusal(work: u64, table: &Table, mutation: &Mutation) -> Option<Error> {
    if work < ALLOWANCE {
        return None;
    }
    let condition = mutation.condition.as_ref().map(|_| "a condition");
    let costly = condition.or_else(|| mutation.edits.iter().find_map(|edit| costly_part(table, edit)))?;
    let message = format!(
        "the writes logged together with this one have used up their allowance of work, and this one has {costly}; \
         it was not applied, and can be sent again"
    );
    Some(Error::new(Code::Overloaded, message))
}

fn costly_part(table: &Table, edit: &Edit) -> Option<&'static str> {
    if spans_columns(edit) {
        edit.timestamp.map(|_| "a delete of a row or a family by timestamp")
    } else if extends(edit) {
        Some("an increment or an append")
    } else {
        let is_long = table.family(&edit.family).is_ok_and(|family| keeps_long_histories(family));
        is_long.then_some("an edit in a family that keeps many versions")
    }
}
