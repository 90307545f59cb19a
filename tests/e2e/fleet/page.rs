//! The page of either replica, and of `egressd ui`, shows the whole fleet.

use serde_json::{Value, json};

use super::servers::Postgres;
use super::{ALLOWED, replica};
use crate::admin::browser::Browser;
use crate::admin::start_ui;
use crate::kit::{self, ADMIN_TOKEN};

const POLICY: &str = "
network: {allow: [allowed.example], ask: [asked.example]}
roles: {builder: {}}
";

#[test]
fn one_page_has_both_replicas_events_questions_answers_and_clients() {
    if Browser::is_missing() {
        return;
    }
    kit::sealed(|world| {
        let mut postgres = Postgres::new(world);
        let _origins = [ALLOWED, "asked.example"].map(|host| world.http(host));
        let policy = world.policy(POLICY);
        let [a, b] = ["a", "b"].map(|name| {
            let command = replica(world, name).args(["--replica-name", name, "--policy", &policy]);
            world.serve_with(postgres.given_to(command).env(ADMIN_TOKEN.0, ADMIN_TOKEN.1))
        });
        let added = world.api(
            &a,
            "POST /clients",
            &json!({"name": "vm-1", "role": "builder"}),
        );
        let token = added.1["token"].as_str().unwrap();
        let login = format!("Proxy-Authorization: Bearer {token}");
        let fetch = |at: &kit::Gateway, url: &str| at.curl(["--proxy-header", &login, url]).spawn();
        for round in 0..6 {
            fetch(
                [&a, &b][round % 2],
                &format!("http://{ALLOWED}/{round}/[1-25]"),
            )
            .wait()
            .ok();
        }

        let browser = Browser::start(world);
        browser.open(&format!(
            "http://{}/?host={ALLOWED}#{}",
            a.admin, ADMIN_TOKEN.1
        ));
        browser.wait_for("#events-note", "1 to 100 of 150");
        let paths = "[...document.querySelectorAll('#event-rows .path')].map(it => it.innerText)";
        let mut listed = browser.evaluate(paths).as_array().unwrap().clone();
        browser.click("#older");
        browser.wait_for("#events-note", "101 to 150 of 150");
        listed.extend(browser.evaluate(paths).as_array().unwrap().clone());
        let sent = (0..6)
            .flat_map(|round| (1..=25).map(move |n| Value::from(format!("GET /{round}/{n}"))));
        assert_eq!(listed, Vec::from_iter(sent.rev()));
        browser.click("#tab-runs");
        browser.wait_for("#party-list", "on a");
        browser.wait_for("#party-list", "on b");

        // A question of the other replica's.
        browser.click("#tab-access");
        let abandoned = fetch(&b, "http://asked.example/deploy");
        browser.wait_for(".approval", "GET /deploy");
        drop(abandoned);
        browser.wait_for(".approval", "Its client has stopped waiting");
        browser.click("[data-decision=approve][data-scope=run]");
        browser.wait_for("#answers", "asked.example:80");
        fetch(&b, "http://asked.example/").wait().says("hello from");
        let wait_for_revocations = |count| {
            kit::wait_until("both replicas have revoked it", || {
                let events = postgres.events();
                events
                    .iter()
                    .filter(|it| it["reason"] == "a person revoked its approval")
                    .count()
                    == count
            });
        };
        browser.confirm_in("#answers .grant", "asked.example", ".ask");
        wait_for_revocations(2);
        let asked_again = fetch(&b, "http://asked.example/again");
        browser.wait_for(".approval", "GET /again");
        browser.click("[data-decision=approve][data-scope=run]");
        asked_again.wait().says("hello from");

        // `egressd ui` needs only the archive, and what it revokes ends at the replicas.
        let (_ui, link) = start_ui(postgres.given_to(world.egressd(["ui"])));
        browser.open(&link.replace("/#", "/?tab=access#"));
        browser.confirm_in("#answers .grant", "asked.example", ".ask");
        wait_for_revocations(4);
        assert_eq!(world.fetch_as(token, b.address, ALLOWED).0, 200);
        browser.confirm_in("#enrolled .grant", "vm-1", ".ask");
        kit::wait_until("the client is refused", || {
            world.fetch_as(token, b.address, ALLOWED).0 == 407
        });
        for replica in [a, b] {
            replica.stop().exits(0);
        }
        browser.click("#tab-clients");
        browser.click_in(".party", "vm-1", "a");
        browser.wait_for("#questions", "a person revoked its approval");

        postgres.stop();
        browser.wait_for("#banners", "The archive cannot be read");
        postgres.start();
        browser.wait_for_count("#banners .banner", 0);
    });
}
