//! The `rangebase` binary: flags, output and the shell. The servers and the tools that it runs are libraries.

mod bench;
mod commands;
mod context;
mod output;
mod server;
mod shell;

use anyhow::Result;
use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use context::{Context, GlobalFlags};
use rangebase_tools::values::usage;
use std::io::Write;
use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const EXAMPLES: &str = "\
Start here:
  rangebase standalone --data ./data &
  rangebase create users info
  rangebase put users alice info:city Oslo
  rangebase scan users

Bytes are typed and printed as UTF-8 text, with \\xNN for anything else and for the backslash.";

/// A wide-column database in one binary
#[derive(Parser)]
#[command(name = "rangebase", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    settings: GlobalFlags,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Server(server::Command),
    #[command(flatten)]
    Client(commands::Command),
    /// Type these commands at a prompt, with history and completion
    Shell,
    /// Measure a cluster with YCSB's workloads
    #[command(subcommand)]
    Bench(bench::Command),
    /// Print a completion script for bash, zsh, fish or another shell
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    let matches = Cli::command().get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    output::conclude(run(cli, &matches))
}

fn run(Cli { command, settings }: Cli, matches: &ArgMatches) -> Result<()> {
    match command {
        Command::Server(command) => {
            refuse_client_credentials(matches)?;
            server::run(command, settings.cluster)
        }
        Command::Client(command) => block_on(async { command.run(&Context::new(&settings, false)?).await }),
        Command::Shell => shell::run(settings),
        Command::Bench(command) => block_on(async { bench::run(command, &Context::new(&settings, false)?).await }),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "rangebase", &mut script);
            Ok(std::io::stdout().write_all(&script)?)
        }
    }
}

fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(work);
    // A thread may still be waiting for standard input.
    runtime.shutdown_background();
    result
}

/// A server that ignored `--tls-cert` would run unprotected while its operator believed otherwise.
fn refuse_client_credentials(matches: &ArgMatches) -> Result<()> {
    let flags = ["token", "token_file", "tls_ca", "tls_cert", "tls_key"];
    match flags.iter().find(|flag| matches.value_source(flag) == Some(ValueSource::CommandLine)) {
        Some(flag) => {
            let flag = flag.replace('_', "-");
            Err(usage(format!("--{flag} is for clients: a server takes TLS and tokens from its --config file")))
        }
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Cli::command().debug_assert();
    }
}
