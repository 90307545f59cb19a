//! What the command can read and write.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use super::{python, under};
use crate::kit::{self, World};

const READ_ONLY: &str = "Read-only file system";

#[test]
fn only_the_workspace_and_private_folders_are_writable() {
    kit::sealed_as_both(|world| {
        world.write("/tmp/hosts-own", "x");
        world.sh("touch ~/outside && rm ~/outside").ok();
        world
            .sandboxed([], "touch ~/outside")
            .run()
            .fails_with(READ_ONLY);
        let script =
            "ls -A /tmp; for d in . /tmp /var/tmp /dev/shm; do echo x > $d/made-inside; done";
        assert_eq!(world.sandboxed([], script).ok(), "");
        assert_eq!(
            world
                .sh("ls made-inside /tmp/made-inside /dev/shm/made-inside 2>/dev/null; true")
                .ok(),
            "made-inside"
        );
    });
}

#[test]
fn credential_stores_and_egressds_state_are_hidden() {
    kit::sealed_as_both(|world| {
        let stores = [
            ".ssh/id_ed25519",
            ".aws/credentials",
            ".gnupg/key",
            ".kube/config",
            ".docker/config.json",
            ".config/gcloud/credentials.db",
            ".netrc",
            ".git-credentials",
            ".cargo/credentials.toml",
            "state/note",
        ];
        for store in stores {
            world.write(format!("~/{store}"), "planted\n");
        }
        world.write("~/.ssh/known_hosts", "known\n");
        world.write(
            "~/.npmrc",
            "registry=https://mirror.example/\n//mirror.example/:_authToken=planted\n",
        );
        let search = "grep -rhs planted ~ | wc -l; cat ~/.ssh/known_hosts; head -1 ~/.npmrc";
        let rest = "known\nregistry=https://mirror.example/";
        assert_eq!(world.sh(search).ok(), format!("11\n{rest}"));
        assert_eq!(
            world.sandboxed(["--state", "/srv/home/state"], search).ok(),
            format!("0\n{rest}")
        );

        assert_eq!(
            under(
                world,
                "filesystem: {expose: [~/.kube]}",
                "cat ~/.kube/config ~/.netrc"
            )
            .ok(),
            "planted"
        );
        under(world, "filesystem: {write: [~/.kube]}", "true")
            .run()
            .exits(125)
            .says("filesystem.expose");
        let state = "filesystem: {expose: [~/.local/state/egressd/audit.db]}";
        under(world, state, "true")
            .run()
            .exits(125)
            .says("egressd's state");
    });
}

#[test]
fn the_shadow_file_is_hidden_from_root() {
    kit::sealed_as_root(|world| {
        rustix::mount::mount_bind(world.write("~/shadow", "planted"), "/etc/shadow").unwrap();
        assert_eq!(world.sh("cat /etc/shadow").ok(), "planted");
        assert_eq!(world.sandboxed([], "cat /etc/shadow").ok(), "");
    });
}

#[test]
fn the_most_specific_rule_wins() {
    kit::sealed_as_both(|world| {
        for file in [
            "docs/a",
            "docs/drafts/b",
            "docs/drafts/key.pem",
            "vault/c.pem",
            "vault/open/d",
            "~/data/e",
        ] {
            world.write(file, "x");
        }
        let policy = "filesystem:\n write: [docs/drafts, vault/open, $DATA, ~/new/]\n read_only: [docs, '**/*.pem']\n hide: [vault]";
        let script = "for f in docs/a docs/drafts/b docs/drafts/key.pem vault/c.pem vault/open/d ~/data/e ~/new; do \
            if test -w $f; then printf w; elif test -r $f; then printf r; else printf -; fi; done";
        assert_eq!(
            under(world, policy, script)
                .env("DATA", world.path("~/data"))
                .ok(),
            "rwr-www"
        );
        assert_eq!(world.sh(script).ok(), "wwwwwww");
        under(world, policy, script)
            .run()
            .exits(125)
            .says("$DATA is not set");
        under(world, "filesystem: {read_only: [.]}", "touch f")
            .run()
            .fails_with(READ_ONLY);
    });
}

#[test]
fn links_renames_and_proc_do_not_get_around_a_rule() {
    kit::sealed_as_both(|world| {
        let policy = "filesystem: {hide: ['**/.env'], read_only: [a/b/fixed]}";
        let plant = || {
            world.sh("rm -rf ./* && mkdir -p a/b && echo planted > a/b/.env && echo kept > a/b/fixed").ok();
        };
        for read in [
            "ln -s a/b/.env l; cat l",
            "ln a/b/.env l; cat l",
            "mv a z; cat z/b/.env",
            "cat /proc/*/cwd/a/b/.env",
            "cat /proc/*/root$PWD/a/b/.env",
        ] {
            plant();
            assert!(
                !under(world, policy, read).run().stdout.contains("planted"),
                "{read}"
            );
            plant();
            assert!(world.sh(read).run().stdout.contains("planted"), "{read}");
        }
        for change in [
            "ln -s a/b/fixed l; echo new > l",
            "ln a/b/fixed l; echo new > l",
            "echo new > n; mv n a/b/fixed",
            "mv a/b a/old; mkdir a/b; echo new > a/b/fixed",
            "mv a old; mkdir -p a/b; echo new > a/b/fixed",
            "echo new > /proc/self/cwd/a/b/fixed",
        ] {
            plant();
            under(world, policy, change).run();
            assert_eq!(world.read("a/b/fixed"), "kept\n", "{change}");
            plant();
            world.sh(change).ok();
            assert_eq!(world.read("a/b/fixed"), "new\n", "{change}");
        }
        // Holding the folders in place must not make them another file system.
        under(world, policy, &python("import os; open(\"f\", \"w\"); os.rename(\"f\", \"a/b/f\"); os.link(\"a/b/f\", \"g\")")).ok();
    });
}

#[test]
fn a_link_in_the_workspace_widens_no_rule() {
    kit::sealed(|world| {
        world.write("~/.ssh/id", "planted");
        world.mkdir("~/elsewhere");
        world
            .sh("ln -s ~/.ssh/id .mcp.json && ln -s ~/.ssh/id notes && ln -s ~/elsewhere out")
            .ok();
        under(
            world,
            "filesystem: {read_only: [notes]}",
            "cat .mcp.json notes",
        )
        .run()
        .fails_with("No such file");
        under(world, "filesystem: {read_only: [notes]}", "rm notes")
            .run()
            .fails_with("busy");
        for rule in ["write: [out]", "write: [out/new/]", "expose: [notes]"] {
            under(world, &format!("filesystem: {{{rule}}}"), "true")
                .run()
                .exits(125)
                .says("is a link");
        }
        assert!(!world.path("~/elsewhere/new").exists());
    });
}

#[test]
fn a_file_that_the_host_replaces_or_creates_is_masked_again() {
    kit::sealed_as_both(|world| {
        world.write("~/.netrc", "old");
        world.write("fixed", "old");
        let script = "echo started; read go; \
            while test -s ~/.netrc || test -e ~/.aws/credentials || test -w fixed; do sleep 0.02; done; cat fixed";
        let command = under(world, "filesystem: {read_only: [fixed]}", script).spawn();
        command.wait_for_stdout("started");
        for file in ["~/.netrc", "fixed"] {
            fs::rename(world.write("~/next", "new"), world.path(file)).unwrap();
        }
        world.write("~/.aws/credentials", "new");
        command.send("go\n");
        assert_eq!(command.wait().ok(), "started\nnew");
    });
}

#[test]
fn a_read_list_makes_all_else_unreadable() {
    kit::sealed_as_both(|world| {
        world.write("~/listed/a", "a");
        world.write("~/other/b", "b");
        world.write("~/.cache/c", "c");
        world.write("d", "d");
        let script = "cat ~/listed/a ~/other/b ~/.cache/c d; ls ~";
        assert!(world.sandboxed([], script).ok().starts_with("abcd"));
        let narrowed = under(world, "filesystem: {read: [~/listed]}", script).run();
        assert_eq!(narrowed.fails_with("Permission denied").stdout, "ad");
    });
}

#[test]
fn the_policy_in_force_is_read_only() {
    kit::sealed(|world| {
        world.write("rules/main.yaml", "extends: [base.yaml]");
        world.write("rules/base.yaml", "version: 1");
        for change in [
            "echo >> rules/main.yaml",
            "echo >> rules/base.yaml",
            "mv rules old",
        ] {
            let guarded = world
                .sandboxed(["--policy", "rules/main.yaml"], change)
                .run();
            assert_ne!(guarded.code, 0, "{change}");
            world.sandboxed([], change).ok();
        }
    });
}

#[test]
fn a_home_that_is_the_workspace_keeps_its_secrets_and_start_up_files() {
    kit::sealed(|world| {
        world.write("~/.ssh/id", "planted");
        world.write("~/.bashrc", "kept");
        let script = "cat .ssh/id; echo x > .bashrc; mv .local moved; touch ordinary";
        let run = world
            .sandboxed(["--repo", "."], script)
            .cwd(&world.home)
            .run();
        assert_eq!(
            (run.ok(), world.read("~/.bashrc")),
            (String::new(), "kept".into())
        );
        assert!(world.state.exists() && world.path("~/ordinary").exists());
        world
            .sandboxed([], "true")
            .cwd("/")
            .run()
            .exits(125)
            .says("--repo");
    });
}

#[test]
fn repo_sets_the_workspace_wherever_it_is_and_whatever_its_name() {
    kit::sealed(|world| {
        let folder =
            world.mkdir(std::path::Path::new("/tmp").join(OsStr::from_bytes(b"caf\xe9 [1], a:b")));
        let run = |from: &std::path::Path| {
            let command = world.egressd(["run", "--repo"]).arg(&folder).cwd(from);
            command
                .args([
                    "--",
                    "sh",
                    "-c",
                    "touch here && ! touch ~/project/there 2>/dev/null",
                ])
                .ok()
        };
        run(&world.workspace);
        run(&world.mkdir(folder.join("sub")));
        assert!(folder.join("here").exists() && folder.join("sub/here").exists());
    });
}

fn inside(world: &World, script: &str) -> String {
    world.sandboxed([], script).ok()
}

#[test]
fn caches_are_writable_and_lasting_but_never_the_hosts() {
    kit::sealed_as_both(|world| {
        world.write("~/.cache/pip/wheel", "genuine");
        assert_eq!(
            inside(
                world,
                "cat ~/.cache/pip/wheel && echo changed > ~/.cache/pip/wheel"
            ),
            "genuine"
        );
        assert_eq!(world.read("~/.cache/pip/wheel"), "genuine");
        inside(
            world,
            "mkdir $npm_config_cache && echo kept > $npm_config_cache/x",
        );
        assert_eq!(
            inside(world, "cat ~/.cache/pip/wheel $npm_config_cache/x"),
            "changed\nkept"
        );

        let other = world
            .sandboxed([], "cat ~/.cache/pip/wheel")
            .cwd(world.mkdir("~/second"));
        assert_eq!(other.ok(), "genuine");
        let first = world.sandboxed([], "echo started; read line").spawn();
        first.wait_for_stdout("started");
        inside(world, "touch ~/.cache/beside-another-run");
        first.send("\n");
        first.wait().ok();
        world.sh("rm -r ~/.local/state/egressd/caches").ok();
    });
}

#[test]
fn devices_are_few_unless_listed() {
    kit::sealed_as_both(|world| {
        let few = "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero";
        assert_eq!(
            world.sandboxed([], "echo $(ls /dev) > /dev/stdout").ok(),
            few
        );
        // A harmless device of the test's own, under a name of its own.
        rustix::mount::mount_bind("/dev/zero", world.write("~/gpu0", "")).unwrap();
        let read = "head -c 3 ~/gpu0 | wc -c";
        assert_eq!(world.sh(read).ok(), "3");
        assert_eq!(world.sandboxed([], read).ok(), "0");
        assert_eq!(
            under(world, "filesystem: {devices: ['~/gpu*']}", read).ok(),
            "3"
        );
    });
}

#[test]
fn a_whole_home_can_be_hidden_and_thousands_of_files_masked() {
    kit::sealed(|world| {
        world.write("~/notes", "planted");
        world.write("~/.ssh/known_hosts", "known");
        for number in 0..1500 {
            world.write(format!("{}/{number}.key", number / 10), "planted");
        }
        let script = "grep -rl planted ~ | wc -l; cat ~/.ssh/known_hosts";
        assert_eq!(world.sh(script).ok(), "1501\nknown");
        let policy = world.write("/srv/policy.yaml", "filesystem: {hide: [~, '**/*.key']}");
        let limited = format!(
            "ulimit -n 256; egressd run --policy {} -- sh -c '{script}'",
            policy.display()
        );
        assert_eq!(world.sh(&limited).ok(), "0\nknown");
    });
}

#[test]
fn ssh_reads_what_roots_files_include() {
    kit::sealed(|world| {
        if !world.has_real_root() {
            return kit::skip("only real root can own files that the user does not");
        }
        world.cmd_as(kit::User::Root, "sh").args(["-ec", "mount -t tmpfs -o mode=755 none /etc/ssh; cd /etc/ssh; mkdir ssh_config.d 'more files'
            echo 'Include /etc/ssh/ssh_config.d/*.conf' > ssh_config
            echo 'include \"more files/*\"' > ssh_config.d/a.conf
            echo 'Include=/etc/ssh/link' > 'more files/b'
            echo 'Port 2244' > real; ln -s real link"]).ok();
        let script = "ssh -G example.com </dev/null | grep '^port '";
        assert_eq!(world.sh(script).ok(), "port 2244");
        assert_eq!(world.sandboxed([], script).ok(), "port 2244");
    });
}
