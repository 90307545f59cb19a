//! `dlp.output`: what becomes of secrets in the command's output.

use std::ops::ControlFlow;

use egressd_dlp::{Mask, Piece, Redactor, Scanner};
use egressd_policy::DlpAction;
use egressd_sandbox_launch::{Filter, Stream, Unfiltered};

use super::{Assembly, Journal};

pub(crate) fn filter(assembly: &Assembly, stream: Stream) -> Box<dyn Filter> {
    let (engine, journal) = (&assembly.engine, assembly.journal.clone());
    match assembly.policy.dlp().output {
        DlpAction::Off => Box::new(Unfiltered),
        DlpAction::Redact => Box::new(Redacting {
            redactor: engine.redactor(Mask::Label),
            stream,
            journal,
        }),
        DlpAction::Report => Box::new(Reporting {
            scanner: engine.scanner(),
            stream,
            journal,
        }),
        DlpAction::Block => Box::new(Blocking {
            scanner: engine.scanner(),
            stream,
            journal,
        }),
    }
}

struct Redacting {
    redactor: Redactor,
    stream: Stream,
    journal: Journal,
}

impl Redacting {
    fn record(&self, findings: &[egressd_dlp::Finding]) -> ControlFlow<()> {
        for finding in findings {
            self.journal
                .output_finding(finding, DlpAction::Redact, self.stream);
        }
        ControlFlow::Continue(())
    }
}

impl Filter for Redacting {
    fn push(&mut self, bytes: &[u8], out: &mut Vec<u8>) -> ControlFlow<()> {
        let findings = self.redactor.push(bytes, out);
        self.record(&findings)
    }

    fn idle(&mut self, out: &mut Vec<u8>) -> ControlFlow<()> {
        let waits = self.stream != Stream::Terminal && self.redactor.holds_long_word();
        let findings = if waits {
            Vec::new()
        } else {
            self.redactor.release(out)
        };
        self.record(&findings)
    }

    fn finish(&mut self, out: &mut Vec<u8>) {
        let findings = self.redactor.finish(out);
        let _ = self.record(&findings);
    }
}

/// Holds nothing back: the scanner only watches a copy.
struct Reporting {
    scanner: Scanner,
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
        self.scanner.push(bytes, report(&self.journal, self.stream));
        Unfiltered.push(bytes, out)
    }

    fn finish(&mut self, _: &mut Vec<u8>) {
        self.scanner.finish(report(&self.journal, self.stream));
    }
}

/// Passes output up to the first secret.
struct Blocking {
    scanner: Scanner,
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
        self.pass(out, |scanner, each| scanner.push(bytes, each))
    }

    fn idle(&mut self, out: &mut Vec<u8>) -> ControlFlow<()> {
        let is_terminal = self.stream == Stream::Terminal;
        self.pass(out, |scanner, each| {
            if is_terminal || !scanner.holds_long_word() {
                scanner.release(each);
            }
        })
    }

    fn finish(&mut self, out: &mut Vec<u8>) {
        let _ = self.pass(out, |scanner, each| scanner.finish(each));
    }
}
