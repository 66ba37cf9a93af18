//! The web console in a real browser. It leaves screenshots in `target/tmp`.

use crate::browser::Browser;
use crate::secured::{READER, Secrets};
use rangebase_tests::{Process, wait_until};
use serde_json::json;

const MARKUP: &str = "<img src=x onerror=alert(1)></script>&amp;";

#[tokio::test]
async fn the_console_shows_a_live_cluster_and_keeps_keys_as_text() {
    let secrets = Secrets::new();
    let mut cluster = secrets.cluster().servers(1).prepare();
    cluster.servers[0].configure(|spec| spec.flags.extend(["--zone".into(), "<b>east</b>".into()]));
    let (browser, ()) = tokio::join!(Browser::start(), cluster.start());
    browser.emulate(1400, 1050, "light").await;
    browser.open(&format!("https://anyone:{READER}@{}/", cluster.masters[0].port("http"))).await;
    browser.wait_for_text("#tables", "No tables yet").await;
    browser.wait_for_text("#servers tr", "<b>east</b>").await;

    // A table that splits, a server that joins, and traffic.
    cluster.cli(&["create", "markup", "f", "--replicas", "1", "--split-at", &format!("{MARKUP}\\x00")]).await.ok();
    cluster.cli(&["bench", "load", "--records", "400", "--replicas", "1", "--split-size", "64KiB"]).await.ok();
    let mut load = cluster.command(&["bench", "run", "--workload", "c", "--target", "100", "--duration", "5m"]);
    let load = Process::spawn(&mut load, &cluster.folder().join("load.log"));
    let joined = cluster.add_server().await;
    browser.wait_for_text("#servers tr", &joined.address()).await;
    for kind in ["split", "move"] {
        browser.wait_for_text("#events .pill", kind).await;
    }
    assert!(browser.texts("#events .reason").await.iter().any(|reason| !reason.is_empty()));
    wait_until("a block for each region", async || {
        let regions = cluster.admin().list_regions("usertable").await.unwrap().len();
        regions > 2 && browser.texts(".table:nth-child(2) .region").await.len() == regions
    })
    .await;
    browser.wait_for_text("#heat-table", "usertable").await;
    let painted = "(map => map.getContext('2d').getImageData(0, 0, map.width, map.height).data.some(Boolean))\
                   (document.getElementById('heat'))";
    wait_until("traffic in the heat map", async || browser.evaluate(painted).await == true).await;
    browser.screenshot("console.png").await;
    drop(load);

    // Searching, choosing a table and pointing at a region.
    browser.click("#search").await;
    browser.type_text("MARK").await;
    wait_until("the search", async || browser.texts(".table button").await == ["markup"]).await;
    wait_until("the choice", async || {
        browser.click(".table button").await;
        browser.texts("#heat-table").await == ["markup"]
    })
    .await;
    browser.wait_for_text("#heat-keys", &format!("{MARKUP}\\x00")).await;
    browser.point_at(".region:last-child").await;
    browser.wait_for_text("#tip .key", MARKUP).await;
    assert_eq!(browser.texts("main img, main script, #tip img, #servers b").await, [""; 0]);
    assert_eq!(browser.errors().await, json!([]));
    let outside = "performance.getEntriesByType('resource').filter(({ name }) => new URL(name).host != location.host)";
    assert_eq!(browser.evaluate(outside).await, json!([]));

    browser.emulate(420, 1400, "dark").await;
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth").await, true);
    browser.screenshot("console-narrow.png").await;

    // Trouble shows, also that of the console's own server.
    joined.kill();
    browser.wait_for_text("#servers .pill", "suspect").await;
    cluster.masters[0].kill();
    browser.wait_for_text("#health", "unreachable").await;
    browser.screenshot("console-unreachable.png").await;
    browser.quit().await;
}
