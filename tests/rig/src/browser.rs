//! Chromium, driven through WebDriver. Use it in a network namespace, where its own requests lead nowhere.

use std::net::SocketAddr;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::http::{http_get, http_request};
use crate::net::free_address;
use crate::process::Process;
use crate::tools::require_tool;
use crate::wait::until;

pub struct Browser {
    driver: SocketAddr,
    session: String,
    _process: Process,
    _home: TempDir,
}

impl Browser {
    /// Nothing, after a skip, if it is not installed.
    pub fn start() -> Option<Self> {
        let how = "apt-get install chromium chromium-driver";
        let (chromium, chromedriver) = (require_tool("chromium", how)?, require_tool("chromedriver", how)?);
        let (driver, home) = (free_address(), tempfile::tempdir().unwrap());
        let mut command = Command::new(chromedriver);
        command.arg(format!("--port={}", driver.port())).env("HOME", home.path()).env("TMPDIR", home.path());
        let process = Process::spawn("chromedriver", &command);
        until("chromedriver listens", || http_get(driver, "/status").is_ok());

        let mut flags = vec!["--headless", "--disable-gpu", "--disable-background-networking", "--no-first-run"];
        flags.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let options = json!({ "binary": chromium, "args": flags });
        let wanted = json!({ "goog:chromeOptions": options, "goog:loggingPrefs": { "browser": "SEVERE" } });
        let session = post(driver, "/session", &json!({ "capabilities": { "alwaysMatch": wanted } }));
        Some(Self { driver, session: session["sessionId"].as_str().unwrap().into(), _process: process, _home: home })
    }

    #[track_caller]
    fn command(&self, path: &str, body: &Value) -> Value {
        post(self.driver, &format!("/session/{}/{path}", self.session), body)
    }

    #[track_caller]
    fn devtools(&self, command: &str, parameters: &Value) -> Value {
        self.command("goog/cdp/execute", &json!({ "cmd": command, "params": parameters }))
    }

    pub fn open(&self, url: &str) {
        self.command("url", &json!({ "url": url }));
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.command("execute/sync", &json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// What a reader sees in the first element that matches.
    pub fn text(&self, selector: &str) -> String {
        let text = self.evaluate(&format!("document.querySelector({selector:?})?.innerText ?? ''"));
        text.as_str().unwrap().into()
    }

    #[track_caller]
    pub fn until_shown(&self, selector: &str, text: &str) {
        until(&format!("{selector} shows {text:?}"), || self.text(selector).contains(text));
    }

    /// `\u{e004}` is Tab, and `\u{e007}` is Enter.
    pub fn press(&self, keys: &str) {
        // The driver answers only when the page has handled all the keys, which on a busy machine can take too long.
        for key in keys.chars() {
            let strokes = ["keyDown", "keyUp"].map(|it| json!({ "type": it, "value": key }));
            self.command("actions", &json!({ "actions": [{ "type": "key", "id": "keyboard", "actions": strokes }] }));
        }
    }

    /// `scheme` is `light` or `dark`.
    pub fn set_screen(&self, width: u32, height: u32, scheme: &str) {
        let metrics = json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", &metrics);
        let feature = json!({ "name": "prefers-color-scheme", "value": scheme });
        self.devtools("Emulation.setEmulatedMedia", &json!({ "features": [feature] }));
    }

    /// A PNG in base64.
    pub fn screenshot(&self) -> String {
        self.devtools("Page.captureScreenshot", &json!({}))["data"].as_str().unwrap().into()
    }

    /// The errors in its console since the last call.
    pub fn errors(&self) -> Vec<String> {
        let lines = self.command("se/log", &json!({ "type": "browser" }));
        lines.as_array().unwrap().iter().map(|line| line["message"].to_string()).collect()
    }
}

#[track_caller]
fn post(driver: SocketAddr, path: &str, body: &Value) -> Value {
    let response = http_request(driver, "POST", path, &["Content-Type: application/json"], &body.to_string()).unwrap();
    assert_eq!(response.status, 200, "{path}: {}", response.json());
    response.json()["value"].take()
}
