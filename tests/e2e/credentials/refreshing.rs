//! When a gateway asks a credential's source: once, side by side with the others, and not at a reload.

use crate::inspection::{curl, serve_policy};
use crate::kit::{self, Gateway, World};

const NETWORK: &str = "network: {allow: api.example.com}";

fn call(gateway: &Gateway, placeholder: &str) -> kit::Output {
    let header = format!("X-Api-Key: {placeholder}");
    curl(gateway, ["-H", &header, "https://api.example.com/"]).run()
}

fn runs(world: &World) -> usize {
    world.read("~/runs").lines().count()
}

#[test]
fn forty_commands_run_side_by_side_and_not_again_when_another_client_is_revoked() {
    kit::sealed(|world| {
        // None ends before all have begun.
        let script = "#!/bin/sh\necho $1 >> ~/runs\nuntil [ $(wc -l < ~/runs) -ge 40 ]; do sleep 0.2; done\necho value-7f3a9c-$1";
        let program = world.write_with_mode("~/fetch", script, 0o755);
        let client = |number: usize| {
            let credential =
                format!("{{env: KEY, command: [{program:?}, '{number}'], hosts: api.example.com}}");
            format!(
                "  c{number}: {{source: 127.0.0.{}, credentials: {credential}}}\n",
                number + 2
            )
        };
        let forty = format!(
            "{NETWORK}\nclients:\n{}",
            String::from_iter((0..40).map(client))
        );
        let origin = world.https("api.example.com");
        let gateway = serve_policy(world, &format!("{forty}  other: {{source: 127.0.0.1}}"));
        call(&gateway, "none").says("hello");

        world.policy(&forty);
        gateway.process.wait_for_stderr("reloaded");
        assert!(!call(&gateway, "none").stdout.contains("hello"));
        let told = gateway.process.stderr();
        let header = format!(
            "X-Api-Key: {}",
            told.split("KEY=").nth(1).unwrap().lines().next().unwrap()
        );
        curl(
            &gateway,
            [
                "--interface",
                "127.0.0.9",
                "-H",
                &header,
                "https://api.example.com/",
            ],
        )
        .ok();
        assert_eq!(
            origin.requests()[1].header("x-api-key"),
            Some("value-7f3a9c-7")
        );
        assert_eq!(runs(world), 40);
    });
}

#[test]
fn a_failed_refresh_stops_only_its_credential_and_shows_in_a_metric() {
    kit::sealed(|world| {
        let origin = world.https("api.example.com");
        let values = [(); 3].map(|()| kit::random_text(32));
        let (source, other) = (
            world.write("~/source", &values[0]),
            world.write("~/other", &values[2]),
        );
        let policy = format!(
            "{NETWORK}\ncredentials:
  - {{env: A, command: [cat, {source:?}], ttl: 1s, hosts: api.example.com, placeholder: stand-in-a-7f3a9c}}
  - {{env: B, command: [cat, {other:?}], ttl: 1s, hosts: api.example.com, placeholder: stand-in-b-7f3a9c}}"
        );
        let gateway = serve_policy(world, &policy);
        let failing = |name| {
            gateway.metric(&format!(
                "egressd_credential_failing{{credential=\"{name}\"}}"
            ))
        };
        let sent = |placeholder| {
            call(&gateway, placeholder).says("hello");
            origin
                .requests()
                .pop()
                .unwrap()
                .header("x-api-key")
                .unwrap()
                .to_owned()
        };
        assert_eq!(
            (sent("stand-in-a-7f3a9c"), failing("A")),
            (values[0].clone(), Some(0.0))
        );

        std::fs::remove_file(&source).unwrap();
        kit::wait_until("A has expired", || {
            call(&gateway, "stand-in-a-7f3a9c")
                .stdout
                .contains("credential:unavailable")
        });
        assert_eq!(sent("stand-in-b-7f3a9c"), values[2]);
        assert_eq!([failing("A"), failing("B")], [Some(1.0), Some(0.0)]);
        gateway
            .process
            .wait_for_stderr("cannot refresh the credential A: cat failed");
        let failures = "egressd_credential_refreshes_total{credential=\"A\",result=\"failed\"}";
        kit::wait_until("it is counted", || gateway.metric(failures) >= Some(1.0));

        world.write(&source, &values[1]);
        kit::wait_until("A is back", || failing("A") == Some(0.0));
        assert_eq!(sent("stand-in-a-7f3a9c"), values[1]);
    });
}

#[test]
fn requests_go_on_while_a_refresh_hangs_and_start_no_other() {
    kit::sealed(|world| {
        let (origin, value) = (world.https("api.example.com"), kit::random_text(32));
        world.write("~/source", &value);
        let policy = format!(
            "{NETWORK}\ncredentials: {{env: A, command: 'echo >> ~/runs; cat ~/source', ttl: 12s, hosts: api.example.com, placeholder: stand-in-7f3a9c}}"
        );
        let gateway = serve_policy(world, &policy);
        world.sh("rm ~/source && mkfifo ~/source").ok();
        kit::wait_until("the refresh has begun", || runs(world) == 2);
        for _ in 0..3 {
            call(&gateway, "stand-in-7f3a9c").says("hello");
        }
        assert!(origin.requests().iter().all(|it| it.contains(&value)));
        assert_eq!(runs(world), 2);
        world.sh(": > ~/source").ok();
    });
}
