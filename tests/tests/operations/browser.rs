//! Headless Chromium, driven through `chromedriver`.

use crate::secured::http;
use base64::prelude::{BASE64_STANDARD, Engine};
use rangebase_tests::{Port, Process, command, wait_for, wait_until};
use reqwest::Method;
use serde_json::{Value, json};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use tempfile::TempDir;

/// Without these, Chromium calls home.
const FLAGS: [&str; 9] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    // A pipe, so that the browser ends with its driver.
    "--remote-debugging-pipe",
];

pub struct Browser {
    http: reqwest::Client,
    url: String,
    _driver: Process,
    _port: Port,
    _profile: TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let (port, profile) = (Port::reserve(), TempDir::new().unwrap());
        let mut driver = command("chromedriver");
        driver.arg(format!("--port={}", port.number())).env("TMPDIR", profile.path());
        let driver = Process::spawn(&mut driver, &profile.path().join("driver.log"));
        let (http, url) = (http().build().unwrap(), format!("http://{}/session", port.address()));
        wait_until("chromedriver", async || tokio::net::TcpStream::connect(port.address()).await.is_ok()).await;

        let mut flags = Vec::from(FLAGS.map(String::from));
        flags.push(format!("--user-data-dir={}", profile.path().join("chromium").display()));
        // As root, Chromium starts only without its sandbox.
        if profile.path().metadata().unwrap().uid() == 0 {
            flags.push("--no-sandbox".into());
        }
        let capabilities = json!({
            "acceptInsecureCerts": true,
            "goog:chromeOptions": { "args": flags },
            "goog:loggingPrefs": { "browser": "SEVERE" },
        });
        let mut browser = Self { http, url, _driver: driver, _port: port, _profile: profile };
        let session = browser.post("", json!({ "capabilities": { "alwaysMatch": capabilities } })).await;
        browser.url += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    async fn call(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value, Value> {
        let request = self.http.request(method, format!("{}{path}", self.url));
        let response = body.iter().fold(request, |request, body| request.json(body)).send().await.unwrap();
        let succeeded = response.status().is_success();
        let value = response.json::<Value>().await.unwrap()["value"].take();
        if succeeded { Ok(value) } else { Err(value) }
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        self.call(Method::POST, path, Some(body)).await.unwrap_or_else(|error| panic!("{path}: {}", error["message"]))
    }

    pub async fn open(&self, url: &str) {
        self.post("/url", json!({ "url": url })).await;
    }

    pub async fn emulate(&self, width: u32, height: u32, colour_scheme: &str) {
        let screen = json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        let media = json!({ "features": [{ "name": "prefers-color-scheme", "value": colour_scheme }] });
        for (name, params) in [("Emulation.setDeviceMetricsOverride", screen), ("Emulation.setEmulatedMedia", media)] {
            self.post("/goog/cdp/execute", json!({ "cmd": name, "params": params })).await;
        }
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] })).await
    }

    /// What a person sees in each element that `selector` finds.
    pub async fn texts(&self, selector: &str) -> Vec<String> {
        let expression = format!("[...document.querySelectorAll({})].map(node => node.innerText)", json!(selector));
        serde_json::from_value(self.evaluate(&expression).await).unwrap()
    }

    pub async fn wait_for_text(&self, selector: &str, wanted: &str) -> String {
        let find = async || self.texts(selector).await.into_iter().find(|text| text.contains(wanted));
        wait_for(&format!("'{wanted}' in {selector}"), find).await
    }

    /// Moves the mouse to the middle of an element. By position, since each redraw replaces the elements.
    pub async fn point_at(&self, selector: &str) {
        let expression = format!("document.querySelector({}).getBoundingClientRect()", json!(selector));
        let area = self.evaluate(&expression).await;
        let middle = |low: &str, high: &str| (area[low].as_f64().unwrap() + area[high].as_f64().unwrap()) as i64 / 2;
        let step = json!({ "type": "pointerMove", "x": middle("left", "right"), "y": middle("top", "bottom") });
        self.act("pointer", vec![step]).await;
    }

    pub async fn click(&self, selector: &str) {
        self.point_at(selector).await;
        self.act("pointer", ["pointerDown", "pointerUp"].map(|kind| json!({ "type": kind, "button": 0 })).into()).await;
    }

    pub async fn type_text(&self, text: &str) {
        let press = |key: char| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key }));
        self.act("key", text.chars().flat_map(press).collect()).await;
    }

    async fn act(&self, device: &str, steps: Vec<Value>) {
        self.post("/actions", json!({ "actions": [{ "type": device, "id": device, "actions": steps }] })).await;
    }

    /// Script errors, failed loads and breaches of the page's security policy since the last call.
    pub async fn errors(&self) -> Value {
        self.post("/se/log", json!({ "type": "browser" })).await
    }

    /// Into `target/tmp`.
    pub async fn screenshot(&self, name: &str) {
        let picture = self.call(Method::GET, "/screenshot", None).await.unwrap();
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        fs::write(path, BASE64_STANDARD.decode(picture.as_str().unwrap()).unwrap()).unwrap();
    }

    pub async fn quit(self) {
        self.call(Method::DELETE, "", None).await.unwrap();
    }
}
