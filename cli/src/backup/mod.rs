//! `backup` and `restore`.
//!
//! A backup is a set of compressed parts and a manifest with their checksums. The manifest is written last, so
//! without it there is no backup.

mod format;
mod location;
mod restore;
mod save;

pub use restore::{Restore, is_unfinished};
pub use save::Backup;
