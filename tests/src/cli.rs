//! Finding the `rangebase` binary, and running commands to their end.

use serde_json::Value;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use tokio::io::AsyncWriteExt;

/// `$RANGEBASE_BIN`, or else the binary of the profile that this program was built with.
pub fn binary() -> PathBuf {
    if let Some(path) = std::env::var_os("RANGEBASE_BIN") {
        return path.into();
    }
    let this = std::env::current_exe().expect("cannot find this program");
    let found = this.ancestors().skip(1).take(2).map(|folder| folder.join("rangebase")).find(|path| path.is_file());
    found.expect("the rangebase binary is missing: run `cargo build`, or set RANGEBASE_BIN")
}

/// A [`command`](crate::command) for the binary, free of the user's own settings.
pub fn rangebase(args: &[&str]) -> Command {
    let mut command = crate::command(binary());
    command.args(args).env_remove("RANGEBASE_CLUSTER").env_remove("RANGEBASE_TOKEN");
    command
}

/// Runs a command to its end with `input` as its standard input.
pub async fn run(command: Command, input: &[u8]) -> Output {
    let line = format!("{command:?}");
    let mut command = tokio::process::Command::from(command);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().unwrap_or_else(|error| panic!("cannot start {line}: {error}"));
    let mut stdin = child.stdin.take().expect("piped above");
    // A command may rightly end before it has read everything.
    let feed = async move { stdin.write_all(input).await.ok() };
    let output = tokio::join!(feed, child.wait_with_output()).1.expect("cannot wait for a child");
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Output { line, code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// What a finished command left.
#[derive(Debug)]
pub struct Output {
    line: String,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Asserts success, and returns the standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        let Self { line, code, stdout, stderr } = self;
        assert!(code == Some(0), "{line} ended with {code:?}\n{stdout}{stderr}");
        stdout
    }

    /// Asserts exit code 1, and returns the standard error.
    #[track_caller]
    pub fn failed(self) -> String {
        let Self { line, code, stdout, stderr } = self;
        assert!(code == Some(1), "{line} should fail, but ended with {code:?}\n{stdout}{stderr}");
        stderr
    }

    /// Asserts success, and parses each line of the standard output.
    #[track_caller]
    pub fn json(self) -> Vec<Value> {
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error} in {line}"));
        self.ok().lines().map(parse).collect()
    }
}
