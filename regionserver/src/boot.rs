//! Opens a data folder's store and log, and starts the driver on them.

use crate::Config;
use crate::data::Serving;
use crate::disk::Disk;
use crate::driver::{Driver, DriverHandle};
use crate::folder::FolderLayout;
use crate::node::Node;
use crate::region::Record;
use crate::snapshot::SnapshotSender;
use rangebase_proto::{Error, Result};
use rangebase_replication::{DataFolder, Host, HostConfig, Identity, RaftReceiver};
use rangebase_storage::Store;
use rangebase_system::Fault;
use rangebase_system::threads::Thread;
use std::sync::Arc;

pub struct Running {
    pub serving: Arc<Serving>,
    pub driver: DriverHandle,
    pub thread: Thread,
}

/// Blocks, and needs a Tokio runtime. A folder that does not have this identity yet is given it.
pub fn boot(
    config: &Config,
    folder: &mut DataFolder,
    identity: Identity,
    raft_receiver: RaftReceiver,
) -> Result<Running> {
    let (layout, is_new) = (FolderLayout(config.data_dir.clone()), folder.identity() != Some(identity));
    let disk = Disk::new(layout.clone(), config.tuning.disk_reserve_bytes)?;
    if is_new {
        layout.create()?;
    } else {
        crate::recover::check_cells(&layout)?;
    }
    let store = Store::open(&layout.cells(), config.store_options())?;
    if is_new && !store.meta(&[Record::Replica as u8])?.is_empty() {
        let folder = config.data_dir.display();
        return Err(Error::precondition(format!(
            "the data folder {folder} holds regions, but its identity file is gone"
        )));
    }
    if !is_new && folder.lacks_checksum() {
        crate::identity::check_id(config, &store, identity.node_id)?;
    }
    let host_config = HostConfig {
        log_dir: layout.log(),
        create_log: is_new,
        memory_bytes: config.memory().log,
        identity,
        address: config.server.address.clone(),
        dialer: config.dialer.clone(),
        receiver: raft_receiver,
    };
    let host = Host::open_within(host_config, config.memory().replication as usize)?;
    if is_new {
        folder.set_identity(identity)?;
    }
    let node = Arc::new(Node::new(config.clone(), identity, folder.level(), store, disk));
    let (snapshot_requests, requested) = tokio::sync::mpsc::unbounded_channel();
    let driver = Driver::open(node.clone(), host, snapshot_requests)?;
    let handle = driver.handle();
    tokio::spawn(SnapshotSender::run(node.clone(), handle.clone(), requested));
    let thread = driver.spawn().map_err(|error| Fault::of_file(&config.data_dir, error))?;
    Ok(Running { serving: Serving::new(node, handle.clone()).into(), driver: handle, thread })
}
