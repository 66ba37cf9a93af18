//! A server's certificate, key and authority, for the ports that it serves and the servers that it calls.

use crate::config::{self, Config};
use anyhow::{Context, Result, ensure};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use std::path::Path;
use std::sync::Arc;
use tokio_rustls::TlsAcceptor;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

/// TLS for the gRPC port, the HTTP port and calls to other servers. The main thread loads it, which blocks on files.
pub struct Tls {
    pub grpc: TlsAcceptor,
    pub http: TlsAcceptor,
    pub dialing: ClientTlsConfig,
}

impl Tls {
    /// Also checks the certificate as other servers and clients of `host` will, so that a wrong one stops this server
    /// now, with its cause, instead of failing their handshakes later.
    pub fn load(config: &Config, files: &config::Tls, host: &str) -> Result<Self> {
        let cert_pem = config.read(&files.cert, "the TLS certificate")?;
        let key_pem = config.read(&files.key, "the TLS key")?;
        let ca_pem = config.read(&files.ca, "the TLS authority")?;
        let (cert_name, key_name, ca_name) = (files.cert.display(), files.key.display(), files.ca.display());
        let chain = certificates(&cert_pem, &files.cert)?;
        let key = PrivateKeyDer::from_pem_slice(key_pem.as_bytes())
            .ok()
            .with_context(|| format!("{key_name} holds no unencrypted PEM private key"))?;
        let mut roots = RootCertStore::empty();
        for authority in certificates(&ca_pem, &files.ca)? {
            roots.add(authority).with_context(|| format!("{ca_name} is no certificate authority"))?;
        }
        let roots = Arc::new(roots);

        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is what the gRPC and S3 clients use")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let clients = || WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
        WebPkiServerVerifier::builder_with_provider(roots.clone(), provider.clone())
            .build()?
            .verify_server_cert(&chain[0], &chain[1..], &ServerName::try_from(host)?, &[], UnixTime::now())
            .with_context(|| format!("{cert_name} is no certificate for the advertised host {host} under {ca_name}"))?;
        clients()
            .build()?
            .verify_client_cert(&chain[0], &chain[1..], UnixTime::now())
            .with_context(|| format!("{cert_name} must also allow clientAuth, as servers call each other with it"))?;

        let acceptor = |verifier, protocols: &[&str]| -> Result<TlsAcceptor> {
            let mut server = ServerConfig::builder_with_provider(provider.clone())
                .with_safe_default_protocol_versions()?
                .with_client_cert_verifier(verifier)
                .with_single_cert(chain.clone(), key.clone_key())
                .with_context(|| format!("{key_name} is not the key of {cert_name}"))?;
            server.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
            Ok(Arc::new(server).into())
        };
        let (grpc_clients, http_clients) = if files.require_client_cert {
            (clients().build()?, clients().build()?)
        } else {
            // A browser that is offered the choice interrupts its user with it.
            (clients().allow_unauthenticated().build()?, WebPkiClientVerifier::no_client_auth())
        };
        Ok(Self {
            grpc: acceptor(grpc_clients, &["h2"])?,
            http: acceptor(http_clients, &["h2", "http/1.1"])?,
            dialing: ClientTlsConfig::new()
                .ca_certificate(Certificate::from_pem(ca_pem))
                .identity(Identity::from_pem(cert_pem, key_pem)),
        })
    }
}

fn certificates(pem: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>().unwrap_or_default();
    ensure!(!found.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(found)
}
