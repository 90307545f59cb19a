//! Guarded files can be changed inside as outside, and nothing is dropped.

use super::{BRANCHES, Place, on_both_backends};
use crate::kit;
use crate::watch::with_fuse;

const GUARDED: &str = "cat .pre-commit-config.yaml .vscode/settings.json .envrc";

fn git_changes_them(place: Place, run: impl Fn(&str) -> kit::Output) {
    for (script, files) in [
        (
            "git checkout -q f && echo x >> README.md && git commit -qam work && git show --format= --name-only | grep -vx README.md; true",
            "f\nf\nf",
        ),
        (
            "git checkout -q f && git rebase -q main && git checkout -q main && git rebase -q f",
            "f\nf\nf",
        ),
        ("git merge -q --no-edit f", "f\nf\nf"),
        (
            "echo x > .vscode/settings.json && git stash -q && git checkout -q f && git checkout -q main",
            "main\nmain",
        ),
    ] {
        place.host(&format!("find . -mindepth 1 -delete && {BRANCHES}"));
        let run = run(&format!("{script} && git status --short"));
        assert_eq!((&*run.ok(), &*run.complaints()), ("", ""), "{script}");
        assert_eq!(
            place.host(&format!("git status --short; {GUARDED}; true")),
            files,
            "{script}"
        );
    }
}

#[test]
fn checkout_rebase_merge_and_stash_bring_their_old_versions_to_the_host() {
    on_both_backends(|place| git_changes_them(place, |script| place.inside(script).run()));
}

#[test]
fn so_they_do_on_an_older_kernel() {
    kit::sealed(|world| {
        let place = Place::new(world, "--landlock-abi=2");
        git_changes_them(place, |script| place.inside(script).run());
    });
}

#[test]
fn so_they_do_in_a_watched_workspace_and_with_nesting() {
    for policy in ["filesystem: {watch: true}", "sandbox: {nested: true}"] {
        kit::sealed(with_fuse(|world| {
            let (place, policy) = (Place::new(world, "--backend=auto"), world.policy(policy));
            git_changes_them(place, |script| {
                world.sandboxed(["--policy", &policy], script).run()
            });
        }));
    }
}

#[test]
fn a_held_change_is_named_shown_kept_and_accepted() {
    on_both_backends(|place| {
        place.host(BRANCHES);
        let script = "git remote add fork https://git.example/x && git config user.name Kept && echo agent > .vscode/settings.json \
            && printf '#!/bin/bash\\nwords=(\"$0\" ran); echo ${words[@]}\\n' > .git/hooks/pre-commit && chmod +x .git/hooks/pre-commit \
            && mkdir -p .github/hooks && ln -s ../../README.md .github/hooks/link";
        let run = place.inside(script).run();
        run.says("held .git/config (remote.fork.fetch, remote.fork.url), .git/hooks/pre-commit, .github/hooks/link, .vscode/settings.json").ok();
        let state = "git remote; git config user.name; cat .vscode/settings.json .github/hooks/link; git commit -q --allow-empty -m x 2>&1; ls -d .github; true";
        assert_eq!(place.host(state), "Kept\nmain");
        place
            .egressd("diff")
            .says("# held: egressd accept .vscode/settings.json")
            .says("+agent")
            .ok();
        place
            .world
            .audit_event(|event| event["rule"] == "builtin:guarded" && event["kind"] == "file");

        // What the user sets meanwhile is there too.
        place.host("git config user.name Mine");
        let accepted = "fork\nMine\nagent\nwelcome\n.git/hooks/pre-commit ran\n.github";
        let next = place.inside(state).run();
        assert_eq!((&*next.ok(), &*next.stderr), (accepted, ""));

        place.egressd("accept .vscode").ok();
        assert_eq!(place.host(state), "Mine\nagent");
        let accept = place.egressd("accept");
        assert_eq!(place.host(state), accepted);
        place.host(
            accept
                .exits(0)
                .stderr
                .split_once("to take that back: ")
                .unwrap()
                .1,
        );
        assert_eq!(place.host(state), "Mine\nagent");
        assert_eq!(place.inside(state).ok(), accepted);
    });
}

#[test]
fn husky_and_pre_commit_install_their_hooks_and_git_runs_them() {
    on_both_backends(|place| {
        let world = place.world;
        let tools = world.share(
            concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/node"),
            "node",
        );
        place.host(BRANCHES);
        let config = "repos: [{repo: local, hooks: [{id: a, name: checked, language: system, entry: echo, always_run: true}]}]";
        let commit = "git add -A && git commit -q --allow-empty -m x 2>&1";
        let script = format!(
            "echo '{config}' > .pre-commit-config.yaml && {python} -m pre_commit install && {commit} && git lfs install --local --force \
             && node {tools}/node_modules/husky/bin.js && echo 'echo husky ran' > .husky/pre-commit && {commit}",
            python = world.python(),
            tools = tools.display()
        );
        place
            .inside(&script)
            .run()
            .says("checked....")
            .says("Git LFS initialized")
            .says("husky ran")
            .ok();
        assert_eq!(
            place.host("git config core.hooksPath; ls -d .husky .git/hooks/pre-commit; true"),
            ""
        );
        place.egressd("accept").ok();
        assert_eq!(
            place.host(&format!("{commit} && git config filter.lfs.required")),
            "husky ran\ntrue"
        );
    });
}

#[test]
fn a_clone_into_the_workspace_is_whole_inside_and_renames_nothing() {
    on_both_backends(|place| {
        place.host(&format!("mkdir ~/origin && cd ~/origin && {BRANCHES}"));
        place
            .inside("git clone -q ~/origin . && git status -s")
            .run()
            .says("held .pre-commit-config.yaml, .vscode/settings.json")
            .ok();
        assert_eq!(place.host("ls -A"), ".git\nREADME.md\nother");
        assert_eq!(place.inside("git status -s").ok(), "");
        place.egressd("accept").ok();
        assert_eq!(place.host("git fetch -q && git status -s"), "");
    });
}

#[test]
fn what_the_user_writes_during_a_run_is_never_touched() {
    on_both_backends(|place| {
        place.host(BRANCHES);
        let agent = place.agent();
        place.host("git checkout -q f");
        assert_eq!(agent.does(GUARDED), "f\nf\nf");
        agent.does("echo agent | tee .envrc .mcp.json .vscode/settings.json");
        place.host("echo user | tee .envrc .mcp.json .vscode/tasks.json new && mv new .vscode/settings.json");
        let look = "cat .envrc .mcp.json .vscode/*";
        kit::wait_until("the agent sees the user's files", || {
            agent.does(look) == "user\nuser\nuser\nuser"
        });
        agent.ends().ok();
        assert_eq!(place.host(look), "user\nuser\nuser\nuser");

        place
            .egressd("accept")
            .exits(1)
            .says("you have changed it since");
        place.egressd("accept --overwrite .envrc").ok();
        assert_eq!(place.host(look), "agent\nuser\nuser\nuser");
    });
}

#[test]
fn undo_discards_a_held_change_and_can_bring_it_back() {
    on_both_backends(|place| {
        let agent = place.agent();
        agent.does("echo agent > .envrc");
        let undo = place.egressd("undo");
        kit::wait_until("it has gone", || agent.does("ls -A").is_empty());
        assert_eq!(agent.ends().exits(0).stderr, "");
        place.host(
            undo.exits(0)
                .stderr
                .split_once("to bring them back: ")
                .unwrap()
                .1,
        );
        assert_eq!(
            (&*place.inside("cat .envrc").ok(), &*place.host("ls -A")),
            ("agent", "")
        );
    });
}

#[test]
fn a_killed_run_leaves_the_host_only_its_own_content() {
    on_both_backends(|place| {
        place.host("echo mine > .mcp.json");
        let agent = place.agent();
        agent.does("rm .mcp.json; echo agent | tee .mcp.json .envrc");
        agent.0.signal(kit::Signal::KILL);
        agent.0.wait();
        assert_eq!(place.host("cat .mcp.json .envrc"), "mine");
        place.egressd("diff").says("+agent").ok();
        assert_eq!(place.host("ls -A"), ".mcp.json");
        assert_eq!(place.inside("cat .mcp.json .envrc").ok(), "agent\nagent");
    });
}

#[test]
fn two_runs_share_what_is_held() {
    on_both_backends(|place| {
        let first = place.agent();
        first.does("echo first > .envrc");
        assert_eq!(
            place.inside("cat .envrc; echo second >> .envrc").ok(),
            "first"
        );
        assert_eq!(first.does("cat .envrc"), "first\nsecond");
        first.ends().ok();
        assert_eq!(place.host("ls -A"), "");
    });
}

#[test]
fn git_can_switch_the_policy_inside_while_the_host_keeps_its_own() {
    on_both_backends(|place| {
        let prepare = "git init -q -b main && echo 'version: 1' > rules.yaml && git add -A && git commit -qm one \
            && git checkout -qb f && echo '# f' >> rules.yaml && git commit -qam two && git checkout -q main";
        place.host(prepare);
        let inside = |script| {
            place
                .world
                .sandboxed([place.flag, "--policy", "rules.yaml"], script)
                .run()
        };
        assert_eq!(
            inside("git checkout -q f && git status -s && tail -1 rules.yaml").ok(),
            "# f"
        );
        inside("git rm -qf rules.yaml; rm rules.yaml").fails_with("busy");
        assert_eq!(place.world.read("rules.yaml"), "version: 1\n");
    });
}

#[test]
fn the_policy_can_guard_lift_and_refuse() {
    on_both_backends(|place| {
        let under = |rules: &str, flags: &[&str]| {
            let policy = place.world.policy(&format!("filesystem: {{{rules}}}"));
            let flags = flags
                .iter()
                .copied()
                .chain([place.flag, "--policy", &policy]);
            place
                .world
                .sandboxed(flags, "echo x > Makefile && echo x > .envrc")
                .run()
        };
        under("write: [.envrc]", &[])
            .exits(125)
            .says("filesystem.expose");
        under("guarded: [Makefile], read_only: [.envrc]", &[]).fails_with("Read-only file system");
        under("guarded: [Makefile]", &["--fail-on", "denied"]).exits(123);
        assert_eq!(place.host("ls -A"), "");
        under("expose: [.envrc]", &[]).ok();
        assert_eq!(place.host("cat Makefile .envrc"), "x\nx");
    });
}

#[test]
fn a_guarded_glob_holds_what_is_made_or_moved_there() {
    on_both_backends(|place| {
        let policy = place.world.policy("filesystem: {guarded: ['ci/**/*.sh']}");
        let script = "mkdir -p ci/a new; echo x | tee ci/a/1.sh new/2.sh ci/a/3.txt >/dev/null; mv new ci/a; grep -rl x ci | sort";
        assert_eq!(
            place
                .world
                .sandboxed([place.flag, "--policy", &policy], script)
                .ok(),
            "ci/a/1.sh\nci/a/3.txt\nci/a/new/2.sh"
        );
        assert_eq!(place.host("grep -rl x ."), "./ci/a/3.txt");
    });
}

#[test]
fn held_work_that_a_later_run_destroys_comes_back() {
    on_both_backends(|place| {
        place.host(BRANCHES);
        let held = "cat .mcp.json .vscode/settings.json";
        place
            .inside("echo first | tee .mcp.json .vscode/settings.json")
            .ok();
        for (script, line) in [
            ("git reset -q --hard; git clean -qfd", "1 deleted"),
            ("echo second | tee -a .mcp.json .vscode/*", "held"),
            ("echo second > new; mv new .mcp.json; rm -r .vscode", "held"),
        ] {
            place.inside(script).run().says(line).ok();
            place.egressd("diff --stat").says(".mcp.json").ok();
            place.egressd("undo").says("held again").ok();
            assert_eq!(place.inside(held).ok(), "first\nfirst", "{script}");
            assert_eq!(place.host("git status -s"), "", "{script}");
        }
    });
}

#[test]
fn the_hosts_git_passes_over_a_held_file_while_a_run_shows_it() {
    on_both_backends(|place| {
        place.host(BRANCHES);
        let (excludes, agent) = (place.host("cat .git/info/exclude"), place.agent());
        agent.does("echo agent | tee .envrc .mcp.json");
        assert_eq!(place.host("git add -A; git status -s"), "");
        assert_eq!(agent.does("git status -s"), "?? .envrc\n?? .mcp.json");
        assert_eq!(agent.does("cat .git/info/exclude"), excludes);

        agent.does("echo .mcp.json >> .git/info/exclude");
        kit::wait_until("it is ignored again", || {
            place.host("git status -s").is_empty()
        });
        assert_eq!(agent.does("git status -s"), "?? .envrc");
        assert_eq!(place.host("git checkout -q f && cat .envrc"), "f");
        agent.ends().ok();
        assert_eq!(
            place.host("cat .git/info/exclude"),
            excludes + "\n.mcp.json"
        );
    });
}

#[test]
fn a_held_change_that_was_committed_comes_with_a_warning() {
    on_both_backends(|place| {
        place.host(BRANCHES);
        let new = place.inside("echo x > .envrc; git branch b").run();
        assert!(!new.says("held .envrc").stderr.contains("commit -a"));
        let script = "echo x > .vscode/settings.json && git commit -qam x";
        place.inside(script).run().says("git commit -a").ok();
    });
}

#[test]
fn an_old_version_is_good_with_either_line_ending() {
    on_both_backends(|place| {
        place.host(&format!("{BRANCHES} && git config core.autocrlf true"));
        assert_eq!(place.inside("git checkout -q f").run().complaints(), "");
        assert_eq!(place.world.read(".envrc"), "f\r\n");
    });
}

#[test]
fn a_new_project_at_the_same_path_inherits_nothing() {
    on_both_backends(|place| {
        place.host("mkdir p && cd p && egressd run -- sh -c 'echo old > .envrc' && sleep 0.6");
        let look = "cd p && egressd run -- ls -A";
        assert_eq!(place.host(look), ".envrc");
        assert_eq!(place.host(&format!("rm -r p && mkdir p && {look}")), "");
        place.egressd("accept --repo p").ok();
        assert_eq!(place.host("cat p/.envrc"), "old");
    });
}

#[test]
fn claude_codes_skills_agents_and_commands_are_held() {
    on_both_backends(|place| {
        let script = "for d in skills/a agents commands; do mkdir -p .claude/$d; echo x > .claude/$d/a.md; done";
        place
            .inside(&format!("{script}; echo x > .claude/notes.md"))
            .ok();
        assert_eq!(place.host("find . -type f"), "./.claude/notes.md");
    });
}
