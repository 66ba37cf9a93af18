//! Gets and scans.

mod allowance;
mod budget;
mod cursor;
mod get;
mod meter;
mod plan;
mod row;
mod scan;

pub use allowance::{Allowance, Caller, Pace, is_simple};
pub use budget::Budget;
pub use meter::{Cause, Meter, Rules, STEPS_PER_UNIT, Stop};
pub use plan::Plan;
pub use row::{RowReader, Want};
pub use scan::Scanned;
