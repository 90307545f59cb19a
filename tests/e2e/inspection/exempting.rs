//! `egressd exempt`: one step for the user, and none that the agent can take.

use super::{curl, secret, serve_policy};
use crate::kit;

/// The command that a refusal gives.
#[track_caller]
fn command_in(refusal: &str) -> &str {
    let mut quoted = refusal.split('`');
    (quoted.find(|text| text.starts_with("egressd exempt"))).expect(refusal)
}

#[test]
fn the_command_in_a_refusal_lifts_all_of_it_for_a_run_in_progress() {
    kit::sealed(|world| {
        let origin = world.https("example.com");
        let policy = world.policy("# mine\nnetwork: {allow: [example.com]}");
        let tokens = ["stripe-key", "npm-token"].map(secret).join(" ");
        world.write("body", &tokens);
        let script =
            "send() { curl -sS -d @body https://example.com/; }; send; echo waiting; read go; send";
        let run = world.sandboxed(["--policy", &policy], script).spawn();
        run.wait_for_stdout("waiting");
        assert!(origin.requests().is_empty());
        let command = command_in(&run.stdout()).to_owned();
        world.sh(&command).run().exits(0).says("added 2");
        world.sh(&command).run().exits(0).says("already");
        run.send("\n");
        // The summary gives the same command, since git and npm hide the refusal.
        assert_eq!(command_in(&run.wait().stderr), command);
        assert_eq!(origin.only_request().text(), tokens);
        assert!(world.read(&policy).starts_with("# mine\n"));
        world.egressd(["scan", "--policy", &policy, "body"]).ok();
    });
}

#[test]
fn the_agent_cannot_exempt_anything() {
    for has_project_policy in [false, true] {
        kit::sealed(move |world| {
            let origin = world.https("example.com");
            if has_project_policy {
                world.write("egressd.yaml", "network: {allow: [example.com]}\n");
                world.egressd(["policy", "trust"]).ok();
            }
            world.write("body", secret("stripe-key"));
            let send = "curl -sS -d @body https://example.com/";
            let run = |script: &str| world.sandboxed(["--allow", "example.com"], script).run();
            let command = command_in(&run(send).stdout).to_owned();
            let inside = run(&format!("egressd --version; {command}; {send}"));
            inside.says("egressd 0.").says("egressd denied");
            run(send).says("egressd denied");
            assert!(origin.requests().is_empty());

            world.sh(&command).ok();
            run(send).says("hello from");
        });
    }
}

#[test]
fn an_exemption_for_a_host_holds_only_there_and_only_for_that_secret() {
    kit::sealed(|world| {
        world.https("example.com");
        world.https("other.example.com");
        let token = secret("stripe-key");
        let yaml = "network: {allow: [example.com, other.example.com]}\n";
        let refusal = curl(
            &serve_policy(world, yaml),
            ["-d", &token, "https://example.com/"],
        )
        .ok();
        let policy = world.policy(yaml);
        let command = format!(
            "{} --policy {policy} --host example.com",
            command_in(&refusal)
        );
        world.sh(&command).ok();
        let gateway = serve_policy(world, &world.read(&policy));
        for (body, url, answer) in [
            (&token, "https://example.com/", "hello from"),
            (&token, "https://other.example.com/", "egressd denied"),
            (
                &secret("stripe-key"),
                "https://example.com/",
                "egressd denied",
            ),
        ] {
            curl(&gateway, ["-d", body, url]).run().says(answer);
        }
    });
}

#[test]
fn bad_arguments_and_an_untrusted_policy_change_nothing() {
    kit::sealed(|world| {
        let (token, fingerprint) = (secret("npm-token"), "ab".repeat(16));
        world.write("egressd.yaml", "{}\n");
        let exempt = |more: &[&str]| world.egressd(["exempt"]).args(more).run();
        exempt(&[&fingerprint]).fails_with("not trusted");
        world.egressd(["policy", "trust"]).ok();
        let pasted = exempt(&[&fingerprint, &token]);
        assert!(!pasted.fails_with("32 hex digits").stderr.contains(&token));
        exempt(&[&fingerprint, "--host", "a b]}"]).exits(2);
        assert_eq!(world.read("egressd.yaml"), "{}\n");

        exempt(&[&fingerprint, "--reason", "x\nnetwork: {default: allow}"]).exits(0);
        (world
            .egressd(["policy", "explain", "example.com:443"])
            .run())
        .exits(1);
    });
}
