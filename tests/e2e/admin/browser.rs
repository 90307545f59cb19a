//! Headless Chromium, driven by the DevTools protocol over its standard input and output.

use std::cell::Cell;

use serde_json::{Value, json};

use crate::kit::{self, Process, World};

pub(super) struct Browser {
    process: Process,
    last_id: Cell<u64>,
    session: Value,
}

impl Browser {
    /// Says why the test is skipped, if it has to be.
    pub(super) fn is_missing() -> bool {
        let is_missing = !std::path::Path::new("/etc/chromium").exists();
        if is_missing {
            kit::skip("Debian's chromium package is not installed");
        }
        is_missing
    }

    pub(super) fn start(world: &World) -> Self {
        let script = "exec chromium --headless --disable-gpu --disable-quic --no-first-run \
            --disable-background-networking --disable-component-update --disable-sync \
            --user-data-dir=$HOME/browser --window-size=1280,1000 --remote-debugging-pipe \
            3<&0 4>&1 >&2 </dev/null";
        let mut browser = Self {
            process: world.sh(script).spawn(),
            last_id: Cell::new(0),
            session: Value::Null,
        };
        let tab = browser.send("Target.createTarget", json!({"url": "about:blank"}));
        let attach = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session = browser.send("Target.attachToTarget", attach)["sessionId"].take();
        browser.send("Log.enable", json!({}));
        browser.send("Runtime.enable", json!({}));
        browser
    }

    /// Gives the result, which is null for a failure, as during a navigation.
    #[track_caller]
    pub(super) fn send(&self, method: &str, parameters: Value) -> Value {
        let id = self.last_id.get() + 1;
        self.last_id.set(id);
        let mut message = json!({"id": id, "method": method, "params": parameters});
        if !self.session.is_null() {
            message["sessionId"] = self.session.clone();
        }
        self.process.send(format!("{message}\0"));
        let mut reply = None;
        kit::wait_until(method, || {
            reply = self.messages(&format!("{{\"id\":{id},")).pop();
            reply.is_some()
        });
        reply.unwrap()["result"].take()
    }

    fn messages(&self, start: &str) -> Vec<Value> {
        let all = self.process.stdout();
        let wanted = all.split('\0').filter(|text| text.starts_with(start));
        wanted.filter_map(|text| text.parse().ok()).collect()
    }

    /// Uncaught exceptions, failed loads and breaches of the content security policy.
    pub(super) fn complaints(&self) -> Vec<Value> {
        let of = |method| self.messages(&format!("{{\"method\":\"{method}\""));
        let mut all = of("Log.entryAdded");
        all.retain(|entry| entry["params"]["entry"]["level"] == "error");
        [all, of("Runtime.exceptionThrown")].concat()
    }

    pub(super) fn open(&self, url: &str) {
        self.send("Page.navigate", json!({"url": url}));
    }

    #[track_caller]
    pub(super) fn evaluate(&self, script: &str) -> Value {
        let call = json!({"expression": script, "returnByValue": true, "awaitPromise": true});
        self.send("Runtime.evaluate", call)["result"]["value"].take()
    }

    /// What a person can read in the first element that `selector` finds.
    pub(super) fn text(&self, selector: &str) -> String {
        let script = format!(
            "(found => found?.checkVisibility() && found.innerText)(document.querySelector({}))",
            json!(selector)
        );
        self.evaluate(&script).as_str().unwrap_or("").to_owned()
    }

    #[track_caller]
    pub(super) fn wait_for(&self, selector: &str, text: &str) {
        let what = format!("{selector} shows {text:?}");
        kit::wait_until(&what, || self.text(selector).contains(text));
    }

    /// With the mouse, once the element is there and enabled.
    #[track_caller]
    pub(super) fn click(&self, selector: &str) {
        let script = format!(
            "{{ const found = document.querySelector({});
                found.scrollIntoView({{block: 'center'}});
                found.ariaDisabled !== 'true' && found.getBoundingClientRect().toJSON() }}",
            json!(selector)
        );
        let mut place = Value::Null;
        kit::wait_until(selector, || {
            place = self.evaluate(&script);
            place.is_object()
        });
        let [x, y] = ["x", "y"].map(|axis| place[axis].as_f64().unwrap() + 5.0);
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1});
            self.send("Input.dispatchMouseEvent", event);
        }
    }

    /// Types into whatever has the focus, and presses Enter.
    pub(super) fn enter(&self, text: &str) {
        self.send("Input.insertText", json!({"text": text}));
        let key =
            json!({"type": "keyDown", "key": "Enter", "text": "\r", "windowsVirtualKeyCode": 13});
        self.send("Input.dispatchKeyEvent", key);
    }
}
