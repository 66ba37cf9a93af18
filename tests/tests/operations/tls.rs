//! TLS between servers, and towards clients.

use crate::secured::{ADMIN, Secrets, http};
use rangebase_proto::Empty;
use rangebase_proto::admin_client::AdminClient;
use rangebase_proto::net::Dialer;
use rangebase_tests::{Cluster, Node, command, rangebase, run, wait_until};
use tokio::net::TcpStream;

async fn is_served(dialer: Dialer, address: &str) -> bool {
    AdminClient::new(dialer.dial(address).unwrap()).list_tables(Empty {}).await.is_ok()
}

#[tokio::test]
async fn a_secured_cluster_replicates_and_fails_over() {
    let secrets = Secrets::new();
    let mut cluster = secrets.cluster().masters(3).servers(2).start().await;
    cluster.cli(&["create", "t", "f"]).await.ok();
    cluster.cli(&["put", "t", "row", "f:q", "secret"]).await.ok();

    // The third replica travels as a snapshot, by a service of its own.
    cluster.add_server().await;
    wait_until("a third replica", async || {
        let regions = cluster.cli(&["regions", "t", "--format", "json"]).await.json();
        regions[0]["replicas"].as_array().unwrap().len() == 3
    })
    .await;
    cluster.wait_healthy().await;

    cluster.leader_of("t", "row").await.kill();
    cluster.leading_master().await.kill();
    assert_eq!(cluster.cli(&["get", "t", "row", "f:q", "--raw"]).await.ok().trim_end(), "secret");
}

#[tokio::test]
async fn plain_text_and_other_authorities_get_nowhere() {
    let (secrets, others) = (Secrets::new(), Secrets::new());
    let cluster = secrets.cluster().start().await;
    let address = cluster.address();
    // A caller that never begins its handshake holds nobody else up.
    let _silent = TcpStream::connect(&address).await.unwrap();

    assert!(is_served(secrets.dialer(Some(ADMIN), None), &address).await);
    assert!(!is_served(Dialer::default().with_token(ADMIN).unwrap(), &address).await);
    assert!(!is_served(secrets.dialer(Some(ADMIN), Some(others.identity("server"))), &address).await);
    let plain = http().build().unwrap().get(format!("http://{}/health", cluster.servers[0].port("http")));
    let refusal = plain.bearer_auth(ADMIN).send().await.unwrap();
    assert_eq!(
        (refusal.status().as_u16(), refusal.text().await.unwrap()),
        (400, "this port needs TLS: use https://\n".into())
    );

    let failure = async |flags: &[&str]| {
        let mut command = rangebase(&["--cluster", &address, "--timeout", "2s", "tables"]);
        command.args(flags);
        run(command, b"").await.failed()
    };
    let other_authority = ["--tls-ca", &others.path("ca.pem")];
    let (without_tls, untrusted) = tokio::join!(failure(&[]), failure(&other_authority));
    assert!(without_tls.contains("needs TLS"), "{without_tls}");
    assert!(untrusted.contains("certificate"), "{untrusted}");
}

#[tokio::test]
async fn client_certificates_can_be_required() {
    let secrets = Secrets::new();
    let certified = secrets.dialer(None, Some(secrets.identity("client")));
    let [ca, cert, key] = ["ca.pem", "client.pem", "client.key"].map(|file| secrets.path(file));
    let cluster = Cluster::builder()
        .config(&(secrets.tls_table("server") + "require_client_cert = true"))
        .credentials(certified, &["--tls-ca", &ca, "--tls-cert", &cert, "--tls-key", &key])
        .start()
        .await;
    cluster.cli(&["create", "t", "f"]).await.ok();
    assert!(!is_served(secrets.dialer(None, None), &cluster.address()).await);

    let url = format!("https://{}/health", cluster.servers[0].port("http"));
    let pem = secrets.read("client.pem") + &secrets.read("client.key");
    let certified = secrets.https().identity(reqwest::Identity::from_pem(pem.as_bytes()).unwrap());
    assert!(certified.build().unwrap().get(&url).send().await.unwrap().status().is_success());
    assert!(secrets.https().build().unwrap().get(&url).send().await.is_err());
}

#[tokio::test]
async fn the_secrets_and_configuration_of_the_manual_work() {
    let folder = tempfile::TempDir::new().unwrap();
    let mut make = command(concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/make-secrets"));
    make.arg(folder.path()).arg("127.0.0.1");
    let host = run(make, b"").await.ok();
    let file = |name: &str| format!("{}/{name}", host.trim_end());

    let (ca, writer) = (file("ca.pem"), file("writer.token"));
    let builder = Cluster::builder().servers(1).flags(&["--config", &file("rangebase.toml")]);
    let cluster = builder.credentials(Dialer::default(), &["--tls-ca", &ca, "--token-file", &writer]).prepare();
    futures::future::join_all(cluster.nodes().map(Node::start)).await;
    cluster.cli(&["status", "--wait", "2m"]).await.ok();
    assert!(cluster.cli(&["create", "t", "f"]).await.failed().contains("needs admin rights"));
}
