//! Fills `standalone` with families. A hundred of them take milliseconds, so the costs of several servers are added.

use crate::{MIB, Targets, cpu_time};
use clap::{Parser, value_parser};
use rangebase_client::{Client, Schema};
use rangebase_tests::Cluster;
use std::time::Duration;

#[derive(Parser)]
pub struct Scale {
    /// Hundreds of families
    #[arg(long, default_value_t = 20, value_parser = value_parser!(u32).range(2..=20))]
    hundreds: u32,
    /// The tables that each hundred is divided among
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=100))]
    tables: u32,
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
}

pub async fn run(scale: Scale, targets: &mut Targets) {
    let (mut costs, mut peak_memory) = (vec![Duration::ZERO; scale.hundreds as usize], 0);
    for _ in 0..scale.rounds {
        let cluster = Cluster::standalone().await;
        let client = cluster.client();
        // What only a server's first table costs would flatter the ratio.
        create(&client, Schema::new("first").family("f0")).await;
        client.drop_table("first").await.unwrap();
        for (hundred, cost) in costs.iter_mut().enumerate() {
            let before = cpu_time(&cluster);
            for table in 0..scale.tables {
                let names = (0..(100 + table) / scale.tables).map(|family| format!("f{family}"));
                create(
                    &client,
                    names.fold(Schema::new(format!("t{hundred}_{table}")), |schema, name| schema.family(&*name)),
                )
                .await;
            }
            *cost += (cpu_time(&cluster) - before) / scale.rounds;
        }
        peak_memory = cluster.servers[0].peak_memory().max(peak_memory);
    }
    let (first, last, families) = (costs[0], costs[costs.len() - 1], 100 * scale.hundreds);
    println!("CPU for each hundred families: {costs:.0?}; peak memory: {} MiB", peak_memory / MIB);
    let ratio = last.div_duration_f64(first);
    let figure =
        format!("the last hundred of {families} families: {last:.1?}, {ratio:.2} times the first's {first:.1?}");
    targets.report(figure, "at most 2", ratio <= 2.0);
}

/// The put waits until the server has the table.
async fn create(client: &Client, schema: Schema) {
    client.create_table(schema).await.unwrap().put("row", "f0", "q", "value").await.unwrap();
}
