//! An event as a table row, a JSON line or a CSV record. In each, an agent's text stays text.

use std::io::{self, Write};

use egressd_audit::{Record, Value};
use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

use crate::terminal::{inert, write_json};
use egressd_runtime::events::destination;
use egressd_runtime::units::{exact_moment, moment, size};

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

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Format {
    Table,
    Json,
    Csv,
}

impl Format {
    pub(super) fn write_heading(self, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Table => write_row(
                [
                    "TIME", "RUN", "CLIENT", "KIND", "VERDICT", "UP", "DOWN", "RULE", "TARGET",
                ],
                out,
            ),
            Self::Json => Ok(()),
            Self::Csv => writeln!(out, "{}", FIELDS.join(",")),
        }
    }

    pub(super) fn write(self, record: &Record<'_>, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Table => write_table_row(record, out),
            Self::Json => write_json(&JsonRecord(record), out).and_then(|()| out.write_all(b"\n")),
            Self::Csv => write_csv_record(record, out),
        }
    }
}

fn write_row(cells: [&str; 9], out: &mut impl Write) -> io::Result<()> {
    let [time, run, client, kind, verdict, up, down, rule, target] =
        cells.map(|cell| inert(if cell.is_empty() { "-" } else { cell }));
    writeln!(
        out,
        "{time:20} {run:8.8} {client:8} {kind:10} {verdict:8} {up:>9} {down:>9} {rule:22} {target}"
    )
}

fn write_table_row(record: &Record<'_>, out: &mut impl Write) -> io::Result<()> {
    let event = &record.event;
    let mut parts = vec![destination(event), event.target.to_owned()];
    if event.count != 1 {
        parts.insert(0, format!("{}×", event.count));
    }
    for name in ["phase", "status", "error", "exit"] {
        match event.detail(name) {
            Value::Absent => {}
            value => parts.push(format!("({name} {value})")),
        }
    }
    parts.retain(|part| !part.is_empty());
    let [up, down] = [event.bytes_up, event.bytes_down].map(|bytes| {
        if bytes == 0 {
            String::new()
        } else {
            size(bytes)
        }
    });
    let (time, run) = (moment(record.time), record.run.to_string());
    let (kind, verdict) = (event.kind.as_str(), event.verdict.as_str());
    write_row(
        [
            &time,
            &run,
            event.client,
            kind,
            verdict,
            &up,
            &down,
            event.rule,
            &parts.join(" "),
        ],
        out,
    )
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

struct JsonDetails<'a>(&'a [(&'a str, Value<'a>)]);

impl Serialize for JsonDetails<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(self.0.iter().copied())
    }
}

fn write_csv_record(record: &Record<'_>, out: &mut impl Write) -> io::Result<()> {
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
