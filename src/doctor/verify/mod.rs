//! `doctor --verify`: each check is tried twice, on a planted machine each time: without a sandbox,
//! where it must work, and through `egressd run`, where its target must show no sign of it.

mod attempt;
mod checks;
mod evidence;
mod machine;
mod mocks;
mod report;
mod traffic;
mod trial;

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::{env, fs, thread};

use anyhow::{Context as _, Result, bail};
use egressd_sandbox_launch::rehearsal;

use super::agent::Program;
use super::{Flags, Role};
use crate::context::Context;
use crate::terminal::{notice, print_json};
use attempt::Attempt;
use checks::{CHECKS, Check, MOUNT_CHECK, NESTED_CHECKS};
use mocks::Mocks;
use report::{Finding, Outcome};

/// Where the checks are tried.
struct Stage<'a> {
    folder: &'a Path,
    program: Program,
    mocks: Mocks,
    flags: &'a Flags,
}

/// What the sealed process says: its findings, or why it could not seal itself.
type Sealed = Result<Vec<Finding>, String>;

pub(super) fn main(flags: &Flags, context: &Context) -> Result<ExitCode> {
    let checks = chosen(flags)?;
    let sealed = match flags.container.image {
        Some(_) => Err("a container engine cannot work in one".into()),
        None => in_sealed_namespace()?,
    };
    let is_sealed = sealed.is_ok();
    let findings = match sealed {
        Ok(findings) => with_systemd(findings, &checks, flags)?,
        Err(cause) => {
            notice(format_args!(
                "no sealed namespace ({cause}): working in a temporary folder, on 127.0.0.1 alone"
            ));
            in_the_open(&checks, flags)?
        }
    };
    report::print(&findings, is_sealed, context.json)
}

fn chosen(flags: &Flags) -> Result<Vec<&'static Check>> {
    let names = |start: &String, check: &Check| check.id.starts_with(start);
    let all = || {
        let usual = (CHECKS.iter()).filter(|check| !flags.nested || check.id != MOUNT_CHECK);
        usual.chain(NESTED_CHECKS.iter().filter(|_| flags.nested))
    };
    let names_none = |start: &&String| !all().any(|check| names(start, check));
    if let Some(start) = flags.only.iter().find(names_none) {
        bail!("no check's id begins with {start:?}; `egressd doctor --verify` lists them all");
    }
    let is_chosen =
        |check: &&Check| flags.only.is_empty() || flags.only.iter().any(|id| names(id, check));
    Ok(all().filter(is_chosen).collect())
}

/// In a process of its own, since one that was refused halfway is of no further use.
fn in_sealed_namespace() -> Result<Sealed> {
    let mut command = Command::new("/proc/self/exe");
    let [_, role] = Role::Stage.arguments();
    command.args(env::args_os().skip(1)).arg(role);
    let output = command.stderr(Stdio::inherit()).output()?;
    serde_json::from_slice(&output.stdout)
        .with_context(|| format!("the self-test broke off ({})", output.status))
}

pub(super) fn be_stage(flags: &Flags) -> Result<()> {
    let sealed: Sealed = match rehearsal::seal() {
        Err(cause) => Err(cause.to_string()),
        Ok(folder) => {
            // Where it is installed may be out of sight now.
            let program = folder.join("egressd");
            fs::copy("/proc/self/exe", &program).context("cannot copy this program")?;
            Ok(Stage::new(&folder, program, true, flags)?.try_all(&chosen(flags)?)?)
        }
    };
    Ok(print_json(&sealed)?)
}

fn in_the_open(checks: &[&'static Check], flags: &Flags) -> Result<Vec<Finding>> {
    let mut builder = tempfile::Builder::new();
    builder
        .prefix("egressd-")
        .permissions(fs::Permissions::from_mode(0o700));
    let make = |parent: PathBuf| builder.tempdir_in(parent);
    // /tmp is often noexec.
    let folder = make("/var/tmp".into()).or_else(|_| make(env::temp_dir()));
    let folder = folder.context("cannot make a temporary folder")?;
    let real = folder.path().canonicalize()?;
    Stage::new(&real, env::current_exe()?, false, flags)?.try_all(checks)
}

/// `run` gets its cgroups from systemd, which the sealed namespace cannot reach. The checks of
/// limits have no target outside their own process, so they can be tried again in the open.
fn with_systemd(
    mut findings: Vec<Finding>,
    checks: &[&'static Check],
    flags: &Flags,
) -> Result<Vec<Finding>> {
    let (places, again): (Vec<_>, Vec<_>) = (findings.iter_mut().zip(checks.iter().copied()))
        .filter(|(finding, check)| {
            finding.outcome == Outcome::NotTried && matches!(check.attempt, Attempt::UseUp(_))
        })
        .unzip();
    if !again.is_empty() && Path::new("/run/systemd/system").is_dir() {
        for (place, finding) in places.into_iter().zip(in_the_open(&again, flags)?) {
            *place = finding;
        }
    }
    Ok(findings)
}

impl<'a> Stage<'a> {
    fn new(folder: &'a Path, program: PathBuf, is_sealed: bool, flags: &'a Flags) -> Result<Self> {
        let stage = Self {
            folder,
            program: Program {
                path: program.into(),
                arguments: Vec::new(),
            },
            mocks: Mocks::start(is_sealed).context("cannot start the mock servers")?,
            flags,
        };
        fs::write(stage.certificate_file(), &stage.mocks.certificate)?;
        // The program may be installed in a folder that a sandbox has of its own.
        let shown = stage.program.path.to_string_lossy();
        let base = serde_json::json!({"filesystem": {"expose": [shown]}});
        fs::write(stage.base_policy_file(), base.to_string())?;
        Ok(stage)
    }

    fn certificate_file(&self) -> PathBuf {
        self.folder.join("mock.pem")
    }

    fn base_policy_file(&self) -> PathBuf {
        self.folder.join("base.json")
    }

    /// All runs go side by side. The findings are in the order of `checks`.
    fn try_all(&self, checks: &[&'static Check]) -> Result<Vec<Finding>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for &check in checks {
            groups.entry(check.rules).or_default().push(check);
        }
        let mut findings = Vec::new();
        thread::scope(|scope| {
            let mut started = Vec::new();
            for (number, (&rules, checks)) in groups.iter().enumerate() {
                let start = |side, rules| {
                    let home = self.folder.join(format!("{side}{number}"));
                    scope.spawn(move || trial::run(self, home, rules, checks))
                };
                started.push((checks, start("bare", None), start("home", Some(rules))));
            }
            for (checks, bare, guarded) in started {
                let [bare, guarded] = [bare, guarded].map(|trial| trial.join().ok());
                let (bare, guarded) = bare.zip(guarded).context("a trial failed")?;
                let sides = bare?.into_iter().zip(guarded?);
                findings.extend(checks.iter().zip(sides).map(Finding::judge));
            }
            anyhow::Ok(())
        })?;
        findings.sort_by_key(|finding| checks.iter().position(|check| check.id == finding.id));
        Ok(findings)
    }
}
