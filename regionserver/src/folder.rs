//! What lies where in a region server's folder.
//!
//! ```text
//! identity           the cluster and this server's id
//! ballast            space that is given up when the disk fills
//! data/cells         the cell store, with each region's state
//! data/log           the Raft logs
//! data/transit       snapshots on their way out or in
//! data/recovering    there while `--recover` is at work, or if it was interrupted
//! given-up           the files that `recover` gave unreadable rows up from
//! damaged-ID         the `data` of an earlier id, set aside
//! ```

use rangebase_system::fault::{Fault, Result};
use rangebase_system::files::sync;
use std::fs;
use std::path::PathBuf;
use tempfile::TempDir;

#[derive(Clone)]
pub struct FolderLayout(pub PathBuf);

impl FolderLayout {
    pub fn data(&self) -> PathBuf {
        self.0.join("data")
    }

    pub fn cells(&self) -> PathBuf {
        self.data().join("cells")
    }

    pub fn log(&self) -> PathBuf {
        self.data().join("log")
    }

    pub fn transit(&self) -> PathBuf {
        self.data().join("transit")
    }

    pub fn ballast(&self) -> PathBuf {
        self.0.join("ballast")
    }

    pub fn recovering(&self) -> PathBuf {
        self.data().join("recovering")
    }

    pub fn given_up(&self) -> PathBuf {
        self.0.join("given-up")
    }

    pub fn damaged(&self, server_id: u64) -> PathBuf {
        self.0.join(format!("damaged-{server_id}"))
    }

    pub fn create(&self) -> Result<()> {
        for path in [self.cells(), self.log(), self.transit()] {
            fs::create_dir_all(&path).map_err(|error| Fault::of_file(&path, error))?;
        }
        sync(&self.data()).and_then(|()| sync(&self.0))
    }

    /// From this rename on, the server starts under a new id.
    pub fn set_aside(&self, server_id: u64) -> Result<()> {
        let data = self.data();
        fs::create_dir_all(&data)
            .and_then(|()| fs::rename(&data, self.damaged(server_id)))
            .map_err(|error| Fault::of_file(&data, error))?;
        sync(&self.0)
    }

    pub fn new_transit_folder(&self) -> Result<TempDir> {
        let transit = self.transit();
        TempDir::with_prefix_in("snapshot-", &transit).map_err(|error| Fault::of_file(&transit, error))
    }

    /// The folder that a replica's `installing` names, if any.
    pub fn files(&self, installing: &str) -> Option<PathBuf> {
        (!installing.is_empty()).then(|| self.transit().join(installing))
    }

    /// Removes what interrupted transfers left.
    pub fn clear_transit(&self) -> Result<()> {
        let transit = self.transit();
        let clear = || {
            fs::create_dir_all(&transit)?;
            fs::read_dir(&transit)?.try_for_each(|entry| fs::remove_dir_all(entry?.path()))
        };
        clear().map_err(|error| Fault::of_file(&transit, error))
    }
}
