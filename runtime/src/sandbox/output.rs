//! `dlp.output`: what becomes of secrets in the command's output.
//!
//! The first scan waits for the search for env files, so a stream with no output makes none.

use std::ops::ControlFlow;
use std::sync::Arc;

use egressd_dlp::{Engine, Mask, Piece, Redactor, Scanner};
use egressd_policy::{DlpAction, Policy};
use egressd_sandbox_launch::{Filter, Stream, Unfiltered};

use super::{Assembly, Journal, Placeholders};

pub fn filter(assembly: &Assembly, stream: Stream) -> Box<dyn Filter> {
    filter_for(&assembly.policy, assembly.journal.clone(), stream, None)
}

/// The same, with its findings in the journal of one command, and perhaps with masks that can be
/// restored.
pub(crate) fn filter_for(
    policy: &Policy,
    journal: Journal,
    stream: Stream,
    placeholders: Option<&Arc<Placeholders>>,
) -> Box<dyn Filter> {
    let engine = journal.output_engine();
    match policy.dlp().output {
        DlpAction::Off => Box::new(Unfiltered),
        DlpAction::Redact => Box::new(Redacting {
            engine,
            placeholders: placeholders.cloned(),
            redactor: None,
            stream,
            journal,
        }),
        action => Box::new(Scanning {
            scanner: engine.scanner(),
            has_begun: false,
            action,
            stream,
            journal,
        }),
    }
}

struct Redacting {
    engine: Engine,
    placeholders: Option<Arc<Placeholders>>,
    redactor: Option<Redactor>,
    stream: Stream,
    journal: Journal,
}

impl Redacting {
    fn record(&self, findings: &[egressd_dlp::Finding]) -> ControlFlow<()> {
        for finding in findings {
            self.journal
                .output_finding(finding, DlpAction::Redact, self.stream);
        }
        if (self.redactor.as_ref()).is_some_and(Redactor::has_masked_binary) {
            self.journal.masked_binary_output();
        }
        ControlFlow::Continue(())
    }
}

impl Filter for Redacting {
    fn push(&mut self, bytes: &[u8], out: &mut Vec<u8>) -> ControlFlow<()> {
        let redactor = self.redactor.get_or_insert_with(|| {
            let mut redactor = self.engine.redactor(Mask::Label);
            if let Some(placeholders) = &self.placeholders {
                redactor = redactor.labelled_by(placeholders.labeller());
            }
            match self.stream {
                Stream::Terminal => redactor,
                _ => redactor.keeping_length_in_binary(),
            }
        });
        let findings = redactor.push(bytes, out);
        self.record(&findings)
    }

    fn idle(&mut self, out: &mut Vec<u8>) -> ControlFlow<()> {
        let Some(redactor) = &mut self.redactor else {
            return ControlFlow::Continue(());
        };
        if redactor.holds_possible_password()
            || self.stream != Stream::Terminal && redactor.holds_long_word()
        {
            return ControlFlow::Continue(());
        }
        let findings = redactor.release(out);
        self.record(&findings)
    }

    fn finish(&mut self, out: &mut Vec<u8>) -> ControlFlow<()> {
        let findings = self.redactor.as_mut().map(|it| it.finish(out));
        self.record(&findings.unwrap_or_default())
    }
}

/// Under `block` it passes output up to the first secret. Under `report` it holds nothing back, and
/// the scanner only watches a copy.
struct Scanning {
    scanner: Scanner,
    has_begun: bool,
    action: DlpAction,
    stream: Stream,
    journal: Journal,
}

impl Scanning {
    fn pass(
        &mut self,
        out: &mut Vec<u8>,
        scan: impl FnOnce(&mut Scanner, &mut dyn FnMut(Piece<'_>)),
    ) -> ControlFlow<()> {
        let mut flow = ControlFlow::Continue(());
        if !self.has_begun {
            return flow;
        }
        let blocks = self.action == DlpAction::Block;
        scan(&mut self.scanner, &mut |piece| match piece {
            _ if flow.is_break() => {}
            Piece::Clean(bytes) if blocks => out.extend_from_slice(bytes),
            Piece::Secret(finding, _) if blocks || !finding.is_continuation() => {
                self.journal
                    .output_finding(finding, self.action, self.stream);
                if blocks {
                    flow = ControlFlow::Break(());
                }
            }
            _ => {}
        });
        flow
    }
}

impl Filter for Scanning {
    fn push(&mut self, bytes: &[u8], out: &mut Vec<u8>) -> ControlFlow<()> {
        self.has_begun = true;
        if self.action == DlpAction::Report {
            out.extend_from_slice(bytes);
        }
        self.pass(out, |scanner, each| scanner.push(bytes, each))
    }

    fn idle(&mut self, out: &mut Vec<u8>) -> ControlFlow<()> {
        if self.action == DlpAction::Report {
            return ControlFlow::Continue(());
        }
        let is_terminal = self.stream == Stream::Terminal;
        self.pass(out, |scanner, each| {
            if !scanner.holds_possible_password() && (is_terminal || !scanner.holds_long_word()) {
                scanner.release(each);
            }
        })
    }

    fn finish(&mut self, out: &mut Vec<u8>) -> ControlFlow<()> {
        self.pass(out, |scanner, each| scanner.finish(each))
    }
}
