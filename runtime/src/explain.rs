//! What a policy decides for a target that someone typed, as far as that needs no DNS.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use egressd_policy::{Denial, Expectation, OwnAddresses, Policy, Target, Verdict};

pub fn of_client<'p>(policy: &'p Policy, name: Option<&str>) -> Result<&'p Policy> {
    let Some(name) = name else { return Ok(policy) };
    Ok(policy
        .clients()
        .named(name)
        .with_context(|| format!("there is no client {name:?}"))?
        .policy())
}

/// What `explain` would say about one of the policy's own tests.
pub fn verdict_and_rule(policy: &Policy, test: &Expectation) -> Result<(&'static str, String)> {
    let (target, path) = parse_target(&test.target)?;
    let method = test.method.as_deref();
    let request = path
        .or(method.map(|_| "/"))
        .map(|path| (method.unwrap_or("GET"), path));
    let decision = decide(policy, test.client.as_deref(), &target, request)?;
    Ok((decision.verdict, decision.rule.to_string()))
}

pub struct Decision {
    pub verdict: &'static str,
    pub rule: Arc<str>,
    pub reason: String,
    pub remedy: Option<String>,
}

pub fn decide(
    policy: &Policy,
    client: Option<&str>,
    target: &Target,
    request: Option<(&str, &str)>,
) -> Result<Decision> {
    let network = of_client(policy, client)?.network();
    let denied = |denial: Denial| Decision {
        verdict: "deny",
        rule: denial.rule,
        reason: denial.reason,
        remedy: Some(denial.remedy),
    };
    let decided = match request {
        Some((method, path)) => network.decide_request(target, method, path),
        None => network.decide(target),
    };
    let (verdict, reason, permit) = match decided {
        Verdict::Deny(denial) => return Ok(denied(denial)),
        Verdict::Allow(permit) => ("allow", permit.reason(), permit),
        Verdict::Ask(held)
            if policy
                .approvals()
                .grants("network", &held.subject(request), client) =>
        {
            (
                "allow",
                "it is listed under approvals.granted",
                held.approved(),
            )
        }
        Verdict::Ask(held) => ("ask", "it waits until a person answers", held.approved()),
    };
    let fixed = network.static_addresses(&target.host).unwrap_or_default();
    Ok(
        match network.clear_all(&permit, fixed, &OwnAddresses::default()) {
            Err(denial) => denied(denial),
            Ok(_) => Decision {
                verdict,
                rule: permit.rule().clone(),
                reason: reason.into(),
                remedy: None,
            },
        },
    )
}

/// The target, and its path if it was given as an HTTP URL.
pub fn parse_target(text: &str) -> Result<(Target, Option<&str>)> {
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
