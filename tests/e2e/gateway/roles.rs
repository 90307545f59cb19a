//! Clients that are made, stopped and removed while the gateway runs.

use std::io::Write;

use serde_json::{Value, json};

use super::{reloading, status, token};
use crate::kit::{self, ADMIN_TOKEN, Gateway, Output, World};
use crate::proxy::{echoes, read_head, read_rest};

const ECHO: &str = "example.com:7";
const POLICY: &str = "
network: {allow: [example.com, 'example.com:7'], deny: [secret.corp.example]}
roles:
  builder:
    network: {allow: [build.example]}
    may_allow: ['*.corp.example']
  metered: {quotas: {requests: 2/h}}
";

fn serve<'w>(world: &'w World, policy: &str) -> Gateway<'w> {
    let command = world.egressd(["serve", "--policy", &world.policy(policy)]);
    world.serve_with(command.env(ADMIN_TOKEN.0, ADMIN_TOKEN.1))
}

fn client(world: &World, words: &str) -> Output {
    world.egressd(["client"]).args(words.split(' ')).run()
}

fn add(world: &World, words: &str) -> String {
    client(world, &format!("add {words}")).ok()
}

#[test]
fn a_client_works_as_soon_as_it_is_made_and_is_cut_when_it_is_removed() {
    kit::sealed(|world| {
        let hosts = [
            "example.com",
            "build.example",
            "a.corp.example",
            "secret.corp.example",
        ];
        let (_origins, _echo) = (
            hosts.map(|it| world.http(it)),
            world.tcp_echo("example.com", 7),
        );
        let gateway = serve(world, POLICY);
        assert_eq!(status(&gateway, None), "407");
        let one = add(
            world,
            "one --role builder --allow a.corp.example,secret.corp.example",
        );
        let two = add(world, "two --role builder");
        let reach = |token: &str| hosts.map(|host| world.fetch_as(token, gateway.address, host).0);
        assert_eq!(reach(&one), [200, 200, 200, 403]);
        assert_eq!(reach(&two), [200, 200, 403, 403]);
        let event =
            world.audit_event(|event| event["client"] == "one" && event["kind"] == "network");
        let machine = world.sh("uname -n").ok();
        let details = ["source", "role", "replica"].map(|name| event["details"][name].clone());
        assert_eq!(details, ["127.0.0.1", "builder", &machine]);
        let allowed = r#"egressd_client_decisions_total{client="",role="builder",verdict="allow"}"#;
        kit::wait_until("five are counted", || gateway.metric(allowed) == Some(5.0));
        assert_eq!(
            gateway.metric(r#"egressd_clients{role="builder"}"#),
            Some(2.0)
        );

        let [mut cut, mut kept] = [&one, &two].map(|it| world.tunnel_as(it, gateway.address, ECHO));
        client(world, "remove one").says("removed the client one");
        assert_eq!(read_rest(&mut cut), "");
        assert!(echoes(&mut kept));
        assert_eq!(reach(&one), [407; 4]);
        client(world, "remove one").fails_with("no client named");
        let revoked = world.audit_event(|event| event["target"] == "revoke");
        assert_eq!(
            revoked["details"]["by"],
            "tester (uid 4242), with egressd client"
        );

        let listed = client(world, "list --json").json_lines();
        assert_eq!((listed.len(), &listed[0]["name"]), (1, &json!("two")));
        drop(kept);
        gateway.stop();
        let kept_token = world
            .sh(&format!("grep -rl {two} {}", world.state.display()))
            .run();
        kept_token.exits(1);
        let replay = |policy: &str| {
            world
                .egressd(["policy", "replay", "--policy", &world.policy(policy)])
                .run()
        };
        assert!(!replay(POLICY).stdout.contains("build.example"));
        replay(&POLICY.replace("build.example", "next.example")).says("build.example");
        assert_eq!(status(&serve(world, POLICY), Some(&two)), "200");
        let explain = [
            "policy",
            "explain",
            "--policy",
            "../policy.yaml",
            "build.example",
            "--role",
        ];
        world.egressd(explain).arg("builder").ok();
        world.egressd(explain).arg("metered").run().exits(1);
    });
}

#[test]
fn a_client_ends_with_its_lifetime_and_leaves_nothing_to_the_next_of_its_name() {
    kit::sealed(|world| {
        let _origins = ["example.com", "granted.example"].map(|it| world.http(it));
        let _echo = world.tcp_echo("example.com", 7);
        let gateway = serve(world, POLICY);
        let first = add(world, "vm --role metered --ttl 4s");
        let mut tunnel = world.tunnel_as(&first, gateway.address, ECHO);
        world
            .egressd(["approve", "allow", "granted.example", "--client", "vm"])
            .ok();
        assert_eq!(
            world.fetch_as(&first, gateway.address, "granted.example").0,
            200
        );
        assert_eq!(status(&gateway, Some(&first)), "429");
        assert_eq!(read_rest(&mut tunnel), "");
        assert_eq!(status(&gateway, Some(&first)), "407");

        let second = add(world, "vm --role metered");
        assert_eq!(
            world
                .fetch_as(&second, gateway.address, "granted.example")
                .0,
            403
        );
        assert_eq!(
            [(); 2].map(|()| status(&gateway, Some(&second))),
            ["200", "429"]
        );
    });
}

#[test]
fn the_narrowest_source_wins_whoever_made_its_client() {
    kit::sealed(|world| {
        let _origins = ["example.com", "build.example"].map(|it| world.http(it));
        let policy = format!(
            "{POLICY}clients:\n  lab: {{source: 127.0.0.0/16}}\n  desk: {{source: 127.0.1.9}}"
        );
        let gateway = serve(world, &policy);
        assert_eq!(add(world, "rack --role builder --source 127.0.1.0/24"), "");
        let from = |address| {
            let flags = [
                "-o",
                "/dev/null",
                "-w",
                "%{http_code}",
                "--interface",
                address,
            ];
            gateway.curl(flags).arg("http://build.example/").ok()
        };
        kit::wait_until("the client is known", || from("127.0.1.5") == "200");
        assert_eq!(
            ["127.0.1.9", "127.0.2.5", "127.1.0.1"].map(from),
            ["403", "403", "407"]
        );
        let stranger = world.audit_event(|event| event["rule"] == "proxy:unknown-client");
        assert_eq!(stranger["details"]["source"], "127.1.0.1");
        let denied = r#"egressd_client_decisions_total{client="desk",role="",verdict="deny"}"#;
        assert_eq!(gateway.metric(denied), Some(1.0));
    });
}

#[test]
fn what_the_role_does_not_permit_is_refused_by_the_command_and_the_api_alike() {
    kit::sealed(|world| {
        client(world, "add early --role builder").fails_with("no `roles`");
        let gateway = serve(
            world,
            &format!("{POLICY}clients: {{lab: {{source: 10.0.0.0/8}}}}"),
        );
        let made =
            json!({"name": "team/vm", "role": "builder", "source": "10.1.1.1", "ttl": "never"});
        let (code, shown) = world.api(&gateway, "POST /clients", &made);
        assert_eq!(
            (code, &shown["expires_at"], &shown["token"]),
            (201, &Value::Null, &Value::Null)
        );
        for (name, key, value, code, reason) in [
            ("x", "role", "admin", 400, "it has builder, metered"),
            ("x", "allow", "example.org", 400, "may_allow"),
            ("x", "allow", "*.corp.example", 400, "may_allow"),
            ("x", "allow", "a.corp.example:22", 400, "may_allow"),
            ("x", "ttl", "soon", 400, "such as 90s"),
            ("x", "source", "10.1.1.7/24", 400, "10.1.1.0/24"),
            ("x", "source", "10.1.1.1", 409, "team/vm has this source"),
            ("team/vm", "ttl", "1h", 409, "already"),
            ("lab", "ttl", "1h", 400, "the policy has a client"),
            ("default", "ttl", "1h", 400, "every caller"),
            ("a\u{1b}b", "ttl", "1h", 400, "letters, digits"),
        ] {
            let mut body = json!({"name": name, "role": "builder"});
            body[key] = if key == "allow" {
                json!([value])
            } else {
                json!(value)
            };
            let (status, problem) = world.api(&gateway, "POST /clients", &body);
            assert_eq!(status, code, "{body}: {problem}");
            assert!(
                problem["error"].as_str().unwrap().contains(reason),
                "{problem}"
            );
            let role = if key == "role" { "" } else { " --role builder" };
            client(world, &format!("add {name} --{key} {value}{role}"))
                .exits(2)
                .says(reason);
        }
        let call = |line| world.api(&gateway, line, &Value::Null);
        assert_eq!(call("GET /clients"), (200, json!([shown])));
        assert_eq!(call("GET /clients?role=metered").1, json!([]));
        assert_eq!(call("GET /clients/team/vm"), (200, shown));
        assert_eq!(
            [(); 2].map(|()| call("DELETE /clients/team/vm").0),
            [204, 404]
        );
    });
}

#[test]
fn a_reload_changes_the_rules_of_a_roles_clients_and_cuts_those_of_a_role_that_is_gone() {
    kit::sealed(|world| {
        let _origins = ["build.example", "a.corp.example"].map(|it| world.http(it));
        let _echo = world.tcp_echo("example.com", 7);
        let gateway = serve(world, POLICY);
        let (one, two) = (
            add(world, "one --role builder --allow a.corp.example"),
            add(world, "two --role metered"),
        );
        let [mut kept, mut cut] = [&one, &two].map(|it| world.tunnel_as(it, gateway.address, ECHO));
        let reach = || {
            ["build.example", "a.corp.example"]
                .map(|it| world.fetch_as(&one, gateway.address, it).0)
        };
        assert_eq!(reach(), [200, 200]);
        reloading(&gateway, || {
            world.policy("network: {allow: ['example.com:7']}\nroles: {builder: {}}")
        });
        assert_eq!(read_rest(&mut cut), "");
        assert!(echoes(&mut kept));
        assert_eq!(reach(), [403, 403]);
        let (code, refusal) = world.fetch_as(&two, gateway.address, "build.example");
        assert!(
            code == 403 && refusal.contains("no role metered"),
            "{refusal}"
        );
        reloading(&gateway, || {
            world.policy("network: {allow: [build.example]}\nroles: {}")
        });
        assert_eq!(reach(), [407, 407]);
    });
}

#[test]
fn an_upload_that_outlasts_its_response_is_cut_with_its_client() {
    kit::sealed(|world| {
        let (ended, origin_sees_end) = std::sync::mpsc::channel();
        let _origin = world.tcp("example.com", 80, move |mut stream| {
            read_head(&mut stream);
            stream
                .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
                .unwrap();
            let _ = ended.send(std::io::copy(&mut stream, &mut std::io::sink()));
        });
        let gateway = serve(world, POLICY);
        let login = format!(
            "Proxy-Authorization: Bearer {}",
            add(world, "vm --role builder")
        );
        let request = format!(
            "PUT http://example.com/ HTTP/1.1\r\n{login}\r\nContent-Length: 999999999\r\n\r\n"
        );
        let mut upload = gateway.connect();
        upload.write_all(request.as_bytes()).unwrap();
        let mut goes_on = || {
            upload.write_all(&b"a line\n".repeat(1000)).is_ok()
                && origin_sees_end.try_recv().is_err()
        };
        assert!(!kit::holds_within(
            std::time::Duration::from_secs(1),
            || !goes_on()
        ));
        client(world, "remove vm").ok();
        kit::wait_until("the upload is cut", || !goes_on());
    });
}

#[test]
fn a_stop_cuts_one_client_one_host_or_everything_and_outweighs_an_approval() {
    kit::sealed(|world| {
        let _echoes = ["example.com", "other.example"].map(|host| world.tcp_echo(host, 7));
        let _origin = world.http("example.com");
        let (listed, hash) = token();
        let policy = format!(
            "network: {{allow: [example.com, 'example.com:7', 'other.example:7']}}
roles: {{builder: {{}}}}\nclients: {{listed: {{token_sha256: {hash}}}}}"
        );
        let gateway = serve(world, &policy);
        let made = add(world, "made --role builder");
        let routes = [
            (&listed, ECHO),
            (&listed, "other.example:7"),
            (&made, ECHO),
            (&made, "other.example:7"),
        ];
        for (extent, is_cut) in [
            ("listed", [true, true, false, false]),
            ("--host example.com", [true, false, true, false]),
            (
                &format!("--host {}", world.host("example.com")),
                [true, false, true, false],
            ),
            ("--all", [true; 4]),
        ] {
            let mut tunnels =
                routes.map(|(token, target)| world.tunnel_as(token, gateway.address, target));
            client(world, &format!("stop {extent} --note drill")).says("stopped");
            for (tunnel, _) in tunnels.iter_mut().zip(is_cut).filter(|(_, is_cut)| *is_cut) {
                assert_eq!(read_rest(tunnel), "");
            }
            assert_eq!(
                tunnels.each_mut().map(|tunnel| !echoes(tunnel)),
                is_cut,
                "{extent}"
            );
            world.egressd(["approve", "allow", "example.com"]).ok();
            let (code, refusal) = world.fetch_as(&listed, gateway.address, "example.com");
            assert!(
                code == 403 && refusal.contains("proxy:stopped"),
                "{refusal}"
            );
            client(world, "list").says("stopped: ").says("drill");
            client(world, &format!("resume {extent}")).says("resumed");
            kit::wait_until("it is lifted", || status(&gateway, Some(&listed)) == "200");
        }
        client(world, "resume --all").fails_with("is not stopped");

        assert_eq!(world.api(&gateway, "POST /stops", &json!({})).0, 400);
        assert_eq!(
            world
                .api(&gateway, "POST /stops", &json!({"client": "made"}))
                .0,
            201
        );
        assert_eq!(status(&gateway, Some(&made)), "403");
        assert_eq!(gateway.metric("egressd_stops"), Some(1.0));
        gateway.stop();
        let gateway = serve(world, &policy);
        assert_eq!(status(&gateway, Some(&made)), "403");
        assert_eq!(
            world
                .api(&gateway, "DELETE /stops?client=made", &Value::Null)
                .0,
            204
        );
        assert_eq!(status(&gateway, Some(&made)), "200");
    });
}

#[test]
fn a_timed_grant_or_answer_ends_by_itself_with_its_connections() {
    kit::sealed(|world| {
        let _echoes = ["opened.example", "asked.example"].map(|host| world.tcp_echo(host, 7));
        let gateway = serve(
            world,
            "network: {ask: ['asked.example:7']}\nroles: {builder: {}}",
        );
        let (token, proxy) = (add(world, "vm --role builder"), gateway.address);
        let connect = |target| {
            let login = format!("Proxy-Authorization: Bearer {token}");
            crate::proxy::ask(
                &gateway,
                format!("CONNECT {target} HTTP/1.1\r\n{login}\r\n\r\n"),
            )
            .0
        };
        let open = world.egressd(["approve", "allow", "opened.example:7", "--for", "3s"]);
        open.run().says("allowed until 20");
        assert_eq!(
            read_rest(&mut world.tunnel_as(&token, proxy, "opened.example:7")),
            ""
        );
        assert!(connect("opened.example:7").contains(" 403 "));

        std::thread::scope(|threads| {
            let asking = threads.spawn(|| world.tunnel_as(&token, proxy, "asked.example:7"));
            let always = crate::approvals::answer(world, "asked.example:7", "allow --for always");
            always.fails_with("is not in the policy");
            crate::approvals::answer(world, "asked.example:7", "allow --for 3s").ok();
            assert_eq!(read_rest(&mut asking.join().unwrap()), "");
            threads.spawn(|| crate::approvals::answer(world, "asked.example:7", "deny").ok());
            assert!(connect("asked.example:7").contains(" 403 "));
        });
    });
}

#[test]
fn a_candidate_policy_decides_nothing_and_its_differences_are_recorded() {
    kit::sealed(|world| {
        let hosts = ["example.com", "build.example", "new.example"];
        let _origins = hosts.map(|it| world.http(it));
        let candidate = "network: {allow: [example.com, new.example]}\nroles: {builder: {}}";
        let (policy, file) = (world.policy(POLICY), world.write("next.yaml", "typo: 1"));
        let flags = ["--policy", &policy, "--shadow", "next.yaml"];
        world
            .egressd(["serve"])
            .args(flags)
            .run()
            .fails_with("typo");
        world.write(&file, candidate);
        let (gateway, token) = (world.serve(flags), add(world, "vm --role builder"));
        let reach = || hosts.map(|host| world.fetch_as(&token, gateway.address, host).0);
        assert_eq!(reach(), [200, 200, 403]);
        let series = r#"egressd_shadow_differences_total{candidate="allow",live="deny"}"#;
        kit::wait_until("it is counted", || gateway.metric(series) == Some(1.0));

        // A broken candidate holds up no change to the real policy.
        reloading(&gateway, || world.write(&file, "typo: 1"));
        reloading(&gateway, || world.policy(candidate));
        assert_eq!(reach(), [200, 403, 200]);
        gateway.stop();
        let events = world.audit_log();
        let differences = events
            .iter()
            .filter(|it| it["kind"] == "policy" && it["verdict"] == "report");
        let found =
            differences.map(|it| json!([it["client"], it["host"], it["details"]["candidate"]]));
        let expected = [
            json!(["vm", "build.example", "deny"]),
            json!(["vm", "new.example", "allow"]),
        ];
        assert_eq!(Vec::from_iter(found), expected);
    });
}
