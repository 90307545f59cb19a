//! The CI recipe of docs/recipes.md, and what goes into a package.

use crate::kit::{self, World};

const BASE_POLICY: &str = "network: {allow: [example.com]}";

/// The first block of `language` under a heading.
fn recipe(heading: &str, language: &str) -> String {
    let text = include_str!("../../docs/recipes.md");
    let (_, section) = text.split_once(heading).unwrap();
    let (_, block) = section.split_once(&format!("```{language}\n")).unwrap();
    block.split_once("```").unwrap().0.into()
}

/// A pull request that allows itself every host, and whose `make test` is `script`.
fn pull_request(world: &World, script: &str) {
    world.write("egressd.yaml", BASE_POLICY);
    let commit = "git init -q && git add . && git -c user.name=t -c user.email=t@example.com \
        commit -qm base && git update-ref refs/remotes/origin/main HEAD";
    world.sh(commit).ok();
    world.write("egressd.yaml", "network: {default: allow}");
    world.write("Makefile", format!("test:\n\t@{script}\n"));
}

fn job(world: &World, script: &str) -> kit::Cmd {
    let job = world.sh(script).env("BASE_BRANCH", "main");
    job.env("RUNNER_TEMP", world.mkdir("~/runner"))
}

#[test]
fn a_ci_job_has_the_base_policy_its_services_and_its_caches() {
    kit::sealed(|world| {
        let _origin = world.https("example.com");
        let other = world.https("other.example.com");
        let service = world.origin("127.0.0.1").port(5432).start();
        world.write("~/.cache/tool/restored", "restored\n");
        pull_request(
            world,
            "curl -fsS https://example.com/ http://localhost:5432/ && cat ~/.cache/tool/* \
                && echo added > ~/.cache/tool/added && eval \"$$MORE\"",
        );
        let script = recipe("## A CI job", "sh");
        let first = job(world, &script).ok();
        assert!(first.contains("hello from example.com") && first.ends_with("restored"));
        assert_eq!(service.requests().len(), 1);
        assert!(!world.path("~/.cache/tool/added").exists());

        // As a runner saves and restores it.
        let moved = "cd ~/runner && tar -cf ../saved.tar egressd/caches && chmod -R u+rwx egressd \
            && rm -r egressd && tar -xf ../saved.tar";
        world.sh(moved).ok();
        let second = job(world, &script).env("MORE", "curl -s https://other.example.com/; true");
        let second = second.run();
        second.exits(123).says("refused other.example.com");
        assert!(second.stdout.contains("added\nrestored"), "{second:?}");
        assert_eq!(other.connections(), 0);
        assert!(
            world
                .read("~/runner/summary.json")
                .contains("other.example.com")
        );
    });
}

#[test]
fn a_ci_job_goes_through_the_runners_proxy() {
    kit::sealed(|world| {
        // Only the runner's proxy knows the name.
        let address = world.host("origin.example.com");
        let origin = world.origin("origin.example.com").start();
        let known = format!("network: {{allow: example.com, hosts: {{example.com: {address}}}}}");
        let (known, state) = (world.policy(&known), world.path("~/gateway"));
        let gateway = world.serve(["--policy", &known, "--state", state.to_str().unwrap()]);
        world.write("~/policy/egressd.yaml", BASE_POLICY);
        world.write("~/policy/runner.yaml", recipe("## A CI job", "yaml"));
        let fetch = |policy: &str| {
            let policy = world.path("~/policy").join(policy);
            let script = "curl -fsS http://example.com/";
            let run = world.sandboxed(["--policy", policy.to_str().unwrap()], script);
            run.env("HTTPS_PROXY", &gateway.url).run()
        };
        fetch("egressd.yaml").says("upstream_proxy: {env: HTTPS_PROXY}");
        assert_eq!(origin.connections(), 0);
        fetch("runner.yaml").ok();
        assert_eq!(origin.requests().len(), 1);
    });
}

#[test]
fn the_policy_for_a_vm_is_valid() {
    kit::sealed(|world| {
        let policy = world.policy(&recipe("## An agent VM", "yaml"));
        let explain = [
            "policy", "explain", "--client", "agent-1", "--policy", &policy,
        ];
        world.egressd(explain).arg("github.com").ok();
        world.egressd(explain).arg("example.com").run().exits(1);
    });
}

#[test]
fn man_pages_and_completions_come_from_the_command_line() {
    kit::sealed(|world| {
        world.egressd(["man", "pages"]).ok();
        assert!(world.read("pages/egressd-run.1").contains(r"\-\-allow"));
        assert!(
            world
                .read("pages/egressd-policy-check.1")
                .contains(r"\-\-strict")
        );
        let complete = "source <(egressd completions bash); COMP_WORDS=(egressd doctor --ver); \
            COMP_CWORD=2; _egressd egressd --ver doctor; echo \"${COMPREPLY[*]}\"";
        assert_eq!(world.cmd("bash").args(["-c", complete]).ok(), "--verify");
        let page = world.cmd("sandbox-launch").args(["--print", "man"]).ok();
        assert!(page.contains(r"\-\-gateway"));
    });
}
