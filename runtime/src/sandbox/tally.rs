//! Counts a run's refusals and findings, like with like.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use egressd_audit::{Event, Kind, Verdict};
use egressd_policy::Network;
use serde::{Serialize, Serializer};

/// Of each sort. Past it, new ones are only counted.
const MAX_DISTINCT: usize = 1000;
/// The place of a secret that a person would have seen.
pub(super) const TERMINAL: &str = "terminal";

#[derive(Default)]
pub struct Tally {
    pub denied: Counts<Connection>,
    /// Commands, changes to files and tool calls.
    pub refused: Counts<Refused>,
    /// What only `mode: report` let pass.
    pub unlisted: Counts<Connection>,
    /// What was allowed but went wrong in a way that has a remedy.
    pub failed: Counts<Connection>,
    pub findings: Counts<Secret>,
    /// The hosts that have issued the command a credential.
    pub(crate) issuers: Counts<String>,
    /// Whether a secret was masked in output that is not text.
    pub(crate) masked_binary: bool,
    pub(crate) has_unread_env_files: bool,
    pub(crate) used_ssh: bool,
    /// A program that was started to build a sandbox, where that is not allowed.
    pub(crate) needed_nesting: Option<&'static str>,
    /// The programs that were started most lately.
    pub(super) programs: BTreeSet<PathBuf>,
    /// Whether an allowed connection failed, for any reason.
    pub(crate) had_errors: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Connection {
    pub host: String,
    pub port: u16,
    pub rule: String,
    pub reason: String,
    pub remedy: Option<String>,
    /// The value of the `--allow` flag that would lift it.
    pub allow: Option<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Refused {
    pub kind: Kind,
    pub target: String,
    pub rule: String,
    pub reason: String,
    pub remedy: Option<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Secret {
    pub action: Verdict,
    /// A host, or `stdout`, `stderr` or `terminal`.
    pub place: String,
    #[serde(skip)]
    pub(crate) is_output: bool,
    pub rule: String,
    /// For a known value, the variable that it came from.
    pub name: Option<String>,
    pub fingerprint: Option<String>,
    /// For a blocked request: where in it the secret stood, and what would let it pass.
    #[serde(skip)]
    pub(crate) advice: Option<String>,
}

impl Tally {
    pub(super) fn add_program(&mut self, program: &Path) {
        if !self.programs.contains(program) {
            if self.programs.len() >= MAX_DISTINCT {
                self.programs.clear();
            }
            self.programs.insert(program.into());
        }
    }

    /// Drops the failures that are put down to the certificate only because the client hung up, for
    /// each host that `is_excused`.
    pub(super) fn drop_guesses(&mut self, is_excused: impl Fn(&Connection) -> bool) {
        let Counts { distinct, total } = &mut self.failed;
        distinct.retain(|failure, count| {
            let goes = failure.reason.contains(egressd_proxy::HUNG_UP) && is_excused(failure);
            *total -= if goes { *count } else { 0 };
            !goes
        });
    }

    pub(crate) fn add(&mut self, event: &Event, remedy: Option<&str>, allow: Option<&str>) {
        if event.kind == Kind::Dlp {
            let server = event.server().map(|name| format!("the MCP server {name}"));
            let is_output = event.host.is_empty() && server.is_none();
            return self.findings.add(Secret {
                action: event.verdict,
                place: server
                    .unwrap_or_else(|| if is_output { event.target } else { event.host }.into()),
                is_output,
                rule: event.rule.into(),
                name: event.name().map(Into::into),
                fingerprint: event.fingerprint().map(Into::into),
                advice: remedy.map(|remedy| format!("{}; {remedy}", event.reason)),
            });
        }
        if !matches!(event.kind, Kind::Network | Kind::Credential) {
            if event.verdict == Verdict::Deny {
                self.refused.add(Refused {
                    kind: event.kind,
                    target: event.target.into(),
                    rule: event.rule.into(),
                    reason: event.reason.into(),
                    remedy: remedy.map(Into::into),
                });
            }
            return;
        }
        let (counts, reason) = match event.verdict {
            Verdict::Deny if Network::is_quiet_rule(event.rule) => return,
            Verdict::Deny => (&mut self.denied, None),
            Verdict::Report if event.rule == egressd_proxy::ISSUED_RULE => {
                return self.issuers.add(event.host.into());
            }
            Verdict::Report => (&mut self.unlisted, None),
            _ => (&mut self.failed, event.error()),
        };
        counts.add(Connection {
            host: event.host.into(),
            port: event.port,
            rule: event.rule.into(),
            reason: reason.unwrap_or(event.reason).into(),
            remedy: remedy.map(Into::into),
            allow: allow.map(Into::into),
        });
    }
}

pub struct Counts<T> {
    distinct: BTreeMap<T, u64>,
    total: u64,
}

impl<T: Ord> Counts<T> {
    fn add(&mut self, item: T) {
        self.total += 1;
        if self.distinct.len() < MAX_DISTINCT || self.distinct.contains_key(&item) {
            *self.distinct.entry(item).or_default() += 1;
        }
    }

    pub(crate) fn total(&self) -> u64 {
        self.total
    }

    /// The most frequent first.
    pub(crate) fn ranked(&self) -> Vec<(&T, u64)> {
        let mut ranked: Vec<_> = self
            .distinct
            .iter()
            .map(|(item, &count)| (item, count))
            .collect();
        ranked.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        ranked
    }
}

impl<T> Default for Counts<T> {
    fn default() -> Self {
        Self {
            distinct: BTreeMap::new(),
            total: 0,
        }
    }
}

impl<T: Ord + Serialize> Serialize for Counts<T> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Counted<'t, T> {
            #[serde(flatten)]
            item: &'t T,
            count: u64,
        }
        out.collect_seq(
            self.ranked()
                .into_iter()
                .map(|(item, count)| Counted { item, count }),
        )
    }
}
