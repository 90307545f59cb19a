//! Writing to people and programs without letting borrowed text drive the terminal.

use std::fmt::Display;
use std::io::{self, Write};

use egressd_runtime::events::formats::write_json;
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

/// Prints a JSON line that may hold an agent's text.
pub(crate) fn print_json(value: &impl Serialize) -> io::Result<()> {
    let mut out = io::stdout().lock();
    write_json(value, &mut out)?;
    out.write_all(b"\n")
}
