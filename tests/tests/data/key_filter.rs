//! The Bloom filter of row keys.

use crate::support::*;
use rangebase_client::{Partitioning, Schema, Splits};
use rangebase_tests::Cluster;

const ROWS: u64 = 10_000;
const ABSENT: u64 = 1_000_000;

/// Scatters the numbers over the key space, so that present and absent keys lie among each other.
fn key(number: u64) -> [u8; 8] {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes()
}

#[tokio::test]
async fn it_has_no_false_negative_and_about_the_rate_asked_for() {
    let cluster = Cluster::standalone().await;
    for (name, partitioning, rate) in [("ordered", Partitioning::Range, 0.01), ("hashed", Partitioning::hash(), 0.001)]
    {
        let schema = Schema::new(name).family("f").partitioning(partitioning);
        let table = cluster.client().create_table_with_splits(schema, Splits::even(3)).await.unwrap();
        fill(&table, (0..ROWS).map(key)).await;

        let filter = table.key_filter(.., rate).await.unwrap();
        assert_eq!(filter.keys(), ROWS);
        assert!((0..ROWS).all(|number| filter.may_contain(key(number))));
        let passed = (ROWS..ROWS + ABSENT).filter(|&number| filter.may_contain(key(number))).count();
        let measured = passed as f64 / ABSENT as f64;
        println!("{name}: asked for {rate}, measured {measured}, in {} bytes", filter.size_bytes());
        assert!((rate / 1.5..=rate * 1.5).contains(&measured), "{name}: asked for {rate}, measured {measured}");
    }
}

#[tokio::test]
async fn it_speaks_only_of_live_rows_in_its_range() {
    let (_cluster, table) = standalone(&["c", "e"]).await;
    fill(&table, ["a", "b1", "b2", "e1", "z"]).await;
    table.delete_row("b2").await.unwrap();
    let filter = table.key_filter("b".."f", 1e-6).await.unwrap();
    assert_eq!(filter.keys(), 2);
    assert!(["b1", "e1", "a", "a?", "f", "z"].iter().all(|row| filter.may_contain(row)));
    assert!(!filter.may_contain("c") && !filter.may_contain("d"));
}
