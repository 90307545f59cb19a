//! Who may use the admin side, and who may not.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;

use super::Admin;
use crate::kit;

const CLOSED: &str = "/api/v1/approvals";

#[test]
fn all_but_probes_and_metrics_needs_the_token() {
    kit::sealed_as_both(|world| {
        let gateway = world.serve([]);
        let admin = Admin::of_gateway(world, &gateway);
        for open in ["/healthz", "/health", "/readyz", "/ready", "/metrics", "/"] {
            assert_eq!(admin.ask(open, &[]).0, 200, "{open}");
        }
        let (token, short) = (&admin.token, &admin.token[1..]);
        for (header, status) in [
            (format!("X-API-Key: {token}"), 200),
            (format!("Authorization: bearer {token}"), 200),
            (format!("X-API-Key: {short}"), 401),
            (format!("Authorization: Basic {token}"), 401),
            (format!("Cookie: token={token}"), 401),
            ("X-API-Key;".to_owned(), 401),
        ] {
            assert_eq!(admin.ask(CLOSED, &["-H", &header]).0, status, "{header}");
        }
        for path in ["/api/v1/live", "/api/v1/openapi.json", "/nothing"] {
            assert_eq!(admin.ask(path, &[]).0, 401, "{path}");
        }
        let by_way_of_the_page = admin.ask("/page/../api/v1/approvals", &["--path-as-is"]);
        assert_eq!(by_way_of_the_page.0, 404);

        let file = fs::metadata(world.state.join("admin.token")).unwrap();
        assert_eq!(file.permissions().mode() & 0o777, 0o600);
        assert_eq!(world.egressd(["admin", "url"]).ok(), admin.link());
        assert!(!gateway.stop().stderr.contains(token));
        let again = world.serve([]);
        assert_eq!(&Admin::of_gateway(world, &again).token, token);
    });
}

#[test]
fn a_token_from_the_environment_is_checked_and_never_stored() {
    kit::sealed(|world| {
        let serve = |token: &str| world.egressd(["serve"]).env("EGRESSD_ADMIN_TOKEN", token);
        for weak in ["", "short", "sixteen characters and more"] {
            serve(weak).run().exits(2).says("EGRESSD_ADMIN_TOKEN");
        }
        let token = kit::random_text(24);
        let gateway = world.serve_with(serve(&token));
        let file = world.state.join("admin.token");
        assert!(!file.exists());
        let mut admin = Admin::of_gateway(world, &gateway);
        assert_eq!(admin.call(CLOSED, &[]).0, 401);
        admin.token = token;
        assert_eq!(admin.call(CLOSED, &[]).0, 200);

        fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
        let print = world.egressd(["admin", "token"]).run();
        print.fails_with("open to every user");
    });
}

#[test]
fn a_foreign_page_is_refused_even_under_a_rebound_name() {
    kit::sealed(|world| {
        let gateway = world.serve([]);
        let admin = Admin::of_gateway(world, &gateway);
        for (header, status) in [
            (format!("Origin: {}", admin.origin), 200),
            ("Origin: http://127.0.0.1:8000".to_owned(), 403),
            ("Origin: null".to_owned(), 403),
            ("Sec-Fetch-Site: same-origin".to_owned(), 200),
            ("Sec-Fetch-Site: same-site".to_owned(), 403),
            // A reverse proxy may pass on its own name.
            ("Host: egressd.example.com".to_owned(), 200),
        ] {
            assert_eq!(admin.call(CLOSED, &["-H", &header]).0, status, "{header}");
        }
        let rebound = ["-H", "Host: rebound.example.com:9128"];
        assert_eq!(admin.ask("/metrics", &rebound).0, 403);
        assert_eq!(admin.ask("/metrics", &["-H", "Host: localhost:9"]).0, 200);

        let preflight = ["-i", "-X", "OPTIONS", "-H", "Origin: http://example.com"];
        for (path, flags) in [(CLOSED, &preflight[..]), ("/", &["-i"])] {
            let head = admin.ask(path, flags).1;
            assert!(head.contains("frame-ancestors 'none'"), "{head}");
            assert!(!head.contains("access-control-") && !head.contains("set-cookie"));
        }
    });
}

#[test]
fn no_policy_opens_the_admin_port_to_the_proxys_clients() {
    kit::sealed(|world| {
        world.origin("127.0.0.1").port(9127).start();
        let allow = ["--allow", "127.0.0.1:9127", "--allow", "127.0.0.1:9128"];
        let gateway = world.serve(allow);
        assert!(
            gateway
                .curl(["http://127.0.0.1:9127/"])
                .ok()
                .contains("hello")
        );
        let refused = gateway.curl(["http://127.0.0.1:9128/healthz"]).run();
        refused.says("egressd's admin side");
    });
}

#[test]
fn a_sandbox_reaches_neither_its_own_page_nor_a_gateways_token() {
    kit::sealed_as_both(|world| {
        let token = world.egressd(["admin", "token"]).ok();
        world.origin("127.0.0.1").port(9127).start();
        let clash = world.sandboxed(["--ui=9200", "--host-port=9200"], "true");
        clash
            .run()
            .exits(125)
            .says("both the live page's and a host port");

        let script = "for port in 9127 9200; do
                          curl -s --noproxy '*' 127.0.0.1:$port/
                          curl -s --noproxy '' -x $HTTP_PROXY 127.0.0.1:$port/
                      done
                      cat ~/.local/state/egressd/admin.token; env; echo finished; read end";
        for backend in ["--backend=namespaces", "--backend=landlock"] {
            let flags = [
                "--ui=9200",
                "--host-port=9127",
                "--allow=127.0.0.1:9200",
                "--output=off",
                backend,
            ];
            let run = world.sandboxed(flags, script).spawn();
            let admin = Admin::of_run(world, &run);
            run.wait_for_stdout("finished");
            assert!(admin.ask("/", &[]).1.contains("<html"));
            let seen = run.wait().stdout;
            assert_eq!(seen.matches("hello from").count(), 2, "{seen}");
            assert!(seen.contains("egressd's admin side") && !seen.contains("<html"));
            assert!(!seen.contains(&token) && !seen.contains(&admin.token));
            assert_ne!(token, admin.token);
        }
    });
}

#[test]
fn a_unix_socket_admits_its_owner_but_not_the_owners_sandbox() {
    kit::sealed_as_both(|world| {
        let path = world.mkdir("~/run").join("admin.sock");
        let socket = path.to_str().unwrap();
        let serve = || world.egressd(["serve", "--listen=0", &format!("--admin=unix:{socket}")]);
        let start = || {
            let gateway = serve().spawn();
            gateway.wait_for_stderr("admin on unix:");
            gateway
        };
        // A killed gateway leaves its socket behind.
        drop(start());
        let _gateway = start();
        serve().run().exits(2).says("in use");
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);

        let fetch = format!("curl -sS --noproxy '*' --unix-socket {socket} localhost{CLOSED}");
        assert_eq!(world.sh(&fetch).ok(), "[]");
        let rebound = format!("{fetch} -H 'Host: rebound.example.com'");
        world.sh(&rebound).run().says("send the admin token");
        let policy = world.policy(&format!("filesystem: {{sockets: ['{socket}']}}"));
        let inside = world.sandboxed(["--policy", &policy], &fetch).run();
        inside.says("send the admin token");
    });
}

#[test]
fn neither_idle_strangers_nor_long_calls_crowd_out_a_probe() {
    kit::sealed(|world| {
        let gateway = world.serve([]);
        let admin = Admin::of_gateway(world, &gateway);
        let head = format!(
            "POST {CLOSED}/x HTTP/1.1\r\nHost: localhost\r\nX-API-Key: {}\r\n\
             Expect: 100-continue\r\nContent-Length: 2\r\n\r\n",
            admin.token
        );
        let long_call = |_| {
            let mut call = world.connect(gateway.admin).unwrap();
            call.write_all(head.as_bytes()).unwrap();
            call.read_exact(&mut [0; b"HTTP/1.1 100 Continue\r\n\r\n".len()])
                .unwrap();
            call
        };
        let mut calls: Vec<_> = (0..256).map(long_call).collect();
        let _idle: Vec<_> = (0..300)
            .map(|_| world.connect(gateway.admin).unwrap())
            .collect();
        assert_eq!(gateway.admin_get("/healthz").0, 200);
        let ordinary = "/api/v1/openapi.json";
        assert_eq!(admin.call(ordinary, &[]).0, 503);
        // Only an answer frees the seats of held commands.
        assert_eq!(admin.call(CLOSED, &[]).0, 200);

        // The strangers have pushed out no call.
        let mut answer = String::new();
        calls[0].write_all(b"{}").unwrap();
        calls[0].read_to_string(&mut answer).unwrap();
        assert!(answer.contains("missing field"), "{answer}");
        assert_eq!(admin.call(ordinary, &[]).0, 200);
    });
}
