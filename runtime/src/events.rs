//! What several readers of the audit log derive from an event.

use egressd_audit::{Event, Value, Verdict};

/// How many decisions an event stands for. The close of a long tunnel repeats its opening's,
/// unless a denial closed it.
pub fn decisions(event: &Event<'_>) -> u64 {
    if event.detail("phase") == Value::Text("close") && event.verdict != Verdict::Deny {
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
