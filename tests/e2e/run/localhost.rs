//! Localhost under each of its names: the sandbox's own servers, and the host's that are opened.

use super::under;
use crate::kit;

const SERVE: &str = "echo own > index.html; python3 -m http.server -b :: 8000 >/dev/null 2>&1 &
    for i in $(seq 600); do curl -so /dev/null localhost:8000 && break; sleep 0.1; done";

#[test]
fn the_sandboxs_own_server_answers_at_every_name_of_loopback() {
    kit::sealed(|world| {
        std::fs::write(
            "/etc/hosts",
            "127.0.0.1 localhost app.test\n127.0.1.1 box.test\n::1 six.test\n",
        )
        .unwrap();
        let script = format!(
            "{SERVE}; for host in app.test box.test six.test $(hostname) 127.0.0.2 127.0.1.1 '[::1]' a.localhost; do
                curl -sS http://$host:8000/
                python3 -c 'import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode(), end=\"\")' http://$(echo $host | sed 's/.::1./localhost/'):8000/
            done"
        );
        let run = world.sandboxed([], &script).run();
        assert_eq!(run.stdout, "own\n".repeat(16), "{run:?}");
    });
}

#[test]
fn a_name_that_the_policy_fixes_leads_there_with_or_without_the_proxy() {
    kit::sealed(|world| {
        std::fs::write("/etc/hosts", "127.0.0.1 localhost db.test\n").unwrap();
        let _server = world.origin("127.0.0.1").port(3000).start();
        let policy =
            "network: {allow: db.test:3000, hosts: {db.test: 127.0.0.1}, allow_private: 127.0.0.1}";
        let script = "curl -sS db.test:3000; curl -sS --noproxy '*' db.test:3000";
        assert_eq!(
            under(world, policy, script).ok(),
            "hello from 127.0.0.1".repeat(2)
        );
    });
}

#[test]
fn an_allowed_port_of_localhost_is_the_hosts_in_both_families() {
    kit::sealed(|world| {
        let _servers = [("127.0.0.1", 3002), ("::1", 3003), ("127.0.0.1", 3004)]
            .map(|(address, port)| world.origin(address).port(port).start());
        for (port, address) in [("3002", "127.0.0.1"), ("3003", "::1")] {
            let script =
                format!("for host in localhost 127.0.0.1 '[::1]'; do curl -sS $host:{port}; done");
            world.sandboxed([], &script).run().exits(7);
            for flags in [
                ["--allow", &format!("localhost:{port}")],
                ["--host-port", port],
            ] {
                assert_eq!(
                    world.sandboxed(flags, &script).ok(),
                    format!("hello from {address}").repeat(3)
                );
            }
        }
        let others = "! curl -sf localhost:3004 && ! curl -sf --noproxy '' localhost:3004";
        world
            .sandboxed(["--allow", "localhost:3002,*:*"], others)
            .ok();
        let denied = ["--allow", "localhost:3002", "--deny", "127.0.0.1"];
        world.sandboxed(denied, "! curl -sf localhost:3002").ok();
    });
}

#[test]
fn a_person_opens_and_closes_a_port_of_localhost_during_a_run() {
    kit::sealed(|world| {
        let _server = world.origin("127.0.0.1").port(5432).start();
        let script = "for step in 1 2 3; do curl -sf localhost:5432 && curl -sf '[::1]:5432'; echo \" $step\"; read _; done";
        let run = world.sandboxed([], script).spawn();
        for (step, verb) in [(" 1", "allow"), (" 2", "deny")] {
            run.wait_for_stdout(step);
            world.egressd(["approve", verb, "localhost:5432"]).ok();
            run.send("\n");
        }
        run.send("\n");
        assert_eq!(
            run.wait().stdout,
            " 1\nhello from 127.0.0.1hello from 127.0.0.1 2\n 3\n"
        );
    });
}
