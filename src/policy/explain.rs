//! `egressd policy explain`: the decision that egressd would make, as far as it needs no DNS.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use egressd_policy::{FileOperation, RefChange};
use egressd_runtime::explain::{Explainer, layout_here, parse_target};
use serde_json::json;

use crate::context::{Context, PolicyFlags};
use crate::terminal::{print_json, print_line};

#[derive(Args)]
pub(crate) struct Flags {
    /// A URL, host:port, or a host (on port 443)
    #[arg(required_unless_present_any = ["read", "write", "exec", "tool"], conflicts_with_all = ["read", "write", "exec", "tool"])]
    target: Option<String>,
    /// Ask for this client of a gateway, or this role
    #[arg(long, visible_alias = "role", value_name = "NAME", conflicts_with_all = ["read", "write", "exec"])]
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
    /// Ask whether this MCP tool may be called
    #[arg(long, value_name = "NAME", conflicts_with_all = ["read", "write", "exec"])]
    tool: Option<String>,
    /// The tool's server: the --name of `egressd mcp`, or a host
    #[arg(long, value_name = "NAME", requires = "tool")]
    server: Option<String>,
    /// The call's arguments, as a JSON object
    #[arg(long, value_name = "JSON", requires = "tool")]
    args: Option<String>,
    /// The method of the request, where TARGET is a URL
    #[arg(long, default_value = "GET")]
    method: String,
    /// Ask whether this git ref, such as refs/heads/main, may be pushed to the repository at TARGET
    #[arg(
        long = "ref",
        value_name = "REF",
        requires = "target",
        conflicts_with = "method"
    )]
    git_ref: Option<String>,
    /// What the push does to the ref: create, update or delete [default: update]
    #[arg(long, requires = "git_ref", value_parser = ref_change)]
    change: Option<RefChange>,
    #[command(flatten)]
    additions: PolicyFlags,
}

fn ref_change(text: &str) -> Result<RefChange, &'static str> {
    let found = RefChange::ALL.into_iter().find(|it| it.as_str() == text);
    found.ok_or("write create, update or delete")
}

pub(super) fn main(flags: &Flags, context: &Context) -> Result<ExitCode> {
    // Freeing a large policy entry by entry would only delay the exit.
    let policy = std::mem::ManuallyDrop::new(context.load_policy(&flags.additions.to_additions())?);
    let explainer = Explainer::new(&policy, flags.client.as_deref())?;
    let mut needs_dns = false;
    let (decision, subject, mut document) = if let Some(line) = &flags.exec {
        let layout = layout_here(&policy, context)?;
        let (decision, program) = explainer.command(&layout, layout.workspace(), line)?;
        let program = program.display().to_string();
        (decision, program.clone(), json!({"program": program}))
    } else if let Some(tool) = &flags.tool {
        let (server, arguments) = (flags.server.as_deref(), flags.args.as_deref());
        let decision = explainer.tool(server, tool, arguments.unwrap_or("{}"))?;
        let is_listed = !explainer
            .policy
            .mcp()
            .denies_outright(server.unwrap_or_default(), tool);
        (
            decision,
            tool.clone(),
            json!({"tool": tool, "listed": is_listed, "remedy": null}),
        )
    } else if let Some(path) = flags.read.as_ref().or(flags.write.as_ref()) {
        let operation = match flags.write {
            Some(_) => FileOperation::Write,
            None => FileOperation::Read,
        };
        let (decision, path) = explainer.file(&layout_here(&policy, context)?, path, operation)?;
        let path = path.display().to_string();
        (decision, path.clone(), json!({"path": path}))
    } else {
        let (target, path) = parse_target(flags.target.as_deref().unwrap_or_default().trim())?;
        needs_dns = explainer
            .policy
            .network()
            .static_addresses(&target.host)
            .is_none();
        let document = json!({"host": target.host.to_string(), "port": target.port});
        let decision = match &flags.git_ref {
            Some(name) => explainer.push(&target, path, name, flags.change)?,
            None => explainer.network(&target, &flags.method, path),
        };
        (decision, target.to_string(), document)
    };
    if context.json {
        document["verdict"] = json!(decision.action);
        document["rule"] = json!(decision.rule);
        document["reason"] = json!(decision.reason);
        if let Some(remedy) = &decision.remedy {
            document["remedy"] = remedy.to_string().into();
        }
        print_json(&document)?;
    } else {
        print_line(format_args!("{} {subject}", decision.action.as_str()))?;
        print_line(format_args!("  rule:   {}", decision.rule))?;
        print_line(format_args!("  reason: {}", decision.reason))?;
        match &decision.remedy {
            Some(remedy) if flags.exec.is_some() => print_line(format_args!("  {remedy}"))?,
            Some(remedy) => print_line(format_args!("  to allow it, {remedy}"))?,
            None if needs_dns => {
                print_line("  the addresses it resolves to must also pass the address guard")?
            }
            None => {}
        }
    }
    Ok(crate::exit_code(decision.is_allowed()))
}
