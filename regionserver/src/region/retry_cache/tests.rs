use super::*;
use rand::{Rng, SeedableRng, rngs::StdRng};
use rangebase_proto::Cell;
use rangebase_storage::Options;

fn id(sequence: u64, lowest_unanswered: u64, age_ms: u64) -> WriteId {
    WriteId { client: 7, sequence, lowest_unanswered, age_ms }
}

fn result(bytes: usize) -> WriteResult {
    WriteResult { cells: vec![Cell { value: vec![1; bytes].into(), ..Cell::default() }], ..WriteResult::default() }
}

struct Disk {
    store: Store,
    _dir: tempfile::TempDir,
}

impl Disk {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self { store: Store::open(dir.path(), Options::new(64 << 20)).unwrap(), _dir: dir }
    }

    fn fresh(&self, region_id: u64) -> RetryCache {
        RetryCache::load(&self.store, region_id, RetryClock::default()).unwrap()
    }

    fn commit(&self, retry_cache: &mut RetryCache) {
        let mut batch = self.store.batch();
        retry_cache.save(&mut batch);
        batch.commit().unwrap();
    }

    fn reloaded(&self, retry_cache: &mut RetryCache, region_id: u64) -> RetryCache {
        self.commit(retry_cache);
        RetryCache::load(&self.store, region_id, retry_cache.clock).unwrap()
    }
}

fn all_chunks(retry_cache: &RetryCache) -> Vec<RetryChunk> {
    let mut chunks: Vec<_> =
        retry_cache.encode_all().unwrap().iter().map(|bytes| chunks::decode(bytes).unwrap()).collect();
    chunks.sort_by_key(id_of);
    chunks
}

#[test]
fn a_retry_gets_the_first_result_and_a_straggler_is_not_applied() {
    let disk = Disk::new();
    let mut retry_cache = disk.fresh(1);
    retry_cache.record(&id(5, 5, 0), &result(8)).unwrap();
    assert_eq!(disk.reloaded(&mut retry_cache, 1).look_up(&id(5, 5, 900)), Ok(RetryStatus::Applied(result(8))));
    assert_eq!(retry_cache.look_up(&id(6, 5, 900)), Ok(RetryStatus::New));
    retry_cache.record(&id(200, 199, 0), &WriteResult::default()).unwrap();
    assert_eq!(all_chunks(&retry_cache).len(), 1);
    assert_eq!(disk.reloaded(&mut retry_cache, 1).look_up(&id(5, 5, 0)), Ok(RetryStatus::Forgotten));
}

#[test]
fn write_ids_outlive_a_clock_jump_but_not_the_window() {
    let disk = Disk::new();
    let mut retry_cache = disk.fresh(1);
    retry_cache.record(&id(5, 0, 0), &result(8)).unwrap();
    retry_cache.advance(100 * WINDOW_MS).unwrap();
    assert_eq!(retry_cache.look_up(&id(5, 0, 10)), Ok(RetryStatus::Applied(result(8))));
    retry_cache.pass_window().unwrap();
    assert_eq!(retry_cache.bytes(), 0);
    assert_eq!(retry_cache.look_up(&id(5, 0, retry_cache.clock.now as u64)), Ok(RetryStatus::Forgotten));
    assert_eq!(retry_cache.look_up(&id(6, 0, 10)), Ok(RetryStatus::New));
}

#[test]
fn no_retry_is_taken_for_new_when_write_ids_go_early() {
    let disk = Disk::new();
    let (mut retry_cache, count) = (disk.fresh(1), 2 * (MOST_BYTES / HEAVY_CHUNK_BYTES) as u64);
    let small = result(HEAVY_CHUNK_BYTES - 2 * CHUNK_BYTES);
    for turn in 0..count {
        retry_cache.advance(1).unwrap();
        retry_cache.record(&id(turn * CHUNK, 0, 0), &small).unwrap();
    }
    assert!(retry_cache.bytes() <= MOST_BYTES);
    assert_eq!(retry_cache.look_up(&id(0, 0, count)), Ok(RetryStatus::Forgotten));
    assert!(
        (0..count).all(|turn| retry_cache.look_up(&id(turn * CHUNK, 0, count - turn)).unwrap() != RetryStatus::New)
    );
}

#[test]
fn large_results_go_before_any_write_id() {
    let disk = Disk::new();
    let mut retry_cache = disk.fresh(1);
    retry_cache.record(&id(1000 * CHUNK, 0, 0), &result(8)).unwrap();
    for turn in 0..100 {
        retry_cache.advance(1000).unwrap();
        retry_cache.record(&id(turn * CHUNK, 0, 0), &result(1 << 20)).unwrap();
        disk.commit(&mut retry_cache);
        retry_cache.chunks.evict();
    }
    assert!(retry_cache.bytes() <= MOST_BYTES);
    // An age of 0, as a retry with an HBase nonce has.
    let (bytes, mut retry_cache) = (retry_cache.bytes(), disk.reloaded(&mut retry_cache, 1));
    assert_eq!(retry_cache.bytes(), bytes);
    assert_eq!(retry_cache.look_up(&id(1000 * CHUNK, 0, 0)), Ok(RetryStatus::Applied(result(8))));
    assert_eq!(retry_cache.look_up(&id(0, 0, 0)), Ok(RetryStatus::ResultDropped));
    assert!((0..100).all(|turn| retry_cache.look_up(&id(turn * CHUNK, 0, 0)).unwrap() != RetryStatus::New));
    assert!(all_chunks(&retry_cache).iter().filter(|chunk| chunk.dropped() != 0).all(|chunk| chunk.results.is_empty()));
}

#[test]
fn a_merge_keeps_the_write_ids_of_both_sides() {
    let disk = Disk::new();
    let (mut left, mut right) = (disk.fresh(1), disk.fresh(2));
    left.pass_window().unwrap();
    left.record(&id(1, 1, 0), &result(1)).unwrap();
    right.record(&id(2, 1, 0), &result(2)).unwrap();
    right.record(&id(3, 1, 0), &WriteResult::default()).unwrap();
    let chunk = right.chunks.take((7, 0)).unwrap().unwrap();
    right.chunks.put(RetryChunk { dropped: Some(bit(3)), ..chunk });
    left.unite(&right).unwrap();
    disk.commit(&mut left);
    (0..60).for_each(|_| left.advance(LONGEST_STEP_MS).unwrap());
    assert_eq!(left.look_up(&id(1, 1, 5)), Ok(RetryStatus::Applied(result(1))));
    assert_eq!(left.look_up(&id(2, 1, 5)), Ok(RetryStatus::Applied(result(2))));
    assert_eq!(left.look_up(&id(3, 1, 5)), Ok(RetryStatus::ResultDropped));
}

#[test]
fn no_answer_depends_on_which_chunks_are_in_memory() {
    let (disk, mut random) = (Disk::new(), StdRng::seed_from_u64(1));
    // In each pair of neighbours the first has ample memory, and the second next to none.
    let memories = [1 << 30, 2000].map(|limit| std::sync::Arc::new(rangebase_system::memory::ByteBudget::new(limit)));
    let mut charges = [0, 1, 0, 1].map(|kind| memories[kind].reserve(0));
    let mut replicas = [1, 2, 3, 4].map(|region_id| disk.fresh(region_id));
    let (mut sequence, mut retries) = (0u64, 0);
    for _ in 0..6000 {
        sequence += random.random_range(0..12);
        let client = random.random_range(0..6);
        let own = sequence.saturating_sub(random.random_range(0..100));
        let lowest_unanswered = if client < 2 { 0 } else { own.saturating_sub(random.random_range(0..300)) };
        let id = WriteId { client, sequence: own, lowest_unanswered, age_ms: random.random_range(0..3) };
        let (pair, elapsed, action) =
            (2 * random.random_range(0..2), random.random_range(0..900), random.random_range(0..200));
        let outcome = result(random.random_range(0..20));
        let answers = [pair, pair + 1].map(|place| {
            let retry_cache = &mut replicas[place];
            retry_cache.advance(elapsed).unwrap();
            let status = retry_cache.look_up(&id).unwrap();
            if status == RetryStatus::New {
                retry_cache.record(&id, &outcome).unwrap();
            }
            match action {
                0 => {
                    let [own, neighbour] = replicas.get_disjoint_mut([place, place ^ 2]).unwrap();
                    own.unite(neighbour).unwrap();
                }
                1 if place % 2 == 1 => *retry_cache = disk.reloaded(retry_cache, place as u64 + 1),
                100.. => return status,
                _ => {}
            }
            disk.commit(&mut replicas[place]);
            replicas[place].fit(&mut charges[place]).unwrap();
            status
        });
        assert_eq!(answers[0], answers[1]);
        assert_eq!((replicas[pair].bytes, replicas[pair].clock), (replicas[pair + 1].bytes, replicas[pair + 1].clock));
        retries += usize::from(answers[0] != RetryStatus::New);
    }
    assert!(retries > 100 && replicas[0].clock.forgotten_until.is_some());
    assert_eq!(all_chunks(&replicas[0]), all_chunks(&replicas[1]));
    let stored = all_chunks(&disk.reloaded(&mut replicas[1], 2));
    assert_eq!(replicas[1].bytes, stored.iter().map(weight).sum::<usize>());
    assert!(memories[1].used() < 3000 && memories[0].used() > 30_000);
}
