//! The clock and network under each server, by way of the shim in `chaos/`. Linux only; needs `cc`.

use crate::{Cluster, Node, command, run};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

// Offsets in the shim's `struct control`.
const CLOCK_OFFSET: u64 = 0;
pub(crate) const SYNC_DELAY: u64 = 8;
pub(crate) const WRITE_ERROR: u64 = 16;
pub(crate) const SYNC_ERROR: u64 = 24;
pub(crate) const HAS_BAD_SECTORS: u64 = 32;
pub(crate) const READ_DELAY: u64 = 40;
const CUT_PORTS: u64 = 48;
const PORTS: usize = 1 << 16;

const SOURCES: [(&str, &str); 4] = [
    ("shim.h", include_str!("../chaos/shim.h")),
    ("shim.c", include_str!("../chaos/shim.c")),
    ("disk.c", include_str!("../chaos/disk.c")),
    ("delay.c", include_str!("../chaos/delay.c")),
];

impl Cluster {
    /// Has every node run under the shim from its next start, which the other methods here rely on.
    pub async fn install_shim(&self) {
        // The shim compares paths that the kernel gives it, which hold no symbolic link.
        let folder = self.folder().canonicalize().expect("cannot resolve the scratch folder");
        for (name, text) in SOURCES {
            fs::write(folder.join(name), text).expect("cannot write the shim's source");
        }
        let mut compile = command("cc");
        compile
            .current_dir(&folder)
            .args(["-shared", "-fPIC", "-O1", "shim.c", "disk.c", "delay.c", "-ldl", "-o", "shim.so"]);
        run(compile, b"").await.ok();
        for node in self.nodes() {
            let control = File::create(node.control_file()).expect("cannot create the shim's control file");
            control.set_len(CUT_PORTS + PORTS as u64).expect("cannot size the shim's control file");
            crate::journal::reset(&node.data_dir());
            let settings = [
                ("LD_PRELOAD", folder.join("shim.so")),
                ("CHAOS_CONTROL", node.control_file()),
                ("CHAOS_DATA", folder.join(node.name())),
            ];
            node.configure(|spec| {
                spec.env.extend(settings.map(|(name, path)| (name.into(), path.display().to_string())))
            });
        }
    }

    /// For benchmarks. Of a disk's faults it offers only those of reads, so it neither slows writes nor keeps deleted
    /// files.
    pub async fn install_shim_without_journal(&self) {
        self.install_shim().await;
        self.nodes().for_each(|node| node.configure(|spec| drop(spec.env.remove("CHAOS_DATA"))));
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

    fn control_file(&self) -> PathBuf {
        self.data_dir().with_extension("control")
    }

    pub(crate) fn control(&self, offset: u64, bytes: &[u8]) {
        let file = File::options().write(true).open(self.control_file()).expect("the shim is not installed");
        file.write_all_at(bytes, offset).expect("cannot write the shim's control file");
    }
}
