//! What several readers of the audit log derive from an event.

pub mod formats;

use egressd_audit::{Event, Verdict};
use egressd_policy::{Permit, Remedy};

/// How many decisions an event stands for. The close of a long tunnel repeats its opening's,
/// unless a denial closed it.
pub fn decisions(event: &Event<'_>) -> u64 {
    if event.is_closing() && event.verdict != Verdict::Deny {
        0
    } else {
        event.count.into()
    }
}

/// The host and port of an event.
pub fn destination(event: &Event<'_>) -> String {
    match (event.host, event.port) {
        (host, 0) | (host @ "", _) => host.to_owned(),
        (host, port) if host.contains(':') && !host.starts_with('[') => format!("[{host}]:{port}"),
        (host, port) => format!("{host}:{port}"),
    }
}

/// The log keeps a remedy as its text, so this finds the network's remedy that is written so.
pub(crate) fn remedy(event: &Event<'_>) -> Option<Remedy> {
    let (text, entry) = (event.remedy()?, event.allow_entry().map(String::from));
    let candidates = [
        entry.clone().map(Remedy::AllowRequest),
        Some(Remedy::Approve(entry)),
    ];
    (candidates.into_iter().flatten()).find(|remedy| remedy.to_string() == text)
}

/// Whether a network decision was a person's to make.
pub(crate) fn was_asked(event: &Event<'_>) -> bool {
    event.reason == Permit::APPROVED || matches!(remedy(event), Some(Remedy::Approve(_)))
}
