//! Writing to people and programs without letting borrowed text drive the terminal.

use std::fmt::Display;
use std::io::{self, Write};

pub(crate) use egressd_runtime::notices::{inert, notice, notice_lines, report_error};
use serde::Serialize;

/// Unlike `eprint!`, it survives a closed standard error.
pub(crate) fn print_error_lines(lines: &str) {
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
