//! Where an export goes. A file appears only once it is whole, so a failed export spares the one before it.

use crate::file_format::is_standard_stream;
use anyhow::{Context, Result, anyhow};
use rangebase_system::files::sync_folder;
use std::fs::{self, File, Permissions};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

pub enum Sink {
    Stdout,
    /// A pipe or a device, which cannot be replaced.
    Stream(File),
    File {
        draft: NamedTempFile,
        path: PathBuf,
    },
}

impl Sink {
    pub fn create(path: &Path) -> Result<Self> {
        if is_standard_stream(path) || path == Path::new("/dev/stdout") {
            return Ok(Self::Stdout);
        }
        Self::open(path).with_context(|| format!("cannot write {}", path.display()))
    }

    fn open(path: &Path) -> io::Result<Self> {
        let (path, permissions) = match fs::metadata(path) {
            Ok(old) if old.is_file() => (path.canonicalize()?, old.permissions()),
            Ok(_) => return File::options().write(true).open(path).map(Self::Stream),
            // The umask narrows it.
            Err(_) => (std::path::absolute(path)?, Permissions::from_mode(0o666)),
        };
        let folder = path.parent().unwrap_or(&path);
        let draft =
            tempfile::Builder::new().prefix(".rangebase-export-").permissions(permissions).tempfile_in(folder)?;
        Ok(Self::File { draft, path })
    }

    pub fn is_terminal(&self) -> bool {
        matches!(self, Self::Stdout) && io::stdout().is_terminal()
    }

    pub fn write(&mut self, text: &[u8]) -> Result<()> {
        match self {
            Self::Stdout => Ok(io::stdout().write_all(text)?),
            // The error is flattened to text, because a broken pipe counts as success only on standard output.
            Self::Stream(stream) => stream.write_all(text).map_err(|error| anyhow!("cannot write the export: {error}")),
            Self::File { draft, path } => {
                draft.as_file().write_all(text).with_context(|| format!("cannot write {}", path.display()))
            }
        }
    }

    /// Returns whether standard output is still free for a summary.
    pub fn finish(self) -> Result<bool> {
        match self {
            Self::Stdout => Ok(io::stdout().flush().map(|()| false)?),
            Self::Stream(_) => Ok(true),
            Self::File { draft, path } => {
                let kept = draft.as_file().sync_all().and_then(|()| Ok(draft.persist(&path)?));
                let kept = kept.and_then(|_| sync_folder(path.parent().unwrap_or(&path)));
                kept.map(|()| true).with_context(|| format!("cannot write {}", path.display()))
            }
        }
    }
}
