//! `egressd policy explain`: the decision that the proxy would make, as far as it needs no DNS.

use std::process::ExitCode;

use anyhow::{Context as _, Result};
use clap::Args;
use egressd_policy::{Denial, Expectation, Network, OwnAddresses, Permit, Policy, Target};
use serde::Serialize;

use crate::context::{Context, PolicyFlags};
use crate::terminal::{print_json, print_line};

#[derive(Args)]
pub(crate) struct Flags {
    /// A URL, host:port, or a host (on port 443)
    target: String,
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
    let policy = context.load_policy(&flags.additions)?;
    let (target, path) = parse_target(flags.target.trim())?;
    let decision = decide(
        policy.network(),
        &target,
        path.map(|path| (&*flags.method, path)),
    );
    let (verdict, rule, reason, remedy) = match &decision {
        Ok(permit) => ("allow", permit.rule(), permit.reason(), None),
        Err(denial) => ("deny", &denial.rule, &*denial.reason, Some(&*denial.remedy)),
    };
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
        print_line(format_args!("{verdict} {target}"))?;
        print_line(format_args!("  rule:   {rule}"))?;
        print_line(format_args!("  reason: {reason}"))?;
        if let Some(remedy) = remedy {
            print_line(format_args!("  to allow it, {remedy}"))?;
        } else if policy.network().static_addresses(&target.host).is_none() {
            print_line("  the addresses it resolves to must also pass the address guard")?;
        }
    }
    Ok(if decision.is_ok() {
        ExitCode::SUCCESS
    } else {
        ExitCode::from(crate::EXIT_NEGATIVE)
    })
}

/// What `explain` would say about one of the policy's own tests.
pub(super) fn verdict_and_rule(
    policy: &Policy,
    test: &Expectation,
) -> Result<(&'static str, String)> {
    let policy = match &test.client {
        Some(name) => policy
            .clients()
            .named(name)
            .with_context(|| format!("there is no client {name:?}"))?
            .policy(),
        None => policy,
    };
    let (target, path) = parse_target(&test.target)?;
    let method = test.method.as_deref();
    let request = path
        .or(method.map(|_| "/"))
        .map(|path| (method.unwrap_or("GET"), path));
    Ok(match decide(policy.network(), &target, request) {
        Ok(permit) => ("allow", permit.rule().to_string()),
        Err(denial) => ("deny", denial.rule.to_string()),
    })
}

fn decide(
    network: &Network,
    target: &Target,
    request: Option<(&str, &str)>,
) -> Result<Permit, Denial> {
    let permit = match request {
        Some((method, path)) => network.decide_request(target, method, path),
        None => network.decide(target),
    }
    .permit()?;
    if let Some(addresses) = network.static_addresses(&target.host) {
        network.clear_all(&permit, addresses, &OwnAddresses::default())?;
    }
    Ok(permit)
}

/// The target, and its path if it was given as an HTTP URL.
fn parse_target(text: &str) -> Result<(Target, Option<&str>)> {
    let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
    let (default_port, is_http) = match scheme.to_ascii_lowercase().as_str() {
        "" => (Some(443), rest.contains('/')),
        "https" | "wss" => (Some(443), true),
        "http" | "ws" => (Some(80), true),
        "ssh" => (Some(22), false),
        "postgres" | "postgresql" => (Some(5432), false),
        _ => (None, false),
    };
    let (authority, path) = rest.split_at(rest.find(['/', '\\', '?', '#']).unwrap_or(rest.len()));
    let host_and_port = authority.rsplit('@').next().unwrap_or(authority);
    let target = Target::parse(host_and_port, default_port)
        .with_context(|| format!("{host_and_port:?} is not a host and port"))?;
    Ok((target, is_http.then_some(path)))
}
