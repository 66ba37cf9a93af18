//! Key filters of a table of four regions, tested with keys that lie among its own.

use crate::{Targets, concurrently, scattered};
use clap::{Args, value_parser};
use rangebase_client::{Schema, Splits};
use rangebase_tests::Cluster;
use std::time::Instant;

#[derive(Args, Clone, Copy)]
pub struct Keys {
    /// Rows in the table
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u64).range(1..))]
    present: u64,
    /// Other keys to test
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u64).range(1..))]
    absent: u64,
}

pub async fn run(cluster: &Cluster, Keys { present, absent }: Keys, targets: &mut Targets) {
    let table = cluster.client().create_table_with_splits(Schema::new("t").family("f"), Splits::even(4)).await.unwrap();
    concurrently(0..present, 512, async |number| table.put(scattered(number), "f", "", "").await.unwrap()).await;
    for rate in [0.01, 0.001] {
        let started = Instant::now();
        let filter = table.key_filter(.., rate).await.unwrap();
        let bytes_per_key = filter.size_bytes() as f64 / present as f64;
        println!(
            "a filter of {} keys: {:.1?} to build, {bytes_per_key:.2} bytes each",
            filter.keys(),
            started.elapsed()
        );
        let missing = (0..present).filter(|&number| !filter.may_contain(scattered(number))).count();
        targets.report(format!("false negatives: {missing}"), "none", missing == 0);
        let passed = (present..present + absent).filter(|&number| filter.may_contain(scattered(number))).count();
        let measured = passed as f64 / absent as f64;
        let figure = format!("false positives among {absent} absent keys: {measured:.5}, asked for {rate}");
        targets.report(figure, "at most 1.5 times that", measured <= 1.5 * rate);
    }
}
