//! Errors name the real cause, and one that no retry can mend does not wait for the timeout.

use crate::secured::{ADMIN, Secrets, WRONG};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::join_all;
use rangebase_client::ErrorKind::{self, InvalidArgument, OutcomeUnknown, Unauthenticated, Unavailable};
use rangebase_client::{Client, ClientBuilder, Error, Get, Scan, Schema, Table, Tls, internal};
use rangebase_proto::MoveRegion;
use rangebase_proto::change_request::Kind;
use rangebase_tests::{Cluster, Node, PATIENCE, Port, rangebase, run, wait_for, wait_until};
use rcgen::{ExtendedKeyUsagePurpose, date_time_ymd};
use std::time::Duration;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

const SHORT: Duration = Duration::from_secs(1);

fn client(masters: &str) -> ClientBuilder {
    Client::builder(masters).timeout(PATIENCE)
}

fn trusting(secrets: &Secrets) -> Tls {
    Tls::new(secrets.read("ca.pem"))
}

fn presenting(tls: Tls, secrets: &Secrets, name: &str) -> Tls {
    tls.identity(secrets.read(&format!("{name}.pem")), secrets.read(&format!("{name}.key")))
}

#[track_caller]
fn assert_error(error: &Error, kind: ErrorKind, cause: &str) {
    println!("{:?}: {error}", error.kind());
    assert!(error.kind() == kind && error.to_string().contains(cause), "{:?}: {error}", error.kind());
}

/// A read and a change both fail for good, and not because their time is up.
async fn assert_rejected(builder: ClientBuilder, kind: ErrorKind, cause: &str) {
    let change = builder.clone().connect_lazy().unwrap().create_table(Schema::new("never").family("f")).await;
    for error in [builder.connect().await.unwrap_err(), change.unwrap_err()] {
        assert_error(&error, kind, cause);
        assert!(!error.is_retryable() && !error.to_string().contains("within"), "{error}");
    }
}

/// Whether `message` gives `cause`, and names the `absent` nodes and none of the others in `group`.
fn blames(message: &str, cause: &str, group: &[Node], absent: &[&Node], how: &str) -> bool {
    println!("{message}");
    let is_fair = |node: &Node| match absent.iter().any(|absent| absent.name() == node.name()) {
        true => message.contains(&format!("{} {how}", node.address())),
        false => !message.contains(&node.address()),
    };
    message.contains(cause) && group.iter().all(is_fair)
}

/// Waits until each kind of request blames the absent servers. A lease serves reads for a moment after they go.
async fn wait_blamed(cluster: &Cluster, table: &Table, cause: &str, absent: &[&Node], how: &str) {
    let table = table.with_timeout(SHORT);
    let is_fair = |message: &str| blames(message, cause, &cluster.servers, absent, how);
    wait_until("every request to name the absent servers", async || {
        let (get, scan, count, put, cli) = tokio::join!(
            table.get("r"),
            table.scan(Scan::all()).into_vec(),
            table.count(Scan::all()),
            table.put("r", "f", "q", "v"),
            cluster.cli(&["get", "t", "r", "--timeout", "1s"]),
        );
        let reads = [get.err(), scan.err(), count.err()];
        reads
            .iter()
            .all(|read| read.as_ref().is_some_and(|error| error.kind() == Unavailable && is_fair(&error.to_string())))
            && put
                .is_err_and(|error| matches!(error.kind(), Unavailable | OutcomeUnknown) && is_fair(&error.to_string()))
            && is_fair(&cli.stderr)
    })
    .await;
}

async fn table_with_a_row(cluster: &Cluster) -> Table {
    cluster.admin().change(Kind::PauseBalancer(true)).await.unwrap();
    cluster.client().create_table(Schema::new("t").family("f")).await.unwrap();
    let table = client(&cluster.address()).connect().await.unwrap().table("t").await.unwrap();
    table.put("r", "f", "q", "v").await.unwrap();
    table
}

fn all_but<'a>(nodes: &'a [Node], spared: &Node) -> Vec<&'a Node> {
    nodes.iter().filter(|node| node.name() != spared.name()).collect()
}

#[tokio::test]
async fn a_region_without_a_majority_names_the_servers_that_are_gone() {
    let cluster = Cluster::builder().servers(3).start().await;
    let table = table_with_a_row(&cluster).await;
    let leader = cluster.leader_of("t", "r").await;
    let followers = all_but(&cluster.servers, leader);

    // The leader takes this write and cannot commit it, so it is as silent as the two that are frozen.
    followers.iter().for_each(|node| node.freeze());
    let held = table.with_timeout(SHORT).put("r", "f", "q", "held").await.unwrap_err();
    assert_error(&held, OutcomeUnknown, "no majority");
    wait_blamed(&cluster, &table, "no majority", &followers, "does not answer").await;

    followers.iter().for_each(|node| node.kill());
    wait_blamed(&cluster, &table, "no majority", &followers, "is down").await;

    leader.kill();
    wait_blamed(&cluster, &table, "no majority", &Vec::from_iter(&cluster.servers), "is down").await;
    assert_error(&table.with_timeout(SHORT / 4).put("r", "f", "q", "v").await.unwrap_err(), Unavailable, "is down");

    // The survivor is a follower this time, and goes on naming the dead leader for a while.
    cluster.start().await;
    table.put("r", "f", "q", "v").await.unwrap();
    let survivor = all_but(&cluster.servers, cluster.leader_of("t", "r").await)[0];
    let dead = all_but(&cluster.servers, survivor);
    dead.iter().for_each(|node| node.kill());
    wait_blamed(&cluster, &table, "no majority", &dead, "is down").await;
}

#[tokio::test]
async fn a_region_names_its_only_server_and_that_is_no_master() {
    let cluster = Cluster::builder().servers(1).start().await;
    let table = table_with_a_row(&cluster).await;
    let (master, server) = (&cluster.masters[0], &cluster.servers[0]);
    assert_rejected(client(&server.address()), InvalidArgument, "that is a region server").await;
    let asked = run(rangebase(&["tables", "--cluster", &server.address(), "--timeout", "2m"]), b"").await.failed();
    assert!(
        asked.contains(&format!("cannot use {} as a master: that is a region server", server.address())),
        "{asked}"
    );

    server.kill();
    wait_blamed(&cluster, &table, "has only one server", &[server], "is down").await;

    // A wrong address beside the right one does no harm, even while the right one is not up yet.
    master.kill();
    server.start().await;
    let both = client(&format!("{},{}", server.address(), master.address()));
    let early = both.clone().timeout(SHORT / 2).connect().await.unwrap_err();
    assert_error(&early, Unavailable, &master.address());
    let (connected, ()) = tokio::join!(both.connect(), master.start());
    assert!(connected.unwrap().table("t").await.unwrap().exists("r").await.unwrap());
}

#[tokio::test]
async fn masters_without_a_majority_name_those_that_are_gone() {
    let cluster = Cluster::builder().masters(3).start().await;
    let followers = all_but(&cluster.masters, cluster.leading_master().await);
    let client = client(&cluster.address()).timeout(SHORT).connect_lazy().unwrap();
    let wait_blamed = async |how| {
        let is_fair = |error: Error| blames(&error.to_string(), "no majority", &cluster.masters, &followers, how);
        wait_until("the absent masters to be named", async || {
            let (read, change) = tokio::join!(client.list_namespaces(), client.create_namespace("n"));
            read.is_err_and(|error| error.kind() == Unavailable && is_fair(error)) && change.is_err_and(is_fair)
        })
        .await;
    };
    followers.iter().for_each(|node| node.freeze());
    wait_blamed("does not answer").await;
    followers.iter().for_each(|node| node.kill());
    wait_blamed("is down").await;
}

#[tokio::test]
async fn a_port_for_another_protocol_is_named() {
    let cluster = Cluster::builder().port("hbase").port("thrift").port("zookeeper").start().await;
    let (server, tls) = (&cluster.servers[0], trusting(&Secrets::new()));
    wait_until("the gateways to serve", async || server.is_ready().await).await;
    for (port, name) in [("hbase", "HBase port"), ("thrift", "Thrift port"), ("zookeeper", "ZooKeeper port")] {
        // The ZooKeeper port hangs up on everybody until its gateway has seen the cluster ready.
        client(&server.port(port)).connect().await.unwrap_err();
        assert_rejected(client(&server.port(port)), InvalidArgument, name).await;
        assert_rejected(client(&server.port(port)).tls(tls.clone()), InvalidArgument, name).await;
    }
    assert_rejected(client(&server.port("http")), InvalidArgument, "an HTTP port").await;
    assert_rejected(client(&server.address()).tls(tls), InvalidArgument, "does not speak TLS").await;
    assert_rejected(client(&format!("http://{}", server.address())), InvalidArgument, "not a URL").await;

    let wrong = ["hbase", "thrift", "zookeeper", "http"].map(|port| server.port(port)).join(",");
    assert_rejected(client(&wrong), InvalidArgument, "Thrift port").await;
    let among_wrong = client(&format!("{wrong},{}", server.address())).connect_lazy().unwrap();
    among_wrong.create_table(Schema::new("t").family("f")).await.unwrap();
}

#[tokio::test]
async fn a_port_that_refuses_or_hangs_up_is_tried_until_the_timeout() {
    let (closed, listener) = (Port::reserve(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (hanging_up, tls) = (listener.local_addr().unwrap().to_string(), trusting(&Secrets::new()));
    let _stopping = AbortOnDropHandle::new(tokio::spawn(async move { while listener.accept().await.is_ok() {} }));
    let builders = [closed.address(), hanging_up].map(|address| client(&address).timeout(SHORT / 2));
    let builders = builders.into_iter().flat_map(|builder| [builder.clone().tls(tls.clone()), builder]);
    for outcome in join_all(builders.map(ClientBuilder::connect)).await {
        assert_error(&outcome.unwrap_err(), Unavailable, "within 500ms");
    }
}

#[tokio::test]
async fn wrong_credentials_are_named() {
    let (secrets, others) = (Secrets::new(), Secrets::new());
    let cluster = secrets.cluster().start().await;
    let (address, server) = (cluster.address(), &cluster.servers[0]);
    let admin = |address: &str| client(address).token(ADMIN).tls(trusting(&secrets));
    assert_rejected(admin(&address).tls(trusting(&others)), Unauthenticated, "not signed by the authority").await;
    assert_rejected(admin(&address.replace("127.0.0.1", "localhost")), Unauthenticated, "not valid for name").await;
    assert_rejected(admin(&address).token(WRONG), Unauthenticated, "token is not valid").await;
    assert_rejected(client(&address).token(ADMIN), Unauthenticated, "needs TLS").await;
    let console = server.port("http");
    for builder in [admin(&console), client(&console)] {
        assert_rejected(builder, InvalidArgument, "an HTTP port").await;
    }
    assert_rejected(admin(&console).token(WRONG), Unauthenticated, "an HTTP port").await;

    // One master's word on a token is enough.
    let down = Port::reserve();
    let one_down = admin(&format!("{},{address}", down.address()));
    assert_rejected(one_down.clone().token(WRONG), Unauthenticated, "token is not valid").await;
    // The master that is down might have another certificate, so it is waited for.
    let undecided = one_down.tls(trusting(&others)).timeout(SHORT).connect().await;
    assert_error(&undecided.unwrap_err(), Unauthenticated, "within 1s");

    // A server's own client outlasts a change of certificates.
    let own = internal::client(vec![address.clone()], others.dialer(Some(ADMIN), None), SHORT / 2).unwrap();
    assert_error(&own.list_namespaces().await.unwrap_err(), Unavailable, "within 500ms");

    let from_windows = |secrets: &Secrets, file| format!("\u{feff}{}", secrets.read(file).replace('\n', "\r\n"));
    let bundle = Tls::new(from_windows(&others, "ca.pem") + &from_windows(&secrets, "ca.pem"));
    let tls = bundle.identity(from_windows(&secrets, "client.pem"), from_windows(&secrets, "client.key"));
    admin(&address).tls(tls).connect().await.unwrap();
}

#[tokio::test]
async fn a_missing_or_refused_client_certificate_is_named() {
    let (secrets, others) = (Secrets::new(), Secrets::new());
    secrets.issue("expired", "someone", |params| params.not_after = date_time_ymd(2001, 1, 1));
    secrets.issue("unfit", "someone", |params| params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth]);
    let cluster = Cluster::builder().config(&(secrets.tls_table("server") + "require_client_cert = true"));
    let cluster = cluster.credentials(secrets.dialer(None, Some(secrets.identity("client"))), &[]).start().await;
    let tls = || trusting(&secrets);
    for (tls, cause) in [
        (tls(), "requires a client certificate"),
        (presenting(tls(), &others, "client"), "an authority that it distrusts"),
        (presenting(tls(), &secrets, "expired"), "has expired"),
        (presenting(tls(), &secrets, "unfit"), "does not allow clientAuth"),
    ] {
        assert_rejected(client(&cluster.address()).tls(tls), Unauthenticated, cause).await;
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn an_expired_server_certificate_is_named() {
    let secrets = Secrets::new();
    let now = date_time_ymd(1970, 1, 1) + std::time::UNIX_EPOCH.elapsed().unwrap();
    secrets.issue("server", "127.0.0.1", |params| params.not_after = now - Duration::from_secs(3600));
    // A server does not start with a certificate that has expired by its own clock.
    let cluster = Cluster::builder().masters(1).config(&secrets.tls_table("server")).prepare();
    cluster.install_shim_without_journal().await;
    cluster.masters[0].offset_clock(-7_200_000);
    cluster.masters[0].start().await;
    assert_rejected(client(&cluster.address()).tls(trusting(&secrets)), Unauthenticated, "certificate expired").await;
}

#[tokio::test]
async fn a_replica_with_another_certificate_fails_only_what_no_other_can_serve() {
    let (secrets, others) = (Secrets::new(), Secrets::new());
    let (ours, both) = (trusting(&secrets), secrets.read("ca.pem") + &others.read("ca.pem"));
    [&secrets, &others].iter().for_each(|secrets| secrets.write("ca.pem", &both));
    let builder = Cluster::builder().servers(3).config(&secrets.tls_table("server"));
    let cluster = builder.credentials(secrets.dialer(None, None), &[]).prepare();
    let estrange = |node: &Node| node.configure(|spec| spec.config = others.tls_table("server"));
    let (stranger, friend) = (&cluster.servers[0], &cluster.servers[1]);
    estrange(stranger);
    cluster.start().await;
    cluster.admin().change(Kind::PauseBalancer(true)).await.unwrap();
    cluster.client().create_table(Schema::new("t").family("f")).await.unwrap();
    let lead = async |node: &Node| {
        let region_id = cluster.route("t", "r").await.region.unwrap().id;
        let order = MoveRegion { region_id, to: node.address(), from: String::new() };
        cluster.admin().change(Kind::MoveRegion(order)).await.unwrap();
    };
    let open = async || client(&cluster.address()).tls(ours.clone()).connect().await.unwrap().table("t").await.unwrap();

    lead(stranger).await;
    let table = open().await;
    for _ in 0..3 {
        table.get(Get::new("r").max_staleness(PATIENCE)).await.unwrap();
    }
    let unserved = table.with_timeout(SHORT).get("r").await.unwrap_err();
    assert_error(&unserved, Unavailable, "certificate is not signed");
    assert!(unserved.to_string().contains(&stranger.address()), "{unserved}");
    let (count, ()) = tokio::join!(table.increment("r", "f", "n", 1), lead(friend));
    assert_eq!(count, Ok(1));

    cluster.servers.iter().for_each(estrange);
    join_all(cluster.servers[1..].iter().map(Node::restart)).await;
    let rejected = open().await.put("r", "f", "q", "v").await.unwrap_err();
    assert_error(&rejected, Unauthenticated, "as region servers: the server's certificate is not signed");
    stranger.kill();
    let rejected = open().await.get("r").await.unwrap_err();
    assert_error(&rejected, Unauthenticated, "as region servers: the server's certificate is not signed");
}

/// Passes each connection on to the address that `to` has when it comes.
async fn proxy(to: watch::Receiver<String>) -> (String, AbortOnDropHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let serve = async move {
        let mut connections = JoinSet::new();
        while let Ok((mut caller, _)) = listener.accept().await {
            let mut to = to.clone();
            let target = to.borrow_and_update().clone();
            connections.spawn(async move {
                let Ok(mut server) = TcpStream::connect(target).await else { return };
                // A new target cuts it.
                tokio::select! { _ = copy_bidirectional(&mut caller, &mut server) => {}, _ = to.changed() => {} }
            });
        }
    };
    (address, AbortOnDropHandle::new(tokio::spawn(serve)))
}

#[tokio::test]
async fn a_change_that_was_cut_off_stays_in_doubt_whatever_answers_next() {
    let (secrets, others) = (Secrets::new(), Secrets::new());
    let untrusted = others.cluster();
    let demanding = Cluster::builder().config(&(secrets.tls_table("server") + "require_client_cert = true"));
    let demanding = demanding.credentials(secrets.dialer(None, Some(secrets.identity("client"))), &[]);
    secrets.write("next.token", WRONG);
    let rotated = secrets.tls_table("server") + &secrets.auth_table().replace("admin.token", "next.token");
    let rotated = Cluster::builder().config(&rotated).credentials(secrets.dialer(Some(WRONG), None), &[]);
    let (cluster, untrusted, demanding, rotated) = tokio::join!(
        secrets.cluster().masters(1).servers(1).start(),
        untrusted.start(),
        demanding.start(),
        rotated.start()
    );
    // The master records a table, and waits for the server to open it.
    cluster.servers[0].freeze();
    for (table, next, cause) in [
        ("t", &untrusted, "certificate is not signed"),
        ("u", &demanding, "requires a client certificate"),
        ("v", &rotated, "token is not valid"),
    ] {
        let (target, to) = watch::channel(cluster.address());
        let (address, _proxy) = proxy(to).await;
        let first_call = client(&address).token(ADMIN).tls(trusting(&secrets)).connect_lazy().unwrap();
        let cut = async {
            wait_until("the table to be recorded", async || cluster.admin().schema(table).await.is_ok()).await;
            target.send(next.address()).unwrap();
        };
        let (created, ()) = tokio::join!(first_call.create_table(Schema::new(table).family("f")), cut);
        assert_error(&created.unwrap_err(), OutcomeUnknown, cause);
    }
}

#[tokio::test]
async fn an_address_that_has_served_is_waited_for_while_a_proxy_misroutes_it() {
    let cluster = Cluster::builder().servers(1).start().await;
    let (target, to) = watch::channel(cluster.address());
    let (address, _proxy) = proxy(to).await;
    let served = client(&address).connect().await.unwrap();
    for wrong in [cluster.servers[0].address(), cluster.servers[0].port("http")] {
        target.send(wrong).unwrap();
        let error =
            wait_for("the old connection to be cut", async || served.with_timeout(SHORT / 2).list_tables().await.err());
        assert_error(&error.await, Unavailable, "within 500ms");
        target.send(cluster.address()).unwrap();
        served.list_tables().await.unwrap();
    }

    let masters = format!("{},{}", cluster.servers[0].address(), cluster.address());
    let top = run(rangebase(&["top", "--cluster", &masters, "--timeout", "2m"]), b"").await;
    assert!(top.code == Some(0) && !top.stderr.contains("has no `top`"), "{top:?}");
}

#[tokio::test]
async fn what_is_passed_in_place_of_pem_text_is_named() {
    let secrets = Secrets::new();
    let [ca, cert, key] = ["ca.pem", "client.pem", "client.key"].map(|file| secrets.read(file));
    let der = |pem: &str| {
        BASE64_STANDARD.decode(String::from_iter(pem.lines().filter(|line| !line.starts_with('-')))).unwrap()
    };
    let section = |label| format!("-----BEGIN {label}-----\nAAAA\n-----END {label}-----\n");
    let identity = |cert: &[u8], key: &[u8]| Tls::new(&ca).identity(cert, key);
    let (nowhere, path) = (Port::reserve().address(), secrets.path("ca.pem"));
    for (tls, cause) in [
        (Tls::new(&path), "the TLS authority looks like a path"),
        (Tls::new(""), "the TLS authority is empty"),
        (Tls::new([0xfe, 1, 2, b'\n', 3]), "the TLS authority is not PEM text"),
        (Tls::new(der(&ca)), "the TLS authority is DER"),
        (Tls::new(&key), "the TLS authority is a private key"),
        (Tls::new(&ca[..ca.len() / 2]), "the TLS authority is damaged"),
        (Tls::new(ca.replace('\n', "\\n")), "the TLS authority is damaged"),
        (Tls::new(ca.replace(" CERT", " TRUSTED CERT")), "the TLS authority is in OpenSSL's own form"),
        (Tls::new(section("CERTIFICATE")), "the TLS authority holds no certificate"),
        (identity(path.as_bytes(), key.as_bytes()), "the client certificate looks like a path"),
        (identity(key.as_bytes(), cert.as_bytes()), "the client certificate is a private key"),
        (identity(section("CERTIFICATE").as_bytes(), key.as_bytes()), "the client certificate cannot be read"),
        (identity(cert.as_bytes(), path.as_bytes()), "the client key looks like a path"),
        (identity(cert.as_bytes(), cert.as_bytes()), "the client key is a certificate"),
        (identity(cert.as_bytes(), &der(&key)), "the client key is DER"),
        (identity(cert.as_bytes(), section("ENCRYPTED PRIVATE KEY").as_bytes()), "the client key is encrypted"),
        (identity(cert.as_bytes(), secrets.read("server.key").as_bytes()), "is not that of the client certificate"),
    ] {
        assert_error(&client(&nowhere).tls(tls).connect().await.unwrap_err(), InvalidArgument, cause);
    }

    std::fs::write(&path, der(&ca)).unwrap();
    let refusal = run(rangebase(&["tables", "--cluster", &nowhere, "--tls-ca", &path]), b"").await.failed();
    assert!(refusal.contains(&format!("--tls-ca {path} is not a PEM file, but DER")), "{refusal}");
}
