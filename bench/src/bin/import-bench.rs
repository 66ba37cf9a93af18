//! Holds `import` to two targets: ten times the file takes no more memory, and it is as fast per byte as `bench load`.
//!
//! Each measurement has a new `standalone` server and the rows of `bench load`: ten fields of 100 bytes.

use anyhow::{Result, ensure};
use clap::Parser;
use rand::{Rng, SeedableRng, distr::Alphanumeric, rngs::SmallRng};
use rangebase_tests::Cluster;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

const FIELDS: usize = 10;
const FIELD_BYTES: usize = 100;
/// The allocator's peak varies between runs of one size.
const MEMORY_TOLERANCE: f64 = 1.1;
const MEMORY_POLL: Duration = Duration::from_millis(10);

#[derive(Parser)]
struct Flags {
    /// Rows in the large file, of about 1 KB each; the small one has a tenth
    #[arg(long, default_value_t = 1_000_000)]
    rows: u64,
}

struct Measured {
    seconds: f64,
    peak_mib: f64,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Flags { rows } = Flags::parse();
    let small = import(rows / 10).await?;
    let large = import(rows).await?;
    let load = bench_load(rows).await?;
    println!("{:<12}{:>10}{:>10}{:>10}{:>10}", "", "rows", "seconds", "MB/s", "peak MiB");
    for (name, rows, run) in [("import", rows / 10, &small), ("import", rows, &large), ("bench load", rows, &load)] {
        let speed = (rows as usize * FIELDS * FIELD_BYTES) as f64 / 1e6 / run.seconds;
        println!("{name:<12}{rows:>10}{:>10.1}{speed:>10.1}{:>10.1}", run.seconds, run.peak_mib);
    }
    let (memory, speed) = (large.peak_mib / small.peak_mib, load.seconds / large.seconds);
    println!("memory, large file to small: {memory:.2} (at most {MEMORY_TOLERANCE})");
    println!("speed, import to bench load: {speed:.2} (at least 1)");
    ensure!(memory <= MEMORY_TOLERANCE && speed >= 1.0, "a target was missed");
    Ok(())
}

async fn import(rows: u64) -> Result<Measured> {
    let cluster = Cluster::standalone().await;
    let file = cluster.folder().join("rows.csv");
    write_csv(&file, rows)?;
    measure(&cluster, &["import", "usertable", &file.to_string_lossy()], rows).await
}

async fn bench_load(rows: u64) -> Result<Measured> {
    measure(&Cluster::standalone().await, &["bench", "load", "--records", &rows.to_string()], rows).await
}

/// The keys come in random order, as those of `bench load` do.
fn write_csv(path: &Path, rows: u64) -> Result<()> {
    let mut random = SmallRng::seed_from_u64(1);
    let mut file = BufWriter::new(File::create(path)?);
    writeln!(file, "key{}", (0..FIELDS).map(|field| format!(",field{field}")).collect::<String>())?;
    for _ in 0..rows {
        write!(file, "user{}", random.random::<u64>() >> 1)?;
        for _ in 0..FIELDS {
            file.write_all(b",")?;
            file.write_all(&std::array::from_fn::<u8, FIELD_BYTES, _>(|_| random.sample(Alphanumeric)))?;
        }
        writeln!(file)?;
    }
    // Otherwise the server's syncs would pay for writing the file back.
    Ok(file.into_inner()?.sync_all()?)
}

/// Runs a command that must leave `rows` rows in `usertable`.
async fn measure(cluster: &Cluster, command: &[&str], rows: u64) -> Result<Measured> {
    cluster.cli(&["create", "usertable", "f"]).await.ok();
    let started = Instant::now();
    let mut child = cluster.command(command).stdout(Stdio::null()).spawn()?;
    let mut peak_kib = 0;
    let status = loop {
        peak_kib = peak_resident_kib(child.id()).unwrap_or(peak_kib);
        match child.try_wait()? {
            Some(status) => break status,
            None => tokio::time::sleep(MEMORY_POLL).await,
        }
    };
    let seconds = started.elapsed().as_secs_f64();
    ensure!(status.success(), "{} ended with {status}", command[0]);
    ensure!(peak_kib > 0, "memory is measured through /proc, which needs Linux");
    let counted = cluster.cli(&["count", "usertable"]).await.ok();
    ensure!(counted.trim() == rows.to_string(), "{} left {} rows of {rows}", command[0], counted.trim());
    Ok(Measured { seconds, peak_mib: peak_kib as f64 / 1024.0 })
}

/// `None` once the process has ended.
fn peak_resident_kib(pid: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim_end_matches("kB").trim().parse().ok()
}
