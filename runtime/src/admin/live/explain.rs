//! What a refusal, a mask or a delete was, and what a person can do about it.

use egressd_audit::{Event, Kind, Record, Value, Verdict};
use egressd_policy::Remedy;
use serde::Serialize;

use crate::events::remedy;
use crate::sandbox::summary::quoted;

#[derive(Default, Serialize)]
pub(super) struct Explanation {
    what: String,
    /// In words, where there is nothing to copy.
    advice: Option<String>,
    remedies: Vec<Step>,
}

/// Something to copy: a flag, a command, or a line for the policy.
#[derive(Serialize)]
struct Step {
    /// The words before it.
    lead: &'static str,
    /// The list in the policy that it is an item of, such as `clients.builder.network.allow`.
    key: Option<String>,
    text: String,
}

impl Explanation {
    fn of(what: impl Into<String>) -> Self {
        Self {
            what: what.into(),
            ..Self::default()
        }
    }

    fn advising(mut self, advice: impl Into<String>) -> Self {
        self.advice = Some(advice.into());
        self
    }

    fn offering(mut self, lead: &'static str, text: String) -> Self {
        let key = None;
        self.remedies.push(Step { lead, key, text });
        self
    }
}

fn text<'e>(event: &Event<'e>, name: &str) -> Option<&'e str> {
    match event.detail(name) {
        Value::Text(text) => Some(text),
        _ => None,
    }
}

/// `state` is the flag with which a command finds the state folder.
pub(super) fn explain(record: &Record<'_>, state: &str) -> Option<Explanation> {
    let event = &record.event;
    let mut explanation = match (event.kind, event.verdict) {
        (Kind::Dlp, _) if event.fingerprint().is_some() => secret(event),
        (Kind::File, _)
            if matches!(event.rule, "builtin:guarded") || text(event, "cause").is_some() =>
        {
            file(record, state)
        }
        (Kind::Policy, Verdict::Deny) => match event.error() {
            Some(cause) => Explanation::of(event.reason).advising(cause),
            None => Explanation::of(event.reason),
        },
        (Kind::Approval, _) => return None,
        (_, Verdict::Deny) => refusal(event),
        (Kind::Lost, _) if event.count > 0 => {
            Explanation::of("these decisions could not be written to the audit log")
        }
        (_, Verdict::Report) => Explanation::of(event.reason),
        _ => return None,
    };
    explanation.remedies.extend(policy_line(event));
    Some(explanation)
}

/// Only `run` takes flags for one agent. Each event of a gateway names its replica.
fn is_of_a_run(event: &Event<'_>) -> bool {
    event.client.is_empty() && text(event, "replica").is_none()
}

fn refusal(event: &Event<'_>) -> Explanation {
    let explanation = Explanation::of(event.reason);
    match (event.allow_entry(), event.remedy()) {
        (Some(entry), _) if is_of_a_run(event) && !is_about_the_request(event) => {
            explanation.offering("To allow it:", format!("--allow {}", quoted(entry)))
        }
        _ if policy_line(event).is_some() => explanation,
        (_, Some(remedy)) => explanation.advising(format!("To allow it: {remedy}")),
        _ if matches!(event.kind, Kind::Command | Kind::File | Kind::Mcp)
            && !event.rule.is_empty() =>
        {
            explanation.advising(format!(
                "To allow it: change the rule {} in the policy",
                event.rule
            ))
        }
        _ => explanation,
    }
}

fn secret(event: &Event<'_>) -> Explanation {
    let rule = event.rule.strip_prefix("dlp:").unwrap_or(event.rule);
    let it = match event.name() {
        Some(name) => format!("the value of {name}"),
        None => format!("a secret ({rule})"),
    };
    let is_output = event.host.is_empty() && text(event, "server").is_none();
    let explanation = match (event.verdict, is_output) {
        (Verdict::Deny, true) => {
            Explanation::of(format!("ended the command at {it} in its output"))
                .offering("To mask instead:", "--output redact".into())
        }
        (Verdict::Report, true) => {
            Explanation::of(format!("left {it} unmasked in the command's output"))
        }
        (_, true) => Explanation::of(format!("masked {it} in the command's output"))
            .offering("To see the output as it is:", "--output off".into()),
        (Verdict::Deny, false) => Explanation::of(format!("blocked it: {}", event.reason)),
        (Verdict::Tokenize, false) => Explanation::of(format!(
            "sent a placeholder for {it}; the agent gets the secret back in replies"
        )),
        (Verdict::Report, false) => Explanation::of(format!("saw {it}, and let it pass"))
            .advising("If it is real, change it where it was issued"),
        (_, false) => Explanation::of(format!("masked {it}, so the other side did not get it")),
    };
    match event.fingerprint().filter(|text| is_plain(text, "")) {
        Some(fingerprint) if is_of_a_run(event) && event.verdict != Verdict::Report => {
            let lead = "If it is no secret, or belongs there:";
            explanation.offering(lead, format!("egressd exempt {fingerprint}"))
        }
        _ => explanation,
    }
}

fn file(record: &Record<'_>, state: &str) -> Explanation {
    let event = &record.event;
    // A session's changes are kept under its own id.
    let run = match event.client {
        "" => record.run.to_string(),
        session => quoted(session),
    };
    let place = format!("{state} -- {}", quoted(event.target));
    let done = match text(event, "cause") {
        None => {
            return Explanation::of(event.reason)
                .offering(
                    "To read the change:",
                    format!("egressd diff --run {run}{place}"),
                )
                .offering("To give it to the host:", format!("egressd accept{place}"));
        }
        Some(cause) => cause,
    };
    Explanation::of(format!("it was {done}, and its content went to the trash")).offering(
        "To bring it back:",
        format!("egressd undo --run {run}{place}"),
    )
}

/// Whether the host is allowed, but not with this method or path.
fn is_about_the_request(event: &Event<'_>) -> bool {
    matches!(remedy(event), Some(Remedy::AllowRequest(_)))
}

fn is_plain(text: &str, marks: &str) -> bool {
    let fits = |c: char| c.is_ascii_alphanumeric() || marks.contains(c);
    !text.is_empty() && text.chars().all(fits)
}

/// A person pastes this into a policy, so it is made only of text that YAML and globs take literally.
fn policy_line(event: &Event<'_>) -> Option<Step> {
    let [entry, fingerprint] =
        [event.allow_entry(), event.fingerprint()].map(Option::unwrap_or_default);
    let allow = ("To allow it, add to", "network.allow");
    let ((lead, key), item) = if event.kind == Kind::Dlp && is_plain(fingerprint, "") {
        if is_of_a_run(event) || event.verdict == Verdict::Report {
            return None;
        }
        let exempt = ("If it is no secret, add to", "dlp.exempt");
        (exempt, format!("{{fingerprint: \"{fingerprint}\"}}"))
    } else if !is_plain(entry, ".-_:[]") {
        return None;
    } else if is_about_the_request(event) {
        let (method, path) = (event.target.split_once(' '))
            .filter(|(method, path)| is_plain(method, "") && is_plain(path, "/.-_~@+="))?;
        let item = format!("{{host: \"{entry}\", methods: [\"{method}\"], paths: [\"{path}\"]}}");
        (allow, item)
    } else {
        (allow, format!("\"{entry}\""))
    };
    // A session has no section of its own, but a role and a gateway's client do.
    let key = match (event.role(), event.client, event.command_id()) {
        (Some(role), ..) => format!("roles.{role}.{key}"),
        (_, "", _) | (_, _, Some(_)) => key.to_owned(),
        (_, client, _) => format!("clients.{client}.{key}"),
    };
    Some(Step {
        lead,
        key: Some(key),
        text: format!("- {item}"),
    })
}
