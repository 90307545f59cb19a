//! A call that egressd carries out has the result that the kernel would give it.

use super::{Place, on_both_backends, python};
use crate::kit;

const CALLS: &str = r##"import fcntl, mmap, socket, struct, subprocess
def attempt(call, *words):
    try: outcome = call(*words); print("done", words, outcome if isinstance(outcome, (str, bytes)) else "")
    except OSError as error: print(errno.errorcode[error.errno], words)
def write(path, flags=os.O_CREAT, mode=0o666):
    fd = os.open(path, os.O_WRONLY | flags, mode); os.write(fd, b"text"); os.close(fd)
def how(path, flags, resolve):
    fd = c.syscall(437, -100, path.encode(), struct.pack("QQQ", flags, 0o644 * bool(flags & os.O_CREAT), resolve), ctypes.c_size_t(24))
    if fd < 0: raise OSError(ctypes.get_errno(), "")
os.mkdir("d"); write("file"); os.symlink("missing", "dangling"); os.symlink("file", "link"); os.symlink("loop", "loop")
for mask in [0o022, 0o077, 0]:
    os.umask(mask); write(f"f{mask}"); os.mkdir(f"d{mask}"); os.mkfifo(f"p{mask}"); os.mknod(f"n{mask}")
for path in ["d", "file/", "new/", "file/x", "no/x", "loop", "dangling", "", ".", "x" * 300]: attempt(write, path)
for flags in [os.O_CREAT | os.O_EXCL, os.O_NOFOLLOW, os.O_DIRECTORY, os.O_APPEND, os.O_TRUNC]: attempt(write, "link", flags)
attempt(write, "shut", os.O_CREAT, 0o400); attempt(write, "shut"); attempt(write, "p0", os.O_NONBLOCK)
for path in ["d", "file", "dangling", "no/x", "e/"]: attempt(os.mkdir, path)
for names in [("file", "twin"), ("file", "twin"), ("d", "e2"), ("no", "e3"), ("/etc/passwd", "no/x")]: attempt(os.link, *names)
for names in [("a", "file"), ("a", "s/"), ("", "s")]: attempt(os.symlink, *names)
for words in [("file", 2), ("d", 0), ("shut", 0), ("no", 0), ("link", 9)]: attempt(os.truncate, *words)
attempt(os.chmod, "link", 0o640); attempt(os.chmod, "no", 0); attempt(os.utime, "file", (5, 7))
for words in [("link", os.O_WRONLY, 4), ("../x", os.O_WRONLY | os.O_CREAT, 8), ("d/made", os.O_WRONLY | os.O_CREAT, 8), ("file", os.O_RDWR, 8)] * has_openat2: attempt(how, *words)
fd = os.open(".", os.O_TMPFILE | os.O_RDWR, 0o600); os.write(fd, b"nameless"); write(f"/proc/self/fd/{fd}", os.O_APPEND)
assert c.linkat(-100, f"/proc/self/fd/{fd}".encode(), -100, b"named", 0x400) == 0
fd = os.open("mapped", os.O_RDWR | os.O_CREAT); os.ftruncate(fd, 4); mmap.mmap(fd, 4)[:] = b"map!"; fcntl.flock(fd, fcntl.LOCK_EX)
print(os.get_inheritable(fd), os.get_inheritable(c.open(b"mapped", os.O_RDWR)), os.access("file", os.W_OK))
reader = subprocess.Popen("sleep 0.1; cat p0", shell=True); write("p0"); reader.wait()
server = socket.socket(socket.AF_UNIX); server.bind("socket"); os.unlink("socket")
write("run", os.O_CREAT, 0o755); open("run", "w").write("#!/bin/sh\necho ran\n"); print(subprocess.check_output("./run"))
print(os.stat("file").st_mtime)"##;

/// Restricts itself to writing in `open`, and has a child try each folder.
const OWN_RULES: &str = r#"import struct, subprocess
rights = 1 << 1 | 1 << 5 | 1 << 8
ruleset = c.syscall(444, struct.pack("Q", rights), ctypes.c_size_t(8), 0)
assert c.syscall(445, ruleset, 1, struct.pack("=Qi", rights, os.open("open", os.O_PATH)), 0) == 0
assert c.prctl(38, 1, 0, 0, 0) == 0 and c.syscall(446, ruleset, 0) == 0
subprocess.run("for d in open shut; do touch $d/new; echo $?; echo x >> $d/old; echo $?; rm $d/old; echo $?; done", shell=True)"#;

#[test]
fn a_programs_own_landlock_rules_hold_for_it_and_for_no_other() {
    on_both_backends(|place| {
        let script = format!(
            "mkdir -p open shut; touch open/old shut/old; {}; rm -r open shut",
            python(OWN_RULES)
        );
        assert_eq!(place.host(&script), "0\n0\n0\n1\n2\n1");
        assert_eq!(place.inside(&script).ok(), place.host(&script));
    });
}

fn same_as_outside(place: Place) {
    // docs/platforms.md says why it may be missing.
    let least_abi = if place.flag.ends_with("landlock") {
        3
    } else {
        0
    };
    let program = format!("has_openat2 = c.syscall(444, None, None, 1) >= {least_abi}\n{CALLS}");
    let script = format!(
        "{}; find . -printf '%p %y %m %n %l\\n' | sort; grep -ra '' | sort",
        python(&program)
    );
    let outside = place
        .world
        .sh(&script)
        .cwd(place.world.mkdir("~/outside"))
        .run();
    assert_eq!(outside.says("ELOOP").stderr, "");
    assert_eq!(place.inside(&script).ok(), outside.ok());
}

#[test]
fn errors_modes_and_descriptors_are_as_outside() {
    on_both_backends(same_as_outside);
    kit::sealed(|world| same_as_outside(Place::new(world, "--nested")));
}
