//! DLP for the messages on stdio. What goes to the server is a request. What comes back is both
//! output and a response, so the stricter of those settings holds.

use egressd_audit::{Event, Kind, Verdict};
use egressd_dlp::{Confidence, Finding, Fingerprint, Mask};
use egressd_mcp::{Refusal, Screen, Side};
use egressd_payload::{
    BodyScanner, DiskBudget, Head, Judge, Placement, Ruling, Setting, Stop, Unreadable,
};
use egressd_policy::{DlpAction, DlpSettings, RequestAction};

use super::Guards;
use crate::sandbox::Journal;

/// The archives in messages that wait on disk to be scanned.
const SPOOLED_BYTES: u64 = 256 << 20;
/// The secrets in one message that get an event each.
const RECORDED_FINDINGS: usize = 64;

pub(super) fn screen(guards: &Guards, server: &str) -> Screen {
    let (log, spool) = (guards.recorder.clone(), guards.state.clone());
    let body_scanner = BodyScanner::new(
        guards.engine.clone(),
        DiskBudget::sharing(spool, SPOOLED_BYTES, egressd_audit::leaves_room_for_log),
    );
    let (policy, journal) = (guards.policy.clone(), guards.journal.clone());
    let server = server.to_owned();
    Box::new(move |sender, text| {
        if sender == Side::Client {
            (log.health()).map_err(|why| Refusal::new("audit:unavailable", why))?;
        }
        let action = action(policy.dlp(), sender);
        if action == DlpAction::Off {
            return Ok(None);
        }
        let mut examiner = Examiner {
            journal: journal.clone(),
            server: server.clone(),
            sender,
            action,
            recorded: Vec::new(),
            refusal: None,
        };
        let head = Head::default().content_type(b"application/json");
        let masked = body_scanner.whole_request(&head, text.as_bytes(), &mut examiner);
        let masked = masked.map_err(|stop| examiner.explain(&stop))?;
        Ok(masked.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    })
}

fn action(dlp: &DlpSettings, sender: Side) -> DlpAction {
    use DlpAction::{Block, Off, Redact, Report};
    match (sender, dlp.requests) {
        (Side::Server, _) => [Block, Redact, Report]
            .into_iter()
            .find(|action| [dlp.output, dlp.responses].contains(action))
            .unwrap_or(Off),
        (_, RequestAction::Auto | RequestAction::Block) => Block,
        // No reply of a model's will bring a placeholder back.
        (_, RequestAction::Redact | RequestAction::Tokenize) => Redact,
        (_, RequestAction::Report) => Report,
        (_, RequestAction::Off) => Off,
    }
}

struct Examiner {
    journal: Journal,
    server: String,
    sender: Side,
    action: DlpAction,
    recorded: Vec<Fingerprint>,
    refusal: Option<Refusal>,
}

impl Examiner {
    fn explain(&mut self, stop: &Stop) -> Refusal {
        self.refusal.take().unwrap_or_else(|| {
            Refusal::new(
                "dlp:unreadable",
                format_args!("it cannot be checked: {stop}"),
            )
            .remedy(Some("set dlp.requests to report".into()))
        })
    }

    fn record(&mut self, finding: &Finding, verdict: Verdict) {
        let fingerprint = finding.fingerprint();
        let is_news =
            self.recorded.len() < RECORDED_FINDINGS && !self.recorded.contains(&fingerprint);
        if !is_news && verdict != Verdict::Deny {
            return;
        }
        self.recorded.push(fingerprint);
        let (id, fingerprint) = (finding.rule().id(), fingerprint.to_string());
        let reason = format!("it holds a secret ({id})");
        let remedy = (verdict == Verdict::Deny).then(|| {
            format!("run `egressd exempt {fingerprint}` outside the sandbox and restart this server, if it is no secret or belongs there")
        });
        let details = [
            ("fingerprint", fingerprint.as_str().into()),
            ("name", finding.known_name().into()),
            ("server", self.server.as_str().into()),
        ];
        let target = match self.sender {
            Side::Client => "message to the server",
            Side::Server => "message from the server",
        };
        let event = Event::new(Kind::Dlp, verdict).target(target).rule(id);
        self.journal
            .record(&event.reason(&reason).details(&details), remedy.as_deref());
        if remedy.is_some() {
            self.refusal = Some(Refusal::new(format_args!("dlp:{id}"), reason).remedy(remedy));
        }
    }
}

impl Judge for Examiner {
    fn judge(&mut self, finding: &Finding, source: &[u8], placement: &Placement) -> Ruling {
        // The symbols of a picture's base64 may spell a token by chance.
        let is_chance = placement.setting() == Setting::Media
            && finding.is_plain()
            && finding.known_name().is_none()
            && self.sender == Side::Server;
        let (verdict, ruling) = match self.action {
            _ if is_chance => return Ruling::Pass,
            DlpAction::Report | DlpAction::Off => (Verdict::Report, Ruling::Pass),
            DlpAction::Redact if placement.can_rewrite() => {
                let mut label = Vec::new();
                Mask::Label.write(finding, source, &mut label);
                (Verdict::Redact, Ruling::Replace(label))
            }
            _ if self.sender == Side::Client
                && (finding.confidence() == Confidence::Low || placement.is_sample(finding)) =>
            {
                (Verdict::Report, Ruling::Pass)
            }
            _ => (Verdict::Deny, Ruling::Block),
        };
        self.record(finding, verdict);
        ruling
    }

    fn tolerates(&mut self, _: &Unreadable) -> bool {
        self.sender == Side::Server || self.action == DlpAction::Report
    }
}
