//! An event as a table row, a JSON line or a CSV record. In each, an agent's text stays text.

use std::io::{self, Write};

use egressd_audit::{Record, Value};

use crate::terminal::inert;
use egressd_runtime::events::destination;
use egressd_runtime::events::formats::{csv_heading, write_csv_record, write_json_line};
use egressd_runtime::units::{moment, size};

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
            Self::Csv => out.write_all(csv_heading().as_bytes()),
        }
    }

    pub(super) fn write(self, record: &Record<'_>, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Table => write_table_row(record, out),
            Self::Json => write_json_line(record, out),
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
