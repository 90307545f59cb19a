//! `egressd policy explain --tool`: what the `mcp` section says of a call.

use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use egressd_policy::{Policy, ToolAction};
use serde_json::json;

use super::explain::{exit_code, print_verdict};
use crate::context::Context;
use crate::terminal::{print_json, print_line};
use egressd_runtime::explain::of_client;

#[derive(Args)]
#[group(id = "call")]
pub(super) struct Flags {
    /// Ask whether this MCP tool may be called
    #[arg(long, value_name = "NAME", conflicts_with_all = ["read", "write", "exec"])]
    pub(super) tool: Option<String>,
    /// The tool's server: the --name of `egressd mcp`, or a host
    #[arg(long, value_name = "NAME", requires = "tool")]
    server: Option<String>,
    /// The call's arguments, as a JSON object
    #[arg(long, value_name = "JSON", requires = "tool")]
    args: Option<String>,
}

pub(super) fn main(
    tool: &str,
    flags: &Flags,
    policy: &Policy,
    client: Option<&str>,
    context: &Context,
) -> Result<ExitCode> {
    let rules = of_client(policy, client)?.mcp();
    ensure!(
        flags.server.is_some() || rules.servers().next().is_none(),
        "the policy has rules for certain MCP servers; say which is meant, with --server"
    );
    let server = flags.server.as_deref().unwrap_or_default();
    let mut verdict =
        egressd_mcp::decide_call(rules, server, tool, flags.args.as_deref().unwrap_or("{}"))
            .map_err(|fault| anyhow!("the arguments {fault}"))?;
    let extent = rules.extent_of_answer(server, tool, verdict.rule);
    if verdict.action == ToolAction::Ask && policy.approvals().grants("tool", &extent, client) {
        (verdict.action, verdict.reason) = (ToolAction::Allow, "the policy lists it as approved");
    }
    let (word, is_listed) = (
        verdict.action.as_str(),
        !rules.denies_outright(server, tool),
    );
    if context.json {
        print_json(&json!({
            "verdict": word, "rule": verdict.rule, "reason": verdict.reason,
            "remedy": verdict.remedy, "tool": tool, "listed": is_listed,
        }))?;
    } else {
        print_verdict(word, &tool, verdict.rule, verdict.reason)?;
        if let Some(remedy) = &verdict.remedy {
            print_line(format_args!("  to allow it, {remedy}"))?;
        }
    }
    Ok(exit_code(verdict.action == ToolAction::Allow))
}
