//! Gets and scans.

mod budget;
mod get;
mod plan;
mod row;
mod scan;

pub use budget::Budget;
pub use plan::Plan;
pub use row::{RowReader, Want};
pub use scan::Scanned;
