//! A client and a server that share one stream each way, as on stdio.
//!
//! The messages of a batch go on one by one, so that a held call stops no other, and so that a
//! server which knows no batches can serve them. Their answers go back as one batch.

use std::collections::HashMap;
use std::sync::Arc;

use egressd_approval::{Answer, Question};
use parking_lot::Mutex;

use crate::json::Json;
use crate::ledger::{Ledger, Number};
use crate::refusal::answers_with_content;
use crate::{
    Approvals, Frame, Guard, Hold, Id, Line, Message, Refusal, Ruling, Unreadable, limits,
};

const LIST_CHANGED: &str = r#"{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}"#;
const WITHHELD: &str = "withheld the answer";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Client,
    Server,
}

/// What the caller has to do, in order.
pub enum Effect {
    /// Write this line, which has no line break yet.
    Send(Side, String),
    /// Ask a person, and bring the answer to [`Conversation::answered`].
    Ask(Ticket, Box<Question>),
    /// The server wrote something that is no message. It belongs on standard error.
    Stray(Vec<u8>),
}

/// Stands for a held call.
#[derive(Debug)]
pub struct Ticket(Number);

/// DLP: given a message and its sender, returns the text to send instead, if any.
pub type Screen = Box<dyn Fn(Side, &str) -> Result<Option<String>, Refusal> + Send + Sync>;

/// Each side may be served by a thread of its own.
pub struct Conversation {
    guard: Guard,
    screen: Screen,
    /// The requests that each side has made.
    ledgers: [Mutex<Ledger>; 2],
    held: Mutex<HashMap<Number, PendingCall>>,
}

struct PendingCall {
    text: String,
    hold: Box<Hold>,
    approvals: Approvals,
    /// Its question is taken back when this has gone.
    _token: Arc<()>,
}

impl Side {
    fn other(self) -> Self {
        match self {
            Self::Client => Self::Server,
            Self::Server => Self::Client,
        }
    }
}

impl Conversation {
    pub fn new(guard: Guard, screen: Screen) -> Self {
        Self {
            guard,
            screen,
            ledgers: Default::default(),
            held: Mutex::default(),
        }
    }

    pub fn receive(&self, from: Side, line: Line) -> Vec<Effect> {
        let bytes = match line {
            Ok(bytes) => bytes,
            Err(unreadable) => return self.unreadable(from, unreadable),
        };
        let frame = match Frame::parse(&bytes) {
            Ok(frame) => frame,
            Err(Unreadable { id: None, .. }) if from == Side::Server => {
                return vec![Effect::Stray(bytes)];
            }
            Err(unreadable) => return self.unreadable(from, unreadable),
        };
        let requests = (frame.messages.iter())
            .filter_map(|it| Some((it.request_id()?.clone(), answers_with_content(it))));
        let (numbers, is_full) = {
            let mut ledger = self.ledger(from).lock();
            let numbers = ledger.enter(requests.collect(), frame.is_batch);
            (numbers, ledger.len() > limits::PENDING)
        };
        let (mut numbers, mut effects) = (numbers.into_iter(), Vec::new());
        for message in &frame.messages {
            let number = message.request_id().and_then(|_| numbers.next());
            effects.extend(match message.method() {
                None => self.response(from, message),
                Some(_) if is_full && number.is_some() => {
                    let refusal = Refusal::new("mcp:too-many", "too many requests are unanswered");
                    self.deny(from, number, message, refusal)
                }
                Some(_) => self.request(from, number, message),
            });
        }
        effects
    }

    pub fn answered(&self, Ticket(number): Ticket, answer: &Answer) -> Vec<Effect> {
        // It may have been cancelled.
        let Some(mut held) = self.held.lock().remove(&number) else {
            return Vec::new();
        };
        let frame = Frame::parse(held.text.as_bytes()).ok();
        let Some(call) = frame.as_ref().and_then(|frame| frame.messages.first()) else {
            return Vec::new();
        };
        let settled = (self.guard).settle(call, &held.hold, answer, &mut held.approvals);
        if let Err(refusal) = settled {
            return self.close(Side::Client, Some(number), refusal.answer(call));
        }
        let news =
            (held.hold.is_for_change()).then(|| Effect::Send(Side::Client, LIST_CHANGED.into()));
        let effects = self.judge(Some(number), call, held.approvals);
        news.into_iter().chain(effects).collect()
    }

    /// How many of the client's requests have no answer yet.
    pub fn unanswered(&self) -> usize {
        self.ledger(Side::Client).lock().len()
    }

    /// Denies the held calls, which can no longer reach the server.
    pub fn client_left(&self) -> Vec<Effect> {
        let held = std::mem::take(&mut *self.held.lock());
        let reason = "it needs approval, and the client left first";
        let deny = |(number, call)| {
            let answer = self.abandon(&call, reason);
            self.close(Side::Client, Some(number), answer)
        };
        held.into_iter().flat_map(deny).collect()
    }

    /// Records that a held call is given up, and returns its answer.
    fn abandon(&self, held: &PendingCall, reason: &str) -> Option<String> {
        let frame = Frame::parse(held.text.as_bytes()).ok()?;
        let (call, refusal) = (
            frame.messages.first()?,
            Refusal::new(&held.hold.question.rule, reason),
        );
        self.guard.refuse(Some(call), refusal).answer(call)
    }

    /// Answers whatever the client still waits for.
    pub fn server_ended(&self) -> Vec<Effect> {
        self.held.lock().clear();
        let refusal = Refusal::new("mcp:server-ended", "the server has ended");
        let (mut ledger, mut effects) = (self.ledger(Side::Client).lock(), Vec::new());
        while let Some(number) = ledger.find(|_| true) {
            let error = (ledger.get(number)).map(|it| refusal.error(Some(&it.id), "got no answer"));
            let frame = ledger.close(number, error);
            effects.extend(frame.map(|frame| Effect::Send(Side::Client, frame)));
        }
        effects
    }

    fn ledger(&self, side: Side) -> &Mutex<Ledger> {
        &self.ledgers[side as usize]
    }

    /// A request, or with no `number` a notification.
    fn request(&self, from: Side, number: Option<Number>, message: &Message) -> Vec<Effect> {
        let masked = match self.screened(from, message.id(), &message.text()) {
            Ok(masked) => masked,
            Err(refusal) => return self.deny(from, number, message, refusal),
        };
        // Rules judge what the server will get.
        let frame = (masked.as_ref()).and_then(|text| Frame::parse(text.as_bytes()).ok());
        let message = frame.as_ref().map_or(message, |frame| &frame.messages[0]);
        let mut effects = self.cancel(from, message);
        effects.extend(match from {
            Side::Client => self.judge(number, message, Approvals::default()),
            Side::Server => {
                self.guard.passed_to_client(message);
                self.forward(from, number, message)
            }
        });
        effects
    }

    fn judge(
        &self,
        number: Option<Number>,
        message: &Message,
        approvals: Approvals,
    ) -> Vec<Effect> {
        let hold = match self.guard.judge(message, &approvals) {
            Ruling::Pass(decision) => {
                self.guard.passed(message, &decision);
                return self.forward(Side::Client, number, message);
            }
            Ruling::Refuse(refusal) => {
                return self.close(Side::Client, number, refusal.answer(message));
            }
            Ruling::Hold(hold) => hold,
        };
        let (mut held, text) = (self.held.lock(), message.text().into_owned());
        let bytes: usize = held.values().map(|call| call.text.len()).sum();
        let has_room = held.len() < limits::HELD && bytes + text.len() <= limits::HELD_BYTES;
        let Some(number) = number.filter(|_| has_room) else {
            drop(held);
            let reason = "it needs approval, and too many calls are waiting";
            let refusal = Refusal::new(&hold.question.rule, reason);
            return self.deny(Side::Client, number, message, refusal);
        };
        let token = Arc::new(());
        let watched = Arc::downgrade(&token);
        let is_held = move || watched.strong_count() > 0;
        let question = hold.question.clone().asked_while(is_held).into();
        let call = PendingCall {
            text,
            hold,
            approvals,
            _token: token,
        };
        held.insert(number, call);
        vec![Effect::Ask(Ticket(number), question)]
    }

    fn forward(&self, from: Side, number: Option<Number>, message: &Message) -> Vec<Effect> {
        if let Some(number) = number {
            match self.ledger(from).lock().get(number) {
                Some(request) => request.is_sent = true,
                // It was cancelled while it was being judged.
                None => return Vec::new(),
            }
        }
        vec![Effect::Send(from.other(), message.text().into_owned())]
    }

    fn cancel(&self, from: Side, message: &Message) -> Vec<Effect> {
        let is_cancellation = message.method() == Some("notifications/cancelled");
        let id = message.param("requestId").filter(|_| is_cancellation);
        let number = (id.and_then(Id::of))
            .and_then(|id| self.ledger(from).lock().find(|request| request.id == id));
        let held = number.filter(|_| from == Side::Client);
        if let Some(held) = held.and_then(|number| self.held.lock().remove(&number)) {
            self.abandon(
                &held,
                "it needs approval, and the client cancelled it first",
            );
        }
        self.close(from, number, None)
    }

    fn response(&self, from: Side, message: &Message) -> Vec<Effect> {
        let (to, id) = (from.other(), message.id());
        let number = id.and_then(|id| self.sent_by(to, id));
        // Such an error says that some request could not be read.
        let is_general = id.is_none_or(Id::is_null) && message.json.get("result").is_none();
        if number.is_none() && !is_general {
            let reason = "it answers no request that is waiting";
            self.guard
                .note(egressd_audit::Verdict::Report, None, "mcp:unasked", reason);
            return Vec::new();
        }
        let text = match from {
            Side::Server => self.guard.show(message),
            Side::Client => Ok(message.text()),
        };
        let text = text.and_then(|text| match self.screened(from, id, &text) {
            Ok(masked) => Ok(masked.unwrap_or_else(|| text.into_owned())),
            Err(refusal) => Err(self.guard.refuse(Some(message), refusal)),
        });
        match (text, number) {
            (Ok(text), None) => vec![Effect::Send(to, text)],
            (Ok(text), _) => self.close(to, number, Some(text)),
            (Err(refusal), _) => self.withhold(to, number, &refusal),
        }
    }

    fn sent_by(&self, side: Side, id: &Id) -> Option<Number> {
        let ledger = self.ledger(side).lock();
        ledger.find(|request| request.is_sent && request.id == *id)
    }

    fn withhold(&self, to: Side, number: Option<Number>, refusal: &Refusal) -> Vec<Effect> {
        let answer = number.and_then(|number| {
            let mut ledger = self.ledger(to).lock();
            let request = ledger.get(number)?;
            Some(match request.wants_content {
                true => refusal.tool_error(&request.id, WITHHELD),
                false => refusal.error(Some(&request.id), WITHHELD),
            })
        });
        self.close(to, number, answer)
    }

    fn unreadable(&self, from: Side, unreadable: Unreadable) -> Vec<Effect> {
        let (refusal, id) = (self.guard.refuse(None, unreadable.refusal), unreadable.id);
        if unreadable.is_response {
            let number = id.and_then(|id| self.sent_by(from.other(), &id));
            return self.withhold(from.other(), number, &refusal);
        }
        let is_awaited = id.is_some() || from == Side::Client;
        let error = is_awaited.then(|| refusal.error(id.as_ref(), "denied this request"));
        Vec::from_iter(error.map(|error| Effect::Send(from, error)))
    }

    /// What DLP makes of one message, which is then still one message, with the same id.
    fn screened(&self, from: Side, id: Option<&Id>, text: &str) -> Result<Option<String>, Refusal> {
        let Some(masked) = (self.screen)(from, text)? else {
            return Ok(None);
        };
        let is_intact = Frame::parse(masked.as_bytes()).is_ok_and(|frame| {
            !frame.is_batch
                && frame.messages[0].id() == id
                && !has_mask_in_base64(&frame.messages[0].json)
        });
        let reason = "it holds a secret that cannot be masked where it stands";
        (is_intact.then_some(Some(masked))).ok_or_else(|| Refusal::new("dlp:unmaskable", reason))
    }

    fn deny(
        &self,
        from: Side,
        number: Option<Number>,
        message: &Message,
        refusal: Refusal,
    ) -> Vec<Effect> {
        let answer = self.guard.refuse(Some(message), refusal).answer(message);
        self.close(from, number, answer)
    }

    /// Ends a request of `side`.
    fn close(&self, side: Side, number: Option<Number>, answer: Option<String>) -> Vec<Effect> {
        let frame = number.and_then(|number| self.ledger(side).lock().close(number, answer));
        Vec::from_iter(frame.map(|frame| Effect::Send(side, frame)))
    }
}

/// A client would fail to decode such content, and would not say why.
fn has_mask_in_base64(json: &Json) -> bool {
    let is_masked = |(key, mark)| {
        json.get(mark)
            .and(json.get(key))
            .is_some_and(|it| it.raw.contains('['))
    };
    let mut inner =
        (json.members().iter().map(|(_, value)| value)).chain(json.items().unwrap_or_default());
    [("blob", "uri"), ("data", "mimeType")]
        .into_iter()
        .any(is_masked)
        || inner.any(has_mask_in_base64)
}
