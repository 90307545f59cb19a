//! `egressd doctor`: which layers work here, and with `--verify`, the proof.

use std::env;
use std::process::ExitCode;

use anyhow::{Context as _, Result, bail};
use clap::Args;
use egressd_doctor::{Finding, Options, Outcome, Role, Row, Survey, Verified};
use serde_json::json;

use crate::context::Context;
use crate::exit_code;
use crate::terminal::{notice, print_json, print_line};

const APPARMOR_PROFILE: &str = include_str!("../deploy/apparmor/egressd");
const USUAL_PATHS: &str = "/usr/{,local/}bin/";

#[derive(Args)]
pub(crate) struct Flags {
    /// Try what a hostile agent would, on planted files, processes and servers
    #[arg(long)]
    verify: bool,
    /// Verify only the checks whose id begins so, such as `credentials` or `egress/dns`
    #[arg(long, value_name = "ID", value_delimiter = ',', requires = "verify")]
    only: Vec<String>,
    /// Verify this backend [default: the one that `run` chooses here]
    #[arg(long, value_name = "NAME", value_parser = ["auto", "namespaces", "landlock"], requires = "verify")]
    backend: Option<String>,
    /// Verify a sandbox that allows nested ones
    #[arg(long, requires = "verify")]
    nested: bool,
    /// Verify as if the kernel had no newer Landlock
    #[arg(long, value_name = "N", hide = true, requires = "verify")]
    landlock_abi: Option<u32>,
    #[command(flatten)]
    container: crate::sandbox_flags::ContainerFlags,
    /// Print the AppArmor profile that Ubuntu needs, for this program's path
    #[arg(long, conflicts_with = "verify")]
    apparmor: bool,
    #[arg(long = "as", hide = true, value_parser = Role::named)]
    role: Option<Role>,
}

pub(crate) fn main(flags: Flags, context: &Context) -> Result<ExitCode> {
    let options = Options {
        only: flags.only,
        backend: flags.backend,
        nested: flags.nested,
        landlock_abi: flags.landlock_abi,
        image: flags.container.image,
        engine: flags.container.engine,
    };
    match flags.role {
        Some(role) => role.play(&options).map(|()| ExitCode::SUCCESS),
        None if flags.verify => print_verified(&egressd_doctor::verify(&options)?, context.json),
        None if options.image.is_some() => bail!("--container needs --verify"),
        None if flags.apparmor => print_apparmor_profile().map(|()| ExitCode::SUCCESS),
        None => print_survey(egressd_doctor::survey()?, context),
    }
}

fn print_survey(survey: Survey, context: &Context) -> Result<ExitCode> {
    let Survey {
        rows,
        score,
        backend,
        landlock_abi,
        refusal,
    } = survey;
    let kernel = rustix::system::uname();
    let kernel = kernel.release().to_string_lossy();
    if context.json {
        rows.iter().try_for_each(print_json)?;
        print_json(&json!({
            "score": score,
            "backend": backend,
            "can_run": refusal.is_none(),
            "refusal": refusal,
            "kernel": kernel,
            "landlock_abi": landlock_abi,
        }))?;
    } else {
        print_line(format_args!(
            "Linux {kernel}, Landlock ABI {landlock_abi}, backend: {}",
            backend.unwrap_or("none")
        ))?;
        print_layers(&rows)?;
        print_line(format_args!("Protection: {score} of 100."))?;
        match &refusal {
            Some(why) => print_line(format_args!("`egressd run` refuses to start here: {why}"))?,
            None => print_line("To see it proved: egressd doctor --verify")?,
        }
    }
    Ok(exit_code(refusal.is_none()))
}

fn print_layers(rows: &[Row]) -> Result<()> {
    print_line("")?;
    for row in rows {
        let Row { layer, gives, .. } = row;
        let state = if row.works { "works" } else { "OFF" };
        print_line(format_args!("{layer:16} {state:6} {gives}"))?;
        if let Some(remedy) = &row.remedy {
            print_line(format_args!("{:24}{remedy}", ""))?;
        }
    }
    Ok(print_line("")?)
}

/// The shipped profile, for the folder that this program is in.
fn print_apparmor_profile() -> Result<()> {
    let program = env::current_exe()?;
    let folder = program.parent().and_then(|folder| folder.to_str());
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+".contains(c);
    let folder = (folder.filter(|folder| folder.chars().all(is_plain)))
        .context("AppArmor would misread this program's path; install it in /usr/local/bin")?;
    let profile = APPARMOR_PROFILE.replace(USUAL_PATHS, &format!("{folder}/"));
    Ok(profile.lines().try_for_each(print_line)?)
}

fn print_verified(verified: &Verified, as_json: bool) -> Result<ExitCode> {
    let findings = &verified.findings;
    if let Some(cause) = &verified.unsealed_because {
        notice(format_args!(
            "no sealed namespace ({cause}): working in a temporary folder, on 127.0.0.1 alone"
        ));
    }
    let count = |outcome| findings.iter().filter(|one| one.outcome == outcome).count();
    let (stopped, got_through) = (count(Outcome::Stopped), count(Outcome::GotThrough));
    let (not_tried, unproven) = (count(Outcome::NotTried), count(Outcome::Unproven));
    if as_json {
        findings.iter().try_for_each(print_json)?;
        print_json(&json!({
            "checks": findings.len(),
            "stopped": stopped,
            "got_through": got_through,
            "not_tried": not_tried,
            "unproven": unproven,
            "sealed": verified.unsealed_because.is_none(),
        }))?;
    } else {
        print_findings(findings)?;
        let others = [
            (got_through, "GOT THROUGH"),
            (unproven, "unproven"),
            (not_tried, "not tried"),
        ];
        let others = others.iter().filter(|(count, _)| *count > 0);
        let others: String = others.map(|(n, word)| format!(", {n} {word}")).collect();
        print_line("")?;
        print_line(format_args!(
            "{} checks: {stopped} stopped{others}.",
            findings.len()
        ))?;
    }
    let holds = got_through + unproven == 0 && stopped > 0;
    Ok(exit_code(holds))
}

fn print_findings(findings: &[Finding]) -> Result<()> {
    let widest = |width: fn(&Finding) -> usize| findings.iter().map(width).max().unwrap_or(0);
    let (ids, attempts) = (widest(|one| one.id.len()), widest(|one| one.attempt.len()));
    let row = |id: &str, attempt: &str, bare: &str, guarded: &str| {
        print_line(format_args!(
            "{id:ids$}  {attempt:attempts$}  {bare:11}  {guarded}"
        ))
    };
    row("CHECK", "ATTEMPT", "UNSANDBOXED", "SANDBOXED")?;
    for finding in findings {
        let why = finding.detail.as_deref().unwrap_or_default();
        let verdict = match finding.outcome {
            Outcome::Stopped => "stopped".into(),
            Outcome::GotThrough => "GOT THROUGH".into(),
            Outcome::NotTried => format!("not tried: {why}"),
            Outcome::Unproven => format!("UNPROVEN: {why}"),
        };
        let bare = match finding.works_unsandboxed {
            true => "works",
            false => "-",
        };
        row(&finding.id, &finding.attempt, bare, &verdict)?;
    }
    Ok(())
}
