//! Runs one command of a session, on a thread of its own.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};
use std::time::Duration;

use anyhow::Result;
use egressd_audit::{Event, Kind, Verdict};
use egressd_sandbox_launch::{self as launch, Exit, Running, Sandbox};
use tokio::sync::OwnedMutexGuard;

use super::builtins::{self, Failure};
use super::command::{Command, Ending, Trouble};
use super::pump::pump;
use super::session::{Session, Variables, check_variables};
use super::settings::hold_limits;
use super::{Generation, Sessions};
use crate::sandbox::summary::EXIT_RUN_FAILED;
use crate::sandbox::summary::Summary;
use crate::sandbox::{Assembly, Draft, Label};

/// Where neither the request nor the policy gives one.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
const EXIT_USAGE: u8 = 2;
const EXIT_DENIED: u8 = 126;
const EXIT_NOT_FOUND: u8 = 127;
const EXIT_TERMINATED: u8 = 143;

/// What a client asks to have run.
pub(super) struct Order {
    pub(super) program: String,
    pub(super) arguments: Vec<String>,
    pub(super) name: Option<String>,
    pub(super) folder: String,
    pub(super) variables: Variables,
    pub(super) input: Vec<u8>,
    pub(super) timeout: Option<Duration>,
    pub(super) is_streamed: bool,
}

pub(super) struct Job {
    pub(super) sessions: Arc<Sessions>,
    pub(super) session: Arc<Session>,
    pub(super) command: Arc<Command>,
    pub(super) order: Order,
    pub(super) generation: Arc<Generation>,
    pub(super) _turn: OwnedMutexGuard<()>,
}

/// However its thread ends, or fails to begin, the client gets an answer.
impl Drop for Job {
    fn drop(&mut self) {
        if self.command.progress.borrow().ending.is_none() {
            self.answer(self.not_run(EXIT_RUN_FAILED, Trouble::NoSandbox, "its thread failed"));
        }
    }
}

impl Job {
    pub(super) fn spawn(self) {
        self.sessions.metrics.running.inc();
        let _ = std::thread::Builder::new()
            .name("command".into())
            .spawn(move || self.run());
    }

    fn run(&self) {
        if builtins::is_builtin(&self.order.program) {
            return self.answer(self.run_builtin());
        }
        let mut variables = self.session.variables();
        variables.extend(self.order.variables.clone());
        if let Err(why) = check_variables(&self.generation.policy, &variables) {
            return self.answer(self.denied(&why));
        }
        // First, so that a workspace which has been swapped is named as such.
        let sandbox = self.assemble(&variables);
        let folder = self
            .session
            .workspace
            .folder(&self.session.folder(), &self.order.folder);
        let outcome = sandbox.and_then(|(assembly, sandbox)| match folder {
            Ok(folder) => self.execute(assembly, sandbox, folder, variables),
            Err(why) => {
                self.answer(self.not_run(EXIT_USAGE, Trouble::NoFolder, &why));
                Ok(())
            }
        });
        if let Err(error) = outcome {
            self.answer(self.not_run(EXIT_RUN_FAILED, Trouble::NoSandbox, &format!("{error:#}")));
        }
    }

    fn assemble(&self, variables: &Variables) -> Result<(Assembly, Sandbox)> {
        let (sessions, policy) = (&self.sessions, &self.generation.policy);
        let mut options = sessions.options(self.session.workspace.path.clone());
        options.given_variables = (variables.iter())
            .filter_map(|(name, value)| Some((name.clone(), value.clone()?)))
            .collect();
        let launcher = sessions.spare.take()?;
        let (cgroups, _) = hold_limits(policy, &options.workspace)?;
        let draft = Draft::begin(
            launcher,
            policy.clone(),
            options,
            cgroups,
            &sessions.host.locations,
        )?;
        let session = self.session.clone();
        let label = Label {
            client: session.id.clone(),
            command_id: Some(self.command.id.clone()),
            observers: vec![Arc::new(move |event| session.publish(event))],
        };
        let (assembly, sandbox) = draft.finish(&sessions.host, &self.generation.secrets, label)?;
        static WARNED: Once = Once::new();
        WARNED.call_once(|| {
            sandbox
                .layers()
                .warnings()
                .for_each(|line| tracing::warn!("{line}"))
        });
        Ok((assembly, sandbox))
    }

    /// Answers before the sandbox is taken down, which the client need not wait for.
    fn execute(
        &self,
        mut assembly: Assembly,
        sandbox: Sandbox,
        folder: PathBuf,
        variables: Variables,
    ) -> Result<()> {
        let (input, output, error) = (io::pipe()?, io::pipe()?, io::pipe()?);
        rustix::io::ioctl_fionbio(&input.1, true)?;
        if let Some(why) = self.command.arm(Some(sandbox.switch()?)) {
            self.answer(self.not_run(EXIT_TERMINATED, Trouble::Killed, why));
            return Ok(());
        }
        let command = self.launch_command(&assembly, &sandbox, folder, variables);
        let started = sandbox.start(
            &command,
            [input.0.as_fd(), output.1.as_fd(), error.1.as_fd()],
        );
        drop((input.0, output.1, error.1));
        let mut summary = Summary::default();
        match &started {
            Ok(running) => {
                self.command
                    .progress
                    .send_modify(|progress| progress.has_started = true);
                self.sessions.spare.refill();
                let outcome = pump(
                    &self.command,
                    &self.order,
                    &assembly,
                    running,
                    input.1,
                    [output.0, error.0],
                );
                let outcome = outcome.unwrap_or_else(|cause| {
                    running.kill();
                    while let Ok(launch::Event::Stopped) = running.next_event() {}
                    let detail = format!("cannot read the command's output: {cause}");
                    Err(launch::Error::Layer {
                        layer: launch::Layer::Launcher,
                        detail,
                    })
                });
                assembly.settle(outcome, running, &mut summary);
            }
            Err(error) => summary.not_run(error),
        }
        let stopped_because = self.command.arm(None);
        self.sessions
            .host
            .approvals
            .queue
            .withdraw(&self.session.id);
        assembly.close(&mut summary);
        summary.explain_failure(Path::new(&self.order.program), &assembly);
        assembly.journal.end(summary.exit());
        if let Some(why) = summary.failure_despite_success() {
            (self.command).write(1, format!("egressd: {why}\n").as_bytes());
        }
        let trouble = self.trouble(&summary, stopped_because, command.timeout);
        self.answer(Ending {
            exit: summary.exit(),
            usage: started.as_ref().ok().and_then(Running::usage),
            trouble: trouble.map(|(trouble, why)| (trouble, assembly.journal.redacted(&why))),
            ..Ending::default()
        });
        Ok(())
    }

    fn argv(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.order.program).chain(&self.order.arguments)
    }

    fn launch_command(
        &self,
        assembly: &Assembly,
        sandbox: &Sandbox,
        folder: PathBuf,
        mut variables: Variables,
    ) -> launch::Command {
        let mut command = assembly.command(sandbox, self.argv().map(OsString::from).collect());
        variables.insert("PWD".into(), Some(folder.to_string_lossy().into()));
        command.env.retain(|(name, _)| {
            name.to_str()
                .is_none_or(|name| !variables.contains_key(name))
        });
        let given = variables
            .into_iter()
            .filter_map(|(name, value)| Some((name.into(), value?.into())));
        command.env.extend(given);
        command.name = self.order.name.clone().map(Into::into);
        command.directory = folder.into();
        let timeouts = command.timeout.into_iter().chain(self.order.timeout);
        command.timeout = timeouts.min().or(Some(DEFAULT_TIMEOUT));
        command
    }

    fn trouble(
        &self,
        summary: &Summary,
        stopped_because: Option<&str>,
        timeout: Option<Duration>,
    ) -> Option<(Trouble, String)> {
        if let Some(refusal) = self
            .command
            .refusal()
            .filter(|_| summary.exit() == EXIT_DENIED)
        {
            return Some((Trouble::Denied, refusal.explanation()));
        }
        if let Some(why) = summary.failure() {
            return Some(match summary.exit() {
                EXIT_NOT_FOUND => (Trouble::NotFound, why),
                EXIT_DENIED => (Trouble::NotExecutable, why),
                _ => (Trouble::NoSandbox, why),
            });
        }
        if summary.command() == Some(Exit::TimedOut) {
            let whose = match self.generation.policy.limits().timeout == timeout {
                true => "limits.timeout",
                false => "its timeout",
            };
            return Some((
                Trouble::TimedOut,
                format!("the command ran into {whose}, {:?}", timeout?),
            ));
        }
        if let Some(why) = stopped_because {
            return Some((Trouble::Killed, why.into()));
        }
        let limit = summary
            .limits_hit()
            .first()
            .filter(|_| summary.exit() != 0)?;
        Some((
            Trouble::Limit,
            format!("the command ran into limits.{limit}"),
        ))
    }

    fn run_builtin(&self) -> Ending {
        let Order {
            program, arguments, ..
        } = &self.order;
        match builtins::run(&self.session, &self.generation.policy, program, arguments) {
            Ok(printed) => {
                self.command.write(0, printed.as_bytes());
                self.record_without_sandbox(0, "");
                Ending::default()
            }
            Err(Failure::Denied(why)) => self.denied(&why),
            Err(Failure::Usage(why)) => Ending {
                trouble: None,
                ..self.not_run(EXIT_USAGE, Trouble::NoFolder, &why)
            },
        }
    }

    fn denied(&self, why: &str) -> Ending {
        let (program, reason) = (
            self.sessions.redacted(&self.order.program),
            self.sessions.redacted(why),
        );
        let details = [("command_id", self.command.id.as_str().into())];
        let event = Event::new(Kind::Command, Verdict::Deny).rule("env:reserved");
        self.sessions.record(
            &self.session,
            &event.target(&program).reason(&reason).details(&details),
        );
        self.not_run(EXIT_DENIED, Trouble::Denied, why)
    }

    fn not_run(&self, exit: u8, trouble: Trouble, why: &str) -> Ending {
        let why = self.sessions.redacted(why);
        self.record_without_sandbox(exit, &why);
        self.command
            .write(1, format!("egressd: {why}\n").as_bytes());
        Ending {
            exit,
            trouble: Some((trouble, why)),
            ..Ending::default()
        }
    }

    /// Without the arguments, since those of `export` are values.
    fn record_without_sandbox(&self, exit: u8, reason: &str) {
        let program = self.sessions.redacted(&self.order.program);
        let details = [
            ("command_id", self.command.id.as_str().into()),
            ("exit", exit.into()),
        ];
        let start = Event::new(Kind::Start, Verdict::Allow).target(&program);
        self.sessions
            .record(&self.session, &start.details(&details[..1]));
        let end = Event::new(Kind::End, Verdict::Allow).reason(reason);
        self.sessions.record(&self.session, &end.details(&details));
    }

    fn answer(&self, mut ending: Ending) {
        ending.took = self.command.began.elapsed();
        let result = match ending.trouble.as_ref().map(|(trouble, _)| trouble) {
            None if ending.exit == 0 => "ok",
            None | Some(Trouble::Limit) => "failed",
            Some(Trouble::Denied) => "denied",
            Some(Trouble::TimedOut) => "timed_out",
            Some(Trouble::Killed) => "killed",
            Some(_) => "not_run",
        };
        let metrics = &self.sessions.metrics;
        metrics.running.dec();
        metrics.commands.with_label_values(&[result]).inc();
        metrics.seconds.observe(ending.took.as_secs_f64());
        self.command.arm(None);
        self.session.finish_command();
        self.command
            .progress
            .send_modify(|progress| progress.ending = Some(ending));
    }
}
