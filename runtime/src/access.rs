//! What a sandbox would let its command do with a path or a program, for `policy explain` and MCP.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use egressd_policy::{CommandAction, CommandVerdict, FileOperation, Policy};
use egressd_sandbox_launch::files::Layout;
use egressd_sandbox_launch::{Mount, Mounts};
use egressd_supervisor::Unjudged;
use egressd_watch::Verdict;

use crate::locations::Locations;
use crate::sandbox::command_line::command_line;
use crate::sandbox::{Options, commands, environment, files, watch};

pub struct Access {
    /// With its links resolved.
    pub path: PathBuf,
    pub(crate) is_hidden: bool,
    /// `allow`, `ask` or `deny`.
    pub verdict: &'static str,
    /// The path whose rule decides, the id of a rule of `filesystem.watch`, or `default`.
    pub rule: String,
    pub reason: &'static str,
}

/// The current folder is the workspace.
pub fn access(
    policy: &Policy,
    locations: &Locations,
    path: &Path,
    is_write: bool,
) -> Result<Access> {
    let operation = if is_write {
        FileOperation::Write
    } else {
        FileOperation::Read
    };
    access_in(policy, &layout_here(policy, locations)?, path, operation)
}

pub(crate) fn access_in(
    policy: &Policy,
    layout: &Layout,
    path: &Path,
    operation: FileOperation,
) -> Result<Access> {
    let is_write = !matches!(operation, FileOperation::Read | FileOperation::List);
    let path = resolve(path)?;
    let mut access = PathRules::of(layout).judge(path.clone(), is_write);
    let is_served = matches!(
        layout.mounts().covering(&path),
        Some((_, Mount::Write | Mount::ReadOnly))
    );
    if let Some(rules) = watch::rules(policy, layout)?
        && access.verdict == "allow"
        && is_served
        && let Ok(relative) = path.strip_prefix(layout.workspace())
    {
        let operations = match operation {
            FileOperation::Write if !path.exists() => vec![FileOperation::Create, operation],
            FileOperation::Read if path.is_dir() => vec![FileOperation::List],
            _ => vec![operation],
        };
        let ruling = rules.decide_all(&operations, &path);
        let action = format!("{} {}", operations[0].as_str(), relative.display());
        (access.verdict, access.reason) = match ruling.verdict {
            Verdict::Allow => return Ok(access),
            Verdict::Ask if policy.approvals().grants("file", &action, None) => {
                ("allow", "the policy lists it as approved")
            }
            Verdict::Ask => ("ask", ruling.reason),
            Verdict::Deny => ("deny", ruling.reason),
        };
        access.rule = ruling.rule.to_owned();
    }
    Ok(access)
}

/// What a layout says of paths.
pub(crate) struct PathRules {
    mounts: Mounts,
    absent: Vec<PathBuf>,
}

impl PathRules {
    pub(crate) fn of(layout: &Layout) -> Self {
        Self {
            mounts: layout.mounts().clone(),
            absent: layout.absent().to_vec(),
        }
    }

    /// `path` is absolute, and has no link in it.
    pub(crate) fn judge(&self, path: PathBuf, is_write: bool) -> Access {
        let mounts = &self.mounts;
        let is_unlisted = mounts
            .readable()
            .is_some_and(|mut listed| !listed.any(|listed| path.starts_with(listed)));
        let set_aside = self
            .absent
            .iter()
            .find(|absent| is_write && path.starts_with(absent));
        let covering = mounts.covering(&path);
        let (is_allowed, reason) = match covering.map(|(_, mount)| mount) {
            _ if set_aside.is_some() => (
                false,
                "the host would run it later, so it is set aside at exit",
            ),
            Some(Mount::Hide) => (false, "it is hidden"),
            Some(Mount::Write | Mount::Device | Mount::Socket) => (true, "it is writable"),
            Some(Mount::Private) => (true, "the sandbox has its own, empty folder there"),
            Some(Mount::Cache { .. } | Mount::Draft) => (true, "the sandbox works on a copy of it"),
            None if is_unlisted => (false, "it is not under `filesystem.read`"),
            _ => (!is_write, "it is read-only"),
        };
        let rule = set_aside
            .map(PathBuf::as_path)
            .or(covering.map(|(rule, _)| rule));
        let rule = rule.map_or("default".into(), |rule| rule.display().to_string());
        let is_hidden = matches!(covering, Some((rule, Mount::Hide)) if rule != Path::new("/dev"));
        Access {
            path,
            verdict: if is_allowed { "allow" } else { "deny" },
            is_hidden,
            rule,
            reason,
        }
    }
}

/// The verdict on one command, split into words as a shell would, and the file that it names.
pub fn command_verdict(
    policy: &Policy,
    locations: &Locations,
    line: &str,
) -> Result<(CommandVerdict, PathBuf)> {
    let layout = layout_here(policy, locations)?;
    command_verdict_in(policy, &layout, layout.workspace(), line)
}

/// The same, for a command that starts in `folder`.
pub(crate) fn command_verdict_in(
    policy: &Policy,
    layout: &Layout,
    folder: &Path,
    line: &str,
) -> Result<(CommandVerdict, PathBuf)> {
    let words = shlex::split(line).filter(|words| !words.is_empty());
    let words = words.context("the command is empty, or has an open quote")?;
    if let Some(operator) = words
        .iter()
        .find(|word| matches!(&***word, "&&" | "||" | "|"))
        && !line.contains(['\'', '"', '\\'])
    {
        bail!("`{operator}` joins several commands; ask about each by itself");
    }
    let rules = crate::engine::from_policy(policy)?;
    let environment = environment::build(policy.env(), layout, &rules, |_| {});
    let examiner = commands::examiner(policy, layout, &environment.to_vec());
    let argv = words.iter().map(Into::into).collect();
    match examiner.foresee(argv, folder) {
        Ok(exec) => {
            let mut verdict = examiner.rules().decide(&exec.programs);
            let line = |words: &[OsString]| command_line(&rules, words);
            let question = commands::question(examiner.rules(), &exec, &verdict.rule, &line);
            let is_granted = |actions: String| policy.approvals().grants("command", &actions, None);
            if verdict.action == CommandAction::Ask && question.covers.is_some_and(is_granted) {
                verdict.action = CommandAction::Allow;
                verdict.reason = "the policy lists it as approved".into();
            }
            Ok((verdict, exec.file))
        }
        Err(Unjudged::Opaque(why)) => Ok((commands::opaque(why), (&words[0]).into())),
        Err(Unjudged::Fails(cause)) => bail!("{:?} cannot be run: {cause}", words[0]),
    }
}

fn layout_here(policy: &Policy, locations: &Locations) -> Result<Layout> {
    let options = Options {
        workspace: (Path::new(".").canonicalize()).context("cannot use . as the workspace")?,
        create_nothing: true,
        ..Options::default()
    };
    files::layout(policy, &options, locations)
}

/// Follows links as far as the path exists.
fn resolve(path: &Path) -> Result<PathBuf> {
    let in_home = path
        .strip_prefix("~")
        .ok()
        .zip(std::env::home_dir())
        .map(|(rest, home)| home.join(rest));
    let path = std::path::absolute(in_home.as_deref().unwrap_or(path))?;
    let real = path.ancestors().find_map(|above| {
        Some(
            above
                .canonicalize()
                .ok()?
                .join(path.strip_prefix(above).ok()?),
        )
    });
    Ok(real.unwrap_or(path).components().collect())
}
