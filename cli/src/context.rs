//! The flags that every client command takes, and the connection that they describe.

use crate::output::{self, Format};
use anyhow::{Context as _, Result, ensure};
use clap::Args;
use futures::future::BoxFuture;
use indicatif::ProgressBar;
use rangebase_client::{Client, ClientBuilder, Tls};
use rangebase_proto::DEFAULT_ADDRESS;
use rangebase_tools::{Observer, values};
use std::io::{BufRead, IsTerminal, Write};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Args, Clone)]
#[command(next_help_heading = "Connection and output")]
pub struct GlobalFlags {
    /// The masters' addresses [default: 127.0.0.1:7460]
    #[arg(long, global = true, env = "RANGEBASE_CLUSTER", value_name = "A,B,C")]
    pub cluster: Option<String>,
    /// Tables for people, or one JSON object a line for programs [default: table]
    #[arg(long, global = true, ignore_case = true)]
    pub format: Option<Format>,
    /// How long one request may take, retries included [default: 10s]
    #[arg(long, global = true, value_name = "DURATION", value_parser = values::timeout)]
    pub timeout: Option<Duration>,
    /// The access token; other users of the host can read a command line, so prefer --token-file
    #[arg(long, global = true, env = "RANGEBASE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file that holds the access token; it comes before --token
    #[arg(long, global = true, env = "RANGEBASE_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Connect with TLS, trusting this authority's PEM certificate
    #[arg(long, global = true, env = "RANGEBASE_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// This client's PEM certificate
    #[arg(long, global = true, env = "RANGEBASE_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// This client's PEM private key
    #[arg(long, global = true, env = "RANGEBASE_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
}

impl GlobalFlags {
    pub fn masters(&self) -> &str {
        self.cluster.as_deref().filter(|list| !list.is_empty()).unwrap_or(DEFAULT_ADDRESS)
    }

    fn builder(&self) -> Result<ClientBuilder> {
        let mut builder = Client::builder(self.masters()).telemetry(false);
        let token = match &self.token_file {
            Some(path) => Some(read("--token-file", path)?),
            None => self.token.clone().filter(|token| !token.is_empty()),
        };
        if let Some(token) = token {
            builder = builder.token(token);
        }
        let authority = |path| read_pem("--tls-ca", path).map(Tls::new);
        Ok(match (&self.tls_ca, &self.tls_cert, &self.tls_key) {
            (None, None, None) => builder,
            (Some(ca), None, None) => builder.tls(authority(ca)?),
            (Some(ca), Some(cert), Some(key)) => {
                builder.tls(authority(ca)?.identity(read_pem("--tls-cert", cert)?, read_pem("--tls-key", key)?))
            }
            _ => return Err(values::usage("--tls-cert and --tls-key go together, and need --tls-ca")),
        })
    }
}

fn read(flag: &str, path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {flag} {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The client checks the rest, but cannot name the file.
fn read_pem(flag: &str, path: &Path) -> Result<Vec<u8>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {flag} {}", path.display()))?;
    let hint = if matches!(bytes[..], [0x30, 0x81..=0x83, ..]) { ", but DER: openssl converts it" } else { "" };
    ensure!(
        String::from_utf8_lossy(&bytes).contains("-----BEGIN"),
        "{flag} {} is not a PEM file{hint}",
        path.display()
    );
    Ok(bytes)
}

/// What a command runs with: a tool's context, and the flags. It connects at its first call.
pub struct Context {
    pub format: Format,
    pub timeout: Duration,
    tools: rangebase_tools::Context,
}

impl Context {
    pub fn new(settings: &GlobalFlags, in_shell: bool) -> Result<Self> {
        let timeout = settings.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let client = settings.builder()?.timeout(timeout).connect_lazy()?;
        let tools = rangebase_tools::Context { client, observer: Arc::new(Terminal { in_shell }) };
        Ok(Self { format: settings.format.unwrap_or_default(), timeout, tools })
    }
}

impl Deref for Context {
    type Target = rangebase_tools::Context;

    fn deref(&self) -> &Self::Target {
        &self.tools
    }
}

struct Terminal {
    in_shell: bool,
}

impl Observer for Terminal {
    fn note(&self, text: &str) {
        output::note(text);
    }

    fn note_delay(&self, text: &str) {
        if std::io::stderr().is_terminal() {
            output::note(text);
        }
    }

    fn progress(&self, total_bytes: Option<u64>) -> ProgressBar {
        output::progress(total_bytes)
    }

    /// Ctrl-C or SIGTERM. A signal that was once caught no longer ends the process, so a shell leaves SIGTERM alone.
    fn interruption(&self) -> Result<BoxFuture<'static, ()>> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(if self.in_shell { SignalKind::interrupt() } else { SignalKind::terminate() })?;
        Ok(Box::pin(async move {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        }))
    }
}

/// The `--yes` of a command that destroys data.
#[derive(Args)]
pub struct Consent {
    /// Do not ask before destroying data
    #[arg(long, short)]
    pub yes: bool,
}

impl Consent {
    /// Succeeds if the user agrees to `deed`, which completes "This will ...".
    pub fn obtain(&self, deed: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        let input = std::io::stdin();
        ensure!(input.is_terminal(), "this would {deed}: add --yes to go ahead");
        write!(std::io::stderr(), "This will {deed}. Go ahead? [y/N] ")?;
        let mut answer = String::new();
        input.lock().read_line(&mut answer)?;
        ensure!(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()), "nothing was changed");
        Ok(())
    }
}
