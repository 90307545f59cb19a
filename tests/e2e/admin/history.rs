//! The page shows the whole log: after a restart, past a busy client, and a page at a time.

use serde_json::{Value, json};

use super::browser::Browser;
use super::{Admin, github_token, start_ui};
use crate::kit;

const POLICY: &str = "
network: {allow: [open.example.com]}
dlp: {requests: block}
roles: {builder: {}}
";

#[test]
fn filters_pages_and_exports_cover_the_whole_log_across_a_restart() {
    if Browser::is_missing() {
        return;
    }
    kit::sealed(|world| {
        world.http("open.example.com");
        let policy = world.policy(POLICY);
        let gateway = world.serve(["--policy", &policy]);
        let [quiet, busy] = ["quiet", "busy"].map(|name| {
            let token = world
                .egressd(["client", "add", name, "--role", "builder"])
                .ok();
            format!("Proxy-Authorization: Bearer {token}")
        });
        let fetch =
            |login: &str, words: &[&str]| gateway.curl(["--proxy-header", login]).args(words).ok();
        for (method, path) in [("GET", "first"), ("DELETE", "second"), ("POST", "third")] {
            fetch(
                &quiet,
                &["-X", method, &format!("http://closed.example.com/{path}")],
            );
        }
        let body = format!("{} {}", github_token(), "x".repeat(5000));
        fetch(&quiet, &["http://open.example.com/paste", "-d", &body]);
        fetch(&quiet, &["http://open.example.com/needle"]);
        fetch(&busy, &["http://open.example.com/[1-310]"]);
        fetch(&busy, &["http://h[1-60].example.com/"]);

        let (browser, admin) = (Browser::start(world), Admin::of_gateway(world, &gateway));
        browser.open(&admin.link());
        browser.wait_for("#total-denied", "64");
        let address = gateway.admin.to_string();
        gateway.stop().exits(0);
        browser.wait_for("#banners", "egressd ui");
        let again = ["serve", "--policy", &policy, "--admin", &address];
        let restarted = world.egressd(again).spawn();
        browser.wait_for("#connection", "Live");
        browser.click("#tab-runs");
        browser.wait_for("#party-list li:nth-child(1)", "running");
        browser.wait_for("#party-list li:nth-child(2)", "exit 0");
        browser.click("#tab-activity");

        // Sixty later denials hide neither that there are more, nor the blocked secret.
        browser.wait_for("#denials-more", "The latest 30 of 61");
        browser.wait_for("#secrets", "POST /paste");
        browser.wait_for("#secrets", "roles.builder.dlp.exempt");
        browser.click_in("#client-list li", "quiet", "a");
        browser.wait_for("#story", "quiet");
        for request in ["GET /first", "DELETE /second", "POST /third", "3 times"] {
            browser.wait_for("#denials", request);
        }
        browser.wait_for("#total-blocked", "KiB blocked");
        assert!(!browser.text("#total-up").contains("KiB"));
        browser.choose("#verdict", "deny");
        browser.wait_for("#events-note", "1 to 4 of 4");
        browser.send("Page.reload", json!({}));
        browser.wait_for("#events-note", "1 to 4 of 4");
        let shown = "[location.search, document.querySelector('#client').value, verdict.value]";
        assert_eq!(
            browser.evaluate(shown),
            json!(["?client=quiet&verdict=deny", "quiet", "deny"])
        );

        browser.click("#clear");
        browser.click("#search");
        browser.enter("NEEDLE");
        browser.wait_for("#events-note", "1 to 1 of 1");
        browser.click("#clear");
        browser.click("#host");
        browser.enter("Open.Example.com:80");
        browser.wait_for("#events-note", "1 to 100 of 312");
        for place in ["101 to 200", "201 to 300", "301 to 312"] {
            browser.click("#older");
            browser.wait_for("#events-note", place);
        }
        browser.wait_for("#event-rows", "GET /needle");

        let downloads = world.mkdir("downloads");
        let saving = json!({"behavior": "allow", "downloadPath": downloads});
        browser.send("Page.setDownloadBehavior", saving);
        for (format, flag) in [("jsonl", "--json"), ("csv", "--csv")] {
            browser.click(&format!("#export-{format}"));
            let log = world.egressd(["audit", "log", flag, "--host", "open.example.com"]);
            let (expected, file) = (
                log.run().stdout,
                downloads.join(format!("egressd-events.{format}")),
            );
            kit::wait_until("the export is saved", || {
                std::fs::read_to_string(&file).is_ok_and(|it| it == expected)
            });
        }

        // A bar leads to its own events.
        let first_bar =
            &admin.call("/api/v1/live?host=open.example.com", &[]).1["chart"]["bars"][0];
        browser.click(".bar");
        browser.wait_for("#times", "");
        browser.wait_for("#events-note", &format!("of {},", first_bar["events"]));
        assert!(
            browser
                .evaluate("location.search")
                .as_str()
                .unwrap()
                .contains("&since=20")
        );
        browser.choose("#period", "1h");
        browser.wait_for("#events-note", "of 312");
        browser.open(&format!("{}/?until=1h", admin.origin));
        browser.wait_for("#events-note", "No event matches");
        browser.open(&format!("{}/?since=soon", admin.origin));
        browser.wait_for("#banners", "`since` is wrong");

        // With nothing running, the history is still there, and a client can be revoked.
        drop(restarted);
        let (_ui, link) = start_ui(world.egressd(["ui"]));
        browser.open(&link.replace("/#", "/?list=hosts#"));
        browser.wait_for("#list-note", "1 to 50 of 62");
        browser.click("#list-on");
        browser.wait_for("#list-note", "51 to 62 of 62");
        browser.click("#tab-access");
        browser.confirm_in("#enrolled .grant", "busy", ".ask");
        browser.wait_for_count("#enrolled .grant", 1);
        let left = world
            .egressd(["client", "list", "--json"])
            .run()
            .json_lines();
        assert_eq!(Vec::from_iter(left.iter().map(|it| &it["name"])), ["quiet"]);
        let thrown = |it: &Value| it["method"] == "Runtime.exceptionThrown";
        assert!(!browser.complaints().iter().any(thrown));
    });
}

#[test]
fn ui_reads_a_released_log_and_says_what_it_cannot_open() {
    kit::sealed(|world| {
        let fixture = world.share(
            concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/audit/v1"),
            "v1",
        );
        world.cmd("cp").arg("-r").arg(fixture).arg("old").ok();
        let (ui, link) = start_ui(world.egressd(["ui", "--state", "old"]));
        let (origin, token) = link.split_once("/#").unwrap();
        let (origin, token) = (origin.to_owned(), token.to_owned());
        let admin = Admin {
            world,
            origin,
            token,
        };
        assert_eq!(admin.ask("/api/v1/live", &[]).0, 401);
        let events = world
            .egressd(["audit", "log", "--json", "--state", "old"])
            .run()
            .json_lines();
        let live = admin.call("/api/v1/live", &[]).1;
        assert!(!events.is_empty() && live["total"]["sum"]["events"] == events.len());
        ui.signal(kit::Signal::INT);
        ui.wait().exits(0);

        world
            .egressd(["ui", "--state", "nowhere"])
            .run()
            .exits(2)
            .says("no state folder");
        world
            .egressd(["ui", "--state", "old", "--run", "zz"])
            .run()
            .exits(2)
            .says("zz");
    });
}
