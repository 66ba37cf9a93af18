use super::SMALL_BYTES;
use super::{CallMemory, Charge};
use futures::future::{join, join_all};
use futures::poll;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rangebase_proto::{Code, Error};
use std::cell::Cell;
use std::pin::pin;
use std::task::Poll;

const MIB: usize = 1 << 20;

fn holding(budget: &CallMemory, bytes: usize) -> Charge {
    let charge = budget.account().charge();
    assert!(charge.try_add(bytes));
    charge
}

/// The holders of the whole pool and of the overdraft.
fn spend(budget: &CallMemory) -> [Charge; 2] {
    [holding(budget, budget.free()), holding(budget, 100 * MIB)]
}

#[test]
fn each_connection_gets_a_small_call_through_a_spent_budget() {
    let budget = CallMemory::new(8 * MIB);
    let large = spend(&budget);
    let greedy = budget.account();
    let small: Vec<_> = std::iter::repeat_with(|| greedy.charge()).take_while(|call| call.try_add(1024)).collect();
    assert_eq!(small.len(), 1024);
    let other = holding(&budget, SMALL_BYTES);
    assert!(!other.try_add(1));
    drop((large, small, other));
    assert_eq!(budget.used(), 0);
}

#[tokio::test]
async fn calls_larger_than_the_budget_go_one_at_a_time_in_order_and_leave_the_pool_to_others() {
    let budget = CallMemory::new(8 * MIB);
    let first = holding(&budget, 50 * MIB);
    let (second, third) = (budget.account().charge(), budget.account().charge());
    let mut third_waits = pin!(third.add(50 * MIB));
    {
        let mut second_waits = pin!(second.add(50 * MIB));
        assert!(poll!(&mut second_waits).is_pending() && poll!(&mut third_waits).is_pending());
        assert!(first.is_in_the_way());
        drop(holding(&budget, 7 * MIB));
        drop(first);
        assert!(!budget.account().charge().try_add(50 * MIB), "a newcomer went first");
        assert!(poll!(&mut third_waits).is_pending());
        assert_eq!(poll!(second_waits), Poll::Ready(Ok(())));
    }
    second.settle(MIB);
    assert_eq!(poll!(third_waits), Poll::Ready(Ok(())));
    assert_eq!(budget.used(), 51 * MIB);
}

#[tokio::test]
async fn a_holder_of_the_pool_is_in_the_way_only_of_calls_that_the_pool_could_hold() {
    let budget = CallMemory::new(8 * MIB);
    let [pooled, overdrawn] = spend(&budget);
    let (huge, modest) = (budget.account().charge(), budget.account().charge());
    let (mut huge_waits, mut modest_waits) = (pin!(huge.add(50 * MIB)), pin!(modest.add(MIB)));
    assert!(poll!(&mut huge_waits).is_pending());
    assert!(overdrawn.is_in_the_way() && !pooled.is_in_the_way());
    assert!(poll!(&mut modest_waits).is_pending());
    assert!(pooled.is_in_the_way());
}

#[test]
fn an_overdraft_from_a_burst_is_passed_on_once_the_pool_has_room() {
    let budget = CallMemory::new(8 * MIB);
    let (burst, long, huge) = (holding(&budget, budget.free()), holding(&budget, MIB), budget.account().charge());
    long.pass_overdraft_on();
    drop(burst);
    assert!(!huge.try_add(50 * MIB));
    long.pass_overdraft_on();
    assert!(huge.try_add(50 * MIB));
    assert_eq!((long.bytes(), budget.used()), (MIB, 51 * MIB));
}

#[tokio::test]
async fn a_result_without_room_is_dropped_and_read_again() {
    let budget = CallMemory::new(8 * MIB);
    let large = spend(&budget);
    let (call, reads) = (budget.account().charge(), Cell::new(0));
    let read = || async { Ok::<_, Error>(reads.replace(reads.get() + 1)) };
    let mut reading = pin!(call.read(0, read, |_| MIB));
    assert!(poll!(&mut reading).is_pending());
    assert_eq!((reads.get(), call.bytes()), (1, 0));
    drop(large);
    assert_eq!((reading.await, call.bytes()), (Ok(1), MIB));
}

#[tokio::test]
async fn reads_and_waits_end_when_the_caller_has_gone() {
    let budget = CallMemory::new(8 * MIB);
    let (_large, account) = (spend(&budget), budget.account());
    let call = account.charge();
    let mut both = pin!(join(call.add(MIB), call.read(0, std::future::pending::<Result<(), Error>>, |()| 0)));
    assert!(poll!(&mut both).is_pending());
    account.abandon();
    let (added, read) = both.await;
    assert_eq!([added, read].map(|ended| ended.unwrap_err().code()), [Code::Unavailable; 2]);
    assert!(!budget.is_pressed());
}

#[test]
fn debt_is_bounded() {
    let budget = CallMemory::new(8 * MIB);
    let _large = spend(&budget);
    let calls = [(); 3].map(|()| budget.account().charge());
    assert_eq!(calls.each_ref().map(|call| call.add_spent(3 * MIB)), [true, true, false]);
    drop(calls);
    assert!(budget.account().charge().add_spent(30 * MIB));
}

#[tokio::test]
async fn calls_that_grow_while_they_hold_all_end_within_the_budget_and_one_call() {
    const STEPS: usize = 4;
    const STEP_BYTES: usize = 3 * MIB;
    let budget = CallMemory::new(8 * MIB);
    let account = budget.account();
    let call = async |seed: u64| {
        let charge = account.charge();
        let action = async |seed| {
            let mut random = StdRng::seed_from_u64(seed);
            for _ in 0..STEPS {
                charge.add(random.random_range(1..=STEP_BYTES) >> random.random_range(0..8)).await.unwrap();
                assert!(budget.used() <= 8 * MIB + SMALL_BYTES + 2 * STEPS * STEP_BYTES);
                tokio::task::yield_now().await;
            }
        };
        join(action(2 * seed), action(2 * seed + 1)).await;
    };
    join_all((0..500).map(call)).await;
    assert_eq!(budget.used(), 0);
}
