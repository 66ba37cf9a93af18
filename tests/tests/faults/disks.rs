//! Disks that fill up, corrupt their files or lose power.

use crate::rig::{Rig, TABLE, builder, catch_up, delete, get, put};
use rand::distr::{Alphanumeric, SampleString};
use rangebase_proto::change_request::Kind;
use rangebase_proto::{Code, Get};
use rangebase_tests::{Node, Process, command, cut_power, wait_for, wait_until};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

const MIB: u64 = 1 << 20;
const DISK_BYTES: u64 = 256 * MIB;
const RESERVE_BYTES: u64 = 64 * MIB;

/// A small file system on a node's data folder, in a mount namespace that only that node enters.
struct SmallDisk {
    filler: PathBuf,
    _namespace: Process,
}

impl SmallDisk {
    async fn under(node: &Node) -> Self {
        let folder = node.data_dir();
        fs::create_dir(&folder).unwrap();
        let script = format!("mount -t tmpfs -o size={DISK_BYTES} small \"$0\" && : >\"$0/filler\" && exec sleep 3600");
        let mut mount = command("unshare");
        mount.args(["--user", "--map-root-user", "--mount", "sh", "-c", &script]).arg(&folder);
        let mut namespace = Process::spawn(&mut mount, &folder.with_extension("log"));
        let pid = namespace.id().to_string();
        let filler = PathBuf::from(format!("/proc/{pid}/root{}/filler", folder.display()));
        wait_until("a small disk", async || {
            assert_eq!(namespace.exit_status(), None, "this test needs user namespaces: {}", node.log());
            filler.exists()
        })
        .await;
        let launcher = ["nsenter", "--user", "--mount", "--preserve-credentials", "--target", &pid];
        node.configure(|spec| spec.launcher = launcher.map(String::from).to_vec());
        Self { filler, _namespace: namespace }
    }

    /// As another program would.
    fn fill_until(&self, free_bytes: u64) {
        let mut filler = File::options().append(true).open(&self.filler).unwrap();
        let free = nix::sys::statvfs::fstatvfs(&filler).map(|disk| disk.blocks_available() * disk.fragment_size());
        let filled = io::copy(&mut io::repeat(0).take(free.unwrap().saturating_sub(free_bytes)), &mut filler);
        assert!(filled.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::StorageFull), "{filled:?}");
    }

    fn empty(&self) {
        File::create(&self.filler).unwrap();
    }
}

async fn on_small_disks() -> (Rig, Vec<SmallDisk>) {
    let cluster = builder(3).config(&format!("disk_reserve_bytes = {RESERVE_BYTES}")).prepare();
    let disks = futures::future::join_all(cluster.servers.iter().map(SmallDisk::under)).await;
    (Rig::on(cluster, &[]).await, disks)
}

async fn wait_until_writes_are_refused(rig: &Rig) {
    let refusal = wait_for("a refusal", async || rig.table.mutate(put("probe", "x"), None, None).await.err()).await;
    assert_eq!(refusal.code(), Code::DiskFull, "{refusal}");
    assert!(refusal.message.contains("disk"), "{refusal}");
}

async fn wait_until_writes_resume(rig: &Rig) {
    wait_until("writes to resume", async || rig.table.mutate(put("probe", "y"), None, None).await.is_ok()).await;
    assert_eq!(rig.value("probe").await.unwrap(), "y");
    rig.cluster.wait_healthy().await;
}

#[tokio::test]
async fn full_disks_refuse_writes_serve_reads_and_deletes_restart_and_recover() {
    let (rig, disks) = on_small_disks().await;
    for row in ["kept", "deleted before", "deleted after"] {
        rig.put(row, "value").await;
    }
    disks.iter().for_each(|disk| disk.fill_until(RESERVE_BYTES * 3 / 4));
    wait_until_writes_are_refused(&rig).await;
    rig.table.mutate(delete("deleted before"), None, None).await.unwrap();
    assert_eq!(rig.value("kept").await.unwrap(), "value");

    rig.servers().iter().for_each(|node| node.kill());
    rig.cluster.start().await;
    wait_until_writes_are_refused(&rig).await;
    rig.table.mutate(delete("deleted after"), None, None).await.unwrap();
    assert_eq!(rig.rows().await.keys().filter(|row| *row != "probe").collect::<Vec<_>>(), ["kept"]);

    disks.iter().for_each(SmallDisk::empty);
    wait_until_writes_resume(&rig).await;
}

#[tokio::test]
async fn a_leader_with_room_keeps_the_reserve_of_its_followers() {
    let (rig, disks) = on_small_disks().await;
    let [leader, _, _] = rig.cast("").await;
    rig.put("deleted", "value").await;
    let followers = disks.iter().zip(rig.servers()).filter(|(_, node)| node.address() != leader.address());
    followers.for_each(|(disk, _)| disk.fill_until(RESERVE_BYTES * 3 / 4));
    wait_until_writes_are_refused(&rig).await;
    rig.table.mutate(delete("deleted"), None, None).await.unwrap();
    assert_eq!(rig.value("deleted").await, None);
    disks.iter().for_each(SmallDisk::empty);
    wait_until_writes_resume(&rig).await;
}

#[tokio::test]
async fn servers_restart_and_serve_reads_on_disks_with_no_byte_left() {
    let (rig, disks) = on_small_disks().await;
    let rows = rig.outrun_log("row").await;
    rig.servers().iter().for_each(|node| node.kill());
    disks.iter().for_each(|disk| disk.fill_until(0));
    rig.cluster.start().await;
    assert_eq!(rig.rows().await, rows);
    wait_until_writes_are_refused(&rig).await;
    disks.iter().for_each(SmallDisk::empty);
    wait_until_writes_resume(&rig).await;
}

/// Rows that do not compress, and so fill most of any file that holds them.
async fn write_noise(rig: &Rig) -> BTreeMap<String, String> {
    let noise = |index| (format!("row{index:03}"), Alphanumeric.sample_string(&mut rand::rng(), 2000));
    let rows: BTreeMap<_, _> = (0..100).map(noise).collect();
    for (row, value) in &rows {
        rig.put(row, value).await;
    }
    rows
}

/// Flips a bit inside `value` in each of the node's files that `is_meant`.
fn corrupt(node: &Node, value: &str, is_meant: impl Fn(&Path) -> bool) {
    let (needle, mut hits) = (&value.as_bytes()[1000..1016], 0);
    for path in node.files().into_iter().filter(|path| is_meant(path)) {
        let mut bytes = fs::read(&path).unwrap();
        if let Some(offset) = bytes.windows(needle.len()).position(|window| window == needle) {
            bytes[offset] ^= 1;
            fs::write(path, bytes).unwrap();
            hits += 1;
        }
    }
    assert!(hits > 0, "no such file holds the value");
}

async fn server_id(rig: &Rig, node: &Node) -> Option<u64> {
    let servers = rig.admin.status().await.unwrap().servers.into_iter().filter_map(|status| status.server);
    servers.filter(|server| server.address == node.address()).map(|server| server.id).max()
}

/// Starts a damaged server, and reads the damaged row from it until it has rejoined under a new id.
async fn assert_rebuilt(rig: &Rig, node: &Node, row: &str, rows: BTreeMap<String, String>) {
    let damaged_id = server_id(rig, node).await;
    node.start().await;
    wait_until("the server to set its data aside", async || {
        if let Ok(value) = rig.value_at(node, Get { max_staleness_ms: Some(3_600_000), ..get(row) }).await {
            assert_eq!(value.as_ref(), Some(&rows[row]));
        }
        server_id(rig, node).await > damaged_id
    })
    .await;
    assert_eq!(rig.rows().await, rows);
    assert_eq!(rig.rows_on(node).await, rows);
}

#[tokio::test]
async fn a_corrupt_sstable_is_never_served_and_is_rebuilt() {
    let rig = Rig::start(3).await;
    let [leader, _, victim] = rig.cast("").await;
    let rows = write_noise(&rig).await;
    catch_up(victim, leader, rig.region("").await.id).await;
    rig.admin.change(Kind::FlushTable(TABLE.into())).await.unwrap();
    victim.kill();
    corrupt(victim, &rows["row050"], |path| path.extension().is_some_and(|extension| extension == "sst"));
    assert_rebuilt(&rig, victim, "row050", rows).await;
}

#[tokio::test]
async fn a_corrupt_raft_log_is_never_served_and_is_rebuilt() {
    let rig = Rig::start(3).await;
    let [leader, _, victim] = rig.cast("").await;
    let rows = write_noise(&rig).await;
    catch_up(victim, leader, rig.region("").await.id).await;
    victim.kill();
    corrupt(victim, &rows["row095"], |path| path.parent().unwrap().ends_with("log"));
    assert_rebuilt(&rig, victim, "row095", rows).await;
}

#[tokio::test]
async fn replicas_agree_after_power_cuts_with_os_durability() {
    let rig = Rig::under_shim(builder(3), &["--durability", "os"]).await;
    let mut lost = 0;
    for (round, victims) in [0..1, 1..2, 0..2, 0..3].into_iter().enumerate() {
        let cast: [_; 3] = rig.cast("").await;
        for index in 0..8 {
            rig.put(&format!("row{index}"), &round.to_string()).await;
        }
        lost += cut_power(&cast[victims.clone()], &mut rand::rng());
        rig.cluster.start().await;
        // These take the log positions of whatever was lost.
        for index in 0..4 {
            rig.put(&format!("after{index}"), &round.to_string()).await;
        }
        let rows = rig.rows_on(cast[0]).await;
        assert_eq!(rows["after3"], round.to_string());
        for other in &cast[1..] {
            assert_eq!(rig.rows_on(other).await, rows, "after round {round}");
        }
    }
    assert!(lost > 0);
}
