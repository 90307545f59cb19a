//! Judges the messages in one request. They go on together or not at all.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use egressd_approval::Answer;
use egressd_mcp::{Approvals, Frame, Guard, Hold, Message, Refusal, Ruling};
use http::header::{ACCEPT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Response, StatusCode, request};

use super::streams::Stream;
use super::{Awaited, Outcome, guard, path_of, recognise};
use crate::body::{ProxyBody, run_heavy};
use crate::budget::Resource;
use crate::flow::Flow;
use crate::inspection::Inspector;
use crate::limits;
use crate::rejection::{Cause, Rejection, mark_as_ours};

/// What judging a message takes, in times its size: its values, and the text that is sent on.
const PARSED_COPIES: usize = 2;

struct Case {
    guard: Guard,
    text: Bytes,
    headers: HeaderMap,
    stream: Option<Arc<Stream>>,
    /// DLP's, if it blocked the body.
    blocked: Option<Refusal>,
    /// One for each message.
    approvals: Vec<Approvals>,
    answered: Option<(usize, Box<Hold>, Answer)>,
}

enum Next {
    Ask(usize, Box<Hold>),
    Send(String, Option<Awaited>),
    Reply(StatusCode, String, Refusal),
}

pub(super) async fn judge(
    flow: &Arc<Flow>,
    inspector: &Inspector<'_>,
    head: &mut request::Parts,
    text: Bytes,
    is_inspected: bool,
    stream: Option<Arc<Stream>>,
) -> Result<Outcome, Rejection> {
    let inspected = match is_inspected {
        true => Ok(text.clone()),
        false => inspector.check_gathered(&head.headers, text.clone()).await,
    };
    if let Err(failure) = &inspected
        && failure.cause == Cause::Overloaded
    {
        return Err(failure.clone());
    }
    // The reason that stands is the first, which names the secret.
    let inspected = inspected.map_err(|why| flow.reject(why));
    let path = stream.as_ref().map_or(path_of(flow), |stream| &stream.path);
    let mut case = Case {
        guard: guard(flow, path)?,
        blocked: inspected.as_ref().err().map(|why| {
            let rule = why.rule.as_deref().unwrap_or("dlp:unreadable");
            Refusal::new(rule, &why.reason).remedy(why.remedy.clone())
        }),
        text: inspected.unwrap_or(text),
        headers: head.headers.clone(),
        stream,
        approvals: Vec::new(),
        answered: None,
    };
    let holder = flow.route.peer.holder();
    loop {
        let mut parsed = holder.nothing(Resource::Memory);
        if case.text.len() > limits::UNBUDGETED_BYTES {
            parsed.try_resize(PARSED_COPIES * case.text.len())?;
        }
        let next;
        (next, case) = run_heavy(flow, move || (case.step(), case)).await?;
        drop(parsed);
        match next {
            Next::Ask(position, hold) => {
                let question = hold.question.clone().client(&flow.context.name);
                let no_queue = || super::unreadable("it needs approval, and nobody can be asked");
                let (queue, _) = flow
                    .context
                    .setup()
                    .approvals
                    .as_ref()
                    .ok_or_else(no_queue)?;
                let answer = flow.route.peer.hold(queue.ask(question)).await;
                case.answered = Some((position, hold, answer));
            }
            Next::Send(text, awaited) => {
                head.headers.remove(ACCEPT_ENCODING);
                let is_same = case.text == text.as_bytes();
                let text = if is_same {
                    case.text
                } else {
                    holder.keep(text.into())
                };
                return Ok(Outcome::Send(recognise::replace(head, text), awaited));
            }
            Next::Reply(status, text, refusal) => {
                flow.note(|outcome| outcome.status = Some(status.as_u16()));
                return Ok(Outcome::Answer(response(status, text, &refusal)));
            }
        }
    }
}

impl Case {
    fn step(&mut self) -> Next {
        let text = self.text.clone();
        let frame = match Frame::parse(&text) {
            Ok(frame) => frame,
            Err(unreadable) => {
                let refusal = self.guard.refuse(None, unreadable.refusal);
                let error = refusal.error(unreadable.id.as_ref(), "denied this request");
                return Next::Reply(StatusCode::BAD_REQUEST, error, refusal);
            }
        };
        let messages = &frame.messages;
        self.approvals
            .resize_with(messages.len(), Approvals::default);
        if let Some((position, hold, answer)) = self.answered.take() {
            let (message, approvals) = (&messages[position], &mut self.approvals[position]);
            if let Err(refusal) = self.guard.settle(message, &hold, &answer, approvals) {
                return self.refuse(&frame, Some(position), refusal);
            }
        }
        if let Some(refusal) = self.blocked.take() {
            return self.refuse(&frame, None, refusal);
        }
        let (mut passes, mut first_hold) = (Vec::new(), None);
        for (position, message) in messages.iter().enumerate() {
            let ruling = match agrees_with(&self.headers, message) {
                true => self.guard.judge(message, &self.approvals[position]),
                false => {
                    let refusal = Refusal::unreadable("says otherwise than its Mcp- headers");
                    Ruling::Refuse(self.guard.refuse(Some(message), refusal))
                }
            };
            match ruling {
                Ruling::Pass(decision) => passes.push((message, decision)),
                Ruling::Refuse(refusal) => return self.refuse(&frame, Some(position), refusal),
                Ruling::Hold(hold) => _ = first_hold.get_or_insert(Next::Ask(position, hold)),
            }
        }
        first_hold.unwrap_or_else(|| {
            for (message, decision) in passes {
                self.guard.passed(message, &decision);
            }
            let texts: Vec<_> = messages.iter().map(Message::text).collect();
            Next::Send(frame.join(&texts), Some(Awaited::reply(&frame)))
        })
    }

    /// `culprit` is the message whose refusal has been recorded. With none, it is that of all.
    fn refuse(&self, frame: &Frame, culprit: Option<usize>, refusal: Refusal) -> Next {
        let mut answers = Vec::new();
        for (position, message) in frame.messages.iter().enumerate() {
            let own = match culprit {
                Some(culprit) if culprit == position => refusal.clone(),
                Some(_) => {
                    let reason = "another message of its batch was denied; send it by itself";
                    (self.guard).refuse(Some(message), Refusal::new("mcp:batch", reason))
                }
                None => self.guard.refuse(Some(message), refusal.clone()),
            };
            answers.extend(message.request_id().zip(own.answer(message)));
        }
        if answers.is_empty() {
            let error = refusal.error(None, "denied this message");
            return Next::Reply(StatusCode::FORBIDDEN, error, refusal);
        }
        let stand_ins = (self.stream.as_ref()).and_then(|stream| stream.stand_ins(&answers));
        if let Some(stand_ins) = stand_ins {
            return Next::Send(frame.join(&stand_ins), None);
        }
        let texts: Vec<_> = answers.into_iter().map(|(_, text)| text).collect();
        Next::Reply(StatusCode::OK, frame.join(&texts), refusal)
    }
}

/// A router in front of the server may go by these headers alone.
fn agrees_with(headers: &HeaderMap, message: &Message) -> bool {
    let all_are = |name, wanted: Option<&str>| {
        headers.get_all(name).iter().all(|value| {
            let value = value.as_bytes();
            let encoded = (value.strip_prefix(b"=?base64?")).and_then(|it| it.strip_suffix(b"?="));
            let decoded = encoded.and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
            let value = decoded.as_deref().unwrap_or(value);
            wanted.is_none_or(|wanted| value.eq_ignore_ascii_case(wanted.as_bytes()))
        })
    };
    all_are("mcp-method", Some(message.method().unwrap_or_default()))
        && all_are("mcp-name", message.subject().as_deref())
}

fn response(status: StatusCode, text: String, refusal: &Refusal) -> Response<ProxyBody> {
    let mut response = Response::new(ProxyBody::whole(text.into()));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    mark_as_ours(headers, Cause::Denied, Some(&refusal.denial.rule));
    response
}
