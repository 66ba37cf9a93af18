//! The fault harness: a short run passes, and a run with a bug switched on does not.

use rangebase_tests::{Output, binary, command, run};

async fn chaos(flags: &str) -> Output {
    let mut chaos = command(env!("CARGO_BIN_EXE_chaos"));
    chaos.args(flags.split(' ')).env("RANGEBASE_BIN", binary());
    run(chaos, b"").await
}

/// The run ends with the first round that shows the bug. Any one round may miss it, so there is time for many.
async fn assert_caught(bug: &str, fault: &str) {
    let output = chaos(&format!("--bug {bug} --faults {fault} --seed 1 --masters 1 --servers 3 --duration 10m")).await;
    let verdict = output.stdout.lines().find(|line| line.contains("FAILED")).unwrap_or("the run did not fail");
    assert!(output.code == Some(1) && verdict.contains("is not linearizable"), "{verdict}\n{output:#?}");
}

#[tokio::test]
async fn crashes_leave_a_linearizable_history() {
    print!("{}", chaos("--seed 1 --faults kill,power-cut,clock-step,lost-replies").await.ok());
}

#[tokio::test]
async fn silences_leave_a_linearizable_history() {
    print!("{}", chaos("--seed 2 --faults freeze,partition,one-way-partition,half-open,hung-disk").await.ok());
}

#[tokio::test]
async fn bad_disks_heal_and_leave_a_linearizable_history() {
    print!("{}", chaos("--seed 3 --faults flipped-bit,bad-sector,failed-writes,full-disk").await.ok());
}

#[tokio::test]
async fn writes_follow_a_name_through_renames_and_truncates() {
    print!("{}", chaos("--seed 4 --faults rename,truncate --masters 1 --servers 3").await.ok());
}

#[tokio::test]
async fn an_acknowledgement_before_the_sync_is_caught() {
    assert_caught("ack-before-sync", "power-cut").await;
}

#[tokio::test]
async fn a_read_from_a_deposed_leader_is_caught() {
    assert_caught("stale-leader-read", "freeze").await;
}

#[tokio::test]
async fn a_retry_applied_twice_is_caught() {
    assert_caught("retry-twice", "lost-replies").await;
}
