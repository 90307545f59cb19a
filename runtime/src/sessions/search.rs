//! History and event search, read from the audit log.

use std::collections::VecDeque;
use std::path::Path;

use egressd_audit::{Filter, Reader, Record};

use super::events::{Decision, SessionEvent};

/// How much further back each round looks, for the newest events that match.
const WIDENING: usize = 16;

/// An empty text or list lets all through.
#[derive(Default)]
pub(super) struct Search {
    pub(super) filter: Filter,
    pub(super) command_id: String,
    pub(super) sorts: Vec<String>,
    pub(super) decision: Option<Decision>,
    pub(super) path_like: String,
    pub(super) domain_like: String,
    pub(super) text_like: String,
    pub(super) limit: usize,
    pub(super) offset: usize,
    pub(super) is_oldest_first: bool,
}

impl Search {
    pub(super) fn run(&self, state: &Path) -> Result<Vec<SessionEvent>, egressd_audit::Error> {
        let reader = Reader::open(state)?;
        if self.is_oldest_first {
            return self.page(&reader, 0, self.offset, self.limit);
        }
        // Only the ids are kept at first, so that a large offset takes little memory.
        let wanted = self.offset + self.limit;
        let (mut window, mut ids) = (wanted, VecDeque::new());
        loop {
            let after = reader.before_last(&self.filter, window)?;
            ids.clear();
            reader.scan(&self.filter, after, |record| {
                ids.extend(self.matching(record).map(|_| record.id));
                ids.drain(..ids.len().saturating_sub(wanted));
                Ok::<_, egressd_audit::Error>(())
            })?;
            if after == 0 || ids.len() == wanted {
                break;
            }
            window = window.saturating_mul(WIDENING);
        }
        let (Some(first), count @ 1..) = (ids.front(), ids.len().saturating_sub(self.offset))
        else {
            return Ok(Vec::new());
        };
        let mut found = self.page(&reader, first - 1, 0, count)?;
        found.reverse();
        Ok(found)
    }

    fn page(
        &self,
        reader: &Reader,
        after: i64,
        mut skip: usize,
        count: usize,
    ) -> Result<Vec<SessionEvent>, egressd_audit::Error> {
        let mut found = Vec::new();
        let scanned = reader.scan(&self.filter, after, |record| {
            match self.matching(record) {
                Some(_) if skip > 0 => skip -= 1,
                event => found.extend(event),
            }
            // With no error, it only ends the scan.
            (found.len() < count).then_some(()).ok_or(None)
        });
        scanned.err().flatten().map_or(Ok(found), Err)
    }

    fn matching(&self, record: &Record) -> Option<SessionEvent> {
        if !self.command_id.is_empty() && record.event.command_id() != Some(&self.command_id) {
            return None;
        }
        let event = SessionEvent::new(record.id.to_string(), record.time, &record.event);
        let decision = event.policy.as_ref().map(|policy| policy.decision);
        let whole = || serde_json::to_string(&event).unwrap_or_default();
        let matches = (self.sorts.is_empty() || self.sorts.contains(&event.sort))
            && (self.decision.is_none() || self.decision == decision)
            && (self.path_like.is_empty() || is_like(&event.path, &self.path_like))
            && (self.domain_like.is_empty() || is_like(&event.domain, &self.domain_like))
            && (self.text_like.is_empty() || is_like(&whole(), &format!("%{}%", self.text_like)));
        matches.then_some(event)
    }
}

/// As SQL's LIKE: `%` is any text, `_` any byte, and ASCII's case is ignored.
fn is_like(text: &str, pattern: &str) -> bool {
    let (text, pattern) = (text.as_bytes(), pattern.as_bytes());
    let (mut at, mut next, mut retry) = (0, 0, None);
    while at < text.len() {
        match (pattern.get(next), retry) {
            (Some(b'%'), _) => (next, retry) = (next + 1, Some((at, next + 1))),
            (Some(byte), _) if *byte == b'_' || byte.eq_ignore_ascii_case(&text[at]) => {
                (at, next) = (at + 1, next + 1)
            }
            (_, Some((from, after))) => {
                (at, next, retry) = (from + 1, after, Some((from + 1, after)))
            }
            (_, None) => return false,
        }
    }
    !text.is_empty() && pattern[next..].iter().all(|byte| *byte == b'%')
}

#[cfg(test)]
mod tests {
    use super::is_like;

    #[test]
    fn a_pattern_covers_the_whole_text() {
        for pattern in [
            "api.example.com",
            "%EXAMPLE%",
            "%.com",
            "a_i.%",
            "%",
            "%e%e%m%%",
        ] {
            assert!(is_like("api.example.com", pattern), "{pattern}");
        }
        for pattern in ["example", "%.co", "_", "api.example.com_", "%x%x%"] {
            assert!(!is_like("api.example.com", pattern), "{pattern}");
        }
        assert!(!is_like("", "%"));
    }
}
