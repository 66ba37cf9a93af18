//! Checks the PEM text of a client's TLS settings. No error quotes that text, as it may be a private key.

use rangebase_proto::{Error, Result};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, InconsistentKeys, RootCertStore};
use std::sync::Arc;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const AUTHORITY: &str = "the TLS authority";
const CERTIFICATE: &str = "the client certificate";
const KEY: &str = "the client key";

/// Text that should be PEM.
#[derive(Clone)]
pub(crate) struct Pem(Vec<u8>);

impl Pem {
    /// Drops byte order marks, which would hide a section. A bundle of several files may have one before each.
    pub fn new(text: &[u8]) -> Self {
        let lines = text.split_inclusive(|&byte| byte == b'\n');
        Self(lines.flat_map(|line| line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line)).copied().collect())
    }

    fn certificates(&self, subject: &str) -> Result<Vec<CertificateDer<'static>>> {
        let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&self.0).collect();
        found.ok().filter(|found| !found.is_empty()).ok_or_else(|| self.unusable(subject, "CERTIFICATE-----"))
    }

    fn key(&self) -> Result<PrivateKeyDer<'static>> {
        PrivateKeyDer::from_pem_slice(&self.0).map_err(|_| self.unusable(KEY, "PRIVATE KEY-----"))
    }

    /// Says what the text is instead. `label` ends the first line of the section that was wanted.
    fn unusable(&self, subject: &str, label: &str) -> Error {
        let text = String::from_utf8_lossy(&self.0);
        let text = text.trim();
        let flaw = match self.0[..] {
            _ if text.is_empty() => "is empty",
            [0x30, 0x81..=0x83, ..] => "is DER, and must be PEM: `openssl x509` and `openssl pkey` convert it",
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "is UTF-16 text: save it as UTF-8",
            _ if subject == KEY && text.contains("ENCRYPTED") => "is encrypted: `openssl pkey` decrypts it",
            _ if subject != KEY && text.contains("BEGIN TRUSTED CERTIFICATE") => {
                "is in OpenSSL's own form, TRUSTED CERTIFICATE: `openssl x509` converts it"
            }
            _ if text.contains(label) => "is damaged PEM text: check its line breaks, and that it is whole",
            _ if text.contains("PRIVATE KEY-----") => "is a private key, and must be a certificate",
            _ if text.contains("CERTIFICATE-----") => "is a certificate, and must be a private key",
            _ if text.contains("-----BEGIN") => "is PEM text of another kind",
            _ if !text.contains('\n') && text.contains(['/', '\\', '.']) => {
                "looks like a path, and must be PEM text: read the file, and pass what it holds"
            }
            _ => "is not PEM text",
        };
        Error::invalid(format!("{subject} {flaw}"))
    }
}

/// The same settings twice: tonic's for calls, and rustls's to find out why a connection fails.
pub(crate) fn configure(
    authority: &Pem,
    identity: Option<&(Pem, Pem)>,
) -> Result<(ClientTlsConfig, Arc<ClientConfig>)> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authority.certificates(AUTHORITY)?);
    if roots.is_empty() {
        return Err(Error::invalid(format!("{AUTHORITY} holds no certificate that can be read")));
    }
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is what tonic falls back on")]
    let provider =
        CryptoProvider::get_default().cloned().unwrap_or_else(|| rustls::crypto::ring::default_provider().into());
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| Error::invalid(format!("TLS cannot be set up: {error}")))?;
    let builder = builder.with_root_certificates(roots);

    let mut for_calls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(&authority.0));
    let mut config = match identity {
        Some((certificate, key)) => {
            for_calls = for_calls.identity(Identity::from_pem(&certificate.0, &key.0));
            builder.with_client_auth_cert(certificate.certificates(CERTIFICATE)?, key.key()?).map_err(misfit)?
        }
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols.push(b"h2".into());
    // A resumed session would skip the check of certificates.
    config.resumption = rustls::client::Resumption::disabled();
    Ok((for_calls, config.into()))
}

fn misfit(error: rustls::Error) -> Error {
    Error::invalid(match error {
        rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch) => format!("{KEY} is not that of {CERTIFICATE}"),
        rustls::Error::InvalidCertificate(reason) if reason.to_string().contains("UnsupportedCertVersion") => {
            format!("{CERTIFICATE} must be of X.509 version 3: `openssl x509` makes that with -extfile")
        }
        rustls::Error::InvalidCertificate(reason) => format!("{CERTIFICATE} cannot be read: {reason}"),
        _ => format!("{KEY} cannot be used: {error}"),
    })
}
