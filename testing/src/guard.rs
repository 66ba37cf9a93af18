//! Child processes that cannot outlive the test, even if it is killed.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

/// Leads the process group of all our children, and kills that group when its input closes: when this process ends.
static GUARD: LazyLock<Child> = LazyLock::new(|| {
    Command::new("sh")
        .args(["-c", "trap '' HUP; read _; kill -KILL 0"])
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .expect("cannot start sh")
});

/// Like [`Command::new`], but the child and its descendants die with this process. Its input is empty unless set.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.process_group(GUARD.id() as i32).stdin(Stdio::null());
    command
}
