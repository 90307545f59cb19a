//! Answers for always.

use super::{ASK_ABOUT_ALL, answer, question_where};
use crate::kit;

#[test]
fn the_answer_is_written_into_the_trusted_policy_which_stays_out_of_reach() {
    kit::sealed_as_both(|world| {
        let _origins =
            ["new.example", "watched.example", "bad.example"].map(|host| world.http(host));
        let before = "# mine\nnetwork:\n  default: ask # for now\n  ask:\n    - watched.example\n";
        world.write("egressd.yaml", before);
        world.egressd(["policy", "trust"]).ok();
        let script = "curl -sS http://new.example http://watched.example http://bad.example; echo 'network: {}' >> egressd.yaml";
        let run = world.sandboxed([], script).spawn();
        answer(world, "new.example:80", "allow --for always").says("written into the policy");
        answer(world, "watched.example:80", "allow --for always").ok();
        answer(world, "bad.example:80", "deny --for always").ok();
        run.wait().fails_with("Read-only file system");

        let after = world.read("egressd.yaml");
        assert!(before.lines().all(|line| after.contains(line)), "{after}");
        let again = world.sandboxed([], script).run();
        again
            .says("hello from new.example")
            .says("hello from watched.example")
            .says("deny:bad.example");
        world
            .egressd(["policy", "explain", "watched.example:80"])
            .run()
            .exits(0)
            .says("approvals.granted");
    });
}

#[test]
fn an_edit_that_nobody_has_trusted_gains_no_trust() {
    kit::sealed(|world| {
        let _origin = world.http("example.com");
        world.write("egressd.yaml", ASK_ABOUT_ALL);
        world.egressd(["policy", "trust"]).ok();
        let run = world.sandboxed([], "curl -sS http://example.com").spawn();
        question_where(world, |_| true);
        world.write("egressd.yaml", "network: {default: allow}\n");
        answer(world, "example.com:80", "allow --for always")
            .fails_with("changed since it was trusted");
        answer(world, "example.com:80", "allow").ok();
        run.wait().says("hello from example.com");
        world.sandboxed([], "true").run().exits(125);
    });
}

#[test]
fn a_clients_answer_is_kept_for_that_client_alone() {
    kit::sealed(|world| {
        let _origin = world.http("example.com");
        let policy = world.policy(&format!(
            "{ASK_ABOUT_ALL}clients:\n  near:\n    source: [127.0.0.1]\n  default: {{}}\n"
        ));
        let gateway = world.serve(["--policy", &policy]);
        let fetch = gateway.curl(["http://example.com"]).spawn();
        answer(world, "example.com:80", "allow --for always").ok();
        fetch.wait().says("hello from example.com");
        let explain = |client| {
            world
                .egressd([
                    "policy",
                    "explain",
                    "--policy",
                    &policy,
                    "--client",
                    client,
                    "example.com",
                ])
                .run()
        };
        explain("near").exits(0);
        explain("default").says("ask example.com");
    });
}
