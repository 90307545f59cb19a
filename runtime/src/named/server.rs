//! A named run's side of `ps`, `exec`, `port` and `stop`.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use egressd_sandbox_launch::files::Layout;
use egressd_sandbox_launch::{Channel, Command, Exit, Sandbox, Stream, Switch, write_all};
use egressd_workspace::Refusals;
use parking_lot::RwLock;
use rustix::fs::FileType;
use rustix::net::{SocketType, sockopt};
use rustix::process::Signal;

use super::{Claim, Description, Ended, Exec, Request, receive};
use crate::sandbox::publish::Publisher;
use crate::sandbox::starter::{Starter, Wiring};
use crate::sandbox::summary::Summary;
use crate::sandbox::{Assembly, environment};

/// For the commands that were killed with the sandbox to be recorded.
const LAST_COMMANDS: Duration = Duration::from_secs(2);
/// A refusal can reach the command before the tally.
const LAST_REFUSAL: Duration = Duration::from_millis(5);

pub struct Server {
    description: Description,
    starter: Starter,
    policy_file: Option<PathBuf>,
    /// It must be dropped with the run, and this lasts as long as the process.
    layout: Weak<Layout>,
    refusals: Refusals,
    publisher: Option<Publisher>,
    switch: Switch,
    /// Those that the sandbox sets.
    own_variables: Vec<OsString>,
    /// Each command holds it for reading until its end is recorded.
    running: RwLock<()>,
}

impl Server {
    /// Before the sandbox's own command starts.
    pub fn prepare(
        name: &str,
        (run, policy_file): (String, Option<PathBuf>),
        argv: &[OsString],
        assembly: &Assembly,
        sandbox: &Sandbox,
    ) -> Result<Arc<Self>> {
        let mut starter = Starter::new(
            assembly,
            sandbox.open_to_guests()?,
            sandbox.layers().clone(),
        );
        starter.follows_refusals = true;
        Ok(Arc::new(Self {
            description: Description {
                name: name.into(),
                run,
                pid: std::process::id(),
                parent: std::os::unix::process::parent_id(),
                started: jiff::Timestamp::now().as_microsecond(),
                command: assembly.journal.command_line(argv),
                workspace: assembly.layout.workspace().to_string_lossy().into(),
            },
            starter,
            policy_file: policy_file.and_then(|it| it.canonicalize().ok()),
            layout: Arc::downgrade(&assembly.layout),
            refusals: assembly.refusals(),
            publisher: assembly.publisher(),
            switch: sandbox.switch()?,
            own_variables: environment::set_by_sandbox(assembly),
            running: RwLock::new(()),
        }))
    }

    /// Once that has started.
    pub fn serve(self: &Arc<Self>, claim: &Claim) {
        let server = self.clone();
        if let Err(cause) = super::serve(claim, move |stream| server.handle(&stream)) {
            crate::notices::notice(format_args!(
                "nothing can reach this run by its name: {cause}"
            ));
        }
    }

    /// Once the sandbox has ended.
    pub fn close(&self) {
        drop(self.running.try_write_for(LAST_COMMANDS));
    }

    fn handle(&self, stream: &UnixStream) {
        let Some((request, fds, channel)) = receive(stream) else {
            return;
        };
        fn answer<T: serde::Serialize>(channel: &Channel, outcome: Result<T>) {
            let _ = channel.send(&outcome.map_err(|why| format!("{why:#}")), &[]);
        }
        match request {
            Request::Describe => answer(&channel, Ok(&self.description)),
            Request::Publish(mapping) => {
                let publisher = self.publisher.as_ref().context("the run has ended");
                answer(&channel, publisher.and_then(|it| it.publish(mapping)));
            }
            Request::Stop { kills } => {
                self.starter.spawner.close();
                match kills {
                    true => self.switch.kill(),
                    false => self.switch.terminate(),
                }
                answer(&channel, Ok(()));
            }
            Request::Exec(exec) => {
                if let Err(why) = self.exec(exec, fds, &channel) {
                    answer::<()>(&channel, Err(why));
                }
            }
        }
    }

    fn exec(&self, exec: Exec, mut fds: Vec<OwnedFd>, channel: &Channel) -> Result<()> {
        let _running = self.running.read();
        let own_input = fds.drain(fds.len().min(2)..).next();
        own_input.iter().try_for_each(check_input)?;
        let [out, error] = <[_; 2]>::try_from(fds).ok().context("no streams came")?;
        let id = format!("cmd-{}", hex::encode(crate::keys::random::<8>()?));
        let (wiring, is_shell) = (exec.wiring, exec.shell.is_some());
        let mut started = self
            .starter
            .start(&id, &self.command(exec)?, wiring, own_input)?;
        let (input, signaller) = (started.input.take(), started.signaller.clone());
        let _ = channel.send(
            &Ok::<_, String>(()),
            input.as_ref().map(AsFd::as_fd).as_slice(),
        );
        drop(input);
        let pass_signals = || {
            while let Ok(Some((number, _))) = channel.receive() {
                signaller.signal(number);
            }
            // The caller has gone. Once the command has ended, this does nothing.
            let last = if matches!(wiring, Wiring::Terminal(_)) {
                Signal::HUP
            } else {
                Signal::KILL
            };
            signaller.signal(last.as_raw());
        };
        std::thread::scope(|scope| {
            let _ = std::thread::Builder::new().spawn_scoped(scope, pass_signals);
            let write = |stream, bytes: &[u8]| {
                write_all(
                    if stream == Stream::Error {
                        error.as_fd()
                    } else {
                        out.as_fd()
                    },
                    bytes,
                )
            };
            let mut summary = Summary::default();
            let outcome = started.copy_output(None, true, write);
            if is_shell && !matches!(outcome, Ok((Exit::Code(0), _))) {
                std::thread::sleep(LAST_REFUSAL);
            }
            summary.ended(outcome.map(|(exit, _)| exit), Vec::new());
            summary.judge(started.journal.tally());
            started.journal.end(summary.exit());
            // Beside an agent, most of what is refused is the agent's.
            let said = match self.layout.upgrade().filter(|_| is_shell) {
                Some(layout) => {
                    summary.explain_writes(&self.refusals.take(), &layout);
                    summary.lines(&started.journal.output_engine())
                }
                None => (summary
                    .failure()
                    .or(summary.failure_despite_success())
                    .iter())
                .map(|why| started.journal.redacted(why))
                .collect(),
            };
            let ended: Ended = (summary.exit(), said);
            let _ = channel.send(&ended, &[]);
            channel.hang_up();
        });
        Ok(())
    }

    fn command(&self, exec: Exec) -> Result<Command> {
        let Starter {
            workspace, policy, ..
        } = &self.starter;
        let folder = Some(PathBuf::from(exec.folder)).filter(|it| it.starts_with(workspace));
        if let Some(shell) = &exec.shell {
            let name = &self.description.name;
            ensure!(
                (shell.workspace.as_ref()).map_or(folder.is_some(), |asked| asked == workspace),
                "the run {name} has another workspace, {workspace:?}; choose another EGRESSD_NAME"
            );
            ensure!(
                shell.policy.is_none()
                    || shell.policy.as_deref() == self.policy_file.as_deref().map(AsRef::as_ref),
                "the run {name} has another policy; to start it anew: egressd stop {name}"
            );
        }
        let folder = folder.unwrap_or_else(|| workspace.clone());
        let engine = self.starter.journal.output_engine();
        let mut given = environment::passing(policy, &engine, exec.variables, &self.own_variables);
        given.retain(|(name, _)| name != "PWD");
        given.push(("PWD".into(), folder.clone().into()));
        let mut variables = self.starter.environment.clone();
        variables.retain(|(name, _)| {
            exec.shell.is_none()
                || self.own_variables.contains(name)
                || !environment::is_free(policy, name)
        });
        variables.retain(|(name, _)| given.iter().all(|(other, _)| other != name));
        variables.extend(given);
        let mut command = Command::new(exec.argv, variables, folder);
        command.umask = exec.umask;
        Ok(command)
    }
}

fn check_input(input: &OwnedFd) -> Result<()> {
    ensure!(
        !FileType::from_raw_mode(rustix::fs::fstat(input)?.st_mode).is_dir()
            && !rustix::termios::isatty(input)
            && sockopt::socket_type(input) != Ok(SocketType::DGRAM),
        "standard input is a folder or a datagram socket, which would lead out of the sandbox"
    );
    Ok(())
}
