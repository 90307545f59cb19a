//! Files come out the same inside as outside, the host gets nothing that it would run, and all
//! that a run did can be taken back.

mod calls;
mod guarded;
mod planting;
mod same_inside;
mod signals;
mod undo_model;
mod undoing;

use std::cell::Cell;

use crate::kit::{self, Cmd, Output, Process, World};

/// `main` and `f` differ in two guarded files, and `f` adds a third.
const BRANCHES: &str = "git init -q -b main && mkdir .vscode && echo welcome > README.md \
    && echo main | tee .pre-commit-config.yaml > .vscode/settings.json && git add -A && git commit -qm one \
    && git checkout -qb f && echo f | tee .pre-commit-config.yaml .envrc > .vscode/settings.json \
    && git add -A && git commit -qm two && git checkout -q main && echo more > other && git add -A && git commit -qm three";

/// One way of confining a command.
#[derive(Clone, Copy)]
struct Place<'w> {
    world: &'w World,
    flag: &'static str,
}

/// Runs `body` on each backend, in a world of its own.
fn on_both_backends(body: impl Fn(Place) + Copy) {
    for flag in ["--backend=namespaces", "--backend=landlock"] {
        kit::sealed(|world| body(Place::new(world, flag)));
    }
}

impl<'w> Place<'w> {
    fn new(world: &'w World, flag: &'static str) -> Self {
        world.write(
            "~/.gitconfig",
            "[user]\nname = Tester\nemail = tester@example.com\n",
        );
        Self { world, flag }
    }

    fn inside(self, script: &str) -> Cmd {
        self.world.sandboxed([self.flag], script)
    }

    #[track_caller]
    fn host(self, script: &str) -> String {
        self.world.sh(script).ok()
    }

    /// `egressd ARGUMENTS`, split at spaces.
    fn egressd(self, arguments: &str) -> Output {
        self.world.egressd(arguments.split(' ')).run()
    }

    /// A run that lasts, and takes one command at a time.
    fn agent(self) -> Agent {
        let agent = Agent(self.inside("exec sh").spawn(), Cell::new(0));
        agent.does("true");
        agent
    }
}

struct Agent(Process, Cell<u32>);

impl Agent {
    /// Returns once the command has ended, with what it printed.
    fn does(&self, script: &str) -> String {
        let (start, step) = (self.0.stdout().len(), self.1.replace(self.1.get() + 1));
        let end = format!("step {step} ended\n");
        self.0.send(format!("{script}\necho 'step {step} ended'\n"));
        self.0.wait_for_stdout(&end);
        self.0.stdout()[start..].replace(&end, "").trim_end().into()
    }

    fn ends(self) -> Output {
        self.0.send("exit 0\n");
        self.0.wait()
    }
}

/// A shell command that runs a Python program, which must have no single quote in it.
fn python(program: &str) -> String {
    format!(
        "python3 -IS -c 'import ctypes, errno, os, signal, threading, time\nc = ctypes.CDLL(None, use_errno=True)\n{program}'"
    )
}
