//! The kit's own tests: its world is sealed, and its mock hosts serve real clients.

use std::io::ErrorKind;
use std::net::UdpSocket;

use http::Version;

use crate::kit::{self, Reply, User};

#[test]
fn no_route_leads_out_of_the_namespace() {
    kit::sealed(|world| {
        let links = world.sh("ip -o link show up").ok();
        assert_eq!(links.lines().count(), 1, "{links}");
        assert!(links.contains("LOOPBACK"), "{links}");
        let routes = world.sh("ip route show table all").ok();
        assert!(routes.lines().all(|r| r.contains("dev lo")), "{routes}");
        assert!(!routes.contains("default"), "{routes}");

        // Documentation addresses: served once they are mock hosts, and unroutable before.
        for address in ["192.0.2.1", "2001:db8::1"] {
            let target = (address.parse::<std::net::IpAddr>().unwrap(), 7).into();
            let error = world.connect(target).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::NetworkUnreachable);
            world.tcp_echo(address, 7);
            world.connect(target).unwrap();
        }
    });
}

#[test]
fn commands_get_the_user_a_planted_home_and_no_inherited_variable() {
    kit::sealed_as_both(|world| {
        assert_eq!(world.sh("id -un").ok(), world.user.name());
        let powerless = world.sh("grep CapEff /proc/self/status").ok();
        assert_eq!(
            powerless.ends_with("0000000000000000"),
            world.user == User::Ordinary
        );
        let names = world.sh("env | cut -d= -f1 | sort | xargs").ok();
        assert_eq!(names, "HOME LANG LOGNAME PATH PWD USER");

        world.write("~/.config/planted", "one");
        world.sh("echo ' two' >> ~/.config/planted").ok();
        assert_eq!(world.read("~/.config/planted"), "one two\n");
        world.sh("test -x \"$(command -v egressd)\"").ok();
    });
}

#[test]
fn origins_record_what_curl_sent_on_both_http_versions() {
    kit::sealed(|world| {
        let origin = world.https("example.com");
        for (flag, version) in [
            ("--http1.1", Version::HTTP_11),
            ("--http2", Version::HTTP_2),
        ] {
            let post = format!("curl -sS {flag} -H 'X-A: b' -d text 'https://example.com/p?q'");
            assert_eq!(world.sh(&post).ok(), "hello from example.com");
            let request = origin.requests().pop().unwrap();
            assert_eq!((&*request.method, &*request.target), ("POST", "/p?q"));
            assert_eq!((&*request.host, request.version), ("example.com", version));
            assert_eq!(request.header("x-a"), Some("b"));
            assert_eq!(request.text(), "text");
        }
        assert_eq!(origin.connections(), 2);
        assert!(world.dns.queries_for("example.com") > 0);
        let unknown = world.sh("curl -sS http://unknown.example.com").run();
        unknown.fails_with("Could not resolve host");
    });
}

#[test]
fn mock_hosts_serve_on_ipv6_private_addresses_and_udp() {
    kit::sealed(|world| {
        world.host_v6("six.example.com");
        world.host_at("inner.example.com", "10.1.2.3");
        for name in ["six.example.com", "inner.example.com"] {
            world.origin(name).answer(|_| {
                Reply::stream(|sink| {
                    sink.send("one ");
                    sink.send("two");
                })
            });
            assert_eq!(world.cmd("curl").args(["-sS", name]).ok(), "one two");
        }

        let echo = world.udp_echo("udp.example.com", 7);
        let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
        socket.send_to(b"ping", echo.address).unwrap();
        kit::wait_until("the datagram arrives", || echo.datagrams() == [b"ping"]);
    });
}

#[test]
#[should_panic(expected = "failed as tester")]
fn a_failure_inside_the_namespace_fails_the_test() {
    for script in ["true", "false"] {
        kit::sealed(|world| {
            world.sh(script).ok();
        });
    }
}

/// A command that really panics, on a thread other than its first: this program, misconfigured.
fn panicking_command(world: &kit::World) -> String {
    let tests = world.share(std::env::current_exe().unwrap(), "tests");
    let flags = "--nocapture --test-threads 2 no_route_leads_out";
    format!("E2E_SEALED=wrong {} {flags}", tests.display())
}

#[test]
#[should_panic(expected = "failed as tester")]
fn a_panic_fails_a_test_that_ignores_the_programs_status() {
    kit::sealed(|world| {
        world.sh(&panicking_command(world)).run();
    });
}

#[test]
fn a_panic_is_noticed_in_a_server_that_goes_on_and_on_a_cleared_terminal() {
    kit::sealed(|world| {
        let command = panicking_command(world);
        let server = world.sh(&format!("{command}; echo up; read line")).spawn();
        server.wait_for_stdout("\nup\n");
        drop(server);
        assert!(kit::take_panics().concat().contains("own variable"));

        let window = kit::Window::open(world);
        window.enter(&format!("{command}; clear"));
        kit::wait_until("it is logged", || {
            std::fs::read_to_string("/tmp/tmux.log").is_ok_and(|log| log.contains("FAILED"))
        });
        drop(window);
        assert!(kit::take_panics().concat().contains("own variable"));
    });
}

#[test]
fn the_git_origin_takes_a_clone_and_a_push() {
    kit::sealed_as_both(|world| {
        world.git_origin("git.example.com");
        let script = "git clone -q https://git.example.com/project.git . \
                      && git commit -q --allow-empty -m second && git push -q";
        world.sh(script).ok();
        assert_eq!(world.in_git_remote("log --format=%s"), "second\nfirst");
    });
}
