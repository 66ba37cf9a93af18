//! A real master with many idle servers and regions.

use crate::world::World;
use crate::{server, wait_at_rest};
use rangebase_bench::Targets;
use rangebase_client::{Schema, Splits};
use rangebase_proto::level;
use rangebase_tests::{Cluster, wait_until};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::time::sleep;

const REGIONS_PER_TABLE: u32 = 10_000;
/// For the last reports and plans that the creation causes.
const SETTLING: Duration = Duration::from_secs(5);

pub async fn run(servers: u32, regions: u32, duration: Duration, targets: &mut Targets) {
    let cluster = Cluster::builder().masters(1).start().await;
    let (master, admin, world) = (&cluster.masters[0], cluster.admin(), Arc::new(World::default().into()));
    for _ in 0..servers {
        server::start(&master.address(), Arc::clone(&world)).await;
    }
    wait_until("the servers to be heard", async || {
        let level = admin.status().await.unwrap().feature_level;
        let live = master.metric("rangebase_servers{state=\"live\"}").await;
        level == level::SUPPORTED && live == Some(servers.into())
    })
    .await;

    let started = Instant::now();
    for (index, first) in (0..regions).step_by(REGIONS_PER_TABLE as usize).enumerate() {
        let splits = Splits::even(REGIONS_PER_TABLE.min(regions - first));
        cluster.client().create_table_with_splits(Schema::new(format!("t{index}")).family("f"), splits).await.unwrap();
    }
    wait_at_rest(&cluster, regions).await;
    println!("{regions} regions of three replicas were created on {servers} servers in {:.0?}", started.elapsed());
    sleep(SETTLING).await;

    let counts = async || {
        let count = async |name| master.metric(name).await.unwrap();
        (count("rangebase_master_heartbeats_total").await, count("rangebase_master_heartbeat_bytes_total").await)
    };
    let (before, cpu_before, started) = (counts().await, master.cpu_time(), Instant::now());
    sleep(duration).await;
    let (cpu, elapsed, after) = (master.cpu_time() - cpu_before, started.elapsed(), counts().await);
    let (beats, bytes) = (after.0 - before.0, after.1 - before.1);
    assert!(beats >= 0.8 * f64::from(servers) * elapsed.as_secs_f64().floor(), "only {beats} heartbeats came");
    assert!(admin.status().await.unwrap().ready, "the master lost sight of a region");
    println!(
        "{:.0} heartbeats a second, of {:.0} bytes with the answer; the master's peak memory is {} MiB",
        beats / elapsed.as_secs_f64(),
        bytes / beats,
        master.peak_memory() >> 20
    );
    let percent = 100.0 * cpu.div_duration_f64(elapsed);
    targets.report(format!("the idle master takes {percent:.1}% of a core"), "under 10%", percent < 10.0);
}
