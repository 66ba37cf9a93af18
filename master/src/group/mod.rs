//! The masters as a Raft group: bootstrapping it, joining it, leaving it, and recovering it.
//!
//! - A cluster is bootstrapped only when every listed master says that it has none, and by one of them alone.
//! - A master with an empty folder joins under a new id, so nobody votes twice.
//! - A master that was removed, or that a recovery left behind, stops.

mod bootstrap;
mod members;
mod recovery;

pub use bootstrap::{complete_bootstrap, join_cluster, resume};
pub use members::keep_membership;
pub use recovery::{recover, recover_map};

use crate::Config;
use crate::catalog::Catalog;
use rangebase_proto::{Code, Error, Result};
use rangebase_replication::{DataFolder, Identity, state_machine};

const ROLE: &str = "master";

/// Opens the data folder. An identity file without a checksum, as release 42b44ae wrote it, must name a master that
/// the catalog knows.
pub fn open_folder(config: &Config) -> Result<DataFolder> {
    let folder = DataFolder::open(&config.data_dir, ROLE)?;
    if let Some(Identity { node_id, .. }) = folder.identity().filter(|_| folder.lacks_checksum())
        && let Some((members, catalog)) = state_machine::peek::<Catalog>(&config.catalog_dir())?
        && !members.contains(&node_id)
        && !catalog.removed_masters.contains(&node_id)
    {
        let folder = config.data_dir.display();
        let cause = format!("it names node {node_id}, and the masters are {members:?}");
        let message = format!("the data folder {folder} has a damaged identity file: {cause}");
        return Err(Error::new(Code::Corruption, message));
    }
    Ok(folder)
}
