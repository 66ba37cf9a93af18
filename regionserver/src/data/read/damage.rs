//! Reads at a damaged replica.

use super::Read;
use crate::directory::ReadView;
use crate::driver::DriverHandle;
use crate::region::waits_for_a_write;
use bytes::Bytes;
use rangebase_proto::{Code, Error, Result};

/// Refuses a read that might miss a deferred write. `key` is where the read starts.
pub fn check_deferred(read: &Read, view: &ReadView, key: &[u8]) -> Result<()> {
    let is_asked = |row: &&Bytes| match read {
        Read::Get(_) => *row == key,
        Read::Scan(scan) => {
            let is_ahead = if scan.reverse { key.is_empty() || &row[..] < key } else { &row[..] >= key };
            is_ahead && scan.ranges.iter().any(|range| range.contains(row))
        }
        Read::KeyFilter(order) => order.range.as_ref().is_none_or(|range| range.contains(row)),
    };
    let rows = view.shared.deferred_rows.read();
    rows.iter().find(is_asked).map_or(Ok(()), |row| Err(waits_for_a_write(&view.table.schema().row_key(row)).into()))
}

/// What the caller of a failed read is told. After damage the replica stops leading, and the caller tries another.
pub fn redirect(driver: &DriverHandle, view: &ReadView, error: Error) -> Error {
    if error.code() != Code::Corruption {
        return error;
    }
    let id = view.region.id;
    view.note_failure(&error);
    driver.tell(move |driver| driver.collect_damage(id));
    match view.region.voters().count() {
        1 => error,
        _ => Error::new(Code::WrongServer, format!("this replica of region {id} is damaged: {error}")),
    }
}
