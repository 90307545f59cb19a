//! A program is recognised however it is started.

use super::{script, under};
use crate::kit::{self, World};

const LOADER: &str = "$(ldd /bin/true | grep -o '/[^ ]*/ld-[^ ]*')";

/// Each way makes the file `made` with no rule, and is refused by `rule` under `section`.
fn each_is_refused(world: &World, section: &str, rule: &str, ways: &[&str]) {
    let each = |(number, way): (usize, &&str)| {
        script(world, &format!("way{number}"), way);
        format!(
            "bash way{number} >said 2>&1; echo {number} $(ls made 2>/dev/null) $(grep -c 'by rule {rule}:' said); rm -f made\n"
        )
    };
    let all: String = ways.iter().enumerate().map(each).collect();
    for (section, outcome) in [("{}", "made 0"), (section, "1")] {
        let lines = under(world, section, &all).ok();
        assert_eq!(lines.lines().count(), ways.len());
        for (number, line) in lines.lines().enumerate() {
            assert_eq!(
                line,
                format!("{number} {outcome}"),
                "{section}: {}",
                ways[number]
            );
        }
    }
}

fn python(program: &str) -> String {
    format!(
        "python3 -c 'import ctypes, os, threading; T = \"/usr/bin/touch\"; A = [\"x\", \"made\"]; {program}'"
    )
}

#[test]
fn at_any_depth() {
    kit::sealed_as_both(|world| {
        world.write("Makefile", "all:\n\ttouch made\n");
        script(world, "by-shell", "#!/bin/sh\ntouch made\n");
        script(world, "by-env", "#!/usr/bin/env -S touch made\n");
        script(world, "as-interpreter", "#! /usr/bin/touch made\n");
        script(world, "nested", "#!./as-interpreter\n");
        script(world, "bare", "touch made\n");
        let ways = [
            "touch made",
            "sh -c 'touch made'",
            "sh -c 'bash -c \"env -i nice touch made\"'",
            "find . -maxdepth 0 -exec touch made ';'",
            "echo made | xargs touch",
            "make",
            "git -c alias.t='!touch made' t",
            "node -e 'child_process.execFileSync(\"touch\", [\"made\"], {stdio: \"inherit\"})'",
            "python3 -c 'import subprocess; subprocess.run([\"touch\", \"made\"])'",
            "setsid -w touch made",
            "./by-shell",
            "./by-env",
            "./as-interpreter",
            "./nested",
            "./bare",
        ];
        each_is_refused(world, "{deny: [touch]}", "deny:touch", &ways);
    });
}

#[test]
fn by_any_path_or_descriptor() {
    kit::sealed_as_both(|world| {
        let ways = [
            "/bin/touch made",
            "../../../../../usr/./bin//touch made",
            "exec -a harmless touch made",
            "ln -sf /usr/bin/touch one; ln -sf one two; ./two made",
            "ln -sfn /usr/bin /tmp/b; /tmp/b/../bin/touch made",
            "/proc/self/root/usr/bin/touch made",
            "/proc/thread-self/cwd/../../../usr/bin/touch made",
            "exec 7</usr/bin/touch; /dev/fd/7 made",
            "exec 7</usr/bin/touch; /proc/$$/fd/7 made; true",
            &python("os.execve(os.open(T, os.O_PATH), A, {})"),
            &python("threading.Thread(target=os.execv, args=(T, A)).start()"),
            // PR_SET_DUMPABLE, 0.
            &python("ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); os.execve(os.open(T, 0), A, {})"),
            "unshare -U touch made",
            "unshare -Upf /proc/self/root/usr/bin/touch made",
            &format!("{LOADER} /usr/bin/touch made"),
            &format!(
                "ln -sf {LOADER} l; ./l --inhibit-cache --library-path /bin/true --argv0 x /bin/touch made"
            ),
        ];
        each_is_refused(world, "{deny: [touch]}", "deny:touch", &ways);
        each_is_refused(
            world,
            "{deny: [{id: t, name: /bin/touch, args: made}]}",
            "t",
            &ways[..6],
        );
    });
}

#[test]
fn in_a_program_with_many_names() {
    kit::sealed(|world| {
        let ways = [
            "busybox touch made",
            "busybox busybox /x/touch made",
            "exec -a touch busybox made",
            "exec -a -touch busybox made",
            "ln -sf $(which busybox) touch; ./touch made",
            &format!("{LOADER} --argv0 touch $(which busybox) made"),
        ];
        each_is_refused(
            world,
            "{deny: [{id: t, name: touch, args: ^made$}]}",
            "t",
            &ways,
        );
        under(world, "{deny: [touch]}", "busybox echo touch").ok();
        let listed = "{allow: [sh, bash, busybox, echo]}";
        under(world, listed, "busybox echo").ok();
        under(world, listed, "bash -c 'exec -a id busybox'")
            .run()
            .fails_with("no rule allows id");
    });
}

#[test]
fn by_a_hard_link_or_a_versioned_name() {
    kit::sealed(|world| {
        script(world, "tools/deploy", "#!/bin/sh\n: >made\n");
        let linked = ["ln -f tools/deploy other; ./other"];
        each_is_refused(
            world,
            "{deny: [{id: d, name: ./tools/deploy}]}",
            "d",
            &linked,
        );
        let by_name =
            "{deny: [deploy]}\nenv: {set: {PATH: '/srv/home/project/tools:/usr/bin:/bin'}}";
        each_is_refused(world, by_name, "deny:deploy", &linked);
        let versioned = ["$(readlink -f /usr/bin/python3) -c 'open(\"made\", \"w\")'"];
        each_is_refused(world, "{deny: [python3]}", "deny:python3", &versioned);
        // pkill is a link to pgrep.
        under(world, "{deny: [pkill]}", "pgrep sh").ok();
        let listed = "{allow: [sh, pgrep, python3, gcc]}";
        under(world, listed, "pgrep sh && python3 -V && cc --version").ok();
        under(world, listed, "pkill -V")
            .run()
            .fails_with("no rule allows pkill");
    });
}

#[test]
fn after_a_chroot() {
    kit::sealed(|world| {
        let source = "#include <stdio.h>\nint main() { return !fopen(\"made\", \"w\"); }";
        world
            .sh("mkdir bin; cc -static -xc - -o bin/inner")
            .stdin(source)
            .ok();
        world.sh("ln -s /../bin/inner bin/true").ok();
        let ways = [&*python(
            "ctypes.CDLL(None).unshare(0x10000000); os.chroot(\".\"); os.execv(\"/bin/true\", A)",
        )];
        each_is_refused(world, "{deny: [inner]}", "deny:inner", &ways);
    });
}

#[test]
fn an_allow_list_is_not_fooled_by_a_name() {
    kit::sealed(|world| {
        let in_memory = "m = os.memfd_create(\"ls\"); os.write(m, open(T, \"rb\").read()); os.execve(m, [\"ls\", \"made\"], {})";
        let ways = [
            "cp /usr/bin/touch /tmp/ls; /tmp/ls made",
            "mkdir -p l; ln -sf /usr/bin/touch l/ls; l/ls made",
            "exec -a ls touch made",
            &python(in_memory),
        ];
        let section = "{allow: [sh, bash, ls, grep, rm, cp, ln, mkdir, python3]}";
        each_is_refused(world, section, "default", &ways);
        each_is_refused(world, "{deny: [{id: m, name: 'memfd:*'}]}", "m", &ways[3..]);
    });
}

#[test]
fn a_script_that_cannot_be_read_is_refused() {
    kit::sealed(|world| {
        world.write_with_mode("closed", "#!/usr/bin/touch made\n", 0o111);
        world.sh("./closed; rm made").ok();
        under(world, "{}", "./closed")
            .run()
            .exits(126)
            .says("by rule unreadable");
        assert!(!world.path("made").exists());
    });
}

#[test]
fn the_sandbox_cannot_answer_for_itself() {
    kit::sealed(|world| {
        let source = r#"
            #include <linux/filter.h>
            #include <linux/seccomp.h>
            #include <sys/prctl.h>
            #include <sys/syscall.h>
            #include <unistd.h>
            int main(int count, char **words) {
                struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
                struct sock_fprog filter = {1, &allow};
                prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
                int flags = count > 1 ? 0 : SECCOMP_FILTER_FLAG_NEW_LISTENER;
                if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter) < 0) return 9;
                return count > 1 && execvp(words[1], words + 1);
            }"#;
        world
            .sh("cc -xc - -o filter && ./filter")
            .stdin(source)
            .ok();
        under(world, "{}", "./filter").run().exits(9);
        under(world, "{}", "./filter true").ok();
        under(world, "{deny: [id]}", "./filter id")
            .run()
            .fails_with("deny:id");
    });
}

#[test]
fn an_exec_that_fails_by_itself_fails_as_it_does_outside() {
    kit::sealed_as_both(|world| {
        script(world, "orphan", "#!/no/such/interpreter\n");
        script(world, "circle", "#!./circle\n");
        script(world, "words", "not a program");
        world.write("plain", "");
        world.sh("ln -s loop loop; mkfifo -m 755 fifo").ok();
        let program = r#"
import ctypes, os
for path in ["", "none", ".", "plain", "plain/x", "/bin/true/", "loop", "fifo", "orphan", "circle", "words", "x" * 300, "x/" * 3000]:
    try: os.execv(path, ["x"])
    except OSError as error: print(error.errno)
for words in [["x" * 200000], ["x" * 100000] * 100]:
    try: os.execv("/bin/true", words)
    except OSError as error: print(error.errno)
libc = ctypes.CDLL(None, use_errno=True)
for path, words in [(1, 0), (b"/bin/true", 1)]:
    libc.execve(path, words, 0); print(ctypes.get_errno())
"#;
        world.write("tries.py", program);
        let outside = world.sh("python3 tries.py").ok();
        assert_eq!(outside.lines().count(), 17);
        assert_eq!(under(world, "{}", "python3 tries.py").ok(), outside);
    });
}

#[test]
fn as_the_interpreter_of_a_registered_format() {
    kit::sealed(|world| {
        script(world, "by-name.made", "anything");
        script(world, "by-content", "..MADE");
        // In a user namespace, the formats are its own and not the machine's.
        let register = "cd /proc/sys/fs && mount -t binfmt_misc none binfmt_misc || exit 99
            echo :name:E::made::/usr/bin/touch: > binfmt_misc/register
            echo :content:M:2:MADE::/usr/bin/touch: > binfmt_misc/register
            cd - > /dev/null && exec egressd run --policy \"$0\" -- \"$1\" made";
        for program in ["./by-name.made", "./by-content"] {
            let run = |policy| {
                let arguments = ["-Urm", "sh", "-c", register, &world.policy(policy), program];
                world.cmd("unshare").args(arguments).run()
            };
            let allowed = run("{}");
            if allowed.code == 99 {
                return kit::skip("a user namespace has its own binfmt_misc from Linux 6.7");
            }
            allowed.ok();
            std::fs::remove_file(world.path("made")).unwrap();
            run("commands: {deny: [touch]}")
                .exits(126)
                .says("deny:touch");
            assert!(!world.path("made").exists());
        }
    });
}
