//! Conditions that combine, compare numbers, have an else branch and return what they saw; and a TTL for one put.

use crate::support::*;
use rangebase_client::{Condition, ErrorKind, Filter, Mutation, Operator, Outcome, Row, Table};
use rangebase_tests::wait_until;
use std::time::Duration;

fn row() -> Mutation {
    Mutation::new("r")
}

async fn holds(table: &Table, condition: Condition) -> bool {
    table.mutate(row().when(condition)).await.unwrap().applied()
}

#[tokio::test]
async fn a_second_condition_adds_to_the_first() {
    let (_cluster, table) = standalone(&[]).await;
    table.mutate(row().put("f", "last", "m1").put("g", "m1", "")).await.unwrap();
    let (unseen, is_last) = (|id| Condition::absent("g", id), |id| Condition::equals("f", "last", id));
    let write = || row().put("f", "last", "wrong");
    assert!(!table.mutate(write().when(unseen("m1")).when(is_last("m1"))).await.unwrap().applied());
    assert!(!table.mutate(write().when(unseen("m2")).when(is_last("m0"))).await.unwrap().applied());
    assert_eq!(table.check_and_mutate(is_last("m1"), write().when(unseen("m1"))).await, Ok(false));
    #[expect(deprecated)]
    let (mixed, released) =
        (write().when(unseen("m1")).only_if(is_last("m1")), row().only_if(unseen("m1")).only_if(is_last("m1")));
    assert!(!table.mutate(mixed).await.unwrap().applied());
    assert!(table.mutate(released).await.unwrap().applied(), "released programs keep their behaviour");
    assert_eq!(cells(&table.get("r").await.unwrap()), ["f:last=m1", "g:m1="]);

    let (yes, no) = (|| is_last("m1"), || Condition::filter(Filter::prefix("other")));
    for (condition, expected) in [
        (unseen("m2").and(yes()), true),
        (no().or(no()).or(yes()), true),
        (yes().or(no()).and(no()), false),
        (no().and(no()).or(!no()), true),
        (!yes().and(no()), true),
        (Condition::all([]), true),
        (Condition::any([]), false),
        (yes().and(yes()).time_range(..5), false),
        (yes().time_range(5..).and(unseen("m1")).time_range(..5), true),
        (unseen("m1").and(unseen("m1")).time_range(..5).and(yes()), true),
    ] {
        assert_eq!(holds(&table, condition.clone()).await, expected, "{condition:?}");
    }
}

#[tokio::test]
async fn numbers_compare_as_numbers_and_other_values_are_refused() {
    use Operator::*;
    let (_cluster, table) = standalone(&[]).await;
    let numbers = row().set("f", "n", -7i64).set("f", "i", -7i32).set("f", "s", -7i16).set("f", "d", -7f64);
    table.mutate(numbers.set("f", "x", -7f32).set("f", "nan", f64::NAN).put("f", "text", "7")).await.unwrap();
    let expected = [
        (Equal, "-+-"),
        (NotEqual, "+-+"),
        (Less, "--+"),
        (LessOrEqual, "-++"),
        (Greater, "+--"),
        (GreaterOrEqual, "++-"),
    ];
    for (operator, signs) in expected {
        for (given, sign) in [-8i16, -7, 1].into_iter().zip(signs.chars()) {
            for condition in [
                Condition::counter("f", "n", operator, given.into()),
                Condition::number("f", "n", operator, i64::from(given)),
                Condition::number("f", "i", operator, i32::from(given)),
                Condition::number("f", "s", operator, given),
                Condition::number("f", "d", operator, f64::from(given)),
                Condition::number("f", "x", operator, f32::from(given)),
            ] {
                assert_eq!(holds(&table, condition.clone()).await, sign == '+', "{condition:?}");
            }
        }
        assert_eq!(holds(&table, Condition::number("f", "nan", operator, 0.0)).await, operator == NotEqual);
        assert!(!holds(&table, Condition::number("f", "missing", operator, 0)).await);
        assert_eq!(holds(&table, Condition::counter("f", "missing", operator, 0)).await, &signs[1..2] == "+");
    }

    let refused = async |condition| table.mutate(row().when(condition).otherwise(|row| row.put("g", "q", ""))).await;
    let text = Condition::present("f", "n").or(Condition::counter("f", "text", Greater, 0));
    assert_refused(refused(text).await, ErrorKind::NotACounter, "f:text as a counter");
    assert_refused(refused(Condition::number("f", "n", Less, 0)).await, ErrorKind::NotACounter, "as an i32");
    assert_eq!(table.get("r").await.unwrap().value("g", "q"), None);
}

#[tokio::test]
async fn one_branch_is_taken_once_and_tells_what_was_seen() {
    let (cluster, table) = standalone(&[]).await;
    table.mutate(row().set_counter("f", "left", 20).put("g", "state", "open")).await.unwrap();
    let order = || {
        let is_open = Condition::equals("g", "state", "open").and(Condition::absent("g", "ban"));
        (row().otherwise(|edits| edits.increment("g", "missed", 1)).return_seen().increment("f", "left", -1))
            .when(is_open)
            .when(Condition::counter("f", "left", Operator::Greater, 0).or(Condition::absent("f", "left")))
    };
    cluster.servers[0].failpoint("lose_write_reply", "20*return").await;
    let outcomes = futures::future::try_join_all((0..30).map(|_| table.mutate(order()))).await.unwrap();
    let summary = |outcome: &Outcome| {
        let seen = outcome.seen().unwrap();
        assert_eq!((seen.key(), seen.cells().len(), seen.value("g", "state")), (&b"r"[..], 2, Some(&b"open"[..])));
        (outcome.applied(), seen.get::<i64>("f", "left").unwrap().unwrap(), outcome.cells()[0].counter().unwrap())
    };
    let mut summaries: Vec<_> = outcomes.iter().map(summary).collect();
    summaries.sort_unstable();
    let expected = (1..=10).map(|missed| (false, 0, missed)).chain((1..=20).map(|left| (true, left, left - 1)));
    assert_eq!(summaries, expected.collect::<Vec<_>>());

    let unasked = table.mutate(row().when(Condition::present("f", "left"))).await.unwrap();
    assert_eq!(unasked.seen(), None);
    let nothing = table.mutate(row().when(Condition::present("f", "no")).return_seen()).await.unwrap();
    assert_eq!(nothing, Outcome::new(false, []).with_seen(Row::new("r", [])));
}

#[tokio::test]
async fn a_put_replaces_a_tested_cell_from_the_future_and_no_other_goes_there() {
    let (_cluster, table) = standalone(&[]).await;
    let future = now_ms() + DAY_MS;
    table.mutate(row().put_at("f", "version", future, "1")).await.unwrap();
    let is_second = || Condition::equals("f", "version", "2");
    table.mutate(row().when(is_second()).otherwise(|edits| edits.put("f", "lock", "me"))).await.unwrap();
    table.mutate(row().when(!is_second()).put("f", "version", "2")).await.unwrap();
    table.put("r", "f", "lock", "you").await.unwrap();
    assert_eq!(cells(&table.get("r").await.unwrap()), ["f:lock=you", "f:version=2"]);
}

#[tokio::test]
async fn a_mistake_in_any_part_is_refused_by_name() {
    use ErrorKind::{FamilyNotFound, InvalidArgument, LimitExceeded};
    let (_cluster, table) = standalone(&[]).await;
    let yes = || Condition::absent("f", "q");
    let put = || row().put("f", "new", "");
    let nested = |depth| (1..depth).fold(yes(), |inner, _| Condition::any([inner]));
    let filter = || Condition::filter(Filter::prefix("r"));
    let deep_filter = Condition::filter((1..32).fold(Filter::prefix("r"), |inner, _| Filter::all([inner])));
    for (mutation, kind, words) in [
        (put().otherwise(|edits| edits.delete_row()), InvalidArgument, "needs a condition"),
        (put().return_seen(), InvalidArgument, "needs a condition"),
        (put().when(yes()).otherwise(|edits| edits.when(yes())), InvalidArgument, "only edits"),
        (put().when(yes()).otherwise(|_| Mutation::new("other")), InvalidArgument, "own row"),
        (put().when(yes()).otherwise(|edits| edits.delete_family_version("", 1)), InvalidArgument, "empty"),
        (put().when(yes()).otherwise(|edits| edits.put_at("f", "q", i64::MAX, "")), InvalidArgument, "timestamp"),
        (put().when(yes()).otherwise(|edits| edits.put("no", "q", "")), FamilyNotFound, "no"),
        (put().when(yes().or(Condition::absent("no", "q"))), FamilyNotFound, "no"),
        (put().when(nested(33)), LimitExceeded, "nesting"),
        (put().when((0..100_000).fold(yes(), |inner, _| !inner)), LimitExceeded, "nesting"),
        (put().when(!deep_filter.clone()), LimitExceeded, "nesting"),
        (put().when(Condition::all(std::iter::repeat_with(yes))), LimitExceeded, "limit is 1000"),
        (put().when(Condition::all((0..17).map(|_| filter()))), LimitExceeded, "17 filters"),
        (put().when(Condition::all((0..17).map(|from| yes().time_range(from..)))), LimitExceeded, "17 time ranges"),
    ] {
        assert_refused(table.mutate(mutation).await, kind, words);
    }
    assert!(table.get("r").await.unwrap().is_empty());

    for column in 0..4 {
        table.put("r", "g", [column], noise(1, 9 << 20)).await.unwrap();
    }
    let large = |columns: u8| Condition::all((0..12).map(|turn| Condition::present("g", [turn % columns])));
    assert_refused(table.mutate(put().when(large(4))).await, LimitExceeded, "what the condition reads");
    for at_the_limit in [nested(32), deep_filter, Condition::all((0..1000).map(|_| yes())), large(3)] {
        assert!(table.mutate(row().when(at_the_limit).return_seen()).await.unwrap().applied());
    }
}

#[tokio::test]
async fn a_puts_own_ttl_spares_the_counter_beside_it() {
    let (_cluster, table) = standalone(&[]).await;
    let (short, long) = (Duration::from_millis(1), Duration::from_secs(3600));
    table.mutate(row().increment("f", "unread", 1).put_with_ttl("f", "note", "x", short)).await.unwrap();
    wait_until("the note to expire", async || table.get("r").await.unwrap().value("f", "note").is_none()).await;
    assert_eq!(table.increment("r", "f", "unread", 1).await, Ok(2));

    let other = || Mutation::new("other");
    // The first three travel as one.
    let batch = [
        other().put_with_ttl("f", "a", "", 2 * long).ttl(short).put("f", "b", "").ttl(long),
        other().put("f", "c", ""),
        other().put("f", "d", "").ttl(3 * long),
        other().ttl(long).when(Condition::any([])).otherwise(|edits| edits.put("f", "e", "")),
        other().ttl(long).when(Condition::any([])).otherwise(|edits| edits.put("f", "f", "").ttl(2 * long)),
    ];
    assert!(table.mutate_many(batch).await.unwrap().iter().all(Result::is_ok));
    let ttls: Vec<_> = table.get("other").await.unwrap().cells().iter().map(|cell| cell.ttl()).collect();
    assert_eq!(ttls, [Some(2 * long), Some(long), None, Some(3 * long), Some(long), Some(2 * long)]);
}
