//! One row that is larger than the server's memory. Costs are the server's CPU time, background work included.

use crate::{MIB, Targets, concurrently, noise, scattered};
use clap::{Args, value_parser};
use rangebase_client::{Family, Get, Mutation, Row, Scan, Schema, Table};
use rangebase_tests::{Cluster, Node, wait_until};
use std::time::{Duration, Instant};

const WIDE: &str = "wide";
const NARROW: &str = "narrow";
const COUNTER: &str = "counter";
const VALUE_BYTES: usize = 64;
const CELLS_PER_MUTATION: u64 = 1_000;
const STAGES: u64 = 5;
/// The plain rows, and the columns of the wide row, that the gets go round. They fit in the cache.
const READ_SET: u64 = 1_000;
const READ_ROUNDS: u64 = 4;
const CALLERS: usize = 64;

#[derive(Args, Clone, Copy)]
pub struct Scale {
    /// Cells in the row, with values of 64 bytes, written in random order
    #[arg(long, default_value_t = 5_000_000, value_parser = value_parser!(u64).range(STAGES * CELLS_PER_MUTATION..))]
    cells: u64,
    /// Increments of each of two counters
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u64).range(1..))]
    increments: u64,
    /// Gets of each kind
    #[arg(long, default_value_t = 400_000, value_parser = value_parser!(u64).range(READ_SET..))]
    gets: u64,
}

pub async fn run(cluster: &Cluster, scale: Scale, memory_mib: u64, targets: &mut Targets) {
    // With several versions, each increment in the wide row leaves a tombstone beside its counter.
    let schema = Schema::new("t").family(Family::new("f").max_versions(3));
    let (table, server) = (cluster.client().create_table(schema).await.unwrap(), &cluster.servers[0]);
    write(&table, server, scale.cells, targets).await;
    scan(&table, scale.cells).await;
    let peak_mib = server.peak_memory() / MIB;
    let figure = format!("peak memory, writing and scanning: {peak_mib} MiB with --memory {memory_mib}MiB");
    targets.report(figure, "within a quarter more", peak_mib <= memory_mib * 5 / 4);
    read(&table, server, scale, targets).await;
}

async fn cpu_time_of(server: &Node, work: impl Future<Output = ()>) -> Duration {
    let before = server.cpu_time();
    work.await;
    server.cpu_time() - before
}

async fn write(table: &Table, server: &Node, cells: u64, targets: &mut Targets) {
    let (started, mut costs) = (Instant::now(), Vec::new());
    for stage in 0..STAGES {
        let (start, end) = (cells * stage / STAGES, cells * (stage + 1) / STAGES);
        let work = concurrently((start..end).step_by(CELLS_PER_MUTATION as usize), 4, async |first| {
            let names = (first..end.min(first + CELLS_PER_MUTATION)).map(scattered);
            let put = |row: Mutation, name| row.put("f", name, noise::<VALUE_BYTES>(name));
            table.mutate(names.fold(Mutation::new(WIDE), put)).await.unwrap();
        });
        costs.push(cpu_time_of(server, work).await.div_f64((end - start) as f64));
    }
    println!("wrote {cells} cells in {:.1?}; CPU per cell in each fifth: {costs:.1?}", started.elapsed());
    // A cost in proportion to the row's width would make this 9.
    let growth = costs[1..].iter().max().expect("several stages").div_duration_f64(costs[0]);
    targets.report(format!("the dearest later fifth: {growth:.2} times the first"), "at most 2", growth <= 2.0);
}

async fn scan(table: &Table, cells: u64) {
    let (started, mut seen, mut last) = (Instant::now(), 0, None);
    let mut pieces = table.scan(Scan::all().partial_rows());
    while let Some(piece) = pieces.try_next().await.unwrap() {
        assert!(!piece.is_retraction(), "the row started again");
        for cell in piece.cells() {
            let name = cell.qualifier().try_into().expect("a name of 8 bytes");
            assert!(last < Some(name) && cell.value() == noise::<VALUE_BYTES>(name), "a wrong cell: {cell:?}");
            (seen, last) = (seen + 1, Some(name));
        }
    }
    assert_eq!(seen, cells);
    println!("scanned and checked them in {:.1?}", started.elapsed());
}

#[derive(Clone, Copy)]
enum Read {
    Plain,
    Column,
    Counter(&'static str),
}

impl Read {
    fn get(self, number: u64) -> Get {
        match self {
            Self::Plain => Get::new(scattered(number)),
            Self::Column => Get::new(WIDE).column("f", scattered(number)),
            Self::Counter(row) => Get::new(row).column("f", COUNTER),
        }
    }

    fn is_right(self, number: u64, row: &Row, increments: u64) -> bool {
        let name = scattered(number);
        match self {
            Self::Plain | Self::Column => row.value("f", name) == Some(&noise::<VALUE_BYTES>(name)),
            Self::Counter(_) => row.cells().first().and_then(|cell| cell.counter()) == Some(increments as i64),
        }
    }
}

async fn read(table: &Table, server: &Node, scale: Scale, targets: &mut Targets) {
    // A plain row holds one cell like those of the wide row, so that the answers are of one size.
    concurrently(0..READ_SET, CALLERS, async |number| {
        let name = scattered(number);
        table.put(name, "f", name, noise::<VALUE_BYTES>(name)).await.unwrap();
    })
    .await;
    let started = Instant::now();
    concurrently(0..2 * scale.increments, 4 * CALLERS, async |number| {
        table.increment([NARROW, WIDE][number as usize % 2], "f", COUNTER, 1).await.unwrap();
    })
    .await;
    println!("incremented two counters {} times each in {:.1?}", scale.increments, started.elapsed());
    // Compactions that the writes left behind are no cost of a get.
    wait_until("the server to rest", async || {
        cpu_time_of(server, tokio::time::sleep(Duration::from_secs(1))).await <= Duration::from_millis(100)
    })
    .await;

    let reads = [
        ("a plain get", Read::Plain),
        ("one column of the wide row", Read::Column),
        ("a counter in a narrow row", Read::Counter(NARROW)),
        ("a counter in the wide row", Read::Counter(WIDE)),
    ];
    let (gets_per_round, mut costs) = (scale.gets / READ_ROUNDS, [Duration::ZERO; 4]);
    for _ in 0..READ_ROUNDS {
        for ((name, read), cost) in reads.into_iter().zip(&mut costs) {
            let work = concurrently((0..gets_per_round).map(|turn| turn % READ_SET), CALLERS, async |number| {
                let row = table.get(read.get(number)).await.unwrap();
                assert!(read.is_right(number, &row, scale.increments), "{name} gave {row:?}");
            });
            *cost += cpu_time_of(server, work).await;
        }
    }
    let costs = costs.map(|cost| cost.div_f64((gets_per_round * READ_ROUNDS) as f64));
    println!("{}: {:.1?} of CPU", reads[0].0, costs[0]);
    for ((name, _), cost) in reads.into_iter().zip(costs).skip(1) {
        let ratio = cost.div_duration_f64(costs[0]);
        targets.report(format!("{name}: {cost:.1?}, {ratio:.2} times a plain get"), "at most 3", ratio <= 3.0);
    }
}
