//! The benchmarks in `bin/` measure clusters of real processes. `docs/performance.md` says how to run each.

use std::process::ExitCode;

/// Prints each figure beside its target, and remembers whether any was missed.
#[derive(Default)]
pub struct Targets {
    missed: bool,
}

impl Targets {
    pub fn report(&mut self, figure: String, target: &str, met: bool) {
        println!("{figure} (target: {target}): {}", if met { "met" } else { "MISSED" });
        self.missed |= !met;
    }

    pub fn exit_code(&self) -> ExitCode {
        if self.missed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }
}
