//! What a gateway reads when its policy says nothing of inspection.

use super::{secret, serve_policy};
use crate::kit::{self, Gateway, Output, World};

/// The ways in which curl can send a body through a proxy without the proxy being handed a request.
fn post_in_tunnels(world: &World, gateway: &Gateway, body: &str) -> [Output; 3] {
    world.trust_gateway();
    let socks = format!("socks5h://{}", gateway.address);
    let ways: [&[&str]; 3] = [
        &["-x", &gateway.url, "https://example.com/"],
        &["-x", &gateway.url, "-p", "http://example.com/"],
        &["-x", &socks, "http://example.com/"],
    ];
    ways.map(|way| {
        let curl = world
            .cmd("curl")
            .args(["-sS", "-w", " %{http_code}", "-d", body]);
        curl.args(way.iter().copied()).run()
    })
}

#[test]
fn a_secret_is_blocked_in_every_kind_of_tunnel() {
    kit::sealed(|world| {
        let origins = [world.https("example.com"), world.http("example.com")];
        let gateway = serve_policy(world, "network: {allow: example.com}");
        for sent in post_in_tunnels(world, &gateway, &secret("github-pat-classic")) {
            sent.says("dlp:github-pat-classic").says(" 403");
        }
        assert!(origins.iter().all(|origin| origin.requests().is_empty()));
        for sent in post_in_tunnels(world, &gateway, "note=hello") {
            sent.says("hello from example.com 200");
        }
    });
}

#[test]
fn with_inspect_needed_plain_http_in_a_tunnel_is_still_read() {
    kit::sealed(|world| {
        let origin = world.http("example.com");
        let gateway = serve_policy(world, "network: {allow: example.com, inspect: needed}");
        let [_, plain @ ..] = post_in_tunnels(world, &gateway, &secret("github-pat-classic"));
        for sent in plain {
            sent.says(" 403");
        }
        assert!(origin.requests().is_empty());
    });
}

#[test]
fn a_request_in_a_plain_tunnel_cannot_name_another_host() {
    for inspect in ["auto", "needed"] {
        kit::sealed(|world| {
            let origin = world.http("example.com");
            let policy = format!("network: {{allow: example.com, inspect: {inspect}}}");
            let gateway = serve_policy(world, &policy);
            let request = ["-p", "-H", "Host: unlisted.test", "http://example.com/"];
            gateway.curl(request).run().says("proxy:host-mismatch");
            assert!(origin.requests().is_empty());
            world.cmd("curl").args(request).ok();
            assert_eq!(origin.only_request().header("host"), Some("unlisted.test"));
        });
    }
}

#[test]
fn a_gateway_tells_how_to_trust_it_when_a_client_rejects_its_certificate() {
    kit::sealed(|world| {
        world.https("example.com");
        let gateway = serve_policy(world, "network: {allow: example.com}");
        let fetch = gateway.curl(["https://example.com/"]).run();
        fetch.fails_with("certificate");
        let advice =
            "make the client trust egressd's CA, with the variables that `egressd env` prints";
        kit::wait_until("the log has advice", || {
            gateway.process.stderr().contains(advice)
        });
    });
}
