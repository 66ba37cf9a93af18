//! Multi-gets, batches and the buffered writer.

use crate::support::*;
use futures::FutureExt;
use rangebase_client::{Condition, ErrorKind, Get, Mutation, Scan};
use std::time::Duration;

#[tokio::test]
async fn each_item_of_a_batch_has_its_own_result() {
    let (_cluster, table) = standalone(&["m"]).await;
    let batch = [
        Mutation::new("z").put("f", "q", "1"),
        Mutation::new("a").increment("f", "n", 7),
        Mutation::new("z").put("nope", "q", "2"),
        Mutation::new("z").put("f", "r", "3"),
        Mutation::new("").put("f", "q", "4"),
        Mutation::new("z").append("f", "q", "5"),
        Mutation::new("z").delete_row().when(Condition::equals("f", "q", "1")),
    ];
    let results = table.mutate_many(batch).await.unwrap();
    let applied: Vec<_> = results.iter().map(|it| it.as_ref().map(|it| it.applied()).map_err(|it| it.kind())).collect();
    let (no_family, invalid) = (Err(ErrorKind::FamilyNotFound), Err(ErrorKind::InvalidArgument));
    assert_eq!(applied, [Ok(true), Ok(true), no_family, Ok(true), invalid, Ok(true), Ok(false)]);
    assert_eq!(results[1].as_ref().unwrap().cells()[0].counter(), Some(7));

    let gets = [Get::new("z"), Get::new("missing"), Get::new("a").family("nope"), Get::new("z").column("f", "r")];
    let rows = table.get_many(gets).await.unwrap();
    let rows: Vec<_> =
        rows.iter().map(|row| row.as_ref().map(|row| cells(row).join(" ")).map_err(|it| it.kind())).collect();
    assert_eq!(rows, [Ok("f:q=15 f:r=3".into()), Ok("".into()), Err(ErrorKind::FamilyNotFound), Ok("f:r=3".into())]);
    assert_eq!((table.exists("z").await, table.exists(Get::new("z").family("g")).await), (Ok(true), Ok(false)));
}

#[tokio::test]
async fn the_writer_keeps_each_rows_order_and_hands_back_every_failure() {
    let (_cluster, table) = standalone(&["r0002"]).await;
    let writer = table.writer_with_buffer(32 * 1024);
    let (mut doomed, mut returned, mut logs) = (Vec::new(), Vec::new(), vec![String::new(); 4]);
    for number in 0..600 {
        let row = Mutation::new(format!("r{:04}", number % 4));
        let mutation = match number % 7 {
            0 => row.put("nope", "q", number.to_string()),
            1 => row.put("f", "q", number.to_string()).when(Condition::present("g", "q")),
            2 | 3 => {
                logs[number % 4] += &format!("{number},");
                row.append("f", "log", format!("{number},"))
            }
            _ => row.put("f", "last", number.to_string()),
        };
        doomed.extend((number % 7 < 2).then(|| mutation.clone()));
        returned.extend(writer.write(mutation).await.err().into_iter().flatten());
    }
    returned.extend(writer.flush().await.err().into_iter().flatten());

    assert_eq!(returned.len(), doomed.len());
    assert!(doomed.iter().all(|mutation| returned.iter().any(|(failed, _)| failed == mutation)));
    for (index, row) in table.scan(Scan::all()).into_vec().await.unwrap().iter().enumerate() {
        let last = (0..600).rfind(|number| number % 4 == index && number % 7 > 3).unwrap();
        assert_eq!(cells(row), [format!("f:last={last}"), format!("f:log={}", logs[index])]);
    }
    writer.flush().await.unwrap();
}

#[tokio::test]
async fn a_full_writer_holds_its_caller_back() {
    let (cluster, table) = standalone(&[]).await;
    let writer = table.writer_with_buffer(1 << 20);
    let large = |number: usize| Mutation::new(format!("r{number:04}")).put("f", "q", vec![0; 100_000]);
    cluster.servers[0].freeze();
    let taken = (0..100).take_while(|&number| writer.write(large(number)).now_or_never().is_some()).count();
    assert_eq!(taken, 10);

    cluster.servers[0].thaw();
    writer.write(large(10)).await.unwrap();
    writer.flush().await.unwrap();
    assert_eq!(table.count(Scan::all()).await, Ok(11));

    cluster.servers[0].kill();
    let writer = table.with_timeout(Duration::from_millis(200)).writer();
    for number in 0..100 {
        writer.write(Mutation::new("r").increment("f", "n", number)).await.unwrap();
    }
    assert_eq!(writer.flush().await.unwrap_err().as_slice().len(), 100);
}
