//! Connecting to a cluster.

use crate::Result;
use crate::raw::tls::{self, Pem};
use crate::raw::{Connector, Session};
use rangebase_proto::net::Dialer;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// A handle on a cluster. Make one per process and clone it: clones share connections and cached routes.
#[derive(Clone)]
pub struct Client {
    pub(crate) session: Arc<Session>,
    pub(crate) timeout: Duration,
}

impl Client {
    /// Connects with the default settings. `masters` is `HOST:PORT`, with commas between several.
    pub async fn connect(masters: &str) -> Result<Self> {
        Self::builder(masters).connect().await
    }

    /// Starts on a client with other settings.
    ///
    /// ```no_run
    /// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
    /// use rangebase_client::{Client, Tls};
    /// use std::time::Duration;
    ///
    /// let client = Client::builder("m1:7460,m2:7460,m3:7460")
    ///     .timeout(Duration::from_secs(5))
    ///     .tls(Tls::new(std::fs::read("ca.pem")?))
    ///     .token(std::env::var("RANGEBASE_TOKEN")?)
    ///     .zone("eu-west-1a")
    ///     .connect()
    ///     .await?;
    /// # Ok(()) }
    /// ```
    pub fn builder(masters: &str) -> ClientBuilder {
        let masters = masters.split(',').map(str::trim).filter(|address| !address.is_empty());
        let masters = masters.map(str::to_owned).collect();
        ClientBuilder { masters, timeout: DEFAULT_TIMEOUT, token: None, tls: None, zone: None, telemetry: true }
    }

    /// A clone whose requests have another timeout.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { session: self.session.clone(), timeout }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Client").field("masters", &self.session.master_addresses()).finish_non_exhaustive()
    }
}

/// The settings of a [`Client`].
#[derive(Clone)]
#[must_use]
pub struct ClientBuilder {
    masters: Vec<String>,
    timeout: Duration,
    token: Option<String>,
    tls: Option<Tls>,
    zone: Option<String>,
    telemetry: bool,
}

impl ClientBuilder {
    /// How long one request may take, retries included. In a scan it holds for each page. The default is 10 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// The token to present to a secured cluster. White space around it is ignored.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.token = Some(token.into());
        self
    }

    /// Encrypts every connection.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.tls = Some(tls);
        self
    }

    /// The zone that this process runs in. Stale reads prefer replicas there.
    pub fn zone(mut self, zone: impl Into<String>) -> Self {
        self.zone = Some(zone.into());
        self
    }

    /// Whether the client emits `tracing` spans and events, and `metrics`. It does by default, which costs next to
    /// nothing while no subscriber or recorder is installed.
    pub fn telemetry(mut self, enabled: bool) -> Self {
        self.telemetry = enabled;
        self
    }

    /// Returns once the leading master has answered.
    pub async fn connect(self) -> Result<Client> {
        let client = self.connect_lazy()?;
        client.admin().list_namespaces().await?;
        Ok(client)
    }

    /// Checks the settings, and returns at once. The first call connects, and reports a wrong address.
    pub fn connect_lazy(self) -> Result<Client> {
        let mut dialer = Dialer::default();
        if let Some(token) = &self.token {
            dialer = dialer.with_token(token.trim())?;
        }
        let configure = |Tls { authority, identity }| tls::configure(&authority, identity.as_ref());
        let (for_calls, for_diagnosis) = self.tls.map(configure).transpose()?.unzip();
        let connector = Connector::for_application(for_calls.into_iter().fold(dialer, Dialer::with_tls), for_diagnosis);
        Ok(Client {
            session: Session::open(self.masters, connector, self.zone, self.telemetry)?,
            timeout: self.timeout,
        })
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("ClientBuilder").field("masters", &self.masters).finish_non_exhaustive()
    }
}

/// TLS settings, from PEM text: what the files hold, and not their paths. Connecting checks the text.
#[derive(Clone)]
#[must_use]
pub struct Tls {
    authority: Pem,
    /// The certificate and its key.
    identity: Option<(Pem, Pem)>,
}

impl Tls {
    /// Trusts servers whose certificates this authority signed.
    pub fn new(ca_pem: impl AsRef<[u8]>) -> Self {
        Self { authority: Pem::new(ca_pem.as_ref()), identity: None }
    }

    /// Presents a client certificate.
    pub fn identity(self, certificate_pem: impl AsRef<[u8]>, key_pem: impl AsRef<[u8]>) -> Self {
        Self { identity: Some((Pem::new(certificate_pem.as_ref()), Pem::new(key_pem.as_ref()))), ..self }
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Tls").finish_non_exhaustive()
    }
}
