//! The programs in `client/examples`, which `cargo test --workspace` builds.

use rangebase_tests::{Cluster, command, run};

async fn example(cluster: &Cluster, name: &str, args: &[&str]) -> String {
    let this = std::env::current_exe().unwrap();
    let mut command = command(this.ancestors().nth(2).unwrap().join("examples").join(name));
    command.args(args).env("RANGEBASE_CLUSTER", cluster.address());
    run(command, b"").await.ok()
}

#[tokio::test]
async fn both_examples_run_on_a_new_table_and_on_a_used_one() {
    let cluster = Cluster::standalone().await;
    for links in [0, 2] {
        let printed = example(&cluster, "url_shortener", &["https://a.example/", "https://b.example/"]).await;
        assert!(printed.starts_with(&format!("{links} links so far")), "{printed}");
        assert!(printed.ends_with(" -> https://b.example/ (visit 1)\n"), "{printed}");
    }
    for _ in 0..2 {
        let printed = example(&cluster, "time_series", &[]).await;
        let samples: Vec<_> = printed.lines().skip(1).collect();
        assert!(samples.iter().all(|line| line.starts_with("web1/") && line.contains(" cpu/")), "{printed}");
        // Two live hours of eight cells, or three if the hour turned between the runs.
        assert!([16, 24].contains(&samples.len()) && samples[0] > samples[8], "{printed}");
    }
}
