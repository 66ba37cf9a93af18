//! Seeded random operations on two replicas and on the model, whose answers must agree.
//!
//! One replica keeps its rows packed and is never tidied. The other has a tiny packed limit, and is flushed,
//! compacted, swept, restarted and moved. `MODEL_SEEDS=1000` makes a longer run.

use crate::model::Model;
use crate::support::{Replica, *};
use bytes::Bytes;
use rand::prelude::*;
use rangebase_proto::comparison::Comparator;
use rangebase_proto::edit::Kind;
use rangebase_proto::filter::Kind as F;
use rangebase_proto::*;
use tempfile::TempDir;

const STEPS: usize = 500;
const TINY: usize = 3;

struct Dice {
    rng: StdRng,
    now: i64,
}

impl Dice {
    fn below(&mut self, end: u32) -> u32 {
        self.rng.random_range(0..end)
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.below(count) == 0
    }

    fn maybe<T>(&mut self, one_in: u32, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.one_in(one_in).then(|| make(self))
    }

    fn some<T>(&mut self, least: u32, most: u32, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..least + self.below(most - least + 1)).map(|_| make(self)).collect()
    }

    fn pick(&mut self, names: &[&'static [u8]]) -> Bytes {
        Bytes::from_static(names.choose(&mut self.rng).unwrap())
    }

    fn row(&mut self) -> Bytes {
        self.pick(&[b"\0", b"a", b"a\0", b"a\0\x01", b"ab", b"b\xff", b"ba", b"\xff\xff"])
    }

    fn family(&mut self) -> Bytes {
        self.pick(&[b"f", b"g"])
    }

    fn qualifier(&mut self) -> Bytes {
        self.pick(&[b"", b"\0", b"q", b"q\0\x01", b"\xff"])
    }

    fn value(&mut self) -> Bytes {
        self.pick(&[b"", b"x", b"y", b"12345678"])
    }

    fn timestamp(&mut self) -> i64 {
        self.now + 4 - i64::from(self.below(16))
    }

    fn time_range(&mut self) -> Option<TimeRange> {
        self.maybe(5, |dice| {
            let from = dice.timestamp() - 5;
            TimeRange { from, until: from + i64::from(dice.below(12)) }
        })
    }

    fn range(&mut self) -> KeyRange {
        KeyRange::new(self.maybe(2, Self::row).unwrap_or_default(), self.maybe(2, Self::row).unwrap_or_default())
    }

    fn settings(&mut self, family: &mut FamilySchema) {
        family.max_versions = [1, 2, 3, 100][self.below(4) as usize];
        family.min_versions = self.maybe(2, |dice| dice.below(3).min(family.max_versions)).unwrap_or(0);
        family.ttl_ms = self.maybe(2, |dice| 3 + u64::from(dice.below(20)));
    }

    fn edit(&mut self) -> Edit {
        let kind = if self.one_in(3) { Kind::try_from(self.below(8) as i32).unwrap() } else { Kind::Put };
        let timed = kind == Kind::DeleteFamilyVersion || !self.one_in(3);
        let every_family = kind == Kind::DeleteFamilyVersion && self.one_in(2);
        Edit {
            kind: kind.into(),
            family: if every_family { Bytes::new() } else { self.family() },
            qualifier: self.qualifier(),
            value: self.value(),
            timestamp: timed.then(|| if self.one_in(8) { REGION_TIME } else { self.timestamp() }),
            ttl_ms: self.maybe(4, |dice| dice.below(20).into()),
            amount: [1, -7, i64::MAX][self.below(3) as usize],
            time_range: self.time_range().filter(|_| matches!(kind, Kind::Increment | Kind::Append)),
        }
    }

    fn mutation(&mut self) -> Mutation {
        let condition = self.maybe(5, |dice| {
            let kind = match dice.one_in(3) {
                true => condition::Kind::Filter(dice.filter(2, false)),
                false => condition::Kind::Column(ColumnCheck {
                    family: dice.family(),
                    qualifier: dice.qualifier(),
                    test: dice.below(5) as i32,
                    comparison: Some(dice.comparison(Self::value)),
                }),
            };
            Box::new(Condition { kind: Some(kind), time_range: dice.time_range() })
        });
        Mutation { row: self.row(), edits: self.some(1, 6, Self::edit), condition }
    }

    fn comparison(&mut self, given: fn(&mut Self) -> Bytes) -> Comparison {
        let comparator = if self.one_in(3) { Comparator::BinaryPrefix } else { Comparator::Binary };
        Comparison { op: self.below(7) as i32, comparator: Some(comparator(given(self))) }
    }

    /// The model knows only the filters that are not `stateful`.
    fn filter(&mut self, depth: u32, stateful: bool) -> Filter {
        let part = |dice: &mut Self| dice.filter(depth - 1, stateful);
        if depth > 0 && self.one_in(2) {
            return filter(match self.below(if stateful { 6 } else { 4 }) {
                0 | 1 => F::All(FilterList { filters: self.some(0, 3, part) }),
                2 | 3 => F::Any(FilterList { filters: self.some(0, 3, part) }),
                4 => F::Skip(Box::new(part(self))),
                _ => F::WhileMatch(Box::new(part(self))),
            });
        }
        let (family, qualifier, comparison) = (self.family(), self.qualifier(), Some(self.comparison(Self::value)));
        filter(match self.below(if stateful { 22 } else { 11 }) {
            0 => F::Row(self.comparison(Self::row)),
            1 => F::Family(self.comparison(Self::family)),
            2 => F::Qualifier(self.comparison(Self::qualifier)),
            3 => F::Value(self.comparison(Self::value)),
            4 => F::ColumnValue(ColumnValueFilter { family, qualifier, comparison }),
            5 => F::Prefix(self.row()),
            6 => F::RowRanges(RowRangesFilter { ranges: self.some(0, 3, Self::range) }),
            7 => F::FuzzyRow(FuzzyRowFilter {
                keys: self.some(1, 2, |dice| {
                    let key = dice.row();
                    FuzzyKey { mask: key.iter().map(|_| dice.below(2) as u8).collect(), key }
                }),
            }),
            8 => F::ColumnPrefixes(ByteStrings { values: self.some(0, 3, Self::qualifier) }),
            9 => F::ColumnRange(ColumnRangeFilter {
                min: qualifier,
                min_inclusive: self.one_in(2),
                max: self.qualifier(),
                max_inclusive: self.one_in(2),
            }),
            10 => F::Timestamps(TimestampsFilter { timestamps: self.some(0, 8, Self::timestamp) }),
            11..=13 => F::SingleColumnValue(SingleColumnValueFilter {
                family,
                qualifier,
                comparison,
                filter_if_missing: self.one_in(2),
                latest_version_only: self.one_in(2),
                exclude_column: self.one_in(2),
            }),
            14 => F::DependentColumn(DependentColumnFilter {
                family,
                qualifier,
                drop_dependent_column: self.one_in(2),
                comparison: comparison.filter(|_| self.one_in(2)),
            }),
            15 => F::InclusiveStop(self.row()),
            16 => F::Page(self.below(5).into()),
            17 => F::ColumnPagination(ColumnPaginationFilter {
                limit: self.below(4),
                offset: self.below(3),
                from_qualifier: self.maybe(2, Self::qualifier),
            }),
            18 => F::ColumnCount(self.below(8)),
            19 => F::KeyOnly(KeyOnlyFilter { length_as_value: self.one_in(2) }),
            20 => F::FirstKeyOnly(Empty {}),
            _ => F::FirstKeyMatchingQualifiers(ByteStrings { values: self.some(1, 2, Self::qualifier) }),
        })
    }

    fn selection(&mut self) -> Selection {
        let mut families = Vec::new();
        for family in ["g", "f"] {
            families.extend(self.maybe(4, |dice| FamilySelection {
                family: family.into(),
                qualifiers: dice.some(0, 3, Self::qualifier),
                time_range: dice.time_range(),
            }));
        }
        Selection {
            families,
            time_range: self.time_range(),
            max_versions: [0, 2, 100][self.below(3) as usize],
            filter: self.maybe(2, |dice| Box::new(dice.filter(2, false))),
            family_offset: self.maybe(6, |dice| dice.below(3)).unwrap_or(0),
            family_limit: self.maybe(6, |dice| dice.below(4)),
        }
    }

    fn scan(&mut self) -> Scan {
        let ranges = Some(KeyRange::unite(self.some(1, 3, Self::range))).filter(|ranges| !ranges.is_empty());
        Scan { ranges: ranges.unwrap_or(vec![EVERYTHING]), reverse: self.one_in(2), ..whole_table(self.selection()) }
    }

    /// Reads in small pages over three regions, and now and then loses a row's snapshot.
    fn scan_in_pieces(&mut self, replica: &Replica, scan: &Scan) -> Vec<ScanPage> {
        let scan = Scan { page_rows: self.below(3), page_bytes: self.below(100), ..scan.clone() };
        let regions = [KeyRange::new("", "a\0"), KeyRange::new("a\0", "b"), KeyRange::new("b", "")];
        let (now, mut losses) = (self.now, 3);
        replica.pages(&scan, &regions, now, || {
            losses -= 1;
            losses > 0 && self.one_in(3)
        })
    }
}

fn write_batch(dice: &mut Dice, model: &mut Model, replicas: [&Replica; 2]) {
    let mut batches = replicas.map(|replica| replica.store.batch());
    let mut sizes = replicas.map(|replica| Some(replica.survey(model.now).bytes as i64));
    let mutations = dice.some(1, 6, Dice::mutation);
    if dice.one_in(2) {
        batches[1].prefetch(&replicas[1].table, mutations.iter()).unwrap();
    }
    for mutation in &mutations {
        let deleted = dice.maybe(80, Dice::range);
        deleted.iter().for_each(|range| model.delete_range(range));
        let expected = model.mutate(mutation);
        for ((batch, size), replica) in batches.iter_mut().zip(&mut sizes).zip(replicas) {
            deleted.iter().for_each(|range| batch.delete_range(&replica.table, range).unwrap());
            let mutated = batch.mutate(&replica.table, mutation, model.now).unwrap();
            assert_eq!(mutated.result.map_err(|refusal| refusal.code()), expected, "{mutation:?}");
            // A range delete does not tell what it removed.
            *size = size.filter(|_| deleted.is_none()).map(|size| size + mutated.bytes_added);
        }
    }
    batches.into_iter().for_each(|batch| batch.commit().unwrap());
    for (size, replica) in sizes.into_iter().zip(replicas) {
        assert!(size.is_none_or(|size| size == replica.survey(model.now).bytes as i64), "{mutations:?}");
    }
}

fn compare_reads(dice: &mut Dice, model: &Model, [plain, tidied]: [&Replica; 2]) {
    let (now, selection) = (model.now, dice.selection());
    let get = Get {
        row: dice.row(),
        selection: Some(selection.clone()),
        existence_only: dice.one_in(5),
        takes_packed: dice.one_in(2),
        ..Default::default()
    };
    let cells = model.get(&get.row, &selection);
    let expected = GetResult {
        exists: !cells.is_empty(),
        cells: if get.existence_only { vec![] } else { cells },
        ..Default::default()
    };
    let scan = Scan { takes_packed: dice.one_in(2), ..dice.scan() };
    let rows = model.scan(&scan);
    for replica in [plain, tidied] {
        assert_eq!(replica.table.get(&get, now).unwrap().unpack().unwrap(), expected, "{get:?}");
        assert!(
            replica.table.get_if_quick(&get, now).is_none_or(|quick| quick.unwrap().unpack().unwrap() == expected),
            "{get:?}"
        );
        assert_eq!(assemble(dice.scan_in_pieces(replica, &scan)), rows, "{scan:?}");
        if let Some(page) = replica.table.scan_if_quick(&EVERYTHING, &scan, now).transpose().unwrap() {
            let page = page.unpack().unwrap();
            assert!(if page.next.is_some() { rows.starts_with(&page.rows) } else { rows == page.rows }, "{scan:?}");
        }
    }

    // Whatever a filter remembers must not depend on the form of rows or on where pages end.
    let mut scan = dice.scan();
    scan.selection.as_mut().unwrap().filter = Some(Box::new(dice.filter(3, true)));
    let rows = plain.scan(&scan, now);
    assert_eq!(assemble(dice.scan_in_pieces(tidied, &scan)), rows, "{scan:?}");
    let pages = dice.scan_in_pieces(tidied, &Scan { count_only: true, ..scan.clone() });
    assert_eq!(pages.iter().map(|page| page.rows_counted).sum::<u64>(), rows.len() as u64, "{scan:?}");
}

/// Copies a replica in two halves, as two regions would move, over whatever the target holds.
fn copy(from: &Replica, to: &Replica) {
    for half in [KeyRange::new("", "ab"), KeyRange::new("ab", "")] {
        let files = TempDir::new().unwrap();
        from.table.export(&from.store.snapshot(), &half, files.path()).unwrap();
        to.table.replace_range(&half, Some(files.path())).unwrap();
    }
}

fn run(seed: u64) {
    let mut dice = Dice { rng: StdRng::seed_from_u64(seed), now: 100 };
    let mut schema = schema(vec![family(2, "f", 1), family(1, "g", 1)]);
    schema.families.iter_mut().for_each(|family| dice.settings(family));
    schema.hash = (seed % 4 == 3).then(HashPartitioning::default);
    let mut model = Model::new(schema.clone(), dice.now);
    let (mut plain, mut tidied) = (Replica::new(schema.clone(), PACKED), Replica::new(schema, TINY));
    for _ in 0..STEPS {
        let now = model.now;
        match dice.below(200) {
            0 => tidied.compact(),
            1 => tidied = tidied.restart(),
            2 => copy(&plain, &tidied),
            3..6 => tidied.store.flush_table(1).unwrap(),
            6..14 => {
                let before = tidied.survey(now);
                let bytes_added = tidied.sweep(now);
                let after = tidied.survey(now);
                assert_eq!(before.next_expiry.is_some_and(|expiry| expiry <= now), after.bytes < before.bytes);
                assert!(after.next_expiry.is_none_or(|expiry| expiry > now));
                assert_eq!(before.bytes as i64 + bytes_added, after.bytes as i64);
            }
            14..20 => {
                dice.settings(&mut model.schema.families[seed as usize % 2]);
                model.purge();
                for replica in [&mut plain, &mut tidied] {
                    replica.alter(now, |schema| schema.families = model.schema.families.clone());
                }
            }
            20..60 => model.tick(),
            _ => write_batch(&mut dice, &mut model, [&plain, &tidied]),
        }
        dice.now = model.now;
        compare_reads(&mut dice, &model, [&plain, &tidied]);
        assert_eq!(plain.checksum(model.now), tidied.checksum(model.now));
    }
    let rows = model.scan(&whole_table(all_versions()));
    assert_eq!(tidied.scan(&whole_table(all_versions()), model.now), rows);
    let mut visited = Vec::new();
    let mut visit = |row: &[u8]| {
        visited.push(model.schema.row_key(&bytes(row)));
        true
    };
    plain.table.visit_rows(&plain.store.snapshot(), &EVERYTHING, model.now, &mut visit).unwrap();
    assert_eq!(visited, rows.into_iter().map(|row| row.key).collect::<Vec<_>>());
}

#[test]
fn both_replicas_answer_as_the_model_does() {
    for seed in 0..std::env::var("MODEL_SEEDS").map_or(8, |seeds| seeds.parse().unwrap()) {
        println!("seed {seed}");
        run(seed);
    }
}
