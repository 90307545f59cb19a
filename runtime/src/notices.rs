//! Tells the person who runs egressd of what needs no answer, and keeps borrowed text from driving
//! their terminal.

use std::borrow::Cow;
use std::fmt::Display;
use std::sync::OnceLock;

use egressd_dlp::Engine;
use egressd_policy::Diagnostics;

static PRINTER: OnceLock<fn(&str)> = OnceLock::new();

/// Sends notices to `print`, as whole lines. Otherwise they are warnings of the `tracing` crate.
pub fn print_notices_with(print: fn(&str)) {
    let _ = PRINTER.set(print);
}

pub fn notice(message: impl Display) {
    notice_lines(&format!("egressd: {message}"));
}

pub fn report_error(error: &anyhow::Error) {
    let reader_left = |cause: &std::io::Error| cause.kind() == std::io::ErrorKind::BrokenPipe;
    if let Some(diagnostics) = error.downcast_ref::<Diagnostics>() {
        notice_lines(&diagnostics.to_string());
    } else if !error.downcast_ref().is_some_and(reader_left) {
        notice(format_args!("{error:#}"));
    }
}

pub fn notice_lines(text: &str) {
    // An error in a policy quotes its line, and a path or a URL may hold a token.
    let lines: String = masked(text)
        .lines()
        .map(|line| inert(line) + "\n")
        .collect();
    match PRINTER.get() {
        Some(print) => print(&lines),
        None => tracing::warn!("{}", lines.trim_end()),
    }
}

/// `text` without the secrets that the built-in rules find.
pub fn masked(text: &str) -> String {
    Engine::default().redact(text).into_owned()
}

/// Spells out the characters that would move the cursor or reorder text.
pub fn inert(text: &str) -> Cow<'_, str> {
    let is_active =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_active) {
        return Cow::Borrowed(text);
    }
    let spell = |c: char| {
        if is_active(c) {
            c.escape_default().to_string()
        } else {
            c.into()
        }
    };
    Cow::Owned(text.chars().map(spell).collect())
}
