//! The last look at a finding that would block a request: is it a sample, or nothing new to the destination?

use egressd_dlp::{Confidence, Finding};
use egressd_payload::{Placement, Setting};
use percent_encoding::percent_decode;

use super::{parties, received};
use crate::flow::Flow;
use crate::limits;

/// A shorter value may stand in a response by chance.
const MIN_RECOGNISED: usize = 8;

/// Why a finding does not block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Excuse {
    /// It is a guess, and probably made up. It is still recorded.
    Sample,
    /// The destination issued it, or has it already.
    Known,
}

/// What has been looked up for one request.
#[derive(Default)]
pub(super) struct Excuses {
    responses: Option<Vec<String>>,
    /// Each value, and whether the destination has it.
    answers: Vec<(Vec<u8>, bool)>,
    /// A search of the repository has failed, so the push is refused whatever more of them would find.
    has_missed: bool,
}

impl Excuses {
    /// `source` is the finding's text. One in a request's head has no `placement`.
    pub(super) fn find(
        &mut self,
        finding: &Finding,
        source: &[u8],
        placement: Option<&Placement>,
        flow: &Flow,
    ) -> Option<Excuse> {
        if finding.known_name().is_some() {
            return None;
        }
        let (rule, host) = (finding.rule(), flow.target().host.as_text());
        let is_packed = placement.is_some_and(|it| it.setting() == Setting::Packed);
        // A key id opens nothing by itself, and an upload form carries one. A shared access signature does.
        let is_key_id = rule.is_identifier() && rule.id() != "azure-sas-url";
        if !is_packed
            && (is_key_id && rule.belongs_at(&host)
                || rule.id() == "jwt" && parties::jwt_names(source, &host))
        {
            return Some(Excuse::Known);
        }
        if finding.confidence() == Confidence::Low
            || placement.is_some_and(|it| it.is_sample(finding))
        {
            return Some(Excuse::Sample);
        }
        let is_issued_kind =
            finding.confidence() < Confidence::High || rule.is_identifier() && !is_packed;
        (is_issued_kind && self.destination_has(source, is_packed, flow)).then_some(Excuse::Known)
    }

    fn destination_has(&mut self, source: &[u8], is_packed: bool, flow: &Flow) -> bool {
        if let Some((_, answer)) = self.answers.iter().find(|(value, _)| value == source) {
            return *answer;
        }
        if self.answers.len() == limits::RECORDED_FINDINGS {
            return false;
        }
        let answer = self.was_received(source, flow) || is_packed && self.was_pushed(source, flow);
        self.answers.push((source.to_vec(), answer));
        answer
    }

    fn was_received(&mut self, source: &[u8], flow: &Flow) -> bool {
        let responses = self.responses.get_or_insert_with(|| received::texts(flow));
        let (written, decoded) = (
            String::from_utf8_lossy(source),
            percent_decode(source).decode_utf8_lossy(),
        );
        // As some servers write it in JSON.
        let escaped = decoded.replace('/', "\\/");
        let mut spellings = vec![&*written, &*decoded, &*escaped];
        spellings.dedup();
        decoded.len() >= MIN_RECOGNISED
            && (spellings.iter()).any(|value| responses.iter().any(|text| text.contains(value)))
    }

    fn was_pushed(&mut self, source: &[u8], flow: &Flow) -> bool {
        let lookup = flow
            .context
            .setup()
            .dlp_lookup
            .as_ref()
            .filter(|_| !self.has_missed);
        let is_there = (lookup.zip(received::git_tips(flow)))
            .is_some_and(|(lookup, tips)| lookup.commits_hold(&tips, source));
        self.has_missed = !is_there;
        is_there
    }
}
