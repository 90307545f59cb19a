//! `egressd policy explain`: the decision that the proxy would make, as far as it needs no DNS.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use egressd_policy::Policy;
use serde::Serialize;

use crate::context::{Context, PolicyFlags};
use crate::terminal::{print_json, print_line};
use egressd_runtime::explain::{Decision, decide, of_client, parse_target};

#[derive(Args)]
pub(crate) struct Flags {
    /// A URL, host:port, or a host (on port 443)
    #[arg(required_unless_present_any = ["read", "write", "exec", "tool"], conflicts_with_all = ["read", "write", "exec", "tool"])]
    target: Option<String>,
    /// Ask for this client of a gateway
    #[arg(long, value_name = "NAME", conflicts_with_all = ["read", "write", "exec"])]
    client: Option<String>,
    /// Ask whether a sandbox in the current folder could read this path
    #[arg(long, value_name = "PATH", conflicts_with = "write")]
    read: Option<PathBuf>,
    /// Ask whether it could write there
    #[arg(long, value_name = "PATH")]
    write: Option<PathBuf>,
    /// Ask whether it could run this command, such as 'git push origin'
    #[arg(long, value_name = "COMMAND", conflicts_with_all = ["read", "write"])]
    exec: Option<String>,
    #[command(flatten)]
    call: super::explain_tool::Flags,
    /// The method of the request, where TARGET is a URL
    #[arg(long, default_value = "GET")]
    method: String,
    #[command(flatten)]
    additions: PolicyFlags,
}

#[derive(Serialize)]
struct Explanation<'e> {
    verdict: &'static str,
    rule: &'e str,
    reason: &'e str,
    host: String,
    port: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<&'e str>,
}

pub(super) fn main(flags: &Flags, context: &Context) -> Result<ExitCode> {
    // Freeing a large policy entry by entry would only delay the exit.
    let policy = std::mem::ManuallyDrop::new(context.load_policy(&flags.additions.to_additions())?);
    if let Some(line) = &flags.exec {
        return explain_command(&policy, context, line);
    }
    if let Some(tool) = &flags.call.tool {
        return super::explain_tool::main(
            tool,
            &flags.call,
            &policy,
            flags.client.as_deref(),
            context,
        );
    }
    if let Some(path) = flags.read.as_ref().or(flags.write.as_ref()) {
        return explain_path(&policy, context, path, flags.write.is_some());
    }
    let (target, path) = parse_target(flags.target.as_deref().unwrap_or_default().trim())?;
    let request = path.map(|path| (&*flags.method, path));
    let Decision {
        verdict,
        rule,
        reason,
        remedy,
    } = decide(&policy, flags.client.as_deref(), &target, request)?;
    let (rule, reason, remedy) = (&*rule, &*reason, remedy.as_deref());
    if context.json {
        let (host, port) = (target.host.to_string(), target.port);
        print_json(&Explanation {
            verdict,
            rule,
            reason,
            host,
            port,
            remedy,
        })?;
    } else {
        print_verdict(verdict, &target, rule, reason)?;
        if let Some(remedy) = remedy {
            print_line(format_args!("  to allow it, {remedy}"))?;
        } else if of_client(&policy, flags.client.as_deref())?
            .network()
            .static_addresses(&target.host)
            .is_none()
        {
            print_line("  the addresses it resolves to must also pass the address guard")?;
        }
    }
    Ok(exit_code(verdict == "allow"))
}

fn explain_path(
    policy: &Policy,
    context: &Context,
    path: &Path,
    is_write: bool,
) -> Result<ExitCode> {
    let access = egressd_runtime::access::access(policy, context, path, is_write)?;
    let (verdict, path) = (access.verdict, access.path.display().to_string());
    if context.json {
        print_json(
            &serde_json::json!({"verdict": verdict, "rule": access.rule, "reason": access.reason, "path": path}),
        )?;
    } else {
        print_verdict(verdict, &path, &access.rule, access.reason)?;
    }
    Ok(exit_code(verdict == "allow"))
}

fn explain_command(policy: &Policy, context: &Context, line: &str) -> Result<ExitCode> {
    let (decision, program) = egressd_runtime::access::command_verdict(policy, context, line)?;
    let (verdict, program) = (decision.action.as_str(), program.display().to_string());
    if context.json {
        let mut explanation = serde_json::json!({
            "verdict": verdict, "rule": decision.rule, "reason": decision.reason, "program": program,
        });
        if let Some(remedy) = decision.remedy {
            explanation["remedy"] = remedy.into();
        }
        print_json(&explanation)?;
    } else {
        print_verdict(verdict, &program, &decision.rule, &decision.reason)?;
        if let Some(remedy) = decision.remedy {
            print_line(format_args!("  {remedy}"))?;
        }
    }
    Ok(exit_code(
        decision.action == egressd_policy::CommandAction::Allow,
    ))
}

pub(super) fn print_verdict(
    verdict: &str,
    subject: &dyn std::fmt::Display,
    rule: &str,
    reason: &str,
) -> std::io::Result<()> {
    print_line(format_args!("{verdict} {subject}"))?;
    print_line(format_args!("  rule:   {rule}"))?;
    print_line(format_args!("  reason: {reason}"))
}

pub(super) fn exit_code(is_allowed: bool) -> ExitCode {
    ExitCode::from(if is_allowed { 0 } else { crate::EXIT_NEGATIVE })
}
