//! What a guard tells the audit log, and how a message's text is made fit to show.

use egressd_audit::{Event, Kind, Verdict};

use crate::{Guard, Message, Refusal, limits};

/// Far more than is shown or recorded, so that a secret which is cut in two is never seen.
const REDACTED_BYTES: usize = 64 << 10;

impl Guard {
    /// Records a request that goes on. Pings, notifications and responses are not recorded.
    pub fn passed(&self, message: &Message, rule: &str, reason: &str) {
        if message.request_id().is_some() && message.method() != Some("ping") {
            self.record(Some(message), Verdict::Allow, rule, reason, None);
        }
    }

    /// Records that a message, or what could not be read as one, goes no further.
    pub fn refuse(&self, message: Option<&Message>, refusal: Refusal) -> Refusal {
        let (rule, remedy) = (&refusal.rule, refusal.remedy.as_deref());
        self.record(message, Verdict::Deny, rule, &refusal.reason, remedy);
        refusal
    }

    fn record(
        &self,
        message: Option<&Message>,
        verdict: Verdict,
        rule: &str,
        reason: &str,
        remedy: Option<&str>,
    ) {
        let method = message.and_then(Message::method);
        let target = match (method, message.and_then(Message::subject)) {
            (Some("tools/call"), Some(tool)) => tool.into_owned(),
            (Some(method), Some(subject)) => {
                format!("{method} {}", subject.split('?').next().unwrap_or_default())
            }
            (method, _) => method.unwrap_or("a message").to_owned(),
        };
        let arguments = message.and_then(|message| message.param("arguments"));
        let arguments = arguments.map(|json| cut(&self.shown(json.raw), limits::RECORDED_BYTES));
        let method = method.map(|method| self.shown(method));
        let details = [
            ("server", self.server.name.as_str().into()),
            ("method", method.as_deref().into()),
            ("arguments", arguments.as_deref().into()),
        ];
        let target = self.shown(&target);
        let event = Event::new(Kind::Mcp, verdict).target(&target).rule(rule);
        self.surroundings
            .record(event.reason(reason).details(&details), remedy);
    }

    pub(crate) fn passed_to_client(&self, message: &Message) {
        self.passed(message, "", "the server asks it of the client");
    }

    /// Records what is done about a response, or about one tool in it.
    pub(crate) fn note(&self, verdict: Verdict, tool: Option<&str>, rule: &str, reason: &str) {
        let details = [("server", self.server.name.as_str().into())];
        let target = self.shown(tool.unwrap_or("a response"));
        let event = Event::new(Kind::Mcp, verdict).target(&target).rule(rule);
        self.surroundings
            .record(event.reason(reason).details(&details), None);
    }

    pub(crate) fn shown(&self, text: &str) -> String {
        self.surroundings.redacted(&cut(text, REDACTED_BYTES))
    }
}

fn cut(text: &str, most: usize) -> String {
    let end = if text.len() > most { "…" } else { "" };
    format!("{}{end}", &text[..text.floor_char_boundary(most)])
}
