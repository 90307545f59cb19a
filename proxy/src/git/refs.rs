//! Holds a push to its host's rules on refs. Its commands are read and decided before any of the request
//! is sent.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::future::poll_fn;

use egressd_approval::{Question, Topic};
use egressd_payload::Step;
use egressd_policy::{Action, Denial, PushRules, RefUpdate, Remedy};
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::request;
use hyper::body::Body as _;
use percent_encoding::percent_decode_str;

use super::commands::Commands;
use crate::body::{FilterDriver, ProxyBody};
use crate::flow::Flow;
use crate::progress::Direction;
use crate::rejection::Rejection;
use crate::{fields, limits};

const PIECE_COST: usize = 256;
/// The push options that change no ref. With others, GitLab merges a request and Gerrit submits a change.
const HARMLESS_OPTIONS: &[&str] = &[
    "ci.skip",
    "description",
    "merge_request.assign",
    "merge_request.create",
    "merge_request.description",
    "merge_request.draft",
    "merge_request.label",
    "merge_request.milestone",
    "merge_request.target",
    "merge_request.title",
    "merge_request.unassign",
    "merge_request.unlabel",
    "title",
    "topic",
];

/// Call this for every request to a host with rules on refs.
pub(crate) async fn check_refs(
    flow: &Flow,
    head: &request::Parts,
    body: &mut ProxyBody,
) -> Result<(), Rejection> {
    let (method, path) = (head.method.as_str(), head.uri.path());
    let Some(rules) = (flow.context.network()).push_rules(flow.target(), method, path) else {
        return Ok(());
    };
    let url = lenient_url(head);
    if is_file_write(method, &url) {
        return Err(unchecked(&rules, "it may write a ref's file, as by WebDAV"));
    }
    let is_push = url.contains("git-receive-pack")
        || fields::mentions(&head.headers, CONTENT_TYPE, "git-receive-pack");
    if !is_push || body.is_end_stream() {
        return Ok(());
    }
    let commands = read_commands(flow, &rules, head, body).await?;
    let mut asked = BTreeMap::<_, Vec<_>>::new();
    for update in &commands.updates {
        match rules.decide(update) {
            Some(denial) if denial.action == Action::Deny => {
                let reason = flow.context.redacted(&denial.reason).into_owned();
                let denial = Rejection::from(denial.into_owned());
                return Err(denial.with(|details| details.reason = reason));
            }
            Some(held) if held.action == Action::Ask => {
                asked.entry(held.rule).or_default().push(update);
            }
            _ => {}
        }
    }
    if let Some(option) = commands.options.iter().find(|it| !is_harmless(it)) {
        let option = flow
            .context
            .redacted(&String::from_utf8_lossy(option))
            .into_owned();
        let name: String = option
            .chars()
            .take_while(|&it| it != '=')
            .take(64)
            .collect();
        let why = format_args!("with the push option {name:?} the server may change other refs");
        return Err(unchecked(&rules, why));
    }
    for (rule, updates) in asked {
        for some in in_questions(&updates) {
            let subject = RefUpdate::subject(flow.target(), path, some.iter().copied());
            ask(flow, &rule, &subject).await?;
        }
    }
    Ok(())
}

/// The path and query as the most lenient server would read them.
fn lenient_url(head: &request::Parts) -> String {
    let sent = head.uri.path_and_query().map_or("", |it| it.as_str());
    let once = percent_decode_str(sent).decode_utf8_lossy();
    percent_decode_str(&once).decode_utf8_lossy().to_lowercase()
}

/// Whether it may be a part of a push in git's older protocol, which locks and writes files.
fn is_file_write(method: &str, url: &str) -> bool {
    let is_any = |methods: &[&str]| methods.iter().any(|it| it.eq_ignore_ascii_case(method));
    let mut segments = url.split(['/', '\\', '?', ';']);
    is_any(&["LOCK", "MOVE", "COPY"])
        || is_any(&["PUT", "DELETE"]) && segments.any(|it| matches!(it, "refs" | "packed-refs"))
}

fn is_harmless(option: &[u8]) -> bool {
    let option = String::from_utf8_lossy(option);
    let (name, value) = option.split_once('=').unwrap_or((&option, ""));
    // GitLab runs a line of a description that starts with a slash as a command, such as /merge.
    let has_command = value.split("\\n").flat_map(str::lines).any(|line| {
        line.trim_start_matches(|it: char| it <= ' ')
            .starts_with('/')
    });
    HARMLESS_OPTIONS.contains(&name) && !has_command
}

fn unchecked(rules: &PushRules<'_>, why: impl Display) -> Rejection {
    let reason = format_args!("its host has a rule on git refs, and {why}");
    Rejection::denied(rules.rule().clone(), reason)
}

async fn read_commands(
    flow: &Flow,
    rules: &PushRules<'_>,
    head: &request::Parts,
    body: &mut ProxyBody,
) -> Result<Commands, Rejection> {
    // A server that ignores the header could take the bytes of any other coding for commands.
    let mut codings = fields::tokens(&head.headers, CONTENT_ENCODING);
    if !codings.all(|coding| matches!(coding, "gzip" | "x-gzip" | "identity")) {
        return Err(unchecked(
            rules,
            "it has another Content-Encoding than gzip",
        ));
    }
    let mut decoder = fields::decoder(&head.headers)?.map(|it| FilterDriver::new(it, flow));
    let (mut commands, mut read) = (Commands::default(), [0; 2]);
    let mut count = |stage: usize, bytes: usize| {
        read[stage] += bytes;
        let why = "it changes too many refs at once";
        (read[stage] <= limits::GIT_COMMAND_BYTES)
            .then_some(())
            .ok_or_else(|| unchecked(rules, why))
    };
    let unreadable = |why| unchecked(rules, why);
    while let Some(piece) = body.read_ahead().await? {
        // Each piece is kept by itself, which takes memory however short it is.
        let length = piece.len().max(PIECE_COST);
        if let Some(decoder) = &mut decoder {
            decoder.feed(Some(piece));
            while let Step::Data(data) = poll_fn(|cx| decoder.poll_step(cx, Direction::Up)).await? {
                if commands.push(&data).map_err(unreadable)? {
                    return Ok(commands);
                }
                count(0, data.len())?;
            }
        } else if commands.push(&piece).map_err(unreadable)? {
            return Ok(commands);
        }
        count(1, length)?;
    }
    match commands.may_end() {
        true => Ok(commands),
        false => Err(unreadable("its commands are cut short")),
    }
}

/// Cuts `updates` into groups that are short enough for a person to be shown all of each.
fn in_questions<'l, 'u>(updates: &'l [&'u RefUpdate]) -> impl Iterator<Item = &'l [&'u RefUpdate]> {
    let mut rest = updates;
    std::iter::from_fn(move || {
        let mut length = 0;
        let fitting = rest.iter().take_while(|update| {
            length += update.to_string().len() + 2;
            length <= limits::GIT_QUESTION_BYTES
        });
        let count = fitting.count().max(1);
        rest.split_off(..count)
    })
}

async fn ask(flow: &Flow, rule: &str, subject: &str) -> Result<(), Rejection> {
    let refusal = |reason: &str| {
        let denial = Denial::deny(rule.to_owned(), reason.to_owned());
        Rejection::from(denial.lifted_by(|| Remedy::Approve(None)))
    };
    let Some((queue, _)) = &flow.context.setup().approvals else {
        return Err(refusal("it needs approval"));
    };
    let shown = flow.context.redacted(subject);
    let mut question = Question::new(Topic::Network, &shown, rule)
        .client(&flow.context.name)
        .command_id((flow.context.setup().command_id)().as_deref());
    if shown != subject {
        question = question.exactly(subject.as_bytes());
    }
    let answer = flow.route.peer.hold(queue.ask(question)).await;
    if !answer.is_allowed {
        return Err(refusal(&answer.reason));
    }
    flow.route.peer.ensure_waiting()
}
