//! What the summary says of a failure: the sandbox's part in it, and nothing else.

use super::python;
use crate::kit::{self, Host};

#[test]
fn a_refused_write_is_named_with_a_flag_that_allows_it() {
    kit::sealed(|world| {
        for (number, script) in [
            "echo x >> DIR/old",
            "touch DIR/new",
            "mkdir -p DIR/a/b",
            "rm DIR/old",
            "mv DIR/old DIR/new",
        ]
        .iter()
        .enumerate()
        {
            let folder = format!("~/data{number}");
            world.write(format!("{folder}/old"), "");
            let script = script.replace("DIR", &folder);
            world
                .sandboxed_on(Host::Docker, [], &script)
                .run()
                .says("to allow it: --write ");
            let run = world.sandboxed([], &script).run();
            let (_, rest) = run
                .says("refused a write")
                .stderr
                .split_once("to allow it: --write ")
                .unwrap();
            world
                .sandboxed(["--write", rest.lines().next().unwrap()], &script)
                .ok();
        }
        world.write("kept", "");
        let ruled = world
            .sandboxed(["--read-only", "kept"], "echo x > kept")
            .run();
        assert!(!ruled.says("a rule keeps it").stderr.contains("to allow it"));
    });
}

#[test]
fn without_namespaces_a_write_to_tmp_is_named_and_one_to_its_stand_in_is_not() {
    kit::sealed(|world| {
        for folder in ["/tmp", "/dev/shm"] {
            let script = format!("touch {folder}/a");
            let run = world.sandboxed_on(Host::Docker, [], &script).run();
            run.exits(1)
                .says("$TMPDIR")
                .says(&format!("--write {folder}\n"));
            world
                .sandboxed_on(Host::Docker, ["--write", folder], &script)
                .ok();
        }
        let own = "mkdir -p $XDG_CACHE_HOME && touch $TMPDIR/a $XDG_CACHE_HOME/a && exit 3";
        let run = world.sandboxed_on(Host::Docker, [], own).run();
        assert!(!run.exits(3).stderr.contains("refused a write"), "{run:?}");
    });
}

#[test]
fn nothing_is_blamed_that_had_no_part() {
    kit::sealed(|world| {
        for (folder, script) in [
            (&world.workspace, "touch ~/file 2>/dev/null; true"),
            (
                &world.workspace,
                "mkdir -p ~ /tmp/a; rm -f ~/none; touch /usr/x /tmp/b 2>/dev/null; echo > /dev/null; false",
            ),
            (&world.home, "false"),
        ] {
            assert_eq!(
                world.sandboxed([], script).cwd(folder).run().stderr,
                "",
                "{script}"
            );
        }
    });
}

#[test]
fn withheld_variables_are_named_after_a_failure() {
    kit::sealed(|world| {
        let url = format!("postgres://app:{}@db.internal/app", kit::random_text(20));
        for (name, value) in [("LD_LIBRARY_PATH", "/opt/lib"), ("DATABASE_URL", &url)] {
            let script = format!("test -n \"${name}\"");
            let run = |flags: &[&str], script| {
                world
                    .sandboxed(flags.iter().copied(), script)
                    .env(name, value)
                    .run()
            };
            let failed = run(&[], &script);
            assert!(
                !failed
                    .exits(1)
                    .says(&format!("--env {name}"))
                    .stderr
                    .contains(value)
            );
            run(&["--env", name], &script).ok();
            assert_eq!(run(&[], "true").stderr, "");
        }
    });
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_killed_32_bit_program_is_named() {
    kit::sealed(|world| {
        const BASE: u32 = 0x0804_8000;
        // An ELF header, one segment, and `exit(0)`.
        let words = [
            0x0003_0002,
            1,
            BASE + 84,
            52,
            0,
            0,
            0x0020_0034,
            1,
            0,
            1,
            0,
            BASE,
            BASE,
            91,
            91,
            5,
            4096,
        ];
        let code = [0x31, 0xc0, 0x40, 0x31, 0xdb, 0xcd, 0x80];
        let program = [
            &b"\x7fELF\x01\x01\x01\0\0\0\0\0\0\0\0\0"[..],
            words.map(u32::to_le_bytes).as_flattened(),
            &code,
        ]
        .concat();
        world.write_with_mode("old-tool", program, 0o755);
        // Where the kernel has no 32-bit programs at all, the line is as true.
        let run = world.sandboxed([], "./old-tool || exit 3").run();
        run.exits(3)
            .says("killed /srv/home/project/old-tool: 32-bit");
    });
}

#[test]
fn the_certificate_is_blamed_only_where_nothing_speaks_against_that() {
    kit::sealed(|world| {
        let _origin = world.https("example.com");
        let hang_up = python(
            "import socket, ssl, time; ssl.create_default_context().wrap_socket(socket.create_connection((\"example.com\", 443)), server_hostname=\"example.com\").close(); time.sleep(0.3)",
        );
        let blames = |script: String| {
            world
                .sandboxed(["--allow", "example.com"], &script)
                .run()
                .stderr
                .contains("egressd's certificate")
        };
        assert!(blames(format!("{hang_up}; false")));
        assert!(!blames(hang_up.clone()));
        assert!(!blames(format!(
            "{hang_up}; curl -sS https://example.com/; false"
        )));
        assert!(!blames(format!("{hang_up}; touch ~/store")));
        world.write("other.pem", kit::Ca::new("Other").pem());
        assert!(blames(
            "curl --cacert other.pem --capath /none https://example.com/; true".into()
        ));
    });
}
