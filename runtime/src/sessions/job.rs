//! Runs one command of a session, on a thread of its own.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use egressd_audit::{Event, Kind, Verdict};
use egressd_policy::Policy;
use egressd_sandbox_launch::{self as launch, Exit, Stream};
use tokio::sync::mpsc;

use super::builtins::{self, Failure};
use super::command::{Command, Ending, Following, Trouble};
use super::sandbox::SessionSandbox;
use super::session::{Session, Variables, check_variables};
use super::{Sessions, new_id, token_hash};
use crate::admin::ApiError;
use crate::sandbox::starter::{Size, Wiring};
use crate::sandbox::summary::{EXIT_RUN_FAILED, Summary};
use crate::sandbox::{Assembly, secrets};

/// For the proxy to record the connections of a command that has ended.
const LAST_CONNECTIONS: Duration = Duration::from_millis(200);
/// Beyond so many, the same variables are looked at again.
const MAX_GIVEN: usize = 10_000;
/// Where neither the request nor the policy gives one.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
const EXIT_USAGE: u8 = 2;
const EXIT_DENIED: u8 = 126;
const EXIT_NOT_FOUND: u8 = 127;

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
    /// With a terminal: its size, and where all that it shows goes.
    pub(super) terminal: Option<(Size, mpsc::Sender<Vec<u8>>)>,
}

pub(super) struct Job {
    sessions: Arc<Sessions>,
    session: Arc<Session>,
    command: Arc<Command>,
    order: Order,
    policy: Arc<Policy>,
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
    /// Sets it going, beside the session's other commands.
    pub(super) fn start(
        sessions: &Arc<Sessions>,
        id: &str,
        order: Order,
    ) -> Result<Following, ApiError> {
        let session = sessions.find(id)?;
        sessions.check_is_open()?;
        let (command, generation) = (Command::new(new_id("cmd")?), sessions.generation());
        session.begin(&command)?;
        sessions.metrics.running.inc();
        let profile = generation.profile(&session.terms);
        let job = Self {
            policy: profile.map_or_else(|_| generation.policy.clone(), |it| it.policy),
            sessions: sessions.clone(),
            command: command.clone(),
            session,
            order,
        };
        let thread = std::thread::Builder::new().name("command".into());
        let _ = thread.spawn(move || job.run());
        Ok(Following(command))
    }

    fn run(&self) {
        if builtins::is_builtin(&self.order.program) && self.order.terminal.is_none() {
            return self.answer(self.run_builtin());
        }
        let mut variables = self.session.variables();
        variables.extend(self.order.variables.clone());
        if let Err(why) = check_variables(&self.policy, &variables) {
            return self.answer(self.denied(&why));
        }
        // First, so that a workspace which has been swapped is named as such.
        let sandbox = self.sessions.sandbox_of(&self.session);
        let folder = self
            .session
            .workspace
            .folder(&self.session.folder(), &self.order.folder);
        let ending = sandbox.and_then(|sandbox| match folder {
            Ok(folder) => self.execute(&sandbox, folder, variables),
            Err(why) => Ok(self.not_run(EXIT_USAGE, Trouble::NoFolder, &why)),
        });
        self.answer(ending.unwrap_or_else(|error| {
            self.not_run(EXIT_RUN_FAILED, Trouble::NoSandbox, &format!("{error:#}"))
        }));
    }

    fn execute(
        &self,
        sandbox: &SessionSandbox,
        folder: PathBuf,
        variables: Variables,
    ) -> Result<Ending> {
        let order = &self.order;
        Self::note_variables(sandbox, &variables);
        let command = self.launch_command(sandbox, folder, variables);
        let look = |it: &Assembly| (it.open_sockets(), it.cgroups().hit_counts());
        let (sockets, hits) = sandbox.with(look).ok_or(launch::Error::Ended)?;
        let wiring =
            (order.terminal.as_ref()).map_or(Wiring::Pipes, |(size, _)| Wiring::Terminal(*size));
        let mut started = sandbox
            .starter
            .start(&self.command.id, &command, wiring, None)?;
        let terminal = started.input.take_if(|_| order.terminal.is_some());
        self.command.arm(started.signaller.clone(), terminal);
        if started.process.is_ok() {
            (self.command.progress).send_modify(|progress| progress.has_started = true);
        }
        if let Some(input) = started.input.take() {
            feed(input, &order.input);
        }
        let keep = |stream, bytes: &[u8]| {
            self.command
                .write(usize::from(stream == Stream::Error), bytes);
            if let Some((_, screen)) = order.terminal.as_ref().filter(|_| !bytes.is_empty()) {
                let _ = screen.blocking_send(bytes.into());
            }
            Ok(())
        };
        let outcome = started.copy_output(Some(&sandbox.placeholders), order.is_streamed, keep);
        let (stopped_because, usage) =
            (self.command.disarm(), outcome.as_ref().ok().map(|it| it.1));
        // Its questions go with it, unless they may be another command's.
        let was_cut_off = stopped_because.is_some() || matches!(outcome, Ok((Exit::TimedOut, _)));
        if was_cut_off && self.session.running().len() == 1 {
            self.sessions
                .host
                .approvals
                .queue
                .withdraw(&self.session.id);
        }
        Self::let_connections_end(sandbox, sockets);
        for (path, news) in sandbox.placeholders.finish() {
            let path = started
                .journal
                .redacted(&self.session.workspace.show(&path));
            self.tell(&format!("{path:?} {news}"));
        }

        let mut summary = Summary::default();
        let now = sandbox.with(look).map_or(hits, |(_, now)| now);
        let hit = now.iter().zip(hits).filter(|(now, then)| now.1 > then.1);
        summary.ended(
            outcome.map(|(exit, _)| exit),
            hit.map(|(now, _)| now.0).collect(),
        );
        summary.judge(started.journal.tally());
        if summary.command().is_none() {
            sandbox.with(|it| summary.explain_failure(Path::new(&order.program), it));
        }
        drop(started.attribution.take());
        started.journal.end(summary.exit());
        summary
            .failure_despite_success()
            .inspect(|why| self.tell(why));
        let trouble = self.trouble(&summary, stopped_because, command.timeout);
        Ok(Ending {
            exit: summary.exit(),
            usage,
            trouble: trouble.map(|(trouble, why)| (trouble, started.journal.redacted(&why))),
            ..Ending::default()
        })
    }

    fn tell(&self, news: &str) {
        (self.command).write(1, format!("egressd: {news}\n").as_bytes());
    }

    /// Secrets among the variables are masked from now on.
    fn note_variables(sandbox: &SessionSandbox, variables: &Variables) {
        let set =
            || (variables.iter()).filter_map(|(name, value)| Some((name.clone(), value.clone()?)));
        let mut given = sandbox.given.lock();
        if given.len() > MAX_GIVEN {
            given.clear();
        }
        let is_new = |(name, value): &(String, String)| {
            given.insert(token_hash(format!("{name}={value}").as_bytes()))
        };
        let (new, rules) = (
            Vec::from_iter(set().filter(is_new)),
            &sandbox.profile.secrets.rules,
        );
        (sandbox.starter.journal).teach(|engine| secrets::add_given(engine, rules, &new));
    }

    /// A refusal can reach the command before the log, and belongs in the answer.
    fn let_connections_end(sandbox: &SessionSandbox, earlier: usize) {
        let deadline = Instant::now() + LAST_CONNECTIONS;
        while sandbox.with(Assembly::open_sockets) > Some(earlier) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_micros(250));
        }
    }

    fn launch_command(
        &self,
        sandbox: &SessionSandbox,
        folder: PathBuf,
        mut variables: Variables,
    ) -> launch::Command {
        let order = &self.order;
        let argv = std::iter::once(&order.program).chain(&order.arguments);
        variables.insert("PWD".into(), Some(folder.to_string_lossy().into()));
        if order.terminal.is_some() {
            variables
                .entry("TERM".into())
                .or_insert(Some("xterm-256color".into()));
        }
        let mut env = sandbox.starter.environment.clone();
        env.retain(|(name, _)| {
            name.to_str()
                .is_none_or(|name| !variables.contains_key(name))
        });
        let given = variables
            .into_iter()
            .filter_map(|(name, value)| Some((name.into(), value?.into())));
        env.extend(given);
        let mut command = launch::Command::new(argv.map(OsString::from).collect(), env, folder);
        command.name = order.name.clone().map(Into::into);
        let timeouts = self
            .policy
            .limits()
            .timeout
            .into_iter()
            .chain(order.timeout);
        command.timeout = (timeouts.min()).or(order.terminal.is_none().then_some(DEFAULT_TIMEOUT));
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
            let whose = match self.policy.limits().timeout == timeout {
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
        match builtins::run(
            (&self.session, &self.sessions.store),
            &self.policy,
            program,
            arguments,
        ) {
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
        self.tell(&why);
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
        self.session.finish_command(&self.command);
        self.command
            .progress
            .send_modify(|progress| progress.ending = Some(ending));
    }
}

/// Closes `input` after it.
fn feed(input: OwnedFd, bytes: &[u8]) {
    if bytes.is_empty() {
        return;
    }
    let (mut input, bytes) = (File::from(input), bytes.to_vec());
    let write = move || -> io::Result<()> { input.write_all(&bytes) };
    let _ = std::thread::Builder::new()
        .name("input".into())
        .spawn(write);
}
