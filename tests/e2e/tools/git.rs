//! git over HTTPS and SSH: cloning, committing, signing, pushing, and linked worktrees.

use std::fs;

use crate::kit::{self, Process, World};

const HOST: &str = "git.example.com";
const COMMIT_AND_PUSH: &str = "git switch -qc topic && echo more >> README && git add . \
                               && git commit -qm second && git push -qu origin topic";

#[test]
fn git_clones_and_pushes_over_https() {
    kit::sealed_as_both(|world| {
        world.git_origin(HOST);
        let script =
            format!("git clone -q https://{HOST}/project.git && cd project && {COMMIT_AND_PUSH}");
        world.sandboxed(["--allow", HOST], &script).ok();
        assert_eq!(world.in_git_remote("show topic:README"), "welcome\nmore");
        // The clone is still a working one afterwards.
        world.sh("git -C project pull -q").ok();
    });
}

#[test]
fn a_branch_pushed_with_its_upstream_can_be_pulled_in_the_next_run() {
    kit::sealed(|world| {
        world.git_origin(HOST);
        world
            .sh(&format!("git clone -q https://{HOST}/project.git ."))
            .ok();
        world.sandboxed(["--allow", HOST], COMMIT_AND_PUSH).ok();
        assert_eq!(world.in_git_remote("ls-tree --name-only topic"), "README");

        let third = world.in_git_remote("commit-tree -p topic -m third topic^{tree}");
        world.in_git_remote(&format!("update-ref refs/heads/topic {third}"));
        let pull = world.sandboxed(["--allow", HOST], "git pull -q && git rev-parse HEAD");
        assert_eq!(pull.ok(), third);
        assert_eq!(world.sh("git status --porcelain --ignored").ok(), "");
    });
}

#[test]
fn git_commits_and_pushes_from_a_linked_worktree() {
    kit::sealed(|world| {
        world.git_origin(HOST);
        let script =
            format!("git clone -q https://{HOST}/project.git . && git worktree add -qd ../linked");
        world.sh(&script).ok();
        let push = world.sandboxed(["--allow", HOST], COMMIT_AND_PUSH);
        push.cwd(world.path("~/linked")).ok();
        assert_eq!(
            world.in_git_remote("log --format=%s topic"),
            "second\nfirst"
        );
        assert_eq!(world.sh("git log -1 --format=%s topic").ok(), "second");
    });
}

#[test]
fn git_signs_and_pushes_over_ssh_through_the_agent() {
    kit::sealed(|world| {
        let remote = world.git_remote();
        world
            .sh("mkdir -m 700 ~/.ssh && ssh-keygen -qt ed25519 -N '' -f ~/.ssh/id_ed25519")
            .ok();
        let _sshd = start_sshd(world);
        let script = format!(
            "git clone -q ssh://{HOST}{remote} . \
             && git config --global gpg.format ssh && git config --global commit.gpgSign true \
             && git config --global user.signingKey ~/.ssh/id_ed25519.pub"
        );
        world.sh(&script).ok();
        let socket = "/tmp/agent.socket";
        let agent = world.cmd("ssh-agent").args(["-D", "-a", socket]).spawn();
        kit::wait_until("the agent listens", || fs::exists(socket).unwrap());
        world.cmd("ssh-add").env("SSH_AUTH_SOCK", socket).ok();

        let allow = format!("{HOST}:22");
        // The key file is hidden and the agent out of reach, though both work outside.
        let fetch = world.sandboxed(["--allow", &allow], "git fetch");
        fetch
            .env("SSH_AUTH_SOCK", socket)
            .run()
            .fails_with("Permission denied (publickey)");
        let push = world.sandboxed(["--allow", &allow, "--ssh-agent"], COMMIT_AND_PUSH);
        push.env("SSH_AUTH_SOCK", socket).ok();
        let flags = ["--allow", &allow, "--ssh-agent"];
        let contained = world.sandboxed_on(kit::Host::Docker, flags, "git fetch");
        contained.env("SSH_AUTH_SOCK", socket).ok();
        drop(agent);

        let key = world.read("~/.ssh/id_ed25519.pub");
        world.write("~/signers", format!("tester@example.com {key}"));
        let verify = "-c gpg.ssh.allowedSignersFile=~/signers log -1 --format='%s %G?' topic";
        assert_eq!(world.in_git_remote(verify), "second G");
    });
}

/// A real sshd that lets the user's key in, and whose own key is in the user's known_hosts.
pub(super) fn start_sshd(world: &World) -> Process {
    let (address, folder) = (world.host(HOST), world.mkdir("/srv/sshd"));
    let keys = "ssh-keygen -qt ed25519 -N '' -f host_key && cp ~/.ssh/id_ed25519.pub authorized";
    world.sh(keys).cwd(&folder).ok();
    let host_key = world.read(folder.join("host_key.pub"));
    world.write("~/.ssh/known_hosts", format!("{HOST} {host_key}"));
    let config = format!(
        "ListenAddress {address}:22\nHostKey /srv/sshd/host_key\nPidFile none\nStrictModes no\n\
         AuthorizedKeysFile /srv/sshd/authorized\nAuthenticationMethods publickey\n"
    );
    let config = world.write(folder.join("config"), config);
    fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "22").unwrap();
    let sshd = world
        .cmd("/usr/sbin/sshd")
        .args(["-De", "-f"])
        .arg(config)
        .spawn();
    sshd.wait_for_stderr("Server listening");
    sshd
}
