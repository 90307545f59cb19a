//! The live page, as a person uses it.

use std::io::Write;

use rustix::mount::{MountFlags, mount};
use serde_json::{Value, json};

use super::Admin;
use super::browser::Browser;
use crate::kit::{self, ADMIN_TOKEN, Reply};
use crate::proxy::{read_head, read_rest};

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
        browser.wait_for("#denials .line", "--allow refused.example.com");
        browser.wait_for("#denials", "- \"refused.example.com\"");
        assert_eq!(browser.text("#total-denied"), "1");

        run.send(format!("touch '{hostile}'\n"));
        let as_text = "<img src=x onerror=window.broken=1> U+202Etxt.exeU+200B";
        for place in ["#story", "#event-rows", "#approvals"] {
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
        browser.wait_for("#event-rows", "a person approved");

        browser.click("#search");
        browser.enter("LATER.example.com:80");
        browser.wait_for_count("#event-rows tr", 1);
        browser.evaluate("history.back()");
        browser.wait_for("#event-rows", "a person approved");

        assert!(browser.fits_a_phone());
        assert_eq!(browser.complaints(), [Value::Null; 0]);

        // The content security policy would hold even if the page's own code slipped.
        let parse = "try { document.body.innerHTML = '<b>' } catch (error) { error.name }";
        assert_eq!(browser.evaluate(parse), "TypeError");

        // The last events come too late for any poll.
        run.send("curl -s http://last.example.com/; echo done > notes; exit 3\n");
        let ran = run.wait();
        browser.wait_for("#banners", "The run has ended with exit status 3");
        browser.wait_for("#denials", "last.example.com");
        browser.wait_for("#changes", "+done");
        browser.wait_for("#story", "exit 3");
        let reopening = browser.text("#banners .line");
        ran.exits(3).says(&reopening);
        let (_ui, link) = super::start_ui(world.sh(&format!("exec {reopening}")));
        browser.open(&link);
        browser.wait_for("#connection", "Live");
        browser.wait_for("#story", "exit 3");
        browser.wait_for("#denials", "last.example.com");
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
        browser.enter(&admin.link());
        browser.wait_for("#integrity", "Log verifies: 1 event");
        // A fragment that is no token leaves the tab logged in.
        browser.open(&format!("{}/?kind=start#denials", admin.origin));
        browser.wait_for("#event-rows", "serve");
        assert_eq!(
            browser.evaluate("location.search + location.hash"),
            "?kind=start"
        );
        // No terminal reads this gateway's messages, so they are a log, and no place for its token.
        let told = gateway.process.stderr();
        assert!(told.contains(&format!("{}/", admin.origin)) && !told.contains(&admin.token));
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

#[test]
fn a_held_request_shows_what_it_would_do_and_its_answer_stands_until_it_is_revoked() {
    if Browser::is_missing() {
        return;
    }
    kit::sealed(|world| {
        let _origins = ["held.example.com", "new.example.com"].map(|host| world.http(host));
        let policy = world.policy("network: {ask: [held.example.com]}");
        let gateway = world.serve(["--policy", &policy]);
        let browser = Browser::start(world);
        browser.open(&(Admin::of_gateway(world, &gateway).link()).replace("/#", "/?tab=access#"));
        browser.wait_for("#answers", "No answer stands");
        let fetch = |method, url| gateway.curl(["-X", method, url]).spawn();
        let held = "http://held.example.com/repos/shop";
        let tries = [fetch("GET", held), fetch("DELETE", held)];
        browser.wait_for(".approval", "GET /repos/shop");
        browser.wait_for(".approval", "DELETE /repos/shop");
        assert!(!browser.text(".approval").contains("stopped waiting"));
        assert!(browser.fits_a_phone());
        drop(tries);
        browser.wait_for(".approval", "Its client has stopped waiting");

        browser.click("[data-decision=deny][data-scope=run]");
        browser.wait_for("#answers", "held.example.com:80");
        fetch("GET", held)
            .wait()
            .says("refused approval for this run");
        browser.confirm_in("#answers .grant", "held.example.com", ".ask");
        browser.wait_for("#answers", "No answer stands");
        let asked_again = fetch("GET", held);
        browser.click("[data-decision=approve][data-scope=run]");
        asked_again.wait().says("hello from");
        fetch("GET", held).wait().says("hello from");

        // Revoking an answer or an opened host also cuts the tunnels that it let through.
        world.egressd(["approve", "allow", "new.example.com"]).ok();
        for host in ["held.example.com", "new.example.com"] {
            let mut tunnel = gateway.connect();
            write!(tunnel, "CONNECT {host}:80 HTTP/1.1\r\n\r\n").unwrap();
            assert!(read_head(&mut tunnel).starts_with("HTTP/1.1 200"));
            write!(tunnel, "HEAD / HTTP/1.1\r\nHost: {host}\r\n\r\n").unwrap();
            assert!(read_head(&mut tunnel).starts_with("HTTP/1.1 200"));
            browser.confirm_in("#answers .grant", host, ".ask");
            assert_eq!(read_rest(&mut tunnel).len(), 0);
            world.audit_event(|it| {
                it["host"] == host && it["verdict"] == "deny" && it["details"]["phase"] == "close"
            });
        }
        fetch("GET", "http://new.example.com/")
            .wait()
            .says("no allow rule");
        world.audit_event(|event| event["reason"] == "a person revoked its approval");

        world.policy("network: {ask: [held.example.com]}\napprovals: {via: [approve]}");
        world.audit_event(|event| event["target"] == "reload");
        let _waiting = fetch("GET", held);
        browser.wait_for(".approval", "approvals.via does not list admin");
        browser.wait_for_count(".approval button", 0);
        assert_eq!(browser.complaints(), [Value::Null; 0]);
    });
}

#[test]
fn a_stale_policy_and_a_failing_log_are_banners_that_name_their_causes() {
    if Browser::is_missing() {
        return;
    }
    kit::sealed(|world| {
        let disk = world.mkdir("~/small");
        mount("tmpfs", &disk, "tmpfs", MountFlags::empty(), c"size=2m").unwrap();
        world.give_to_user(&disk);
        let policy = world.policy("network: {allow: [a.example.com]}");
        let serve = world
            .egressd(["serve", "--policy", &policy, "--state"])
            .arg(&disk);
        let gateway = world.serve_with(serve.env(ADMIN_TOKEN.0, ADMIN_TOKEN.1));
        let browser = Browser::start(world);
        browser.open(&format!("http://{}/#{}", gateway.admin, ADMIN_TOKEN.1));
        browser.wait_for("#connection", "Live");

        world.policy("network: {alow: [a.example.com]}");
        browser.wait_for("#banners", "the old one stays in force");
        browser.wait_for("#banners", "alow");
        browser.wait_for("#denials", "alow");
        browser.wait_for("#connection", "Needs attention");
        world.policy("network: {allow: [b.example.com]}");
        browser.wait_for_count("#banners .banner", 0);

        std::fs::write(disk.join("filler"), vec![0; 3 << 20]).unwrap_err();
        // Until the write-ahead log is used up too, the log recovers now and then.
        let (long, mut banner) = (
            format!("http://c.example.com/[1-20]{}", "x".repeat(2000)),
            String::new(),
        );
        kit::wait_until("the log fails", || {
            gateway.curl([long.as_str()]).run();
            banner = browser.text("#banners");
            banner.contains("The audit log cannot be written, so new traffic is refused")
        });
        assert!(banner.contains("disk is full"), "{banner}");
        std::fs::remove_file(disk.join("filler")).unwrap();
        browser.wait_for("#connection", "Live");
    });
}
