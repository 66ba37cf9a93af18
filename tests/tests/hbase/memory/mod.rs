//! What callers can make a server hold on its ports, other than through the data service.

mod admin;
mod replies;
mod requests;
mod scanners;

use crate::client::*;
use crate::thrift_client::{Text, Thrift, puts};
use rangebase_hbase::wire;
use rangebase_tests::{Cluster, Node, wait_until};

const MIB: usize = 1 << 20;
const GATEWAYS: &str = "rangebase_memory_bytes{use=\"gateways\"}";

/// A server whose gateways have 16 MiB, with a table `t`.
struct Small {
    cluster: Cluster,
    node: Node,
    table: wire::RegionRef,
    /// The peak when the setting up was over.
    peak: u64,
}

impl Small {
    async fn start() -> Self {
        let cluster = Cluster::builder().port("hbase").port("thrift").flags(&["--memory", "128MiB"]).start().await;
        cluster.cli(&["create", "t", "f"]).await.ok();
        let node = cluster.servers[0].clone();
        let mut server = Self { table: Rpc::to(&node).first_region("t"), cluster, node, peak: 0 };
        server.assert_serves_small_calls();
        server.forget_peak();
        server
    }

    /// With so many cells of so many bytes in the row `large`.
    async fn with_row(cells: usize, value_bytes: usize) -> Self {
        let mut server = Self::start().await;
        let cell = |number: usize| (format!("f:{number}").into(), vec![1; value_bytes].into());
        let numbers: Vec<_> = (0..cells).collect();
        for numbers in numbers.chunks((4 * MIB / (value_bytes + 100)).max(1)) {
            let arguments = puts("t", "large", numbers.iter().copied().map(cell));
            with_retries(|| Thrift::to(&server.node).call("mutateRow", &arguments)).unwrap();
        }
        server.forget_peak();
        server
    }

    fn forget_peak(&mut self) {
        self.peak = restart_peak_memory(&self.node);
    }

    #[track_caller]
    fn assert_grew_less_than(&self, mib: usize) {
        let growth = self.node.peak_memory().saturating_sub(self.peak) as usize / MIB;
        println!("the server grew by {growth} MiB");
        assert!(growth < mib, "the server grew by {growth} MiB");
    }

    /// With no retry: a small call is never refused.
    fn assert_serves_small_calls(&self) {
        Rpc::to(&self.node).mutate(&self.table, put("small", "kept")).unwrap();
        assert_eq!(Rpc::to(&self.node).get(&self.table, row("small")).unwrap().cells[0].value, "kept");
        let found = Thrift::to(&self.node).call("getRow", &[Text("t"), Text("small")]).unwrap();
        assert!(String::from_utf8_lossy(&found).contains("kept"));
    }

    async fn wait_for_held(&self, what: &str, holds: impl Fn(usize) -> bool) {
        wait_until(what, async || self.node.metric(GATEWAYS).await.is_some_and(|bytes| holds(bytes as usize))).await;
    }

    async fn wait_for_count(&self, counter: &str) {
        wait_until(counter, async || self.node.metric(counter).await >= Some(1.0)).await;
    }
}

/// Has the kernel take the present resident size as the peak, and returns it.
pub fn restart_peak_memory(node: &Node) -> u64 {
    std::fs::write(format!("/proc/{}/clear_refs", node.pid()), "5").unwrap();
    node.peak_memory()
}
