//! What a guard tells the audit log, and how a message's text is made fit to show.

use egressd_audit::{Event, Kind, Verdict};
use egressd_policy::{Action, Decision, Remedy};

use crate::{Guard, Message, Refusal, limits};

/// Far more than is shown or recorded, so that a secret which is cut in two is never seen.
const REDACTED_BYTES: usize = 64 << 10;

impl Guard {
    /// Records a request that goes on. Pings, notifications and responses are not recorded.
    pub fn passed(&self, message: &Message, decision: &Decision) {
        if message.request_id().is_some() && message.method() != Some("ping") {
            self.record(Some(message), Verdict::Allow, decision);
        }
    }

    /// Records that a message, or what could not be read as one, goes no further.
    pub fn refuse(&self, message: Option<&Message>, refusal: Refusal) -> Refusal {
        self.record(message, Verdict::Deny, &refusal.denial);
        refusal
    }

    fn record(&self, message: Option<&Message>, verdict: Verdict, decision: &Decision) {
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
        let event = Event::new(Kind::Mcp, verdict)
            .target(&target)
            .details(&details);
        let remedy = decision.remedy.as_ref().map(Remedy::to_string);
        self.surroundings.record(
            event.rule(&decision.rule).reason(&decision.reason),
            remedy.as_deref(),
        );
    }

    pub(crate) fn passed_to_client(&self, message: &Message) {
        self.passed(
            message,
            &Decision::new(Action::Allow, "", "the server asks it of the client"),
        );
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
