//! Gets and scans.

mod allowance;
mod budget;
mod cursor;
mod get;
mod plan;
mod row;
mod scan;
mod size;

pub use allowance::{Allowance, ReadEffort, is_simple};
pub use budget::ReadBudget;
pub use plan::ReadPlan;
pub use row::{ReadOutput, RowReader};
pub use scan::Scanned;
pub use size::RowSize;
