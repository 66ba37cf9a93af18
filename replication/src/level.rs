//! The feature level in force, as one node knows it.
//!
//! It only rises, and is in the identity file before anybody here sees it. So once a node has acted on a level, a
//! release that lacks the level cannot open its folder.

use crate::Identity;
use crate::identity::Contents;
use parking_lot::Mutex;
use rangebase_proto::Error;
use rangebase_proto::level::{self, InForce};
use rangebase_proto::net::Dialer;
use rangebase_system::Fault;
use rangebase_system::fault::Result;
use rangebase_system::files::write_durably;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// Any thread may use it, and clones share it. The default has no folder, and stores nothing.
#[derive(Clone, Default)]
pub struct FeatureLevel(Arc<Shared>);

#[derive(Default)]
struct Shared {
    file: PathBuf,
    role: String,
    /// Locked while the file is written.
    identity: Mutex<Option<Identity>>,
    lacks_checksum: AtomicBool,
    in_force: Arc<InForce>,
}

impl FeatureLevel {
    pub(crate) fn new(file: PathBuf, role: &str, stored: Option<Contents>) -> Self {
        let identity = Mutex::new(stored.map(|stored| stored.identity));
        let lacks_checksum = stored.is_some_and(|stored| !stored.has_checksum).into();
        let this = Self(Arc::new(Shared { file, role: role.into(), identity, lacks_checksum, ..Shared::default() }));
        this.publish(stored.map(|stored| stored.identity), stored.map_or(level::FIRST, |stored| stored.level));
        this
    }

    /// Every server of the cluster supports what this level allows.
    pub fn in_force(&self) -> u32 {
        self.0.in_force.level()
    }

    /// 0 while this node belongs to none.
    pub fn cluster_id(&self) -> u64 {
        self.0.in_force.cluster_id()
    }

    /// A dialer whose calls name this level, for calls to other servers.
    pub fn named_by(&self, dialer: &Dialer) -> Dialer {
        dialer.clone().for_server(self.0.in_force.clone())
    }

    /// Another node has named the same cluster id, so an identity file without a checksum can be given one.
    pub async fn add_checksum(&self) {
        _ = self.adopt(level::FIRST).await;
    }

    /// Takes the word of another node of this cluster on the level. It also does what [`Self::add_checksum`] does.
    pub async fn adopt(&self, level: u32) -> Result<(), Error> {
        let is_news = level > self.in_force();
        if !is_news && !self.0.lacks_checksum.load(SeqCst) {
            return Ok(());
        }
        let this = self.clone();
        let stored = rangebase_system::threads::spawn_blocking(move || this.store(level)).await;
        match stored.map_err(|_| Error::unavailable("this node is stopping"))? {
            Err(error) if is_news => Err(Error::unavailable(format!("cannot store feature level {level}: {error}"))),
            // The checksum can wait for room on the disk.
            _ => Ok(()),
        }
    }

    /// Blocks if the level is higher than the one known.
    pub(crate) fn raise(&self, level: u32) -> Result<()> {
        if level > self.in_force() { self.store(level) } else { Ok(()) }
    }

    fn store(&self, level: u32) -> Result<()> {
        if level > level::SUPPORTED {
            return Err(Fault::unknown_format(format!("this release supports levels up to {}", level::SUPPORTED)));
        }
        let identity = self.0.identity.lock();
        let known = self.in_force();
        if level > known || self.0.lacks_checksum.load(SeqCst) {
            self.write(*identity, level.max(known))?;
        }
        if level > known {
            tracing::info!("feature level {level} is in force");
        }
        Ok(())
    }

    pub(crate) fn identity(&self) -> Option<Identity> {
        *self.0.identity.lock()
    }

    pub(crate) fn lacks_checksum(&self) -> bool {
        self.0.lacks_checksum.load(SeqCst)
    }

    pub(crate) fn set_identity(&self, new: Identity) -> Result<()> {
        let mut identity = self.0.identity.lock();
        let changes_cluster = identity.is_some_and(|old| old.cluster_id != new.cluster_id);
        self.write(Some(new), if changes_cluster { level::FIRST } else { self.in_force() })?;
        *identity = Some(new);
        Ok(())
    }

    /// A level that comes before the identity is stored with it.
    fn write(&self, identity: Option<Identity>, level: u32) -> Result<()> {
        if let Some(identity) = identity {
            let text = Contents { identity, level, has_checksum: true }.text(&self.0.role);
            write_durably(&self.0.file, text.as_bytes())?;
            self.0.lacks_checksum.store(false, SeqCst);
        }
        self.publish(identity, level);
        Ok(())
    }

    fn publish(&self, identity: Option<Identity>, level: u32) {
        self.0.in_force.set(identity.map_or(0, |identity| identity.cluster_id), level);
        metrics::gauge!("rangebase_feature_level").set(level);
    }
}
