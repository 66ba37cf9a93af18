//! Random operations on a replicated cluster and on a map in memory give the same answers, whatever happens to the
//! cluster in between. `RANGEBASE_MODEL_SEED` and `RANGEBASE_MODEL_ROUNDS` choose another or a longer run.

mod dice;
mod reference;
mod requests;

use crate::support::*;
use dice::{Dice, FAMILIES};
use rangebase_client::{Client, ErrorKind, Family, Get, Partitioning, Row, Scan, Schema, Table};
use rangebase_proto::change_request::Kind;
use rangebase_proto::{MergeRegions, TableSchema};
use rangebase_tests::{Cluster, wait_until};
use reference::{Cell, Edit, Key, KeyBounds, Read, Reference, Rules};
use std::collections::BTreeSet;
use std::ops::{Bound::Unbounded, RangeBounds};
use std::sync::Arc;
use std::time::Duration;

const STEPS_PER_ROUND: usize = 60;
/// A family that each mutation writes last, so that the reference can learn the server's time.
const CLOCK: &str = "clock";
const WHOLE_TABLE: KeyBounds = (Unbounded, Unbounded);
const EVERYTHING: Read = Read { columns: Vec::new(), times: 0..i64::MAX, versions: 100, sieve: None };

#[tokio::test]
async fn ordered_and_hashed_tables_match_the_model_on_every_replica() {
    let setting = |name, default| std::env::var(name).map_or(default, |value: String| value.parse().unwrap());
    let (seed, rounds) = (setting("RANGEBASE_MODEL_SEED", 1), setting("RANGEBASE_MODEL_ROUNDS", 8));
    println!("RANGEBASE_MODEL_SEED={seed}");
    // Rows cross between the packed and the wide form all the time.
    let cluster = three_zones("[regionserver]\npacked_row_cells = 4\npacked_row_bytes = 400").await;
    let mut trials = [
        Trial::new(&cluster, "ordered", Partitioning::Range, seed).await,
        Trial::new(&cluster, "hashed", Partitioning::hash(), seed + 1000).await,
        Trial::new(&cluster, "hashed_by_part", Partitioning::hash_before("/"), seed + 2000).await,
    ];
    for round in 0..rounds {
        futures::future::join_all(trials.iter_mut().map(Trial::round)).await;
        match round % 4 {
            1 => cluster.leader_of("ordered", trials[0].dice.row()).await.restart().await,
            2 => _ = futures::future::join_all(trials.iter_mut().map(|trial| trial.merge(&cluster))).await,
            3 => {
                cluster.nodes().for_each(|node| node.kill());
                cluster.start().await;
            }
            _ => {}
        }
        cluster.wait_ready().await;
        for trial in &trials {
            assert_eq!(trial.read(Scan::all().all_versions()).await, trial.everything());
        }
    }
    cluster.wait_healthy().await;
    for trial in &trials {
        trial.compare_replicas(&cluster).await;
    }
}

/// One table and its reference.
struct Trial {
    client: Client,
    table: Table,
    schema: Arc<TableSchema>,
    reference: Reference,
    dice: Dice,
    borders: BTreeSet<Key>,
}

impl Trial {
    async fn new(cluster: &Cluster, name: &str, partitioning: Partitioning, seed: u64) -> Self {
        let rules = |max_versions, min_versions, ttl_ms| Rules { max_versions, min_versions, ttl_ms };
        let all = [rules(1, 0, None), rules(3, 0, None), rules(2, 0, Some(DAY_MS)), rules(3, 1, Some(DAY_MS))];
        let families = FAMILIES.into_iter().zip(all).chain([(CLOCK, all[0])]).collect();
        let reference = Reference { started_ms: now_ms(), families, rows: Default::default() };
        let schema = reference.families.iter().fold(Schema::new(name), |schema, (&name, rules)| {
            let mut family = Family::new(name).max_versions(rules.max_versions as u32);
            family.min_versions = rules.min_versions as u32;
            family.ttl = rules.ttl_ms.map(|ttl_ms| Duration::from_millis(ttl_ms as u64));
            schema.family(family)
        });
        Self {
            table: create(cluster, schema.partitioning(partitioning), &[]).await,
            // Not the table's own client, which has to find out about each change by itself.
            client: cluster.client(),
            schema: cluster.table(name).await.schema(),
            dice: Dice::new(seed, reference.started_ms),
            reference,
            borders: BTreeSet::new(),
        }
    }

    async fn round(&mut self) {
        let name = self.table.name().to_owned();
        for step in 0..STEPS_PER_ROUND {
            match self.dice.below(100) {
                _ if step == STEPS_PER_ROUND / 2 => self.split().await,
                0..50 => self.mutate().await,
                50..70 => self.get().await,
                70..94 => self.scan().await,
                94 => self.delete_range().await,
                95 | 96 => self.client.flush_table(&name).await.unwrap(),
                97 | 98 => self.client.compact_table(&name).await.unwrap(),
                _ => {
                    let (family, versions) = (self.dice.pick(&FAMILIES), 1 + self.dice.below(4));
                    self.client.alter_family(&name, family, |it| it.max_versions = versions as u32).await.unwrap();
                    self.reference.set_max_versions(family, versions);
                }
            }
        }
    }

    async fn split(&mut self) {
        let row = self.dice.row();
        if self.borders.insert(row.clone()) {
            self.client.split_table(self.table.name(), row).await.unwrap();
        }
    }

    async fn merge(&mut self, cluster: &Cluster) {
        let listed = cluster.admin().list_regions(self.table.name()).await.unwrap();
        let regions: Vec<_> = listed.into_iter().map(|status| status.route.unwrap().region.unwrap()).collect();
        let [left, right, ..] = &regions[self.dice.below(regions.len() - 1)..] else { unreachable!() };
        let pair = MergeRegions { left_region_id: left.id, right_region_id: right.id };
        cluster.admin().change(Kind::MergeRegions(pair)).await.unwrap();
        self.borders.remove(&self.schema.row_key(&right.range().start)[..]);
    }

    async fn mutate(&mut self) {
        let (row, check) = (self.dice.row(), self.dice.check());
        let mut edits: Vec<_> = (0..self.dice.pick(&[1, 2, 4, 12])).map(|_| self.dice.edit()).collect();
        edits.push(Edit::Put((CLOCK, Vec::new()), None, Vec::new()));
        let ttl_ms = self.dice.one_in(4).then_some(DAY_MS / 2);
        let context = format!("{}: {row:?} if {check:?}, with TTL {ttl_ms:?}: {edits:?}", self.table.name());

        let outcome = self.table.mutate(requests::mutation(&row, &edits, ttl_ms, check.as_ref())).await;
        let stored = self.table.get(Get::new(&row).all_versions()).await.unwrap();
        let now = stored.cell(CLOCK, "").filter(|_| outcome.is_ok()).map_or_else(now_ms, |cell| cell.timestamp());
        assert!((self.reference.started_ms..=now_ms()).contains(&now), "{context}");

        let expected = if check.is_none_or(|check| self.reference.holds(&row, &check)) {
            self.reference.mutate(&row, &edits, ttl_ms, now).map(Some).map_err(|_| ErrorKind::NotACounter)
        } else {
            Ok(None)
        };
        let outcome = outcome.map(|outcome| outcome.applied().then(|| requests::cells(outcome.cells())));
        assert_eq!(outcome.map_err(|error| error.kind()), expected, "{context}");
        assert_eq!(requests::cells(stored.cells()), self.reference.get(&row, &EVERYTHING), "{context}");
    }

    async fn get(&mut self) {
        let (row, read) = (self.dice.row(), self.dice.read());
        let (get, expected) = (requests::get(&row, &read), self.reference.get(&row, &read));
        let context = format!("{}: {row:?}, {read:?}", self.table.name());
        assert_eq!(self.table.exists(get.clone()).await, Ok(!expected.is_empty()), "{context}");
        assert_eq!(requests::cells(self.table.get(get).await.unwrap().cells()), expected, "{context}");
    }

    /// A range that the table's partitioning allows.
    fn range(&mut self) -> KeyBounds {
        match &self.schema.hash {
            None => self.dice.bounds(false),
            Some(hash) if !hash.separator.is_empty() => self.dice.bounds(true),
            Some(_) => {
                let row = std::ops::Bound::Included(self.dice.row());
                (row.clone(), row)
            }
        }
    }

    async fn delete_range(&mut self) {
        let range = self.range();
        self.table.delete_range(range.clone()).await.unwrap();
        self.reference.rows.retain(|key, _| !range.contains(key));
    }

    async fn scan(&mut self) {
        let ranges: Vec<_> = match self.dice.below(4) {
            0 => vec![WHOLE_TABLE],
            count => (0..count).map(|_| self.range()).collect(),
        };
        let read = self.dice.read();
        let mut expected = self.in_table_order(self.reference.scan(&ranges, &read));
        let mut scan = requests::scan(Scan::ranges(ranges), &read).page_bytes(self.dice.pick(&[0, 0, 150, 1000]));
        if self.dice.one_in(2) {
            scan = scan.reverse();
            expected.reverse();
        }
        let parallel = self.dice.one_in(5);
        if parallel {
            scan = scan.parallel(3);
        } else if self.dice.one_in(3) {
            let limit = 1 + self.dice.below(5);
            scan = scan.limit(limit as u64);
            expected.truncate(limit);
        }

        let context = format!("{}: {scan:?}", self.table.name());
        assert_eq!(self.table.count(scan.clone()).await, Ok(expected.len() as u64), "{context}");
        let mut rows = self.read(scan).await;
        if parallel {
            rows.sort();
            expected.sort();
        }
        assert_eq!(rows, expected, "{context}");
    }

    async fn read(&self, scan: Scan) -> Vec<(Key, Vec<Cell>)> {
        plain(&self.table.scan(scan).into_vec().await.unwrap())
    }

    fn in_table_order(&self, mut rows: Vec<(Key, Vec<Cell>)>) -> Vec<(Key, Vec<Cell>)> {
        rows.sort_by_key(|(key, _)| self.schema.placement_key(&key.clone().into()));
        rows
    }

    fn everything(&self) -> Vec<(Key, Vec<Cell>)> {
        self.in_table_order(self.reference.scan(&[WHOLE_TABLE], &EVERYTHING))
    }

    /// A client in each server's zone reads that server's replicas. Of three answers for a row, two say that they come
    /// from a follower.
    async fn compare_replicas(&self, cluster: &Cluster) {
        let expected = self.everything();
        assert!(expected.len() > 5, "too little was left to compare");
        let mut tables = Vec::new();
        for server in &cluster.servers {
            tables.push(table_in_zone(cluster, server, self.table.name()).await);
        }
        wait_until(&format!("every replica of {} to match", self.table.name()), async || {
            let mut from_followers = 0;
            for table in &tables {
                let scan = Scan::all().all_versions().max_staleness(Duration::from_secs(3600));
                let rows = table.scan(scan).into_vec().await.unwrap();
                if plain(&rows) == expected {
                    from_followers += rows.iter().filter(|row| row.is_stale()).count();
                } else {
                    return false;
                }
            }
            from_followers >= 2 * expected.len()
        })
        .await;
    }
}

fn plain(rows: &[Row]) -> Vec<(Key, Vec<Cell>)> {
    rows.iter().map(|row| (row.key().into(), requests::cells(row.cells()))).collect()
}
