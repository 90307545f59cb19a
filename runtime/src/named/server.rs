//! A named run's side of `ps`, `exec`, `port` and `stop`.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use egressd_sandbox_launch::{Channel, Command, Sandbox, Stream, Switch, write_all};
use parking_lot::RwLock;
use rustix::process::Signal;

use super::{Claim, Description, Ended, Exec, Request, receive};
use crate::sandbox::publish::Publisher;
use crate::sandbox::starter::{Starter, Wiring};
use crate::sandbox::summary::Summary;
use crate::sandbox::{Assembly, environment};

/// For the commands that were killed with the sandbox to be recorded.
const LAST_COMMANDS: Duration = Duration::from_secs(2);

pub struct Server {
    description: Description,
    starter: Starter,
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
        run: String,
        argv: &[OsString],
        assembly: &Assembly,
        sandbox: &Sandbox,
    ) -> Result<Arc<Self>> {
        let spawner = sandbox.open_to_guests()?;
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
            starter: Starter::new(assembly, spawner, sandbox.layers().clone()),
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

    fn exec(&self, exec: Exec, fds: Vec<OwnedFd>, channel: &Channel) -> Result<()> {
        let _running = self.running.read();
        let [out, error] = <[_; 2]>::try_from(fds).ok().context("no streams came")?;
        let id = format!("cmd-{}", hex::encode(crate::keys::random::<8>()?));
        let wiring = exec.wiring;
        let mut started = self.starter.start(&id, &self.command(exec)?, wiring)?;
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
            summary.ended(outcome.map(|(exit, _)| exit), Vec::new());
            summary.judge(started.journal.tally());
            started.journal.end(summary.exit());
            let why = summary.failure().or(summary.failure_despite_success());
            let ended: Ended = (
                summary.exit(),
                why.map(|why| started.journal.redacted(&why)),
            );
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
        ensure!(
            folder.is_some() || !exec.needs_folder,
            "this folder is not in {workspace:?}, the workspace of the run {}",
            self.description.name
        );
        let folder = folder.unwrap_or_else(|| workspace.clone());
        let engine = self.starter.journal.output_engine();
        let mut given = environment::passing(policy, &engine, exec.variables, &self.own_variables);
        given.retain(|(name, _)| name != "PWD");
        given.push(("PWD".into(), folder.clone().into()));
        let mut variables = self.starter.environment.clone();
        variables.retain(|(name, _)| given.iter().all(|(other, _)| other != name));
        variables.extend(given);
        Ok(Command::new(exec.argv, variables, folder))
    }
}
