//! Certificates and tokens for a secured cluster, and the ways to call one with or without them.

use rangebase_proto::net::{Connection, Dialer};
use rangebase_tests::{Builder, Cluster};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair};
use std::fs;
use tempfile::TempDir;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

pub const SERVER: &str = "token-of-the-servers";
pub const ADMIN: &str = "token-of-an-administrator";
pub const WRITER: &str = "token-of-a-writer";
pub const READER: &str = "token-of-a-reader";
pub const WRONG: &str = "token-of-a-stranger";

/// An authority with a folder that holds `ca.pem`, the certificates `server` and `client`, and the token files.
pub struct Secrets {
    folder: TempDir,
    authority: CertifiedIssuer<'static, KeyPair>,
}

impl Secrets {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test authority");
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let secrets = Self { folder: TempDir::new().unwrap(), authority };
        secrets.write("ca.pem", &secrets.authority.pem());
        secrets.issue("server", "127.0.0.1", |_| {});
        secrets.issue("client", "someone", |params| {
            params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth]
        });
        for (name, token) in [("server", SERVER), ("admin", ADMIN), ("write", WRITER), ("read", READER)] {
            secrets.write(&format!("{name}.token"), &format!("{token}\n"));
        }
        secrets
    }

    /// Writes `NAME.pem` and `NAME.key`.
    pub fn issue(&self, name: &str, host: &str, change: impl FnOnce(&mut CertificateParams)) {
        let mut params = CertificateParams::new([host.to_owned()]).unwrap();
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        change(&mut params);
        let key = KeyPair::generate().unwrap();
        self.write(&format!("{name}.pem"), &params.signed_by(&key, &self.authority).unwrap().pem());
        self.write(&format!("{name}.key"), &key.serialize_pem());
    }

    pub fn path(&self, file: &str) -> String {
        self.folder.path().join(file).to_str().unwrap().to_owned()
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }

    pub fn write(&self, file: &str, text: &str) {
        fs::write(self.path(file), text).unwrap();
    }

    /// The `[tls]` table, for the named certificate.
    pub fn tls_table(&self, name: &str) -> String {
        let [cert, key, ca] = [&format!("{name}.pem"), &format!("{name}.key"), "ca.pem"].map(|file| self.path(file));
        format!("[tls]\ncert = {cert:?}\nkey = {key:?}\nca = {ca:?}\n")
    }

    /// The `[auth]` table, with one token for each level of rights.
    pub fn auth_table(&self) -> String {
        let tokens = ["admin", "write", "read"].map(|rights| {
            let file = self.path(&format!("{rights}.token"));
            format!("{{ name = {rights:?}, rights = {rights:?}, token_file = {file:?} }}")
        });
        format!("[auth]\nserver_token_file = {:?}\ntokens = [{}]\n", self.path("server.token"), tokens.join(", "))
    }

    /// A cluster with TLS and tokens, which the harness enters as an administrator.
    pub fn cluster(&self) -> Builder {
        let flags = ["--tls-ca", &self.path("ca.pem"), "--token-file", &self.path("admin.token")];
        let builder = Cluster::builder().config(&self.tls_table("server")).config(&self.auth_table());
        builder.credentials(self.dialer(Some(ADMIN), None), &flags)
    }

    pub fn identity(&self, name: &str) -> Identity {
        Identity::from_pem(self.read(&format!("{name}.pem")), self.read(&format!("{name}.key")))
    }

    pub fn dialer(&self, token: Option<&str>, identity: Option<Identity>) -> Dialer {
        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(self.read("ca.pem")));
        let dialer = Dialer::default().with_tls(identity.into_iter().fold(tls, ClientTlsConfig::identity));
        token.into_iter().try_fold(dialer, Dialer::with_token).unwrap()
    }

    pub fn https(&self) -> reqwest::ClientBuilder {
        http().add_root_certificate(reqwest::Certificate::from_pem(self.read("ca.pem").as_bytes()).unwrap())
    }
}

pub fn http() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false)
}

/// Calls any RPC with no message, which changes nothing, and returns how the call begins.
pub async fn knock(connection: &Connection, path: &str) -> tonic::Code {
    let mut grpc = tonic::client::Grpc::new(connection.clone());
    if grpc.ready().await.is_err() {
        return tonic::Code::Unavailable;
    }
    let codec = tonic_prost::ProstCodec::<(), ()>::default();
    let answer = grpc.streaming(tonic::Request::new(futures::stream::empty()), path.parse().unwrap(), codec).await;
    answer.map_or_else(|status| status.code(), |_| tonic::Code::Ok)
}
