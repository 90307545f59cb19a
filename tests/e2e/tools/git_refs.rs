//! Rules on git refs, with the real git at both ends.

use super::git::start_sshd;
use crate::approvals::answer;
use crate::kit::{self, Origin, World};

const HOST: &str = "git.example.com";
const AGENT_ONLY: &str =
    "network: {allow: [{id: agents, host: git.example.com, refs: ['refs/heads/agent/*']}]}";
const NO_RULE: &str = "network: {allow: [git.example.com]}";

/// Leaves a clone in the workspace, one commit ahead.
fn clone(world: &World) -> Origin {
    let origin = world.git_origin(HOST);
    let script =
        format!("git clone -q https://{HOST}/project.git . && git commit -qm second --allow-empty");
    world.sh(&script).ok();
    origin
}

fn under(world: &World, policy: &str, script: &str) -> kit::Cmd {
    world.sandboxed(["--policy", &world.policy(policy)], script)
}

fn remote_refs(world: &World) -> String {
    world.in_git_remote("for-each-ref --format='%(refname:short) %(subject)'")
}

#[test]
fn an_agent_pushes_its_own_branches_and_nothing_else() {
    kit::sealed(|world| {
        let origin = clone(world);
        let allowed = "git fetch -q && git push -q origin HEAD:agent/a HEAD:agent/b/c \
                       && git push -q origin :agent/a";
        under(world, AGENT_ONLY, allowed).ok();
        let before = remote_refs(world);
        assert_eq!(before, "agent/b/c second\nmain first");

        let posts = || {
            origin
                .requests()
                .iter()
                .filter(|it| it.method == "POST")
                .count()
        };
        let sent = posts();
        for (refspecs, refused) in [
            ("main", "update refs/heads/main"),
            ("HEAD:refs/tags/v1", "create refs/tags/v1"),
            ("HEAD:agent/d main", "update refs/heads/main"),
        ] {
            let push = under(world, AGENT_ONLY, &format!("git push origin {refspecs}"));
            (push.run().exits(1))
                .says("remote: Rule: agents")
                .says("[remote rejected]")
                .says(&format!(
                    "it would {refused}, and only refs/heads/agent/* may be pushed"
                ));
        }
        assert_eq!((remote_refs(world), posts()), (before, sent));
        world.audit_event(|event| event["rule"] == "agents" && event["verdict"] == "deny");

        under(world, NO_RULE, "git push -q origin main HEAD:refs/tags/v1").ok();
        assert_eq!(
            remote_refs(world),
            "agent/b/c second\nmain second\nv1 second"
        );
    });
}

#[test]
fn a_deletion_is_refused_and_a_push_to_main_waits_for_a_person() {
    kit::sealed(|world| {
        let _origin = clone(world);
        let policy = "network:
          allow: [git.example.com]
          ask: [{host: git.example.com, refs: refs/heads/main}]
          deny: [{host: git.example.com, refs: 'refs/*', changes: delete}]";
        under(world, policy, "git push -q origin HEAD:topic").ok();
        let delete = under(world, policy, "git push origin :topic").run();
        delete.fails_with("Rule: deny:git.example.com:refs/*:delete");

        let question = "push to git.example.com:443/project.git: update refs/heads/main";
        let push = under(world, policy, "git push origin main").spawn();
        answer(world, question, "deny");
        push.wait().fails_with("a person refused approval");
        assert_eq!(remote_refs(world), "main first\ntopic second");
        let push = under(world, policy, "git push origin main").spawn();
        answer(world, question, "allow");
        push.wait().ok();
        assert_eq!(remote_refs(world), "main second\ntopic second");
    });
}

#[test]
fn chunked_signed_and_shallow_pushes_are_decided_too() {
    kit::sealed(|world| {
        let _origin = clone(world);
        world.in_git_remote("config receive.certNonceSeed seed");
        let setup = format!(
            "ssh-keygen -qt ed25519 -N '' -f .git/key && git config gpg.format ssh \
             && git config user.signingKey .git/key \
             && git clone -q --depth 1 https://{HOST}/project.git shallow \
             && git -C shallow commit -qm third --allow-empty \
             && head -c 200000 /dev/urandom > large && git add large && git commit -qm large"
        );
        world.sh(&setup).ok();
        for (name, push) in [
            (
                "chunked",
                "git -c http.version=HTTP/1.1 -c http.postBuffer=70000 push",
            ),
            ("signed", "git push --signed"),
            ("shallow", "git -C shallow push"),
        ] {
            let refused = under(world, AGENT_ONLY, &format!("{push} origin main")).run();
            refused.fails_with("Rule: agents");
            under(
                world,
                AGENT_ONLY,
                &format!("{push} origin HEAD:agent/{name}"),
            )
            .ok();
        }
        let expected = "agent/chunked large\nagent/shallow third\nagent/signed large\nmain first";
        assert_eq!(remote_refs(world), expected);
    });
}

#[test]
fn a_push_that_is_made_by_hand_is_decided_in_any_form() {
    kit::sealed(|world| {
        let _origin = clone(world);
        let first = world.in_git_remote("rev-parse main");
        let by_hand = |policy, name: &str, filter: &str, flags: &str| {
            world.in_git_remote(&format!("update-ref refs/heads/{name} main"));
            let command = format!("{first} {} refs/heads/{name}", "0".repeat(40));
            world.write("body", format!("{:04x}{command}0000", command.len() + 4));
            let script = format!(
                "{filter} < body | curl -sS --data-binary @- {flags} \
                 -H 'Content-Type: application/x-git-receive-pack-request' \
                 https://{HOST}/project.git/git-receive-pack"
            );
            under(world, policy, &script).ok();
            !remote_refs(world).contains(name)
        };
        for (filter, flags) in [
            ("gzip", "-H 'Content-Encoding: gzip'"),
            ("cat", "--http1.1 -H 'Transfer-Encoding: chunked'"),
        ] {
            assert!(by_hand(NO_RULE, "kept", filter, flags), "{flags}");
            assert!(by_hand(AGENT_ONLY, "agent/a", filter, flags), "{flags}");
            assert!(!by_hand(AGENT_ONLY, "kept", filter, flags), "{flags}");
        }
        let webdav = format!("curl -sS -T body https://{HOST}/project.git/refs/heads/main");
        under(world, AGENT_ONLY, &webdav).run().says("Rule: agents");
    });
}

#[test]
fn a_push_option_that_could_merge_is_refused() {
    kit::sealed(|world| {
        let _origin = clone(world);
        world.in_git_remote("config receive.advertisePushOptions true");
        let push = |policy, options: &str, branch: &str| {
            under(
                world,
                policy,
                &format!("git push {options} origin HEAD:agent/{branch}"),
            )
            .run()
        };
        push(AGENT_ONLY, "-o merge_request.create -o ci.skip", "a").ok();
        push(NO_RULE, "-o merge_request.auto_merge", "b").ok();
        push(AGENT_ONLY, "-o 'merge_request.description= /merge'", "d")
            .fails_with("with the push option");
        push(AGENT_ONLY, "-o merge_request.auto_merge", "c")
            .fails_with("with the push option \"merge_request.auto_merge\"");
        assert_eq!(
            remote_refs(world),
            "agent/a second\nagent/b second\nmain first"
        );
    });
}

#[test]
fn ssh_and_unread_tunnels_are_no_way_round() {
    kit::sealed(|world| {
        let remote = world.git_remote();
        world
            .sh("mkdir -m 700 ~/.ssh && ssh-keygen -qt ed25519 -N '' -f ~/.ssh/id_ed25519")
            .ok();
        let (_sshd, _other) = (start_sshd(world), world.tcp_echo(HOST, 2222));
        let setup = format!(
            "git clone -q ssh://{HOST}{remote} . && git commit -qm second --allow-empty \
             && cp ~/.ssh/id_ed25519 key"
        );
        world.sh(&setup).ok();
        let policy = |more| format!("network: {{inspect: needed, allow: ['{HOST}:*', {more}]}}");
        let (open, ruled) = (policy(""), policy("{host: git.example.com, refs: []}"));
        let push = "GIT_SSH_COMMAND='ssh -i key' git push -q origin main";
        let raw =
            format!("exec 3<>/dev/tcp/{HOST}/2222 && echo SSH-2.0-client >&3 && head -n1 <&3");
        let raw = format!("bash -c '{raw}'");

        let refused = under(world, &ruled, push).run();
        refused.fails_with("use the repository's https:// URL");
        assert_eq!(under(world, &ruled, &raw).run().stdout, "");
        assert_eq!(remote_refs(world), "main first");

        under(world, &open, push).ok();
        assert_eq!(under(world, &open, &raw).ok(), "SSH-2.0-client");
        assert_eq!(remote_refs(world), "main second");
    });
}

#[test]
fn explain_and_a_policys_tests_know_refs() {
    kit::sealed(|world| {
        let url = format!("https://{HOST}/project.git");
        let policy = world.policy(&format!(
            "{AGENT_ONLY}
tests:
  - {{target: '{url}', ref: refs/heads/agent/x, change: delete, expect: allow}}
  - {{target: '{url}', ref: refs/tags/v1, expect: deny, rule: agents}}"
        ));
        let check = world.egressd(["policy", "check", &policy]).run();
        check.exits(0).says("an API can change refs without a push");
        let explain = |name| {
            let words = [
                "policy", "explain", "--policy", &policy, &url, "--ref", name,
            ];
            world.egressd(words).run()
        };
        explain("refs/heads/agent/x").exits(0).says("agents");
        explain("refs/heads/main")
            .exits(1)
            .says("only refs/heads/agent/*");
        explain("main").fails_with("not a ref's full name");
    });
}
