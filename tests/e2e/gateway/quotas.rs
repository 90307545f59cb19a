//! One client's quotas hold it back, and nobody else.

use std::io::Write;

use crate::kit::{self, Gateway, Signal, World};
use crate::proxy::{ask, read_rest, tunnel};

/// The quotas hold for callers from 127.0.0.1.
fn serve_with<'w>(world: &'w World, quotas: &str) -> Gateway<'w> {
    let policy = format!(
        "{{network: {{allow: 'example.com:*'}}, clients: {{default: {{}}, noisy: {{source: 127.0.0.1, quotas: {{{quotas}}}}}}}}}"
    );
    world.serve(["--policy", &world.policy(&policy)])
}

#[test]
fn a_request_rate_answers_429_and_survives_a_reload() {
    kit::sealed(|world| {
        let (origin, gateway) = (
            world.http("example.com"),
            serve_with(world, "requests: 5/h"),
        );
        gateway.curl(["http://example.com/[1-8]"]).ok();
        assert_eq!(origin.requests().len(), 5);
        gateway.process.signal(Signal::HUP);
        gateway.process.wait_for_stderr("reloaded");
        gateway
            .curl(["-i", "http://example.com/"])
            .run()
            .says("429")
            .says("Retry-After: ")
            .says("quota:requests");
        gateway
            .curl(["-f", "--interface", "127.0.0.2", "http://example.com/[1-8]"])
            .ok();
    });
}

#[test]
fn open_connections_are_capped_and_freed() {
    kit::sealed(|world| {
        world.tcp_echo("example.com", 7);
        let gateway = serve_with(world, "connections: 2");
        let open = [(); 2].map(|()| tunnel(&gateway, "example.com:7"));
        let next = || ask(&gateway, "CONNECT example.com:7 HTTP/1.1\r\n\r\n").0;
        assert!(next().contains("quota:connections"));
        drop(open);
        kit::wait_until("there is room again", || next().contains("200"));
    });
}

#[test]
fn no_more_than_the_upload_budget_leaves() {
    kit::sealed(|world| {
        let (counted, count) = std::sync::mpsc::channel();
        world.tcp("example.com", 9, move |mut stream| {
            counted.send(read_rest(&mut stream).len()).unwrap()
        });
        let origin = world.http("example.com");
        let gateway = serve_with(world, "upload: 2MiB/30d");
        world.write("body", "a".repeat(900_000));
        let post = || {
            gateway
                .curl(["-i", "--data-binary", "@body", "http://example.com/"])
                .run()
        };
        post().says("200 OK");
        let _ = tunnel(&gateway, "example.com:9").write_all(&vec![0; 8 << 20]);
        assert!((500_000..1_200_000).contains(&count.recv().unwrap()));
        post().says("429").says("quota:upload");
        assert_eq!(origin.requests().len(), 1);
    });
}

#[test]
fn an_inspected_tunnel_is_one_connection_for_as_long_as_it_is_open() {
    kit::sealed(|world| {
        world.http("example.com");
        let policy = "{network: {allow: example.com, inspect: all}, clients: {default: {quotas: {connections: 1}}}}";
        let gateway = world.serve(["--policy", &world.policy(policy)]);
        let mut open = tunnel(&gateway, "example.com:80");
        open.write_all(b"HEAD / HTTP/1.1\r\nHost: example.com\r\n\r\n")
            .unwrap();
        assert!(crate::proxy::read_head(&mut open).contains("200"));
        assert!(
            ask(&gateway, "CONNECT example.com:80 HTTP/1.1\r\n\r\n")
                .0
                .contains("quota:connections")
        );
    });
}
