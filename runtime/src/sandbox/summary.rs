//! The end of a run: its exit status, the few lines that say what was refused, and `--summary`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use egressd_audit::Verdict;
use egressd_dlp::Engine;
use egressd_policy::Policy;
use egressd_sandbox_launch::files::{HOME_IS_READ_ONLY, Layout};
use egressd_sandbox_launch::{Error, Exit, LimitHit};
use egressd_workspace::{Refusals, RefusedWrite};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use serde_json::json;

use super::changes::Changed;
use super::tally::{Connection, Counts, Refused, TERMINAL, Tally};
use super::{Assembly, causes};
use crate::notices::{inert, notice};
use crate::units::counted;

const EXIT_FAIL_ON: u8 = 123;
const EXIT_DENIED: u8 = 126;
/// Of each sort; the audit log has the rest.
const MAX_LINES: usize = 8;
pub(super) const UNREAD_ENV_FILES: &str =
    "the workspace is too large to search for env files, so the deepest were not read";

/// egressd could not do its job. The low numbers are left to the command.
pub const EXIT_RUN_FAILED: u8 = 125;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FailOn {
    Denied,
    Findings,
}

#[derive(Default)]
pub struct Summary {
    run: String,
    fail_on: Vec<FailOn>,
    exit: u8,
    /// How the command itself ended, if it ran.
    command: Option<Exit>,
    limits_hit: Vec<&'static str>,
    tally: Tally,
    pub(super) changed: Changed,
    /// For a harness, which reads each line as the command's own.
    pub is_brief: bool,
    errors: Vec<String>,
    hints: Vec<String>,
}

/// The rule of a body that could not be scanned, in which no secret was found.
const UNREADABLE: &str = "dlp:unreadable";

impl Summary {
    pub fn new(run: String, fail_on: &[FailOn]) -> Self {
        Self {
            run,
            fail_on: fail_on.to_vec(),
            ..Self::default()
        }
    }

    pub fn exit(&self) -> u8 {
        self.exit
    }

    /// How the command itself ended, if it ran.
    pub fn command(&self) -> Option<Exit> {
        self.command
    }

    pub(crate) fn limits_hit(&self) -> &[&'static str] {
        &self.limits_hit
    }

    /// Why the command did not run, or egressd could not do its job.
    pub fn failure(&self) -> Option<String> {
        (!self.errors.is_empty()).then(|| [&self.errors[..], &self.hints].concat().join("; "))
    }

    pub fn not_run(&mut self, error: &Error) {
        self.exit = error.exit_code();
        self.errors.push(error.to_string());
    }

    pub fn ended(&mut self, outcome: Result<Exit, Error>, hits: Vec<LimitHit>) {
        match outcome {
            Ok(exit) => (self.command, self.exit) = (Some(exit), exit.code()),
            Err(error) => self.not_run(&error),
        }
        let hits = hits.into_iter().map(|hit| {
            if hit == LimitHit::Memory {
                "memory"
            } else {
                "pids"
            }
        });
        self.limits_hit = hits
            .chain((self.command == Some(Exit::TimedOut)).then_some("timeout"))
            .collect();
    }

    /// egressd could not do all of its job, whatever the command did.
    pub fn fail(&mut self, why: impl Display) {
        self.exit = EXIT_RUN_FAILED;
        self.errors.push(why.to_string());
    }

    pub fn judge(&mut self, tally: Tally) {
        let findings = tally.findings.ranked();
        let mut blocked = findings
            .iter()
            .map(|(secret, _)| secret)
            .filter(|secret| secret.action == Verdict::Deny);
        let was_denied = tally.denied.total() > 0
            || tally.refused.total() > 0
            || !self.changed.held().is_empty()
            || blocked.clone().next().is_some();
        let applies = |what: &FailOn| match what {
            FailOn::Denied => was_denied,
            FailOn::Findings => tally.findings.total() > 0,
        };
        if self.errors.is_empty() && blocked.any(|secret| secret.is_output) {
            self.exit = EXIT_DENIED;
        } else if self.exit == 0 && (tally.masked_binary || self.fail_on.iter().any(applies)) {
            self.exit = EXIT_FAIL_ON;
        }
        // "Operation not permitted" adds nothing to the line that names the rule.
        if self.command.is_none() && self.exit == EXIT_DENIED && tally.refused.total() > 0 {
            self.errors.clear();
        }
        self.tally = tally;
    }

    /// Names the sandbox's part in a failure whose own message does not point to it.
    pub fn explain_failure(&mut self, program: &Path, assembly: &Assembly) {
        let layout = &assembly.layout;
        let refused = assembly.refusals.get().map(Refusals::to_vec);
        if self.command == Some(Exit::Code(0)) {
            return self.tally.drop_guesses(|_| true);
        }
        if let Some(exit) = self.command {
            let was_killed = exit.code() == 128 + rustix::process::Signal::SYS.as_raw() as u8;
            let mut found = causes::program_lines(&self.tally.programs, was_killed);
            match refused {
                Some(refused) => found.extend(causes::write_lines(&refused, layout)),
                None if layout.spares_home() => found.push(HOME_IS_READ_ONLY.into()),
                None => {}
            }
            self.tally.drop_guesses(|_| !found.is_empty());
            self.hints.extend(found);
            // A harness would read this after every `grep` that finds nothing.
            if !self.is_brief && matches!(exit, Exit::Code(_)) {
                (self.hints).extend(causes::variables_line(
                    &assembly.environment,
                    assembly.policy.env(),
                ));
            }
        }
        let is_out_of_sight = |path: &Path| {
            path.canonicalize()
                .is_ok_and(|real| layout.mounts().conceals(&real))
        };
        if self.command.is_none() && program.is_absolute() && is_out_of_sight(program) {
            self.hints.push(format!(
                "{program:?} is in a private or hidden folder; list it under filesystem.expose"
            ));
        }
        let has_keys = layout
            .environment()
            .home()
            .is_none_or(|home| !is_out_of_sight(&home.join(".ssh")));
        let has_agent = layout
            .variables()
            .iter()
            .any(|(name, _)| *name == "SSH_AUTH_SOCK");
        if self.tally.used_ssh && !has_agent && !has_keys {
            self.hints.push(
                "the keys in ~/.ssh are hidden; to let ssh use those in your agent: --ssh-agent"
                    .into(),
            );
        }
    }

    /// On a machine whose only way out is a proxy, nothing else would say why every host is down.
    pub fn explain_inherited_proxy(&mut self, policy: &Policy, layout: &Layout) {
        if !self.tally.had_errors || policy.network().upstream_proxy().is_some() {
            return;
        }
        let mut names = ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"].into_iter();
        let set = names.find(|name| layout.environment().text(name).is_some());
        self.hints.extend(set.map(|name| {
            format!(
                "{name} is set, but egressd dials hosts itself; to go through that proxy, add \
                 `upstream_proxy: {{env: {name}}}` to the policy's `network`"
            )
        }));
    }

    /// Says nothing when there is nothing to say.
    pub fn tell(&self, engine: &Engine) {
        self.lines(engine)
            .iter()
            .for_each(|line| notice(inert(line)));
    }

    /// Adds the writes that have been refused, if the command has failed.
    pub(crate) fn explain_writes(&mut self, refused: &[(PathBuf, RefusedWrite)], layout: &Layout) {
        match self.exit {
            0 => self.tally.drop_guesses(|_| true),
            _ => self.hints.extend(causes::write_lines(refused, layout)),
        }
    }

    pub(crate) fn lines(&self, engine: &Engine) -> Vec<String> {
        let tally = &self.tally;
        let mut lines = ranked_lines(&tally.denied, "refused", connection_line);
        lines.extend(ranked_lines(
            &tally.unlisted,
            "report mode let pass",
            connection_line,
        ));
        lines.extend(ranked_lines(
            &tally.failed,
            "could not serve",
            connection_line,
        ));
        lines.extend(ranked_lines(&tally.refused, "refused", action_line));
        lines.extend(self.tally.needed_nesting.map(|program| {
            format!("{program} cannot build its sandbox inside this one; to allow it: --nested")
        }));
        lines.extend(self.finding_lines());
        let issuers = tally.issuers.ranked().into_iter().take(MAX_LINES);
        lines.extend(
            issuers.map(|(host, _)| {
                format!("{host} issued a credential, which the command could read")
            }),
        );
        lines.extend(self.changed.lines(self.is_brief));
        lines.extend(
            self.limits_hit
                .iter()
                .map(|limit| format!("the command ran into limits.{limit}")),
        );
        lines.extend(self.errors.iter().chain(&self.hints).cloned());
        if self.tally.has_unread_env_files {
            lines.push(format!("WARNING: {UNREAD_ENV_FILES}"));
        }
        lines.extend(self.failure_despite_success());
        lines
            .iter()
            .map(|line| engine.redact(line).into())
            .collect()
    }

    /// Why a command that succeeded gives status 123.
    pub(crate) fn failure_despite_success(&self) -> Option<String> {
        let why = match self.tally.masked_binary {
            true => "a secret was masked in its binary output, which may be of no use now",
            false => "--fail-on applies",
        };
        (self.exit == EXIT_FAIL_ON && self.command == Some(Exit::Code(0)))
            .then(|| format!("the command succeeded, but {why}: exit status {EXIT_FAIL_ON}"))
    }

    fn finding_lines(&self) -> Vec<String> {
        let mut groups: BTreeMap<_, (u64, BTreeSet<&str>)> = BTreeMap::new();
        let ranked = self.tally.findings.ranked();
        // A model gets a placeholder and the agent gets the secret back, so nothing was changed.
        let told = ranked
            .iter()
            .filter(|(it, _)| it.action != Verdict::Tokenize);
        for &(secret, count) in told {
            let (total, names) = groups
                .entry((
                    secret.is_output,
                    &secret.place,
                    secret.action,
                    secret.rule == UNREADABLE,
                ))
                .or_default();
            *total += count;
            names.insert(secret.name.as_ref().unwrap_or(&secret.rule));
        }
        type Group<'g> = (bool, &'g String, Verdict, bool);
        let line = |((is_output, place, action, is_unreadable), (total, names)): (
            Group,
            (u64, BTreeSet<&str>),
        )| {
            let names = names
                .into_iter()
                .take(MAX_LINES)
                .collect::<Vec<_>>()
                .join(", ");
            let what = match is_unreadable {
                true if total == 1 => "1 unreadable body".into(),
                true => format!("{total} unreadable bodies"),
                false => format!("{} ({names})", counted(total, "secret")),
            };
            match (is_output, action) {
                (true, Verdict::Deny) => format!(
                    "ended the command at {what} in its output; to mask instead: --output redact"
                ),
                (true, Verdict::Report) => format!("left {what} unmasked on {place}"),
                (true, _) if place == TERMINAL => {
                    format!("masked {what}; to see the output as it is: --output off")
                }
                (true, _) => format!(
                    "masked {what} on {place}, so the redirected output is changed; to keep it exact: --output off"
                ),
                (false, Verdict::Deny) => {
                    // git and npm do not show the refusal itself.
                    let mut here = ranked.iter().filter(|(secret, _)| {
                        secret.place == *place && (secret.rule == UNREADABLE) == is_unreadable
                    });
                    let advice = here.find_map(|(secret, _)| secret.advice.as_deref());
                    format!(
                        "blocked {what} going to {place}: {}",
                        advice.unwrap_or("see `egressd audit log`")
                    )
                }
                (false, Verdict::Report) => format!("saw {what} in traffic with {place}"),
                (false, _) => format!("masked {what} in traffic with {place}"),
            }
        };
        groups.into_iter().take(MAX_LINES).map(line).collect()
    }
}

/// `line` gives what stands before and after the count.
fn ranked_lines<T: Ord>(
    counts: &Counts<T>,
    verb: &str,
    line: fn(&T) -> [String; 2],
) -> Vec<String> {
    let shown = counts.ranked().into_iter().take(MAX_LINES);
    let rest = counts.total() - shown.clone().map(|(_, count)| count).sum::<u64>();
    let lines = shown.map(|(item, count)| match (line(item), count) {
        ([target, advice], 1) => format!("{verb} {target}{advice}"),
        ([target, advice], _) => format!("{verb} {target} ({count} times){advice}"),
    });
    let rest = (rest > 0).then(|| format!("{verb} {rest} more; see `egressd audit log`"));
    lines.chain(rest).collect()
}

fn connection_line(connection: &Connection) -> [String; 2] {
    let target = match &*connection.host {
        "" => "a request".into(),
        host => format!("{host}:{}", connection.port),
    };
    let advice = match (&connection.allow, &connection.remedy) {
        (Some(entry), _) => format!("; to allow it: --allow {}", quoted(entry)),
        (None, Some(remedy)) => format!(": {}; {remedy}", connection.reason),
        (None, None) => format!(": {}", connection.reason),
    };
    [target, advice]
}

fn action_line(action: &Refused) -> [String; 2] {
    let remedy = action.remedy.as_ref().map(|remedy| format!("; {remedy}"));
    let advice = format!(
        ": {}{} [{}]",
        action.reason,
        remedy.unwrap_or_default(),
        action.rule
    );
    [format!("`{:.200}`", action.target), advice]
}

/// One word of a shell command, safe to paste.
pub fn quoted(word: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.,:/=@%+".contains(&byte);
    match !word.is_empty() && word.bytes().all(is_plain) {
        true => word.into(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

/// Opened before the command starts, and read-only to it, so that it can neither forge the summary
/// nor leave a link in its place.
pub struct SummaryFile(File);

impl SummaryFile {
    pub fn create(path: &Path, workspace: &Path) -> Result<Self> {
        let open = || {
            let path = std::path::absolute(path)?;
            let flags =
                OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::APPEND | OFlags::CLOEXEC;
            // A link that came with the repository must not send it elsewhere.
            let resolve = if path.starts_with(workspace) {
                ResolveFlags::NO_SYMLINKS
            } else {
                ResolveFlags::empty()
            };
            std::io::Result::Ok(rustix::fs::openat2(
                CWD,
                path,
                flags,
                Mode::from(0o666),
                resolve,
            )?)
        };
        Ok(Self(
            open()
                .with_context(|| format!("cannot write the summary to {}", path.display()))?
                .into(),
        ))
    }

    pub fn write(mut self, summary: &Summary, engine: &Engine) -> Result<()> {
        let (tally, held) = (&summary.tally, summary.changed.held());
        let set_aside = held.iter().map(|file| json!({"path": file.path.to_string_lossy(), "moved_to": file.content.to_string_lossy()}));
        let settings: Vec<_> = held.iter().flat_map(|file| file.settings.clone()).collect();
        let hide_secrets = |texts: &[String]| {
            texts
                .iter()
                .map(|text| engine.redact(text).into_owned())
                .collect::<Vec<_>>()
        };
        let document = json!({
            "version": 1,
            "run": summary.run,
            "exit": summary.exit,
            "command_exit": summary.command.map(Exit::code),
            "denied": tally.denied,
            "denied_total": tally.denied.total(),
            "refused": tally.refused,
            "refused_total": tally.refused.total(),
            "unlisted": tally.unlisted,
            "findings": tally.findings,
            "findings_total": tally.findings.total(),
            "set_aside": set_aside.collect::<Vec<_>>(),
            "dropped_git_settings": hide_secrets(&settings),
            "trash": summary.changed.json(),
            "limits_hit": summary.limits_hit,
            "errors": hide_secrets(&summary.errors),
        });
        self.0
            .write_all(format!("{document}\n").as_bytes())
            .context("cannot write the summary")
    }
}
