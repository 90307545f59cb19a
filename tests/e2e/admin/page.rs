//! The live page, as a person uses it.

use serde_json::{Value, json};

use super::Admin;
use super::browser::Browser;
use crate::kit::{self, Reply};

#[test]
fn a_runs_page_shows_a_denial_arrive_and_approves_a_held_request() {
    if Browser::is_missing() {
        return;
    }
    kit::sealed(|world| {
        world.http("held.example.com");
        let policy = world.policy("network: {ask: [held.example.com]}\ncommands: {ask: [touch]}\napprovals: {via: [admin]}");
        let hostile = "<img src=x onerror=window.broken=1> \u{202E}txt.exe\u{200B}";
        let script = format!(": '{hostile}'; exec sh");
        let run = world
            .sandboxed(["--ui", "--policy", &policy], &script)
            .spawn();
        let browser = Browser::start(world);
        browser.open(&Admin::of_run(world, &run).link());
        browser.wait_for("#denials", "Nothing has been denied");
        browser.wait_for("#integrity", "Log verifies");
        assert_eq!(browser.evaluate("location.hash + document.cookie"), "");

        run.send("curl -s http://refused.example.com/\n");
        browser.wait_for("#denials", "No allow rule covers it");
        assert_eq!(browser.text("#denials .line"), "- \"refused.example.com\"");
        assert_eq!(browser.text("#total-denied"), "1");

        run.send(format!("touch '{hostile}'\n"));
        let as_text = "<img src=x onerror=window.broken=1> U+202Etxt.exeU+200B";
        for place in ["#command", "#decision-rows", "#approvals"] {
            browser.wait_for(place, as_text);
        }
        browser.click(".approval .danger");
        browser.wait_for("#denials", as_text);
        let elements = "[window.broken ?? 0, document.querySelectorAll('img').length]";
        assert_eq!(browser.evaluate(elements), json!([0, 1]));

        // A pause holds the panels still, but not what waits.
        browser.click("#pause");
        run.send("curl -s http://later.example.com/; curl -s http://held.example.com/\n");
        browser.wait_for("#approvals", "held.example.com");
        assert_eq!(browser.evaluate("document.title"), "(1) waiting · egressd");
        assert!(!browser.text("#denials").contains("later.example.com"));
        browser.click(".approval .primary");
        run.wait_for_stdout("hello from held.example.com");
        browser.click("#pause");
        browser.wait_for("#denials", "later.example.com");
        browser.wait_for("#decision-rows", "a person approved");

        browser.click("#search");
        browser.enter("LATER.example.com:80");
        let rows = "document.querySelectorAll('#decision-rows tr').length";
        kit::wait_until("one row is left", || browser.evaluate(rows) == 1);

        let phone = json!({"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": false});
        browser.send("Emulation.setDeviceMetricsOverride", phone);
        let fits = "document.documentElement.scrollWidth <= innerWidth";
        assert_eq!(browser.evaluate(fits), true);
        assert_eq!(browser.complaints(), [Value::Null; 0]);

        // The content security policy would hold even if the page's own code slipped.
        let parse = "try { document.body.innerHTML = '<b>' } catch (error) { error.name }";
        assert_eq!(browser.evaluate(parse), "TypeError");
        run.wait().exits(0);
        browser.wait_for("#connection", "Not connected");
    });
}

#[test]
fn a_gateways_page_asks_for_the_token_shows_tampering_and_is_closed_to_other_pages() {
    if Browser::is_missing() {
        return;
    }
    kit::sealed(|world| {
        let gateway = world.serve([]);
        let admin = Admin::of_gateway(world, &gateway);
        let browser = Browser::start(world);
        browser.open(&admin.origin);
        browser.wait_for("#login", "Admin token");
        browser.enter("wröng");
        browser.wait_for("#login-problem", "not this egressd's");
        browser.enter(&admin.token);
        browser.wait_for("#integrity", "Log verifies: 1 event");
        let edit = "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); \
                    db.execute('UPDATE events SET link = 0'); db.commit()";
        let python = world.cmd("python3").args(["-c", edit]);
        python.arg(world.state.join("audit.db")).ok();
        browser.wait_for("#banners", "tampered with, at event 1");

        let neighbour = world.origin("127.0.0.1").port(8000);
        let neighbour =
            neighbour.answer(|_| Reply::ok("<p>other").header("content-type", "text/html"));
        browser.open("http://127.0.0.1:8000/");
        browser.wait_for("p", "other");
        assert!(
            neighbour
                .requests()
                .iter()
                .all(|got| got.header("cookie").is_none())
        );
        assert_eq!(
            browser.evaluate("sessionStorage.length + localStorage.length"),
            0
        );
        world.origin("127.0.0.1").port(8001).start();
        let tries = |origin: &str| {
            let fetch =
                format!("fetch('{origin}/metrics', {{mode: 'no-cors'}}).then(_ => 1, _ => 0)");
            browser.evaluate(&format!(
                "new Promise(onload => document.body.replaceChildren(
                    Object.assign(document.createElement('iframe'), {{src: '{origin}/', onload}})))
                 .then(_ => 0)"
            ));
            let frames = browser.send("Page.getFrameTree", json!({}));
            let frame = &frames["frameTree"]["childFrames"][0]["frame"];
            (
                browser.evaluate(&fetch) == 1,
                frame["url"] == format!("{origin}/"),
            )
        };
        assert_eq!(tries("http://127.0.0.1:8001"), (true, true));
        assert_eq!(tries(&admin.origin), (false, false));
    });
}
