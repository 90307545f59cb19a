//! `egressd scan` on archives and git repositories, as SARIF and as a hook; and `egressd baseline`.

use egressd_dlp::samples::Generator;
use serde_json::json;

use crate::kit::{self, World};

const HOST: &str = "git.example.com";

fn token(seed: u64) -> String {
    let sample = Generator::new(seed).sample("github-pat-classic");
    sample.unwrap().secret
}

/// What a scan prints, less each line's fingerprint and the rule that all have.
fn places(world: &World, flags: &str) -> Vec<String> {
    let scan = world.sh(&format!("egressd scan {flags}")).run();
    scan.exits((!scan.stdout.is_empty()).into());
    let place = |line: &str| {
        line.rsplit_once(' ')
            .unwrap()
            .0
            .replace(" github-pat-classic", "")
    };
    scan.stdout.lines().map(place).collect()
}

fn commit(world: &World, path: &str, text: &str) -> String {
    world.write(path, text);
    let script = "git add -A && git commit -qm change && git rev-parse --short=12 HEAD";
    world.sh(script).ok()
}

fn start_repository(world: &World) {
    let remote = world.git_remote();
    world.sh(&format!("git clone -q {remote} .")).ok();
}

#[test]
fn a_secret_in_an_archive_is_named_once_by_its_file() {
    kit::sealed(|world| {
        world.write("in/app/.env", format!("A=1\nB={}\n", token(1)));
        let pack = "mkdir out && cd in && tar -cf ../out/a.tar app && tar -czf ../out/b.tgz app \
                    && gzip < app/.env > ../out/c.gz && cd ../out \
                    && python3 -m zipfile -c d.zip b.tgz && echo \"x: $(base64 -w0 c.gz)\" > e.yaml";
        world.sh(pack).ok();
        let expected = [
            "out/a.tar:1:1: (in app/.env)",
            "out/b.tgz:1:1: (in app/.env)",
            "out/c.gz:1:1: (packed)",
            "out/d.zip:1:1: (in b.tgz > app/.env)",
        ];
        let found = places(world, "out");
        assert_eq!(found[..4], expected);
        assert!(
            found.len() == 5 && found[4].starts_with("out/e.yaml:1:1: ("),
            "{found:?}"
        );
        assert_eq!(places(world, "< out/b.tgz"), ["-:1:1: (in app/.env)"]);
        assert_eq!(places(world, "--raw out"), ["out/a.tar:2:3:"]);
    });
}

#[test]
fn an_archive_that_cannot_be_opened_is_pointed_out() {
    kit::sealed(|world| {
        world.write("a.7z", b"7z\xbc\xaf\x27\x1c\0\x04 and more");
        let scan = world.egressd(["scan", "a.7z"]).run();
        scan.exits(0).says("cannot unpack all of a.7z");
        world.egressd(["scan", "--strict", "a.7z"]).run().exits(2);
    });
}

#[test]
fn history_names_the_commit_that_added_each_secret() {
    kit::sealed(|world| {
        start_repository(world);
        let first = commit(world, "a b.txt", &format!("x\n{}\n", token(1)));
        commit(world, "a b.txt", &format!("y\nx\n{}\n", token(1)));
        world
            .sh("git mv 'a b.txt' moved.txt && git commit -qm move && git switch -qc side")
            .ok();
        let side = commit(world, "side.txt", &token(2));
        let script = format!(
            "git switch -q main && git rm -q moved.txt && git commit -qm 'drop {}' \
             && git rev-parse --short=12 HEAD && git merge -q --no-edit side \
             && git rm -q side.txt && git commit -qm clean",
            token(3)
        );
        let dropped = world.sh(&script).ok();

        // The reflog has the message, but the objects stay packed.
        assert!(
            places(world, ".")
                .iter()
                .all(|place| place.starts_with("./.git/logs/"))
        );
        let mut expected = [
            format!("{first}:a b.txt:2:1:"),
            format!("{side}:side.txt:1:1:"),
            format!("{dropped}:(commit message):6:6:"),
        ];
        assert_eq!(places(world, "--history=side~..side"), expected[1..2]);
        assert_eq!(places(world, "--history side.txt"), expected[1..2]);
        let mut found = places(world, "--history");
        found.sort();
        expected.sort();
        assert_eq!(found, expected);
        let unknown = world.egressd(["scan", "--history=nosuch"]).run();
        unknown.exits(2).says("nosuch");
    });
}

#[test]
fn pre_commit_refuses_a_staged_secret_inside_a_sandbox_and_outside() {
    kit::sealed(|world| {
        start_repository(world);
        world.write(
            "~/hooks/.pre-commit-hooks.yaml",
            include_str!("../../.pre-commit-hooks.yaml"),
        );
        let script =
            "cd ~/hooks && git init -q && git add . && git commit -qm hooks && git rev-parse HEAD";
        let repository = json!({"repo": world.path("~/hooks"), "rev": world.sh(script).ok(), "hooks": [{"id": "egressd-scan"}]});
        world.write(
            ".pre-commit-config.yaml",
            json!({"repos": [repository]}).to_string(),
        );
        world.write("egressd.yaml", "version: 1\n");
        commit(world, "old.txt", &token(1));
        let install = format!("{} -m pre_commit install --install-hooks", world.python());
        world.sh(&format!("egressd policy trust && {install}")).ok();

        for (number, is_inside) in [(2, false), (3, true)] {
            let run = |script: &str| match is_inside {
                true => world.sandboxed([], script).run(),
                false => world.sh(script).run(),
            };
            // A secret that the file had before is not this commit's.
            run("echo >> old.txt && git commit -qam edit").ok();
            world.write("new.txt", token(number));
            let refused = run("git add new.txt && git commit -qm leak");
            refused.fails_with("new.txt:1:1: github-pat-classic");
            run("git rm -qf new.txt").ok();
        }
        assert_eq!(
            world.sh("git log --format=%s").ok(),
            "edit\nedit\nchange\nfirst"
        );
    });
}

#[test]
fn staged_content_counts_and_the_working_copy_does_not() {
    kit::sealed(|world| {
        world.write("staged.txt", token(1));
        world
            .egressd(["scan", "--staged"])
            .run()
            .exits(2)
            .says("not a git repository");
        world
            .sh("git init -q && git add . && echo clean > staged.txt")
            .ok();
        world.write("untracked.txt", token(2));
        assert_eq!(places(world, "--staged"), ["staged.txt:1:1:"]);
    });
}

#[test]
fn sarif_gives_each_findings_place_and_never_the_secret() {
    kit::sealed(|world| {
        world.write("a b/é.txt", format!("\né = {}\n", token(1)));
        let scan = world.egressd(["scan", "--sarif", ".", "missing"]).run();
        assert!(!scan.exits(2).stdout.contains(&token(1)[4..]));
        let log: serde_json::Value = serde_json::from_str(&scan.stdout).unwrap();
        let run = &log["runs"][0];
        let expected = json!({
            "artifactLocation": {"uri": "a%20b/%C3%A9.txt"},
            "region": {"startLine": 2, "startColumn": 5, "byteOffset": 6, "byteLength": 40},
        });
        assert_eq!(
            run["results"][0]["locations"][0]["physicalLocation"],
            expected
        );
        assert_eq!(
            run["tool"]["driver"]["rules"][0]["id"],
            run["results"][0]["ruleId"]
        );
        assert_eq!(run["invocations"][0]["executionSuccessful"], false);
    });
}

#[test]
fn a_baseline_lets_old_findings_go_to_their_own_repository_and_nowhere_else() {
    kit::sealed(|world| {
        let origin = world.git_origin(HOST);
        world
            .sh("cp -r /srv/remotes/project.git /srv/remotes/other.git")
            .ok();
        world
            .sh(&format!("git clone -q https://{HOST}/project.git ."))
            .ok();
        world.write("egressd.yaml", format!("network: {{allow: [{HOST}]}}\n"));
        world.write(".gitignore", "private.txt\n");
        let (old, private) = (token(1), token(2));
        commit(world, "old.txt", &old);
        world.write("private.txt", &private);
        world.egressd(["policy", "trust"]).ok();
        let inside = |script: &str| world.sandboxed([], script).run();
        inside("git push origin main").fails_with("dlp:github-pat-classic");

        let baseline = world.egressd(["baseline"]).run();
        baseline
            .exits(0)
            .says("added 1 secret")
            .says("git.example.com/project");
        let policy = world.read("egressd.yaml");
        assert!(!policy.contains(&old[4..]), "{policy}");
        world.egressd(["baseline"]).run().says("0 secrets");
        assert_eq!(places(world, "."), ["./private.txt:1:1:"]);
        assert_eq!(places(world, "--history"), [""; 0]);

        for elsewhere in [
            format!("git push https://{HOST}/other.git main"),
            format!("curl -sS -d @old.txt https://{HOST}/project.git/issues"),
        ] {
            inside(&elsewhere).says("dlp:github-pat-classic");
        }
        assert!(!inside("cat old.txt").stdout.contains(&old));
        assert!(
            !origin
                .requests()
                .iter()
                .any(|request| request.contains(&old))
        );
        inside("git commit -qam baseline && git push -q origin main").ok();
        assert_eq!(world.in_git_remote("show main:old.txt"), old);

        // The agent commits a further secret, and takes a baseline of its own.
        let widen = "git add -f private.txt && git commit -qm more \
                     && egressd baseline --policy egressd.yaml --state /tmp/state";
        inside(widen).fails_with("cannot add to egressd.yaml");
        assert_eq!(world.read("egressd.yaml"), policy);
        inside("git push origin main").fails_with("dlp:github-pat-classic");
    });
}
