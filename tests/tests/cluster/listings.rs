//! Tables of more regions than one page of a listing holds.

use crate::support::{TABLE, counter, create, schema, status_of};
use rangebase_client::Splits;
use rangebase_proto::admin_client::AdminClient;
use rangebase_proto::listing::PAGE_REGIONS;
use rangebase_proto::server_status::State;
use rangebase_proto::{ListRegionsRequest, Region, RegionStatus};
use rangebase_tests::{Cluster, wait_for, wait_until};

const REGIONS: usize = PAGE_REGIONS as usize + 50;
const CHECKED: &str = "rangebase_master_checked_regions_total";

fn regions(listed: Vec<RegionStatus>) -> Vec<Region> {
    listed.into_iter().map(|status| status.route.unwrap().region.unwrap()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_table_is_listed_in_pages_or_whole_and_checked() {
    let cluster = Cluster::builder().servers(1).start().await;
    let splits = Splits::at((1..REGIONS).map(|index| format!("{index:04}")));
    cluster.client().create_table_with_splits(schema(), splits).await.unwrap();

    let whole = regions(cluster.admin().list_regions(TABLE).await.unwrap());
    assert_eq!(whole.len(), REGIONS);
    assert!(whole.windows(2).all(|pair| pair[0].range().end == pair[1].range().start));
    assert_eq!(cluster.cli(&["regions", TABLE, "--format", "json"]).await.json().len(), REGIONS);

    let master = AdminClient::new(cluster.dialer().dial(&cluster.address()).unwrap());
    let list = async |start: &'static str, limit| {
        let request = ListRegionsRequest { table: TABLE.into(), start: start.into(), limit };
        regions(master.clone().list_regions(request).await.unwrap().into_inner().regions)
    };
    assert_eq!(list("", 0).await, whole, "a caller that knows no pages gets all");
    assert_eq!(list("", u32::MAX).await, whole[..PAGE_REGIONS as usize]);
    assert_eq!(list("0007x", 3).await, whole[7..10]);
    assert_eq!(list("1040", 100).await, whole[1040..]);
    assert_eq!(list("1040", 0).await, whole[1040..]);

    cluster.wait_healthy().await;
    let before = counter(&cluster.masters[0], CHECKED).await;
    assert!(cluster.admin().check().await.unwrap().problems.is_empty());
    assert_eq!(counter(&cluster.masters[0], CHECKED).await - before, REGIONS as f64);
}

/// Were they checked a few at a time, a check would last in proportion to the regions, and cost their square.
#[tokio::test(flavor = "multi_thread")]
async fn check_does_not_wait_for_one_small_region_before_it_begins_the_next() {
    let cluster = Cluster::builder().servers(1).start().await;
    create(&cluster, schema(), 200).await;
    let (master, server) = (&cluster.masters[0], &cluster.servers[0]);
    let is_live = async || status_of(&cluster, server).await.unwrap().state() == State::Live;
    // While the frozen server counts as live, no region's check can end. An attempt that outlasts this is repeated.
    wait_until("all regions to be checked at once", async || {
        cluster.wait_healthy().await;
        let (before, admin) = (counter(master, CHECKED).await, cluster.admin());
        server.freeze();
        let check = tokio::spawn(async move { admin.check().await });
        let all_began = wait_for("every region's check to begin, or the server to be missed", async || {
            let all_began = counter(master, CHECKED).await - before == 200.0;
            if is_live().await { all_began.then_some(true) } else { Some(false) }
        });
        let all_began = all_began.await;
        server.thaw();
        check.await.unwrap().unwrap();
        all_began
    })
    .await;
}
