//! `egressd baseline`: exempts what a repository's history already holds, for that repository alone.

use std::collections::HashSet;
use std::process::ExitCode;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use egressd_dlp::Fingerprint;
use egressd_policy::{Policy, Repository};
use egressd_runtime::exempt::{self, Entry};
use egressd_runtime::locations::Additions;
use egressd_runtime::{engine, units::counted};

use super::git;
use super::report::{Format, Report};
use super::search::Search;
use crate::context::Context;
use crate::terminal;

#[derive(Args)]
pub(crate) struct Flags {
    /// The commits to take, as `git rev-list` takes them [default: those of every ref]
    #[arg(value_name = "REVISION")]
    revisions: Vec<String>,
    /// A repository to which the findings may be pushed [default: the remote `origin`]
    #[arg(long, value_name = "URL")]
    repository: Vec<String>,
    /// List the findings, and write nothing
    #[arg(long)]
    dry_run: bool,
}

/// The secrets in the policy's baseline that may go to all of `repositories`.
pub(super) fn fingerprints(policy: &Policy, repositories: &[Repository]) -> HashSet<Fingerprint> {
    let entries = policy.dlp().exempt.iter().filter(|entry| {
        (entry.repositories.as_ref())
            .is_some_and(|it| repositories.iter().all(|one| it.contains(one)))
    });
    let texts = entries.filter_map(|entry| entry.fingerprint.as_ref());
    texts
        .filter_map(|text| text.as_str().parse().ok())
        .collect()
}

pub(crate) fn main(flags: &Flags, context: &Context) -> Result<ExitCode> {
    let policy = context.load_policy(&Additions::default())?;
    let repositories = repositories(flags)?;
    let format = if context.json {
        Format::Json
    } else {
        Format::Text
    };
    let report = Report::new(format, fingerprints(&policy, &repositories));
    let engine = engine::from_policy(&policy)?;
    let search = Search {
        engine: &engine,
        inputs: &super::history(&flags.revisions.join(" "), &[], &report)?,
        report: &report,
        unpacks: true,
    };
    search.run(None);
    let (secrets, is_complete) = report.into_secrets()?;
    ensure!(
        is_complete,
        "some of the history could not be read, so nothing was written"
    );
    let names: Vec<_> = repositories.iter().map(Repository::to_string).collect();
    let entries = secrets.into_iter().map(|(fingerprint, comment)| Entry {
        fingerprint,
        hosts: Vec::new(),
        repositories: Some(names.clone()),
        // It has the file's name, which may itself hold a secret.
        comment: engine.redact(&comment).into_owned(),
    });
    let entries: Vec<_> = entries.collect();
    let count = counted(entries.len() as u64, "secret");
    if entries.is_empty() || flags.dry_run {
        terminal::notice(format_args!("{count} to add to the baseline"));
        return Ok(ExitCode::SUCCESS);
    }
    let file = exempt::add(context, &entries)?.file;
    let reach = match names.is_empty() {
        true => "no push may hold them until you name a --repository".to_owned(),
        false => format!(
            "they may be pushed to {}, and stay secrets elsewhere",
            names.join(" and ")
        ),
    };
    terminal::notice(format_args!(
        "added {count} to dlp.exempt in {}; {reach}",
        file.display()
    ));
    terminal::notice("revoke any that is real: everyone who can read the repository has it");
    Ok(ExitCode::SUCCESS)
}

fn repositories(flags: &Flags) -> Result<Vec<Repository>> {
    if flags.repository.is_empty() {
        // A remote on this machine is not reached through the proxy.
        let urls = git::origin_urls();
        return Ok(urls
            .iter()
            .filter_map(|url| Repository::of_remote(url))
            .collect());
    }
    // The URL is not quoted, since it may hold a password.
    let parse = |url: &String| Repository::of_remote(url).or_else(|| Repository::parse(url).ok());
    let named: Option<_> = flags.repository.iter().map(parse).collect();
    named.context("--repository takes a URL, such as https://github.com/acme/app.git")
}
