//! An event as a JSON line or a CSV record. In each, an agent's text stays text.

use std::io::{self, Write};

use egressd_audit::{Record, Value};
use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

use crate::notices::inert;
use crate::units::exact_moment;

/// The JSON keys and the CSV columns. New ones go at the end.
const FIELDS: [&str; 16] = [
    "id",
    "time",
    "run",
    "seq",
    "kind",
    "verdict",
    "client",
    "host",
    "port",
    "target",
    "rule",
    "reason",
    "bytes_up",
    "bytes_down",
    "count",
    "details",
];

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

pub fn write_json(value: &impl Serialize, out: &mut impl Write) -> io::Result<()> {
    Ok(value.serialize(&mut serde_json::Serializer::with_formatter(out, AsciiJson))?)
}

pub fn write_json_line(record: &Record<'_>, out: &mut impl Write) -> io::Result<()> {
    write_json(&JsonRecord(record), out).and_then(|()| out.write_all(b"\n"))
}

pub fn csv_heading() -> String {
    FIELDS.join(",") + "\n"
}

/// Gives `visit` the values of all [`FIELDS`] but the details.
fn with_values<T>(record: &Record<'_>, visit: impl FnOnce([Value<'_>; 15]) -> T) -> T {
    let event = &record.event;
    let (time, run) = (exact_moment(record.time), record.run.to_string());
    let text = |text| Some(text).filter(|text: &&str| !text.is_empty()).into();
    visit([
        record.id.unsigned_abs().into(),
        text(&time),
        text(&run),
        record.seq.unsigned_abs().into(),
        text(event.kind.as_str()),
        text(event.verdict.as_str()),
        text(event.client),
        text(event.host),
        Some(event.port).filter(|port| *port != 0).into(),
        text(event.target),
        text(event.rule),
        text(event.reason),
        event.bytes_up.into(),
        event.bytes_down.into(),
        event.count.into(),
    ])
}

struct JsonRecord<'a>(&'a Record<'a>);

impl Serialize for JsonRecord<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        with_values(self.0, |values| {
            let mut object = out.serialize_struct("Event", FIELDS.len())?;
            for (name, value) in FIELDS.into_iter().zip(values) {
                object.serialize_field(name, &value)?;
            }
            object.serialize_field("details", &JsonDetails(self.0.event.details))?;
            object.end()
        })
    }
}

pub(crate) struct JsonDetails<'a>(pub(crate) &'a [(&'a str, Value<'a>)]);

impl Serialize for JsonDetails<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(self.0.iter().copied())
    }
}

pub fn write_csv_record(record: &Record<'_>, out: &mut impl Write) -> io::Result<()> {
    with_values(record, |values| {
        values.into_iter().try_for_each(|value| match value {
            Value::Text(text) => write!(out, "{},", csv_cell(text)),
            other => write!(out, "{other},"),
        })
    })?;
    let mut details = Vec::new();
    write_json(&JsonDetails(record.event.details), &mut details)?;
    writeln!(out, "{}", csv_cell(&String::from_utf8_lossy(&details)))
}

/// Quotes `text`, with an apostrophe wherever a spreadsheet could see a formula begin: at the
/// start, and after a semicolon, on which many locales split.
fn csv_cell(text: &str) -> String {
    let mut cell = String::with_capacity(text.len() + 2);
    cell.push('"');
    let mut at_start = true;
    for character in inert(text).chars() {
        if at_start && matches!(character, '=' | '+' | '-' | '@' | '＝' | '＋' | '－' | '＠') {
            cell.push('\'');
        }
        if character == '"' {
            cell.push('"');
        }
        cell.push(character);
        at_start = character == ';' || at_start && (character.is_whitespace() || character == '"');
    }
    cell + "\""
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_can_begin_a_formula() {
        for (text, cell) in [
            ("GET /?a=1", r#""GET /?a=1""#),
            ("=1+1", r#""'=1+1""#),
            (" @SUM(A1)", r#"" '@SUM(A1)""#),
            ("\t-2", r#""\t-2""#),
            ("a;+1", r#""a;'+1""#),
            ("a;\"=1", r#""a;""'=1""#),
            ("a\n=1", r#""a\n=1""#),
        ] {
            assert_eq!(csv_cell(text), cell);
        }
    }

    #[test]
    fn json_is_plain_ascii_and_loses_nothing() {
        let text = "é\u{1b}[2J\u{7f}\u{9b}\u{202e}🙂\"";
        let mut json = Vec::new();
        write_json(&text, &mut json).unwrap();
        assert!(json.iter().all(u8::is_ascii_graphic));
        assert_eq!(serde_json::from_slice::<String>(&json).unwrap(), text);
    }
}
