//! Runs a test's body in network, mount and PID namespaces of its own.
//!
//! A threaded process cannot enter a user namespace, so the test binary runs itself again under
//! `unshare`, for that one test. Code before the call to `sealed` therefore runs twice. When the
//! body ends, the kernel ends every process and drops every file that it made.

use std::cell::Cell;
use std::io::Write;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use super::{Process, User, World, machine, take_panics};

/// The longest that a whole test may take.
const TEST_LIMIT: Duration = Duration::from_secs(300);
/// Set in the inner run: which call to serve, the user's name, and the namespaces of the outer run.
const INSIDE: &str = "E2E_SEALED";
const FINISHED: &str = "the sealed body ran to its end";
pub(super) const SKIPPED: &str = "SKIPPED: ";

thread_local! {
    /// Counts a test's calls, so that it may seal several bodies, in a loop for instance.
    static CALLS: Cell<u32> = const { Cell::new(0) };
    static EXTRA_TIME: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// Adds to the time that this test's sealed bodies may take.
pub(crate) fn allow_more_time(more: Duration) {
    EXTRA_TIME.set(more);
}

/// Runs `body` sealed; its commands run as an ordinary user.
pub(crate) fn sealed(body: impl FnOnce(&World)) {
    sealed_as(&[User::Ordinary], body);
}

/// Runs `body` sealed; its commands run as root (of a user namespace, unless root runs the tests).
pub(crate) fn sealed_as_root(body: impl FnOnce(&World)) {
    sealed_as(&[User::Root], body);
}

/// Runs `body` twice, each time in a fresh world: as an ordinary user, then as root.
pub(crate) fn sealed_as_both(body: impl FnOnce(&World)) {
    sealed_as(&[User::Ordinary, User::Root], body);
}

fn sealed_as(users: &[User], body: impl FnOnce(&World)) {
    let call = CALLS.replace(CALLS.get() + 1);
    let Ok(inside) = env::var(INSIDE) else {
        return users.iter().for_each(|user| run_again_sealed(call, *user));
    };
    let words: Vec<&str> = inside.split(' ').collect();
    let [wanted_call, name, outer_mounts, outer_network] = words[..] else {
        panic!("{INSIDE} is the kit's own variable: unset it");
    };
    if wanted_call != call.to_string() {
        return;
    }
    // What follows mounts over /etc, which must never happen to the real machine.
    assert_ne!(namespace("mnt"), outer_mounts);
    assert_ne!(namespace("net"), outer_network);
    let user = users.iter().find(|user| user.name() == name);
    machine::build();
    body(&World::new(*user.unwrap()));
    let panics = take_panics().join("\n\n");
    assert!(panics.is_empty(), "a program panicked: {panics}");
    println!("{FINISHED}");
    // Ends here, so that nothing after the call runs twice or waits for a mock server.
    std::process::exit(0);
}

fn namespace(kind: &str) -> String {
    let link = fs::read_link(format!("/proc/self/ns/{kind}")).unwrap();
    link.display().to_string()
}

fn run_again_sealed(call: u32, user: User) {
    let thread = thread::current();
    let test = thread.name().expect("call `sealed` on the test's thread");
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL", "unshare"]);
    if !rustix::process::geteuid().is_root() {
        command.args(["--user", "--map-root-user"]);
    }
    command
        .args(["--net", "--mount", "--ipc", "--pid", "--mount-proc"])
        .args(["--kill-child", "setsid"])
        // The shell stays as PID 1, to reap orphans.
        .args(["sh", "-c", r#""$@"; exit $?"#, "init"])
        .arg(env::current_exe().unwrap())
        .args([test, "--exact", "--nocapture", "--include-ignored"])
        .env(
            INSIDE,
            format!(
                "{call} {} {} {}",
                user.name(),
                namespace("mnt"),
                namespace("net")
            ),
        );
    let output = Process::start(command, test.to_owned(), TEST_LIMIT + EXTRA_TIME.get()).wait();
    print!("{}{}", output.stdout, output.stderr);
    for line in output.stderr.lines().filter(|l| l.starts_with(SKIPPED)) {
        // Written directly, because the harness hides what a passing test prints.
        let _ = writeln!(std::io::stderr(), "{test}: {line}");
    }
    assert!(
        output.stdout.contains("running 1 test"),
        "could not make the test's namespaces; scripts/test says what this machine lacks"
    );
    assert!(
        output.code == 0 && output.stdout.contains(FINISHED),
        "failed as {}; see above",
        user.name()
    );
}
