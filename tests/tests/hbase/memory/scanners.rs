//! What scanners hold between their calls.

use super::{MIB, Small};
use crate::client::*;
use crate::thrift_client::{ALL, Thrift, scan_of_row};
use rangebase_hbase::wire;

#[tokio::test]
async fn a_row_larger_than_the_budget_is_scanned_whole_or_in_parts() {
    let server = Small::with_row(3000, 10_000).await;
    let mut rpc = Rpc::to(&server.node);
    let mut thrift = Thrift::to(&server.node);
    for (cells_per_result, results) in [(0, 1), (7, 429)] {
        let scan = wire::Scan { stop: "m".into(), cells_per_result, ..Default::default() };
        let found = rpc.scan_all(&server.table, scan, 100);
        let qualifiers: Vec<_> = found.iter().flat_map(|result| &result.cells).map(|cell| &cell.qualifier).collect();
        assert!(qualifiers.is_sorted_by(|left, right| left < right));
        assert_eq!((found.len(), qualifiers.len()), (results, 3000));

        let scanner = thrift.open_scanner("t", scan_of_row("large", ALL, cells_per_result as i32)).unwrap();
        let counts = std::iter::repeat_with(|| thrift.next(scanner, 100).unwrap());
        assert_eq!(counts.take_while(|&count| count > 0).sum::<usize>(), results);
    }
    server.wait_for_held("the memory to come back", |bytes| bytes == 0).await;
}

#[tokio::test]
async fn idle_scanners_that_hold_rows_give_way_to_those_in_use() {
    let server = Small::with_row(3000, 10_000).await;
    let mut thrift = Thrift::to(&server.node);
    let unread = thrift.open_scanner("t", scan_of_row("large", ALL, 1)).unwrap();
    // Each reads the whole row for its first cell.
    let [idle, used] = [(); 2].map(|()| {
        let scanner = thrift.open_scanner("t", scan_of_row("large", ALL, 1)).unwrap();
        assert_eq!(thrift.next(scanner, 1), Ok(1));
        scanner
    });
    assert_thrown(thrift.next(idle, 1), "held memory that ran short");
    server.wait_for_held("one row to remain", |bytes| (28 * MIB..32 * MIB).contains(&bytes)).await;
    assert_eq!(thrift.next(used, 3000), Ok(2999));
    assert_eq!(thrift.next(unread, 1), Ok(1));
}
