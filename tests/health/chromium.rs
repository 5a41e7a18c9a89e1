//! Headless Chromium, through as much of WebDriver as the tests need.

use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::time::{Instant, sleep};

use crate::common::secs;
use crate::support::create_client;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
    --disable-background-networking --disable-component-update --disable-dev-shm-usage";

/// The URL of a WebDriver session.
pub struct Browser(String);

fn find_on_path(program: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found =
        std::env::split_paths(&path).map(|entry| entry.join(program)).find(|entry| entry.is_file());
    found.unwrap_or_else(|| panic!("`{program}` is not on PATH"))
}

async fn post(url: String, body: Value) -> Value {
    let response = create_client().post(&url).body(body.to_string()).send().await.unwrap();
    let (status, text) = (response.status(), response.text().await.unwrap());
    assert!(status.is_success(), "{url}: {text}");
    serde_json::from_str::<Value>(&text).unwrap()["value"].take()
}

/// Runs `test` in a new browser, which is closed even if it panics.
pub async fn browse(test: impl AsyncFnOnce(&Browser)) {
    let scratch = tempfile::tempdir().unwrap();
    let mut command = Command::new(find_on_path("chromedriver"));
    command.arg("--port=0").env("TMPDIR", scratch.path());
    let mut driver = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(driver.stdout.take().unwrap()).lines();
    let sessions = loop {
        let line = lines.next_line().await.unwrap().expect("chromedriver has exited");
        if let Some((_, port)) = line.split_once("started successfully on port ") {
            break format!("http://127.0.0.1:{}/session", port.trim_end_matches('.'));
        }
    };

    // Chromium does not start as root with its sandbox.
    let is_root = scratch.path().metadata().unwrap().uid() == 0;
    let flags: Vec<_> = FLAGS.split_whitespace().chain(is_root.then_some("--no-sandbox")).collect();
    let options =
        json!({ "goog:chromeOptions": { "binary": find_on_path("chromium"), "args": flags } });
    let session =
        post(sessions.clone(), json!({ "capabilities": { "alwaysMatch": options } })).await;
    let browser = Browser(format!("{sessions}/{}", session["sessionId"].as_str().unwrap()));

    let outcome = AssertUnwindSafe(test(&browser)).catch_unwind().await;
    create_client().delete(&browser.0).send().await.unwrap();
    outcome.unwrap_or_else(|panic| resume_unwind(panic));
}

impl Browser {
    async fn command(&self, name: &str, body: Value) -> Value {
        post(format!("{}/{name}", self.0), body).await
    }

    pub async fn open(&self, url: &str) {
        self.command("url", json!({ "url": url })).await;
    }

    pub async fn set_viewport_width(&self, width: u32) {
        let params =
            json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        let command = json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": params });
        self.command("goog/cdp/execute", command).await;
    }

    /// The value of a JavaScript expression, in which `$` finds an element.
    pub async fn eval(&self, expression: &str) -> Value {
        let script = format!("const $ = (css) => document.querySelector(css); return {expression}");
        self.command("execute/sync", json!({ "script": script, "args": [] })).await
    }

    /// Waits until the JavaScript `condition` is true.
    pub async fn wait_until(&self, condition: &str) {
        let deadline = Instant::now() + secs(30);
        while self.eval(condition).await != true {
            let text = self.eval("document.body.innerText").await;
            assert!(Instant::now() < deadline, "`{condition}` is false for the page {text}");
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// Waits until the element that `css` selects is visible and contains `text`.
    pub async fn wait_for_text(&self, css: &str, text: &str) {
        let deadline = Instant::now() + secs(20);
        loop {
            let seen = self
                .eval(&format!("$({css:?})?.checkVisibility() && $({css:?}).textContent"))
                .await;
            if seen.as_str().is_some_and(|seen| seen.contains(text)) {
                return;
            }
            assert!(Instant::now() < deadline, "`{css}` shows {seen}, and not {text:?}");
            sleep(Duration::from_millis(50)).await;
        }
    }
}
