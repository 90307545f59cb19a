//! Hosts that lack namespaces or another layer: what still holds, and what egressd says.

mod choosing;
mod files;
mod network;
mod processes;
mod sockets;
mod tools;

use crate::kit::{Cmd, Host, World};

/// The newest Landlock that the kernel has, and that of Linux 6.1.
const ABIS: [&str; 2] = ["9", "2"];
/// Keeps curl from using the proxy variables.
const DIRECT: &str = "curl -sS --noproxy '*'";

/// Runs `script` as in a container, where the Landlock backend has the least to work with.
fn contained<'a>(world: &World, flags: impl IntoIterator<Item = &'a str>, script: &str) -> Cmd {
    world.sandboxed_on(Host::Docker, flags, script)
}

/// A shell command that runs a Python program, which must have no single quote in it.
fn python(program: &str) -> String {
    format!("python3 -IS -c 'import os, socket\n{program}'")
}

/// A shell command that tries each Python statement, and prints `ok` or the name of its error.
fn attempts(setup: &str, statements: &[&str]) -> String {
    let each = statements.iter().map(|statement| {
        format!(
            "try: {statement}; print(\"ok\", end=\" \")\n\
             except OSError as error: print(errno.errorcode[error.errno], end=\" \")\n"
        )
    });
    python(&format!(
        "import errno\n{setup}\n{}",
        each.collect::<String>()
    ))
}

/// Requires that each statement works without a sandbox, and fails inside with its error.
#[track_caller]
fn refused(world: &World, flags: &[&str], setup: &str, cases: &[(&str, &str)], between: impl Fn()) {
    let (statements, errors): (Vec<_>, Vec<_>) = cases.iter().copied().unzip();
    let script = attempts(setup, &statements);
    let inside = contained(world, flags.iter().copied(), &script).ok();
    assert_eq!(Vec::from_iter(inside.split_whitespace()), errors);
    between();
    assert_eq!(world.sh(&script).ok(), "ok ".repeat(cases.len()));
}
