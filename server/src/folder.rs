//! The top of a data folder: one process at a time, and always the same kind of server.
//!
//! The file `ROLE` holds the layout's version and the role, as in `1 standalone`. A master keeps its state in
//! `master/`, a region server in `regions/`.
//!
//! The file has no checksum, as release 42b44ae would refuse a file with one. It needs none: only three texts are
//! valid, and no flipped bit turns one into another.

use anyhow::{Context, Result, bail, ensure};
use rangebase_system::files::{lock, sync_folder, sync_parents};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

const LAYOUT_VERSION: &str = "1";
const ROLES: [&str; 3] = ["standalone", "master", "regionserver"];

/// A data folder that is locked against other processes until this is dropped. The main thread claims it during the
/// start, and blocks on the disk to do so.
pub struct Folder {
    path: PathBuf,
    /// `ROLE`, locked.
    file: File,
}

impl Folder {
    pub fn claim(path: &Path, role: &str) -> Result<Self> {
        let name = path.display();
        let unusable = || format!("cannot use the data folder {name}");
        ensure!(!path.is_file(), "{}: it is a file", unusable());
        fs::create_dir_all(path).with_context(unusable)?;
        let mut file =
            File::options().read(true).append(true).create(true).open(path.join("ROLE")).with_context(unusable)?;
        lock(&file, path)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).with_context(unusable)?;
        let folder = Self { path: path.to_owned(), file };
        // A power cut during the first start leaves the file empty or zeroed.
        let is_blank = bytes.iter().all(|byte| *byte == 0);
        let owner = match String::from_utf8_lossy(&bytes).trim().split_once(' ') {
            _ if is_blank => folder.role_of_contents().unwrap_or(role),
            Some((LAYOUT_VERSION, owner)) if let Some(known) = ROLES.into_iter().find(|known| *known == owner) => known,
            _ => bail!(
                "the data folder {name} has a damaged ROLE file, or a format version that this release does not know"
            ),
        };
        ensure!(owner == role, "the data folder {name} belongs to `rangebase {owner}`, not `rangebase {role}`");
        if is_blank {
            folder.write_role(role).with_context(unusable)?;
        }
        Ok(folder)
    }

    fn role_of_contents(&self) -> Option<&'static str> {
        match (self.master().exists(), self.regions().exists()) {
            (true, true) => Some("standalone"),
            (true, false) => Some("master"),
            (false, true) => Some("regionserver"),
            (false, false) => None,
        }
    }

    /// Syncs the directory entries of `ROLE` and of every folder above it, any of which may be new, before it writes
    /// the role. So a later start that finds the role need not sync them.
    fn write_role(&self, role: &str) -> io::Result<()> {
        sync_parents(&self.path)?;
        sync_folder(&self.path)?;
        self.file.set_len(0)?;
        (&self.file).write_all(format!("{LAYOUT_VERSION} {role}\n").as_bytes())?;
        self.file.sync_all()
    }

    pub fn master(&self) -> PathBuf {
        self.path.join("master")
    }

    pub fn regions(&self) -> PathBuf {
        self.path.join("regions")
    }
}
