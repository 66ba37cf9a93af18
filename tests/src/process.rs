//! A child process, and what it has used.

#[cfg(target_os = "linux")]
use nix::libc;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

/// A process in the background, killed on drop.
#[derive(Debug)]
pub struct Process(Child);

impl Process {
    /// Starts a [`command`](crate::command), appending all that it prints to `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let log = File::options().create(true).append(true).open(log).expect("cannot open the log");
        command.stdout(log.try_clone().expect("cannot share the log")).stderr(log);
        Self(command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")))
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    /// `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().expect("cannot wait for a child")
    }

    /// Does nothing once the process has ended, when its id may be another's.
    pub fn signal(&mut self, signal: Signal) {
        if self.exit_status().is_none() {
            kill(Pid::from_raw(self.id() as i32), signal).expect("cannot signal a child");
        }
    }

    /// User and system time so far, with that of threads that have ended.
    #[cfg(target_os = "linux")]
    pub fn cpu_time(&self) -> Duration {
        let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
        // SAFETY: both calls only write to the places given.
        let is_read = unsafe {
            libc::clock_getcpuclockid(self.id() as i32, &raw mut clock) == 0
                && libc::clock_gettime(clock, &raw mut time) == 0
        };
        assert!(is_read, "the process has ended");
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    #[cfg(not(target_os = "linux"))]
    pub fn cpu_time(&self) -> Duration {
        panic!("the CPU time of another process is known only on Linux")
    }

    /// The same for the living threads of this name, of which there must be one, to 10 ms. Linux only.
    pub fn thread_cpu_time(&self, name: &str) -> Duration {
        let threads = fs::read_dir(format!("/proc/{}/task", self.id())).expect("the process has ended");
        let ticks_of = |stat: String| {
            let (id_and_name, fields) = stat.rsplit_once(')')?;
            let ticks = fields.split_whitespace().skip(11).take(2).map(|field| field.parse::<u64>().expect("ticks"));
            (id_and_name.split_once('(')?.1 == name).then(|| ticks.sum::<u64>())
        };
        let stats = threads.flatten().filter_map(|thread| fs::read_to_string(thread.path().join("stat")).ok());
        let ticks = stats.filter_map(ticks_of).reduce(|sum, ticks| sum + ticks);
        Duration::from_millis(10 * ticks.unwrap_or_else(|| panic!("no thread is named {name}")))
    }

    /// The most bytes that were resident at once. Linux only.
    pub fn peak_memory(&self) -> u64 {
        let status = self.proc_file("status");
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).expect("the process has ended");
        1024 * line.trim_end_matches("kB").trim().parse::<u64>().expect("a size")
    }

    fn proc_file(&self, name: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{name}", self.id())).expect("the process has ended")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
