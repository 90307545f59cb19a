//! What tools keep under the home folder, and programs that live where the sandbox has its own folders.

use super::under;
use crate::kit::{self, Host};

#[test]
fn any_tool_gets_a_private_layer_that_lasts_for_its_workspace() {
    kit::sealed_as_both(|world| {
        world.write("~/.local/share/old/state", "host\n");
        let write = "mkdir -p ~/.new/a ~/.config/new && echo one > ~/.new/a/tmp && mv ~/.new/a/tmp ~/.new/file \
            && ln -s file ~/.new/link && echo two > ~/.config/new/file && echo three > ~/.newrc \
            && echo four >> ~/.local/share/old/state";
        let read =
            "cd; cat .new/link .config/new/file .newrc .local/share/old/state 2>/dev/null; true";
        assert_eq!(world.sandboxed([], write).run().stderr, "");
        for flags in [&[][..], &["--nested"]] {
            let seen = world.sandboxed(flags.iter().copied(), read).ok();
            assert_eq!(seen, "one\ntwo\nthree\nhost\nfour");
        }
        assert_eq!(world.sh(read).ok(), "host");
        let elsewhere = world.sandboxed([], read).cwd(world.mkdir("~/other"));
        assert_eq!(elsewhere.ok(), "host");
    });
}

#[test]
fn a_change_that_is_meant_for_the_host_is_refused_and_not_swallowed() {
    kit::sealed(|world| {
        let files = [
            "~/.bashrc",
            "~/.config/editor/init",
            "~/notes",
            "~/other/main.c",
        ];
        for file in files {
            world.write(file, "old");
        }
        let mut scripts = files.map(|file| format!("echo new > {file}")).to_vec();
        scripts.extend(["mkdir ~/new", "rm ~/.bashrc", "chmod 600 ~/notes"].map(String::from));
        for script in scripts {
            for flags in [&[][..], &["--nested"]] {
                let run = world.sandboxed(flags.iter().copied(), &script).run();
                run.fails_with("Read-only").says("refused a write");
            }
            world.sh(&script).ok();
            world.write("~/.bashrc", "old");
        }
        for policy in [
            "filesystem: {read_only: [~/]}",
            "commands: {allow: [sh, mkdir]}",
        ] {
            let run = under(world, policy, "mkdir ~/.new").run();
            run.fails_with("Read-only").says("--write /srv/home/.new/");
        }
    });
}

#[test]
fn where_overlayfs_is_refused_the_home_folder_is_read_only_and_says_so() {
    kit::sealed(|world| {
        world.write("~/.toolrc", "host");
        world.mkdir("~/disk");
        let mount = world.cmd_as(kit::User::Root, "mount");
        mount.args(["-t", "tmpfs", "none", "/srv/home/disk"]).ok();
        let run = world.sandboxed([], "cat ~/.toolrc; mkdir ~/.new").run();
        run.fails_with("Read-only").says("--write /srv/home/.new/");
        assert_eq!(run.stdout, "host");
    });
}

#[test]
fn a_nested_sandbox_writes_a_home_folder_of_its_own() {
    kit::sealed(|world| {
        let script =
            "bwrap --ro-bind / / --tmpfs ~ sh -c 'cd; mkdir a .b && echo own > a/c && cat a/c'";
        assert_eq!(world.sandboxed(["--nested"], script).ok(), "own");
    });
}

#[test]
fn a_tools_own_socket_works_there_and_the_hosts_do_not() {
    kit::sealed(|world| {
        let _hosts = ["~/.tool", "~/other"].map(|folder| {
            let path = world.mkdir(folder).join("host");
            let listener = std::os::unix::net::UnixListener::bind(&path).unwrap();
            world.give_to_user(path);
            listener
        });
        let script = "cd; python3 -c 'import socket
new = lambda: socket.socket(socket.AF_UNIX)
own = new(); own.bind(\".tool/own\"); own.listen()
print(*(new().connect_ex(path) == 0 for path in [\".tool/own\", \".tool/host\", \"other/host\"]))'; rm .tool/own";
        assert_eq!(world.sh(script).ok(), "True True True");
        for flags in [&[][..], &["--nested"]] {
            let run = world.sandboxed(flags.iter().copied(), script);
            assert_eq!(run.ok(), "True False False", "{flags:?}");
        }
    });
}

#[test]
fn the_layer_uncovers_nothing_hidden() {
    kit::sealed(|world| {
        world.write("~/.config/gh/hosts.yml", "planted");
        let script = "cd ~/.config; mv gh moved; ln gh/hosts.yml linked; cp -r gh copied; mv ~/.config ~/.moved
            grep -rs planted ~/.config ~/.moved; true";
        for flags in [&[][..], &["--nested"]] {
            assert_eq!(world.sandboxed(flags.iter().copied(), script).ok(), "");
        }
        assert!(world.sh(script).ok().contains("planted"));
    });
}

#[test]
fn a_file_that_the_host_replaces_in_another_project_is_seen_anew() {
    kit::sealed(|world| {
        world.write("~/other/a", "one\n");
        world.write("~/.aws/a", "one\n");
        let script = "cat ~/other/a ~/.aws/a; echo ready; read _; cat ~/other/a ~/.aws/a";
        let run = world.sandboxed(["--expose", "~/.aws"], script).spawn();
        run.wait_for_stdout("ready");
        world.sh("sed -i s/one/two/ ~/other/a ~/.aws/a").ok();
        run.send("\n");
        assert_eq!(run.wait().ok(), "one\none\nready\ntwo\ntwo");
    });
}

#[test]
fn a_layer_that_is_in_a_rules_way_says_how_to_start_afresh() {
    kit::sealed(|world| {
        world.mkdir("~/.tool");
        world.sandboxed([], "rmdir ~/.tool").ok();
        let run = || {
            world
                .sandboxed(["--write", "~/.tool"], "touch ~/.tool/a")
                .run()
        };
        let failed = run();
        let (_, store) = failed.exits(125).stderr.split_once("delete ").unwrap();
        world.sh(&format!("rm -r {store}")).ok();
        run().ok();
    });
}

#[test]
fn what_is_on_path_runs_from_tmp_and_run() {
    kit::sealed(|world| {
        for (top, name) in [("/tmp/venv", "one"), ("/tmp/node", "two")] {
            world.write(format!("{top}/lib/data"), format!("{name}\n"));
            let program = format!("#!/bin/sh\ncat {top}/lib/data");
            world.write_with_mode(format!("{top}/bin/{name}"), program, 0o755);
        }
        world.write("/tmp/beside", "private\n");
        world.mkdir("/run/shells");
        world.sh("ln -s /tmp/node /run/shells/1").ok();
        let path =
            "/tmp/venv/bin:/run/shells/1/bin:/tmp:".to_owned() + &world.sh("echo $PATH").ok();
        let script = "one; two; ! cat /tmp/beside 2>/dev/null && ! touch /tmp/venv/a 2>/dev/null";
        for command in [
            world.sandboxed([], script),
            world.sandboxed_on(Host::Docker, [], script),
        ] {
            assert_eq!(command.env("PATH", &path).ok(), "one\ntwo");
        }
    });
}
