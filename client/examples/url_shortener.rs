//! A URL shortener. A key filter rules out taken codes locally, and check-and-mutate claims a free one.
//!
//! Start `rangebase standalone --data DIR`, then: `cargo run -p rangebase-client --example url_shortener -- URL...`

use rand::distr::{Alphanumeric, SampleString};
use rangebase_client::{Client, Condition, ErrorKind, KeyFilter, Mutation, Partitioning, Result, Schema, Table};
use std::env;

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::connect(&env::var("RANGEBASE_CLUSTER").unwrap_or("127.0.0.1:7460".into())).await?;
    let links = match client.create_table(Schema::new("links").family("link").partitioning(Partitioning::hash())).await
    {
        Err(error) if error.kind() == ErrorKind::TableExists => client.table("links").await?,
        created => created?,
    };

    let taken = links.key_filter(.., 0.01).await?;
    println!("{} links so far, in a filter of {} bytes", taken.keys(), taken.size_bytes());
    let mut urls: Vec<String> = env::args().skip(1).collect();
    if urls.is_empty() {
        urls.push("https://example.com/a/rather/long/address".into());
    }
    for url in urls {
        let code = shorten(&links, &taken, &url).await?;
        let (target, visits) = visit(&links, &code).await?.expect("the link was just made");
        println!("{code} -> {target} (visit {visits})");
    }
    Ok(())
}

async fn shorten(links: &Table, taken: &KeyFilter, url: &str) -> Result<String> {
    loop {
        let code = Alphanumeric.sample_string(&mut rand::rng(), 5);
        // The filter skips taken codes without a request. It misses newer ones, so the condition has the last word.
        if taken.may_contain(&code) {
            continue;
        }
        let claim = Mutation::new(&code).put("link", "url", url);
        if links.check_and_mutate(Condition::absent("link", "url"), claim).await? {
            return Ok(code);
        }
    }
}

/// Looks a code up and counts the visit.
async fn visit(links: &Table, code: &str) -> Result<Option<(String, i64)>> {
    let row = links.get(code).await?;
    let Some(url) = row.value("link", "url") else { return Ok(None) };
    let visits = links.increment(code, "link", "visits", 1).await?;
    Ok(Some((String::from_utf8_lossy(url).into_owned(), visits)))
}
