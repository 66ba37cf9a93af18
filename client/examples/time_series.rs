//! A time series that expires by itself, with nested columns as qualifier prefixes.
//!
//! A row is `HOST/HOUR` and a qualifier is `GROUP/MINUTE/FIELD`, so one prefix reads a group, or one of its samples.
//! Hashing the host spreads the writes over the servers, and keeps each host's hours together and in order.
//!
//! Start `rangebase standalone --data DIR`, then: `cargo run -p rangebase-client --example time_series`

use rangebase_client::{Client, ErrorKind, Family, Filter, Mutation, Partitioning, Scan, Schema};
use std::time::{Duration, SystemTime};
use std::{env, error::Error};

const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let client = Client::connect(&env::var("RANGEBASE_CLUSTER").unwrap_or("127.0.0.1:7460".into())).await?;
    let schema = Schema::new("metrics").family(Family::new("m").ttl(WEEK)).partitioning(Partitioning::hash_before("/"));
    let metrics = match client.create_table(schema).await {
        Err(error) if error.kind() == ErrorKind::TableExists => client.table("metrics").await?,
        created => created?,
    };

    let this_hour = SystemTime::UNIX_EPOCH.elapsed()?.as_secs() as i64 / 3600;
    let writer = metrics.writer();
    for host in ["web1", "web2"] {
        // The first of these hours is older than the TTL, so no read will see it.
        for hour in [this_hour - 8 * 24, this_hour - 2, this_hour - 1] {
            for minute in (0..60).step_by(15) {
                let time_ms = (hour * 60 + minute) * 60_000;
                let sample = Mutation::new(format!("{host}/{hour:08}"))
                    .put_at("m", format!("cpu/{minute:02}/user"), time_ms, (20 + minute).to_string())
                    .put_at("m", format!("cpu/{minute:02}/system"), time_ms, "5")
                    .put_at("m", format!("disk/{minute:02}/free"), time_ms, (900 - minute).to_string());
                writer.write(sample).await?;
            }
        }
    }
    writer.flush().await?;

    println!("web1's CPU, newest hour first:");
    let mut hours = metrics.scan(Scan::prefix("web1/").reverse().filter(Filter::column_prefix("cpu/")));
    while let Some(hour) = hours.try_next().await? {
        for cell in hour.cells() {
            let [row, column, value] = [hour.key(), cell.qualifier(), cell.value()].map(<[u8]>::escape_ascii);
            println!("{row} {column} = {value}");
        }
    }
    Ok(())
}
