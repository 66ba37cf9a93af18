//! A table whose rows expire as fast as new ones come. Its size is that of the whole data folder, logs included.

use crate::{MIB, Targets, noise, scattered};
use clap::{Args, value_parser};
use rangebase_client::{Family, Mutation, Scan, Schema};
use rangebase_tests::Cluster;
use std::time::Duration;
use tokio::time::{Instant, sleep_until};

const ROW_BYTES: usize = 1_000;
const TICKS_PER_SECOND: u64 = 10;
const PERIODS: usize = 8;

#[derive(Args, Clone, Copy)]
pub struct Load {
    #[arg(long, default_value = "5s", value_parser = humantime::parse_duration)]
    ttl: Duration,
    /// New rows of 1,000 bytes each second, with keys in random order
    #[arg(long, default_value_t = 8_000, value_parser = value_parser!(u64).range(TICKS_PER_SECOND..))]
    rate: u64,
    #[arg(long, default_value_t = 80, value_parser = value_parser!(u64).range(PERIODS as u64..))]
    seconds: u64,
}

pub async fn run(cluster: &Cluster, Load { ttl, rate, seconds }: Load, targets: &mut Targets) {
    let table = cluster.client().create_table(Schema::new("t").family(Family::new("f").ttl(ttl))).await.unwrap();
    let (writer, ticks, started) = (table.writer(), seconds * TICKS_PER_SECOND, Instant::now());
    let mut peaks_mib = [0; PERIODS];
    for tick in 0..ticks {
        sleep_until(started + Duration::from_millis(tick * 1_000 / TICKS_PER_SECOND)).await;
        for key in (tick * rate / TICKS_PER_SECOND..(tick + 1) * rate / TICKS_PER_SECOND).map(scattered) {
            writer.write(Mutation::new(key).put("f", "q", noise::<ROW_BYTES>(key))).await.unwrap();
        }
        let peak = &mut peaks_mib[tick as usize * PERIODS / ticks as usize];
        *peak = (cluster.servers[0].disk_bytes() / MIB).max(*peak);
    }
    writer.flush().await.unwrap();
    let elapsed = started.elapsed();
    let (rows, alive) = (rate * seconds, table.count(Scan::all()).await.unwrap());
    let written_mib = rows * ROW_BYTES as u64 / MIB;
    println!("wrote {rows} rows, {written_mib} MiB, with a TTL of {ttl:?}; {alive} were alive at the end");
    // A server that fell behind would level off for the wrong reason.
    let pace = seconds as f64 / elapsed.as_secs_f64();
    targets.report(format!("the writes took {elapsed:.1?}, planned for {seconds}s"), "within a tenth", pace >= 0.9);

    println!("peak MiB on disk in each eighth of the run: {peaks_mib:?}");
    let (early, late) = peaks_mib.split_at(PERIODS / 2);
    let peak = |peaks: &[u64]| peaks.iter().copied().max().unwrap_or(0) as f64;
    // With nothing given back, this would be about 2.
    let growth = peak(late) / peak(early);
    targets.report(format!("the second half's peak: {growth:.2} times the first's"), "at most 1.25", growth <= 1.25);
}
