//! The reference's operations as calls of the client, and the client's cells as the reference's.

use super::reference::{Cell, Check, Edit, Key, Read, Scope, Sieve, When};
use rangebase_client::{ColumnTest, Comparison, Condition, Filter, Get, Mutation, Scan};
use std::time::Duration;

pub fn mutation(row: &Key, edits: &[Edit], ttl_ms: Option<i64>, check: Option<&Check>) -> Mutation {
    let mutation = edits.iter().cloned().fold(Mutation::new(row), |mutation, edit| match edit {
        Edit::Put((family, qualifier), Some(timestamp), value) => mutation.put_at(family, qualifier, timestamp, value),
        Edit::Put((family, qualifier), None, value) => mutation.put(family, qualifier, value),
        Edit::Increment((family, qualifier), amount) => mutation.increment(family, qualifier, amount),
        Edit::Append((family, qualifier), suffix) => mutation.append(family, qualifier, suffix),
        Edit::DeleteNewest((family, qualifier)) => mutation.delete_newest(family, qualifier),
        Edit::Delete(Scope::Row, When::Always) => mutation.delete_row(),
        Edit::Delete(Scope::Row, When::UpTo(time)) => mutation.delete_row_up_to(time),
        Edit::Delete(Scope::Row, When::At(time)) => mutation.delete_row_version(time),
        Edit::Delete(Scope::Family(family), When::Always) => mutation.delete_family(family),
        Edit::Delete(Scope::Family(family), When::UpTo(time)) => mutation.delete_family_up_to(family, time),
        Edit::Delete(Scope::Family(family), When::At(time)) => mutation.delete_family_version(family, time),
        Edit::Delete(Scope::Column((family, name)), When::Always) => mutation.delete_column(family, name),
        Edit::Delete(Scope::Column((family, name)), When::UpTo(time)) => {
            mutation.delete_column_up_to(family, name, time)
        }
        Edit::Delete(Scope::Column((family, name)), When::At(time)) => mutation.delete_version(family, name, time),
    });
    let mutation = ttl_ms.into_iter().fold(mutation, |it, ttl_ms| it.ttl(Duration::from_millis(ttl_ms as u64)));
    match check {
        Some(Check::Absent((family, name))) => mutation.when(Condition::absent(family, name)),
        Some(Check::Present((family, name))) => mutation.when(Condition::present(family, name)),
        Some(Check::Below((family, name), given)) => {
            mutation.when(Condition::value(family, name, Comparison::less(given)))
        }
        None => mutation,
    }
}

macro_rules! select {
    ($request:expr, $read:expr) => {{
        let request = $read.columns.iter().fold($request, |request, (family, qualifier)| match qualifier {
            Some(qualifier) => request.column(family, qualifier),
            None => request.family(family),
        });
        let request = request.time_range($read.times.clone()).max_versions($read.versions as u32);
        $read.sieve.iter().fold(request, |request, sieve| request.filter(filter(sieve)))
    }};
}

pub fn get(row: &Key, read: &Read) -> Get {
    select!(Get::new(row), read)
}

pub fn scan(scan: Scan, read: &Read) -> Scan {
    select!(scan, read)
}

fn filter(sieve: &Sieve) -> Filter {
    let below = |given| Filter::value(Comparison::less(given));
    match sieve {
        Sieve::ValueBelow(given) => below(given),
        Sieve::ColumnPrefix(prefix) => Filter::column_prefix(prefix),
        Sieve::ValueBelowOrColumnPrefix(given, prefix) => below(given).or(Filter::column_prefix(prefix)),
        Sieve::RowPrefix(prefix) => Filter::prefix(prefix),
        Sieve::SkipUnlessValuesBelow(given) => Filter::skip(below(given)),
        Sieve::RowsWithColumnBelow((family, qualifier), given) => {
            Filter::single_column_value(ColumnTest::new(family, qualifier, Comparison::less(given)).required())
        }
        Sieve::FirstKeyOnly => Filter::first_key_only(),
        Sieve::KeyOnly => Filter::key_only(),
    }
}

pub fn cells(cells: &[rangebase_client::Cell]) -> Vec<Cell> {
    let convert = |cell: &rangebase_client::Cell| Cell {
        family: String::from_utf8_lossy(cell.family()).into(),
        qualifier: cell.qualifier().into(),
        timestamp: cell.timestamp(),
        value: cell.value().into(),
    };
    cells.iter().map(convert).collect()
}
