//! `egressd audit log`: events, filtered and perhaps followed.

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use egressd_audit::{Error, Filter, Kind, Reader, Verdict};
use egressd_fleet::archive::Archive;

use super::formats::Format;
use super::{Selection, Source, archive};
use crate::context::Context;
use crate::stores::PostgresFlags;
use crate::terminal::notice;

/// How often a follower looks for new events.
pub(super) const POLL: Duration = Duration::from_millis(100);
const OUTPUT_BUFFER: usize = 64 << 10;

#[derive(Args)]
pub(crate) struct Flags {
    #[command(flatten)]
    selection: Selection,
    /// Only these kinds
    #[arg(long, value_delimiter = ',', value_parser = one_of(Kind::ALL, Kind::as_str))]
    kind: Vec<Kind>,
    /// Only these verdicts
    #[arg(long, value_delimiter = ',', value_parser = one_of(Verdict::ALL, Verdict::as_str))]
    verdict: Vec<Verdict>,
    /// Only the newest N of the chosen events
    #[arg(long, short = 'n', value_name = "N")]
    tail: Option<usize>,
    /// Keep printing events as they are written
    #[arg(long, short, conflicts_with = "until")]
    follow: bool,
    /// How to print events [default: table]
    #[arg(long)]
    format: Option<Format>,
    /// The same as --format csv
    #[arg(long, conflicts_with = "format")]
    csv: bool,
    #[command(flatten)]
    postgres: PostgresFlags,
}

fn one_of<T: Copy + Send + Sync>(
    all: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(all.iter().copied().map(name)).try_map(move |text| {
        all.iter()
            .copied()
            .find(|value| name(*value) == text)
            .ok_or("unknown")
    })
}

pub(super) fn main(flags: Flags, context: &Context) -> Result<ExitCode> {
    let format = match (
        flags.format.or(flags.csv.then_some(Format::Csv)),
        context.json,
    ) {
        (None | Some(Format::Json), true) => Format::Json,
        (Some(_), true) => bail!("--json cannot go with another format"),
        (format, false) => format.unwrap_or(Format::Table),
    };
    let source = match flags.postgres.endpoint()? {
        Some(endpoint) => Source::Archive(Archive::open(&endpoint)?),
        None => Source::Folder(open(&context.state_dir()?, flags.follow)?),
    };
    let mut filter = flags.selection.filter(&source)?;
    (filter.kinds, filter.verdicts) = (flags.kind, flags.verdict);
    let (mut reader, state) = match source {
        Source::Archive(it) => return archive::log(it, &filter, flags.tail, flags.follow, format),
        Source::Folder(reader) => (reader, context.state_dir()?),
    };
    let mut after = flags
        .tail
        .map_or(Ok(0), |count| reader.before_last(&filter, count))?;
    format.write_heading(&mut io::stdout())?;
    loop {
        after = print(&reader, &filter, after, format)?;
        if !flags.follow {
            return Ok(ExitCode::SUCCESS);
        }
        std::thread::sleep(POLL);
        // Opened anew, in case the file was replaced.
        reader = open(&state, true)?;
    }
}

fn open(state: &Path, wait: bool) -> Result<Reader, Error> {
    let mut said = false;
    loop {
        match Reader::open(state) {
            Err(error @ Error::NoLog(_)) if wait => {
                if !std::mem::replace(&mut said, true) {
                    notice(format_args!("{error}; waiting for one"));
                }
                std::thread::sleep(POLL);
            }
            other => return other,
        }
    }
}

/// Prints the events after the id `after`, and gives the id to go on from.
pub(super) fn print(reader: &Reader, filter: &Filter, after: i64, format: Format) -> Result<i64> {
    let mut out = BufWriter::with_capacity(OUTPUT_BUFFER, io::stdout().lock());
    let after = reader.scan(filter, after, |record| {
        anyhow::Ok(format.write(record, &mut out)?)
    })?;
    out.flush()?;
    Ok(after)
}
