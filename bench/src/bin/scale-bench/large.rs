//! Two `standalone` servers take workload A in turn. Their CPU time includes the compactions that it leaves behind.

use crate::{MIB, TABLE, Targets, bench, cpu_time, number, settle};
use clap::{Parser, value_parser};
use nix::sys::statvfs::statvfs;
use rangebase_tests::Cluster;

/// With its share of garbage.
const DISK_BYTES_PER_ROW: u64 = 1400;
/// For each server's logs, and the reserve below which it takes no writes.
const DISK_BYTES_BESIDE: u64 = 3 << 30;

#[derive(Parser)]
pub struct Scale {
    /// Rows of 1 KB in the larger table; the smaller has a tenth of them
    #[arg(long, default_value_t = 10_000_000, value_parser = value_parser!(u64).range(1000..=1 << 40))]
    rows: u64,
    /// The servers' --memory
    #[arg(long, default_value_t = 2048)]
    memory_mib: u64,
    /// In the warm-up and in each round. Together they should span several compactions of level 0
    #[arg(long, default_value_t = 700_000, value_parser = value_parser!(u32).range(1..))]
    operations: u32,
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
}

/// Its data goes even after a failure, when the harness keeps a cluster's folder.
struct Server {
    cluster: Cluster,
    rows: u64,
}

impl Drop for Server {
    fn drop(&mut self) {
        self.cluster.servers[0].wipe();
    }
}

impl Server {
    async fn loaded(rows: u64, scale: &Scale) -> Self {
        let cluster = Cluster::builder().flags(&["--memory", &format!("{}MiB", scale.memory_mib)]).start().await;
        let server = Self { cluster, rows };
        let load = format!("load --records {rows} --regions 4 --durability os --concurrency 256");
        let report = bench(&server.cluster, &load).await;
        settle(&server.cluster, TABLE).await;
        let (rate, cpu) = (number(&report, "ops_per_sec"), cpu_time(&server.cluster).div_f64(rows as f64));
        println!("loaded {rows} rows: {rate:.0} a second, at {cpu:.1?} of CPU");
        server.work(scale).await;
        server
    }

    /// Returns the seconds that the operations took.
    async fn work(&self, scale: &Scale) -> f64 {
        let words = format!("run --workload a --records {} --operations {}", self.rows, scale.operations);
        let report = bench(&self.cluster, &words).await;
        settle(&self.cluster, TABLE).await;
        number(&report, "seconds")
    }
}

pub async fn run(scale: Scale, targets: &mut Targets) {
    let (few, many, folder) = (scale.rows / 10, scale.rows, std::env::temp_dir());
    let disk = statvfs(&folder).expect("cannot measure the disk");
    let (free, needed) =
        (disk.blocks_available() * disk.fragment_size(), (few + many) * DISK_BYTES_PER_ROW + DISK_BYTES_BESIDE);
    if free < needed {
        let figure = format!("{many} rows were not measured: {} has {} MiB free", folder.display(), free / MIB);
        return targets.report(figure, &format!("{} MiB; TMPDIR names another folder", needed / MIB), false);
    }
    // The smaller comes second, so that the long load does not push its files out of the system's cache.
    let servers = [Server::loaded(many, &scale).await, Server::loaded(few, &scale).await];
    let (before, mut seconds) = (servers.each_ref().map(|server| cpu_time(&server.cluster)), [0.0; 2]);
    for _ in 0..scale.rounds {
        for (server, seconds) in servers.iter().zip(&mut seconds) {
            *seconds += server.work(&scale).await;
        }
    }
    let operations = f64::from(scale.operations) * f64::from(scale.rounds);
    let [large, small] = [0, 1].map(|side| (cpu_time(&servers[side].cluster) - before[side]).div_f64(operations));
    println!("A: {:.0} a second on {many} rows, and {:.0} on {few}", operations / seconds[0], operations / seconds[1]);
    let ratio = large.div_duration_f64(small);
    let figure =
        format!("A on {many} rows: {large:.1?} of CPU per operation, {ratio:.2} times the {small:.1?} on {few}");
    targets.report(figure, "at most 2", ratio <= 2.0);
    let peak_mib = servers[0].cluster.servers[0].peak_memory() / MIB;
    let figure = format!("peak memory: {peak_mib} MiB with --memory {}MiB", scale.memory_mib);
    targets.report(figure, "within a quarter more", peak_mib <= scale.memory_mib * 5 / 4);
}
