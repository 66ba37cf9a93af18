//! One `rangebase` process of a test, across its restarts.

use crate::guard::command;
use crate::port::Port;
use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The end of a log that a panic shows.
const LOG_LINES: usize = 20;

pub(crate) struct ServerProcess {
    role: &'static str,
    data: PathBuf,
    port: Port,
    masters: Option<String>,
    child: Mutex<Option<Child>>,
}

impl ServerProcess {
    pub fn start(role: &'static str, data: PathBuf, masters: Option<String>) -> Self {
        let process = Self { role, data, port: Port::reserve(), masters, child: Mutex::default() };
        process.restart();
        process
    }

    pub fn address(&self) -> String {
        self.port.address()
    }

    /// Kills the process if it runs, and starts it on the same folder and port.
    pub fn restart(&self) {
        self.kill();
        let log = File::options().create(true).append(true).open(self.log_path()).expect("cannot open a log");
        let binary = binary();
        let mut command = command(&binary);
        // They are meant for the developer's own cluster.
        for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"RANGEBASE_")) {
            command.env_remove(name);
        }
        command.args([self.role, "--listen", &self.address(), "--data"]).arg(&self.data);
        command.args(self.masters.iter().flat_map(|masters| ["--cluster", masters]));
        command.stdout(log.try_clone().expect("cannot share a log")).stderr(log);
        let child = command.spawn().unwrap_or_else(|error| {
            panic!(
                "cannot start {}: {error}; put `rangebase` on the PATH, or its path in RANGEBASE_BIN",
                binary.display()
            )
        });
        *self.child() = Some(child);
    }

    pub fn kill(&self) {
        if let Some(mut child) = self.child().take() {
            // Both fail only if it has ended already.
            let _ = (child.kill(), child.wait());
        }
    }

    /// False once it has been killed. Panics if it has ended by itself.
    pub fn is_running(&self) -> bool {
        let ended = self.child().as_mut().map(|child| child.try_wait().expect("cannot wait for a child"));
        if let Some(Some(status)) = ended {
            panic!("rangebase {} has ended with {status}\n{}", self.role, self.end_of_log());
        }
        ended.is_some()
    }

    pub fn end_of_log(&self) -> String {
        let log = String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned();
        let lines: Vec<_> = log.lines().collect();
        let end = lines[lines.len().saturating_sub(LOG_LINES)..].join("\n");
        format!("The log of the {} at {} ends:\n{end}", self.role, self.address())
    }

    fn log_path(&self) -> PathBuf {
        self.data.with_extension("log")
    }

    fn child(&self) -> MutexGuard<'_, Option<Child>> {
        self.child.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        self.kill();
    }
}

/// `$RANGEBASE_BIN`, or the binary that was built beside this test, or else the one on the `PATH`.
fn binary() -> PathBuf {
    let beside = |this: &Path| {
        this.ancestors().skip(1).take(2).map(|folder| folder.join("rangebase")).find(|path| path.is_file())
    };
    let named = env::var_os("RANGEBASE_BIN").filter(|path| !path.is_empty()).map(PathBuf::from);
    named.or_else(|| beside(&env::current_exe().ok()?)).unwrap_or_else(|| "rangebase".into())
}
