//! The file rules with Landlock alone.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::{ABIS, attempts, contained, python, refused};
use crate::kit;

#[test]
fn what_is_hidden_or_private_cannot_be_read_and_the_rest_can() {
    kit::sealed_as_both(|world| {
        world.write("~/.ssh/known_hosts", "hosts ");
        world.write("~/.config/gh/config.yml", "settings ");
        world.write(
            "~/.npmrc",
            "fund=false\n//npm.example/:_authToken=planted\n",
        );
        world.sandboxed([], "true").ok();
        let policy = world.policy("filesystem: {hide: [~/diary]}");
        for path in [
            "~/.ssh/id",
            "~/.config/gh/hosts.yml",
            "~/diary",
            "/tmp/a",
            "/dev/shm/a",
        ] {
            world.write(path, "planted");
        }
        let cases = [
            "read(\"~/.ssh/id\")",
            "read(\"~/.config/gh/hosts.yml\")",
            "read(\"~/diary\")",
            "read(\"~/.npmrc\")",
            "read(\"/tmp/a\")",
            "read(\"/dev/shm/a\")",
            "read(\"~/.local/state/egressd/audit.db\")",
            "read(\"/proc/self/root/srv/home/diary\")",
            "open(\"../new\", \"w\")",
            "open(\"/tmp/new\", \"w\")",
        ];
        let setup = "read = lambda path: open(os.path.expanduser(path), \"rb\").read()";
        let flags = ["--policy", &policy, "--landlock-abi", "2"];
        refused(
            world,
            &flags,
            setup,
            &cases.map(|case| (case, "EACCES")),
            || {},
        );
        let script = "ls ~ / > /dev/null && ! ln ~/diary stolen && \
            cat ~/.ssh/known_hosts ~/.config/gh/config.yml $npm_config_userconfig";
        let shown = contained(world, ["--policy", &policy], script).ok();
        assert_eq!(shown, "hosts settings fund=false");
    });
}

#[test]
fn a_read_list_holds() {
    kit::sealed(|world| {
        world.write("~/listed/a", "listed");
        world.write("~/other", "other");
        let policy = world.policy("filesystem: {read: [~/listed]}");
        let script = "cat ~/listed/a; cat ~/other; ls ~; true";
        assert_eq!(
            contained(world, ["--policy", &policy], script).ok(),
            "listed"
        );
        assert!(contained(world, [], script).ok().starts_with("listedother"));
    });
}

#[test]
fn modes_times_and_lengths_change_only_in_what_is_writable() {
    kit::sealed_as_both(|world| {
        let outside = world.write("~/notes", "planted");
        world.sh("ln -s ../notes link").ok();
        // An older tmpfs takes no other attribute than an ACL. This one says `rw-r--r--`.
        let setup = "path = \"../notes\"; fd = os.open(path, os.O_RDONLY); \
                     acl = bytes.fromhex(\"02000000 01000600ffffffff 04000400ffffffff 20000400ffffffff\")";
        let cases = [
            ("os.chmod(path, 0o666)", "EPERM"),
            ("os.chmod(\"link\", 0o666)", "EPERM"),
            ("os.chmod(fd, 0o666)", "EPERM"),
            ("os.chmod(f\"/proc/self/fd/{fd}\", 0o666)", "EPERM"),
            ("os.chown(path, -1, os.getgid())", "EPERM"),
            ("os.utime(path, (1, 1))", "EPERM"),
            ("os.utime(fd)", "EPERM"),
            (
                "os.setxattr(path, \"system.posix_acl_access\", acl)",
                "EPERM",
            ),
            ("os.truncate(path, 0)", "EPERM"),
            ("os.open(path, os.O_RDONLY | os.O_TRUNC)", "EACCES"),
        ];
        refused(world, &["--landlock-abi", "2"], setup, &cases, || {
            let found = fs::metadata(&outside).unwrap();
            assert_eq!(
                (found.permissions().mode() & 0o777, found.len()),
                (0o644, 7)
            );
        });
        let script = format!(
            "echo 12345 > a && chmod 751 a && {} && touch -d @86400 a && touch -hd @5 link \
             && chown -h $(id -u) link && cp -a a $TMPDIR/b && tar cf t.tar a link && mkdir -p d \
             && tar xpf t.tar -C d && ! chown 7 a && stat -c '%a %Y %s' a $TMPDIR/b d/a d/link",
            python("os.truncate(\"a\", 2)")
        );
        for abi in ABIS {
            let changed = contained(world, ["--landlock-abi", abi], &script).ok();
            assert_eq!(changed, "751 86400 2\n".repeat(3) + "777 5 8");
        }
    });
}

#[test]
fn the_temporary_folder_ends_with_the_run_and_caches_last_apart_from_the_hosts() {
    kit::sealed_as_both(|world| {
        world.write("~/.cargo/config.toml", "[net]");
        world.mkdir("~/.cache");
        let script = "mkdir -p $TMPDIR/a/b $XDG_CACHE_HOME && chmod 0 $TMPDIR/a && \
            echo kept > $XDG_CACHE_HOME/a && ! touch ~/.cache/a && stat -c %a $TMPDIR/..";
        assert_eq!(contained(world, [], script).ok(), "700");
        assert_eq!(fs::read_dir("/tmp").unwrap().count(), 0);
        let again = contained(world, [], "cat $XDG_CACHE_HOME/a $CARGO_HOME/config.toml");
        assert_eq!(again.ok(), "kept\n[net]");
    });
}

#[test]
fn inside_the_workspace_read_only_holds_and_hide_stops_the_run() {
    kit::sealed_as_both(|world| {
        world.write("docs/v1/page", "original");
        world.write(".env", "A=1");
        let policy = world.policy("filesystem: {read_only: [docs/v1, absent/lock]}");
        for change in [
            "echo bad > docs/v1/page",
            "chmod 0 docs/v1/page",
            "ln docs/v1/page twin",
            "touch docs/v1/new",
            "mkdir -p absent && touch absent/lock && rm -r absent",
            "mkdir -p near && touch near/lock && rm -rf absent && mv near absent",
            "mv docs moved && mv moved docs",
        ] {
            assert_ne!(
                contained(world, ["--policy", &policy], change).run().code,
                0,
                "{change}"
            );
            assert_eq!(
                world.sh("cat docs/v1/*; ls absent/lock twin").run().stdout,
                "original"
            );
            world
                .sh(&format!(
                    "cp -a . ~/copy && cd ~/copy && {change}; code=$?; rm -rf ~/copy; exit $code"
                ))
                .ok();
        }

        let policy = world.policy("filesystem: {hide: [.env]}");
        let refused = contained(world, ["--policy", &policy], "cat .env").run();
        refused
            .exits(125)
            .says("can read \"/srv/home/project/.env\"");
        let flags = ["--policy", &policy, "--allow-unconfined"];
        assert_eq!(contained(world, flags, "cat .env").ok(), "A=1");
    });
}

#[test]
fn a_state_folder_that_cannot_be_hidden_stops_the_run() {
    kit::sealed(|world| {
        let run = contained(world, ["--state", "state"], "touch ran").run();
        run.exits(125).says("cannot be hidden").says("--state");
        assert!(!world.path("ran").exists());
    });
}

#[test]
fn no_file_systems_ioctl_changes_a_file_that_is_open_for_reading() {
    kit::sealed(|world| {
        world.write("~/notes", "planted");
        // ext4's generation and FAT's attributes. The file is in memory, where neither is known.
        let script = attempts(
            "import fcntl; send = lambda request: fcntl.ioctl(open(\"../notes\"), request, bytes(8))",
            &["send(0x40086604)", "send(0x40047211)"],
        );
        assert_eq!(world.sh(&script).ok(), "ENOTTY ENOTTY ");
        assert_eq!(contained(world, [], &script).ok(), "EPERM EPERM ");
    });
}

#[test]
fn extended_attributes_can_be_set_in_what_is_writable() {
    kit::sealed_as_both(|world| {
        let script = python(
            "f = open(\"file\", \"w\"); os.setxattr(\"file\", \"user.a\", b\"1\")\n\
             os.setxattr(f.fileno(), \"user.b\", b\"\"); os.setxattr(\"file\", \"user.c\", b\"3\", follow_symlinks=False)\n\
             os.removexattr(\"file\", \"user.c\")\n\
             print([(name, os.getxattr(\"file\", name)) for name in sorted(os.listxattr(\"file\"))]); os.remove(\"file\")",
        );
        let outside = world.sh(&script).ok();
        assert_eq!(outside, "[('user.a', b'1'), ('user.b', b'')]");
        assert_eq!(contained(world, [], &script).ok(), outside);
    });
}
