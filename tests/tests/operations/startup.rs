//! A server that cannot start says why in one line, and touches nothing.

use crate::secured::Secrets;
use rangebase_tests::{Cluster, Output, PATIENCE, rangebase, run, wait_until};
use rcgen::ExtendedKeyUsagePurpose;
use std::fs;
use std::net::TcpListener;
use std::path::Path;
use tempfile::TempDir;

/// `rangebase WORDS --data DATA`, on a free port unless the words name one.
async fn serve(words: &[&str], data: &Path) -> Output {
    let mut command = rangebase(words);
    command.arg("--data").arg(data);
    if !words.contains(&"--listen") {
        command.args(["--listen", "127.0.0.1:0"]);
    }
    tokio::time::timeout(PATIENCE, run(command, b"")).await.unwrap_or_else(|_| panic!("{words:?} started"))
}

#[track_caller]
fn assert_one_line(output: Output, cause: &str) {
    let error = output.failed();
    assert!(error.lines().count() == 1 && error.contains(cause), "expected '{cause}' in one line, but got:\n{error}");
}

/// The refusal must come before the data folder is made.
async fn assert_refused(words: &[&str], config: impl AsRef<[u8]>, cause: &str) {
    let folder = TempDir::new().unwrap();
    let (data, file) = (folder.path().join("data"), folder.path().join("rangebase.toml"));
    fs::write(&file, config).unwrap();
    assert_one_line(serve(&[words, &["--config", file.to_str().unwrap()]].concat(), &data).await, cause);
    assert!(!data.exists());
}

#[tokio::test]
async fn a_taken_port_is_named() {
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = holder.local_addr().unwrap().to_string();
    for flag in ["--listen", "--http-listen", "--hbase-listen", "--thrift-listen"] {
        let cause = format!("cannot listen on {taken} ({flag}): Address already in use");
        assert_refused(&["standalone", flag, &taken], "", &cause).await;
    }
}

#[tokio::test]
async fn a_folder_that_is_locked_or_for_another_role_is_refused_and_keeps_its_rows() {
    let cluster = Cluster::standalone().await;
    let (node, data) = (&cluster.servers[0], cluster.servers[0].data_dir());
    cluster.cli(&["create", "t", "f"]).await.ok();
    cluster.cli(&["put", "t", "row", "f:q", "kept"]).await.ok();
    assert_one_line(serve(&["standalone"], &data).await, "is locked: another server is using it");

    assert!(node.stop().await.success());
    assert_one_line(serve(&["master"], &data).await, "belongs to `rangebase standalone`");
    assert_one_line(serve(&["standalone"], &data.join("ROLE")).await, "it is a file");

    assert_eq!(fs::read_to_string(data.join("ROLE")).unwrap(), "1 standalone\n");
    fs::write(data.join("ROLE"), "2 standalone\n").unwrap();
    assert_one_line(serve(&["standalone"], &data).await, "format version");
    fs::write(data.join("ROLE"), "1 standalone\n").unwrap();

    cluster.start().await;
    assert_eq!(cluster.cli(&["get", "t", "row", "f:q", "--raw"]).await.ok().trim_end(), "kept");
}

#[tokio::test]
async fn a_folder_of_another_cluster_is_refused_and_keeps_its_rows() {
    let (home, other) = tokio::join!(Cluster::builder().servers(1).start(), Cluster::builder().masters(1).start());
    home.cli(&["create", "t", "f"]).await.ok();
    home.cli(&["put", "t", "row", "f:q", "kept"]).await.ok();
    let server = &home.servers[0];
    server.kill();

    let error = serve(&["regionserver", "--cluster", &other.address()], &server.data_dir()).await.failed();
    let last_line = error.lines().last().unwrap();
    assert!(last_line.starts_with("error: ") && last_line.contains("another cluster"), "{error}");
    assert!(other.admin().status().await.unwrap().servers.is_empty());

    home.start().await;
    assert_eq!(home.cli(&["get", "t", "row", "f:q", "--raw"]).await.ok().trim_end(), "kept");
}

#[tokio::test]
async fn a_region_server_waits_for_its_master_and_can_be_stopped_meanwhile() {
    let cluster = Cluster::builder().servers(2).prepare();
    for server in &cluster.servers {
        server.spawn();
    }
    let says_why = async || cluster.servers.iter().all(|server| server.log().contains(&cluster.address()));
    wait_until("the servers to name the master that they miss", says_why).await;
    assert!(cluster.servers[0].stop().await.success());
    cluster.masters[0].start().await;
    cluster.wait_ready().await;
}

#[tokio::test]
async fn bad_flags_are_usage_errors() {
    let folder = TempDir::new().unwrap();
    for (words, cause) in [
        (&["regionserver"][..], "needs --cluster"),
        (&["regionserver", "--cluster", "db1"], "write HOST:PORT"),
        (&["standalone", "--listen", "7460"], "write HOST:PORT"),
        (&["standalone", "--memory", "4"], "give a unit"),
        (&["standalone", "--memory", "plenty"], "such as 512MiB"),
    ] {
        let output = serve(words, folder.path()).await;
        assert!(output.code == Some(2) && output.stderr.contains(cause), "{output:?}");
    }
    assert_refused(&["master", "--peers", "127.0.0.1:1,127.0.0.1:2"], "", "must include this master").await;
    assert_refused(&["standalone", "--zookeeper-listen", "127.0.0.1:0"], "", "needs --hbase-listen").await;
}

#[tokio::test]
async fn ports_that_would_let_strangers_in_stay_shut() {
    let secrets = Secrets::new();
    let (tls, auth) = (secrets.tls_table("server"), secrets.auth_table());
    for flag in ["--listen", "--http-listen", "--hbase-listen", "--thrift-listen"] {
        assert_refused(&["standalone", flag, "0.0.0.0:0"], "", "--insecure").await;
    }
    assert_refused(&["standalone", "--listen", "0.0.0.0:0"], &tls, "--insecure").await;
    for (flag, key) in [("--hbase-listen", "hbase_rights"), ("--thrift-listen", "thrift_rights")] {
        assert_refused(&["standalone", flag, "127.0.0.1:0"], &auth, key).await;
        assert_refused(&["standalone", flag, "127.0.0.1:0", "--insecure"], &tls, key).await;
        let granted = format!("{auth}[gateway]\n{key} = 'read'");
        assert_refused(&["standalone", flag, "0.0.0.0:0"], granted, "--insecure").await;
    }
}

#[tokio::test]
async fn a_faulty_configuration_is_refused_with_its_line_and_cause() {
    for (config, cause) in [
        ("[log]\nlevel = 'info'\ncolour = true", "line 3: unknown field `colour`"),
        ("[tsl]\ncert = 'a'", "line 1: unknown field `tsl`"),
        ("[regionserver]\r\nslow_requests = '1s'\r\n", "line 2: unknown field `slow_requests`"),
        ("[log]\nlevel = 'loud'", "line 2: unknown variant `loud`"),
        ("[master]\ndead_after = 300", "line 2: expected a time in quotes"),
        ("[master]\ndead_after = '0s'", "dead_after must be above zero"),
        ("[master]\nbusy_requests_per_sec = nan", "busy_requests_per_sec must be above zero"),
        ("[regionserver]\nmove_bytes_per_sec = 0", "move_bytes_per_sec must be above zero"),
        ("[regionserver]\ndisk_reserve_bytes = -1", "line 2: expected a number of bytes"),
        ("[tls]\ncert = 'a.pem'", "missing field `key`"),
        ("[log", "line 1"),
        ("[auth]", "names no token"),
        ("[auth]\nserver_token_file = 'absent'", "cannot read the server token"),
        ("[[auth.tokens]]\nname = 'a'\nrights = 'root'", "line 3: unknown variant `root`"),
        ("[[auth.tokens]]\nname = 'a'\nrights = 'read'", "either token_file or sha256"),
        ("[[auth.tokens]]\nname = 'a'\nrights = 'read'\nsha256 = 'abc'", "64 hexadecimal digits"),
    ] {
        assert_refused(&["standalone"], config, cause).await;
    }
    assert_refused(&["standalone"], b"\xff\xfe[\0l\0o\0g\0]\0", "not UTF-8").await;
    assert_refused(&["master"], "[auth]", "needs server_token_file").await;
}

#[tokio::test]
async fn unusable_certificates_and_tokens_are_refused_with_their_cause() {
    let (secrets, others) = (Secrets::new(), Secrets::new());
    secrets.issue("misnamed", "db9.example", |_| {});
    secrets.issue("expired", "127.0.0.1", |params| params.not_after = rcgen::date_time_ymd(2001, 1, 1));
    secrets
        .issue("one-way", "127.0.0.1", |params| params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth]);
    secrets.write("short.token", "hunter2");
    let (tls, auth) = (secrets.tls_table("server"), secrets.auth_table());
    for (config, cause) in [
        (secrets.tls_table("absent"), "cannot read the TLS certificate"),
        (secrets.tls_table("misnamed"), "not valid for name"),
        (secrets.tls_table("expired"), "expired"),
        (secrets.tls_table("one-way"), "must also allow clientAuth"),
        (tls.replace("server.key", "client.key"), "is not the key of"),
        (tls.replace("server.key", "server.pem"), "no unencrypted PEM private key"),
        (tls.replace("server.pem", "server.key"), "no PEM certificate"),
        (tls.replace(&secrets.path("ca.pem"), &others.path("ca.pem")), "is no certificate for"),
        (auth.replace("read.token", "short.token"), "one word of 16 to 4096"),
        (auth.replace("read.token", "admin.token"), "have the same token"),
    ] {
        assert_refused(&["standalone"], config, cause).await;
    }
}

#[tokio::test]
async fn files_from_windows_and_relative_paths_work() {
    let secrets = Secrets::new();
    let cluster = secrets.cluster().prepare();
    let from_windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for file in ["ca.pem", "server.pem", "server.key", "server.token", "admin.token", "write.token", "read.token"] {
        fs::write(cluster.folder().join(file), from_windows(&secrets.read(file))).unwrap();
    }
    cluster.servers[0].configure(|spec| spec.config = from_windows(&spec.config.replace(&secrets.path(""), "")));
    cluster.start().await;
    cluster.cli(&["tables"]).await.ok();
}
