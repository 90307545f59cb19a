//! The `audit` commands on a fleet's archive in PostgreSQL.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use clap::Args;
use egressd_audit::shipping::Spool;
use egressd_audit::{Filter, Head, Log, Options, PublicKey, Reader};
use egressd_fleet::Endpoint;
use egressd_fleet::archive::{self, Archive, Cursor, Expectations, Verified};
use serde_json::{Value, json};

use super::formats::Format;
use super::verify;
use crate::context::Context;
use crate::stores::PostgresFlags;
use crate::terminal::{notice, print_json, print_line};
use egressd_runtime::units::{counted, parse_time};

/// How often a follower asks for new events.
const POLL: Duration = Duration::from_millis(500);

#[derive(Args)]
pub(crate) struct PruneFlags {
    /// Remove the events from before this time: 90d, 2026-01-31
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    before: i64,
    #[command(flatten)]
    postgres: PostgresFlags,
}

pub(super) fn prune(flags: &PruneFlags, context: &Context) -> Result<ExitCode> {
    let removed = Archive::open(&flags.postgres.required()?)?.prune(flags.before)?;
    print_count("removed", removed, context)
}

pub(super) fn ship(flags: &PostgresFlags, context: &Context) -> Result<ExitCode> {
    let (endpoint, state) = (flags.required()?, context.state_dir()?);
    // Says so if there is no log.
    Reader::open(&state)?;
    if egressd_audit::has_unrecorded_kill(&state) {
        // No policy is in force here, so retention must take nothing.
        let mut options = Options::default();
        (options.max_size, options.max_age) = (1 << 60, Duration::from_hours(100 * 365 * 24));
        Log::open(&state, options)?.close()?;
    }
    let shipped = archive::ship(
        Spool::of(&state),
        endpoint,
        egressd_runtime::gateway::replica_name(),
    )?;
    print_count("shipped", shipped, context)
}

fn print_count(done: &str, events: u64, context: &Context) -> Result<ExitCode> {
    match context.json {
        true => print_json(&json!({ done: events }))?,
        false => print_line(format_args!("{done} {}", counted(events, "event")))?,
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) fn log(
    mut archive: Archive,
    filter: &Filter,
    mut tail: Option<usize>,
    follow: bool,
    format: Format,
) -> Result<ExitCode> {
    let (mut out, mut cursor) = (BufWriter::new(io::stdout().lock()), Cursor::default());
    format.write_heading(&mut out)?;
    loop {
        archive.scan(filter, &mut cursor, tail.take(), |record| {
            anyhow::Ok(format.write(record, &mut out)?)
        })?;
        out.flush()?;
        if !follow {
            return Ok(ExitCode::SUCCESS);
        }
        std::thread::sleep(POLL);
    }
}

pub(super) fn verify(
    endpoint: &Endpoint,
    keys: &[String],
    heads: &[String],
    since: Option<i64>,
    context: &Context,
) -> Result<ExitCode> {
    let mut expected = Expectations::default();
    expected.since = since;
    for argument in keys {
        match argument.parse() {
            Ok(key) => expected.keys.push(key),
            Err(_) => (expected.keys).extend(read_pins(argument, "key")?.iter().map(|pin| pin.0)),
        }
    }
    for file in heads {
        for (key, head) in read_pins(file, "head")? {
            (expected.heads).push((
                key,
                head.with_context(|| format!("--head: {file} has no head for {key}"))?,
            ));
        }
    }
    let logs = Archive::open(endpoint)?.verify(&expected)?;
    ensure!(!logs.is_empty(), egressd_fleet::Error::NoArchive);
    for log in &logs {
        print_log(log, context.json)?;
    }
    if keys.is_empty() && heads.is_empty() {
        notice(
            "keys and heads came from the archive itself, so a log that was replaced or removed \
             whole would not show; pass an earlier `audit verify --json` as --head",
        );
    }
    let codes: Vec<u8> = logs
        .iter()
        .map(|log| verify::status(&log.outcome).1)
        .collect();
    if codes.contains(&crate::EXIT_NEGATIVE) {
        return Ok(ExitCode::from(crate::EXIT_NEGATIVE));
    }
    for Verified { key, outcome, .. } in &logs {
        let is_expired = |pin: &(_, _)| pin.0 == *key && outcome.expired_heads.contains(&pin.1);
        if expected.heads.iter().any(is_expired) {
            bail!(
                "a head of {key} cannot be checked: it is older than the events that were verified"
            );
        }
    }
    Ok(ExitCode::from(codes.into_iter().max().unwrap_or(0)))
}

/// Reads a file whose lines are keys, or the output of `audit verify --json`.
fn read_pins(file: &str, flag: &str) -> Result<Vec<(PublicKey, Option<Head>)>> {
    let text = verify::read_small(file).with_context(|| format!("--{flag}: cannot read {file}"))?;
    let lines = text
        .lines()
        .enumerate()
        .filter(|(_, line)| !line.trim().is_empty());
    let pins = lines.map(|(index, line)| {
        let json: Value = serde_json::from_str(line).unwrap_or_default();
        let key = json["key"].as_str().unwrap_or(line).parse().ok();
        let key =
            key.with_context(|| format!("--{flag}: line {} of {file} is neither a key nor a line that `audit verify --json` printed", index + 1))?;
        Ok((
            key,
            json["head"].as_str().and_then(|head| head.parse().ok()),
        ))
    });
    let pins = pins.collect::<Result<Vec<_>>>()?;
    ensure!(!pins.is_empty(), "--{flag}: {file} is empty");
    Ok(pins)
}

fn print_log(log: &Verified, as_json: bool) -> Result<()> {
    let outcome = &log.outcome;
    if as_json {
        let mut object = verify::as_json(verify::status(outcome).0, outcome, log.key);
        object["replica"] = json!(log.name);
        return Ok(print_json(&object)?);
    }
    print_line(format_args!(
        "replica {}",
        log.name.as_deref().unwrap_or("(not in the archive)")
    ))?;
    match &outcome.damage {
        Some(damage) => {
            verify::print_damage(damage)?;
            print_line(format_args!("  key:       {}", log.key))?;
            if damage.fault == egressd_audit::Fault::Missing
                && damage.first == 1
                && log.name.is_some()
            {
                notice("if the archive was pruned, pass the same time as --since");
            }
        }
        None => {
            let mut shown = outcome.clone();
            shown.removed_at = None;
            verify::print_intact(&shown, log.key)?;
            let why = match outcome.removed_at {
                Some(_) => "before --since, or removed by retention before they were shipped",
                None => "before --since",
            };
            if outcome.removed > 0 {
                let events = counted(outcome.removed.unsigned_abs(), "event");
                print_line(format_args!("  unchecked: {events} {why}"))?;
            }
        }
    }
    Ok(())
}
