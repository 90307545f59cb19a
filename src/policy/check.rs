//! `egressd policy check`: mistakes, warnings, and the policy's own tests.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use clap::Args;
use egressd_policy::{Diagnostics, Expectation, Loader, Policy};
use serde_json::json;

use crate::context::{Context, PolicyFlags};
use crate::terminal::{self, print_json, print_line};
use egressd_runtime::explain;
use egressd_runtime::units::counted;

#[derive(Args)]
pub(crate) struct Flags {
    /// The policy to check [default: the one in force]
    file: Option<PathBuf>,
    /// Fail on a warning too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    additions: PolicyFlags,
}

pub(super) fn main(flags: Flags, context: &Context) -> Result<ExitCode> {
    let context = &context.preferring(flags.file);
    let policy = match context.load_policy_with(
        Loader::new().with_warnings(),
        &flags.additions.to_additions(),
    ) {
        Ok(policy) => policy,
        Err(error) => {
            if let Some(mistakes) = error.downcast_ref::<Diagnostics>().filter(|_| context.json) {
                mistakes.iter().try_for_each(print_json)?;
            }
            return Err(error);
        }
    };
    for warning in policy.warnings() {
        if context.json {
            print_json(warning)?;
        } else {
            terminal::notice_lines(&format!("{warning}\n\n"));
        }
    }
    let mut failed = 0;
    for test in policy.tests() {
        failed += usize::from(!passes(test, &policy, context)?);
    }
    let (credentials, roots) = unusable_files(&policy);
    for (level, messages) in [("failure", &credentials), ("warning", &roots)] {
        for message in messages {
            if context.json {
                print_json(&json!({"level": level, "message": message}))?;
            } else {
                terminal::notice_lines(&format!("{level}: {message}"));
            }
        }
    }
    let (tests, warnings) = (policy.tests().len(), policy.warnings().len() + roots.len());
    let ok = failed == 0 && credentials.is_empty() && !(flags.strict && warnings > 0);
    let file = context.policy_file().map(|file| file.display().to_string());
    let (allow, deny) = policy.network().rule_counts();
    if context.json {
        print_json(&json!({
            "file": file, "ok": ok, "hash": policy.hash(), "allow": allow, "deny": deny,
            "warnings": warnings, "tests": tests, "failed": failed,
        }))?;
    } else {
        let name = file.as_deref().unwrap_or("the built-in policy");
        let mut counts = format!("{allow} allow and {deny} deny rules");
        if let clients @ 1.. = policy.clients().all().len() {
            counts += &format!(", and those of {}", counted(clients as u64, "client"));
        }
        if tests > 0 {
            counts += &format!("; {} of {tests} tests pass", tests - failed);
        }
        if let count @ 1.. = credentials.len() {
            counts += &format!("; no value for {}", counted(count as u64, "credential"));
        }
        if warnings > 0 {
            counts += &format!("; {}", counted(warnings as u64, "warning"));
        }
        print_line(format_args!(
            "{name}: {} ({counts})",
            if ok { "ok" } else { "failed" }
        ))?;
    }
    // Freeing a large policy entry by entry would only delay the exit.
    std::mem::forget(policy);
    Ok(crate::exit_code(ok))
}

/// What is wrong with the files that are read only when the policy comes into force: those
/// of credentials, and those of `extra_ca`.
fn unusable_files(policy: &Policy) -> (BTreeSet<String>, BTreeSet<String>) {
    let (mut seen, mut credentials, mut roots) = (HashSet::new(), BTreeSet::new(), BTreeSet::new());
    for policy in policy.with_those_of_clients() {
        for credential in policy.credentials() {
            let files = credential.files().filter(|_| !credential.optional);
            if files.filter(|&file| seen.insert(file)).count() > 0 {
                let fault = egressd_runtime::credentials::check_files(credential).err();
                credentials.extend(fault.map(|error| format!("{error:#}")));
            }
        }
        for file in policy.network().extra_ca() {
            if seen.insert(file) {
                let fault = egressd_proxy::check_extra_ca(file).err();
                roots.extend(fault.map(|error| error.to_string()));
            }
        }
    }
    (credentials, roots)
}

/// Tries one test, and reports it if it fails.
fn passes(test: &Expectation, policy: &Policy, context: &Context) -> Result<bool> {
    let outcome = explain::try_test(policy, context, test);
    let decision = outcome.with_context(|| test.location.clone())?;
    let (verdict, rule) = (decision.action.as_str(), decision.rule);
    if decision.action == test.expect && test.rule.as_ref().is_none_or(|expected| *expected == rule)
    {
        return Ok(true);
    }
    let by_rule = test
        .rule
        .as_ref()
        .map(|rule| format!(" by {rule}"))
        .unwrap_or_default();
    let message = format!(
        "{}: expected {}{by_rule}, got {verdict} by {rule}",
        test.command.as_ref().unwrap_or(&test.target),
        test.expect.as_str()
    );
    if context.json {
        print_json(
            &json!({"level": "failure", "test": test.location, "message": message, "verdict": verdict, "rule": rule}),
        )?;
    } else {
        terminal::notice_lines(&format!("{}: test failed: {message}", test.location));
    }
    Ok(false)
}
