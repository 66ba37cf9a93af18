//! How a region server divides `--memory`. `docs/limits.md` has the same table.

const MIB: u64 = 1 << 20;

/// Bytes by use.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct MemoryShares {
    /// The cell store: its block cache, memtables and working space.
    pub store: u64,
    /// The Raft log's database.
    pub log: u64,
    /// Requests from their first byte to their answer, and replies until the caller takes them.
    pub calls: u64,
    /// The same for the HBase and Thrift ports, and their scanners.
    pub gateways: u64,
    /// Log entries in memory, and frames on their way to and from peers.
    pub replication: u64,
    /// The batches that apply builds.
    pub apply: u64,
    /// The retry caches. The rest of them are read from the store.
    pub retry_cache: u64,
}

impl MemoryShares {
    pub fn of(memory_bytes: u64) -> Self {
        let share = |divisor: u64, least_mib: u64, most_mib: u64| {
            (memory_bytes / divisor).clamp(least_mib * MIB, most_mib * MIB)
        };
        let (log, replication) = (share(16, 4, 256), share(16, 16, 512));
        let (calls, gateways) = (share(12, 16, 1024), share(16, 16, 1024));
        let (apply, retry_cache) = (share(32, 4, 512), share(64, 1, 256));
        let others = log + replication + calls + gateways + apply + retry_cache;
        let store = memory_bytes.saturating_sub(others).max(memory_bytes / 2);
        Self { store, log, calls, gateways, replication, apply, retry_cache }
    }

    /// Those of the calls and the gateways are published where they are enforced.
    pub(crate) fn publish_limits(self) {
        let Self { store, log, replication, apply, retry_cache, .. } = self;
        for (name, bytes) in
            [("store", store), ("log", log), ("replication", replication), ("apply", apply), ("receipts", retry_cache)]
        {
            metrics::gauge!("rangebase_memory_limit_bytes", "use" => name).set(bytes as f64);
        }
    }
}
