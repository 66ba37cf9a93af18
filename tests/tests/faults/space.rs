//! Disks that fill up, and the flushes and compactions that make room on them.

use crate::rig::{Rig, TABLE, builder, delete, put};
use crate::rot::{find, write_noise};
use futures::{StreamExt, stream};
use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};
use rangebase_proto::change_request::Kind;
use rangebase_proto::{Code, KeyRange};
use rangebase_tests::{Node, Process, command, flip_bit, wait_for, wait_until};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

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
        let filled = io::copy(&mut io::repeat(0).take(self.free_bytes().saturating_sub(free_bytes)), &mut filler);
        assert!(filled.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::StorageFull), "{filled:?}");
    }

    fn free_bytes(&self) -> u64 {
        let disk = nix::sys::statvfs::statvfs(&self.filler).unwrap();
        disk.blocks_available() * disk.fragment_size()
    }

    fn blob_files(&self) -> BTreeSet<PathBuf> {
        let files =
            fs::read_dir(self.filler.with_file_name("regions/data/cells")).unwrap().map(|entry| entry.unwrap().path());
        files.filter(|file| file.extension().is_some_and(|ending| ending == "blob")).collect()
    }

    /// Leaves so much free, with no ballast to fall back on.
    async fn squeeze(&self, free_bytes: u64) {
        let ballast = self.filler.with_file_name("regions/ballast");
        wait_until("a ballast", async || ballast.exists()).await;
        // What the server's logs give back meanwhile is taken too.
        wait_until("the free space to stay taken", async || {
            self.fill_until(free_bytes.min(RESERVE_BYTES * 3 / 8));
            tokio::time::sleep(Duration::from_secs(1)).await;
            !ballast.exists() && self.free_bytes() <= free_bytes
        })
        .await;
    }

    /// Runs `work`, and takes whatever the server's logs give back meanwhile.
    async fn keep_full<T>(&self, free_bytes: u64, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            self.fill_until(free_bytes);
            if let Ok(result) = tokio::time::timeout(Duration::from_millis(1), &mut work).await {
                return result;
            }
        }
    }

    /// Runs `work`, and fails if the disk came near to having nothing free meanwhile.
    async fn assert_never_runs_out(&self, work: impl Future<Output = ()>) {
        let (filler, (working, done)) = (self.filler.clone(), mpsc::channel::<()>());
        let watch = std::thread::spawn(move || {
            while done.recv_timeout(Duration::from_millis(1)) == Err(RecvTimeoutError::Timeout) {
                let disk = nix::sys::statvfs::statvfs(&filler).unwrap();
                if disk.blocks_available() * disk.fragment_size() < MIB {
                    return true;
                }
            }
            false
        });
        tokio::select! {
            () = work => drop(working),
            () = async { while !watch.is_finished() { tokio::time::sleep(Duration::from_millis(50)).await } } => {}
        }
        assert!(!watch.join().unwrap(), "the disk ran out");
    }

    fn empty(&self) {
        File::create(&self.filler).unwrap();
    }
}

async fn on_small_disks(servers: usize, table_flags: &[&str]) -> (Rig, Vec<SmallDisk>) {
    build_on_small_disks(builder(servers), table_flags).await
}

async fn build_on_small_disks(builder: rangebase_tests::Builder, table_flags: &[&str]) -> (Rig, Vec<SmallDisk>) {
    let cluster = builder.config(&format!("disk_reserve_bytes = {RESERVE_BYTES}")).prepare();
    let disks = futures::future::join_all(cluster.servers.iter().map(SmallDisk::under)).await;
    (Rig::on(cluster, table_flags).await, disks)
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
    let (rig, disks) = on_small_disks(3, &[]).await;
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
    let (rig, disks) = on_small_disks(3, &[]).await;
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
    let (rig, disks) = on_small_disks(3, &[]).await;
    let rows = rig.outrun_log("row").await;
    rig.servers().iter().for_each(|node| node.kill());
    disks.iter().for_each(|disk| disk.fill_until(0));
    rig.cluster.start().await;
    assert_eq!(rig.rows().await, rows);
    wait_until_writes_are_refused(&rig).await;
    disks.iter().for_each(SmallDisk::empty);
    wait_until_writes_resume(&rig).await;
}

/// Numbered rows of values that do not compress.
#[derive(Clone, Copy)]
struct Noise {
    rows: u64,
    value_bytes: u64,
}

impl Noise {
    fn of(bytes: u64, value_bytes: u64) -> Self {
        Self { rows: bytes / value_bytes, value_bytes }
    }

    fn row(index: u64) -> String {
        format!("row{index:06}")
    }

    fn value(self, index: u64) -> Vec<u8> {
        // Longer than any compressor's window, and quicker than as many random bytes in a debug build.
        let mut piece = vec![0; self.value_bytes.min(65_600) as usize];
        StdRng::seed_from_u64(index).fill_bytes(&mut piece);
        piece.repeat(self.value_bytes as usize / piece.len() + 1)[..self.value_bytes as usize].to_vec()
    }

    async fn write(self, rig: &Rig) {
        self.write_unflushed(rig).await;
        rig.admin.change(Kind::FlushTable(TABLE.into())).await.unwrap();
    }

    /// Out of order, so that the files overlap.
    async fn write_unflushed(self, rig: &Rig) {
        let write = async |turn: u64| {
            let index = turn * 7919 % self.rows;
            let mut mutation = put(&Self::row(index), "");
            mutation.edits[0].value = self.value(index).into();
            // Logs and compactions may fill so small a disk for a moment.
            wait_until("room for a row", async || match rig.table.mutate(mutation.clone(), None, None).await {
                Err(error) if error.code() == Code::DiskFull => false,
                written => written.map(|_| true).unwrap(),
            })
            .await;
        };
        stream::iter(0..self.rows).for_each_concurrent((2 * MIB / self.value_bytes) as usize, write).await;
    }

    async fn assert_holds(self, rig: &Rig, is_kept: impl Fn(u64) -> bool) {
        let check = async |index| {
            let found = rig.cell(&Self::row(index)).await.map(|cell| cell.value.to_vec());
            assert!(found == is_kept(index).then(|| self.value(index)), "row {index}");
        };
        stream::iter(0..self.rows).for_each_concurrent(8, check).await;
    }
}

async fn file_bytes(rig: &Rig) -> u64 {
    family_bytes(rig, &["sstable_bytes", "blob_bytes"]).await
}

async fn family_bytes(rig: &Rig, fields: &[&str]) -> u64 {
    let family = rig.cluster.cli(&["describe", TABLE, "--format", "json"]).await.json().remove(0)["families"][0].take();
    fields.iter().map(|field| family[*field].as_u64().unwrap()).sum()
}

fn disk_of<'a>(rig: &Rig, disks: &'a [SmallDisk], node: &Node) -> &'a SmallDisk {
    &disks[rig.servers().iter().position(|server| *server == node).unwrap()]
}

#[tokio::test]
async fn the_replicas_of_a_full_disk_move_to_a_server_with_room_while_balancing_is_paused() {
    let (rig, disks) = on_small_disks(4, &[]).await;
    let [leader, _, _, spare] = rig.cast("").await;
    let rows = rig.outrun_log("row").await;
    disk_of(&rig, &disks, leader).fill_until(RESERVE_BYTES * 3 / 4);
    let reason = format!("the disk of {} is full", leader.address());
    let move_event = wait_for("a move", async || {
        rig.admin.status().await.unwrap().events.into_iter().find(|event| event.reason == reason)
    })
    .await;
    assert_eq!(move_event.detail, format!("a replica moved from {} to {}", leader.address(), spare.address()));
    assert_eq!(rig.rows().await, rows);
    rig.put("probe", "x").await;
}

#[tokio::test]
async fn the_only_replica_leaves_a_disk_with_less_free_than_the_region_holds() {
    let (rig, disks) = on_small_disks(2, &["--replicas", "1"]).await;
    let [full, spare] = rig.cast("").await;
    let (noise, disk) = (Noise::of(30 * MIB, MIB / 4), disk_of(&rig, &disks, full));
    noise.write(&rig).await;
    // The move must not begin while there is still room for all of the region.
    let other = disk_of(&rig, &disks, spare);
    other.fill_until(RESERVE_BYTES * 3 / 4);
    wait_until("a full spare", async || spare.metric("rangebase_disk_full").await == Some(1.0)).await;
    disk.squeeze(10 * MIB).await;
    disk.assert_never_runs_out(async {
        other.empty();
        wait_until("the move", async || rig.cluster.leader_of(TABLE, "").await == spare).await;
        wait_until("its space to come back", async || disk.free_bytes() > 35 * MIB).await;
    })
    .await;
    noise.assert_holds(&rig, |_| true).await;
    rig.put("probe", "x").await;
}

/// Half of the rows go, on a disk with less free than the other half takes.
async fn assert_space_comes_back(value_bytes: u64, as_range: bool) {
    let (rig, disks) = on_small_disks(1, &["--replicas", "1"]).await;
    let noise = Noise::of(96 * MIB, value_bytes);
    let middle = noise.rows / 4..noise.rows / 4 * 3;
    let is_kept = |index: u64| if as_range { !middle.contains(&index) } else { index.is_multiple_of(2) };
    noise.write(&rig).await;
    assert!(file_bytes(&rig).await >= 96 * MIB);
    disks[0].squeeze(20 * MIB).await;
    wait_until_writes_are_refused(&rig).await;
    let reclaim = async {
        if as_range {
            rig.table.delete_range(KeyRange::new(Noise::row(middle.start), Noise::row(middle.end))).await.unwrap();
        } else {
            let remove = async |index| _ = rig.table.mutate(delete(&Noise::row(index)), None, None).await.unwrap();
            stream::iter((0..noise.rows).filter(|index| !is_kept(*index))).for_each_concurrent(64, remove).await;
        }
        wait_until("the space to come back", async || file_bytes(&rig).await < 52 * MIB).await;
        rig.cluster.cli(&["compact", TABLE]).await.ok();
    };
    disks[0].assert_never_runs_out(reclaim).await;
    wait_until("the files to go", async || disks[0].free_bytes() > 60 * MIB).await;
    disks[0].empty();
    wait_until_writes_resume(&rig).await;
    noise.assert_holds(&rig, is_kept).await;
}

#[tokio::test]
async fn deleted_large_cells_give_their_space_back_in_steps_that_fit() {
    assert_space_comes_back(MIB, false).await;
}

#[tokio::test]
async fn deleted_small_cells_give_their_space_back_in_steps_that_fit() {
    assert_space_comes_back(16 << 10, false).await;
}

#[tokio::test]
async fn a_deleted_range_gives_its_space_back_in_steps_that_fit() {
    assert_space_comes_back(16 << 10, true).await;
}

#[tokio::test]
async fn compact_rewrites_more_blob_files_than_there_is_room_for() {
    let (rig, disks) = on_small_disks(1, &["--replicas", "1"]).await;
    let noise = Noise::of(32 * MIB, MIB);
    noise.write(&rig).await;
    disks[0].squeeze(16 * MIB).await;
    let before = disks[0].blob_files();
    disks[0].assert_never_runs_out(async { _ = rig.cluster.cli(&["compact", TABLE]).await.ok() }).await;
    wait_until("new files", async || disks[0].blob_files().is_disjoint(&before)).await;
    noise.assert_holds(&rig, |_| true).await;
}

#[tokio::test]
async fn compact_says_when_it_has_no_room() {
    let (rig, disks) = on_small_disks(1, &["--replicas", "1"]).await;
    // One file, which cannot be rewritten in steps.
    let noise = Noise::of(3 * MIB, 16 << 10);
    noise.write(&rig).await;
    // The first one frees the write-ahead log.
    rig.cluster.cli(&["compact", TABLE]).await.ok();
    disks[0].squeeze(MIB).await;
    let refusal = disks[0].keep_full(MIB, rig.cluster.cli(&["compact", TABLE])).await.failed();
    assert!(refusal.contains("too full to compact") || refusal.contains("No space left"), "{refusal}");
    let refusal = disks[0].keep_full(MIB, rig.admin.change(Kind::CompactTable(TABLE.into()))).await.unwrap_err();
    assert_eq!(refusal.code(), Code::DiskFull, "{refusal}");
    noise.assert_holds(&rig, |_| true).await;
    disks[0].empty();
    rig.cluster.cli(&["compact", TABLE]).await.ok();
    wait_until_writes_resume(&rig).await;
}

#[tokio::test]
async fn flush_says_when_it_has_no_room_and_the_server_goes_on() {
    // Enough for a memtable to hold all of the noise.
    let builder =
        rangebase_tests::Cluster::builder().servers(1).flags(&["--memory", "128MiB"]).config("[regionserver]");
    let (rig, disks) = build_on_small_disks(builder, &["--replicas", "1"]).await;
    let (noise, free_bytes) = (Noise::of(MIB * 7 / 2, MIB / 4), MIB * 3 / 2);
    // The server may flush unasked for as long as it has room.
    wait_until("more in memory than is free", async || {
        disks[0].empty();
        noise.write_unflushed(&rig).await;
        disks[0].squeeze(free_bytes).await;
        disks[0].keep_full(free_bytes, family_bytes(&rig, &["memtable_bytes"])).await >= 3 * MIB
    })
    .await;
    let flush = async {
        let refusal = disks[0].keep_full(free_bytes, rig.cluster.cli(&["flush", TABLE])).await.failed();
        assert!(refusal.contains("too full to flush"), "{refusal}");
    };
    disks[0].assert_never_runs_out(flush).await;
    noise.assert_holds(&rig, |_| true).await;
    disks[0].empty();
    rig.cluster.cli(&["flush", TABLE]).await.ok();
}

#[tokio::test]
async fn compact_names_a_block_that_it_cannot_read() {
    type Spoil = fn(&Node, &Path);
    let spoilers: [(Spoil, _); 2] = [
        (|node, file| node.fail_reads(file, 500_000..500_512), "Input/output error"),
        (|_, file| flip_bit(file, 500_000, 0).unwrap(), "checksum mismatch"),
    ];
    for (spoil, cause) in spoilers {
        let rig = Rig::under_shim(builder(1), &["--replicas", "1"]).await;
        Noise::of(MIB, 16 << 10).write(&rig).await;
        let node = rig.servers()[0];
        // A compaction would otherwise find the new blocks in the cache.
        node.restart().await;
        rig.cluster.wait_ready().await;
        let tables = node.files().into_iter().filter(|file| file.extension().is_some_and(|ending| ending == "sst"));
        let cells = tables.filter(|file| file.parent().unwrap().ends_with("cells"));
        spoil(node, &cells.max_by_key(|file| file.metadata().unwrap().len()).unwrap());
        let failure = rig.cluster.cli(&["compact", TABLE]).await.failed();
        // The server may have found the damage by itself first.
        assert!(failure.contains(cause) || failure.contains("has a damaged file"), "{failure}");
    }
}

#[tokio::test]
async fn a_bad_file_goes_even_without_room_to_write_its_sound_replicas_anew() {
    let cluster =
        builder(3).config(&format!("disk_reserve_bytes = '{RESERVE_BYTES}B'\nscrub_period = '200ms'")).prepare();
    let disk = SmallDisk::under(&cluster.servers[0]).await;
    let rig = Rig::on(cluster, &[]).await;
    rig.split("s").await;
    // Next to nothing on the disk, but the server reckons with their uncompressed size.
    for index in 0..60 {
        rig.put(&format!("zeros{index}"), &"0".repeat(MIB as usize)).await;
    }
    let (node, rows) = (&rig.cluster.servers[0], write_noise(&rig.table, 2000).await);
    rig.cluster.wait_healthy().await;
    rig.admin.change(Kind::FlushTable(TABLE.into())).await.unwrap();
    assert!(node.stop().await.success());
    let cells =
        fs::read_dir(disk.filler.with_file_name("regions/data/cells")).unwrap().map(|file| file.unwrap().path());
    let (file, offset) = find(cells.filter(|file| file.extension() == Some("sst".as_ref())).collect(), &rows["row050"]);
    flip_bit(&file, offset, 0).unwrap();
    disk.fill_until(100 * MIB);
    rig.cluster.start().await;
    let are_rebuilt = async || node.metric("rangebase_replicas_rebuilt_total").await == Some(2.0);
    disk.keep_full(100 * MIB, wait_until("both replicas to be rebuilt", are_rebuilt)).await;
    rig.cluster.wait_healthy().await;
    wait_until("the bad file to go", async || !file.exists()).await;
}
