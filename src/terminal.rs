//! Writing to people and programs without letting borrowed text drive the terminal.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, Write};

use egressd_dlp::Engine;
use egressd_policy::Diagnostics;
use serde::Serialize;

/// Spells out the characters that would move the cursor or reorder text.
pub(crate) fn inert(text: &str) -> Cow<'_, str> {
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

/// Prints a message on standard error. Unlike `eprintln!`, it survives a closed one.
pub(crate) fn notice(message: impl Display) {
    write_error_lines(&format!("egressd: {message}"));
}

pub(crate) fn report_error(error: &anyhow::Error) {
    let reader_left = |cause: &io::Error| cause.kind() == io::ErrorKind::BrokenPipe;
    if let Some(mistakes) = error.downcast_ref::<Diagnostics>() {
        write_error_lines(&mistakes.to_string());
    } else if !error.downcast_ref().is_some_and(reader_left) {
        notice(format_args!("{error:#}"));
    }
}

/// `text` without the secrets that the built-in rules find.
pub(crate) fn masked(text: &str) -> String {
    Engine::default().redact(text).into_owned()
}

pub(crate) fn write_error_lines(text: &str) {
    // A mistake in a policy quotes its line, and a path or a URL may hold a token.
    let lines: String = masked(text)
        .lines()
        .map(|line| inert(line) + "\n")
        .collect();
    let _ = io::stderr().write_all(lines.as_bytes());
}

/// Prints a line of data on standard output.
pub(crate) fn print_line(line: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", inert(&line.to_string()))
}

/// JSON may hold DEL, C1 controls and direction marks raw. This spells them out, along with all
/// else beyond ASCII.
struct AsciiJson;

impl serde_json::ser::Formatter for AsciiJson {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        if text.bytes().all(|byte| byte < 0x7f) {
            return out.write_all(text.as_bytes());
        }
        text.encode_utf16().try_for_each(|unit| match unit {
            ..0x7f => out.write_all(&[unit as u8]),
            _ => write!(out, "\\u{unit:04x}"),
        })
    }
}

pub(crate) fn write_json(value: &impl Serialize, out: &mut impl Write) -> io::Result<()> {
    Ok(value.serialize(&mut serde_json::Serializer::with_formatter(out, AsciiJson))?)
}

/// Prints a JSON line that may hold an agent's text.
pub(crate) fn print_json(value: &impl Serialize) -> io::Result<()> {
    let mut out = io::stdout().lock();
    write_json(value, &mut out)?;
    out.write_all(b"\n")
}
