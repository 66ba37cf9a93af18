//! What this module's tests share.

use crate::{Cell, Row};

pub fn hex(bytes: impl AsRef<[u8]>) -> String {
    bytes.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The row `ada`. Each cell is a family, a qualifier and a value, and is newer than those after it.
pub fn row(cells: &[(&str, &[u8], &[u8])]) -> Row {
    let oldest_first = cells.iter().rev().zip(0..);
    Row::new("ada", oldest_first.map(|(&(family, qualifier, value), time)| Cell::new(family, qualifier, time, value)))
}
