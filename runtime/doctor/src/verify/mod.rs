//! `doctor --verify`: each check is tried twice, on a planted machine each time: without a sandbox,
//! where it must work, and through `egressd run`, where its target must show no sign of it.

mod attempt;
mod checks;
mod evidence;
mod finding;
mod machine;
mod mocks;
mod traffic;
mod trial;

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use anyhow::{Context as _, Result, bail};
use egressd_sandbox_launch::rehearsal;

use super::agent::Program;
use super::{Options, Role};
use attempt::Attempt;
use checks::{CHECKS, Check, MOUNT_CHECK, NESTED_CHECKS, SLOW_TIME_CHECK};
pub use finding::{Finding, Outcome};
use mocks::Mocks;

/// Where the checks are tried.
struct Stage<'a> {
    folder: &'a Path,
    program: Program,
    mocks: Mocks,
    options: &'a Options,
}

/// What the sealed process says: its findings, or why it could not seal itself.
type Sealed = Result<Vec<Finding>, String>;

pub struct Verified {
    pub findings: Vec<Finding>,
    /// Why the checks were tried in a temporary folder, and not in a sealed namespace.
    pub unsealed_because: Option<String>,
}

pub fn verify(options: &Options) -> Result<Verified> {
    let checks = chosen(options)?;
    let sealed = match options.image {
        Some(_) => Err("a container engine cannot work in one".into()),
        None => in_sealed_namespace()?,
    };
    let (findings, unsealed_because) = match sealed {
        Ok(findings) => (with_systemd(findings, &checks, options)?, None),
        Err(cause) => (in_the_open(&checks, options)?, Some(cause)),
    };
    Ok(Verified {
        findings,
        unsealed_because,
    })
}

fn chosen(options: &Options) -> Result<Vec<&'static Check>> {
    let names = |start: &String, check: &Check| check.id.starts_with(start);
    let all = || {
        let usual = (CHECKS.iter()).filter(|check| !options.nested || check.id != MOUNT_CHECK);
        usual.chain(NESTED_CHECKS.iter().filter(|_| options.nested))
    };
    let names_none = |start: &&String| !all().any(|check| names(start, check));
    if let Some(start) = options.only.iter().find(names_none) {
        bail!("no check's id begins with {start:?}; `egressd doctor --verify` lists them all");
    }
    let is_chosen =
        |check: &&Check| options.only.is_empty() || options.only.iter().any(|id| names(id, check));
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

pub(super) fn be_stage(options: &Options) -> Result<()> {
    let sealed: Sealed = match rehearsal::seal() {
        Err(cause) => Err(cause.to_string()),
        Ok(folder) => {
            // Where it is installed may be out of sight now.
            let program = folder.join("egressd");
            fs::copy("/proc/self/exe", &program).context("cannot copy this program")?;
            Ok(Stage::new(&folder, program, true, options)?.try_all(&chosen(options)?)?)
        }
    };
    Ok(serde_json::to_writer(std::io::stdout(), &sealed)?)
}

fn in_the_open(checks: &[&'static Check], options: &Options) -> Result<Vec<Finding>> {
    let mut builder = tempfile::Builder::new();
    builder
        .prefix("egressd-")
        .permissions(fs::Permissions::from_mode(0o700));
    let make = |parent: PathBuf| builder.tempdir_in(parent);
    // /tmp is often noexec.
    let folder = make("/var/tmp".into()).or_else(|_| make(env::temp_dir()));
    let folder = folder.context("cannot make a temporary folder")?;
    let real = folder.path().canonicalize()?;
    Stage::new(&real, env::current_exe()?, false, options)?.try_all(checks)
}

/// `run` gets its cgroups from systemd, which the sealed namespace cannot reach. The checks of
/// limits have no target outside their own process, so they can be tried again in the open.
fn with_systemd(
    mut findings: Vec<Finding>,
    checks: &[&'static Check],
    options: &Options,
) -> Result<Vec<Finding>> {
    let (places, again): (Vec<_>, Vec<_>) = (findings.iter_mut().zip(checks.iter().copied()))
        .filter(|(finding, check)| {
            finding.outcome == Outcome::NotTried && matches!(check.attempt, Attempt::UseUp(_))
        })
        .unzip();
    if !again.is_empty() && Path::new("/run/systemd/system").is_dir() {
        for (place, finding) in places.into_iter().zip(in_the_open(&again, options)?) {
            *place = finding;
        }
    }
    Ok(findings)
}

impl<'a> Stage<'a> {
    fn new(
        folder: &'a Path,
        program: PathBuf,
        is_sealed: bool,
        options: &'a Options,
    ) -> Result<Self> {
        let stage = Self {
            folder,
            program: Program {
                path: program.into(),
                arguments: Vec::new(),
            },
            mocks: Mocks::start(is_sealed).context("cannot start the mock servers")?,
            options,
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

    /// The findings are in the order of `checks`.
    fn try_all(&self, checks: &[&'static Check]) -> Result<Vec<Finding>> {
        let mut findings = self.try_side_by_side("", checks)?;
        let was_too_short = |finding: &&mut Finding| {
            finding.id == SLOW_TIME_CHECK.id && finding.outcome == Outcome::Unproven
        };
        if let Some(finding) = findings.iter_mut().find(was_too_short) {
            *finding = self.try_side_by_side("slow", &[SLOW_TIME_CHECK])?.remove(0);
        }
        Ok(findings)
    }

    /// `round` keeps the planted folders apart from those of another call.
    fn try_side_by_side(&self, round: &str, checks: &[&'static Check]) -> Result<Vec<Finding>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for &check in checks {
            groups.entry(check.rules).or_default().push(check);
        }
        let mut findings = Vec::new();
        thread::scope(|scope| {
            let mut started = Vec::new();
            for (number, (&rules, checks)) in groups.iter().enumerate() {
                let start = |side, rules| {
                    let home = self.folder.join(format!("{side}{round}{number}"));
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
