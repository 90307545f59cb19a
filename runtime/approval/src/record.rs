//! Questions and their answers in the audit chain.

use egressd_audit::{Event, Kind, Recorder, Value, Verdict};

use crate::question::{Answer, Question, Reply};

pub(crate) fn asked(recorder: &Recorder, id: &str, question: &Question) {
    let details = [
        ("id", id.into()),
        ("topic", question.topic.as_str().into()),
        command_id(question),
    ];
    recorder.record(&event(question, Verdict::Ask, &details).reason("it waits for a person"));
}

/// With no `reply`, the queue itself has answered. With no `id`, the question never waited.
pub(crate) fn answered(
    recorder: &Recorder,
    id: Option<&str>,
    question: &Question,
    answer: &Answer,
    reply: Option<&Reply>,
) {
    let note = reply.map(|reply| reply.note.as_str());
    let until = reply.and_then(|reply| jiff::Timestamp::try_from(reply.until?).ok());
    let until = until.map(|time| format!("{time:.0}"));
    let details = [
        ("id", id.into()),
        ("topic", question.topic.as_str().into()),
        command_id(question),
        ("by", reply.map(|reply| reply.by.as_str()).into()),
        ("scope", reply.map(|reply| reply.scope.as_str()).into()),
        ("until", until.as_deref().into()),
        ("note", note.filter(|note| !note.is_empty()).into()),
    ];
    let verdict = if answer.is_allowed {
        Verdict::Allow
    } else {
        Verdict::Deny
    };
    recorder.record(&event(question, verdict, &details).reason(&answer.reason));
}

fn command_id(question: &Question) -> (&str, Value<'_>) {
    let id = Some(question.command_id.as_str());
    ("command_id", id.filter(|id| !id.is_empty()).into())
}

fn event<'e>(
    question: &'e Question,
    verdict: Verdict,
    details: &'e [(&'e str, Value<'e>)],
) -> Event<'e> {
    Event::new(Kind::Approval, verdict)
        .client(&question.client)
        .target(&question.target)
        .rule(&question.rule)
        .details(details)
}
