//! Writes every row of a table again, once each and in no order. A write reads its packed row first, and few rows are
//! in the cache.

use crate::{TABLE, Targets, bench, number, settle};
use clap::Parser;
use rangebase_tests::{Builder, Cluster};
use std::path::Path;
use std::time::Duration;

const READ_DELAY: Duration = Duration::from_millis(1);

#[derive(Parser)]
pub struct Scale {
    /// Rows of 1 KB
    #[arg(long, default_value_t = 600_000)]
    rows: u64,
    /// The server's --memory
    #[arg(long, default_value_t = 128)]
    memory_mib: u64,
    #[arg(long, default_value_t = 128)]
    regions: u32,
    #[arg(long, default_value_t = 256)]
    callers: u32,
    #[arg(long, default_value_t = 15)]
    seconds: u64,
}

pub async fn run(old_bin: &Path, scale: Scale, targets: &mut Targets) {
    let builder = Cluster::builder().flags(&["--memory", &format!("{}MiB", scale.memory_mib)]);
    let (old, new) = (rate(builder.clone().binary(old_bin), &scale).await, rate(builder, &scale).await);
    let (ratio, regions) = (new / old, scale.regions);
    let figure =
        format!("cold writes to {regions} regions: {new:.0} a second, {ratio:.1} times the old release's {old:.0}");
    targets.report(figure, "at least 4", ratio >= 4.0);
}

async fn rate(builder: Builder, scale: &Scale) -> f64 {
    let Scale { rows, regions, callers, seconds, .. } = scale;
    let cluster = builder.prepare();
    cluster.install_shim_without_journal().await;
    cluster.start().await;
    let load = format!("load --records {rows} --regions {regions} --concurrency {callers}");
    bench(&cluster, &load).await;
    // The rows come again in the same order, so they must not lie in the files of their first flushes.
    cluster.client_with_timeout(Duration::from_secs(600)).compact_table(TABLE).await.unwrap();
    settle(&cluster, TABLE).await;
    cluster.servers[0].delay_reads(READ_DELAY);
    number(&bench(&cluster, &format!("{load} --duration {seconds}s")).await, "ops_per_sec")
}
