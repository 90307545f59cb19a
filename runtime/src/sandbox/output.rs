//! `dlp.output`: what becomes of secrets in the command's output.
//!
//! The first scan waits for the search for env files, so a stream with no output makes none.

use std::ops::ControlFlow;

use egressd_dlp::{Engine, Mask, Piece, Redactor, Scanner};
use egressd_policy::DlpAction;
use egressd_sandbox_launch::{Filter, Stream, Unfiltered};

use super::{Assembly, Journal};

pub fn filter(assembly: &Assembly, stream: Stream) -> Box<dyn Filter> {
    filter_for(assembly, assembly.journal.clone(), stream)
}

/// The same, with its findings in the journal of one command.
pub(crate) fn filter_for(assembly: &Assembly, journal: Journal, stream: Stream) -> Box<dyn Filter> {
    let engine = &assembly.engine;
    match assembly.policy.dlp().output {
        DlpAction::Off => Box::new(Unfiltered),
        DlpAction::Redact => Box::new(Redacting {
            engine: engine.clone(),
            redactor: None,
            stream,
            journal,
        }),
        DlpAction::Report => Box::new(Reporting {
            scanner: engine.scanner(),
            has_begun: false,
            stream,
            journal,
        }),
        DlpAction::Block => Box::new(Blocking {
            scanner: engine.scanner(),
            has_begun: false,
            stream,
            journal,
        }),
    }
}

struct Redacting {
    engine: Engine,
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
            let redactor = self.engine.redactor(Mask::Label);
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

/// Holds nothing back: the scanner only watches a copy.
struct Reporting {
    scanner: Scanner,
    has_begun: bool,
    stream: Stream,
    journal: Journal,
}

fn report(journal: &Journal, stream: Stream) -> impl FnMut(Piece<'_>) {
    move |piece| match piece {
        Piece::Secret(finding, _) if !finding.is_continuation() => {
            journal.output_finding(finding, DlpAction::Report, stream);
        }
        _ => {}
    }
}

impl Filter for Reporting {
    fn push(&mut self, bytes: &[u8], out: &mut Vec<u8>) -> ControlFlow<()> {
        self.has_begun = true;
        self.scanner.push(bytes, report(&self.journal, self.stream));
        Unfiltered.push(bytes, out)
    }

    fn finish(&mut self, _: &mut Vec<u8>) -> ControlFlow<()> {
        if self.has_begun {
            self.scanner.finish(report(&self.journal, self.stream));
        }
        ControlFlow::Continue(())
    }
}

/// Passes output up to the first secret.
struct Blocking {
    scanner: Scanner,
    has_begun: bool,
    stream: Stream,
    journal: Journal,
}

impl Blocking {
    fn pass(
        &mut self,
        out: &mut Vec<u8>,
        scan: impl FnOnce(&mut Scanner, &mut dyn FnMut(Piece<'_>)),
    ) -> ControlFlow<()> {
        let mut flow = ControlFlow::Continue(());
        if !self.has_begun {
            return flow;
        }
        scan(&mut self.scanner, &mut |piece| match piece {
            _ if flow.is_break() => {}
            Piece::Clean(bytes) => out.extend_from_slice(bytes),
            Piece::Secret(finding, _) => {
                self.journal
                    .output_finding(finding, DlpAction::Block, self.stream);
                flow = ControlFlow::Break(());
            }
        });
        flow
    }
}

impl Filter for Blocking {
    fn push(&mut self, bytes: &[u8], out: &mut Vec<u8>) -> ControlFlow<()> {
        self.has_begun = true;
        self.pass(out, |scanner, each| scanner.push(bytes, each))
    }

    fn idle(&mut self, out: &mut Vec<u8>) -> ControlFlow<()> {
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
