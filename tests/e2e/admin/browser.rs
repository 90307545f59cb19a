//! Headless Chromium, driven by the DevTools protocol over its standard input and output.

use std::cell::Cell;

use serde_json::{Value, json};

use crate::kit::{self, Process, World};

pub(crate) struct Browser {
    process: Process,
    last_id: Cell<u64>,
    session: Value,
}

impl Browser {
    /// Says why the test is skipped, if it has to be.
    pub(crate) fn is_missing() -> bool {
        let is_missing = !std::path::Path::new("/etc/chromium").exists();
        if is_missing {
            kit::skip("Debian's chromium package is not installed");
        }
        is_missing
    }

    pub(crate) fn start(world: &World) -> Self {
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
    pub(crate) fn send(&self, method: &str, parameters: Value) -> Value {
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
    pub(crate) fn complaints(&self) -> Vec<Value> {
        let of = |method| self.messages(&format!("{{\"method\":\"{method}\""));
        let mut all = of("Log.entryAdded");
        all.retain(|entry| entry["params"]["entry"]["level"] == "error");
        [all, of("Runtime.exceptionThrown")].concat()
    }

    pub(crate) fn open(&self, url: &str) {
        self.send("Page.navigate", json!({"url": url}));
    }

    #[track_caller]
    pub(crate) fn evaluate(&self, script: &str) -> Value {
        let call = json!({"expression": script, "returnByValue": true, "awaitPromise": true});
        self.send("Runtime.evaluate", call)["result"]["value"].take()
    }

    /// What a person can read in the first element that `selector` finds.
    pub(crate) fn text(&self, selector: &str) -> String {
        let script = format!(
            "(found => found?.checkVisibility() && found.innerText)(document.querySelector({}))",
            json!(selector)
        );
        self.evaluate(&script).as_str().unwrap_or("").to_owned()
    }

    #[track_caller]
    pub(crate) fn wait_for(&self, selector: &str, text: &str) {
        let what = format!("{selector} shows {text:?}");
        let is_shown = kit::holds_within(kit::PATIENCE, || self.text(selector).contains(text));
        assert!(
            is_shown,
            "gave up waiting until {what}, on:\n{}\n{:#?}",
            self.text("body"),
            self.complaints()
        );
    }

    #[track_caller]
    pub(crate) fn wait_for_count(&self, selector: &str, count: usize) {
        let script = format!("document.querySelectorAll({}).length", json!(selector));
        kit::wait_until(&format!("there are {count} of {selector}"), || {
            self.evaluate(&script) == count
        });
    }

    /// Clicks the first of `selector` that is in the first `container` with this text.
    #[track_caller]
    pub(crate) fn click_in(&self, container: &str, text: &str, selector: &str) {
        self.click_found(&format!(
            "[...document.querySelectorAll({})].find(it => it.innerText.includes({})).querySelector({})",
            json!(container), json!(text), json!(selector)
        ));
    }

    /// The same for a button that asks before it acts.
    #[track_caller]
    pub(crate) fn confirm_in(&self, container: &str, text: &str, selector: &str) {
        self.click_in(container, text, selector);
        self.click_in(container, text, ".confirming .danger");
    }

    /// Picks an option of a select.
    pub(crate) fn choose(&self, selector: &str, value: &str) {
        self.evaluate(&format!(
            "Object.assign(document.querySelector({}), {{value: {}}}).dispatchEvent(new Event('change'))",
            json!(selector), json!(value)
        ));
    }

    /// Whether the page needs no scrolling sideways on a phone.
    pub(crate) fn fits_a_phone(&self) -> bool {
        let phone = json!({"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": false});
        self.send("Emulation.setDeviceMetricsOverride", phone);
        let fits = self.evaluate("document.documentElement.scrollWidth <= innerWidth");
        self.send("Emulation.clearDeviceMetricsOverride", json!({}));
        fits == true
    }

    /// With the mouse, once the element is there and enabled.
    #[track_caller]
    pub(crate) fn click(&self, selector: &str) {
        self.click_found(&format!("document.querySelector({})", json!(selector)));
    }

    #[track_caller]
    fn click_found(&self, expression: &str) {
        // Scrolling is instant, but a new answer may move things before the click. So it must stand still.
        let script = format!(
            "(async found => {{
                found.scrollIntoView({{block: 'center'}});
                const top = found.getClientRects()[0].y;
                await new Promise(requestAnimationFrame);
                const place = found.getClientRects()[0].toJSON();
                return found.ariaDisabled !== 'true' && place.y === top && !document.querySelector('[aria-busy=true]') && place;
            }})({expression})"
        );
        let mut place = Value::Null;
        let is_there = kit::holds_within(kit::PATIENCE, || {
            place = self.evaluate(&script);
            place["x"].is_number()
        });
        assert!(
            is_there,
            "cannot click {expression}, on:\n{}",
            self.text("body")
        );
        let [x, y] = ["x", "y"].map(|axis| place[axis].as_f64().unwrap() + 5.0);
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1});
            self.send("Input.dispatchMouseEvent", event);
        }
    }

    /// Types into whatever has the focus, and presses Enter.
    pub(crate) fn enter(&self, text: &str) {
        self.send("Input.insertText", json!({"text": text}));
        let key =
            json!({"type": "keyDown", "key": "Enter", "text": "\r", "windowsVirtualKeyCode": 13});
        self.send("Input.dispatchKeyEvent", key);
    }
}
