//! The life of a server process: limits, signals, and the ways in which it ends.

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rangebase_regionserver::Exit;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, panic, process, thread};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// How long a stopping server may take to hand its leaderships over.
const STOP_DEADLINE: Duration = Duration::from_secs(60);
/// Linux's default ceiling, for systems whose hard limit is "unlimited".
const OPEN_FILES: u64 = 1 << 20;
/// Set in the environment of a server that has started itself again.
const RESTARTED: &str = "RANGEBASE_RESTARTED";
/// Keeps a disk that stays broken from being tried in a tight loop.
const RESTART_PAUSE: Duration = Duration::from_millis(500);

static IS_STOPPING: AtomicBool = AtomicBool::new(false);

/// Drives `server` and ends the process as it asks. The outer error of `server` is a failure to start.
pub fn run(server: impl Future<Output = Result<Result<Exit>>>) -> Result<()> {
    // Asked now: once an upgrade has replaced the file, the system no longer knows its path.
    let program = env::current_exe().context("cannot find this program's own file")?;
    let has_restarted = env::var_os(RESTARTED).is_some();
    if has_restarted {
        thread::sleep(RESTART_PAUSE);
    }
    raise_file_limit();
    abort_on_panic();
    rangebase_storage::priority::start_rocksdb_threads()?;
    // Debug builds take failpoints from the environment. They last only as long as this value.
    let _failpoints = cfg!(debug_assertions).then(fail::FailScenario::setup);
    let runtime = tokio::runtime::Runtime::new().context("cannot start threads")?;
    let failure = match runtime.block_on(server) {
        Err(cause) if has_restarted && is_cured_by_restart(&cause) => restart_after(&cause, &program),
        Ok(Err(cause)) if is_cured_by_restart(&cause) => restart_after(&cause, &program),
        Err(cause) => {
            runtime.shutdown_background();
            return Err(cause);
        }
        Ok(Err(cause)) => cause,
        Ok(Ok(Exit::Stopped)) => {
            tracing::info!("stopped");
            exit(0)
        }
        Ok(Ok(Exit::Retired)) => {
            tracing::info!("this server is no longer part of the cluster; stopping");
            exit(0)
        }
        Ok(Ok(Exit::Rebuild)) => {
            tracing::warn!("the damaged data is set aside; starting again to rebuild from other replicas");
            restart(&program)
        }
    };
    eprintln!("error: {failure:#}");
    exit(1)
}

/// After a failed write or sync, what memory holds may not be on the disk. Only a new start finds out what is.
fn is_cured_by_restart(failure: &anyhow::Error) -> bool {
    !IS_STOPPING.load(Ordering::Relaxed) && failure.downcast_ref().is_some_and(rangebase_durability::is_write_failure)
}

fn restart_after(failure: &anyhow::Error, program: &Path) -> anyhow::Error {
    tracing::error!("the disk has refused a write; starting again from what is synced: {failure:#}");
    restart(program)
}

/// Returns only if it fails.
fn restart(program: &Path) -> anyhow::Error {
    let cause = process::Command::new(program).args(env::args_os().skip(1)).env(RESTARTED, "1").exec();
    anyhow::Error::new(cause).context("cannot start again")
}

/// Cancelled by the first SIGTERM or SIGINT. A second one, or the deadline, ends the process at once.
pub fn stop_signal() -> Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let stopping = stop.clone();
    tokio::spawn(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        tracing::info!("handing leaderships over before stopping");
        IS_STOPPING.store(true, Ordering::Relaxed);
        stopping.cancel();
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            () = tokio::time::sleep(STOP_DEADLINE) => {}
        }
        tracing::warn!("stopping before the hand-over has finished; no acknowledged write is lost");
        exit(1)
    });
    Ok(stop)
}

/// Ends the process without running C++ destructors, which would race with threads that are still inside RocksDB.
fn exit(code: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { nix::libc::_exit(code) }
}

pub fn file_limit() -> Result<u64> {
    Ok(getrlimit(Resource::RLIMIT_NOFILE).context("cannot read the limit on open files")?.0)
}

fn raise_file_limit() {
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        // A refusal leaves the limit as it was; the metrics show it.
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(OPEN_FILES)), hard);
    }
}

/// A server that has lost one thread would answer wrongly or not at all; its replicas cover for a dead one.
fn abort_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::abort();
    }));
}
