//! What a workload runs against.

use crate::KeyOrder;
use rangebase_client::internal::RawTable;
use rangebase_proto::comparison::Comparator;
use rangebase_proto::{
    Comparison, Filter, Get, GetResult, KeyRange, Mutation, Result, Scan, ScanPage, Selection, TableSchema, filter,
};
use std::sync::Arc;

pub trait Target: Send + Sync + 'static {
    /// Whether calls hold their thread until they are done, so that each worker needs its own.
    const BLOCKS: bool;

    fn schema(&self) -> Arc<TableSchema>;
    fn get(&self, get: Get) -> impl Future<Output = Result<GetResult>> + Send;
    fn put(&self, mutation: Mutation) -> impl Future<Output = Result<()>> + Send;
    fn scan_page(&self, scan: &Scan) -> impl Future<Output = Result<ScanPage>> + Send;
}

impl Target for RawTable {
    const BLOCKS: bool = false;

    fn schema(&self) -> Arc<TableSchema> {
        RawTable::schema(self)
    }

    async fn get(&self, get: Get) -> Result<GetResult> {
        RawTable::get(self, get).await
    }

    async fn put(&self, mutation: Mutation) -> Result<()> {
        self.mutate(mutation, None, None).await.map(drop)
    }

    async fn scan_page(&self, scan: &Scan) -> Result<ScanPage> {
        RawTable::scan_page(self, scan).await
    }
}

/// The key order of an earlier load, found by looking for its first record.
pub async fn find_key_order(target: &impl Target, among: &[KeyOrder]) -> Result<Option<KeyOrder>> {
    for &order in among {
        if target.get(Get { row: order.key(0), existence_only: true, ..Get::default() }).await?.exists {
            return Ok(Some(order));
        }
    }
    Ok(None)
}

/// Counts the rows whose keys look like those of `order`.
pub async fn count_rows(target: &impl Target, order: KeyOrder) -> Result<u64> {
    let prefix = Comparison { comparator: Some(Comparator::BinaryPrefix(order.prefix().into())), ..Default::default() };
    let filter = Some(Box::new(Filter { kind: Some(filter::Kind::Row(prefix)) }));
    let selection = Selection { filter, ..Default::default() };
    let ranges = vec![KeyRange::default()];
    let mut scan = Scan { ranges, selection: Some(selection), count_only: true, ..Scan::default() };
    let mut rows = 0;
    loop {
        let page = target.scan_page(&scan).await?;
        rows += page.rows_counted;
        scan.cursor = page.next;
        if scan.cursor.is_none() {
            return Ok(rows);
        }
    }
}
