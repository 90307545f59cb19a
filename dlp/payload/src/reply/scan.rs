//! Scans an event stream: the texts that its deltas spell out, and all else event by event.

use egressd_dlp::{Finding, Piece, Scanner};

use super::event::Field;
use super::stream::{Edits, Rewriter};
use crate::gate::ScanContext;
use crate::{Length, Placement, Setting, Stop};

pub(super) struct ScanEvents {
    pub(super) scan_context: ScanContext,
    pub(super) length: Length,
}

pub(super) struct Scanned {
    scanner: Scanner,
    cleared: u64,
}

impl ScanEvents {
    fn judge(
        &mut self,
        finding: &Finding,
        source: &[u8],
        field: Option<&Field>,
        edits: &mut Edits,
    ) -> Result<(), Stop> {
        let (setting, escapes) =
            field.map_or((Setting::Text, 0), |field| (field.setting, field.escapes));
        let placement = Placement {
            setting,
            length: self.length,
            location: String::new(),
            escapes,
        };
        match self
            .scan_context
            .context()
            .rule(finding, source, &placement)?
        {
            Some(with) => edits.add(finding.range().start, source.len(), with),
            None => Ok(()),
        }
    }

    /// Scans the next delta, or with `None` ends the text.
    fn advance(
        &mut self,
        text: &mut Scanned,
        delta: Option<&[u8]>,
        field: &Field,
        edits: &mut Edits,
    ) -> Result<u64, Stop> {
        let mut outcome = Ok(());
        let sink = |piece: Piece<'_>| match piece {
            Piece::Clean(bytes) => text.cleared += bytes.len() as u64,
            Piece::Secret(finding, source) if outcome.is_ok() => {
                text.cleared += source.len() as u64;
                outcome = self.judge(finding, source, Some(field), edits);
            }
            Piece::Secret(..) => {}
        };
        match delta {
            Some(delta) => text.scanner.push(delta, sink),
            None => text.scanner.finish(sink),
        }
        outcome.map(|()| text.cleared)
    }
}

impl Rewriter for ScanEvents {
    type Text = Scanned;
    const IS_MEMORYLESS: bool = false;

    fn start(&mut self) -> Scanned {
        Scanned {
            scanner: self.scan_context.context().engine().scanner(),
            cleared: 0,
        }
    }

    fn delta(
        &mut self,
        text: &mut Scanned,
        delta: &[u8],
        field: &Field,
        edits: &mut Edits,
    ) -> Result<u64, Stop> {
        self.advance(text, Some(delta), field, edits)
    }

    fn end(&mut self, text: &mut Scanned, field: &Field, edits: &mut Edits) -> Result<(), Stop> {
        self.advance(text, None, field, edits).map(drop)
    }

    fn rest(&mut self, event: &[u8], fields: &[Field], edits: &mut Edits) -> Result<(), Stop> {
        let mut rest = event.to_vec();
        for field in fields.iter().filter(|field| field.channel.is_some()) {
            rest[field.range.clone()].fill(b' ');
        }
        for finding in self.scan_context.context().engine().scan(&rest) {
            let range = finding.range().start as usize..finding.range().end as usize;
            let field = fields.get(fields.partition_point(|field| field.range.end <= range.start));
            let field = field.filter(|field| field.range.contains(&range.start));
            self.judge(&finding, &event[range], field, edits)?;
        }
        Ok(())
    }
}
