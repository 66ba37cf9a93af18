//! The clock, network and disk under each server, by way of `chaos/shim.c`. Linux only; needs `cc`.

use crate::{Cluster, Node, command, run};
use nix::libc;
use rand::Rng;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

// Offsets in the shim's `struct control`.
const CLOCK_OFFSET: u64 = 0;
const SYNC_DELAY: u64 = 8;
const CUT_PORTS: u64 = 16;
const PORTS: usize = 1 << 16;
const SYNCED_LENGTH: &CStr = c"user.synced";

impl Cluster {
    /// Has every node run under the shim from its next start, which the other methods here rely on.
    pub async fn install_shim(&self) {
        let library = self.folder().join("shim.so");
        let mut compile = command("cc");
        compile.args(["-shared", "-fPIC", "-O1", "-xc", "-", "-ldl", "-o"]).arg(&library);
        run(compile, include_bytes!("../chaos/shim.c")).await.ok();
        for node in self.nodes() {
            let control = File::create(node.control_file()).expect("cannot create the shim's control file");
            control.set_len(CUT_PORTS + PORTS as u64).expect("cannot size the shim's control file");
            let settings = [("LD_PRELOAD", library.clone()), ("CHAOS_CONTROL", node.control_file())];
            node.configure(|spec| {
                spec.env.extend(settings.map(|(name, path)| (name.into(), path.display().to_string())))
            });
        }
    }

    /// Cuts every link between `side` and the other nodes. Clients still reach them all.
    pub fn partition(&self, side: &[&Node]) {
        for other in self.nodes().filter(|node| !side.contains(node)) {
            side.iter().for_each(|node| node.cut_link(other));
        }
    }

    pub fn heal_link(&self, one: &Node, other: &Node) {
        one.set_cut(other, false);
        other.set_cut(one, false);
    }

    pub fn heal_network(&self) {
        self.nodes().for_each(|node| node.control(CUT_PORTS, &[0; PORTS]));
    }
}

impl Node {
    /// Nothing that this node sends on its own connections to `peer` arrives. The peer's connections still work.
    pub fn cut_towards(&self, peer: &Node) {
        self.set_cut(peer, true);
    }

    fn set_cut(&self, peer: &Node, cut: bool) {
        let address: std::net::SocketAddr = peer.address().parse().expect("a node's address is numeric");
        self.control(CUT_PORTS + u64::from(address.port()), &[cut.into()]);
    }

    pub fn cut_link(&self, peer: &Node) {
        self.cut_towards(peer);
        peer.cut_towards(self);
    }

    /// Sets its wall clock this far from the true time, across restarts.
    pub fn offset_clock(&self, milliseconds: i64) {
        self.control(CLOCK_OFFSET, &milliseconds.to_ne_bytes());
    }

    /// Makes every sync take this much longer, those under way included.
    pub fn delay_syncs(&self, delay: Duration) {
        self.control(SYNC_DELAY, &(delay.as_millis() as i64).to_ne_bytes());
    }

    fn control_file(&self) -> PathBuf {
        self.data_dir().with_extension("control")
    }

    fn control(&self, offset: u64, bytes: &[u8]) {
        let file = File::options().write(true).open(self.control_file()).expect("the shim is not installed");
        file.write_all_at(bytes, offset).expect("cannot write the shim's control file");
    }
}

/// Ends these nodes at one moment, and takes from each file all or some of what no sync covered.
/// Returns the bytes lost. Files are taken to grow only at their end, and names to be durable.
pub fn cut_power(nodes: &[&Node], rng: &mut impl Rng) -> u64 {
    nodes.iter().filter(|node| node.is_running()).for_each(|node| node.freeze());
    nodes.iter().for_each(|node| node.kill());
    let mut lost = 0;
    for path in nodes.iter().flat_map(|node| node.files()) {
        let file = File::options().write(true).open(&path).expect("cannot open a data file");
        let length = file.metadata().expect("cannot measure a data file").len();
        let synced = synced_length(&path).min(length);
        let kept = if rng.random_bool(0.7) { synced } else { rng.random_range(synced..=length) };
        file.set_len(kept).expect("cannot cut a data file");
        set_synced_length(&path, kept);
        lost += length - kept;
    }
    lost
}

fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).expect("a path holds no NUL")
}

/// 0 for a file that was never synced.
fn synced_length(path: &Path) -> u64 {
    let mut length = 0_u64;
    // SAFETY: both strings end with NUL, and the buffer has the size given.
    unsafe { libc::getxattr(c_path(path).as_ptr(), SYNCED_LENGTH.as_ptr(), (&raw mut length).cast(), 8) };
    length
}

fn set_synced_length(path: &Path, length: u64) {
    // SAFETY: as above.
    let result =
        unsafe { libc::setxattr(c_path(path).as_ptr(), SYNCED_LENGTH.as_ptr(), (&raw const length).cast(), 8, 0) };
    assert_eq!(result, 0, "cannot mark {}: {}", path.display(), std::io::Error::last_os_error());
}
