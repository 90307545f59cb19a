//! `run --learn`, and the policy that it writes.

use super::egressd;
use crate::kit::{self, World};

const LEARN: [&str; 2] = ["--learn", "learned.yaml"];
const ENFORCE: [&str; 4] = ["--policy", "learned.yaml", "--fail-on", "denied"];

/// The entries of a learned file's lists.
fn entries(world: &World, file: &str) -> Vec<String> {
    let entry = |line: &str| Some(line.strip_prefix("    - ")?.split(' ').next()?.to_owned());
    world.read(file).lines().filter_map(entry).collect()
}

fn fetch(url: &str) -> String {
    format!("curl -sS --fail-with-body {url}")
}

#[test]
fn a_learned_policy_reruns_its_job_with_no_denial_and_refuses_any_other_host() {
    kit::sealed(|world| {
        world.https("a.example.com");
        world.http("a.example.com");
        world.http("b.example.com");
        world.http("other.example.com");
        world.tcp_echo("echo.example.org", 7000);
        let job = "curl -sSf https://a.example.com/ http://A.example.com./ http://b.example.com/ \
                   && bash -c 'exec 3<>/dev/tcp/echo.example.org/7000; echo ping >&3; head -1 <&3'";
        world.sandboxed([], job).run().fails_with("403");

        let learned = world.sandboxed(LEARN, job).run();
        learned.exits(0).says("ping").says("learned 3 hosts");
        assert_eq!(
            entries(world, "learned.yaml"),
            ["a.example.com", "b.example.com", "echo.example.org:7000"]
        );
        let suggested = egressd(world, "policy suggest --run last").ok();
        assert_eq!(suggested, world.read("learned.yaml").trim_end());

        assert_eq!(world.sandboxed(ENFORCE, job).ok(), learned.ok());
        let other = fetch("http://other.example.com/");
        world
            .sandboxed(["--allow", "other.example.com"], &other)
            .ok();
        world
            .sandboxed(ENFORCE, &other)
            .run()
            .fails_with("no allow rule covers it");
        egressd(world, "audit verify")
            .run()
            .exits(0)
            .says("in 5 runs");
    });
}

#[test]
fn deny_rules_and_the_guard_hold_while_learning_and_the_base_policy_carries_over() {
    kit::sealed(|world| {
        world.host_at("lan.example.com", "10.1.2.3");
        let [_, _, denied, private] =
            ["old", "new", "bad", "lan"].map(|name| world.http(&format!("{name}.example.com")));
        let base = world.policy("version: 1\nnetwork: {mode: report, allow: [old.example.com]}");
        let job = "for name in old new bad lan; do curl -s -o /dev/null -w '%{http_code} ' http://$name.example.com/; done";
        let flags = ["--policy", &base, "--deny", "bad.example.com"];
        assert_eq!(
            world.sandboxed(flags.into_iter().chain(LEARN), job).ok(),
            "200 200 403 403 "
        );
        assert_eq!((denied.connections(), private.connections()), (0, 0));
        assert_eq!(
            entries(world, "learned.yaml"),
            ["new.example.com", "bad.example.com"]
        );
        assert_eq!(
            world.sandboxed(["--policy", "learned.yaml"], job).ok(),
            "200 200 403 403 "
        );
        egressd(world, "policy explain --policy learned.yaml example.net")
            .run()
            .exits(1);
        assert_eq!(
            world
                .sandboxed(["--policy", &base, "--allow", "10.1.2.3:80"], job)
                .ok(),
            "200 200 200 200 "
        );
    });
}

#[test]
fn a_users_own_file_is_added_to_when_in_force_and_else_left_alone() {
    kit::sealed(|world| {
        world.http("new.example.com");
        let mine = "# mine\nversion: 1\nnetwork:\n  allow:\n    - old.example.com  # why\n";
        world.write("learned.yaml", mine);
        world
            .sandboxed(LEARN, "touch ran")
            .run()
            .exits(125)
            .says("egressd did not learn it");
        world
            .sandboxed(["--learn", "no/such.yaml"], "touch ran")
            .run()
            .exits(125)
            .says("no/such.yaml");
        assert!(!world.path("ran").exists());
        assert_eq!(world.read("learned.yaml"), mine);

        world
            .sandboxed(
                ENFORCE.into_iter().chain(LEARN),
                &fetch("http://new.example.com/"),
            )
            .ok();
        assert_eq!(
            entries(world, "learned.yaml"),
            ["new.example.com", "old.example.com"]
        );
        assert!(world.read("learned.yaml").ends_with("# why\n"));
    });
}

#[test]
fn the_sandbox_cannot_redirect_or_ghostwrite_the_learned_file() {
    kit::sealed(|world| {
        let victim = world.write("~/elsewhere/learned.yaml", "");
        world.mkdir("out");
        let flags = ["--learn", "out/learned.yaml"];
        world
            .sandboxed(flags, "true")
            .run()
            .exits(0)
            .says("learned 0 hosts");
        for (job, why) in [
            (
                "mv out moved && ln -s ~/elsewhere out",
                "moved during the run",
            ),
            (
                "ln -s ~/elsewhere/learned.yaml out/learned.yaml",
                "changed during the run",
            ),
            (
                "echo 'network: {default: allow}' > out/learned.yaml",
                "changed during the run",
            ),
        ] {
            world.sh("rm -rf out moved && mkdir out").ok();
            world.sandboxed(flags, job).run().exits(125).says(why);
            assert_eq!(world.read(&victim), "");
        }
    });
}

#[test]
fn runs_and_a_gateway_share_one_log_that_no_sandbox_sees() {
    kit::sealed(|world| {
        world.http("example.com");
        let gateway = world.serve(["--allow", "example.com"]);
        let job = fetch("http://example.com/");
        let runs = [(); 6].map(|()| world.sandboxed(["--allow", "example.com"], &job).spawn());
        gateway.curl(["http://example.com/"]).ok();
        runs.into_iter().for_each(|run| _ = run.wait().exits(0));
        gateway.stop().exits(0);
        egressd(world, "audit verify")
            .run()
            .exits(0)
            .says("in 7 runs");

        let look = "cd ~/.local/state/egressd && cat audit.db audit-keys/installation.key | wc -c";
        assert_ne!(world.sh(look).ok(), "0");
        assert!(["", "0\n"].contains(&&*world.sandboxed([], look).run().stdout));
        let report = &egressd(world, "audit report --json").run().json_lines()[0];
        assert!(
            report["layers"].as_str().unwrap().contains("seccomp"),
            "{report}"
        );
        assert_eq!(report["policy"].as_str().unwrap().len(), 64);
    });
}
