//! What a client would settle with an origin itself: whom to trust, and how long to wait.

use std::sync::mpsc;

use super::under;
use crate::kit::{self, Ca, Reply};

#[test]
fn a_company_ca_that_the_users_tools_trust_is_trusted_upstream() {
    kit::sealed(|world| {
        let company = Ca::new("Company");
        let _origin = world
            .origin("intranet.example")
            .tls_signed_by(&company)
            .start();
        let [users, planted] =
            ["~/company.pem", "company.pem"].map(|path| world.write(path, company.pem()));
        let fetch = || {
            world.sandboxed(
                ["--allow", "intranet.example"],
                "curl -fsS https://intranet.example/",
            )
        };
        fetch().run().exits(22).says("extra_ca");
        for variable in [
            "NODE_EXTRA_CA_CERTS",
            "REQUESTS_CA_BUNDLE",
            "GIT_SSL_CAINFO",
        ] {
            assert_eq!(
                fetch().env(variable, &users).ok(),
                "hello from intranet.example"
            );
            fetch().env(variable, &planted).run().exits(22);
        }
        let unread = "network: {allow: intranet.example, passthrough: intranet.example}";
        under(world, unread, "curl -fsS https://intranet.example/")
            .env("CURL_CA_BUNDLE", &users)
            .ok();
        world.write("~/.gitconfig", "[http]\n\tsslCAInfo = ~/company.pem\n");
        fetch().ok();
    });
}

#[test]
fn an_origin_that_wants_a_client_certificate_gets_a_remedy_that_works() {
    kit::sealed(|world| {
        let address = world.host("mutual.example");
        for name in ["mutual.example", "client"] {
            let (certificate, key) = world.ca.issue_pem(name);
            world.write(format!("{name}.pem"), certificate + &key);
        }
        let serve = "openssl s_server -quiet -www -accept 8443 -cert mutual.example.pem -Verify 1";
        let _server = world
            .sh(&format!("exec {serve} -CAfile {}", kit::SYSTEM_BUNDLE))
            .spawn();
        world.wait_for_port(address, 8443);
        let script = "curl -fsS -o /dev/null --cert client.pem https://mutual.example:8443/";
        let failed = under(world, "network: {allow: mutual.example:8443}", script).run();
        failed
            .says("client certificate")
            .says("network.passthrough");
        // The origin's alert can also come before the request.
        let slow = "(sleep 1; printf 'GET / HTTP/1.0\r\n\r\n') | openssl s_client -quiet mutual.example:8443";
        let failed = under(world, "network: {allow: mutual.example:8443}", slow).run();
        failed.says("wants a client certificate");
        under(
            world,
            "network: {allow: mutual.example:8443, passthrough: mutual.example}",
            script,
        )
        .ok();
    });
}

#[test]
fn idle_timeout_says_how_long_an_origin_may_be_silent() {
    kit::sealed(|world| {
        let (_hold, held) = mpsc::channel::<()>();
        let held = std::sync::Mutex::new(held);
        let _origin = world.origin("model.example").tls().answer(move |_| {
            let _ = held.lock().unwrap().recv_timeout(kit::PATIENCE);
            Reply::ok("late")
        });
        let policy = "network: {allow: model.example, idle_timeout: 1s}";
        let run = under(world, policy, "curl -fsS https://model.example/").run();
        run.exits(22).says("raise network.idle_timeout");
    });
}
