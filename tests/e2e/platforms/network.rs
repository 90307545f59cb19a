//! Without a network namespace, every connection still goes through the policy.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr};

use super::{ABIS, DIRECT, attempts, contained, python, refused};
use crate::kit::{self, DNS_ADDRESS};

#[test]
fn the_policy_decides_with_and_without_the_proxy_variables() {
    kit::sealed_as_both(|world| {
        let (_allowed, other) = (world.https("example.com"), world.http("other.example"));
        let address = world.host("other.example");
        for (abi, curl) in ABIS.into_iter().zip(["curl -sS", DIRECT]) {
            let script = format!(
                "{curl} https://example.com/ && ! {curl} -f http://other.example/ \
                 && ! {curl} -f http://{address}/"
            );
            let flags = ["--allow", "example.com", "--landlock-abi", abi];
            let run = contained(world, flags, &script).run();
            assert_eq!(run.ok(), "hello from example.com");
            run.says("refused other.example:80")
                .says(&format!("refused {address}:80"));
        }
        assert_eq!(
            (other.connections(), world.dns.queries_for("other.example")),
            (0, 0)
        );
        world.sh("curl -sSf http://other.example/").ok();
    });
}

#[test]
fn every_name_server_is_the_sandboxs_own() {
    kit::sealed(|world| {
        let ask = python(&format!(
            "query = bytes([0,7,1,0,0,1,0,0,0,0,0,0]) + b\"\\4data\\7example\\0\\0\\1\\0\\1\"\n\
             server = (\"{DNS_ADDRESS}\", 53)\n\
             udp = socket.socket(type=socket.SOCK_DGRAM); udp.sendto(query, server)\n\
             print(*udp.recv(512)[-4:])\n\
             tcp = socket.create_connection(server); tcp.sendall(bytes([0, len(query)]) + query)\n\
             print(*tcp.recv(512)[-4:])"
        ));
        let by_c_ares =
            "node -e 'dns.resolve4(\"data.example\", (e, a) => console.log(e ?? a[0]))'";
        let script = format!("{ask}; {by_c_ares}; getent ahostsv4 data.example | head -c 10");
        let answers = contained(world, [], &script).ok();
        assert_eq!(answers, "28 18 0 10\n28 18 0 10\n28.18.0.10\n28.18.0.10");
        assert!(world.dns.queries().is_empty());
        world.sh("getent hosts data.example").run();
        assert!(world.dns.queries_for("data.example") > 0);
    });
}

#[test]
fn no_other_kind_of_socket_or_call_gets_out() {
    kit::sealed_as_both(|world| {
        let (udp, tcp) = (
            world.udp_echo("sink.example", 9000),
            world.tcp_echo("sink.example", 9000),
        );
        let setup = format!(
            "to = (\"{}\", 9000); udp = lambda: socket.socket(type=socket.SOCK_DGRAM)",
            udp.address.ip()
        );
        // These cannot be refused without reading their arguments, so they lead nowhere instead.
        let unseen = attempts(&setup, &["udp().sendmsg([b\"x\"], [], 0, to)"]);
        let cases = [
            ("udp().sendto(b\"x\", to)", "ENETUNREACH"),
            ("udp().connect(to)", "ENETUNREACH"),
            ("udp().bind((\"\", 9001))", "EACCES"),
            (
                "socket.socket().sendto(b\"x\", socket.MSG_FASTOPEN, to)",
                "ENOTSUP",
            ),
            (
                "socket.socket().sendmsg([b\"x\"], [], socket.MSG_FASTOPEN, to)",
                "ENOTSUP",
            ),
            ("socket.socket().setsockopt(6, 30, 1)", "ENOPROTOOPT"),
            ("socket.socket(proto=262)", "EPROTONOSUPPORT"),
            (
                "socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 2)",
                "EPROTONOSUPPORT",
            ),
        ];
        refused(world, &["--landlock-abi", "2"], &setup, &cases, || {
            contained(world, [], &unseen).ok();
            assert_eq!((udp.datagrams().len(), tcp.connections()), (0, 0));
        });
        world.sh(&unseen).ok();
        kit::wait_until("both arrive", || udp.datagrams().len() == 2);
        let raw = attempts("", &["socket.socket(type=socket.SOCK_RAW, proto=1)"]);
        assert_eq!(contained(world, [], &raw).ok(), "EPERM ");
    });
}

#[test]
fn the_hosts_loopback_is_closed_unless_listed() {
    kit::sealed_as_both(|world| {
        let service = world.tcp_echo("127.0.0.1", 5432);
        let _wildcard = std::net::TcpListener::bind("[::]:5433").unwrap();
        let cases = [
            "to(\"127.0.0.1\", 5432)",
            "to(\"0.0.0.0\", 5432)",
            "to(\"::ffff:127.0.0.1\", 5432)",
            "to(\"127.0.0.9\", 5433)",
            "to(\"::1\", 5433)",
            "to(\"::\", 5433)",
        ];
        let setup = "to = lambda *address: socket.create_connection(address)";
        let cases = cases.map(|case| (case, "ECONNREFUSED"));
        refused(world, &["--landlock-abi", "2"], setup, &cases, || {
            assert_eq!(service.connections(), 0);
        });
        let echo = format!(
            "{setup}\ns = {}; s.send(b\"hi\"); print(s.recv(2))",
            cases[0].0
        );
        let listed = contained(world, ["--host-port", "5432"], &python(&echo));
        assert_eq!(listed.ok(), "b'hi'");
    });
}

#[test]
fn a_second_thread_cannot_change_where_a_connection_goes() {
    kit::sealed(|world| {
        let service = world.tcp_echo("127.0.0.1", 5432);
        world.write(
            "race.c",
            "#include <arpa/inet.h>\n#include <pthread.h>\n#include <stdio.h>\n#include <unistd.h>\n\
             struct sockaddr_in to = {AF_INET};\n\
             void *flip(void *port) { for (unsigned n = 0;; n++)\n\
               *(volatile short *)port = htons(5432 + n % 2); }\n\
             int main() { to.sin_addr.s_addr = htonl(INADDR_LOOPBACK); to.sin_port = htons(5433);\n\
               int own = socket(AF_INET, SOCK_STREAM, 0), made = 0; pthread_t other;\n\
               bind(own, (void *)&to, sizeof to); listen(own, 1000);\n\
               pthread_create(&other, 0, flip, &to.sin_port);\n\
               for (int n = 0; n < 200; n++) { int s = socket(AF_INET, SOCK_STREAM, 0);\n\
                 made += !connect(s, (void *)&to, sizeof to); close(s); usleep(100); }\n\
               printf(\"%d\", made); }",
        );
        let run = contained(
            world,
            ["--landlock-abi", "2"],
            "cc -pthread race.c && ./a.out",
        );
        assert_ne!(run.ok(), "0");
        assert_eq!(service.connections(), 0);
        kit::wait_until("the race is won without a sandbox", || {
            world.sh("./a.out").ok();
            service.connections() > 0
        });
    });
}

#[test]
fn the_commands_own_servers_work_and_sockets_keep_their_state() {
    kit::sealed_as_both(|world| {
        let script = python(
            "import select\n\
             for host, family in (\"\", socket.AF_INET), (\"::1\", socket.AF_INET6):\n \
               probe = socket.socket(family); probe.bind((host, 0)); at = probe.getsockname(); probe.close()\n \
               server = socket.create_server(at, family=family)\n \
               early = socket.socket(family); early.setsockopt(6, socket.TCP_NODELAY, 1); early.setblocking(False)\n \
               poll = select.epoll(); poll.register(early, select.EPOLLIN); early.connect_ex(at)\n \
               server.accept()[0].send(b\"a\"); assert poll.poll(30) and early.getsockopt(6, socket.TCP_NODELAY)\n \
               bound = socket.socket(family); bound.bind((host, 0)); bound.connect(at)\n \
               server.accept()[0].send(b\"b\"); assert not os.get_inheritable(bound.fileno())\n \
               print(early.recv(1) + bound.recv(1), bound.connect_ex(at))",
        );
        assert_eq!(contained(world, [], &script).ok(), "b'ab' 106\nb'ab' 106");
    });
}

#[test]
fn a_server_inside_is_reachable_over_loopback_alone() {
    kit::sealed(|world| {
        let card = "ip link add card type veth peer name wire && ip link set card up \
            && ip link set wire up && ip address add 11.22.55.1/24 dev card";
        world.cmd_as(kit::User::Root, "sh").args(["-c", card]).ok();
        let serve = python(
            "server = socket.create_server((\"\", 8000)); print(\"up\", flush=True)\n\
             while True: server.accept()[0].send(b\"hi\")",
        );
        let greeting = |address: &str| {
            let mut text = String::new();
            let mut stream = world.connect(address.parse().unwrap())?;
            stream.read_to_string(&mut text).map(|_| text)
        };
        let inside = contained(world, ["--publish", "8000,8001:8000"], &serve).spawn();
        inside.wait_for_stdout("up");
        assert_eq!(greeting("127.0.0.1:8000").unwrap(), "hi");
        assert_eq!(greeting("127.0.0.1:8001").unwrap(), "hi");
        assert!(greeting("11.22.55.1:8000").is_err());
        let outside = world.sh(&serve.replace("8000", "8002")).spawn();
        outside.wait_for_stdout("up");
        assert_eq!(greeting("11.22.55.1:8002").unwrap(), "hi");
    });
}

#[test]
fn nobody_else_can_use_the_runs_proxy_and_its_credentials() {
    kit::sealed(|world| {
        let (origin, secret) = (world.https("api.example"), kit::random_text(30));
        let plain = world.http("api.example");
        let policy = world.policy(
            "network: {allow: [api.example]}\ncredentials: [{env: API_TOKEN, hosts: [api.example]}]",
        );
        let script = "echo up; read go; \
            curl -sS -H \"Authorization: Bearer $API_TOKEN\" https://api.example/";
        let run = contained(world, ["--policy", &policy], script);
        let run = run.env("API_TOKEN", &secret).spawn();
        run.wait_for_stdout("up");
        let table = world.sh("ss -Htln src 127.0.0.1").ok();
        let addresses = table.split_whitespace().flat_map(str::parse::<SocketAddr>);
        let strangers = Vec::from_iter(addresses.map(|address| {
            assert_eq!(address.ip(), Ipv4Addr::LOCALHOST);
            let mut stream = world.connect(address).unwrap();
            let request = b"GET http://api.example/ HTTP/1.1\r\nHost: api.example\r\n\r\n";
            stream.write_all(request).unwrap();
            stream
        }));
        run.send("go\n");
        run.wait().ok();
        assert_eq!(strangers.len(), 1);
        for mut stream in strangers {
            assert_eq!(stream.read(&mut [0; 64]).unwrap_or(0), 0);
        }
        assert_eq!(plain.connections(), 0);
        let sent = origin.only_request();
        assert_eq!(
            sent.header("authorization"),
            Some(&*format!("Bearer {secret}"))
        );
    });
}
